"""Training images: a dataset at the network's pixel size, with its labels in pixels."""

from __future__ import annotations

import math
import re
import tempfile
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import pairwise, product
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from skytally.boxes import Detections
from skytally.datasets import Dataset, ImageInfo, open_pixels
from skytally.datasets.copies import name_scenes
from skytally.datasets.dataset import MODEL, Crop
from skytally.datasets.images import area_mask, pixel_sides_m
from skytally.detectors.builtin.decode import LARGE_M
from skytally.progress import progress_bar
from skytally.runtime import usable_cores

LABEL = np.dtype(
    [(name, np.float32) for name in ("x", "y", "length", "width", "angle", "large", "strength")]
    + [("shaped", np.bool_)]
)
"""One vehicle.

`large` is 0 or 1, or NaN if unknown. `strength` is 1 for a sure vehicle, less for a model's
guess, and `IGNORED` where either answer is allowed. Unless it is `shaped`, only its centre is
known.
"""
LabelArray = NDArray[Any]
IGNORED = -1.0

_NO_VEHICLE_SCORE, _SURE_SCORE = 0.15, 0.55

_PIECE_PX = 2048
_LARGE = re.compile(r"large|bus|coach|lorr|trailer|tractor|(?<!pickup.)truck", re.IGNORECASE)
_SMALL = re.compile(r"small|car|van|pick|suv|sedan|taxi", re.IGNORECASE)
_LEVEL_ASPECT = 1.9
"""A horizontal box this much longer than wide holds a vehicle that stands about level."""

_LEAST_SCENES = 8
_BLOCK_PX = 96


@dataclass(frozen=True, eq=False)
class TrainingImage:
    """A scene, or a piece of a large one.

    Attributes:
        pixels: (rows, columns, 4): red, green, blue, and 255 where the ground is not labelled.
        labels: Its vehicles, as `LABEL` records.
        source_gsd_m: The pixel size before resampling, which says how sharp it is.
        scene: Pieces of one scene share this name.
    """

    pixels: NDArray[np.uint8]
    labels: LabelArray
    source_gsd_m: float
    scene: str = ""

    def with_labels(self, labels: LabelArray) -> TrainingImage:
        return replace(self, labels=labels)

    def is_labelled(self, points: NDArray[Any]) -> NDArray[np.bool_]:
        """Which of the (N, 2) points lie on labelled ground."""
        rows, columns = self.pixels.shape[:2]
        x, y = np.clip(points, 0, [columns - 1, rows - 1]).astype(int).T
        return self.pixels[y, x, 3] == 0


Images = Sequence[TrainingImage]


def as_labels(found: Detections) -> LabelArray:
    """Boxes in pixels as labels. A score becomes a strength, so a weak guess teaches little."""
    labels = np.zeros(len(found), LABEL)
    for name, values in zip(("x", "y", "length", "width", "angle"), found.xywhr.T, strict=True):
        labels[name] = values
    labels["large"] = found.class_name == "large"
    labels["strength"] = np.interp(found.score, [_NO_VEHICLE_SCORE, _SURE_SCORE], [0, 1])
    labels["shaped"] = True
    return labels


def centres(labels: LabelArray) -> NDArray[np.float64]:
    return np.column_stack([labels["x"], labels["y"]]).astype(np.float64)


def outlines(labels: LabelArray) -> NDArray[np.float64]:
    """(N, 4, 2) corners."""
    sides = [labels[name] for name in ("x", "y", "length", "width", "angle")]
    return Detections.from_xywhr(np.column_stack(sides)).corners


def paint(pixels: NDArray[Any], corners: NDArray[Any], value: Any) -> None:
    """Fill (N, K, 2) convex outlines, to a sixteenth of a pixel."""
    for outline in np.round((corners - 0.5) * 16).astype(np.int32):
        cv2.fillConvexPoly(pixels, outline, value, shift=4)


def cut(image: TrainingImage, corner: NDArray[np.intp], side: int) -> TrainingImage:
    """A square of a image as a copy, black past its edges."""
    x0, y0 = corner.tolist()
    shift = np.array([[1, 0, -x0], [0, 1, -y0]], np.float64)
    pixels: Any = cv2.warpAffine(image.pixels, shift, (side, side), flags=cv2.INTER_NEAREST)
    labels = labels_within(image.labels, x0, y0, x0 + side, y0 + side)
    return replace(image, pixels=pixels, labels=labels)


