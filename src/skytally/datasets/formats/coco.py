"""COCO JSON. An oriented outline is a `segmentation` of four corners, a `poly`, or as CVAT has it,
a level `bbox` and the `rotation` among its `attributes`."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, compress, repeat
from operator import attrgetter
from pathlib import Path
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
from skytally.datasets.formats.collector import as_four_corners
from skytally.datasets.formats.records import FORMAT_VERSION, from_record, to_record
from skytally.datasets.images import check_labelled_size, read_header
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

UNKNOWN_ANGLE = "an angle whose unit and centre are unknown, so its boxes stay level"
_NO_BOX = (np.nan,) * 4


class PlainAnnotation(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    """A label or a prediction with only COCO's own keys, which is quicker to read."""

    image_id: Any = None
    category_id: Any = None
    bbox: tuple[float | None, ...] | None = None
    score: float | None = None
    area: float | None = None
    iscrowd: Any = None
    segmentation: Any = None
    id: Any = None


class CocoAnnotation(PlainAnnotation, gc=False, forbid_unknown_fields=False):
    """One with the keys that tools add. Ask `is_given` before reading those."""

    poly: Any = None
    oriented: Any = None
    point_only: Any = None
    difficult: Any = None
    labelled_by: Any = None
    outline: Any = None
    attributes: Any = None
    angle: Any = None
    rotation: Any = None
    file_name: Any = None
    category_name: Any = None


class CocoFile(msgspec.Struct):
    images: Any = None
    categories: Any = None
    annotations: list[CocoAnnotation] | None = None


class _PlainFile(CocoFile):
    annotations: list[PlainAnnotation] | None = None  # type: ignore[assignment]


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


def is_given(entries: Sequence[CocoAnnotation], name: str) -> bool:
    """Whether any entry has a value there that is not empty, false or 0."""
    return bool(entries) and hasattr(entries[0], name) and any(map(attrgetter(name), entries))


def read_numbers(entries: Sequence[CocoAnnotation], name: str) -> Floats:
    """NaN where there is none."""
    values = read_column(entries, name)
    if values.count(None) == len(values):
        return np.full(len(values), np.nan)
    return np.array(values, float)


def _read_flags(entries: Sequence[CocoAnnotation], name: str) -> NDArray[np.bool_]:
    if not is_given(entries, name):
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
        categories = {_id_key(c["id"]): c for c in list_categories(content)}
        labels, drops = _read_labels(content.annotations or [], images, categories)
        numbers = {_class_name(c): int(c["id"]) for c in categories.values()}
        supers = {_class_name(c): str(c.get("supercategory") or "") for c in categories.values()}
    name = str(source.relative(path).with_suffix(""))
    return Dataset(tuple(images), labels, name, "coco", drops, numbers, supers)


def _load_file(path: Path) -> CocoFile | None:
    try:
        content = load_json(path, CocoFile | list[Any], quicker=_PlainFile)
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


def list_categories(content: CocoFile) -> list[Record]:
    """Without the one that Roboflow puts above the classes, which is the project's name."""
    listed = content.categories or []
    parents = {each.get("supercategory") for each in listed[1:]}
    if listed[1:] and listed[0].get("supercategory") == "none" and listed[0]["name"] in parents:
        is_used = _id_key(listed[0]["id"]) in read_ids(content.annotations or [], "category_id")[0]
        return list(listed if is_used else listed[1:])
    return list(listed)


def _class_name(category: Record) -> str:
    return " ".join(str(category.get("name") or "").split()) or _id_key(category["id"])


