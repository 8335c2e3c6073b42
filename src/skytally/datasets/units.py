"""Which image each box is on."""

from collections.abc import Sequence

import numpy as np

from skytally.boxes import Detections
from skytally.boxes.groups import Indices, number_values
from skytally.datasets.dataset import ImageInfo


def image_positions(boxes: Detections, images: Sequence[ImageInfo]) -> Indices:
    """Where in `images` the `image` of each box is."""
    names = np.array([image.name for image in images], object)
    return number_values(np.concatenate([names, boxes.columns["image"]]))[len(names) :]
