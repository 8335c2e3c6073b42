"""COCO JSON. An oriented outline is a `segmentation` of four corners."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from skytally.boxes.detections import Detections, Floats
from skytally.datasets.dataset import Dataset, Drop, ImageInfo
from skytally.datasets.formats.records import FORMAT_VERSION, from_record, load_json, to_record
from skytally.datasets.headers import probed
from skytally.datasets.labels import MODEL, horizontal_boxes, is_turned, with_boxes
from skytally.datasets.source import VERSION_KEY, Source, split_named
from skytally.errors import InputError
from skytally.files.suffixes import GEO_SUFFIXES

MODEL_LABELLED = "model-labelled"
_CHUNK = 50_000
_NO_BOX = [np.nan] * 4

Record = dict[str, Any]


def read(source: Source) -> Dataset:
    """One file, or every COCO file under a folder; their names or folders give the splits."""
    parts = [
        _read_file(source, path, content)
        for path in source.files(".json")
        if isinstance(content := load_json(path), dict) and "images" in content
        if "annotations" in content or "categories" in content
    ]
    if not parts:
        raise InputError(f"{source.path} is not COCO: it needs `images` and `annotations`.")
    names = [image.name for part in parts for image in part.images]
    if len(set(names)) < len(names):
        parts = [p.renamed([f"{p.name}/{image.name}" for image in p.images]) for p in parts]
    dataset = Dataset.concat(parts, source.name) if parts[1:] else parts[0]
    return replace(dataset, name=source.name)


def _read_file(source: Source, path: Path, content: Record) -> Dataset:
    try:
        images = _images(source, path, content["images"])
        categories = {_key(c["id"]): c for c in content.get("categories") or ()}
        labels, drops = _labels(content.get("annotations") or [], images, categories)
        ids = {_class_name(c): int(c["id"]) for c in categories.values()}
        supers = {_class_name(c): str(c.get("supercategory") or "") for c in categories.values()}
    except InputError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError) as error:
        cause = f"an entry lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is not valid COCO: {cause}.") from error
    name = str(source.relative(path).with_suffix(""))
    return Dataset(tuple(images), labels, name, "coco", drops, ids, supers)


def _key(number: object) -> str:
    """An id, which is the same as 1, 1.0 or "1"."""
    return str(number).removesuffix(".0")


def _class_name(category: Record) -> str:
    return " ".join(str(category.get("name") or "").split()) or _key(category["id"])


def _images(source: Source, path: Path, entries: list[Record]) -> list[ImageInfo]:
    split = split_named(path.stem) or source.split_of(path)
    names = [source.checked_name(str(e.get("file_name", e["id"])), path) for e in entries]
    find = _finder(source, path, split)
    images = []
    for entry, name in zip(entries, names, strict=True):
        image = from_record(entry, name, find(name))
        if not (image.width and image.height):
            image = probed(image)
        elif image.path and name.lower().endswith(GEO_SUFFIXES) and not image.crs:
            image = replace(probed(image), width=image.width, height=image.height)
        images.append(replace(image, split=split) if split else image)
    if len({_key(image.id) for image in images}) < len(images):
        raise InputError(f"{path} gives two images one id, so their labels cannot be told apart.")
    return images


def _finder(source: Source, path: Path, split: str) -> Callable[[str], Path | None]:
    """Looks for an image in the folders where COCO datasets keep theirs."""
    tops = [source.images.absolute()] if source.images else [path.parent, source.root]
    inner = ["", "images", "satellite_images", "data", "JPEGImages"]
    for name in {split, path.stem.rpartition("_")[2]} - {""}:
        inner = [f"images/{name}", name, f"{name}/images", *inner]
    folders = [top / name for top in tops for name in inner if (top / name).is_dir()]
    folders = list(dict.fromkeys(folders))

    @cache
    def entries(inner: str) -> dict[str, Path]:
        """Each name in one subfolder, with the first of the folders that has it there."""
        there = [folder for folder in folders[::-1] if (folder / inner).is_dir()]
        return {name: folder for folder in there for name in os.listdir(folder / inner)}  # noqa: PTH208

    def find(name: str) -> Path | None:
        inner, _, last = name.rpartition("/")
        folder = entries(inner).get(last)
        found = folder / name if folder else None
        if found is None and source.images:
            return source.image_for(PurePosixPath(name).stem, path.parent / name)
        return found

    return find


def _labels(
    entries: list[Record], images: list[ImageInfo], categories: dict[str, Record]
) -> tuple[Detections, tuple[Drop, ...]]:
    def column(key: str, default: Any = None) -> list[Any]:
        if key not in keys:
            return [default] * len(entries)
        return [entry.get(key, default) for entry in entries]

    def positions(key: str, known: dict[str, int]) -> np.ndarray:
        values = column(key)
        lookup = {value: known.get(_key(value), -1) for value in set(values)}
        return np.fromiter(map(lookup.__getitem__, values), int, len(values))

    def flags(key: str) -> np.ndarray:
        return np.array(column(key, 0) if key in keys else np.zeros(len(entries)), float) > 0

    def by_a_model(key: str) -> np.ndarray:
        if key not in keys:
            return np.zeros(len(entries), bool)
        return np.array([value == MODEL_LABELLED for value in column(key)], bool)

    keys = set().union(*entries)
    if not categories:
        categories.update({_key(i): {"id": i} for i in sorted(set(column("category_id", 0)))})
    classes = list(dict.fromkeys(map(_class_name, categories.values())))
    class_id = positions(
        "category_id", {key: classes.index(_class_name(c)) for key, c in categories.items()}
    )
    index = positions("image_id", {_key(image.id): i for i, image in enumerate(images)})
    boxes = [box if box and len(box) == 4 else _NO_BOX for box in column("bbox")]
    xyxy = np.fromiter(chain.from_iterable(boxes), float, 4 * len(boxes)).reshape(-1, 4)
    xyxy[:, 2:] += xyxy[:, :2]
    corners, outlined = _outlines(column("segmentation"), xyxy)
    shapes = np.array([image.fields.get("label_shape") for image in images] + [None], object)[index]
    # Many tools write a horizontal box as a segmentation too, but then hardly any is turned.
    turned = is_turned(corners)
    oriented = outlined & (turned | flags("oriented") | (turned.sum() > outlined.sum() / 2))
    score = np.array(column("score"), float) if "score" in keys else np.full(len(entries), np.nan)
    by_model = ~np.isnan(score) | by_a_model("labelled_by")
    who = np.array(["", MODEL], object)
    labels = Detections.from_corners(
        corners, np.nan_to_num(score, nan=1), np.maximum(class_id, 0), classes
    ).with_columns(
        image=np.array([image.name for image in images] + [""], object)[index],
        oriented=oriented,
        point_only=flags("point_only") | (shapes == "dot"),
        ignore=flags("iscrowd"),
        difficult=flags("difficult"),
        labelled_by=who[by_model.astype(int)],
        outline_by=who[by_a_model("outline").astype(int)],
        coco_area=np.array(column("area"), float),
    )
    labels = with_boxes(labels, np.where(outlined[:, None], xyxy, np.nan))
    causes = {
        "its image is not listed": index < 0,
        "its category is not listed": (index >= 0) & (class_id < 0),
    }
    drops = tuple(
        Drop("labels", cause, int(lost.sum()), f"annotation {entries[lost.argmax()].get('id')}")
        for cause, lost in causes.items()
        if lost.any()
    )
    return (labels[(index >= 0) & (class_id >= 0)] if drops else labels), drops


def _outlines(segmentations: list[Any], xyxy: Floats) -> tuple[Floats, np.ndarray]:
    """Each label's corners, and whether they are from its segmentation."""
    corners = Detections.from_xyxy(xyxy).corners.copy()
    outlined = np.zeros(len(xyxy), bool)
    rows, quads = [], []
    for row, parts in enumerate(segmentations):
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


