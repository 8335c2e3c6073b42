import cv2
import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from drawn import EAST, NORTH, UTM, Bright, box_m, draw, lattice, utm, write, zones_m

import skytally
from skytally.errors import InputError

IMAGE = draw(400, 400, lattice(400, 400))
"""120 m a side, with a car in each square of 12 m."""


@pytest.fixture
def scene(tmp_path):
    return write(tmp_path / "site_2024-05-17.tif", IMAGE)


def table(scene, zones, **options):
    return skytally.count(scene, zones, model=Bright(), **options).table


@pytest.mark.parametrize("epsg", [32633, 4326, 3857])
def test_count_density_and_occupancy_in_any_crs(scene, epsg):
    zones = zones_m((0, 0, 60, 48), name=["A"], capacity=[40], reference=[21], status=["open"])
    assert table(scene, zones.to_crs(epsg)).dropna(axis=1).to_dict("records") == [
        {
            "scene": "site_2024-05-17",
            "date": "2024-05-17",
            "zone": "A",
            "count": 20,
            "count_car": 20,
            "area_m2": pytest.approx(2880, rel=1e-3),
            "coverage": 1,
            "density_per_m2": pytest.approx(20 / 2880, rel=1e-3),
            "capacity": 40,
            "occupancy": 0.5,
            "status": "ok",
            "gsd_m": 0.3,
            "model": "bright",
            "name": "A",
            "reference": 21,
            "zone_status": "open",
        }
    ]


def test_ground_that_was_not_seen_is_never_empty(scene):
    boxes = (96, 0, 144, 24), (500, 0, 600, 50), (0, 0, 24, 24), (0, 96, 24, 121)
    parking = ["surface", "surface", "Underground", None]
    rows = (
        table(scene, zones_m(*boxes, capacity=[10] * 4, parking=parking))
        .set_index("zone")
        .sort_index()
    )
    assert rows["status"].tolist() == ["partial", "not_imaged", "covered", "ok"]
    assert rows["coverage"].tolist() == [0.5, 0, 0, 0.96]
    assert rows["count"].tolist() == [4, pd.NA, pd.NA, 4]
    assert rows["density_per_m2"].iloc[0] == pytest.approx(4 / 576, rel=1e-3)
    assert rows["density_per_m2"].isna().tolist() == [False, True, True, False]
    assert rows["occupancy"].isna().tolist() == [True, True, True, False]


@pytest.mark.parametrize("form", ["vector", "raster", "coarse raster", "plain raster"])
def test_a_mask_hides_ground(scene, tmp_path, form):
    cloud = np.zeros((400, 400), np.uint8)
    cloud[:, :160] = 1
    mask = tmp_path / {"vector": "mask.geojson", "plain raster": "mask.png"}.get(form, "mask.tif")
    {
        "vector": lambda: zones_m((-50, -50, 48, 200)).to_crs(4326).to_file(mask),
        "raster": lambda: write(mask, cloud),
        "coarse raster": lambda: write(mask, cloud[::20, ::20] * 255, utm(6)),
        "plain raster": lambda: cv2.imwrite(str(mask), cloud),
    }[form]()
    rows = table(scene, zones_m((0, 0, 24, 24), (24, 0, 72, 24), (72, 0, 96, 24)), mask=mask)
    assert rows["status"].tolist() == ["obscured", "partial", "ok"]
    assert rows["count"].tolist() == [pd.NA, 4, 4]
    assert rows["coverage"].tolist() == pytest.approx([0, 0.5, 1], abs=0.01)


@pytest.mark.parametrize("deep", [False, True])
def test_a_whited_out_zone_has_no_count(tmp_path, deep):
    image = IMAGE.copy()
    image[:, :160] = np.random.default_rng(0).normal(238, 4, (400, 160, 1)).clip(0, 255)
    if deep:
        image = image * np.where(np.arange(400) < 160, 5, 3).astype(np.uint16)[:, None]
    scene = write(tmp_path / "a.tif", image)
    rows = table(scene, zones_m((0, 0, 36, 36), (24, 48, 72, 72), (72, 0, 96, 24)))
    assert rows["status"].tolist() == ["obscured", "partial", "ok"]
    assert rows["count"].tolist() == [pd.NA, 4, 4]


def test_zones_that_miss_every_scene_are_an_error(scene):
    zones = zones_m((0, 0, 60, 48)).to_crs(4326)
    swapped = zones.set_geometry(zones.transform(lambda xy: xy[:, ::-1]))
    with pytest.raises(InputError, match="No zone touches any scene.*swapped"):
        table(scene, swapped)


def test_assignment_rules_and_buffer(scene):
    zones = zones_m((0, 0, 17, 12))  # the second car spans 15.75 to 20.25 m
    counts = [
        table(scene, zones, **options)["count"][0]
        for options in (
            {},
            {"assign": "intersects"},
            {"assign": "overlap"},
            {"assign": "overlap", "ratio": 0.2},
            {"buffer_m": 2},
        )
    ]
    assert counts == [1, 2, 1, 2, 2]


def test_a_road_has_vehicles_per_kilometre(scene):
    road = shapely.LineString([(EAST, NORTH - 6), (EAST + 120, NORTH - 6)])
    [row] = table(scene, gpd.GeoDataFrame({"width": ["8 m"]}, geometry=[road], crs=UTM)).itertuples(
        index=False
    )
    assert (row.count, row.vehicles_per_km) == (10, pytest.approx(1000 / 12, rel=1e-3))


