"""CVAT for images: one XML file. A box is stated level, and then turned about its centre."""

from __future__ import annotations

import math
from collections import defaultdict
from pathlib import Path
from xml.etree.ElementTree import Element

from skytally.datasets.dataset import Dataset
from skytally.datasets.formats.collector import Collector
from skytally.datasets.formats.voc import parse_xml
from skytally.datasets.source import DatasetFiles, find_split_word, refuse_malformed
from skytally.errors import InputError


def read(source: DatasetFiles) -> Dataset:
    collector = Collector(source, "cvat")
    for file in source.files(".xml"):
        if (root := parse_xml(file, collector)) is None or root.tag != "annotations":
            continue
        if root.find("track") is not None:
            raise InputError(f"{file} holds tracks. Export it as `CVAT for images`.")
        for name in root.iterfind("meta/*/labels/label/name"):
            collector.add_class(name.text or "")
        subsets = defaultdict(list)
        for image in root.iterfind("image"):
            subsets[image.get("subset", "")].append(image)
        with refuse_malformed(file, "a CVAT export"):
            for subset, images in subsets.items():
                _add_images(source, file, subset, images, collector)
    return collector.finish()


def _add_images(
    source: DatasetFiles, file: Path, subset: str, images: list[Element], collector: Collector
) -> None:
    names = [source.check_name(image.attrib["name"], file) for image in images]
    split = find_split_word(subset) or source.split_of(file)
    paths = source.find_listed_images(names, file, split, subset)
    for image, name, path in zip(images, names, paths, strict=True):
        size = int(image.get("width", 0)), int(image.get("height", 0))
        collector.add_listed_image(file, name, path, size, split)
        for shape in (shape for shape in image if shape.tag != "tag"):
            with collector.drop_if_unreadable(file, shape.tag):
                _add_shape(shape, collector)


def _add_shape(shape: Element, collector: Collector) -> None:
    def numbers(*keys: str) -> list[float]:
        return [float(shape.attrib[key]) for key in keys]

    name, angle = shape.attrib["label"], math.radians(float(shape.get("rotation", 0)))
    if shape.tag == "box":
        left, top, right, bottom = numbers("xtl", "ytl", "xbr", "ybr")
        collector.add_box(left, top, right, bottom, name, angle)
    elif shape.tag == "ellipse":
        x, y, across, down = numbers("cx", "cy", "rx", "ry")
        collector.add_box(x - across, y - down, x + across, y + down, name, angle)
    elif shape.tag == "mask":
        left, top, width, height = numbers("left", "top", "width", "height")
        collector.add_box(left, top, left + width, top + height, name)
    else:
        points = [point.split(",") for point in shape.attrib["points"].split(";")]
        for each in [[point] for point in points] if shape.tag == "points" else [points]:
            collector.add_drawing(each, name)
