"""COCO JSON. An oriented outline is a `segmentation` of four corners."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import chain, repeat
from operator import attrgetter
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from skytally.boxes.detections import Detections, Floats
from skytally.boxes.groups import Indices, number_runs
from skytally.datasets.dataset import (
    MODEL,
    MODEL_LABELLED,
    Dataset,
    Drop,
    ImageInfo,
    drop_all,
    horizontal_boxes,
    is_turned,
    with_boxes,
)
from skytally.datasets.formats.records import FORMAT_VERSION, from_record, to_record
from skytally.datasets.images import read_header
from skytally.datasets.source import (
    VERSION_KEY,
    DatasetFiles,
    find_split_word,
    load_json,
    read_start,
    refuse_malformed,
)
from skytally.errors import InputError
from skytally.files.inputs import GEO_SUFFIXES
from skytally.runtime import pause_garbage_collector

_NO_BOX = (np.nan,) * 4


class CocoAnnotation(msgspec.Struct, gc=False):
    """A label or a prediction."""

    image_id: Any = None
    category_id: Any = None
    bbox: tuple[float | None, ...] | None = None
    score: float | None = None
    area: float | None = None
    iscrowd: Any = None
    segmentation: Any = None
    id: Any = None
    poly: Any = None
    oriented: Any = None
    point_only: Any = None
    difficult: Any = None
    labelled_by: Any = None
    outline: Any = None


class CocoFile(msgspec.Struct):
    images: Any = None
    categories: Any = None
    annotations: list[CocoAnnotation] | None = None


def _mend_numbers(plain: dict[str, Any]) -> CocoFile:
    """For a file that does not fit the types: a value that is no number costs only itself."""
    for entry in plain.get("annotations") or ():
        box = entry.get("bbox")
        entry["bbox"] = list(map(_to_number, box)) if isinstance(box, list) else None
        entry.update(area=_to_number(entry.get("area")), score=_to_number(entry.get("score")))
    return msgspec.convert(plain, CocoFile)


def _to_number(value: Any) -> float | None:
    with suppress(TypeError, ValueError):
        return float(value)
    return None


def read_column(entries: Sequence[CocoAnnotation], name: str) -> list[Any]:
    return list(map(attrgetter(name), entries))


def _is_given(entries: Sequence[CocoAnnotation], name: str) -> bool:
    """Whether any entry has a value there that is not empty, false or 0."""
    return any(map(attrgetter(name), entries))


def read_numbers(entries: Sequence[CocoAnnotation], name: str) -> Floats:
    """NaN where there is none."""
    values = read_column(entries, name)
    if values.count(None) == len(values):
        return np.full(len(values), np.nan)
    return np.array(values, float)


def _read_flags(entries: Sequence[CocoAnnotation], name: str) -> NDArray[np.bool_]:
    if not _is_given(entries, name):
        return np.zeros(len(entries), bool)
    values, position = read_ids(entries, name)
    is_set = [value.lower() in ("true", "yes") or (_to_number(value) or 0) > 0 for value in values]
    return np.array(is_set)[position]


def read_ids(entries: Sequence[CocoAnnotation], name: str) -> tuple[list[str], Indices]:
    """The distinct ids as `_id_key` spells them, and each entry's position among those."""
    values, position = number_runs(
        np.fromiter(map(attrgetter(name), entries), object, len(entries))
    )
    return list(map(_id_key, values)), position


def _id_key(number: object) -> str:
    """An id, which is the same as 1, 1.0 or "1"."""
    return str(number).removesuffix(".0")


def read_boxes(entries: Sequence[CocoAnnotation]) -> Floats:
    """(N, 4) x min, y min, x max, y max; NaN where `bbox` is not four numbers."""
    rows = read_column(entries, "bbox")
    if None in rows or set(map(len, rows)) != {4}:
        rows = [row if row and len(row) == 4 else _NO_BOX for row in rows]
    xyxy = np.fromiter(chain.from_iterable(rows), float, 4 * len(rows)).reshape(-1, 4)
    xyxy[:, 2:] += xyxy[:, :2]
    return xyxy