def _read_images(source: DatasetFiles, path: Path, entries: list[Record]) -> list[ImageInfo]:
    split = find_split_word(path.stem) or source.split_of(path)
    names = [source.check_name(str(e.get("file_name", e["id"])), path) for e in entries]
    paths = source.find_listed_images(names, path, split, path.stem.rpartition("_")[2])
    images = []
    for entry, name, file in zip(entries, names, paths, strict=True):
        image = from_record(entry, name, file)
        listed = str(entry.get("file_name")).replace("\\", "/").removeprefix("./").lower()
        if image.width and file and not file.as_posix().lower().endswith(f"/{listed}"):
            header = read_header(image)  # it was found by its name alone, so it may be another
            if sorted((header.width, header.height)) != sorted((image.width, image.height)):
                check_labelled_size(image, header.width, header.height)
        if not (image.width and image.height):
            image = read_header(image)
        elif image.path and name.lower().endswith(GEO_SUFFIXES) and not image.crs:
            image = replace(read_header(image), width=image.width, height=image.height)
        images.append(replace(image, split=split) if split else image)
    if len({_id_key(image.id) for image in images}) < len(images):
        raise InputError(f"{path} gives two images one id, so their labels cannot be told apart.")
    return images


def _read_labels(
    entries: list[CocoAnnotation], images: list[ImageInfo], categories: dict[str, Record]
) -> tuple[Detections, tuple[Drop, ...]]:
    def positions(name: str, known: dict[str, int]) -> np.ndarray:
        keys, key = read_ids(entries, name)
        return np.array([known.get(each, -1) for each in keys], int)[key]

    def by_a_model(name: str) -> np.ndarray:
        if not is_given(entries, name):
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
    corners, outlined, xyxy = read_outlines(entries, read_boxes(entries))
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
    labels = labels[(index >= 0) & (class_id >= 0)] if drops else labels
    unused = [Drop("fields", UNKNOWN_ANGLE, 1, key) for key in find_angles(entries, outlined)]
    return labels, (*drops, *unused)


def find_angles(entries: list[CocoAnnotation], outlined: np.ndarray) -> list[str]:
    """The keys that give an angle to a box with no outline. Tools differ in what they mean."""
    keys = [key for key in ("angle", "rotation") if is_given(entries, key)]
    return [key for key in keys if any(compress(read_column(entries, key), ~outlined))]


def read_outlines(entries: list[CocoAnnotation], xyxy: Floats) -> tuple[Floats, np.ndarray, Floats]:
    """Each label's corners; whether they are more than its `bbox`; and that, if it bounds them."""
    corners, outlined = Detections.from_xyxy(xyxy).corners.copy(), np.zeros(len(xyxy), bool)
    if is_given(entries, "segmentation") or is_given(entries, "poly"):
        rows, quads = [], []
        for row, entry in enumerate(entries):
            if (parts := getattr(entry, "poly", None) or entry.segmentation) and isinstance(
                parts, list
            ):
                ring = parts[0] if isinstance(parts[0], list) else parts
                if (quad := as_four_corners(ring)) and (ring is parts or len(parts) == 1):
                    rows.append(row)
                    quads.append(quad)
                elif np.isnan(xyxy[row, 0]) and len(ring) >= 6:
                    points = np.reshape(ring, (-1, 2))
                    corners[row] = Detections.from_xyxy([*points.min(0), *points.max(0)]).corners
        corners[rows], outlined[rows] = np.array(quads, float).reshape(-1, 4, 2), True
        flat = outlined & (Detections.from_corners(corners).area == 0) & ~np.isnan(xyxy[:, 0])
        corners[flat], outlined[flat] = Detections.from_xyxy(xyxy[flat]).corners, False
    if is_given(entries, "attributes"):
        given = read_column(entries, "attributes")
        angles = [_to_number(a.get("rotation")) if isinstance(a, dict) else None for a in given]
        degrees = np.array(angles, float)
        if degrees[boxed := ~np.isnan(degrees) & ~(outlined & is_turned(corners))].any():
            low, high = xyxy[boxed, :2], xyxy[boxed, 2:]
            xywhr = np.column_stack([(low + high) / 2, high - low, np.radians(degrees[boxed])])
            corners[boxed], outlined[boxed] = Detections.from_xywhr(xywhr).corners, True
            xyxy = np.where(boxed[:, None], np.nan, xyxy)
    return corners, outlined, xyxy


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
