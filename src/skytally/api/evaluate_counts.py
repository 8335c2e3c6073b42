"""Counts per zone against reference counts."""

from __future__ import annotations

import math
import os
import warnings
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from skytally.errors import DataWarning, InputError
from skytally.evaluation.count_metrics import CountMetrics, score_counts, zone_errors
from skytally.files.output import staged_folder
from skytally.files.tables import column_key, is_total, parse_numbers, read_table, write_csv
from skytally.options import PathLike

if TYPE_CHECKING:
    from skytally.api.count import Counts

_NAMES = ("model", "scene", "date", "zone")
_NEEDED = ("zone", "reference", "count")
_IN_A_PAPER = ["model", "zones", "mean_abs_rel_error", "mean_abs_count_error", "global_rel_error"]
_ELSEWHERE = "its reference is for another scene"
_SHORT = "{:.6g}".format
_BLANKS = {"", "-", "–", "—", "?", "na", "n/a", "#n/a", "nan", "none", "null"}


@dataclass(frozen=True, repr=False)
class CountEvaluation:
    """Counting error per zone and over zones, for each model.

    Attributes:
        zones: The scored rows, with `count_error`, `rel_error`, `density_error` and
            `occupancy_error`. `model` is empty where the table names none.
        unscored: The other rows, with the `reason`.
        metrics: By model.
    """

    zones: pd.DataFrame
    unscored: pd.DataFrame
    metrics: dict[str, CountMetrics]

    @property
    def summary(self) -> pd.DataFrame:
        """`metrics`, a row for each model."""
        return pd.DataFrame({"model": name, **asdict(m)} for name, m in self.metrics.items())

    def brief(self) -> pd.DataFrame:
        """`zones`, less the columns that say nothing."""
        idle = [key for key in _NAMES[:3] if key in self.zones and self.zones[key].nunique() < 2]
        return self.zones.drop(columns=idle).dropna(axis=1, how="all")

    def figures(self) -> pd.DataFrame:
        """The defined `metrics`: a row for each, and a column for each model."""
        columns = self.summary.set_index("model").T.dropna(how="all")
        return (
            columns.rename(columns={"": "value"})
            .rename_axis(index="over zones", columns=None)
            .reset_index()
        )

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints: a single model's figures, or several under `models`."""
        models = {
            name: {
                **asdict(metrics),
                "per_zone": self.zones[self.zones["model"] == name].to_dict("records"),
            }
            for name, metrics in self.metrics.items()
        }
        figures = {"models": models} if len(models) > 1 else next(iter(models.values()))
        return {**figures, "unscored": self.unscored.to_dict("records")}

    def save(self, folder: PathLike, *, overwrite: bool = False) -> Path:
        """Write `report.html`, its figures, `metrics.csv` and `zone_errors.csv`."""
        from skytally.report.latex import write_latex
        from skytally.report.scores.count_figures import zone_figures
        from skytally.report.scores.pages import write_page

        with staged_folder(folder, overwrite) as scratch:
            write_csv(self.summary, scratch / "metrics.csv")
            write_csv(self.zones, scratch / "zone_errors.csv")
            write_latex({"metrics": self.summary[_IN_A_PAPER], "zones": self.brief()}, scratch)
            write_page(scratch, "count_errors.html", self, zone_figures(self.zones))
        return Path(folder, "report.html")

    def __repr__(self) -> str:
        return self.figures().to_string(index=False, na_rep="", float_format=_SHORT)

    def _repr_html_(self) -> str:
        return self.figures().to_html(index=False, na_rep="", float_format=_SHORT)


