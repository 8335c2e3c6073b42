"""Copies of an image never fall in two splits."""

import warnings
from collections import defaultdict

import numpy as np
import pytest
import shapely
from dataset.miniatures import boxes_dataset, picture, text

from skytally import convert_dataset
from skytally.datasets import ImageInfo, split_dataset, tile_dataset
from skytally.datasets.copies import name_scenes
from skytally.datasets.tiling import origin_of
from skytally.errors import DataWarning

MARKS = "a" * 32, "b" * 32
NAMES = {
    "same bytes": lambda site, copy: f"{site}-{copy}.bmp",
    "Roboflow": lambda site, copy: f"{site}_png.rf.{MARKS[copy]}.bmp",
    "Roboflow and the original": lambda site, copy: f"{site}{f'_png.rf.{MARKS[0]}' * copy}.bmp",
}


def twice(folder, way, sites, side=16):
    """Uncompressed, so that all the files have one size. Roboflow's copies are flipped."""
    images = []
    for site in range(sites):
        pixels = np.random.default_rng(site).integers(0, 255, (side, side, 3), np.uint8)
        for copy in (0, 1):
            shown = pixels[::-1] if copy and way != "same bytes" else pixels
            path = picture(folder / NAMES[way](f"site{site:02}", copy), value=shown)
            images.append((ImageInfo(path.name, side, side, path), [[1, 1, 9, 5]]))
    return boxes_dataset(images)


@pytest.mark.parametrize("way", NAMES)
def test_copies_stay_together_and_none_is_dropped(tmp_path, way):
    dataset = twice(tmp_path, way, 20)
    assert len(set(name_scenes(dataset).values())) == 20
    for seed in range(5):
        split = split_dataset(dataset, "80/10/10", seed)
        assert len({(image.name[:6], image.split) for image in split.images}) == 20
        assert [len(split.split(name).images) for name in split.splits] == [32, 4, 4]


def test_tiles_of_roboflows_copies_stay_together(tmp_path):
    tiles = split_dataset(tile_dataset(twice(tmp_path, "Roboflow", 6, 32), 16, 0), "70/30")
    assert len({(image.name[:6], image.split) for image in tiles.images}) == 6


@pytest.mark.parametrize("seed", range(3))
def test_a_cut_across_a_scene_goes_through_its_copy_too(tmp_path, seed):
    tiles = split_dataset(tile_dataset(twice(tmp_path, "same bytes", 1, 160), 32), "70/30", seed)
    ground = defaultdict(list)
    for image in tiles.images:
        ground[image.split].append(shapely.box(*origin_of(image).window))
    train, val = map(shapely.union_all, ground.values())
    assert (train & val).area == 0


def test_overlapping_tiles_are_known_after_roboflow_renamed_them():
    names = [f"s{n}_{x}_0_{x + 512}_512_png.rf.{MARKS[0]}.jpg" for n in range(10) for x in (0, 99)]
    split = split_dataset(boxes_dataset([(name, []) for name in names]), "50/50")
    assert len({(image.name[:2], image.split) for image in split.images}) == 10


def test_copies_in_a_datasets_own_splits_are_named(tmp_path):
    for split, value in (("train", 90), ("val", 91)):
        picture(tmp_path / f"set/images/{split}/{split}.png", value=value)
        text(tmp_path / f"set/labels/{split}/{split}.txt", "0 .5 .5 .1 .1")
    with warnings.catch_warnings(action="error", category=DataWarning):
        convert_dataset(tmp_path / "set", tmp_path / "a")
    picture(tmp_path / "set/images/val/val.png", value=90)
    with pytest.warns(DataWarning, match="copy in another split.*val.png and train.png"):
        convert_dataset(tmp_path / "set", tmp_path / "b")
