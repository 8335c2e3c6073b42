"""Bringing labels and predictions into one coordinate frame, list of classes and kind of box."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skytally.boxes import Detections
from skytally.boxes.detections import Floats
from skytally.boxes.groups import Indices, extents, number_values, rows_by_value
from skytally.boxes.overlap import overlaps_between
from skytally.errors import InputError
from skytally.options import Match

_REGION_DEG = 0.5
_GRID_CONVERGENCE_DEG = 3.5
_ROUNDING_DEG = 0.2


def align_frames(truth: Detections, found: Detections) -> tuple[Detections, Detections]:
    """Both in pixels or in metres on the ground, with one column: `image`, a number.

    Boxes with different numbers are in different images. On the map, the axes stay those of
    the predictions' or else the labels' projected CRS, so that a horizontal box stays one.
    """
    if (truth.crs is None) != (found.crs is None):
        placed = "predictions" if truth.crs is None else "labels"
        raise InputError(
            f"The {placed} are on the map and the others are in pixels. Give both the same way."
        )
    images = _number_images(truth, found)
    n, corners = len(truth), [truth.corners, found.corners]
    if truth.crs is not None and len(images):
        metres, regions = _convert_to_metres(truth, found)
        corners = [metres[:n], metres[n:]]
        images = number_values(images * (regions.max() + 1) + regions)
    return (
        replace(truth, corners=corners[0], crs=None, columns={"image": images[:n]}),
        replace(found, corners=corners[1], crs=None, columns={"image": images[n:]}),
    )


def align_classes(
    truth: Detections, found: Detections, one_class: bool | None = None
) -> tuple[Detections, Detections]:
    """Both numbered by one list of classes, whose names match in any letter case.

    Unless told, classes are merged where a side has a single class that the other lacks, as
    with `vehicle` against `car` and `large`.
    """
    spelling = {name.casefold(): name for name in (*found.classes, *truth.classes)}
    known, given = ([spelling[name.casefold()] for name in side.classes] for side in (truth, found))
    if one_class is None and not set(known) & set(given):
        if min(len(known), len(given)) > 1 and len(truth) and len(found):
            raise InputError(
                f"The labels' classes ({', '.join(known)}) and the predictions' "
                f"({', '.join(given)}) share no name. Rename them, or pass --one-class."
            )
        one_class = bool(len(found))
    if one_class:
        known, given = ["vehicle"] * len(known), ["vehicle"] * len(given)
    classes = tuple(dict.fromkeys([*known, *given]))

    def renumber(side: Detections, names: list[str]) -> Detections:
        ids = np.array([classes.index(name) for name in names], np.int32)
        return replace(side, class_id=ids[side.class_id], classes=classes)

    return renumber(truth, known), renumber(found, given)


def choose_match(sides: Sequence[Detections]) -> Match:
    """The most exact way of matching that all the sides support. They must be in one frame."""
    filled = [side for side in sides if len(side)]
    if any(_is_points(side) for side in filled):
        return "distance"
    return "oriented" if filled and all(map(_is_oriented, filled)) else "horizontal"


def image_names(boxes: Detections) -> NDArray[Any] | None:
    """The column that says which image each box is in."""
    return next((boxes.columns[key] for key in ("image", "scene") if key in boxes.columns), None)


def check_one_date(boxes: Detections, source: str, other: Detections | None = None) -> None:
    """Refuse boxes from two scenes of the same ground, unless `other` names its scenes too."""
    if (names := image_names(boxes)) is None or (
        other is not None and _number_images(other, boxes).any()
    ):
        return
    scene = number_values(names)
    bounds = Detections.from_xyxy(extents(boxes.centres, scene))
    i, j, _ = overlaps_between(bounds, bounds, 0.5)
    if len(pairs := np.column_stack([i, j])[i < j]):
        first, second = (names[scene == number][0] for number in pairs[0])
        raise InputError(
            f"{source} holds {first} and {second}, which show the same ground. Score one scene at "
            "a time, or name the scenes alike on both sides, in a `scene` column."
        )


def _is_points(side: Detections) -> bool:
    """Whether some are positions with no outline."""
    marked = side.columns.get("point_only")
    sizeless = (side.corners[:, 0] == side.corners[:, 2]).all(1)
    return bool(marked is not None and marked.any()) or sizeless.sum() > len(side) / 100


def _is_oriented(side: Detections) -> bool:
    """Labels from mixed sources count as horizontal once a third of them lie along the axes."""
    edge = side.corners[:, 1] - side.corners[:, 0]
    tilt_deg = np.abs((np.degrees(np.arctan2(edge[:, 1], edge[:, 0])) + 45) % 90 - 45)
    return bool(
        tilt_deg.max() > _GRID_CONVERGENCE_DEG and (tilt_deg < _ROUNDING_DEG).mean() < 1 / 3
    )


def _number_images(truth: Detections, found: Detections) -> Indices:
    """Number the images by name. On the map, names count only if the two sides share some."""
    given = [names for names in map(image_names, (truth, found)) if names is not None]
    if len(given) == 2:
        images = number_values(np.concatenate(given))
        if truth.crs is None or np.isin(images[len(truth) :], images[: len(truth)]).any():
            return images
    elif (
        truth.crs is None and given and len(truth) and len(found) and number_values(given[0]).any()
    ):
        raise InputError(
            "One side holds several images and the other does not say which image each box is "
            "in. Give both an `image` column."
        )
    return np.zeros(len(truth) + len(found), np.intp)


def _convert_to_metres(truth: Detections, found: Detections) -> tuple[Floats, Indices]:
    """All corners in metres, and each box's region. Each region has a frame of its own."""
    from pyproj import CRS

    from skytally.boxes.geodesy import WGS84, ground_steps, reproject

    sides = [side for side in (truth, found) if len(side)]
    planar = [side.crs for side in sides if side.crs and not CRS(side.crs).is_geographic]
    crs = planar[-1] if planar else WGS84
    corners = np.concatenate([side.to_crs(crs).corners for side in sides])
    if CRS(crs).geodetic_crs is None:
        return corners * CRS(crs).axis_info[0].unit_conversion_factor, np.zeros(len(corners), int)
    degrees = reproject(corners[:, 0], crs, WGS84)
    if not (np.isfinite(corners).all() and (np.abs(degrees) <= (360, 90)).all()):
        raise InputError("Some boxes lie off the Earth. Check the CRS that their files declare.")

    regions = _number_regions(degrees)
    for rows in rows_by_value(regions).values():
        middle = rows[len(rows) // 2]
        if planar:
            origin = corners[middle, [0, 0]]
            metres_per_unit = np.hypot(*ground_steps(origin, origin + np.eye(2), crs).T)
            corners[rows] = (corners[rows] - origin[0]) * metres_per_unit
        else:
            utm = f"EPSG:{32601 + int((degrees[middle, 0] + 180) % 360 // 6)}"
            corners[rows] = reproject(corners[rows], crs, utm)
    return corners, regions


def _number_regions(degrees: Floats) -> Indices:
    """A number for each point, equal for those in cells that touch."""
    cells = tuple(((degrees - degrees.min(0)) // _REGION_DEG).astype(int).T)
    occupied = np.zeros([axis.max() + 1 for axis in cells], bool)
    if max(occupied.shape) <= 2:
        return np.zeros(len(degrees), np.intp)
    from scipy.ndimage import label

    occupied[cells] = True
    return label(occupied, np.ones((3, 3)))[0][cells]
