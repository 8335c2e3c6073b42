"""An image's labelled area, between plain rings and shapely."""

from __future__ import annotations

import numpy as np
import shapely
from numpy.typing import NDArray

from skytally.boxes.detections import Floats
from skytally.datasets.dataset import Ring


def to_rings(ground: shapely.Geometry, width: int, height: int) -> tuple[Ring, ...] | None:
    """The part of `ground` that is on an image; None if that is all of the image."""
    part = shapely.intersection(ground, shapely.box(0, 0, width, height))
    if part.area > width * height - 0.5:
        return None
    polygons = [p for p in shapely.get_parts(part) if isinstance(p, shapely.Polygon) and p.area]
    return tuple(
        tuple(map(tuple, shapely.get_coordinates(ring)[:-1].round(2).tolist()))
        for ring in shapely.get_rings(polygons or [None])
    )


def from_rings(rings: tuple[Ring, ...]) -> shapely.Geometry:
    """The ground inside an odd number of the rings, which must not cross one another."""
    if not (rings := tuple(ring for ring in rings if len(ring) > 2)):
        return shapely.Polygon()
    index = np.repeat(np.arange(len(rings)), list(map(len, rings)))
    lines = shapely.linearrings(np.concatenate(rings), indices=index)
    filled = shapely.polygons(lines)
    outer, inner = shapely.STRtree(shapely.point_on_surface(filled)).query(filled, "contains")
    larger = shapely.area(filled)[outer] > shapely.area(filled)[inner]
    outer, inner = outer[larger], inner[larger]
    depth = np.bincount(inner, minlength=len(rings))
    # A hole belongs to the ring that is one level further out.
    shell, is_hole = np.arange(len(rings)), depth % 2 == 1
    direct = is_hole[inner] & (depth[outer] == depth[inner] - 1)
    shell[inner[direct]] = outer[direct]
    order = np.lexsort((is_hole, shell))
    numbers = np.unique(shell[order], return_inverse=True)[1]
    return shapely.multipolygons(shapely.polygons(lines[order], indices=numbers))


def contains_points(ground: shapely.Geometry, points: Floats) -> NDArray[np.bool_]:
    shapely.prepare(ground)
    return np.asarray(shapely.intersects_xy(ground, *points.T))


def rings_per_window(
    rings: tuple[Ring, ...], scale: Floats, starts: Floats, width: int, height: int
) -> list[tuple[Ring, ...] | None]:
    """The rings times `scale`, in the pixels of each window, whose top left is in `starts`."""
    parts = shapely.get_parts(shapely.transform(from_rings(rings), lambda xy: xy * scale))
    tree, seen = shapely.STRtree(parts), []
    for start in starts:
        bounds = (*start - 1, *np.add(start, [width + 1, height + 1]))
        near = shapely.clip_by_rect(parts[tree.query(shapely.box(*bounds))], *bounds)
        ground = shapely.union_all(
            shapely.make_valid(near, method="structure", keep_collapsed=False)
        )
        seen.append(to_rings(shapely.transform(ground, start.__rsub__), width, height))
    return seen
