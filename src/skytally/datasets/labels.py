"""The columns that make `Detections` labels.

| Column | Meaning |
|---|---|
| `image` | The name of the image, in whose pixels the corners are |
| `oriented` | The corners follow the object's sides; otherwise they are a horizontal box |
| `point_only` | The labeller marked only the position; the size is nominal or a model's |
| `ignore` | Neither an object to find nor background: COCO's `iscrowd` |
| `difficult` | The flag of DOTA and DIOR |
| `labelled_by` | `model` for a detector's output, else empty |
| `outline_by` | `model` where a model drew the outline round a person's label, else empty |
| `left`, `top`, `right`, `bottom` | The horizontal box, where a source states one too |
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from skytally.boxes.detections import Detections, Floats

MODEL = "model"
MODEL_LABELLED = "model-labelled"
"""How `MODEL` is spelled in files."""
BOX_COLUMNS = ("left", "top", "right", "bottom")
DEFAULTS: dict[str, bool | str | float] = {
    "point_only": False,
    "ignore": False,
    "difficult": False,
    "labelled_by": "",
    "outline_by": "",
    **dict.fromkeys(BOX_COLUMNS, np.nan),
}


def add_default_columns(labels: Detections) -> Detections:
    """Add each standard column that the labels lack."""
    missing = {name: value for name, value in DEFAULTS.items() if name not in labels.columns}
    if "oriented" not in labels.columns:
        labels = labels.with_columns(oriented=is_turned(labels.corners))
    return labels.with_columns(**missing) if missing else labels


def is_turned(corners: Floats) -> np.ndarray:
    """Whether each outline has a side that is neither level nor upright."""
    sides = np.abs(corners - np.roll(corners, 1, axis=1))
    return np.asarray((sides.min(axis=2) > 1e-3).any(axis=1))


def horizontal_boxes(labels: Detections) -> Floats:
    """(N, 4) x min, y min, x max, y max: as the source states them, else the outline's bounds."""
    stated = np.column_stack([labels.columns[name] for name in BOX_COLUMNS])
    return np.where(np.isnan(stated), labels.xyxy, stated)


def with_boxes(labels: Detections, xyxy: Floats) -> Detections:
    """State the horizontal boxes that go with the outlines."""
    return labels.with_columns(**dict(zip(BOX_COLUMNS, xyxy.T, strict=True)))


def as_horizontal(labels: Detections) -> Detections:
    """Each outline replaced by its horizontal box."""
    corners = Detections.from_xyxy(horizontal_boxes(labels)).corners
    return replace(labels, corners=corners).with_columns(oriented=False, outline_by="")


def move_labels(labels: Detections, scale: Floats, offset: Floats) -> Detections:
    """Outlines and stated boxes times `scale`, plus `offset`; each is (2,) or (N, 2)."""
    scale, offset = np.reshape(scale, (-1, 2)), np.reshape(offset, (-1, 2))
    stated = np.column_stack([labels.columns[name] for name in BOX_COLUMNS])
    outlines = replace(labels, corners=labels.corners * scale[:, None] + offset[:, None])
    return with_boxes(outlines, stated * np.tile(scale, 2) + np.tile(offset, 2))
