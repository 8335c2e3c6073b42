"""Boxes in their images' pixels, as metres."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from skytally.boxes import Detections
from skytally.boxes.groups import Indices, number_values
from skytally.datasets.dataset import ImageInfo
from skytally.datasets.headers import pixel_sides_m


def image_positions(boxes: Detections, images: Sequence[ImageInfo]) -> Indices:
    """Where in `images` the `image` of each box is."""
    names = np.array([image.name for image in images], object)
    return number_values(np.concatenate([names, boxes.columns["image"]]))[len(names) :]


def in_metres(boxes: Detections, images: Sequence[ImageInfo]) -> Detections:
    """Along the rows and columns of each box's own image."""
    sides_m = np.array([pixel_sides_m(image) for image in images])
    return replace(boxes, corners=boxes.corners * sides_m[image_positions(boxes, images), None])