def evaluate_counts(table: PathLike | pd.DataFrame | Counts) -> CountEvaluation:
    """Score a table of `zone`, `reference` and `count`, such as what `count` gives.

    `area_m2`, `capacity` and `model` are used if present. Rows that lack a reference or a count
    are set apart with a `DataWarning`.
    """
    if not isinstance(table, str | os.PathLike):
        table = table if isinstance(table, pd.DataFrame) else getattr(table, "table", table)
        if not isinstance(table, pd.DataFrame):
            kind = type(table).__name__
            raise InputError(f"Counts cannot be of the type {kind}. Give one table, or its file.")
        name, rows = "The table", table.rename(columns=column_key).reset_index(drop=True)
        if missing := [column for column in _NEEDED if column not in rows]:
            raise InputError(f"The table has no column {missing[0]!r}. Add it, or rename one.")
    else:
        name, rows = str(table), read_table(table, _NEEDED)
    zones = rows.reindex(columns=[key for key in _NAMES if key in rows or key == "model"])
    zones = zones.astype("string").fillna("")
    for key in ("reference", "count", "area_m2"):
        if key in rows:
            zones[key] = _amounts(rows[key], name)
    if "capacity" in rows:
        zones["capacity"] = parse_numbers(rows["capacity"], whole=True)
        if "occupancy" in rows and "coverage" in rows:  # `count` withholds it for a reason
            zones["capacity"] = zones["capacity"].where(parse_numbers(rows["occupancy"]).notna())

    reason = pd.Series("", zones.index, dtype=object)
    reason[is_total(zones["zone"], zones["reference"])] = "a total of the other rows"
    if "zone_scene" in rows or "zone_date" in rows:
        from skytally.zones.references import own_view_in_table

        reason[~own_view_in_table(rows)] = _ELSEWHERE
    reason[zones["reference"].isna()] = "no reference"
    reason[zones["count"].isna()] = "no count"
    unscored = zones[reason != ""].assign(reason=reason[reason != ""])
    zones = zones[reason == ""]
    if zones.empty:
        if (unscored["reason"] == _ELSEWHERE).any():
            from skytally.zones.references import NONE_FITS

            raise InputError(NONE_FITS)
        raise InputError(f"{name} has no row with both a reference and a count. Fill them in.")
    if "coverage" in rows and "date" in rows:
        _check_one_date(zones, name)
    for cause, left in unscored.groupby("reason"):
        _warn(left, f"not scored ({cause})")
    _warn(zones[zones["reference"] == 0], "with a reference of 0, and so no relative error")
    if "status" in rows:
        partial = zones[rows["status"][zones.index] == "partial"]
        _warn(partial, "only partly imaged, whose reference must be for the imaged part")
    return scored_zones(zones, unscored)


def scored_zones(zones: pd.DataFrame, unscored: pd.DataFrame) -> CountEvaluation:
    """Score rows that each have a `model`, and numbers for `reference` and `count`."""

    def inputs(rows: pd.DataFrame) -> list[Any]:
        return [rows.get(key, math.nan) for key in ("reference", "count", "area_m2", "capacity")]

    errors = zones.assign(**asdict(zone_errors(*inputs(zones)))).reset_index(drop=True)
    models = zones.groupby("model", sort=False)
    metrics = {str(model): score_counts(*inputs(rows)) for model, rows in models}
    return CountEvaluation(errors, unscored.reset_index(drop=True), metrics)


def _amounts(cells: pd.Series, name: str) -> pd.Series:
    values = parse_numbers(cells, whole=cells.name != "area_m2")
    blank = cells.isna() | cells.astype(str).str.lower().isin(_BLANKS)
    if len(bad := cells[~blank & ~values.between(0, 1e15)]):
        raise InputError(
            f"{name}, row {bad.index[0]}: {cells.name} is {str(bad.iloc[0])!r}. "
            "Give a number of 0 or more, or leave it empty."
        )
    return values


def _check_one_date(zones: pd.DataFrame, name: str) -> None:
    """`count` copies a zone's one reference to each of its dates, and it is true of one at most."""
    views = zones.groupby(["model", "zone"])
    dates = views["date"].nunique()
    if (dates > 1).any() and (views["reference"].nunique() == 1).all():
        raise InputError(
            f"{name} has one reference for {dates.max()} dates of zone {dates.idxmax()[1]!r}. "
            "Give the zones a `scene` or `date` column that says which was counted, or empty "
            "the other rows' references."
        )


def _warn(rows: pd.DataFrame, what: str) -> None:
    if names := [str(name) for name in rows["zone"].unique()]:
        shown = ", ".join(map(repr, names[:5])) + (", ..." if len(names) > 5 else "")
        plural = "s" if len(names) > 1 else ""
        warnings.warn(f"{len(names)} zone{plural} {what}: {shown}.", DataWarning, stacklevel=3)
