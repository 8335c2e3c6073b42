import itertools
import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import shapely
from dataset.miniatures import UTM, boxes_dataset, drops, geotiff, picture
from hypothesis import given
from hypothesis import strategies as st

from skytally.boxes import Detections
from skytally.datasets import (
    Dataset,
    ImageInfo,
    load_image,
    read_dataset,
    split_dataset,
    tile_dataset,
    write_dataset,
)
from skytally.errors import InputError

sides = st.integers(20, 500)


def window(tile):
    return shapely.box(
        tile.crop.x0, tile.crop.y0, tile.crop.x0 + tile.width, tile.crop.y0 + tile.height
    )


@given(
    sides, sides, st.integers(32, 200), st.floats(0, 0.6), st.floats(0.05, 1), st.integers(0, 99)
)
def test_tiles_cover_the_image_and_hold_what_shapely_says(
    width, height, size, overlap, least, seed
):
    rng = np.random.default_rng(seed)
    corner = rng.uniform(-5, [width - 1, height - 1], (25, 2))
    boxes = np.hstack([corner, corner + rng.uniform(6, 60, (25, 2))])
    dataset = boxes_dataset([(ImageInfo("a.png", width, height), boxes)])
    tiles = tile_dataset(dataset, size, overlap, min_visible=least)
    whole = shapely.box(0, 0, width, height)
    assert shapely.union_all([window(tile) for tile in tiles.images]).equals(whole)
    on_image, placed = shapely.intersection(shapely.box(*boxes.T), whole), np.zeros(25, bool)
    for tile in tiles.images:
        parts = shapely.intersection(on_image, window(tile))
        enough = shapely.area(parts) >= (least - 1e-9) * shapely.area(on_image)
        placed |= enough
        found = tiles.labels_of(tile).shifted(tile.crop.x0, tile.crop.y0).xyxy
        assert found == pytest.approx(shapely.bounds(parts[enough]).reshape(-1, 4))
    assert sum(drops(tiles).values()) == (~placed).sum()


def test_the_windows_are_sahis():
    slicing = pytest.importorskip("sahi.slicing")
    tiles = tile_dataset(boxes_dataset([(ImageInfo("a.png", 3316, 2911), [])]), 640, 0.2)
    expected = slicing.get_slice_bboxes(2911, 3316, 640, 640, False, 0.2, 0.2)
    assert [list(window(tile).bounds) for tile in tiles.images] == expected


def test_an_outline_on_a_seam_stays_whole_and_its_box_is_clipped():
    labels = Detections.from_xywhr([[99, 50, 20, 8, 0.5]]).with_columns(image="a.png")
    tiles = tile_dataset(Dataset((ImageInfo("a.png", 200, 100),), labels), 100, 0)
    assert tiles.labels.xywhr[:, [0, 2]] == pytest.approx(np.array([[99, 20], [-1, 20]]))
    assert tiles.horizontal().labels.xyxy[[0, 1], [2, 0]].tolist() == [100, 0]


@pytest.mark.parametrize("gsd_m", [None, 0.2, 0.37, 0.9])
@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif"])
def test_labels_stay_on_their_pixels(tmp_path, suffix, gsd_m):
    pixels = np.full((300, 420, 3), 40, np.uint8)
    boxes = [[x, y, x + 24, y + 12] for x in (30, 190, 371) for y in (21, 150, 270)]
    for left, top, right, bottom in boxes:
        pixels[top:bottom, left:right, 0] = 240
    path = tmp_path / f"a{suffix}"
    geotiff(path, pixels, 0.3) if suffix == ".tif" else picture(path, value=pixels)
    dataset = boxes_dataset([(ImageInfo(path.name, 420, 300, path, 0.3), boxes)])
    write_dataset(tile_dataset(dataset, 96, 0.3, gsd_m=gsd_m, min_visible=1), tmp_path / "out")
    tiles = read_dataset(tmp_path / "out")
    assert len(tiles.labels) >= 9
    for tile in tiles.images:
        red = load_image(tile).rgb[..., 0] - 40.0
        assert tile.gsd_m == (gsd_m or 0.3)
        for label in tiles.labels_of(tile).xywhr:
            assert label[2] * tile.gsd_m == pytest.approx(7.2, rel=0.01)
            rows, columns = np.indices(red.shape) + 0.5
            near = (np.abs(columns - label[0]) < label[2]) & (np.abs(rows - label[1]) < label[3])
            centre = [np.average(axis[near], weights=red[near]) for axis in (columns, rows)]
            assert centre == pytest.approx(label[:2], abs=0.25)


def test_tiles_keep_their_place_on_the_map():
    image = ImageInfo("a.tif", 400, 400, gsd_m=0.5, crs=UTM, transform=(0.5, 0, 5e5, 0, -0.5, 5e6))
    tiles = tile_dataset(boxes_dataset([(image, [[300, 200, 310, 206]])]), 64, gsd_m=0.8)
    for tile in tiles.images:
        for centre in tile.on_map(tiles.labels_of(tile).centres):
            assert centre == pytest.approx([500_152.5, 4_999_898.5], abs=1)


