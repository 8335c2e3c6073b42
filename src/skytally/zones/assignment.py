"""Which vehicles belong to which zones."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from skytally.boxes import Detections
from skytally.boxes.groups import Indices
from skytally.boxes.neighbours import Strips, expand_ranges
from skytally.options import ZoneOptions
from skytally.zones.zones import Shapes

_SLIVER = 0.01
"""Zones that share less than this of the smaller one only touch, as neighbours drawn by hand do."""


class Assignment(NamedTuple):
    """Positions of vehicles, and of the zone that each counts in."""

    vehicle: Indices
    zone: Indices


def assign_vehicles(
    found: Detections,
    shapes: Shapes,
    rule: str = ZoneOptions.assign,
    *,
    ratio: float = ZoneOptions.ratio,
    buffer_m: float = 0.0,
    to_metres: NDArray[np.float64] | None = None,
) -> Assignment:
    """Pair boxes with polygons of the same frame.

    Args:
        rule: `centroid`: its centre is in the zone, and among zones that only touch it counts
            once. `intersects`: any of it is. `overlap`: at least `ratio` of its area is.
        buffer_m: Widens the zones. By `centroid`, the nearer of two neighbours gets the vehicle.
        to_metres: Takes the frame to metres, as `SeenGround.to_metres`; None if it is in metres.
    """
    if not len(found) or not len(shapes):
        return Assignment(np.empty(0, np.intp), np.empty(0, np.intp))
    if buffer_m and to_metres is not None:
        found = replace(found, corners=found.corners @ to_metres)
        shapes = shapely.transform(shapes, lambda points: points @ to_metres)
    wide = shapely.buffer(shapes, buffer_m) if buffer_m else shapes
    shapely.prepare(wide)
    centres = found.centres
    bounds = shapely.bounds(wide)
    strips = Strips(centres, float(np.mean(bounds[:, 3] - bounds[:, 1])) / 3)
    vehicle, zone = strips.within(bounds)
    inside = shapely.intersects_xy(wide[zone], centres[vehicle, 0], centres[vehicle, 1])
    centred = Assignment(vehicle[inside], zone[inside])
    if rule == "centroid":
        return _keep_nearest_zone(centred, centres, shapes)
    # Only a vehicle that an outline runs through can differ from its centre.
    cut = _find_on_edges(found, strips, wide)
    whole = centred.vehicle * len(wide) + centred.zone
    near_edge = np.flatnonzero(np.bincount(cut // len(wide), minlength=len(found))[centred.vehicle])
    whole = np.delete(whole, near_edge[np.isin(whole[near_edge], cut)])
    if rule == "overlap":
        vehicle, zone = np.divmod(cut, len(wide))
        boxes = shapely.convex_hull(shapely.polygons(found.corners[vehicle]))
        shared = shapely.area(shapely.intersection(boxes, wide[zone]))
        cut = cut[shared >= (ratio - 1e-9) * shapely.area(boxes)]
    return Assignment(*np.divmod(np.concatenate([whole, cut]), len(wide)))


def _find_on_edges(found: Detections, strips: Strips, shapes: Shapes) -> Indices:
    """Vehicles that meet an edge of a zone, as `vehicle * len(shapes) + zone`."""
    starts, stops, zone = _edges(shapes)
    bounds = np.hstack([np.minimum(starts, stops), np.maximum(starts, stops)])
    boxes = found.xyxy
    reach = [np.max(np.abs(boxes[:, axis::2].T - strips.points[:, axis])) for axis in (0, 1)]
    vehicle, edge = strips.within(bounds + np.outer([-1, 1], reach).ravel())
    for axis in (0, 1):
        near = (boxes[vehicle, axis] <= bounds[edge, axis + 2]) & (
            boxes[vehicle, axis + 2] >= bounds[edge, axis]
        )
        vehicle, edge = vehicle[near], edge[near]
    # From the edge's start. They meet unless a line along the edge, or a side, parts them.
    x, y = (found.corners[vehicle] - starts[edge, None]).T.copy()
    dx, dy = (stops - starts)[edge].T.copy()
    across = x * dy - y * dx
    meet = (across.min(0) <= 0) & (across.max(0) >= 0)
    turn = np.sign((x[2] - x[0]) * (y[3] - y[1]) - (y[2] - y[0]) * (x[3] - x[1]))
    for corner in range(4):
        side_x, side_y = turn * (x[corner] - x[corner - 1]), turn * (y[corner] - y[corner - 1])
        start_inside = side_y * x[corner] - side_x * y[corner]
        meet &= (start_inside >= 0) | (start_inside + side_x * dy - side_y * dx >= 0)
    keys = np.sort(vehicle[meet] * len(shapes) + zone[edge[meet]])
    return keys[np.diff(keys, prepend=-1) > 0]


def _edges(shapes: Shapes) -> tuple[NDArray[np.float64], NDArray[np.float64], Indices]:
    """Where each edge starts and stops, and whose it is."""
    zone = np.arange(len(shapes))
    rings = (shapely.get_type_id(shapes) != shapely.GeometryType.POLYGON) | (
        shapely.get_num_interior_rings(shapes) > 0
    )
    parts, owner = shapely.get_parts(shapely.boundary(shapes[rings]), return_index=True)
    lines, zone = (
        np.concatenate([shapes[~rings], parts]),
        np.concatenate([zone[~rings], zone[rings][owner]]),
    )
    points, line = shapely.get_coordinates(lines, return_index=True)
    joined = np.flatnonzero(line[1:] == line[:-1])
    return points[joined], points[joined + 1], zone[line[joined]]


def _keep_nearest_zone(
    pairs: Assignment, centres: NDArray[np.float64], shapes: Shapes
) -> Assignment:
    """Drop a pair if the vehicle is nearer to another zone that does not overlap this one."""
    shared = np.flatnonzero(np.bincount(pairs.vehicle)[pairs.vehicle] > 1)
    if not len(shared):
        return pairs
    vehicle, zone = pairs.vehicle[shared], pairs.zone[shared]
    distance = shapely.distance(shapes[zone], shapely.points(centres[vehicle]))
    order = np.lexsort((zone, distance, vehicle))
    shared, vehicle, zone = shared[order], vehicle[order], zone[order]
    first = np.searchsorted(vehicle, vehicle)
    worse, better = expand_ranges(first, np.arange(len(vehicle)) - first)
    rivals, which = np.unique(zone[better] * len(shapes) + zone[worse], return_inverse=True)
    a, b = shapes[rivals // len(shapes)], shapes[rivals % len(shapes)]
    smaller = np.minimum(shapely.area(a), shapely.area(b))
    apart = shapely.area(shapely.intersection(a, b)) < _SLIVER * smaller
    return Assignment(*(np.delete(column, shared[worse[apart[which]]]) for column in pairs))
