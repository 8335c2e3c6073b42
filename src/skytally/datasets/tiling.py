"""Slices images and their labels into overlapping tiles."""

from __future__ import annotations

import posixpath
import re
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from skytally.boxes.detections import Floats
from skytally.boxes.neighbours import expand_ranges
from skytally.datasets.dataset import (
    Crop,
    Dataset,
    Drop,
    ImageInfo,
    horizontal_boxes,
    move_labels,
    with_boxes,
)
from skytally.datasets.images import pixel_sides_m
from skytally.errors import InputError
from skytally.options import TileOptions, document_options

MAX_TILES = 2_000_000
_SAME_SCALE = 0.01
_WINDOW_NAME = re.compile(r"(.+)_(\d+)_(\d+)_(\d+)_(\d+)")
_DOTA_KIT_NAME = re.compile(r"(.+)__(\d+(?:\.\d+)?)__(\d+)___(\d+)")


class Origin(NamedTuple):
    """The scene that an image was cut from, and its window in that scene's pixels."""

    scene: str
    window: tuple[float, float, float, float]


def origin_of(image: ImageInfo) -> Origin:
    """Read from the image's name: `SCENE_x0_y0_x1_y1`, as skytally and SAHI name tiles, or
    `SCENE__rate__x0___y0`, as DOTA's kit does. Any other image is its own scene."""
    stem = posixpath.splitext(image.name)[0]
    if match := _WINDOW_NAME.fullmatch(stem):
        x0, y0, x1, y1 = map(int, match.groups()[1:])
        if x1 > x0 and y1 > y0:
            return Origin(match[1], (x0, y0, x1, y1))
    if (match := _DOTA_KIT_NAME.fullmatch(stem)) and (rate := float(match[2])):
        rate = rate if rate < 32 else 1  # MMRotate puts the tile's side here
        x, y = int(match[3]) / rate, int(match[4]) / rate
        return Origin(match[1], (x, y, x + image.width / rate, y + image.height / rate))
    return Origin(stem, (0, 0, image.width, image.height))


@document_options(TileOptions)
def tile_dataset(
    dataset: Dataset,
    size_px: int = TileOptions.size_px,
    overlap: float = TileOptions.overlap,
    *,
    seed: int = 0,
    **options: Any,
) -> Dataset:
    """Cut a dataset into tiles. No pixel is read until they are written or loaded.

    An image that is smaller than a tile gives a smaller one. A label's horizontal box is clipped to
    the tile, and an oriented outline stays whole. `seed` draws the empty tiles that are kept.
    """
    tiling = TileOptions(size_px=size_px, overlap=overlap, **options)
    gsd_m = tiling.gsd_m
    full_sizes = np.array([_resampled_size(i, gsd_m) for i in dataset.images], int).reshape(-1, 2)
    step = max(size_px - round(size_px * overlap), 1)
    if (count := (np.ceil((full_sizes - size_px).clip(0) / step) + 1).prod(1).sum()) > MAX_TILES:
        raise InputError(
            f"That makes {count:,.0f} tiles; the limit is {MAX_TILES:,}. "
            "Use a larger --size or --gsd, or less --overlap."
        )
    scales = full_sizes / np.array([(i.width, i.height) for i in dataset.images]).reshape(-1, 2)
    labels = move_labels(dataset.labels, scales[dataset.image_index], np.zeros(2))
    boxes = horizontal_boxes(labels)

    tiles: list[ImageInfo] = []
    pairs = [np.empty((2, 0), int)]
    for image, (width, height), rows in zip(
        dataset.images, full_sizes.tolist(), dataset.label_rows, strict=True
    ):
        xs, ys = _tile_starts(width, size_px, step), _tile_starts(height, size_px, step)
        on_image = boxes[rows].clip(0, [width, height, width, height])
        label, tile = _place_on_tiles(on_image, xs, ys, size_px, tiling.min_visible)
        pairs.append(np.stack([rows[label], tile + len(tiles)]))
        sides = min(size_px, width), min(size_px, height)
        crops = [Crop(x, y, width, height) for y in ys.tolist() for x in xs.tolist()]
        tiles += _make_tiles(image, crops, *sides, gsd_m)
    rows, index = np.hstack(pairs)

    tiles = _separate_namesakes(tiles)
    corners = [(t.crop.x0, t.crop.y0, t.width, t.height) for t in tiles if t.crop]
    windows = np.array(corners, float).reshape(-1, 4)[index]
    placed = move_labels(with_boxes(labels, boxes)[rows], np.ones(2), -windows[:, :2])
    placed = with_boxes(placed, horizontal_boxes(placed).clip(0, windows[:, [2, 3, 2, 3]]))
    clipped = placed.from_xyxy(horizontal_boxes(placed)).corners
    whole = (placed.columns["oriented"] | placed.columns["point_only"])[:, None, None]
    placed = replace(placed, corners=np.where(whole, placed.corners, clipped)).with_columns(
        image=np.array([tile.name for tile in tiles], object)[index]
    )
    lost = len(labels) - len(np.unique(rows))
    tiled = replace(dataset, images=tuple(tiles), labels=placed).add_drops(
        Drop("labels", "too little of it is on any one tile", lost)
    )
    tiled = tiled.keep_images([tile.labelled_area != () for tile in tiles], "no labelled ground")
    drawn = np.random.default_rng(seed).random(len(tiled.images)) < tiling.keep_empty
    return tiled.keep_images(drawn | (tiled.label_counts > 0), "a tile without labels")


