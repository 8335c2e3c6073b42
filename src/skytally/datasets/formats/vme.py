"""VME: `x1 y1 ... x4 y4 class` in pixels, with the same labels as COCO boxes beside them."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from skytally.datasets.dataset import Dataset, with_boxes
from skytally.datasets.formats import coco
from skytally.datasets.formats.collector import Collector
from skytally.datasets.formats.records import Sidecar, write_label_files, write_sidecar
from skytally.datasets.source import DatasetFiles, find_split_word, read_text, split_label_lines

CLASSES = ("Car", "Bus", "Truck")
SIDE_PX = 512


def read(source: DatasetFiles) -> Dataset:
    sidecar = Sidecar(source.root)
    published = _read_coco_parts(source) if not sidecar.format else []
    classes = sidecar.classes or _class_names(published)
    collector = Collector(source, "vme", classes)
    files = source.files(".txt")
    for file in [path for path in files if path.parent.name.lower() == "annotations_obb"] or files:
        side = SIDE_PX if file.stem.upper().startswith("VME") else 0
        collector.add_image(file, file.stem, ".png", width=side, height=side)
        if _try_whole_file(text := read_text(file), len(classes), collector):
            continue
        for number, fields in split_label_lines(text):
            try:
                if len(fields) != 9 or not 0 <= int(fields[8]) < len(classes):
                    raise ValueError
                collector.add_label(fields[:8], classes[int(fields[8])])
            except ValueError:
                collector.drop_line(file, number, "eight coordinates and a class number")
    dataset = collector.finish()
    dataset = (
        sidecar.restore(dataset) if sidecar.format else _apply_published_splits(dataset, published)
    )
    ids = {name: number for number, name in enumerate(classes)}
    return replace(_add_rounded_boxes(dataset), category_ids=ids)


def _try_whole_file(text: str, classes: int, collector: Collector) -> bool:
    """A faultless file needs no step per line, and JSON's parser is the quickest for numbers."""
    words = text.split()
    if set(map(len, map(str.split, text.splitlines()))) - {0, 9}:
        return False
    with suppress(ValueError, msgspec.DecodeError):
        class_ids = list(map(int, words[8::9]))
        del words[8::9]
        if 0 <= min(class_ids, default=0) <= max(class_ids, default=0) < classes:
            corners = msgspec.json.decode(f"[{','.join(words)}]", type=list[float])
            if len(corners) == len(words):
                collector.add_outlines(corners, class_ids)
                return True
    return False


def _add_rounded_boxes(dataset: Dataset) -> Dataset:
    """VME's horizontal boxes are the bounds of the corners, each rounded to the nearest pixel."""
    return replace(dataset, labels=with_boxes(dataset.labels, dataset.labels.xyxy.round()))


def _read_coco_parts(source: DatasetFiles) -> list[Dataset]:
    files = [path for path in source.files(".json") if find_split_word(path.stem)]
    files = files or sorted(source.root.glob("annotations_HBB/[!.]*.json"))
    return [coco.read(DatasetFiles(path)) for path in files]


def _class_names(published: list[Dataset]) -> list[str]:
    names = dict(enumerate(CLASSES))
    for part in published:
        if list(part.category_ids.values()) == list(range(len(part.classes))):
            own = dict(enumerate(part.classes))
            names = names if own.items() <= names.items() else own
    return list(names.values())


def _apply_published_splits(dataset: Dataset, published: list[Dataset]) -> Dataset:
    """The splits of the COCO files. Where only `train.json` is absent, it is all other images
    that hold labels."""
    listed = {image.stem: image.split for part in published for image in part.images}
    rest = "train" if set(listed.values()) == {"val", "test"} else ""
    splits = [
        listed.get(image.stem, image.split or (rest if count else ""))
        for image, count in zip(dataset.images, dataset.label_counts, strict=True)
    ]
    return dataset.with_images(split=splits)


def write(dataset: Dataset, folder: Path) -> None:
    """Cars, buses and trucks get VME's own class numbers; other classes are numbered in order."""
    spelled = {name.lower(): name for name in dataset.classes}
    if len(spelled) == len(dataset.classes) and set(spelled) <= {c.lower() for c in CLASSES}:
        order = [spelled.get(name.lower(), name) for name in CLASSES]
        dataset = replace(dataset, labels=dataset.labels.with_classes(order))
    labels = replace(dataset.labels, corners=np.round(dataset.labels.corners, 6))
    ids = {name: number for number, name in enumerate(labels.classes)}
    dataset = replace(dataset, labels=labels, category_ids=ids)
    write_label_files(
        dataset,
        "%.12g " * 8 + "%d",
        [*labels.corners.reshape(-1, 8).T, labels.class_id],
        lambda _: folder / "annotations_OBB",
    )
    (folder / "annotations_HBB").mkdir()
    coco.write(_add_rounded_boxes(dataset).horizontal(), folder / "annotations_HBB")
    write_sidecar(dataset, folder, "vme")
