"""Writing detections as COCO results, for pycocotools and other programs that score them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from skytally.boxes import Detections
from skytally.errors import InputError, list_some
from skytally.files.image_names import match_image_names
from skytally.files.inputs import check_file
from skytally.options import PathLike

SUFFIX = ".coco.json"
_MAX_ANNOTATIONS_MB = 2000


class _ListedImage(msgspec.Struct):
    id: int | str
    file_name: str


class _ListedCategory(msgspec.Struct):
    id: int
    name: str


class _CocoIndex(msgspec.Struct):
    images: list[_ListedImage]
    categories: list[_ListedCategory]


def write_coco_results(
    found: Mapping[str, Detections], path: PathLike, annotations: PathLike | None = None
) -> None:
    """Write a result per box: its horizontal `bbox`, and its outline as `segmentation`.

    Args:
        found: Each scene's boxes in its own pixels, by the scene's name.
        annotations: A COCO file whose ids of images and categories are used. Without one, an
            image's id is its name, and the classes are numbered from 1.
    """
    classes = list(dict.fromkeys(name for boxes in found.values() for name in boxes.classes))
    images = [_ListedImage(name, name) for name in found]
    categories = {name: _ListedCategory(n, name) for n, name in enumerate(classes, 1)}
    if annotations is not None:
        index = _read_index(annotations)
        present = {name for boxes in found.values() for name in set(boxes.class_name)}
        images = _match_images(list(found), index.images, annotations)
        categories = _match_categories(sorted(present), index.categories, annotations)
    with Path(path).open("wb") as file:
        file.write(b"[")
        filled = [pair for pair in zip(images, found.values(), strict=True) if len(pair[1])]
        for number, (image, boxes) in enumerate(filled):
            rows = msgspec.json.encode(_make_results(image, boxes, categories))
            file.write((b"," if number else b"") + rows[1:-1])
        file.write(b"]\n")


def _read_index(annotations: PathLike) -> _CocoIndex:
    content = check_file(annotations, _MAX_ANNOTATIONS_MB).read_bytes()
    try:
        return msgspec.json.decode(content.removeprefix(b"\xef\xbb\xbf"), type=_CocoIndex)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InputError(
            f"{annotations} does not list COCO images and categories ({error}). Make a file that "
            "does with `skytally dataset convert -o FILE.json`."
        ) from error


def _match_images(
    scenes: Sequence[str], images: Sequence[_ListedImage], source: PathLike
) -> list[_ListedImage]:
    positions = match_image_names(scenes, [image.file_name for image in images], "the scenes")
    if None in positions:
        unlisted = scenes[positions.index(None)]
        raise InputError(f"{source} does not list the scene {unlisted}. Leave it out.")
    return [images[position] for position in positions if position is not None]


def _match_categories(
    classes: Sequence[str], categories: Sequence[_ListedCategory], source: PathLike
) -> dict[str, _ListedCategory]:
    """By name. A lone category called `vehicle` takes every class."""
    known = {category.name.casefold(): category for category in categories}
    if known.keys() == {"vehicle"}:
        return dict.fromkeys(classes, known["vehicle"])
    if lacking := [name for name in classes if name.casefold() not in known]:
        raise InputError(
            f"{source} has no category {lacking[0]!r}, but {list_some(list(known))}. Leave that "
            "class out with --classes, or rename them with `skytally dataset convert --class-map`."
        )
    return {name: known[name.casefold()] for name in classes}


def _make_results(
    image: _ListedImage, boxes: Detections, categories: Mapping[str, _ListedCategory]
) -> list[dict[str, Any]]:
    xyxy = boxes.xyxy
    xywh = np.hstack([xyxy[:, :2], xyxy[:, 2:] - xyxy[:, :2]]).round(3).tolist()
    outlines, scores = boxes.corners.reshape(-1, 1, 8).round(3).tolist(), boxes.score.round(4)
    return [
        {
            "image_id": image.id,
            "file_name": image.file_name,
            "category_id": categories[name].id,
            "category_name": categories[name].name,
            "score": score,
            "bbox": box,
            "segmentation": outline,
        }
        for name, score, box, outline in zip(
            boxes.class_name, scores.tolist(), xywh, outlines, strict=True
        )
    ]
