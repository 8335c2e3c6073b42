"""The table of counts: a row per scene and zone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from skytally.boxes import Detections
from skytally.files.tables import column_key
from skytally.imagery.ground import Ground
from skytally.zones.assignment import assign
from skytally.zones.coverage import FULL, coverage
from skytally.zones.doubt import zone_doubt
from skytally.zones.zones import Zones


class Rule(NamedTuple):
    """How vehicles are assigned, as `assign` takes it."""

    name: str = "centroid"
    ratio: float = 0.5
    buffer_m: float = 0.0


class Tally(NamedTuple):
    """One scene's rows.

    Attributes:
        zone: Positions in the `Zones`.
        counts: (zones, classes) vehicles.
        doubt: How unsure the detector was, for the interval.
        vehicles: Those that count in any zone, with their zones' names in the column `zone`.
    """

    zone: NDArray[np.intp]
    area_m2: NDArray[np.float64]
    coverage: NDArray[np.float64]
    status: NDArray[np.object_]
    counts: NDArray[np.intp]
    doubt: NDArray[np.float64]
    vehicles: Detections


def tally(
    zones: Zones, found: Detections, ground: Ground, rule: Rule, whole_scene: bool = False
) -> Tally:
    """Count one scene's vehicles in the zones that it images."""
    rows, shapes = zones.over(ground.footprint, ground.crs)
    area_m2 = zones.area_m2[rows] if zones.crs else shapely.area(shapes) * ground.unit_m2
    seen, status = coverage(shapes, area_m2, ground, whole_scene)
    imaged = status != "not_imaged"
    rows, shapes, seen, status = rows[imaged], shapes[imaged], seen[imaged], status[imaged]
    seen[zones.covered[rows]], status[zones.covered[rows]] = 0, "covered"
    counted = np.flatnonzero((status == "ok") | (status == "partial"))
    vehicle, zone = assign(
        found,
        shapes[counted],
        rule.name,
        ratio=rule.ratio,
        buffer_m=rule.buffer_m,
        to_metres=ground.to_metres,
    )
    zone = counted[zone]
    kinds = len(found.classes)
    counts = np.bincount(zone * kinds + found.class_id[vehicle], minlength=len(rows) * kinds)
    vehicles = _named(found, vehicle, zones.names[rows[zone]])
    doubt = zone_doubt(zone, found.score[vehicle], len(rows))
    return Tally(
        rows, area_m2[imaged], seen, status, counts.reshape(len(rows), kinds), doubt, vehicles
    )


def _named(found: Detections, vehicle: NDArray[np.intp], names: NDArray[np.object_]) -> Detections:
    order = np.argsort(vehicle, kind="stable")
    kept, first, times = np.unique(vehicle[order], return_index=True, return_counts=True)
    names = names[order]
    joined = names[first]
    for row in np.flatnonzero(times > 1):
        joined[row] = "; ".join(names[first[row] : first[row] + times[row]])
    return found[kept].with_columns(zone=joined)


class Look(NamedTuple):
    """A scene, and what was counted in it."""

    scene: str
    date: str | None
    gsd_m: float
    tally: Tally


def count_table(
    zones: Zones, looks: Sequence[Look], model: str
) -> tuple[pd.DataFrame, NDArray[np.intp]]:
    """The table, and each row's position in `zones`. A zone that no scene images has one row."""
    tallies = [look.tally for look in looks]
    imaged = np.concatenate([each.zone for each in tallies])
    zone = np.concatenate([imaged, np.setdiff1d(np.arange(len(zones)), imaged)])
    look = np.repeat(np.arange(len(looks)), [len(each.zone) for each in tallies])

    def column(values: Sequence[object] | NDArray[np.generic], dtype: str) -> pd.Series:
        return pd.Series(values, dtype=dtype).reindex(range(len(zone)))

    def per_scene(field: str, dtype: str) -> pd.Series:
        return column(np.array([getattr(each, field) for each in looks], object)[look], dtype)

    def per_zone(field: str, dtype: str) -> pd.Series:
        return column(np.concatenate([getattr(each, field) for each in tallies]), dtype)

    status = per_zone("status", "str").fillna("not_imaged")
    seen = per_zone("coverage", "float64").fillna(0)
    area_m2 = per_zone("area_m2", "float64").fillna(pd.Series(zones.area_m2[zone]))
    classes = list(dict.fromkeys(name for each in tallies for name in each.vehicles.classes))
    counts = np.zeros((len(zone), len(classes)), int)
    for index, each in enumerate(tallies):
        start = np.searchsorted(look, index)
        counts[
            start : start + len(each.zone), [classes.index(c) for c in each.vehicles.classes]
        ] = each.counts
    counted = status.isin(["ok", "partial"])
    total = pd.Series(counts.sum(1)).where(counted)
    capacity, length_m = pd.Series(zones.capacity[zone]), pd.Series(zones.length_m[zone])
    roads = {
        "length_m": length_m.round(1),
        "vehicles_per_km": (1000 * total / (length_m * seen)).round(2),
    }
    table = pd.DataFrame(
        {
            "scene": per_scene("scene", "str"),
            "date": per_scene("date", "str"),
            "zone": column(zones.names[zone], "str"),
            "count": total.astype("Int64"),
            "count_low": column([], "Int64"),
            "count_high": column([], "Int64"),
            **{
                f"count_{'class_' * (name in ('low', 'high'))}{name}": column(
                    counts[:, k], "Int64"
                ).where(counted)
                for k, name in enumerate(classes)
            },
            "doubt": per_zone("doubt", "float64"),
            "area_m2": area_m2.round(2),
            "coverage": seen,
            "density_per_m2": (total / (area_m2 * seen)).round(10),
            "capacity": capacity.convert_dtypes()
            if capacity.notna().any()
            else column([], "Int64"),
            "occupancy": (total / capacity).where(seen >= FULL).round(6),
            **(roads if length_m.notna().any() else {}),
            "status": status,
            "gsd_m": per_scene("gsd_m", "float64").round(3),
            "model": column([model] * len(look), "str"),
        }
    )
    return table, zone


def with_own_columns(table: pd.DataFrame, own: pd.DataFrame) -> pd.DataFrame:
    """Append the zone file's columns. One whose name is taken gets `zone_` in front."""
    taken, names = {*map(column_key, table.columns), "geometry"}, []
    for name in map(str, own.columns):
        while column_key(name) in taken:
            name = f"zone_{name}"
        taken.add(column_key(name))
        names.append(name)
    return pd.concat([table, own.set_axis(names, axis=1).set_axis(table.index)], axis=1)