def labels_within(labels: LabelArray, x0: float, y0: float, x1: float, y1: float) -> LabelArray:
    """The labels centred in a rectangle, measured from its corner."""
    x, y = labels["x"], labels["y"]
    inside = labels[(x0 <= x) & (x < x1) & (y0 <= y) & (y < y1)]
    inside["x"] -= x0
    inside["y"] -= y0
    return inside


class DiskImageStore:
    """Keeps pixels in temporary files, so that a dataset need not fit in memory."""

    _FILE_BYTES = 1 << 30

    def __init__(self, folder: Path) -> None:
        self._folder, self._lock = folder, threading.Lock()
        self._file: Any = None
        self._mapped: NDArray[np.uint8] = np.empty(0, np.uint8)
        self._used = 0

    def put(self, image: TrainingImage) -> TrainingImage:
        """Any thread may call this."""
        with self._lock:
            return self._put(image)

    def _put(self, image: TrainingImage) -> TrainingImage:
        size = image.pixels.nbytes
        if self._used + size > len(self._mapped):
            self.close()
            self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
            self._file.truncate(max(size, self._FILE_BYTES))
            self._mapped, self._used = np.asarray(np.memmap(self._file, mode="r+")), 0
        # Written through the file: on a full disk, writing to the mapping would be a crash.
        self._file.seek(self._used)
        self._file.write(np.ascontiguousarray(image.pixels).data)
        self._file.flush()
        self._used += size
        stored = self._mapped[self._used - size : self._used]
        return replace(image, pixels=stored.reshape(image.pixels.shape))

    def close(self) -> None:
        """Images stay readable; the space is freed when the last of them goes."""
        if self._file is not None:
            self._file.close()


def slice_dataset(dataset: Dataset, gsd_m: float, store: DiskImageStore) -> list[TrainingImage]:
    """Resample and cut up a dataset. Pieces that hold no labelled ground are skipped."""
    scenes = name_scenes(dataset)

    def read_and_store(source: ImageInfo) -> list[TrainingImage]:
        pieces = _read_pieces(source, dataset.labels_of(source), gsd_m, scenes[source.name])
        return list(map(store.put, pieces))

    images: list[TrainingImage] = []
    with progress_bar("Reading", len(dataset.images)) as advance:
        threads = ThreadPoolExecutor(usable_cores())
        try:
            for pieces in threads.map(read_and_store, dataset.images):
                images += pieces
                advance(1)
        finally:
            threads.shutdown(cancel_futures=True)
    return images


def _read_pieces(
    source: ImageInfo, boxes: Detections, gsd_m: float, scene: str
) -> Iterator[TrainingImage]:
    sides_m = pixel_sides_m(source)
    whole = source.part_of_file
    old = np.array([whole.full_width, whole.full_height])
    full = np.maximum(np.round(old * sides_m / gsd_m), 1).astype(int)
    scale = full / old
    origin = np.round(scale * [whole.x0, whole.y0]).astype(int)
    size = np.clip(np.round(scale * [source.width, source.height]), 1, full - origin).astype(int)
    boxes = replace(boxes, corners=boxes.corners * scale)
    crowds = boxes.corners[boxes.columns["ignore"]]
    labels = _convert_labels(boxes[~boxes.columns["ignore"]], gsd_m)

    resized = replace(source, crop=Crop(0, 0, *full.tolist()), labelled_area=None)
    with open_pixels(resized) as read:
        for (x0, x1), (y0, y1) in product(*map(_spans, size)):
            unlabelled = _mask_unlabelled(source, scale, x0, y0, x1, y1)
            paint(unlabelled, crowds - [x0, y0], 255)
            if unlabelled.all():
                continue
            crop = Crop(*(origin + np.array([x0, y0])).tolist(), *full.tolist())
            rgb = read(replace(resized, crop=crop, width=x1 - x0, height=y1 - y0)).rgb
            pixels = cv2.cvtColor(rgb, cv2.COLOR_RGB2RGBA)
            pixels[..., 3] = unlabelled
            inside = labels_within(labels, x0, y0, x1, y1)
            yield TrainingImage(
                pixels.astype(np.uint8, copy=False), inside, float(sides_m.max()), scene
            )


