"""What the report shows together: the rows of one date, and the zones of one site."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from skytally.boxes.detections import Floats
from skytally.results.scene import SceneResult
from skytally.zones.table import FULL_COVERAGE

_SITE_GAP_M = 40
"""Zones and pictures that are this near each other are of one site."""
_WELL_FILLED = 0.35
"""Pictures that fill this share of a square map of all the zones are one site."""


class Snapshot(NamedTuple):
    """Scenes that are shown together, and the row of the table that stands for each zone."""

    date: str | None
    scenes: list[int]
    rows: list[int]


def group_snapshots(rows: pd.DataFrame, scenes: Sequence[SceneResult]) -> list[Snapshot]:
    """One for each date, oldest first, or several where its scenes show mostly the same zones.

    Args:
        rows: The imaged rows of the table, with `scene` and `zone` as positions.
    """
    zone, coverage = rows["zone"].to_numpy(), rows["coverage"].to_numpy()
    group = np.empty(len(rows), int)
    snapshots: list[Snapshot] = []
    seen: dict[int, Floats] = {}
    """For each snapshot of the date in hand, how much of each zone its scenes saw."""
    for scene, own in sorted(rows.groupby("scene").indices.items()):
        date, zones, shares = scenes[scene].date, zone[own], coverage[own]
        if snapshots and snapshots[-1].date != date:
            seen = {}
        twice = {n: (before[zones] + shares - 1).clip(0).sum() for n, before in seen.items()}
        number = next((n for n in twice if twice[n] <= shares.sum() / 2), len(snapshots))
        if number == len(snapshots):
            snapshots.append(Snapshot(date, [], []))
            seen[number] = np.zeros(zone.max() + 1)
        snapshots[number].scenes.append(int(scene))
        seen[number][zones] = (seen[number][zones] + shares).clip(0, 1)
        group[own] = number
    # As in a series: of the scenes that saw a zone whole, the finest, then the highest count.
    ranked = rows.assign(
        group=group,
        coverage=coverage.clip(0, FULL_COVERAGE),
        sharpness=-rows["gsd_m"].round(2),
        colour=np.array([scene.is_colour for scene in scenes], bool)[rows["scene"]],
    ).sort_values(["coverage", "sharpness", "colour", "count"], na_position="first")
    best = ranked.drop_duplicates(["group", "zone"], keep="last").sort_index()
    for number, labels in best.groupby("group").groups.items():
        snapshots[number].rows.extend(labels.tolist())
    return snapshots


def find_previous_rows(rows: pd.DataFrame) -> pd.Series:
    """The row that each row's `count_change` refers to."""
    if "previous_date" not in rows:
        return pd.Series([], dtype=int)
    later = rows.dropna(subset="count_change")
    wanted = later[["zone"]].assign(
        date=later["previous_date"], count=later["count"] - later["count_change"]
    )
    whole = rows[rows["coverage"] >= FULL_COVERAGE].sort_values("gsd_m")[list(wanted)]
    pairs = wanted.reset_index(names="row").merge(whole.reset_index(names="previous"))
    return pairs.drop_duplicates("row").set_index("row")["previous"]


def group_sites(zones: Floats, pictures: Floats, units_per_metre: float) -> NDArray[np.intp]:
    """A number for each zone, which it shares with those that fit on one map with it.

    Args:
        zones: (N, 4) bounds on the map.
        pictures: (M, 4, 2) corners of the pictures of any one date.
    """
    side = (zones[:, 2:].max(0) - zones[:, :2].min(0)).max()
    if shapely.area(shapely.polygons(pictures)).sum() >= _WELL_FILLED * side**2:
        return np.zeros(len(zones), np.intp)
    # On a grid, neighbours in a town share cells, so that there are few boxes to join.
    cells = np.vstack([zones, np.hstack([pictures.min(1), pictures.max(1)])])
    cells /= _SITE_GAP_M * units_per_metre / 2
    boxes = np.hstack([np.floor(cells[:, :2]) - 1, np.ceil(cells[:, 2:]) + 1])
    boxes, box = np.unique(boxes, axis=0, return_inverse=True)
    sites = shapely.get_parts(shapely.union_all(shapely.box(*boxes.T)))
    middles = shapely.points((boxes[:, :2] + boxes[:, 2:]) / 2)
    site, held = shapely.STRtree(middles).query(sites, "contains")
    return site[np.argsort(held)][box[: len(zones)]]
