"""XML in the manner of Pascal VOC, a file per image: DIOR and FAIR1M.

DIOR's objects are horizontal (`bndbox`) or oriented (`robndbox`). FAIR1M's are closed rings of
points, and its image names repeat across folders.
"""

from __future__ import annotations

from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from skytally.datasets.classes import use_class_list
from skytally.datasets.dataset import SPLITS, Dataset
from skytally.datasets.formats.collector import Collector, box_corners
from skytally.datasets.source import DatasetFiles, read_text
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
    collector = Collector(source, "dior")
    files, preferred = _list_label_files(source), "oriented" if oriented else "horizontal"
    for file in collector.choose_label_files(files, lambda p: preferred in p.parent.name.lower()):
        if (root := _begin_image(source, file, ".jpg", collector)) is not None:
            for item in root.iterfind("object"):
                try:
                    _add_object(item, collector)
                except ValueError:
                    collector.drop("labels", "no name or no box", file)
    return use_class_list(_apply_split_lists(collector.finish(), source), DIOR_CLASSES)


def _list_label_files(source: DatasetFiles) -> list[Path]:
    return [path for path in source.files(".xml") if not path.name.endswith(".aux.xml")]


def _add_object(item: Element, collector: Collector) -> None:
    turned, level = item.find("robndbox"), item.find("bndbox")
    if not (name := _text_of(item, "name")):
        raise ValueError
    if turned is not None and len(turned):
        corners = tuple(_text_of(turned, tag) for tag in _CORNER_TAGS)
    elif level is not None:
        corners = box_corners(*(_text_of(level, tag) for tag in ("xmin", "ymin", "xmax", "ymax")))
    else:
        raise ValueError
    oriented = turned is not None and len(turned) > 0
    difficult = _text_of(item, "difficult") == "1"
    collector.add_label(corners, name, oriented=oriented, difficult=difficult)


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
    """Parse a file and add its image. One that is not well formed is dropped, and gives None."""
    text = read_text(file)
    if "<!ENTITY" in text:  # every kind of expansion needs this declaration, spelled just so
        raise InputError(f"{file} declares XML entities, which are refused as unsafe. Remove them.")
    try:
        root = ElementTree.fromstring(text.strip())
    except ElementTree.ParseError:
        collector.drop("files", "not well-formed XML", file)
        return None
    # The label file's own name finds the image; the name inside it is often stale.
    source.check_name(_text_of(root, "filename") or _text_of(root, "source/filename"), file)
    sides = [_text_of(root, f"size/{side}").partition(".")[0] for side in ("width", "height")]
    width, height = map(int, sides) if all(map(str.isdecimal, sides)) else (0, 0)
    collector.add_image(file, file.stem, suffix, width=width, height=height)
    return root


def _text_of(element: Element, path: str) -> str:
    return " ".join((element.findtext(path) or "").split())