def test_open_datasets_stay_open_and_scenes_in_two_crs_meet_in_degrees(scene, tmp_path):
    other = write(tmp_path / "other.tif", IMAGE[:200], crs="EPSG:32634")
    with rasterio.open(scene) as dataset:
        counts = skytally.count([dataset, other], model=Bright())
        assert not dataset.closed
    assert sorted(counts.table["count"]) == [50, 100]
    assert counts.vehicles.to_geodataframe().crs == counts.to_geodataframe().crs == "EPSG:4326"


def test_zones_on_a_plain_image_are_in_pixels(tmp_path):
    cv2.imwrite(str(image := tmp_path / "a.png"), IMAGE)
    [row] = table(image, gpd.GeoSeries([shapely.box(0, 0, 200, 80)]), gsd_m=0.3).itertuples(
        index=False
    )
    assert (row.count, row.area_m2) == (10, pytest.approx(60 * 24))
    with pytest.raises(InputError, match="not on the map"):
        table(image, gpd.GeoSeries([box_m(0, 0, 60, 60)], crs=UTM).to_crs(4326), gsd_m=0.3)


@pytest.mark.parametrize("suffix", ["gpkg", "geojson", "fgb", "parquet"])
def test_saved_vehicles_count_as_they_did(scene, tmp_path, suffix):
    path, zones = tmp_path / f"found.{suffix}", zones_m((0, 0, 60, 48), (96, 0, 144, 24))
    skytally.detect(scene, model=Bright()).save(path)
    assert list(gpd.read_parquet(path) if suffix == "parquet" else gpd.read_file(path)) == [
        *("scene", "class", "score", "length_m", "width_m", "heading_deg", "geometry")
    ]
    again = skytally.count(scene, zones, detections=path).table
    pd.testing.assert_frame_equal(
        again.drop(columns="model"), table(scene, zones).drop(columns="model")
    )


def test_two_models_are_fused(scene):
    rows = skytally.count(
        scene, model=[Bright(), Bright(jitter=0.5, name="shaky")], fuse="wbf"
    ).table
    assert (rows["count"][0], rows["model"][0]) == (100, "bright+shaky")


def test_results_show_themselves_in_a_notebook(scene):
    counts = skytally.count(scene, zones_m((0, 0, 60, 48), name=["<b>"]), model=Bright())
    assert "<iframe" in counts._repr_html_()
    assert "<b>" not in counts._repr_html_() + counts.vehicles._repr_html_()
    assert "20 vehicles" in counts.vehicles._repr_html_()
    assert "<b>" in repr(counts)


def test_the_built_in_model_on_real_lots(shared, builtin):
    scenes = shared / "data/scenes"
    zones = scenes / "lots/riverside_9_lots.geojson"
    rows = skytally.count(scenes / "naip/riverside_9_2018.tif", zones, model=builtin).table
    assert sorted(rows["coverage"]) == pytest.approx([0.47, 0.71, 0.73, 0.96, 1], abs=0.01)
    full = skytally.detect(scenes / "spacenet/vegas_lots.tif", model=builtin)
    assert len(full) == pytest.approx(870, rel=0.06)


def test_saved_vehicles_are_not_taken_for_ground_that_they_never_covered(scene, tmp_path):
    zones, later = zones_m((0, 0, 60, 48)), write(tmp_path / "later.tif", IMAGE)
    empty = write(tmp_path / "empty.tif", draw(400, 400, []))
    found = skytally.detect([scene, empty], model=Bright())
    assert skytally.count([scene, empty], zones, detections=found).table["count"].tolist() == [
        0,
        20,
    ]
    unrecorded = found.to_geodataframe()
    unrecorded.attrs.clear()
    nameless = unrecorded.drop(columns="scene")
    assert skytally.count(scene, zones, detections=nameless).table["count"].tolist() == [20]
    in_zones = skytally.count(scene, zones, model=Bright()).vehicles
    assert skytally.count(scene, zones, detections=in_zones).table["count"].tolist() == [20]
    for scenes, lots, saved, message in [
        ([scene, later], zones, found, "not about the scene later"),
        ([scene, later], zones, unrecorded, "no vehicle on later"),
        (scene, zones, nameless.set_geometry(nameless.translate(5000)), "no vehicle on any scene"),
        (scene, zones_m((60, 0, 120, 48)), in_zones, "only the vehicles of the zones"),
        (scene, zones, zones, "larger than vehicles"),
    ]:
        with pytest.raises(InputError, match=message):
            skytally.count(scenes, lots, detections=saved)


def test_a_zone_far_larger_than_the_scene_is_partly_imaged(scene):
    county = gpd.GeoSeries([shapely.box(10, 55, 20, 65)], crs=4326)
    [row] = table(scene, county).itertuples(index=False)
    assert (row.count, row.status) == (100, "partial")
    assert row.density_per_m2 == pytest.approx(1 / 144, rel=0.01)


@pytest.mark.parametrize(
    "collar", [np.float32(-9999), np.int16(-32768), np.uint16(65535), np.uint8(2)]
)
def test_an_undeclared_collar_is_not_empty_ground(tmp_path, collar):
    image = IMAGE.astype(collar.dtype)
    image[:, :160] = collar
    rows = table(write(tmp_path / "a.tif", image), zones_m((0, 0, 24, 24), (72, 0, 96, 24)))
    assert rows.sort_values("zone")["count"].tolist() == [pd.NA, 4]
