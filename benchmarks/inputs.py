"""Fill the working folder with the input of every case of `commands.py`: inputs.py SIZE."""

import json
import sys
import zipfile
from pathlib import Path
from typing import NamedTuple

from pansharpen import PAIR
from timing import SHARED, big_scene, timed


class Size(NamedTuple):
    side_px: int
    zones_a_side: int
    coco_labels: int
    vme_images: int
    training_tiles: int


SIZES = {
    "small": Size(1500, 4, 3_000, 150, 9),
    "usual": Size(8192, 32, 110_000, 4_282, 25),
    "large": Size(26_000, 100, 1_100_000, 42_820, 250),
}
"""`usual` is a scene of 6 km², a dataset like VME, and some 800 vehicles to fine-tune on."""
STUDY = """
conf = 0.4
[data.source]
path = "source"
[data.target]
path = "target"
[strategies]
source = "source"
target = "target"
[models.builtin]
epochs = 1
"""


def vehicles_and_zones(size):
    import geopandas as gpd
    import numpy as np
    import shapely

    import skytally
    from skytally.results.vehicles import write_detections

    side_m, n, rng = size.side_px * 0.3, size.zones_a_side, np.random.default_rng(size.side_px)
    found = skytally.detect("scene.tif")
    found.save("labels.gpkg")
    boxes = found.detections
    moved = boxes.xywhr + rng.normal(0, 0.15, (len(boxes), 5))
    other = skytally.Detections.from_xywhr(moved, rng.uniform(0.1, 1, len(boxes)), crs=boxes.crs)
    write_detections(other, "other.gpkg")
    x, y = np.meshgrid(*[(np.arange(n) + 0.5) * side_m / n] * 2)
    middles = shapely.points(660_000 + x.ravel(), 4_010_000 - y.ravel())
    zones = gpd.GeoDataFrame(geometry=shapely.buffer(middles, side_m / n / 2.2), crs=boxes.crs)
    counts = skytally.count("scene.tif", zones, detections=found).table
    counts["reference"] = rng.poisson(counts["count"].fillna(0).astype(float))
    zones.assign(reference=counts["reference"]).to_file("zones.gpkg")
    counts.sample(10 * len(zones), replace=True, random_state=0).to_csv("counts.csv")
    return len(boxes)


def tiles(size):
    """The scene's labels as COCO, its tiles, and a few of those to train on."""
    import skytally
    from skytally.datasets import split_dataset, write_dataset

    scene = skytally.read_dataset("scene.tif", labels="labels.gpkg")
    write_dataset(scene, "scene.json")
    cut = skytally.make_tiles(scene, "tiles", size_px=512, overlap=0)
    few = cut.keep_images([n < size.training_tiles for n in range(len(cut.images))])
    write_dataset(split_dataset(few, "85/15"), "few", "yolo")
    for name, seed in (("source", 1), ("target", 2)):
        write_dataset(split_dataset(few, "60/20/20", seed), name)
    Path("study.toml").write_text(STUDY)
    return len(cut.images)


def vme(images):
    """VME's label files, over again under new names if more are wanted."""
    folder = Path("vme/annotations_OBB")
    folder.mkdir(parents=True)
    with zipfile.ZipFile(SHARED / "data/formats/vme.zip") as archive:
        names = [name for name in archive.namelist() if name.endswith(".txt") and "_OBB" in name]
        texts = [archive.read(name) for name in names]
    for number in range(images):
        (folder / f"VME_{number}.txt").write_bytes(texts[number % len(texts)])


def main(size):
    import timm
    from evaluation import write_case

    big_scene(size.side_px, "scene.tif")
    timed("-c", PAIR, ".", size.side_px)
    write_case(Path(), size.coco_labels, 27)
    vme(size.vme_images)
    timm.models.save_for_hf(timm.create_model("resnet18"), "encoder", safe_serialization=True)
    boxes, zones, cut = vehicles_and_zones(size), size.zones_a_side**2, tiles(size)
    scene, chips = f"{size.side_px**2 / 1e6:.0f} Mpx", max(cut // 3, 2)
    described = {
        "": "",
        "scene": scene,
        "zones": f"{scene}, {zones:,} zones",
        "outlines": f"{zones:,} zones",
        "vehicles": f"2 × {boxes:,} boxes",
        "coco": f"{size.coco_labels:,} labels",
        "rows": f"{10 * zones:,} rows",
        "vme": f"{size.vme_images:,} files",
        "chips": f"{chips:,} chips",
        "tiles": f"{cut:,} tiles",
        "few": f"{size.training_tiles} tiles",
    }
    Path("inputs.json").write_text(json.dumps({"described": described, "chips": chips}))


if __name__ == "__main__":
    main(SIZES[sys.argv[1]])
