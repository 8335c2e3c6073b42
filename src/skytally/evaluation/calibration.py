"""The 90% interval of a zone's count, and the file that holds it."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skytally.boxes.detections import Floats
from skytally.detectors.builtin.model import SHIPPED
from skytally.errors import InputError
from skytally.files.inputs import check_file
from skytally.options import ModelOptions, PathLike

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1
SHIPPED_CALIBRATIONS = SHIPPED.parent.parent / "calibrations"
LEVEL = 0.9
SHARPEST_GSD_M = 0.3
"""Pixels finer than this do not narrow an interval."""


class Counted(NamedTuple):
    """What an interval depends on, for each of some zones. `doubt` is `score_uncertainty`'s."""

    vehicles: Floats
    doubt: Floats
    large: Floats
    seen_m2: Floats
    gsd_m: Floats

    @classmethod
    def of(cls, table: pd.DataFrame) -> Counted:
        """From the rows of `count`'s table."""

        def column(name: str) -> Floats:
            return table[name].to_numpy(float, na_value=np.nan)

        large = column("count_large") if "count_large" in table else np.zeros(len(table))
        seen_m2 = column("area_m2") * column("coverage")
        return cls(column("count"), column("uncertainty"), large, seen_m2, column("gsd_m"))

    @classmethod
    def joined(cls, parts: Sequence[Counted]) -> Counted:
        return cls(*(np.concatenate([[], *(part[k] for part in parts)]) for k in range(5)))

    def pick(self, rows: NDArray[np.bool_]) -> Counted:
        return Counted(*(values[rows] for values in self))


@dataclass(frozen=True)
class Margin:
    """How far one end of an interval is from the count, as a sum of parts.

    Attributes:
        per_root: Times the count's square root: mistakes that are made car by car.
        per_vehicle: Times the count: mistakes that a whole lot or scene shares.
        per_root_doubtful: Times the square root of one more than the doubtful vehicles.
        per_doubtful: Times the doubtful vehicles: the zone's doubt, in units of a vehicle's that
            only just passes the threshold.
        per_large: Times the count of large vehicles, which are harder to tell apart.
        per_km2: Times the area seen: roof fittings and the like, or vehicles that nothing hints at.
    """

    constant: float = 0.0
    per_root: float = 0.0
    per_vehicle: float = 0.0
    per_root_doubtful: float = 0.0
    per_doubtful: float = 0.0
    per_large: float = 0.0
    per_km2: float = 0.0


@dataclass(frozen=True)
class Interval:
    """The margins on each side of a count.

    Attributes:
        gsd_m: The pixel size that they are for. They grow with the square root of pixel size.
        unit_doubt: The doubt of one vehicle at the threshold.
    """

    below: Margin
    above: Margin
    gsd_m: float = SHARPEST_GSD_M
    unit_doubt: float = 1.0

    def widening(self, gsd_m: Floats) -> Floats:
        return np.sqrt(np.maximum(gsd_m, SHARPEST_GSD_M) / self.gsd_m)

    def terms(self, zones: Counted) -> Floats:
        """A row per zone of what the fields of a `Margin` multiply."""
        count, doubtful = zones.vehicles, zones.doubt / self.unit_doubt
        parts = [np.ones(len(count)), np.sqrt(count), count, np.sqrt(doubtful + 1), doubtful]
        terms = np.column_stack([*parts, zones.large, zones.seen_m2 / 1e6])
        return terms * self.widening(zones.gsd_m)[:, None]

    def bounds(self, zones: Counted) -> tuple[Floats, Floats]:
        """Whole numbers round each count; NaN where there is no count."""
        terms = self.terms(zones)
        below, above = (np.round(terms @ astuple(side)) for side in (self.below, self.above))
        return np.maximum(zones.vehicles - below, 0), zones.vehicles + above


@dataclass(frozen=True)
class Calibration:
    """A threshold and an interval, and the models and settings that they hold for.

    Attributes:
        model: The models' name, for people.
        setup: What identifies the models, and the settings that change their counts.
        conf: The least score of a vehicle; None for each model's own.
    """

    interval: Interval
    model: str = ""
    setup: dict[str, str] = field(default_factory=dict)
    conf: float | None = None

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)}, indent=2) + "\n"

    @classmethod
    def read(cls, path: PathLike) -> Calibration:
        content = check_file(path, 1).read_bytes()
        try:
            fields = json.loads(content)
            version = int(fields["format_version"])
            if version <= FORMAT_VERSION:
                return cls._from_fields(fields)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(
                f"{path} is not a calibration. Make one with `skytally calibrate`."
            ) from error
        raise InputError(
            f"{path} has format version {version}, and this skytally reads up to {FORMAT_VERSION}. "
            "Upgrade skytally."
        )

    @classmethod
    def _from_fields(cls, fields: dict[str, Any]) -> Calibration:
        given, conf = fields["interval"], fields["conf"]
        below, above = Margin(**given["below"]), Margin(**given["above"])
        interval = Interval(below, above, given["gsd_m"], given["unit_doubt"])
        numbers = [
            *astuple(below),
            *astuple(above),
            interval.unit_doubt - 1e-12,
            interval.gsd_m - 0.01,
        ]
        if not all(0 <= number < 1e9 for number in [*numbers, conf or 0]):
            raise ValueError("a number is out of range")
        return cls(interval, str(fields["model"]), dict(fields["setup"]), conf)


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
    low, high = calibration.interval.bounds(Counted.of(table))
    table = table.drop(columns="uncertainty").assign(count_low=low, count_high=high)
    table = table.astype({"count_low": "Int64", "count_high": "Int64"})
    if "occupancy" in table and table["occupancy"].notna().any():
        capacity = table["capacity"].astype(float).where(table["occupancy"].notna())
        after = table.columns.get_loc("occupancy") + 1
        table.insert(after, "occupancy_high", (high / capacity).round(6))
        table.insert(after, "occupancy_low", (low / capacity).round(6))
    return table
