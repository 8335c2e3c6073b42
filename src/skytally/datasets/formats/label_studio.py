"""Label Studio's own JSON, whole or as JSON-MIN.

Coordinates are percentages of the image's size. A rectangle is turned about its first corner.
"""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from skytally.datasets.classes import use_class_list
from skytally.datasets.dataset import Dataset
from skytally.datasets.formats.collector import Collector
from skytally.datasets.source import DatasetFiles, load_json, refuse_malformed
from skytally.files.inputs import IMAGE_SUFFIXES

Record = dict[str, Any]

_SHAPE_KEYS = {"x", "points", "rle", "vertices"}


def read(source: DatasetFiles) -> Dataset:
    collector = Collector(source, "label-studio")
    for file in source.files(".json"):
        content = load_json(file)
        with refuse_malformed(file, "a Label Studio export"):
            tasks = content if isinstance(content, list) else [content]
            if not tasks or "id" not in tasks[0]:
                collector.drop("files", "not Label Studio tasks", file)
                continue
            _add_tasks(source, file, tasks, collector)
    dataset = collector.finish()
    return use_class_list(dataset, sorted(dataset.classes))


def _add_tasks(source: DatasetFiles, file: Path, tasks: list[Record], collector: Collector) -> None:
    annotations: dict[str, list[Record]] = defaultdict(list)
    for task in tasks:  # JSON-MIN has a row for each annotation, with the task's data in it
        own = task.get("annotations", []) if "data" in task else [_expand_row(task)]
        annotations[_name_image(task.get("data", task))] += [
            each for each in own if not each.get("was_cancelled")
        ]
    names, split = list(annotations), source.split_of(file)
    namesakes = Counter(PurePosixPath(name).name for name in names)
    for name, path in zip(names, source.find_listed_images(names, file, split), strict=True):
        if not annotations[name]:
            collector.drop("images", "its task was skipped, or is not annotated", Path(name))
            continue
        *others, chosen = sorted(annotations[name], key=_rank_annotation)
        for _ in others:
            collector.drop("files", "another annotation of its image was read", Path(name))
        regions = _join_regions(chosen["result"])
        first = next(iter(regions), {})
        size = first.get("original_width") or 0, first.get("original_height") or 0
        short = PurePosixPath(name).name
        shown = short if namesakes[short] == 1 else name
        width, height = collector.add_listed_image(file, shown, path, size, split)
        for region in regions:
            with collector.drop_if_unreadable(file, "region"):
                _add_region(region, width / 100, height / 100, collector)


def _name_image(data: Record) -> str:
    """The path within the address of a task's image, such as `/data/local-files/?d=a/lot.png`."""
    for address in (value for value in data.values() if isinstance(value, str)):
        path = unquote(re.sub(r"^.*?\?d=|\?.*", "", address)).replace("\\", "/")
        if path.lower().endswith(IMAGE_SUFFIXES):
            parts = path.rpartition("://")[2].rpartition("@")[2].split("/")
            return "/".join(part for part in parts if part.strip(".") and ":" not in part)
    raise ValueError("a task names no image")


def _expand_row(row: Record) -> Record:
    """A row of JSON-MIN as an annotation. One that has no trace of having been annotated is not."""
    lists = [value for value in row.values() if isinstance(value, list)]
    results = [{"value": each} for values in lists for each in values if isinstance(each, dict)]
    return {**row, "result": results, "was_cancelled": not (results or row.get("annotation_id"))}


def _rank_annotation(annotation: Record) -> tuple[bool, str]:
    return bool(annotation.get("ground_truth")), str(annotation.get("updated_at", ""))


def _join_regions(results: list[Record]) -> list[Record]:
    """A region's shape, its class and its other answers can be separate results with one id.
    JSON-MIN has no ids, but repeats the shape."""
    regions: dict[object, Record] = defaultdict(dict)
    for result in results:
        value = result.get("value", {})
        if _SHAPE_KEYS & value.keys() or result.get("id") in regions:
            shape = [value.get(key) for key in ("x", "y", "width", "height", "points", "rle")]
            regions[result.get("id") or repr(shape)].update(result, **value)
    return list(regions.values())


def _add_region(region: Record, across: float, down: float, collector: Collector) -> None:
    """`across` and `down` are the pixels in one percent of the image."""
    given = (value for key, value in region.items() if key.endswith("labels") and value)
    name = (next(given, None) or region.get("choices") or ["vehicle"])[0]
    if "points" in region:
        collector.add_drawing([(x * across, y * down) for x, y in region["points"]], name)
        return
    x, y, angle = region["x"] * across, region["y"] * down, math.radians(region.get("rotation", 0))
    if "radiusX" in region:
        half_x, half_y = region["radiusX"] * across, region["radiusY"] * down
    elif "height" in region:
        half_x, half_y = region["width"] * across / 2, region["height"] * down / 2
        x += half_x * math.cos(angle) - half_y * math.sin(angle)
        y += half_x * math.sin(angle) + half_y * math.cos(angle)
    else:
        collector.add_drawing([(x, y)], name)
        return
    collector.add_box(x - half_x, y - half_y, x + half_x, y + half_y, name, angle)