Record = dict[str, Any]


def read(source: DatasetFiles) -> Dataset:
    """One file, or every COCO file under a folder; their names or folders give the splits."""
    files = {path: _read_file(source, path) for path in source.files(".json")}
    if not (parts := [part for part in files.values() if part]):
        raise InputError(f"{source.path} is not COCO: it needs `images` and `annotations`.")
    names = [image.name for part in parts for image in part.images]
    if len(set(names)) < len(names):
        parts = [p.rename_images([f"{p.name}/{image.name}" for image in p.images]) for p in parts]
    dataset = Dataset.concat(parts, source.name) if parts[1:] else parts[0]
    others = [str(source.relative(path)) for path, part in files.items() if not part]
    return replace(dataset, name=source.name).add_drops(
        drop_all("files", "not COCO boxes", others),
        source.count_unlabelled(dataset.images, "no COCO file lists it"),
    )


def _read_file(source: DatasetFiles, path: Path) -> Dataset | None:
    """None for JSON of another kind."""
    if not read_start(path).lstrip().startswith("{") and source.path.is_dir():
        return None
    with refuse_malformed(path, "valid COCO"):
        if (content := _load_file(path)) is None:
            return None
        images = _read_images(source, path, content.images)
        categories = {_id_key(c["id"]): c for c in content.categories or ()}
        labels, drops = _read_labels(content.annotations or [], images, categories)
        numbers = {_class_name(c): int(c["id"]) for c in categories.values()}
        supers = {_class_name(c): str(c.get("supercategory") or "") for c in categories.values()}
    name = str(source.relative(path).with_suffix(""))
    return Dataset(tuple(images), labels, name, "coco", drops, numbers, supers)


def _load_file(path: Path) -> CocoFile | None:
    try:
        content = load_json(path, CocoFile | list[Any])
    except InputError:
        raise
    except ValueError:
        plain = load_json(path)
        content = _mend_numbers(plain) if isinstance(plain, dict) and "images" in plain else None
    if not isinstance(content, CocoFile) or content.images is None:
        return None
    has_classes = content.categories is not None or content.annotations == []
    is_boxes = has_classes or any(
        entry.category_id is not None or entry.bbox for entry in content.annotations or ()
    )
    return content if is_boxes else None


def _class_name(category: Record) -> str:
    return " ".join(str(category.get("name") or "").split()) or _id_key(category["id"])


def _read_images(source: DatasetFiles, path: Path, entries: list[Record]) -> list[ImageInfo]:
    split = find_split_word(path.stem) or source.split_of(path)
    names = [source.check_name(str(e.get("file_name", e["id"])), path) for e in entries]
    find = _make_image_finder(source, path, split)
    images = []
    for entry, name in zip(entries, names, strict=True):
        image = from_record(entry, name, find(name))
        if not (image.width and image.height):
            image = read_header(image)
        elif image.path and name.lower().endswith(GEO_SUFFIXES) and not image.crs:
            image = replace(read_header(image), width=image.width, height=image.height)
        images.append(replace(image, split=split) if split else image)
    if len({_id_key(image.id) for image in images}) < len(images):
        raise InputError(f"{path} gives two images one id, so their labels cannot be told apart.")
    return images


def _make_image_finder(
    source: DatasetFiles, path: Path, split: str
) -> Callable[[str], Path | None]:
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
            return source.find_image(PurePosixPath(name).stem, path.parent / name)
        return found

    return find


