"""The report of `count`: a map, a density map and a table, in one offline page.

The map's frame is Web Mercator with y down, which keeps north up and shapes true everywhere.
Imagery that is not on the Earth's map is simply laid out in metres.
"""

from __future__ import annotations

import base64
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from skytally.boxes.geodesy import GEOD, is_local, reproject
from skytally.checking.review import Checking
from skytally.options import ZoneOptions
from skytally.report.page import data_uri, render
from skytally.results.scene import SceneResult, Shapes
from skytally.results.vehicles import Vehicles
from skytally.zones.zones import Zones

if TYPE_CHECKING:
    from skytally.zones.series import Totals

PICTURE_FOLDER = "report_files"
INLINE_MB = 30
"""Past this, pictures move out of the page and into a folder beside it."""
_LEADING = {"scene", "date", "zone", "count", "count_low", "count_high", "capacity", "occupancy"}
_LEADING |= {"status", "change"}
_MERCATOR = "EPSG:3857"
_FLIP = np.array([1.0, -1.0])
_VEHICLE = np.dtype([("x", "<f4"), ("y", "<f4"), ("rest", "u1", 4)])
"""From the scene's origin; then length and width in 0.2 m, heading in degrees, and class."""

Link = Callable[[bytes], str]
"""Gives a JPEG its address in the page."""


@dataclass(frozen=True)
class CountReport:
    """`position` gives each row's place in `zones`. `scenes` are those with rows, oldest first."""

    table: pd.DataFrame
    zones: Zones
    position: NDArray[np.intp]
    options: ZoneOptions
    scenes: Sequence[SceneResult]
    vehicles: Vehicles
    totals: Totals | None
    checking: Checking

    @property
    def size_mb(self) -> float:
        """What the pictures and vehicles would weigh inside the page."""
        jpegs = sum(p.full.size + p.thumbnail.size for s in self.scenes for p in s.previews)
        return (jpegs + len(self.vehicles) * _VEHICLE.itemsize) * 4 / 3e6

    def write(self, path: Path) -> None:
        link = None
        if self.size_mb > INLINE_MB:
            (path.parent / PICTURE_FOLDER).mkdir()
            numbers = count()

            def link(jpeg: bytes) -> str:
                name = f"{PICTURE_FOLDER}/{next(numbers)}.jpg"
                (path.parent / name).write_bytes(jpeg)
                return name

        path.write_text(self.html(link), encoding="utf-8")

    def html(self, link: Link | None = None) -> str:
        table, link = self.table, link or partial(data_uri, media_type="image/jpeg")
        shown = table.loc[:, table.notna().any() | (table.columns == "count")]
        shown = shown[sorted(shown.columns, key=lambda name: name not in _LEADING)]
        drawn = np.unique(self.position[table["scene"].notna()])
        rings = self._rings(self.zones.shapes[drawn], self.zones.crs)
        rows = shown.to_json(orient="values", date_format="iso", default_handler=str)
        data = {
            "classes": self.vehicles.detections.classes,
            "scenes": [self._describe_scene(scene, link) for scene in self.scenes],
            "outlines": dict(zip(map(str, drawn.tolist()), rings, strict=True)),
            "position": self.position.tolist(),
            "totals": self._total_points(),
            "totalsNote": self.totals.method if self.totals else "",
            "columns": list(shown.columns),
            "rows": json.loads(rows),
        }
        return render(
            "counts/page.html",
            data=data,
            models=table["model"].dropna().unique().tolist(),
            statuses=table["status"].value_counts().to_dict(),
            zones=len(self.zones),
            rule=self.options,
            failures=[f"{each.name}: {each.error}" for each in self.vehicles.failures],
            sources=self.vehicles.describe_scenes(),
        )

    def _describe_scene(self, scene: SceneResult, link: Link) -> dict[str, Any]:
        ground, crs = scene.ground, scene.ground.crs
        outline = self._rings(np.array([ground.footprint]), crs)[0]
        origin, on_earth = outline[0][:2], crs is not None and not is_local(crs)
        return {
            "name": scene.name,
            "date": scene.date,
            "outline": outline,
            "origin": origin,
            "unitsPerMetre": float(np.cosh(origin[1] / GEOD.a)) if on_earth else 1.0,
            "onEarth": on_earth,
            "hidden": [ring for rings in self._rings(ground.masked, crs) for ring in rings],
            "blank": [ring for rings in self._rings(ground.nodata, crs) for ring in rings],
            "vehicles": self._pack_vehicles(scene, origin),
            "pictures": [
                {
                    "corners": self._to_view(corners, crs).round(3).ravel().tolist(),
                    "full": link(full.read()),
                    "small": link(thumbnail.read()),
                }
                for corners, full, thumbnail in scene.previews
            ],
        }

    def _pack_vehicles(self, scene: SceneResult, origin: list[float]) -> str:
        found = scene.vehicles.with_classes(self.vehicles.detections.classes)
        rows, columns = np.empty(len(found), _VEHICLE), found.columns
        rows["x"], rows["y"] = (self._to_view(found.centres, found.crs) - origin).T
        rest = 5 * columns["length_m"], 5 * columns["width_m"], columns["heading_deg"]
        rows["rest"] = np.column_stack([*rest, found.class_id]).round().clip(0, 255)
        return base64.b64encode(rows.tobytes()).decode()

    def _to_view(self, points: NDArray[np.float64], crs: str | None) -> NDArray[np.float64]:
        if crs is None or is_local(crs):
            to_metres = self.scenes[0].ground.to_metres if self.scenes else np.eye(2)
            return points @ to_metres * _FLIP
        return reproject(points, crs, _MERCATOR) * _FLIP

    def _rings(self, shapes: Shapes, crs: str | None) -> list[list[list[float]]]:
        """For each shape, its rings as x, y, x, y and so on."""
        parts, shape = shapely.get_parts(shapes, return_index=True)
        rings, part = shapely.get_rings(parts, return_index=True)
        flat = self._to_view(shapely.get_coordinates(rings), crs).round(2).ravel().tolist()
        stops = np.cumsum(2 * shapely.get_num_coordinates(rings)).tolist()
        result: list[list[list[float]]] = [[] for _ in shapes]
        for owner, start, stop in zip(shape[part].tolist(), [0, *stops], stops, strict=False):
            result[owner].append(flat[start:stop])
        return result

    def _total_points(self) -> list[dict[str, object]]:
        """Points to plot: the total, or its index where no zone was seen on every date."""
        if self.totals is None:
            return []
        table = self.totals.table.rename(columns={"count_low": "low", "count_high": "high"})
        points = table.assign(count=table["index"]) if table["count"].isna().all() else table
        return json.loads(points.dropna(subset="count").to_json(orient="records"))
