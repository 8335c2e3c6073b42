"""COCO JSON. An oriented outline is a `segmentation` of four corners."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from skytally.boxes.detections import Detections, Floats
from skytally.datasets.dataset import Dataset, Drop, ImageInfo
from skytally.datasets.formats.coco_types import (
    Document,
    Entry,
    amounts,
    boxes,
    column,
    flags,
    id_key,
    ids,
    is_given,
    mended,
)
from skytally.datasets.formats.records import from_record
from skytally.datasets.headers import read_header
from skytally.datasets.labels import MODEL, is_turned, with_boxes
from skytally.datasets.source import Source, split_named
from skytally.datasets.text import load_json, read_start
from skytally.errors import InputError
from skytally.files.inputs import GEO_SUFFIXES

MODEL_LABELLED = "model-labelled"

Record = dict[str, Any]


def read(source: Source) -> Dataset:
    """One file, or every COCO file under a folder; their names or folders give the splits."""
    parts = [part for path in source.files(".json") if (part := _read_file(source, path))]
    if not parts:
        raise InputError(f"{source.path} is not COCO: it needs `images` and `annotations`.")
    names = [image.name for part in parts for image in part.images]
    if len(set(names)) < len(names):
        parts = [p.renamed([f"{p.name}/{image.name}" for image in p.images]) for p in parts]
    dataset = Dataset.concat(parts, source.name) if parts[1:] else parts[0]
    return replace(dataset, name=source.name)


def _read_file(source: Source, path: Path) -> Dataset | None:
    """None for JSON of another kind."""
    if not read_start(path).lstrip().startswith("{") and source.path.is_dir():
        return None
    try:
        content = _document(path)
        if content is None:
            return None
        images = _images(source, path, content.images)
        categories = {id_key(c["id"]): c for c in content.categories or ()}
        labels, drops = _labels(content.annotations or [], images, categories)
        numbers = {_class_name(c): int(c["id"]) for c in categories.values()}
        supers = {_class_name(c): str(c.get("supercategory") or "") for c in categories.values()}
    except InputError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError) as error:
        cause = f"an entry lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is not valid COCO: {cause}.") from error
    name = str(source.relative(path).with_suffix(""))
    return Dataset(tuple(images), labels, name, "coco", drops, numbers, supers)


def _document(path: Path) -> Document | None:
    try:
        content = load_json(path, Document | list[Any])
    except InputError:
        raise
    except ValueError:
        plain = load_json(path)
        content = mended(plain) if isinstance(plain, dict) and "images" in plain else None
    if not isinstance(content, Document) or content.images is None:
        return None
    has_classes = content.categories is not None or content.annotations == []
    is_boxes = has_classes or any(
        entry.category_id is not None or entry.bbox for entry in content.annotations or ()
    )
    return content if is_boxes else None


def _class_name(category: Record) -> str:
    return " ".join(str(category.get("name") or "").split()) or id_key(category["id"])


def _images(source: Source, path: Path, entries: list[Record]) -> list[ImageInfo]:
    split = split_named(path.stem) or source.split_of(path)
    names = [source.checked_name(str(e.get("file_name", e["id"])), path) for e in entries]
    find = _finder(source, path, split)
    images = []
    for entry, name in zip(entries, names, strict=True):
        image = from_record(entry, name, find(name))
        if not (image.width and image.height):
            image = read_header(image)
        elif image.path and name.lower().endswith(GEO_SUFFIXES) and not image.crs:
            image = replace(read_header(image), width=image.width, height=image.height)
        images.append(replace(image, split=split) if split else image)
    if len({id_key(image.id) for image in images}) < len(images):
        raise InputError(f"{path} gives two images one id, so their labels cannot be told apart.")
    return images


def _finder(source: Source, path: Path, split: str) -> Callable[[str], Path | None]:
    """Looks for an image in the folders where COCO datasets keep theirs."""
    tops = [source.images.absolute()] if source.images else [path.parent, source.root]
    inner = ["", "images", "satellite_images", "data", "JPEGImages"]
    for name in {split, path.stem.rpartition("_")[2]} - {""}:
        inner = [f"images/{name}", name, f"{name}/images", *inner]

    @cache
    def entries(folder: Path) -> dict[str, str]:
        """Each name there, by itself and in lower case."""
        names = os.listdir(folder) if folder.is_dir() else []  # noqa: PTH208
        return {name.lower(): name for name in names} | {name: name for name in names}

    def within(folder: Path, name: str) -> Path | None:
        for part in (part for part in name.split("/") if part not in ("", ".")):
            if not (spelled := entries(folder).get(part) or entries(folder).get(part.lower())):
                return None
            folder = folder / spelled
        return folder

    folders = list(dict.fromkeys(filter(None, (within(top, n) for top in tops for n in inner))))

    def find(name: str) -> Path | None:
        found = next(filter(None, (within(folder, name) for folder in folders)), None)
        if found is None and source.images:
            return source.image_for(PurePosixPath(name).stem, path.parent / name)
        return found

    return find


def _labels(
    entries: list[Entry], images: list[ImageInfo], categories: dict[str, Record]
) -> tuple[Detections, tuple[Drop, ...]]:
    def positions(name: str, known: dict[str, int]) -> np.ndarray:
        keys, key = ids(entries, name)
        return np.array([known.get(each, -1) for each in keys], int)[key]

    def by_a_model(name: str) -> np.ndarray:
        if not is_given(entries, name):
            return np.zeros(len(entries), bool)
        return np.array([value == MODEL_LABELLED for value in column(entries, name)], bool)

    if not categories:
        categories.update(
            {id_key(i): {"id": i} for i in sorted(set(column(entries, "category_id")))}
        )
    classes = list(dict.fromkeys(map(_class_name, categories.values())))
    class_id = positions(
        "category_id", {key: classes.index(_class_name(c)) for key, c in categories.items()}
    )
    index = positions("image_id", {id_key(image.id): i for i, image in enumerate(images)})
    xyxy = boxes(entries)
    corners, outlined = _outlines(entries, xyxy)
    dots = np.array([image.fields.get("label_shape") == "dot" for image in images] + [False])
    # Many tools write a horizontal box as a segmentation too, but then hardly any is turned.
    turned = is_turned(corners) if outlined.any() else outlined
    oriented = outlined & (
        turned | flags(entries, "oriented") | (turned.sum() > outlined.sum() / 2)
    )
    score = amounts(entries, "score")
    by_model = ~np.isnan(score) | by_a_model("labelled_by")
    who = np.array(["", MODEL], object)
    labels = Detections.from_corners(
        corners, np.nan_to_num(score, nan=1), np.maximum(class_id, 0), classes
    ).with_columns(
        image=np.array([image.name for image in images] + [""], object)[index],
        oriented=oriented,
        point_only=flags(entries, "point_only") | dots[index],
        ignore=flags(entries, "iscrowd"),
        difficult=flags(entries, "difficult"),
        labelled_by=who[by_model.astype(int)],
        outline_by=who[by_a_model("outline").astype(int)],
        coco_area=amounts(entries, "area"),
    )
    if outlined.any():
        labels = with_boxes(labels, np.where(outlined[:, None], xyxy, np.nan))
    causes = {
        "its image is not listed": index < 0,
        "its category is not listed": (index >= 0) & (class_id < 0),
    }
    drops = tuple(
        Drop("labels", cause, int(lost.sum()), f"annotation {entries[lost.argmax()].id}")
        for cause, lost in causes.items()
        if lost.any()
    )
    return (labels[(index >= 0) & (class_id >= 0)] if drops else labels), drops


def _outlines(entries: list[Entry], xyxy: Floats) -> tuple[Floats, np.ndarray]:
    """Each label's corners, and whether they are from its segmentation."""
    corners, outlined = Detections.from_xyxy(xyxy).corners, np.zeros(len(xyxy), bool)
    if not is_given(entries, "segmentation"):
        return corners, outlined
    corners, rows, quads = corners.copy(), [], []
    for row, parts in enumerate(column(entries, "segmentation")):
        if parts and isinstance(parts, list):
            ring = parts[0] if isinstance(parts[0], list) else parts
            if len(ring) == 8 or (len(ring) == 10 and ring[:2] == ring[8:]):
                if ring is parts or len(parts) == 1:
                    rows.append(row)
                    quads.append(ring[:8])
            elif np.isnan(xyxy[row, 0]) and len(ring) >= 6:
                points = np.reshape(ring, (-1, 2))
                corners[row] = Detections.from_xyxy([*points.min(0), *points.max(0)]).corners[0]
    corners[rows], outlined[rows] = np.array(quads, float).reshape(-1, 4, 2), True
    flat = outlined & (Detections.from_corners(corners).area == 0) & ~np.isnan(xyxy[:, 0])
    corners[flat] = Detections.from_xyxy(xyxy[flat]).corners
    return corners, outlined & ~flat
