"""The 90% interval of a zone's count, and the file that holds it."""

from __future__ import annotations

import json
from dataclasses import asdict, astuple, dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import numpy as np

from skytally.boxes.detections import Floats
from skytally.detectors.builtin.model import SHIPPED
from skytally.errors import InputError
from skytally.files.inputs import check_file
from skytally.options import ModelOptions, PathLike

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1
SHIPPED_CALIBRATIONS = SHIPPED.parent.parent / "calibrations"
SHARPEST_GSD_M = 0.3
"""Pixels finer than this do not narrow an interval."""

_Amount = Annotated[float, msgspec.Meta(ge=0, lt=1e9)]


@dataclass(frozen=True)
class Margin:
    """How far one end of an interval is from the count, as a sum of parts.

    Attributes:
        per_root: Times the count's square root: mistakes that are made car by car.
        per_vehicle: Times the count: mistakes that a whole lot or scene shares.
        per_root_doubtful: Times the square root of one more than the low-scoring vehicles.
        per_doubtful: Times the low-scoring vehicles: the zone's `score_uncertainty`, in units of
            a vehicle that only just passes the threshold.
        per_large: Times the count of large vehicles, which are harder to tell apart.
        per_km2: Times the area seen: roof fittings and the like, or vehicles that nothing hints at.
    """

    constant: _Amount = 0.0
    per_root: _Amount = 0.0
    per_vehicle: _Amount = 0.0
    per_root_doubtful: _Amount = 0.0
    per_doubtful: _Amount = 0.0
    per_large: _Amount = 0.0
    per_km2: _Amount = 0.0


@dataclass(frozen=True)
class Interval:
    """The margins on each side of a count. Its methods take rows of `count`'s table.

    Attributes:
        gsd_m: The pixel size that they are for. They grow with the square root of pixel size.
        unit_doubt: The `score_uncertainty` of one vehicle at the threshold.
    """

    below: Margin
    above: Margin
    gsd_m: Annotated[float, msgspec.Meta(ge=0.01, lt=1e9)]
    unit_doubt: Annotated[float, msgspec.Meta(ge=1e-12, lt=1e9)]

    def terms(self, zones: pd.DataFrame) -> Floats:
        """A row per zone of what the fields of a `Margin` multiply."""
        names = ["count", "uncertainty", "count_large", "area_m2", "coverage", "gsd_m"]
        columns = zones.reindex(columns=names, fill_value=0).to_numpy(float, na_value=np.nan)
        count, uncertainty, large, area_m2, coverage, gsd_m = columns.T
        low_scoring = uncertainty / self.unit_doubt
        parts = [np.ones(len(count)), np.sqrt(count), count, np.sqrt(low_scoring + 1), low_scoring]
        terms = np.column_stack([*parts, large, area_m2 * coverage / 1e6])
        return terms * np.sqrt(np.maximum(gsd_m, SHARPEST_GSD_M) / self.gsd_m)[:, None]

    def bounds(self, zones: pd.DataFrame) -> tuple[Floats, Floats]:
        """Whole numbers round each count; NaN where there is no count."""
        terms, count = self.terms(zones), zones["count"].to_numpy(float, na_value=np.nan)
        below, above = (np.round(terms @ astuple(side)) for side in (self.below, self.above))
        return np.maximum(count - below, 0), count + above


@dataclass(frozen=True)
class Calibration:
    """A threshold and an interval, and the models and settings that they hold for.

    The fields of this class and of the two above are the keys of the stored JSON.

    Attributes:
        model: The models' name, for people.
        setup: What identifies the models, and the settings that change their counts.
        conf: The lowest score that counts; None for each model's own.
    """

    interval: Interval
    model: str
    setup: dict[str, str]
    conf: Annotated[float, msgspec.Meta(ge=0, le=1)] | None

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)}, indent=2) + "\n"

    @classmethod
    def read(cls, path: PathLike) -> Calibration:
        content = check_file(path, 1).read_bytes()
        try:
            fields = json.loads(content)
            if (version := fields["format_version"]) <= FORMAT_VERSION:
                return msgspec.convert(fields, cls)
        except (ValueError, KeyError, TypeError, msgspec.ValidationError) as error:
            raise InputError(
                f"{path} is not a calibration ({error}). Make one with `skytally calibrate`."
            ) from error
        raise InputError(
            f"{path} has format version {version}, and this skytally reads up to {FORMAT_VERSION}. "
            "Upgrade skytally."
        )


def choose_calibration(
    given: Any, setup: dict[str, str], options: ModelOptions
) -> tuple[Calibration | None, ModelOptions]:
    """The calibration that holds for a run, and the options with its threshold.

    Args:
        given: A file, a `Calibration`, or the result of `calibrate`. With None, a shipped one is
            used if it was fitted to these very weights and settings.
        setup: What `describe_setup` gives for the run.
    """
    conf, given = options.conf or None, getattr(given, "calibration", given)
    if given is None:
        shipped = map(Calibration.read, sorted(SHIPPED_CALIBRATIONS.glob("*.json")))
        return next((c for c in shipped if (c.setup, c.conf) == (setup, conf)), None), options
    calibration = given if isinstance(given, Calibration) else Calibration.read(given)
    name = "The calibration" if isinstance(given, Calibration) else given
    for key in sorted({*setup, *calibration.setup}, key=lambda key: (key != "model", key)):
        if (own := calibration.setup.get(key)) != setup.get(key):
            flag = "--model-gsd" if key == "model_gsd_m" else f"--{key}"
            fitted = f"with {flag} {own}" if own else f"without {flag}"
            fitted = f"to other weights ({calibration.model})" if key == "model" else fitted
            raise InputError(f"{name} was fitted {fitted}. Count the same way, or calibrate again.")
    if conf not in (None, calibration.conf):
        raise InputError(f"{name} sets the threshold, and --conf {conf} differs. Leave out --conf.")
    return calibration, replace(options, conf=calibration.conf) if calibration.conf else options


def add_intervals(table: pd.DataFrame, calibration: Calibration | None) -> pd.DataFrame:
    """`count`'s table with `count_low` and `count_high` filled in, and the same for occupancy.

    Without a calibration they stay empty. Either way the column `uncertainty` is used up.
    """
    if calibration is None:
        return table.drop(columns="uncertainty")
    low, high = calibration.interval.bounds(table)
    table = table.drop(columns="uncertainty").assign(count_low=low, count_high=high)
    table = table.astype({"count_low": "Int64", "count_high": "Int64"})
    if "occupancy" in table and table["occupancy"].notna().any():
        capacity = table["capacity"].astype(float).where(table["occupancy"].notna())
        after = table.columns.get_loc("occupancy") + 1
        table.insert(after, "occupancy_high", (high / capacity).round(6))
        table.insert(after, "occupancy_low", (low / capacity).round(6))
    return table
