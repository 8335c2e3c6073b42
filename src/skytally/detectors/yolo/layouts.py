"""How YOLO-like networks lay out their input and output, and how to tell the ways apart."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from skytally.boxes import Detections
from skytally.detectors.protocol import Image
from skytally.errors import ModelError

PAD_VALUE = 114
"""The grey that these models are trained to see round an image."""

NOTES_FIELD = "skytally_notes"
"""The key of `OutsideModelInfo` in an export's metadata."""

_STRIDE_SETS = (8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32)


@dataclass(frozen=True)
class Layout:
    """One image's output is a table with a row, or a column, per candidate.

    Attributes:
        scoring: What follows the four box values. `classes`: a score per class. `objectness`:
            one score, then a factor per class. `best`: a score and a class number.
        class_count: How many classes the output shows.
        transposed: Candidates are columns.
        oriented: An angle comes after the scores.
        corners: Boxes are x1, y1, x2, y2, and not centre and size.
        scale: Pixels per unit of x and y.
        cap: The most boxes that it can give, where that could be too few.
    """

    scoring: Literal["classes", "objectness", "best"]
    class_count: int
    transposed: bool = False
    oriented: bool = False
    corners: bool = False
    scale: tuple[int, int] = (1, 1)
    cap: int | None = None

    def scores(self, output: NDArray[Any]) -> NDArray[Any]:
        """Each candidate's score for its best class."""
        columns = output if self.transposed else output.T
        if self.scoring == "objectness":
            return columns[5 : 5 + self.class_count].max(0) * columns[4]
        return columns[4] if self.scoring == "best" else columns[4 : 4 + self.class_count].max(0)

    def decode(self, output: NDArray[Any], names: Sequence[str], conf: float) -> Detections:
        """The candidates that score at least `conf`."""
        score, first = self.scores(output), 4 if self.scoring == "classes" else 5
        angle_at = first + (1 if self.scoring == "best" else self.class_count)
        passing = np.flatnonzero(score >= conf)
        columns, score = (output if self.transposed else output.T)[:, passing], score[passing]
        ids = columns[5] if self.scoring == "best" else columns[first:angle_at].argmax(0)
        if len(ids) and (ids.max() >= len(names) or score.max() > 1.001):
            raise ModelError(
                "The model gives classes or scores that its metadata does not describe. "
                "Export it with Ultralytics, which records them."
            )
        boxes, labels = columns[:4].T * np.tile(self.scale, 2), (score.clip(0, 1), ids, names)
        if self.corners:
            return Detections.from_xyxy(boxes, *labels)
        if self.oriented:
            return Detections.from_xywhr(np.column_stack([boxes, columns[angle_at]]), *labels)
        centre, half = boxes[:, :2], boxes[:, 2:] / 2
        return Detections.from_xyxy(np.hstack([centre - half, centre + half]), *labels)


def choose_input_px(tile_px: int | None, trained_px: int, metadata: Mapping[str, str]) -> int:
    """The network's input side. A YOLO takes any, and small windows would be mostly margin."""
    side = tile_px or (trained_px if is_detr(metadata) else max(trained_px, 640))
    return -(-side // 64) * 64 if side % 32 else side


def pad_windows(windows: Sequence[Image], shape: tuple[int, ...]) -> Image:
    """Windows are padded to the network's input, never stretched, so that cars keep their size."""
    batch = np.empty(shape, np.uint8)
    batch[len(windows) :] = PAD_VALUE
    for slot, window in zip(batch, windows, strict=False):
        rows, columns, _ = window.shape
        slot[:rows, :columns], slot[rows:], slot[:rows, columns:] = window, PAD_VALUE, PAD_VALUE
    return batch


def class_names(metadata: Mapping[str, str]) -> tuple[str, ...]:
    """The names in an export's metadata, which are a Python dict or list written out."""
    try:
        names = ast.literal_eval(metadata.get("names", "[]"))
        if isinstance(names, dict):
            names = [names[key] for key in sorted(names, key=int)]
        return tuple(map(str, names))
    except (ValueError, SyntaxError, TypeError) as error:
        raise ModelError("The model's class names cannot be read. Export it again.") from error


def is_detr(metadata: Mapping[str, str]) -> bool:
    hints = metadata.get("head", "") + metadata.get("description", "").partition(" trained")[0]
    return "rtdetr" in hints.lower().replace("-", "")


def recognise_layout(
    output: NDArray[Any], metadata: Mapping[str, str], size_px: tuple[int, int], name: str
) -> Layout:
    """The one layout that fits a sample output for an input of that width and height."""
    fitting = _list_fitting_layouts(output, metadata, size_px) if output.ndim == 2 else {}
    if len(fitting) == 1:
        return next(iter(fitting.values()))
    fault = f"could hold {' or '.join(fitting)}" if fitting else "is no YOLO or RT-DETR layout"
    raise ModelError(
        f"The output of {name}, {(1, *output.shape)}, {fault}. "
        "Export it with Ultralytics, which records the task and classes in the file."
    )


def _list_fitting_layouts(
    output: NDArray[Any], metadata: Mapping[str, str], size_px: tuple[int, int]
) -> dict[str, Layout]:
    rows, width = output.shape
    task, count = metadata.get("task"), len(class_names(metadata))
    oriented, masks_follow = task == "obb", task in {"segment", "pose"}
    cells = {sum((size_px[0] // s) * (size_px[1] // s) for s in each) for each in _STRIDE_SETS}
    anchored = rows % 3 == 0 and rows // 3 in cells

    ids = output[:, 5] if width >= 6 else np.array([0.5])
    numbered = bool(((ids == ids.round()) & (ids >= 0) & (ids < (count or np.inf))).all())
    if numbered and not anchored and (width == 6 + oriented or (masks_follow and rows > width)):
        count = count or int(ids.max(initial=0)) + 1
        if is_detr(metadata):
            return {"queries": Layout("best", count, scale=size_px, cap=rows)}
        best = Layout("best", count, oriented=oriented, corners=not oriented, cap=rows)
        if task or not 0 < np.abs(output[:, :4]).max(initial=0) <= 1.5:
            return {"finished boxes": best}
        return dict.fromkeys(("normalised corners", "normalised centres and sizes"), best)
    if is_detr(metadata) and width == 4 + count:
        return {"queries": Layout("classes", count, scale=size_px, cap=rows)}

    fitting = {}
    if count:
        if rows == 4 + count + oriented or (masks_follow and width > rows > 4 + count):
            fitting["columns"] = Layout("classes", count, transposed=True, oriented=oriented)
        if width == 4 + count + oriented:
            fitting["rows"] = Layout("classes", count, oriented=oriented)
        if width == 5 + count and not oriented:
            fitting["rows with objectness"] = Layout("objectness", count)
    elif 5 <= rows < width:
        if not oriented:
            fitting[f"{rows - 4} class scores"] = Layout("classes", rows - 4, transposed=True)
        if rows > 5 and task in {None, "obb"}:
            turned = Layout("classes", rows - 5, transposed=True, oriented=True)
            fitting[f"{rows - 5} and an angle"] = turned
    elif 5 <= width <= rows:
        if not anchored:
            fitting[f"{width - 4} class scores"] = Layout("classes", width - 4)
        if width > 5:
            fitting[f"objectness and {width - 5}"] = Layout("objectness", width - 5)
    return fitting
