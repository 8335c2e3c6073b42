"""Choosing among models or settings by counting error, and how far the choice can be trusted."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import permutations

import numpy as np
from numpy.typing import ArrayLike

from skytally.boxes.groups import number_values
from skytally.evaluation.count_metrics import CountMetrics, score_counts, zone_errors

_FEW_MODELS = 8


@dataclass(frozen=True, slots=True)
class Choice:
    """The candidate that counts best, and the error to expect of choosing so.

    Attributes:
        best: Its position among the candidates.
        in_sample: Its error on the zones that chose it, which flatters it.
        held_out: The error when each zone in turn is counted by the candidate that is best on
            all the other zones. None if there are no others.
        agreement: The share of those turns that chose `best` too.
    """

    best: int
    in_sample: CountMetrics
    held_out: CountMetrics | None
    agreement: float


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
        doubt = "" if self.p < 0.05 else " So few models could show this by chance."
        return f"Higher mAP went with {way} counting error ({figures}).{doubt}"


def choose(reference: ArrayLike, counts: ArrayLike, zones: ArrayLike) -> Choice:
    """Pick among (candidates, rows) counts by mean absolute relative error.

    Mean absolute count error breaks ties, as when every reference is 0; then the earlier wins.
    Rows with the same name in `zones`, such as one car park on two dates, are held out together.
    """
    counts, zone = np.asarray(counts, np.float64), number_values(np.asarray(zones))
    errors = zone_errors(reference, counts)
    losses = np.abs([errors.count_error, np.nan_to_num(errors.rel_error)])
    per_zone = np.zeros((zone.max() + 1, *losses.shape[:2]))
    np.add.at(per_zone, zone, losses.transpose(2, 0, 1))
    total = per_zone.sum(0)
    best = int(np.lexsort(total.round(9))[0])
    in_sample = score_counts(reference, counts[best])
    if len(per_zone) < 2:
        return Choice(best, in_sample, None, math.nan)
    picks = np.lexsort((total - per_zone).round(9).transpose(1, 0, 2))[:, 0]
    held_out = score_counts(reference, counts[picks[zone], np.arange(len(zone))])
    return Choice(best, in_sample, held_out, float((picks == best).mean()))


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