def _resampled_size(image: ImageInfo, gsd_m: float | None) -> tuple[int, int]:
    if not image.width:
        raise InputError(f"The size of {image.name} is unknown. Pass --images or --image-size.")
    whole = image.part_of_file
    if (whole.full_width, whole.full_height) != (image.width, image.height):
        raise InputError(f"{image.name} is a tile already. Write the tiles before cutting again.")
    scale = np.ones(2) if gsd_m is None else pixel_sides_m(image) / gsd_m
    if np.abs(scale - 1).max() < _SAME_SCALE:
        return image.width, image.height
    return max(round(image.width * scale[0]), 1), max(round(image.height * scale[1]), 1)


def _tile_starts(length: int, size_px: int, step: int) -> np.ndarray:
    """Tiles a step apart, the last one moved back to end at the edge."""
    last = max(length - size_px, 0)
    return np.append(np.arange(0, last, step), last)


def _place_on_tiles(
    boxes: Floats, xs: np.ndarray, ys: np.ndarray, size_px: int, min_visible: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each pair of a box and a tile, numbered row by row, that shows enough of it."""
    starts = (xs, ys)
    first = [np.searchsorted(starts[a] + size_px, boxes[:, a], "right") for a in (0, 1)]
    spans = [
        (np.searchsorted(starts[a], boxes[:, a + 2], "right") - first[a]).clip(0) for a in (0, 1)
    ]
    counts = spans[0] * spans[1]
    box, nth = expand_ranges(np.zeros_like(counts), counts)
    cells = first[0][box] + nth % spans[0][box], first[1][box] + nth // spans[0][box]
    visible = np.ones(len(box))
    for axis in (0, 1):
        low, high, start = boxes[box, axis], boxes[box, axis + 2], starts[axis][cells[axis]]
        seen = np.minimum(high, start + size_px) - np.maximum(low, start)
        visible *= np.divide(seen, high - low, out=np.ones(len(box)), where=high > low)
    enough = (visible >= min_visible - 1e-9) & (visible > 0)
    return box[enough], (cells[1] * len(xs) + cells[0])[enough]


def _make_tiles(
    image: ImageInfo, crops: list[Crop], width: int, height: int, gsd_m: float | None = None
) -> list[ImageInfo]:
    """Tiles of one size and scale, each named for its window in the scene that it shows."""
    origin, suffix = origin_of(image), PurePosixPath(image.name).suffix
    left, top, right, bottom = origin.window
    full = np.array([crops[0].full_width, crops[0].full_height])
    shrink = np.array([image.width, image.height]) / full
    starts = np.array([(crop.x0, crop.y0) for crop in crops], float)
    windows = np.hstack([starts, starts + np.array([width, height])])
    windows = windows * np.tile([right - left, bottom - top] / full, 2) + [left, top, left, top]
    transforms: list[tuple[float, ...] | None] = [None] * len(crops)
    if image.transform is not None:
        a, b, _, d, e, _ = (np.array(image.transform) * np.tile([*shrink, 1], 2)).tolist()
        transforms = [(a, b, c, d, e, f) for c, f in image.on_map(starts * shrink).tolist()]
    tiles = [
        replace(
            image,
            name="{}_{}_{}_{}_{}{}".format(origin.scene, *window, suffix),
            width=width,
            height=height,
            gsd_m=gsd_m or image.gsd_m,
            id=None,
            transform=transform,
            crop=crop,
        )
        for crop, window, transform in zip(
            crops, windows.round().astype(int).tolist(), transforms, strict=True
        )
    ]
    if image.labelled_area is None:
        return tiles
    from skytally.datasets.rings import rings_per_window

    areas = rings_per_window(image.labelled_area, 1 / shrink, starts, width, height)
    return [replace(tile, labelled_area=area) for tile, area in zip(tiles, areas, strict=True)]


def _separate_namesakes(tiles: list[ImageInfo]) -> list[ImageInfo]:
    """Tiles of overlapping tiles can show the very same window; those go to numbered folders."""
    seen: dict[str, int] = {}
    named = []
    for tile in tiles:
        copies = seen[tile.name] = seen.get(tile.name, 0) + 1
        named.append(tile if copies == 1 else replace(tile, name=f"{copies}/{tile.name}"))
    return named
