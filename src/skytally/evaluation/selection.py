"""Choosing a model or a threshold, and how far the choice can be trusted."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import permutations
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from skytally.boxes.detections import Floats
from skytally.boxes.groups import number_values
from skytally.evaluation.count_metrics import COUNT_KEYS, zone_errors

if TYPE_CHECKING:
    import pandas as pd

    from skytally.evaluation.box_metrics import BoxScores

_FEW_MODELS = 8
_PRICE_OF_BIAS = 0.5
"""A count that is 2% further off must gain 0.01 of F1."""
_PRICE_OF_MOVING = 0.1
"""A threshold 0.1 further from the model's own must lower the mean relative error by 0.01."""


class Choice(NamedTuple):
    """The candidate that counts best, and what to expect of choosing in this way.

    Attributes:
        best: Its position among the candidates.
        held_out: Each zone's count by the candidate that is best on all the other zones. None if
            there are no others.
        agreement: The share of the zones for which that candidate is `best` too.
    """

    best: int
    held_out: Floats | None
    agreement: float


def choose_best(
    reference: ArrayLike, counts: ArrayLike, zones: ArrayLike, moved: Floats | None = None
) -> Choice:
    """Pick among (candidates, rows) counts by mean absolute relative error.

    Mean absolute count error breaks ties, as when every reference is 0; then the earlier wins.

    Args:
        zones: Rows with one name, such as a car park on two dates, are held out together.
        moved: For rising thresholds, of which one will be used on other imagery, the distance of
            each from the model's own. Moving has a price, or a small gain in the car parks would
            be bought with false vehicles everywhere else. The error is `damped_error`, and of a
            run of equally good thresholds the middle one is the safest.
    """
    counts, zone = np.asarray(counts, np.float64), number_values(np.asarray(zones))
    error, relative, *_ = zone_errors(reference, counts).values()
    relative = np.nan_to_num(relative) if moved is None else damped_error(counts, reference)
    losses = np.abs([error, relative])
    # Each zone is left out in turn, and in the last turn none is.
    left_out = np.zeros((zone.max() + 2, *losses.shape[:2]))
    np.add.at(left_out, zone, losses.transpose(2, 0, 1))
    totals = (left_out.sum(0) - left_out).transpose(1, 0, 2)
    if moved is None:
        picks = np.lexsort(totals.round(9))[:, 0]
    else:
        mean = totals[1] / np.maximum(len(zone) - np.append(np.bincount(zone), 0), 1)[:, None]
        run = np.cumsum(np.abs(np.diff(mean, prepend=0)) > 1e-12, axis=1)
        cheapest = np.argmin(mean + _PRICE_OF_MOVING * moved, axis=1, keepdims=True)
        equal = run == np.take_along_axis(run, cheapest, axis=1)
        picks = equal.argmax(1) + equal.sum(1) // 2
    best, picks = int(picks[-1]), picks[:-1]
    if len(picks) < 2:
        return Choice(best, None, math.nan)
    return Choice(best, counts[picks[zone], np.arange(len(zone))], float((picks == best).mean()))


def choose_threshold_by_f1(scores: BoxScores, confs: Floats, usual: float | None = None) -> float:
    """The lowest of these thresholds at which F1 is highest.

    Args:
        usual: For a threshold that will count on other imagery, the model's present one. Counting
            too many or too few then has a price, F1 is smoothed, and the fewer the labels, the
            nearer the choice stays to it.
    """
    at = [scores.at(conf) for conf in confs]
    f1, labels = np.nan_to_num([each.f1 for each in at]), max(scores.overall.labels, 1)
    if usual is not None:
        bias = np.abs([each.false_positives - each.false_negatives for each in at]) / labels
        weights = np.exp(-(((confs[:, None] - confs) / 0.04) ** 2) / 2)
        f1 = weights @ (f1 - _PRICE_OF_BIAS * bias) / weights.sum(1)
        f1 -= 30 * (confs - usual) ** 2 / labels
    return float(confs[f1.argmax()])


def damped_error(counts: ArrayLike, reference: ArrayLike) -> Floats:
    """The relative error, in which a zone of a few vehicles weighs no more than one of ten."""
    return np.abs(np.subtract(counts, reference)) / np.maximum(reference, 10)


def describe_choices(choices: pd.DataFrame) -> list[str]:
    """The findings of the table `choices` of a comparison, in sentences."""
    rows = choices.set_index("choice")
    key = COUNT_KEYS[0] if rows[COUNT_KEYS[0]].notna().any() else COUNT_KEYS[1]
    show = "{:.1%}".format if key == COUNT_KEYS[0] else "{:.1f} vehicles".format
    has_pairs, held_out, lines = "pair" in rows.index, rows[f"held_out_{key}"], []
    for question in ("model", "pair") if has_pairs else rows.index[:1]:
        what = "single model" if question == "model" else question
        check = (
            ", with no other zone to check the choice on"
            if math.isnan(held_out[question])
            else f" per zone, and {show(held_out[question])} when each zone is kept out of the "
            "choice"
        )
        best, error = rows.loc[question, ["best", key]]
        lines.append(
            f"The {what} that counts best is {best}: a mean error of {show(error)}{check}."
        )
    if has_pairs and held_out.notna().any():
        # A gain that choosing between the two kinds cannot keep is luck.
        gains = held_out[["pair", "model or pair"]].max() < held_out["model"]
        better = "a pair did better than" if gains else "no sure gain came from a pair over"
        lines.append(f"On held-out zones, {better} a single model.")
    return lines


@dataclass(frozen=True, slots=True)
class Correlation:
    """Spearman's rank correlation, NaN if undefined.

    Attributes:
        p: Two-sided, from Student's t; for fewer than eight models, where that is far too small,
            from every permutation.
    """

    rho: float
    p: float
    models: int

    def in_words(self) -> str:
        """The finding, for a correlation of mAP with counting error."""
        if math.isnan(self.rho):
            return "A rank correlation needs at least three models that differ in both figures."
        figures = f"Spearman's ρ = {self.rho:.3f}, p = {self.p:.3f}, {self.models} models"
        if self.rho == 0 or self.p > 0.5:
            return f"No link shows between mAP and counting error ({figures})."
        way = "lower" if self.rho < 0 else "higher"
        caution = "" if self.p < 0.05 else " So few models could show this by chance."
        return f"Higher mAP went with {way} counting error ({figures}).{caution}"


def rank_correlation(first: ArrayLike, second: ArrayLike) -> Correlation:
    """Of the models for which both figures are known."""
    from scipy.special import betainc  # scipy.stats takes a second to import

    both = np.array([first, second], np.float64)
    both = both[:, ~np.isnan(both).any(0)]
    if (n := both.shape[1]) < 3 or not np.ptp(both, axis=1).all():
        return Correlation(math.nan, math.nan, n)
    a, b = np.sign(both[:, :, None] - both[:, None, :]).sum(2)  # centred ranks, with ties shared
    rho = float(a @ b / math.sqrt((a @ a) * (b @ b)))
    if n < _FEW_MODELS:
        p = (np.abs(np.array(list(permutations(a))) @ b) >= abs(a @ b)).mean()
    else:
        p = betainc((n - 2) / 2, 0.5, 1 - rho**2)
    return Correlation(rho, float(p), n)
