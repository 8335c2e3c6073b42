"""The result of `count`, and its files."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from html import escape
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from skytally.files.layers import write_features
from skytally.files.output import PathLike, check_free, staged_folder
from skytally.files.tables import as_text, write_csv
from skytally.pipeline import Failure
from skytally.report.counts import PICTURE_FOLDER, Atlas, CountReport
from skytally.workflows.detect import Vehicles
from skytally.zones import Zones
from skytally.zones.figures import Rule
from skytally.zones.series import Totals, totals

FILES = ("zones.csv", "zones.gpkg", "vehicles.gpkg", "report.html")
_TOTALS = "totals.csv"
_NOTEBOOK_MB = 8
_BRIEF = [
    "scene",
    "date",
    "zone",
    "name",
    "count",
    "count_low",
    "count_high",
    "area_m2",
    "coverage",
]
_BRIEF += [
    "density_per_m2",
    "capacity",
    "occupancy",
    "occupancy_estimate",
    "vehicles_per_km",
    "status",
    "change",
]


@dataclass(frozen=True, repr=False)
class Counts:
    """What `count` found.

    Attributes:
        table: A row per scene and zone, as in `zones.csv`.
        vehicles: Those that count in a zone.
    """

    table: pd.DataFrame
    vehicles: Vehicles
    _zones: Zones
    _position: NDArray[np.intp]
    _rule: Rule
    _atlas: Atlas

    @property
    def failures(self) -> Sequence[Failure]:
        """The scenes that could not be finished, and why."""
        return self.vehicles.failures

    @cached_property
    def totals(self) -> Totals | None:
        """The total over zones on each date, like with like; None without two dates."""
        return totals(self.table)

    def to_geodataframe(self) -> gpd.GeoDataFrame:
        """The table, with each zone's outline."""
        shapes = self._zones.shapes[self._position]
        return gpd.GeoDataFrame(self.table.copy(), geometry=shapes, crs=self._zones.crs)

    def brief(self) -> pd.DataFrame:
        """The main columns, less those that say nothing."""
        table = self.table[[name for name in _BRIEF if name in self.table]]
        if "name" in table and as_text(table["name"]).tolist() == table["zone"].tolist():
            table = table.drop(columns="name")
        idle = [name for name in table if table[name].isna().all() and name != "count"]
        return table.drop(
            columns=idle + ["scene"] * (len(self.vehicles.scenes) == 1), errors="ignore"
        )

    def __repr__(self) -> str:
        return self.brief().to_string(index=False, max_rows=60, na_rep="")

    def _repr_html_(self) -> str:
        table = self.brief().to_html(index=False, max_rows=20, na_rep="")
        if self._atlas.size_mb > _NOTEBOOK_MB:
            return table
        page = escape(self._report().html())
        return f'{table}<iframe srcdoc="{page}" style="width:100%;height:900px;border:0"></iframe>'

    def save(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Write `zones.csv`, `zones.gpkg`, `vehicles.gpkg`, `report.html`, and for several dates
        `totals.csv`: all of them, or none."""
        check_free((Path(folder, name) for name in FILES), overwrite)
        with staged_folder(folder, overwrite, superseded=[PICTURE_FOLDER, _TOTALS]) as scratch:
            write_csv(self.table, scratch / "zones.csv")
            if self.totals is not None:
                write_csv(self.totals.table, scratch / _TOTALS)
            self.vehicles.save(scratch / "vehicles.gpkg")
            parts, owner = shapely.get_parts(self._zones.shapes, return_index=True)
            shapes = shapely.multipolygons(parts, indices=owner)[self._position]
            fields = {name: _field(values) for name, values in self.table.items()}
            write_features(scratch / "zones.gpkg", shapes, fields, self._zones.crs, "MultiPolygon")
            self._report().write(scratch / "report.html")

    def _report(self) -> CountReport:
        failures = [f"{failure.name}: {failure.error}" for failure in self.failures]
        return CountReport(
            self.table, self._zones, self._position, self._rule, self._atlas, failures, self.totals
        )


def _field(values: pd.Series) -> NDArray[np.generic]:
    missing = values.isna().to_numpy()
    if values.dtype.kind in "iufb":
        dtype = {"f": float, "b": bool}.get(values.dtype.kind, np.int64)
        return np.ma.array(values.to_numpy(dtype, na_value=0), mask=missing)
    if values.dtype.kind == "M" and values.dt.tz is None:
        whole_days = (values.dropna() == values.dropna().dt.normalize()).all()
        return values.to_numpy("datetime64[D]" if whole_days else "datetime64[ms]")
    return values.map(str).astype(object).where(~missing, None).to_numpy()
