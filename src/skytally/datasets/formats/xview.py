"""xView: one GeoJSON file, whose features carry their pixel boxes as properties."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from pathlib import Path, PurePosixPath

import msgspec

from skytally.datasets.dataset import Dataset
from skytally.datasets.formats.collector import Collector, box_corners
from skytally.datasets.source import DatasetFiles, load_json, read_start, refuse_malformed

GSD_M = 0.3
CLASSES = {
    **{11: "Fixed-wing Aircraft", 12: "Small Aircraft", 13: "Cargo Plane", 15: "Helicopter"},
    **{17: "Passenger Vehicle", 18: "Small Car", 19: "Bus", 20: "Pickup Truck"},
    **{21: "Utility Truck", 23: "Truck", 24: "Cargo Truck", 25: "Truck w/Box"},
    **{26: "Truck Tractor", 27: "Trailer", 28: "Truck w/Flatbed", 29: "Truck w/Liquid"},
    **{32: "Crane Truck", 33: "Railway Vehicle", 34: "Passenger Car", 35: "Cargo Car"},
    **{36: "Flat Car", 37: "Tank car", 38: "Locomotive", 40: "Maritime Vessel", 41: "Motorboat"},
    **{42: "Sailboat", 44: "Tugboat", 45: "Barge", 47: "Fishing Vessel", 49: "Ferry", 50: "Yacht"},
    **{51: "Container Ship", 52: "Oil Tanker", 53: "Engineering Vehicle", 54: "Tower crane"},
    **{55: "Container Crane", 56: "Reach Stacker", 57: "Straddle Carrier", 59: "Mobile Crane"},
    **{60: "Dump Truck", 61: "Haul Truck", 62: "Scraper/Tractor", 63: "Front loader/Bulldozer"},
    **{64: "Excavator", 65: "Cement Mixer", 66: "Ground Grader", 71: "Hut/Tent", 72: "Shed"},
    **{73: "Building", 74: "Aircraft Hangar", 76: "Damaged Building", 77: "Facility"},
    **{79: "Construction Site", 83: "Vehicle Lot", 84: "Helipad", 86: "Storage Tank"},
    **{89: "Shipping container lot", 91: "Shipping Container", 93: "Pylon", 94: "Tower"},
}


# Typed records let the parser skip the geometry, which is most of the file.
class _XviewProperties(msgspec.Struct, gc=False):
    image_id: str | None = None
    type_id: int | None = None
    bounds_imcoords: str | None = None


class _XviewFeature(msgspec.Struct, gc=False):
    properties: _XviewProperties | None = None


class _XviewFile(msgspec.Struct):
    features: list[_XviewFeature]


def read(source: DatasetFiles) -> Dataset:
    files = source.files(".geojson", ".json")
    if source.path.is_dir():
        files = [path for path in files if "bounds_imcoords" in read_start(path)]
    collector = Collector(source, "xview", list(CLASSES.values()))
    for file in files:
        for name, entries in _group_by_image(file, collector).items():
            path = PurePosixPath(source.check_name(name, file))
            # The folder `train_images` is all that has labels, so it is no split.
            collector.add_image(file, path.stem, path.suffix, gsd_m=GSD_M, split="")
            for entry in entries:
                _add_box(entry, file, collector)
    ids = {name: number for number, name in CLASSES.items()}
    return replace(collector.finish(), category_ids=ids)


def _group_by_image(file: Path, collector: Collector) -> dict[str, list[_XviewProperties]]:
    with refuse_malformed(file, "xView's GeoJSON"):
        features = load_json(file, _XviewFile).features
    found = defaultdict(list)
    for feature in features:
        if feature.properties and feature.properties.image_id:
            found[feature.properties.image_id].append(feature.properties)
        else:
            collector.drop("labels", "no image_id", file)
    return found


def _add_box(entry: _XviewProperties, file: Path, collector: Collector) -> None:
    if (name := CLASSES.get(entry.type_id or 0)) is None:
        collector.drop("labels", f"type_id {entry.type_id} is not an xView class", file)
        return
    try:
        left, top, right, bottom = map(float, (entry.bounds_imcoords or "").split(","))
    except ValueError:
        collector.drop("labels", "empty or unreadable bounds_imcoords", file)
        return
    collector.add_label(box_corners(left, top, right, bottom), name, oriented=False)
