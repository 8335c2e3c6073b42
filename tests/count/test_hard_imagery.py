"""Imagery that is hard or impossible to read gives the right count, or none."""

import cv2
import numpy as np
import pytest
from drawn import utm, write, zones_m

import skytally
from skytally.errors import ImageryWarning

GSD_M = 0.3
MODELS = ["builtin", "open"]


@pytest.fixture(scope="module")
def clean(park):
    return park.photograph()


def count(tmp_path, rgb, zones=None, **options):
    pixels = np.clip(np.round(rgb), 1, 255).astype(np.uint8)
    return skytally.count(write(tmp_path / "lot.tif", pixels, utm(GSD_M)), zones, **options).table


def as_jpeg(rgb, quality):
    return cv2.imdecode(cv2.imencode(".jpg", rgb, [cv2.IMWRITE_JPEG_QUALITY, quality])[1], 1)


def enlarge(rgb, gsd_m, way=cv2.INTER_CUBIC):
    small = cv2.resize(rgb, None, fx=GSD_M / gsd_m, fy=GSD_M / gsd_m, interpolation=cv2.INTER_AREA)
    return cv2.resize(small, rgb.shape[1::-1], interpolation=way)


def draw_noise(rgb, blur_px=0):
    noise = np.random.default_rng(0).normal(size=rgb.shape[:2])
    noise = cv2.GaussianBlur(noise, (0, 0), blur_px) if blur_px else noise
    return np.repeat((noise / noise.std())[..., None], 3, 2)


LEGIBLE = {
    "JPEG 50": lambda rgb: as_jpeg(rgb, 50),
    "dark": lambda rgb: rgb * 0.15,
    "pale": lambda rgb: rgb * 0.15 + 150,
}
ILLEGIBLE = {
    "2 m": lambda rgb: enlarge(rgb, 2),
    "3 m": lambda rgb: enlarge(rgb, 3),
    "3 m in blocks": lambda rgb: enlarge(rgb, 3, cv2.INTER_NEAREST),
    "flat": lambda rgb: np.full_like(rgb, 128),
    "cloud": lambda rgb: 160 + 14 * draw_noise(rgb, 25) + 4 * draw_noise(rgb, 6),
    "black shadow": lambda rgb: rgb * 0.01 + 8,
}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("spoil", LEGIBLE)
def test_spoilt_imagery_counts_as_the_clean(tmp_path, park, clean, spoil, model):
    row = count(tmp_path, LEGIBLE[spoil](clean), model=model).iloc[0]
    assert (row["status"], row["count"]) == ("ok", pytest.approx(len(park.vehicles), rel=0.04))
    assert row["count_low"] <= len(park.vehicles) <= row["count_high"]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("spoil", ILLEGIBLE)
def test_illegible_imagery_has_no_count(tmp_path, clean, spoil, model):
    table = count(tmp_path, ILLEGIBLE[spoil](clean), model=model)
    assert table[["status", "reason"]].values.tolist() == [["unreadable", "unreadable"]]
    assert table.filter(regex="^count|^density").isna().all(axis=None)


@pytest.mark.parametrize("model", MODELS)
def test_clean_empty_asphalt_counts_0(tmp_path, clean, model):
    asphalt = 85 + 3 * draw_noise(clean) + 3 * draw_noise(clean, 8)
    table = count(tmp_path, asphalt, model=model)
    assert table[["status", "count", "count_low"]].values.tolist() == [["ok", 0, 0]]


def test_each_zone_says_why_it_was_not_seen(tmp_path, clean):
    rgb = np.hstack([clean[:300, :300], np.full((300, 300, 3), 128), np.full((300, 300, 3), 250)])
    zones = zones_m(
        (10, 10, 70, 80),
        (20, 10, 120, 80),
        (105, 10, 165, 80),
        (195, 10, 255, 80),
        (10, 60, 70, 120),
        (500, 0, 550, 50),
    )
    assert count(tmp_path, rgb, zones)[["status", "reason"]].fillna("").values.tolist() == [
        ["ok", ""],
        ["partial", "unreadable"],
        ["unreadable", "unreadable"],
        ["obscured", "cloud"],
        ["partial", "off the scene"],
        ["not_imaged", "off the scene"],
    ]


def test_saved_vehicles_remember_unreadable_ground(tmp_path, clean):
    scene = write(tmp_path / "coarse.tif", enlarge(clean, 3))
    with pytest.warns(ImageryWarning, match="of coarse is unreadable"):
        skytally.detect(scene).save(tmp_path / "vehicles.gpkg")
    table = skytally.count(scene, detections=tmp_path / "vehicles.gpkg").table
    assert table["status"].tolist() == ["unreadable"]


def test_a_barely_legible_zone_has_no_count_nor_from_its_saved_vehicles(
    tmp_path, clean, monkeypatch
):
    monkeypatch.setattr("skytally.zones.table._LEAST_MEAN_LEGIBILITY", 0.999)
    scene, zones = write(tmp_path / "lot.tif", clean), zones_m((10, 10, 70, 50))
    first = skytally.count(scene, zones)
    again = skytally.count(scene, zones, detections=first.vehicles)
    assert [*first.table["status"], *again.table["status"]] == ["unreadable"] * 2


def test_each_class_has_an_interval_that_is_the_total_when_it_is_counted_alone(tmp_path, clean):
    both, cars = count(tmp_path, clean).iloc[0], count(tmp_path, clean, classes="car").iloc[0]
    for name in "car", "large":
        assert both[f"count_{name}_low"] <= both[f"count_{name}"] < both[f"count_{name}_high"]
    ends = ["count_car_low", "count_car", "count_car_high"]
    assert cars[["count_low", "count", "count_high"]].tolist() == cars[ends].tolist()
    assert cars[ends[:2]].tolist() == both[ends[:2]].tolist()


def test_a_dark_scene_is_stretched_only_for_the_detector(tmp_path, clean):
    dark = (clean * 0.15 + 1).astype(np.uint8)
    with skytally.open_scene(write(tmp_path / "dark.tif", dark)) as scene:
        np.testing.assert_array_equal(scene.read(scene.grid(), scene.grid().rect).rgb, dark)
