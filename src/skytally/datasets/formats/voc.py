"""XML in the manner of Pascal VOC, a file per image: DIOR, FAIR1M, and what labelling tools save.

An object is horizontal (`bndbox`) or oriented (`robndbox`). FAIR1M's are closed rings of points,
and its image names repeat across folders.
"""

from __future__ import annotations

import math
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from skytally.datasets.classes import use_class_list
from skytally.datasets.dataset import SPLITS, Dataset
from skytally.datasets.formats.collector import Collector, as_four_corners
from skytally.datasets.images import read_header
from skytally.datasets.source import (
    ARCGIS_DEFINITION,
    DatasetFiles,
    load_json,
    read_text,
    refuse_malformed,
)
from skytally.errors import InputError

DIOR_CLASSES = (
    *("airplane", "airport", "baseballfield", "basketballcourt", "bridge", "chimney", "dam"),
    *("Expressway-Service-area", "Expressway-toll-station", "golffield", "groundtrackfield"),
    *("harbor", "overpass", "ship", "stadium", "storagetank", "tenniscourt", "trainstation"),
    *("vehicle", "windmill"),
)
_CORNER_TAGS = [
    f"{axis}_{corner}"
    for corner in ("left_top", "right_top", "right_bottom", "left_bottom")
    for axis in "xy"
]


def read_dior(source: DatasetFiles, oriented: bool = True) -> Dataset:
    """Where both label sets are present, the oriented one, unless `oriented` is false."""
    class_names = _read_arcgis_classes(source)
    collector = Collector(source, "dior", list(dict.fromkeys(class_names.values())))
    files, preferred = _list_label_files(source), "oriented" if oriented else "horizontal"
    for file in collector.choose_label_files(files, lambda p: preferred in p.parent.name.lower()):
        if (root := _begin_image(source, file, ".jpg", collector)) is not None:
            for item in root.iterfind("object"):
                with collector.drop_if_unreadable(file, "object"):
                    _add_object(item, collector, class_names)
    dataset = _apply_split_lists(collector.finish(), source)
    if class_names:  # ArcGIS's chips overlap, and their world files show where
        images = (read_header(image, on_map=True) for image in dataset.images)
        dataset = replace(dataset, images=tuple(images))
    return use_class_list(dataset, DIOR_CLASSES)


def _read_arcgis_classes(source: DatasetFiles) -> dict[str, str]:
    """ArcGIS calls each object by its class's value, and names those in a file of their own."""
    if not (path := source.root / ARCGIS_DEFINITION).is_file():
        return {}
    with refuse_malformed(path, "an Esri model definition"):
        return {
            str(each.get("Value", each.get("ClassValue"))): each.get("Name") or each["ClassName"]
            for each in load_json(path)["Classes"]
        }


def _list_label_files(source: DatasetFiles) -> list[Path]:
    return [path for path in source.files(".xml") if not path.name.endswith(".aux.xml")]


def _add_object(item: Element, collector: Collector, class_names: dict[str, str]) -> None:
    def numbers(box: str, *tags: str) -> list[float]:
        return [float(item.findtext(f"{box}/{tag}", "")) for tag in tags]

    if not (name := _text_of(item, "name")):
        raise ValueError
    name, difficult = class_names.get(name, name), _text_of(item, "difficult") == "1"
    ring = [float(tag.text or "") for tag in item.iterfind("polygon/*") if not len(tag)]
    if item.find("robndbox/cx") is not None:  # roLabelImg
        x, y, w, h, angle = numbers("robndbox", "cx", "cy", "w", "h", "angle")
        left, top, right, bottom = x - w / 2, y - h / 2, x + w / 2, y + h / 2
        collector.add_box(left, top, right, bottom, name, angle, difficult=difficult)
    elif item.find("robndbox/*") is not None:
        collector.add_label(numbers("robndbox", *_CORNER_TAGS), name, difficult=difficult)
    elif corners := as_four_corners(ring):  # Roboflow
        collector.add_label(corners, name, difficult=difficult)
    else:
        left, top, right, bottom = numbers("bndbox", "xmin", "ymin", "xmax", "ymax")
        degrees = float(item.findtext("attributes/attribute[name='rotation']/value") or 0)  # CVAT
        angle = math.radians(degrees)
        collector.add_box(left, top, right, bottom, name, angle, difficult=difficult)


def _apply_split_lists(dataset: Dataset, source: DatasetFiles) -> Dataset:
    lists = [path for path in source.files(".txt") if path.stem in SPLITS]
    lists = lists or [path for split in SPLITS for path in source.root.glob(f"*/Main/{split}.txt")]
    listed = {stem: path.stem for path in lists for stem in read_text(path).split()}
    return dataset.with_images(split=[listed.get(i.stem, i.split) for i in dataset.images])


FAIR1M_CLASSES = (
    *("Small Car", "Van", "Bus", "Cargo Truck", "Dump Truck", "Trailer", "Tractor"),
    *("Truck Tractor", "Excavator", "other-vehicle", "Boeing737", "Boeing747", "Boeing777"),
    *("Boeing787", "ARJ21", "C919", "A220", "A321", "A330", "A350", "other-airplane"),
    *("Passenger Ship", "Motorboat", "Fishing Boat", "Tugboat", "Engineering Ship"),
    *("Liquid Cargo Ship", "Dry Cargo Ship", "Warship", "other-ship", "Baseball Field"),
    *("Basketball Court", "Football Field", "Tennis Court", "Roundabout", "Intersection", "Bridge"),
)


def read_fair1m(source: DatasetFiles) -> Dataset:
    collector = Collector(source, "fair1m", FAIR1M_CLASSES)
    for file in _list_label_files(source):
        if (root := _begin_image(source, file, ".tif", collector)) is None:
            continue
        for item in root.iter("object"):
            points = [point.text or "" for point in item.iter("point")]
            try:
                name = _text_of(item, "possibleresult/name")
                if not name or len(points) > 5:
                    raise ValueError
                collector.add_label(",".join(points[:4]).split(","), name)
            except ValueError:
                collector.drop("labels", "no name or not four corners", file)
    return collector.finish()


def _begin_image(
    source: DatasetFiles, file: Path, suffix: str, collector: Collector
) -> Element | None:
    """Parse a file and add its image."""
    if (root := parse_xml(file, collector)) is None:
        return None
    # The label file's own name finds the image; the name inside it is often stale.
    source.check_name(_text_of(root, "filename") or _text_of(root, "source/filename"), file)
    sides = [_text_of(root, f"size/{side}").partition(".")[0] for side in ("width", "height")]
    width, height = map(int, sides) if all(map(str.isdecimal, sides)) else (0, 0)
    collector.add_image(file, file.stem, suffix, width=width, height=height)
    return root


def parse_xml(file: Path, collector: Collector) -> Element | None:
    """A file that is not well formed is dropped, and gives None."""
    text = read_text(file)
    if "<!ENTITY" in text:  # every kind of expansion needs this declaration, spelled just so
        raise InputError(f"{file} declares XML entities, which are refused as unsafe. Remove them.")
    try:
        return ElementTree.fromstring(text.strip())
    except ElementTree.ParseError:
        collector.drop("files", "not well-formed XML", file)
        return None


def _text_of(element: Element, path: str) -> str:
    return " ".join((element.findtext(path) or "").split())