def image_place(image: ImageInfo) -> str:
    return f"images/{image.name}"


def write(dataset: Dataset, folder: Path) -> None:
    """A file per split, or `annotations.json` where there are none."""
    for split in dataset.splits:
        name = split or ("annotations" if dataset.splits == ("",) else "unsplit")
        write_file(dataset.split(split), folder / f"{name}.json")


def write_file(dataset: Dataset, path: Path) -> None:
    import msgspec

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


def _own_or_new(ids: Sequence[Any]) -> list[Any]:
    """The source's ids if they tell all entries apart, else numbers from 1."""
    usable = None not in ids and len(set(ids)) == len(ids)
    return list(ids) if usable else list(range(1, len(ids) + 1))


def _annotations(
    labels: Detections, image_id: np.ndarray, category_id: np.ndarray, start: int
) -> list[Record]:
    xywh = horizontal_boxes(labels)
    xywh[:, 2:] -= xywh[:, :2]
    columns = labels.columns
    entries = [
        {
            "id": number,
            "image_id": image,
            "category_id": category,
            "bbox": box,
            "area": round(box[2] * box[3], 4),
            "iscrowd": crowd,
            "segmentation": (),
        }
        for number, image, category, box, crowd in zip(
            range(start + 1, start + 1 + len(labels)),
            image_id,
            category_id,
            xywh.round(4).tolist(),
            columns["ignore"].astype(int).tolist(),
            strict=True,
        )
    ]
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
            entries[row][key] = value
    return entries
