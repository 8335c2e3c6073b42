"""`evaluate counts`: counts per zone against reference counts."""

from __future__ import annotations

import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from skytally.errors import InputError
from skytally.evaluation.count_metrics import COUNT_KEYS, CountMetrics, score_table
from skytally.files.output import input_paths, staged_folder
from skytally.files.tables import write_csv
from skytally.options import PathLike
from skytally.zones.references import NAME_COLUMNS, read_count_table

if TYPE_CHECKING:
    from skytally.api.count import Counts

FILES = ("report.html", "metrics.csv", "zone_errors.csv", "tables.tex", "report_figures")
_SHORT = "{:.6g}".format


def evaluate_counts(table: PathLike | pd.DataFrame | Counts) -> CountEvaluation:
    """Score a table of `zone`, `reference` and `count`, such as what `count` gives.

    `area_m2`, `capacity` and `model` are used if present. Rows that cannot be scored, such as
    those without a reference, are set apart with a `DataWarning`.

    >>> skytally.evaluate_counts("demo/zones.csv").summary["mean_abs_rel_error"].tolist()
    [0.0]
    """
    if isinstance(table, str | os.PathLike | pd.DataFrame):
        (rows, unscored), inputs = read_count_table(table), input_paths(table)
    elif record := getattr(getattr(table, "vehicles", None), "record", None):
        rows, unscored = read_count_table(table.table, record.scenes)
        inputs = list(table.vehicles.inputs)
    else:
        kind = type(table).__name__
        raise InputError(f"Counts cannot be of the type {kind}. Give one table, or its file.")
    zones, metrics = score_table(rows)
    return CountEvaluation(zones, unscored, metrics, inputs)


@dataclass(frozen=True, repr=False)
class CountEvaluation:
    """Counting error per zone and over zones, for each model.

    Attributes:
        zones: The scored rows, with `count_error`, `rel_error`, `density_error` and
            `occupancy_error`. `model` is empty where the table names none.
        unscored: The other rows, with the `reason`.
        metrics: By model.
        inputs: The files that were read, which `save` never replaces.
    """

    zones: pd.DataFrame
    unscored: pd.DataFrame
    metrics: dict[str, CountMetrics]
    inputs: list[Path]

    @property
    def summary(self) -> pd.DataFrame:
        """`metrics`, a row for each model."""
        return pd.DataFrame({"model": name, **asdict(m)} for name, m in self.metrics.items())

    def brief(self) -> pd.DataFrame:
        """`zones`, less the columns that say nothing."""
        idle = [
            key for key in NAME_COLUMNS[:3] if key in self.zones and self.zones[key].nunique() < 2
        ]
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
        from skytally.report.scores import draw_zone_charts, write_page

        with staged_folder(folder, overwrite, self.inputs) as scratch:
            write_csv(self.summary, scratch / "metrics.csv")
            write_csv(self.zones, scratch / "zone_errors.csv")
            main = self.summary[["model", "zones", *COUNT_KEYS[:3]]]
            write_latex({"metrics": main, "zones": self.brief()}, scratch)
            write_page(scratch, "count_errors.html", self, draw_zone_charts(self.zones))
        return Path(folder, "report.html")

    def __repr__(self) -> str:
        return self.figures().to_string(index=False, na_rep="", float_format=_SHORT)

    def _repr_html_(self) -> str:
        return self.figures().to_html(index=False, na_rep="", float_format=_SHORT)
