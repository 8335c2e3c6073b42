"""Vector labels, and the ground for which they are complete."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import shapely

from skytally.boxes import Detections
from skytally.datasets import ImageInfo
from skytally.datasets.rings import contains_points, from_rings
from skytally.errors import InputError
from skytally.zones.zones import Shapes, repair_shapes, reproject_shapes


@dataclass(frozen=True)
class VectorLabels:
    """Labels, with polygons in their frame.

    Attributes:
        areas: Round the ground that was labelled. With none, all of it was.
        masks: Round ground that was not.
    """

    boxes: Detections
    areas: Shapes = field(default_factory=lambda: np.empty(0, object))
    masks: Shapes = field(default_factory=lambda: np.empty(0, object))

    def labelled_part(self, ground: shapely.Geometry, crs: str | None) -> shapely.Geometry:
        if len(self.areas):
            ground = ground.intersection(self._united(self.areas, crs))
        return ground.difference(self._united(self.masks, crs)) if len(self.masks) else ground

    def on_labelled_ground(self, boxes: Detections) -> Detections:
        if not len(boxes) or not (len(self.areas) or len(self.masks)):
            return boxes
        x, y = boxes.to_crs(self.boxes.crs).centres.T
        extent = shapely.box(x.min() - 1, y.min() - 1, x.max() + 1, y.max() + 1)
        return boxes[
            contains_points(self.labelled_part(extent, self.boxes.crs), np.column_stack([x, y]))
        ]

    def _united(self, shapes: Shapes, crs: str | None) -> shapely.Geometry:
        own = self.boxes.crs
        if (own is None) != (crs is None):
            raise InputError("Either the labels or a scene are not on the map. Give both alike.")
        return shapely.union_all(
            repair_shapes(reproject_shapes(shapes, own, crs) if own and crs else shapes)
        )


def labelled_pixels(image: ImageInfo) -> shapely.Geometry:
    """The labelled part of a dataset's image."""
    if image.labelled_area is None:
        return shapely.box(0, 0, image.width, image.height)
    return from_rings(image.labelled_area)
