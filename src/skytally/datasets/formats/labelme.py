"""labelme, and the tools that follow it: a JSON file of shapes for each image."""

from __future__ import annotations

import math
from pathlib import PureWindowsPath
from typing import Any

import msgspec

from skytally.datasets.classes import use_class_list
from skytally.datasets.dataset import Dataset
from skytally.datasets.formats.collector import Collector
from skytally.datasets.source import DatasetFiles, load_json, refuse_malformed


class _LabelmeFile(msgspec.Struct, rename="camel"):
    shapes: list[dict[str, Any]] | None = None
    image_path: str = ""
    image_width: int | None = None
    image_height: int | None = None


def read(source: DatasetFiles) -> Dataset:
    collector = Collector(source, "labelme")
    for file in source.files(".json"):
        with refuse_malformed(file, "a labelme file"):
            content = load_json(file, _LabelmeFile | list[Any])
        if isinstance(content, list) or content.shapes is None:
            collector.drop("files", "not labelme shapes", file)
            continue
        named = PureWindowsPath(content.image_path or f"{file.stem}.jpg")
        path = source.find_image(named.stem, file) or source.find_image(file.stem, file)
        size = content.image_width or 0, content.image_height or 0
        split = source.split_of(file) or source.split_of(path or file)
        collector.add_listed_image(file, (path or named).name, path, size, split)
        for shape in content.shapes:
            kind = shape.get("shape_type") or "polygon"
            with collector.drop_if_unreadable(file, kind):
                _add_shape(kind, shape["points"], shape["label"], collector)
    dataset = collector.finish()
    return use_class_list(dataset, sorted(dataset.classes))


def _add_shape(kind: str, points: list[list[float]], name: str, collector: Collector) -> None:
    if kind in ("rectangle", "mask"):  # dragged from any corner to the opposite one
        xs, ys = zip(*points, strict=True)
        collector.add_box(min(xs), min(ys), max(xs), max(ys), name)
    elif kind == "circle":
        (x, y), radius = points[0], math.dist(*points)
        collector.add_box(x - radius, y - radius, x + radius, y + radius, name)
    elif kind in ("point", "points"):
        for point in points:
            collector.add_drawing([point], name)
    elif kind in ("polygon", "oriented_rectangle", "rotation", "line", "linestrip"):
        collector.add_drawing(points, name)
    else:
        raise ValueError(kind)
