"""Finding the image that each box belongs to."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import shapely

from skytally.boxes import Detections
from skytally.boxes.geodesy import reproject
from skytally.boxes.groups import Indices, rows_by_value
from skytally.datasets import ImageInfo
from skytally.errors import InputError
from skytally.evaluation.frames import picture_names
from skytally.files.image_names import match_image_names


def group_by_image(
    boxes: Detections, images: Sequence[ImageInfo]
) -> Iterator[tuple[Indices, Detections]]:
    """For each image, the positions of its boxes, and those boxes in its pixels.

    Boxes go by their `image` or `scene` column, if it names any of the images, and otherwise by
    where their centres lie.
    """
    groups = _by_name(boxes, images) or _by_place(boxes, images)
    for image, rows in zip(images, groups, strict=True):
        yield rows, _in_pixels(boxes[rows], image).with_columns(image=image.name)


def _by_name(boxes: Detections, images: Sequence[ImageInfo]) -> list[Indices]:
    if (names := picture_names(boxes)) is None or not len(boxes):
        return []
    rows_of, groups = rows_by_value(names), [np.empty(0, np.intp)] * len(images)
    positions = match_image_names(list(rows_of), [image.name for image in images], "the boxes")
    for rows, position in zip(rows_of.values(), positions, strict=True):
        if position is not None:
            groups[position] = np.concatenate([groups[position], rows])
    return groups if boxes.crs is None or any(map(len, groups)) else []


def _by_place(boxes: Detections, images: Sequence[ImageInfo]) -> list[Indices]:
    if not len(boxes) or (boxes.crs is None and len(images) == 1):
        return [np.arange(len(boxes))] * len(images)
    if boxes.crs is None:
        raise InputError(
            "Boxes in pixels must say which image they are in. Give them a `scene` column."
        )
    outlines = []
    for image in images:
        corners = Detections.from_xyxy([0, 0, image.width, image.height]).corners[0]
        ring = np.linspace(corners, np.roll(corners, -1, 0), 16, endpoint=False, axis=1)
        points = reproject(image.on_map(ring.reshape(-1, 2)), _crs(image), boxes.crs)
        outlines.append(shapely.Polygon(points))
    tree = shapely.STRtree(shapely.points(boxes.centres))
    return [np.sort(tree.query(outline, "intersects")) for outline in outlines]


def _in_pixels(boxes: Detections, image: ImageInfo) -> Detections:
    if boxes.crs is None or not len(boxes):
        return replace(boxes, crs=None)
    corners = reproject(boxes.corners, boxes.crs, _crs(image))
    return replace(boxes, corners=image.in_pixels(corners), crs=None)


def _crs(image: ImageInfo) -> str:
    if image.crs is None:
        raise InputError(
            f"The boxes are on the map, and {image.name} is not, or its file was not found. "
            "Give boxes in its pixels, or the georeferenced images."
        )
    return image.crs
