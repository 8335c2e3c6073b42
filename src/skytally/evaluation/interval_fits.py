"""Fitting thresholds and intervals to reference counts, and checking them on what was left out."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

from skytally.boxes.detections import Floats
from skytally.evaluation.calibration import LEVEL, SHARPEST_GSD_M, Counted, Interval, Margin

_TAIL = (1 - LEVEL) / 2
_USUAL_ERROR = Margin(constant=1, per_root=1, per_vehicle=0.15)
"""How errors grow with the count, for when there are too few zones to find out."""
_USUAL_SPREAD = 0.3
"""In those units. It counts as one more zone, so that a few exact counts claim no certainty."""
_PRICE_OF_MOVING = 0.1
"""A threshold 0.1 further off must lower the mean relative error by 0.01."""
_MOST_FOLDS = 10


class Check(NamedTuple):
    """How intervals did on zones that had no part in their fit.

    Attributes:
        median_half_width: As a share of the count, over the zones where that is not 0.
    """

    zones: int
    inside: int
    median_half_width: float

    @classmethod
    def of(cls, vehicles: Floats, reference: Floats, low: Floats, high: Floats) -> Check:
        inside = (low <= reference) & (reference <= high)
        shares = (high - low)[vehicles > 0] / 2 / vehicles[vehicles > 0]
        return cls(
            len(inside), int(inside.sum()), float(np.median(shares)) if len(shares) else np.nan
        )


@dataclass(frozen=True)
class Sample:
    """Zones as they were counted, with their true counts and their scenes' names."""

    counted: Counted
    reference: Floats
    scene: NDArray[np.object_]

    def __len__(self) -> int:
        return len(self.reference)

    def __getitem__(self, rows: NDArray[np.bool_]) -> Sample:
        return Sample(self.counted.pick(rows), self.reference[rows], self.scene[rows])

    @property
    def shortfall(self) -> Floats:
        return self.reference - self.counted.vehicles

    @property
    def loss(self) -> float:
        return float(_loss(self.counted.vehicles, self.reference).sum())

    def recounted(self, vehicles: Floats) -> Sample:
        return replace(self, counted=self.counted._replace(vehicles=vehicles))


def _usual_error(vehicles: Floats) -> Floats:
    usual = _USUAL_ERROR
    return usual.constant + usual.per_root * np.sqrt(vehicles) + usual.per_vehicle * vehicles


def _loss(counts: Floats, reference: Floats) -> Floats:
    """The relative error, in which a zone of a few vehicles weighs no more than one of ten."""
    return np.abs(counts - reference) / np.maximum(reference, 10)


def best_threshold(counts: Floats, reference: Floats, moved: Floats) -> tuple[int, Floats]:
    """From (zones, thresholds) counts: the best column, and each zone's count at the column that
    is best for all the other zones.

    `moved` is each threshold's distance from the model's own. Moving has a price, or a small gain
    in the car parks would be bought with false vehicles everywhere else.
    """
    loss = _loss(counts, reference[:, None])

    def best(mean_loss: Floats) -> int:
        # The middle of a run of equally good thresholds is the safest on other ground.
        run = np.cumsum(np.abs(np.diff(mean_loss, prepend=0)) > 1e-12)
        equals = np.flatnonzero(run == run[np.argmin(mean_loss + _PRICE_OF_MOVING * moved)])
        return int(equals[len(equals) // 2])

    total, others = loss.sum(0), len(loss) - 1
    left_out = [row[best((total - own) / others)] for row, own in zip(counts, loss, strict=True)]
    return best(total / len(loss)), np.array(left_out, float)


def fit_to_few(sample: Sample) -> tuple[Interval, Check]:
    """Student's prediction interval for errors in units of the usual one, checked by leaving out
    each zone in turn."""
    gsd_m = max(float(np.median(sample.counted.gsd_m)), SHARPEST_GSD_M)
    plain = Interval(Margin(), Margin(), round(gsd_m, 3))
    vehicles = sample.counted.vehicles
    unit = _usual_error(vehicles) * plain.widening(sample.counted.gsd_m)
    errors = sample.shortfall / unit

    def ends(n: int, total: Floats, squares: Floats) -> tuple[Floats, Floats]:
        mean = total / n
        spread = np.sqrt((squares - n * mean**2 + _USUAL_SPREAD**2) / (n - 1) * (1 + 1 / n))
        half = special.stdtrit(n - 1, 1 - _TAIL) * spread
        return np.maximum(half - mean, 0), np.maximum(half + mean, 0)

    def margin(units: Floats) -> Margin:
        return Margin(*(round(float(units * part), 4) for part in vars(_USUAL_ERROR).values()))

    total, squares = errors.sum(), (errors**2).sum()
    below, above = ends(len(sample) - 1, total - errors, squares - errors**2)
    low, high = np.maximum(vehicles - np.round(below * unit), 0), vehicles + np.round(above * unit)
    below, above = ends(len(sample), total, squares)
    interval = replace(plain, below=margin(below), above=margin(above))
    return interval, Check.of(vehicles, sample.reference, low, high)


def fit_to_many(sample: Sample, unit_doubt: float) -> Interval:
    """Quantile regression of each margin. `unit_doubt` is 0 for a detector without scores."""
    plain = Interval(Margin(), Margin(), unit_doubt=unit_doubt or 1)
    # Doubt takes the place of the count. With both, the fit follows single scenes.
    by_count = {"constant", "per_root", "per_vehicle"}
    unused = by_count if unit_doubt else {"per_root_doubtful", "per_doubtful"}
    terms = plain.terms(sample.counted) * [name not in unused for name in vars(Margin())]
    weight = 1 / _usual_error(sample.counted.vehicles)
    below, above = (_upper_quantile(terms, side * sample.shortfall, weight) for side in (-1, 1))
    return replace(plain, below=below, above=above)


def _upper_quantile(terms: Floats, errors: Floats, weight: Floats) -> Margin:
    """The margin with the least pinball loss, from the dual linear programme."""
    limits = np.outer(weight, [-_TAIL, 1 - _TAIL])
    result = optimize.linprog(-errors, terms.T, np.zeros(terms.shape[1]), bounds=limits)
    return Margin(*np.abs(result.ineqlin.marginals).round(4).tolist())


def check_by_scene(sample: Sample, unit_doubt: float, tests: list[Sample]) -> list[Check]:
    """Fit to `sample` with scenes left out in turn, and try each of `tests` on those scenes."""
    scenes = np.unique(sample.scene)
    bounds = [np.full((2, len(test)), np.nan) for test in tests]
    for fold in range(min(len(scenes), _MOST_FOLDS)):
        left_out = scenes[fold::_MOST_FOLDS]
        interval = fit_to_many(sample[~np.isin(sample.scene, left_out)], unit_doubt)
        for test, ends in zip(tests, bounds, strict=True):
            rows = np.isin(test.scene, left_out)
            ends[:, rows] = interval.bounds(test.counted.pick(rows))
    return [
        Check.of(test.counted.vehicles, test.reference, *ends)
        for test, ends in zip(tests, bounds, strict=True)
    ]
