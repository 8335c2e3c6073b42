"""Writes COCO JSON."""

import json
from collections.abc import Sequence
from itertools import repeat
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from skytally.boxes import Detections
from skytally.datasets.dataset import Dataset, ImageInfo
from skytally.datasets.formats.coco import MODEL_LABELLED
from skytally.datasets.formats.records import FORMAT_VERSION, to_record
from skytally.datasets.labels import MODEL, horizontal_boxes, is_turned
from skytally.datasets.source import VERSION_KEY
from skytally.runtime import pause_garbage_collector

_CHUNK = 50_000


class _Annotation(msgspec.Struct, gc=False, omit_defaults=True):
    id: int
    image_id: int | str
    category_id: int
    bbox: tuple[float, ...]
    area: float
    iscrowd: int
    segmentation: Any
    oriented: bool = False
    point_only: bool = False
    difficult: int = 0
    outline: str = ""
    labelled_by: str = ""
    score: float | None = None


def image_place(image: ImageInfo) -> str:
    return f"images/{image.name}"


def write(dataset: Dataset, folder: Path) -> None:
    """A file per split, or `annotations.json` where there are none."""
    for split in dataset.splits:
        name = split or ("annotations" if dataset.splits == ("",) else "unsplit")
        write_file(dataset.split(split), folder / f"{name}.json")


@pause_garbage_collector()
def write_file(dataset: Dataset, path: Path) -> None:
    image_ids = _own_or_new([image.id for image in dataset.images])
    class_ids = _own_or_new([dataset.category_ids.get(name) for name in dataset.classes])
    head = {
        "info": {VERSION_KEY: FORMAT_VERSION, "description": dataset.description or dataset.name},
        "categories": [
            {"id": number, "name": name, "supercategory": dataset.supercategories.get(name) or name}
            for number, name in zip(class_ids, dataset.classes, strict=True)
        ],
        "images": [
            {"id": number, **to_record(image)}
            for number, image in zip(image_ids, dataset.images, strict=True)
        ],
    }
    image_id = np.array(image_ids, object)[dataset.image_index]
    category_id = np.array(class_ids, object)[dataset.labels.class_id]
    with path.open("wb") as file:
        file.write(json.dumps(head).encode()[:-1] + b', "annotations": [')
        for start in range(0, len(dataset.labels), _CHUNK):
            rows = slice(start, start + _CHUNK)
            entries = _annotations(dataset.labels[rows], image_id[rows], category_id[rows], start)
            file.write((b"," if start else b"") + msgspec.json.encode(entries)[1:-1])
        file.write(b"]}\n")


def _own_or_new(own: Sequence[Any]) -> list[Any]:
    """The source's ids if they tell all entries apart, else numbers from 1."""
    usable = None not in own and len(set(own)) == len(own)
    return list(own) if usable else list(range(1, len(own) + 1))


def _annotations(
    labels: Detections, image_id: np.ndarray, category_id: np.ndarray, start: int
) -> list[_Annotation]:
    xywh = horizontal_boxes(labels)
    xywh[:, 2:] -= xywh[:, :2]
    xywh, columns = xywh.round(4), labels.columns
    entries = list(
        map(
            _Annotation,
            range(start + 1, start + 1 + len(labels)),
            image_id.tolist(),
            category_id.tolist(),
            zip(*xywh.T.tolist(), strict=True),
            (xywh[:, 2] * xywh[:, 3]).round(4).tolist(),
            columns["ignore"].astype(int).tolist(),
            repeat(()),
        )
    )
    by_model = columns["labelled_by"] == MODEL
    optional: list[tuple[str, np.ndarray, Any]] = [
        ("segmentation", columns["oriented"], labels.corners.reshape(-1, 1, 8).round(4)),
        ("oriented", columns["oriented"] & ~is_turned(labels.corners), True),
        ("point_only", columns["point_only"], True),
        ("difficult", columns["difficult"], 1),
        ("outline", columns["outline_by"] == MODEL, MODEL_LABELLED),
        ("labelled_by", by_model, MODEL_LABELLED),
        ("score", by_model, labels.score.round(4)),
    ]
    for key, wanted, values in optional:
        rows = np.flatnonzero(wanted)
        picked = values[rows].tolist() if np.ndim(values) else [values] * len(rows)
        for row, value in zip(rows.tolist(), picked, strict=True):
            setattr(entries[row], key, value)
    return entries
