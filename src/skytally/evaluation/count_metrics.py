"""Errors of counts against reference counts, per zone and over zones."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from skytally.boxes.detections import Floats

if TYPE_CHECKING:
    import pandas as pd

COUNT_KEYS = "mean_abs_rel_error", "mean_abs_count_error", "global_rel_error", "mean_density_error"
"""The figures that every table of counting errors shows."""


@dataclass(frozen=True, slots=True)
class CountMetrics:
    """Counting error over zones. A figure that the zones do not define is NaN.

    Attributes:
        zones: How many zones were scored.
        reference: The sum of their reference counts.
        count: The sum of their counts.
        mean_abs_rel_error: The mean of |δ|, over zones whose reference is above 0.
        mean_abs_count_error: The mean of |ΔN|, over all zones.
        global_rel_error: The sum of ΔN over the sum of the references.
        mean_density_error: The mean of |ΔN| / area, in vehicles per m².
        mean_occupancy_error: The mean of ΔN / capacity, with its sign.
        mean_rel_error: The mean of δ, with its sign.
        sd_rel_error: Like each `sd_`, a standard deviation with n - 1.
        leave_one_out_low: The least mean δ with one zone left out; `_high` is the greatest.
        interval_low: The lower end of Student's 95% interval for the mean δ.
        zero_reference_zones: Zones with a reference of 0, which have no δ.
        zero_reference_count: The vehicles counted in those zones.
    """

    zones: int
    reference: float
    count: float
    mean_abs_rel_error: float
    mean_abs_count_error: float
    global_rel_error: float
    mean_density_error: float
    mean_occupancy_error: float
    mean_rel_error: float
    sd_rel_error: float
    sd_abs_rel_error: float
    sd_density_error: float
    sd_occupancy_error: float
    leave_one_out_low: float
    leave_one_out_high: float
    interval_low: float
    interval_high: float
    zero_reference_zones: int
    zero_reference_count: float


def zone_errors(
    reference: ArrayLike,
    count: ArrayLike,
    area_m2: ArrayLike = math.nan,
    capacity: ArrayLike = math.nan,
) -> dict[str, Floats]:
    """ΔN, δ, |ΔN| per m² and ΔOcc of each zone, by column. NaN where the divisor is NaN or 0."""
    error = np.asarray(count, np.float64) - np.asarray(reference, np.float64)
    return {
        "count_error": error,
        "rel_error": _per(error, reference),
        "density_error": _per(np.abs(error), area_m2),
        "occupancy_error": _per(error, capacity),
    }


def score_counts(
    reference: ArrayLike,
    count: ArrayLike,
    area_m2: ArrayLike = math.nan,
    capacity: ArrayLike = math.nan,
) -> CountMetrics:
    """Sum up `zone_errors`. Every zone must have a reference and a count."""
    from scipy.special import stdtrit

    reference, count = np.asarray(reference, np.float64), np.asarray(count, np.float64)
    error, relative, density, occupancy = zone_errors(reference, count, area_m2, capacity).values()
    relative = _known(relative)
    n, mean, sd = len(relative), known_mean(relative), _sd(relative)
    others = (relative.sum() - relative) / (n - 1) if n > 1 else np.array([math.nan])
    half_width = float(stdtrit(n - 1, 0.975)) * sd / math.sqrt(n) if n > 1 else math.nan
    return CountMetrics(
        zones=len(count),
        reference=float(reference.sum()),
        count=float(count.sum()),
        mean_abs_rel_error=known_mean(np.abs(relative)),
        mean_abs_count_error=known_mean(np.abs(error)),
        global_rel_error=float(_per(error.sum(), reference.sum())),
        mean_density_error=known_mean(density),
        mean_occupancy_error=known_mean(occupancy),
        mean_rel_error=mean,
        sd_rel_error=sd,
        sd_abs_rel_error=_sd(np.abs(relative)),
        sd_density_error=_sd(density),
        sd_occupancy_error=_sd(occupancy),
        leave_one_out_low=float(others.min()),
        leave_one_out_high=float(others.max()),
        interval_low=mean - half_width,
        interval_high=mean + half_width,
        zero_reference_zones=int((reference == 0).sum()),
        zero_reference_count=float(count[reference == 0].sum()),
    )


def score_table(rows: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, CountMetrics]]:
    """Rows of `model`, `reference` and `count` with their errors added, and each model's sums."""

    def columns(part: pd.DataFrame) -> list[Any]:
        return [part.get(key, math.nan) for key in ("reference", "count", "area_m2", "capacity")]

    errors = rows.assign(**zone_errors(*columns(rows))).reset_index(drop=True)
    models = rows.groupby("model", sort=False)
    return errors, {str(model): score_counts(*columns(part)) for model, part in models}


def known_mean(values: ArrayLike) -> float:
    """The mean of the values that are not NaN; NaN if there are none."""
    known = _known(values)
    return float(known.mean()) if len(known) else math.nan


def _sd(values: Floats) -> float:
    known = _known(values)
    return float(known.std(ddof=1)) if len(known) > 1 else math.nan


def _known(values: ArrayLike) -> Floats:
    numbers = np.asarray(values, np.float64)
    return numbers[~np.isnan(numbers)]


def _per(amount: Floats, divisor: ArrayLike) -> Floats:
    divisor = np.asarray(divisor, np.float64)
    return amount / np.where(divisor > 0, divisor, np.nan)