def _spans(side: int) -> list[tuple[int, int]]:
    edges = np.linspace(0, side, math.ceil(side / _PIECE_PX) + 1)
    return list(pairwise(edges.round().astype(int).tolist()))


def _mask_unlabelled(
    source: ImageInfo, scale: NDArray[np.float64], x0: int, y0: int, x1: int, y1: int
) -> NDArray[np.uint8]:
    if source.labelled_area is None:
        return np.zeros((y1 - y0, x1 - x0), np.uint8)
    rings = tuple(np.array(ring) * scale - [x0, y0] for ring in source.labelled_area)
    return ~area_mask(rings, x1 - x0, y1 - y0) * np.uint8(255)


def _convert_labels(boxes: Detections, gsd_m: float) -> LabelArray:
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


def split_images(
    images: Images, seed: int, store: DiskImageStore
) -> tuple[list[TrainingImage], list[TrainingImage]]:
    """Images to train on and to validate on: whole scenes if there are enough, else blocks."""
    vehicles: Counter[str] = Counter()
    for image in images:
        vehicles[image.scene] += int((image.labels["strength"] > 0).sum())
    if len(+vehicles) >= _LEAST_SCENES:
        aside = dict(zip(vehicles, set_aside(list(vehicles.values()), seed), strict=True))
        return [p for p in images if not aside[p.scene]], [p for p in images if aside[p.scene]]

    counts = [_vehicles_per_block(image) for image in images]
    chosen = set_aside(np.concatenate([count.ravel() for count in counts]), seed)
    parts = np.split(chosen, np.cumsum([count.size for count in counts])[:-1])
    train, validation = [], []
    for image, count, part in zip(images, counts, parts, strict=True):
        blocks = part.reshape(count.shape)
        train.append(store.put(_keep_blocks(image, ~blocks)))
        if blocks.any():
            validation.append(store.put(_keep_blocks(image, blocks)))
    return train, validation


def _vehicles_per_block(image: TrainingImage) -> NDArray[np.intp]:
    counts = np.zeros(-(-np.array(image.pixels.shape[:2]) // _BLOCK_PX), np.intp)
    x, y = (centres(image.labels[image.labels["strength"] > 0]) // _BLOCK_PX).astype(int).T
    np.add.at(counts, (y, x), 1)
    return counts


def _keep_blocks(image: TrainingImage, blocks: NDArray[np.bool_]) -> TrainingImage:
    """The image with all but these blocks unlabelled."""
    pixels = image.pixels.copy()
    rows, columns = pixels.shape[:2]
    pixels[~blocks.repeat(_BLOCK_PX, 0).repeat(_BLOCK_PX, 1)[:rows, :columns], 3] = 255
    x, y = (centres(image.labels) // _BLOCK_PX).astype(int).T
    return replace(image, pixels=pixels, labels=image.labels[blocks[y, x]])


_SHARE = 0.15
_ENOUGH_VEHICLES = 3000


def set_aside(vehicles: ArrayLike, seed: int) -> NDArray[np.bool_]:
    """Which units (scenes, or blocks of ground) to validate on, given each one's vehicles.

    They hold about 15% of the vehicles, and a like share of the empty units. If at least two
    units hold vehicles, both sides get some; otherwise none is set aside.
    """
    counts = np.asarray(vehicles)
    aside, filled = np.zeros(len(counts), bool), np.flatnonzero(counts)
    if len(filled) < 2:
        return aside
    rng = np.random.default_rng(seed)
    wanted, taken = min(_SHARE * counts.sum(), _ENOUGH_VEHICLES), 0
    for unit in rng.permutation(filled):
        if taken < wanted and taken + counts[unit] <= 1.7 * wanted:
            aside[unit], taken = True, taken + counts[unit]
    if not taken:
        aside[filled[counts[filled].argmin()]] = True
    empty = rng.permutation(np.flatnonzero(counts == 0))
    aside[empty[: int(len(empty) * wanted / counts.sum())]] = True
    return aside
