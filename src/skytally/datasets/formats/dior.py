"""DIOR: Pascal VOC XML, with horizontal `bndbox` or oriented `robndbox` objects."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import Element

from skytally.datasets.collector import Collector, box_corners
from skytally.datasets.dataset import SPLITS, Dataset
from skytally.datasets.formats.xml import begin_image, text_of
from skytally.datasets.source import Source
from skytally.datasets.text import read_text

CLASSES = (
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


def read(source: Source, oriented: bool = True) -> Dataset:
    """Where both label sets are present, the oriented one, unless `oriented` is false."""
    collector = Collector(source, "dior")
    for file in _label_files(source, "oriented" if oriented else "horizontal"):
        if (root := begin_image(source, file, ".jpg", collector)) is not None:
            for item in root.iterfind("object"):
                try:
                    _add_object(item, collector)
                except ValueError:
                    collector.drop("labels", "no name or no box", file)
    collector.drop_unlabelled(source.image_files)
    dataset = _with_listed_splits(collector.dataset(), source)
    is_dior = {name.lower() for name in dataset.classes} <= {name.lower() for name in CLASSES}
    return dataset.in_class_order(CLASSES) if is_dior else dataset


def _label_files(source: Source, preferred: str) -> list[Path]:
    files = [path for path in source.files(".xml") if not path.name.endswith(".aux.xml")]
    files.sort(key=lambda path: preferred in path.parent.name.lower())
    return sorted({(source.split_of(path), path.stem): path for path in files}.values())


def _add_object(item: Element, collector: Collector) -> None:
    turned, level = item.find("robndbox"), item.find("bndbox")
    if not (name := text_of(item, "name")):
        raise ValueError
    if turned is not None and len(turned):
        corners = tuple(text_of(turned, tag) for tag in _CORNER_TAGS)
    elif level is not None:
        corners = box_corners(*(text_of(level, tag) for tag in ("xmin", "ymin", "xmax", "ymax")))
    else:
        raise ValueError
    oriented = turned is not None and len(turned) > 0
    difficult = text_of(item, "difficult") == "1"
    collector.add_label(corners, name, oriented=oriented, difficult=difficult)


def _with_listed_splits(dataset: Dataset, source: Source) -> Dataset:
    lists = [path for path in source.files(".txt") if path.stem in SPLITS]
    lists = lists or [path for split in SPLITS for path in source.root.glob(f"*/Main/{split}.txt")]
    listed = {stem: path.stem for path in lists for stem in read_text(path).split()}
    images = [replace(image, split=listed.get(image.stem, image.split)) for image in dataset.images]
    return replace(dataset, images=tuple(images))
