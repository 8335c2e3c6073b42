"""Imagery with the false and missed vehicles marked, several models side by side."""

from __future__ import annotations

import heapq
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from skytally.boxes import Detections
from skytally.datasets import ImageInfo, load_image
from skytally.detectors import Image
from skytally.evaluation.box_metrics import BoxScores
from skytally.evaluation.labelled_ground import group_by_image
from skytally.imagery.grid import Rect
from skytally.report.page import data_uri
from skytally.report.style import chart, panel_title

_STYLES: dict[str, dict[str, Any]] = {
    "found": {"colour": "#00e5ff", "width": 0.5},
    "false": {"colour": "#ffe600", "width": 1.1},
    "missed": {"colour": "#ff2bd6", "width": 1.1},
}
_VIEW_VEHICLES = 18
_DOT_PX = 14.0
_DIAMOND = np.array([[0, -0.5], [0.5, 0], [0, 0.5], [-0.5, 0]])
_FIGURE_IN = 10.5


class Marks(NamedTuple):
    """One model's true and false predictions, and the labels it missed, in an image's pixels."""

    found: Detections
    false: Detections
    missed: Detections


@dataclass(frozen=True)
class MarkedImage:
    name: str
    width: int
    height: int
    read: Callable[[Rect], Image]
    marks: Mapping[str, Marks]


class OverlayImage(NamedTuple):
    caption: str
    src: str


def mark_images(
    labels: Detections,
    found: Mapping[str, Detections],
    scores: Mapping[str, BoxScores],
    images: Sequence[ImageInfo],
    readers: Sequence[Callable[[Rect], Image]] = (),
) -> Iterator[MarkedImage]:
    """Sort each model's mistakes by image. Without `readers`, the images' files are read."""
    sides = [group_by_image(side, images) for side in (labels, *found.values())]
    readers = readers or [partial(_read_file, image) for image in images]
    for image, read, (label_rows, own), *models in zip(images, readers, *sides, strict=False):
        marks = {
            name: Marks(part[s.true[rows]], part[s.false[rows]], own[s.missed[label_rows]])
            for (name, s), (rows, part) in zip(scores.items(), models, strict=True)
        }
        yield MarkedImage(image.name, image.width, image.height, read, marks)


def _read_file(image: ImageInfo, rect: Rect) -> Image:
    return load_image(image.window(rect.x0, rect.y0, rect.width, rect.height)).rgb


def save_overlays(images: Iterable[MarkedImage], folder: Path, most: int) -> list[OverlayImage]:
    """Write the `most` views with the most errors. Every image gets one before any gets two."""
    views = (
        (-turn, errors, rect, image)
        for image in images
        for turn, (errors, rect) in enumerate(_find_worst_views(image, most))
    )
    overlays = []
    for number, (*_, rect, image) in enumerate(heapq.nlargest(most, views, lambda v: v[:2]), 1):
        folder.mkdir(exist_ok=True)
        stem = re.sub(r"[^\w-]+", "_", Path(image.name).stem)[:60]
        path = folder / f"overlay_{number:02}_{stem}.jpg"
        _draw_side_by_side(image, rect).savefig(path, dpi=160, pil_kwargs={"quality": 88})
        caption = f"{image.name}, columns {rect.x0} to {rect.x1}, rows {rect.y0} to {rect.y1}"
        overlays.append(OverlayImage(caption, data_uri(path.read_bytes(), "image/jpeg")))
    return overlays


def _find_worst_views(image: MarkedImage, most: int) -> Iterable[tuple[int, Rect]]:
    """Squares of some twenty vehicles a side, each round the densest of the errors left."""
    wrong = [part.centres for marks in image.marks.values() for part in marks[1:]]
    errors, size = np.concatenate(wrong), np.array([image.width, image.height])
    errors = errors.clip(0, size - 0.5)
    side = min(max(round(_VIEW_VEHICLES * _vehicle_px(image)), 96), image.width, image.height)
    for _ in range(most):
        if not len(errors):
            return
        cells = (errors // (side / 1.5)).astype(int) @ [1, 1 << 24]
        values, counts = np.unique(cells, return_counts=True)
        middle = errors[cells == values[counts.argmax()]].mean(0)
        low = (middle - side / 2).round().astype(int).clip(0, size - side)
        shown = ((errors >= low) & (errors <= low + side)).all(1)
        yield int(shown.sum()), Rect(*low.tolist(), *(low + side).tolist())
        errors = errors[~shown]


def _vehicle_px(image: MarkedImage) -> float:
    lengths = np.concatenate([part.xywhr[:, 2] for marks in image.marks.values() for part in marks])
    return float(np.median(lengths[lengths > 0])) if lengths.any() else _DOT_PX


def _draw_side_by_side(image: MarkedImage, rect: Rect) -> Figure:
    """The bare imagery first, so that the labels can be judged too."""
    panels = len(image.marks) + 1
    columns = 2 if panels == 4 else min(panels, 3)
    rows = math.ceil(panels / columns)
    width_in = _FIGURE_IN / columns
    breaks = max(
        panel_title(name, columns).count("\n") for name in (*image.marks, image.name[-60:])
    )
    height_in = width_in + 0.5 + 0.22 * breaks
    rgb, dot_px = image.read(rect), _vehicle_px(image) / 2
    with chart(_FIGURE_IN, height_in * rows + 0.3) as figure:
        bare, *others = (figure.add_subplot(rows, columns, n + 1) for n in range(panels))
        for axes in (bare, *others):
            axes.imshow(rgb, extent=(rect.x0, rect.x1, rect.y1, rect.y0), interpolation="bicubic")
            axes.set_axis_off()
        bare.set_title(panel_title(image.name[-60:], columns))
        for axes, (model, marks) in zip(others, image.marks.items(), strict=True):
            _, false, missed = (
                _draw(axes, part, rect, dot_px, **style)
                for part, style in zip(marks, _STYLES.values(), strict=True)
            )
            axes.set_title(f"{panel_title(model, columns)}\n{false} false, {missed} missed")
        keys = [Patch(fc=style["colour"], ec="#1c2430", lw=0.5) for style in _STYLES.values()]
        figure.legend(keys, list(_STYLES), loc="outside lower center", ncols=3)
    return figure


def _draw(
    axes: Axes, boxes: Detections, rect: Rect, dot_px: float, colour: str, width: float
) -> int:
    """Outline the boxes that are in view, and say how many they are. A point gets a diamond."""
    boxes = boxes[((boxes.centres >= rect[:2]) & (boxes.centres <= rect[2:])).all(1)]
    outlines = boxes.corners + (boxes.area == 0)[:, None, None] * _DIAMOND * dot_px
    shapes = PolyCollection(list(outlines), facecolor="none", edgecolor=colour, linewidth=width)
    axes.add_collection(shapes, autolim=False)
    return len(boxes)