def _read_labels(
    entries: list[CocoAnnotation], images: list[ImageInfo], categories: dict[str, Record]
) -> tuple[Detections, tuple[Drop, ...]]:
    def positions(name: str, known: dict[str, int]) -> np.ndarray:
        keys, key = read_ids(entries, name)
        return np.array([known.get(each, -1) for each in keys], int)[key]

    def by_a_model(name: str) -> np.ndarray:
        if not _is_given(entries, name):
            return np.zeros(len(entries), bool)
        return np.array([value == MODEL_LABELLED for value in read_column(entries, name)], bool)

    if not categories:
        categories.update(
            {_id_key(i): {"id": i} for i in sorted(set(read_column(entries, "category_id")))}
        )
    classes = list(dict.fromkeys(map(_class_name, categories.values())))
    class_id = positions(
        "category_id", {key: classes.index(_class_name(c)) for key, c in categories.items()}
    )
    index = positions("image_id", {_id_key(image.id): i for i, image in enumerate(images)})
    xyxy = read_boxes(entries)
    corners, outlined = _read_outlines(entries, xyxy)
    dots = np.array([image.fields.get("label_shape") == "dot" for image in images] + [False])
    # Many tools write a horizontal box as a segmentation too, but then hardly any is turned.
    turned = is_turned(corners) if outlined.any() else outlined
    oriented = outlined & (
        turned | _read_flags(entries, "oriented") | (turned.sum() > outlined.sum() / 2)
    )
    score = read_numbers(entries, "score")
    by_model = ~np.isnan(score) | by_a_model("labelled_by")
    who = np.array(["", MODEL], object)
    labels = Detections.from_corners(
        corners, np.nan_to_num(score, nan=1), np.maximum(class_id, 0), classes
    ).with_columns(
        image=np.array([image.name for image in images] + [""], object)[index],
        oriented=oriented,
        point_only=_read_flags(entries, "point_only") | dots[index],
        ignore=_read_flags(entries, "iscrowd"),
        difficult=_read_flags(entries, "difficult"),
        labelled_by=who[by_model.astype(int)],
        outline_by=who[by_a_model("outline").astype(int)],
        coco_area=read_numbers(entries, "area"),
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


def _read_outlines(entries: list[CocoAnnotation], xyxy: Floats) -> tuple[Floats, np.ndarray]:
    """Each label's corners, and whether they are from its segmentation."""
    corners, outlined = Detections.from_xyxy(xyxy).corners, np.zeros(len(xyxy), bool)
    if not _is_given(entries, "segmentation"):
        return corners, outlined
    corners, rows, quads = corners.copy(), [], []
    for row, parts in enumerate(read_column(entries, "segmentation")):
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


_CHUNK = 50_000


class _WrittenAnnotation(msgspec.Struct, gc=False, omit_defaults=True):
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


def write(dataset: Dataset, folder: Path) -> None:
    """A file per split, or `annotations.json` where there are none."""
    for split in dataset.splits:
        name = split or ("annotations" if dataset.splits == ("",) else "unsplit")
        write_file(dataset.split(split), folder / f"{name}.json")


@pause_garbage_collector()
def write_file(dataset: Dataset, path: Path) -> None:
    image_ids = _choose_ids([image.id for image in dataset.images])
    class_ids = _choose_ids([dataset.category_ids.get(name) for name in dataset.classes])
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
            entries = _make_annotations(
                dataset.labels[rows], image_id[rows], category_id[rows], start
            )
            file.write((b"," if start else b"") + msgspec.json.encode(entries)[1:-1])
        file.write(b"]}\n")


def _choose_ids(own: Sequence[Any]) -> list[Any]:
    """The source's ids if they tell all entries apart, else numbers from 1."""
    usable = None not in own and len(set(own)) == len(own)
    return list(own) if usable else list(range(1, len(own) + 1))


def _make_annotations(
    labels: Detections, image_id: np.ndarray, category_id: np.ndarray, start: int
) -> list[_WrittenAnnotation]:
    xywh = horizontal_boxes(labels)
    xywh[:, 2:] -= xywh[:, :2]
    xywh, columns = xywh.round(4), labels.columns
    entries = list(
        map(
            _WrittenAnnotation,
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
