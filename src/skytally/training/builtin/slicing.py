"""From a dataset to pictures at the network's pixel size."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise, product

import cv2
import numpy as np
from numpy.typing import NDArray

from skytally.boxes import Detections
from skytally.datasets import Dataset, ImageInfo, open_pixels
from skytally.datasets.dataset import Crop
from skytally.datasets.headers import pixel_sides_m
from skytally.datasets.labels import MODEL
from skytally.datasets.pixels import area_mask
from skytally.datasets.tiling import origin_of
from skytally.detectors.builtin.decode import LARGE_M
from skytally.progress import progress_bar
from skytally.runtime import usable_cores
from skytally.training.builtin.pictures import (
    Labels,
    Picture,
    Shelf,
    as_labels,
    labels_within,
    paint,
)

_PIECE_PX = 2048
_LARGE = re.compile(r"large|bus|coach|lorr|trailer|tractor|(?<!pickup.)truck", re.IGNORECASE)
_SMALL = re.compile(r"small|car|van|pick|suv|sedan|taxi", re.IGNORECASE)
_LEVEL_ASPECT = 1.9
"""A horizontal box this much longer than wide holds a vehicle that stands about level."""


def slice_dataset(dataset: Dataset, gsd_m: float, shelf: Shelf) -> list[Picture]:
    """Ground that was not labelled stays in view as context; a piece of nothing else is skipped."""

    def stored(image: ImageInfo) -> list[Picture]:
        return [shelf.put(piece) for piece in _pieces(image, dataset.labels_of(image), gsd_m)]

    pictures: list[Picture] = []
    with progress_bar("Reading", len(dataset.images)) as advance:
        threads = ThreadPoolExecutor(usable_cores())
        try:
            for pieces in threads.map(stored, dataset.images):
                pictures += pieces
                advance(1)
        finally:
            threads.shutdown(cancel_futures=True)
    return pictures


def _pieces(image: ImageInfo, boxes: Detections, gsd_m: float) -> Iterator[Picture]:
    sides_m = pixel_sides_m(image)
    whole = image.part_of_file
    old = np.array([whole.full_width, whole.full_height])
    full = np.maximum(np.round(old * sides_m / gsd_m), 1).astype(int)
    scale = full / old
    origin = np.round(scale * [whole.x0, whole.y0]).astype(int)
    size = np.clip(np.round(scale * [image.width, image.height]), 1, full - origin).astype(int)
    boxes = replace(boxes, corners=boxes.corners * scale)
    crowds = boxes.corners[boxes.columns["ignore"]]
    labels = _labels(boxes[~boxes.columns["ignore"]], gsd_m)
    scene = f"{image.source}/{origin_of(image).scene}"

    resized = replace(image, crop=Crop(0, 0, *full.tolist()), labelled_area=None)
    with open_pixels(resized) as read:
        for (x0, x1), (y0, y1) in product(*map(_spans, size)):
            unlabelled = _unlabelled(image, scale, x0, y0, x1, y1)
            paint(unlabelled, crowds - [x0, y0], 255)
            if unlabelled.all():
                continue
            crop = Crop(*(origin + np.array([x0, y0])).tolist(), *full.tolist())
            rgb = read(replace(resized, crop=crop, width=x1 - x0, height=y1 - y0)).rgb
            pixels = cv2.cvtColor(rgb, cv2.COLOR_RGB2RGBA)
            pixels[..., 3] = unlabelled
            inside = labels_within(labels, x0, y0, x1, y1)
            yield Picture(pixels.astype(np.uint8, copy=False), inside, float(sides_m.max()), scene)


def _spans(side: int) -> list[tuple[int, int]]:
    edges = np.linspace(0, side, math.ceil(side / _PIECE_PX) + 1)
    return list(pairwise(edges.round().astype(int).tolist()))


def _unlabelled(
    image: ImageInfo, scale: NDArray[np.float64], x0: int, y0: int, x1: int, y1: int
) -> NDArray[np.uint8]:
    if image.labelled_area is None:
        return np.zeros((y1 - y0, x1 - x0), np.uint8)
    rings = tuple(np.array(ring) * scale - [x0, y0] for ring in image.labelled_area)
    return ~area_mask(rings, x1 - x0, y1 - y0) * np.uint8(255)


def _labels(boxes: Detections, gsd_m: float) -> Labels:
    labels, columns = as_labels(boxes), boxes.columns
    labels["strength"][columns["labelled_by"] != MODEL] = 1
    level = labels["length"] > _LEVEL_ASPECT * labels["width"]
    outlined = (columns["oriented"] | level) & ~columns["point_only"]
    labels["shaped"] = outlined | (columns["outline_by"] == MODEL)
    by_name = np.array([_is_large(name) for name in boxes.classes] or [0.0])[boxes.class_id]
    by_length = np.where(labels["shaped"], labels["length"] * gsd_m > LARGE_M, np.nan)
    labels["large"] = np.where(np.isnan(by_name), by_length, by_name)
    return labels


def _is_large(class_name: str) -> float:
    return 1.0 if _LARGE.search(class_name) else 0.0 if _SMALL.search(class_name) else math.nan