def test_empty_tiles_can_be_thinned():
    dataset = boxes_dataset([(ImageInfo("a.png", 2000, 2000), [[5, 5, 15, 15]])])
    assert len(tile_dataset(dataset, 100, 0, keep_empty=0).images) == 1
    assert 25 < len(tile_dataset(dataset, 100, 0, keep_empty=0.1).images) < 55


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"overlap": 20}, "0 to 0.9"),
        ({"gsd_m": 0.3}, "--source-gsd"),
        ({"size_px": 16, "overlap": 0.9}, "limit"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(InputError, match=message):
        tile_dataset(boxes_dataset([(ImageInfo("a.png", 9000, 9000), [])]), **settings)


def assert_no_ground_is_shared(dataset, ground):
    shown = [
        shapely.union_all([ground(i) for i in dataset.split(s).images]) for s in dataset.splits
    ]
    for first, second in itertools.combinations(shown, 2):
        assert first.intersection(second).area == 0


@given(
    st.lists(st.integers(1200, 3000), min_size=1, max_size=5), st.floats(0, 0.5), st.integers(0, 99)
)
def test_overlapping_tiles_then_a_split_share_no_ground(widths, overlap, seed):
    scenes = [(ImageInfo(f"{n}.png", w, 1500, source=str(n)), []) for n, w in enumerate(widths)]
    tiles = tile_dataset(boxes_dataset(scenes), 256, overlap)
    split = split_dataset(tiles, "80/10/10", seed)
    assert_no_ground_is_shared(
        split, lambda tile: shapely.transform(window(tile), lambda xy: xy + 1e4 * int(tile.source))
    )
    shares = [
        len(split.split(name).images) / len(split.images) for name in ("train", "val", "test")
    ]
    assert shares == pytest.approx([0.8, 0.1, 0.1], abs=0.1)
    assert len(split.images) + sum(drops(split).values()) == len(tiles.images)


@pytest.mark.parametrize("name", ["{s}_0_{x}_{y}_{r}_{b}.jpg", "{s}__1__{x}___{y}.png"])
def test_tiles_cut_by_other_tools_are_known_by_their_names(name):
    cells = list(itertools.product(range(10), (0, 400), (0, 400)))
    images = [(name.format(s=f"P{s}", x=x, y=y, r=x + 512, b=y + 512), []) for s, x, y in cells]
    split = split_dataset(boxes_dataset(images), (8, 1, 1))
    assert len({(image.name[:2], image.split) for image in split.images}) == 10
    assert len(split.images) == 40


def test_two_dates_of_one_place_stay_together_even_in_different_crs():
    from pyproj import Transformer

    images = []
    for place in range(10):
        x = 500_000 + 1000 * place
        longitude, latitude = Transformer.from_crs(UTM, 4326, always_xy=True).transform(x, 5e6)
        old = ImageInfo(f"old{place}.tif", 512, 512, crs=UTM, transform=(0.5, 0, x, 0, -0.5, 5e6))
        degrees = (4e-6, 0, longitude, 0, -4e-6, latitude)
        images += [old, replace(old, name=f"new{place}.tif", crs="EPSG:4326", transform=degrees)]
    split = split_dataset(boxes_dataset([(image, []) for image in images]), "60/20/20")
    assert len({(image.name[3], image.split) for image in split.images}) == 10


def test_splits_are_seeded_exact_and_blind_to_order():
    images = [(f"{number}.png", []) for number in range(200)]

    def dealt(images, seed):
        return {i.name: i.split for i in split_dataset(boxes_dataset(images), "5:1:2", seed).images}

    assert Counter(dealt(images, 1).values()) == {"train": 125, "val": 25, "test": 50}
    assert dealt(images, 1) == dealt(images[::-1], 1) != dealt(images, 2)


def test_a_split_that_cannot_be_made_is_refused():
    tiles = tile_dataset(boxes_dataset([(ImageInfo("a.png", 700, 700), [])]))
    with pytest.raises(InputError, match="too little separate ground"):
        split_dataset(tiles)
    with pytest.raises(InputError, match="80/10/10"):
        split_dataset(tiles, "most")


def test_tiles_of_tiles_still_share_no_ground_after_a_trip_through_files(tmp_path, cli):
    path = picture(tmp_path / "set/a.png", 900, 900)
    write_dataset(
        boxes_dataset([(ImageInfo("a.png", 900, 900, path), [])]), tmp_path / "set/a.json"
    )
    assert not cli("dataset", "tile", tmp_path / "set", "-o", tmp_path / "one", "--size", 400).code
    flags = "--size", 128, "--split", "70/30", "--to", "yolo", "--json"
    result = cli("dataset", "tile", tmp_path / "one", "-o", tmp_path / "two", *flags)
    assert set(json.loads(result.out)["splits"]) == {"train", "val"}
    assert_no_ground_is_shared(
        read_dataset(tmp_path / "two"), lambda i: shapely.box(*map(int, i.stem.split("_")[-4:]))
    )
