"""Vehicles that skytally saved, read as labels: only the ground that was searched is taught."""

import json

import geopandas as gpd
import numpy as np
import pandas as pd
import pyogrio
import pytest
import shapely
from dataset.miniatures import UTM, WhiteBoxes, draw, drops, geotiff

import skytally
from skytally.datasets import load_image, read_dataset
from skytally.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::skytally.errors.SkytallyWarning")

WEST, EAST = shapely.box(0, 0, 100, 200), shapely.box(200, 0, 300, 200)
CARS = [(20, 30), (60, 150), (150, 90), (240, 40)]


def car(x, y):
    return shapely.box(x, y, x + 10, y + 4)


def pixels(seed=0, cars=CARS):
    ground = np.random.default_rng(seed).integers(30, 120, (200, 300, 3), np.uint8)
    for x, y in cars:
        ground[y : y + 4, x : x + 10] = 255
    return ground


def taught(dataset, image=0):
    valid = load_image(dataset.images[image]).valid
    return np.ones((200, 300), bool) if valid is None else valid


def edit(path, *shapes, record=None, **fields):
    """Add features as a GIS does, with the other fields null. `record` replaces the file's own."""
    metadata = pyogrio.read_info(path)["layer_metadata"] if record is None else record
    frame = gpd.read_file(path)
    if shapes:
        added = gpd.read_file(draw(path.with_name("added.geojson"), shapes, **fields))
        frame = pd.concat([frame, added], ignore_index=True)
    path.unlink()
    frame.to_file(path, layer_metadata=metadata or None)
    return path


def old_record(scenes, **more):
    return {"skytally": json.dumps({"format_version": 1, "scenes": scenes, **more})}


def detect(scenes, path, **options):
    skytally.detect(scenes, model=WhiteBoxes(), **options).save(path)
    return path


@pytest.fixture
def scene(tmp_path):
    return geotiff(tmp_path / "a/ortho.tif", pixels())


@pytest.fixture
def counted(scene, tmp_path):
    lots = draw(tmp_path / "lots.gpkg", [WEST], name=["west"])
    skytally.count(scene, lots, model=WhiteBoxes()).save(tmp_path / "out")
    return tmp_path / "out/vehicles.gpkg"


def test_only_the_zones_of_a_count_are_taught(scene, counted, cli, tmp_path):
    assert cli("dataset", "convert", scene, "--labels", counted, "-o", tmp_path / "set").code == 0
    for dataset in (read_dataset(scene, labels=counted), read_dataset(tmp_path / "set")):
        assert len(dataset.labels) == 2
        assert taught(dataset)[:, :99].all()
        assert not taught(dataset)[:, 102:].any()


def test_train_neither_teaches_nor_scores_the_ground_outside_the_zones(tmp_path):
    pytest.importorskip("torch")
    skytally.demo(tmp_path)
    scene, lots = tmp_path / "synthetic.tif", gpd.read_file(tmp_path / "synthetic_lots.geojson")
    skytally.count(scene, lots[:1]).save(tmp_path / "north")
    settings = {"steps": 1, "batch": 2, "crop_px": 64}
    labels = tmp_path / "north/vehicles.gpkg"
    result = skytally.train(scene, tmp_path / "model", labels=labels, settings=settings)
    assert result.before.vehicles > 10
    assert result.before.precision > 0.95


def test_a_whole_search_is_taught_whole_even_under_another_name(scene, tmp_path):
    skytally.count(scene, model=WhiteBoxes()).save(tmp_path / "out")
    files = detect(scene, tmp_path / "all.parquet"), tmp_path / "out/vehicles.gpkg"
    renamed = scene.rename(tmp_path / "renamed.tif")
    for labels in files:
        dataset = read_dataset(renamed, labels=labels)
        assert (len(dataset.labels), dataset.images[0].labelled_area) == (4, None)


def test_masked_ground_is_not_taught_as_empty(scene, tmp_path):
    found = detect(scene, tmp_path / "all.geojson", mask=draw(tmp_path / "cloud.gpkg", [EAST]))
    dataset = read_dataset(scene, labels=found)
    assert len(dataset.labels) == 3
    assert taught(dataset)[:, :198].all()
    assert not taught(dataset)[:, 202:].any()


@pytest.mark.parametrize("gsd_m", [0.5, 0.4])
def test_other_imagery_of_the_same_name_is_refused(counted, tmp_path, gsd_m):
    other = geotiff(tmp_path / "b/ortho.tif", pixels(1, [(80, 80)]), gsd_m)
    with pytest.raises(InputError, match="made from other imagery"):
        read_dataset(other, labels=counted)


@pytest.mark.parametrize("record", [None, old_record(["ortho"]), {}])
def test_a_scene_that_was_never_searched_is_left_out(scene, tmp_path, record):
    found = edit(detect(scene, tmp_path / "all.gpkg"), record=record)
    later = geotiff(tmp_path / "a/later.tif", pixels(1))
    geotiff(tmp_path / "a/beside.tif", pixels(2), west=501_000)
    dataset = read_dataset(scene.parent, labels=found)
    assert ([image.name for image in dataset.images], len(dataset.labels)) == (["ortho.tif"], 4)
    assert drops(dataset) == {("images", "all.gpkg was not made from it"): 2}
    with pytest.raises(InputError, match="made from other imagery"):
        read_dataset(later, labels=found)


def test_tiles_take_the_labels_of_their_own_mosaic(tmp_path):
    dates = {"2018-06-01": pixels(), "2020-06-01": pixels(1, CARS[2:])}
    tiles = [
        geotiff(tmp_path / f"tiles/{date}/{x}.tif", whole[:, x : x + 100], west=500_000 + x / 2)
        for date, whole in dates.items()
        for x in (0, 100, 200)
    ]
    found = detect(tiles, tmp_path / "all.gpkg", mosaic=True)
    dataset = read_dataset(tmp_path / "tiles", labels=found)
    assert dataset.label_counts.tolist() == [2, 1, 1, 0, 1, 1]
    assert {image.labelled_area for image in dataset.images} == {None}


def test_one_tile_with_other_pixels_discredits_its_namesakes(tmp_path):
    for folder, seed in (("a", 0), ("b", 1)):
        wide = np.hstack([pixels(seed, [] if n else CARS[seed:]) for n in range(3)])
        geotiff(tmp_path / folder / "west.tif", wide)
        geotiff(tmp_path / folder / "east.tif", pixels(seed, [])[:, :50], west=500_450)
    found = detect(tmp_path / "a", tmp_path / "all.gpkg", mosaic=True)
    assert len(read_dataset(tmp_path / "a", labels=found).images) == 2
    with pytest.raises(InputError, match="made from other imagery"):
        read_dataset(tmp_path / "b", labels=found)


def test_a_crop_is_known_by_its_pixels(tmp_path):
    whole = np.hstack([pixels(1, []), pixels(2, []), pixels(), pixels(3, [])])
    found = detect(geotiff(tmp_path / "whole.tif", whole), tmp_path / "all.gpkg")
    crop = geotiff(tmp_path / "crop.tif", whole[:, 100:], west=500_050)
    assert len(read_dataset(crop, labels=found).labels) == 4


@pytest.mark.parametrize("blank", [None, " "])
def test_boxes_added_in_a_gis_are_kept_inside_the_zones_and_out(scene, counted, blank):
    edit(counted, car(50, 100), car(240, 40), scene=[blank] * 2)
    dataset = read_dataset(scene, labels=counted)
    assert (len(dataset.labels), dataset.dropped) == (4, ())
    assert taught(dataset)[40:44, 240:250].all()
    assert taught(dataset)[:, 102:].sum() < 200


def test_an_area_reaches_beyond_the_zones_only_where_boxes_were_added(scene, counted, tmp_path):
    area = draw(tmp_path / "done.gpkg", [shapely.box(0, 0, 100, 100), EAST])
    narrowed = taught(read_dataset(scene, labels=counted, area=area))
    assert narrowed.sum() == pytest.approx(100 * 100, rel=0.03)
    widened = taught(read_dataset(scene, labels=edit(counted, car(240, 40)), area=area))
    assert (widened[:, :199] == narrowed[:, :199]).all()
    assert widened[:, 201:].all()


def test_an_added_box_that_could_be_of_two_dates_is_refused(tmp_path):
    scenes = [geotiff(tmp_path / f"in/lot_{year}-06-01.tif", pixels(year)) for year in (2018, 2020)]
    found = detect(scenes, tmp_path / "all.gpkg")
    edit(found, car(50, 100), scene=["LOT_2020-06-01.tif"])
    assert read_dataset(tmp_path / "in", labels=found).label_counts.tolist() == [4, 5]
    with pytest.raises(InputError, match="no `scene`.*Fill in"):
        read_dataset(scenes[0], labels=edit(found, car(80, 100)))


@pytest.mark.parametrize("kind", ["release 0.2.0", "no record", "shapefile"])
def test_a_count_that_does_not_say_where_its_zones_are_needs_an_area(scene, counted, kind):
    edit(counted, record=old_record(["ortho"], zones=["ab12"]) if kind == "release 0.2.0" else {})
    if kind == "shapefile":
        frame = gpd.read_file(counted).drop(columns=["scene", "heading_deg"])
        frame.to_file(counted := counted.with_suffix(".shp"))
    with pytest.raises(InputError, match="only the vehicles in the zones.*--area"):
        read_dataset(scene, labels=counted)
    dataset = read_dataset(scene, labels=counted, area=scene.parents[1] / "lots.gpkg")
    assert len(dataset.labels) == 2
    assert not taught(dataset)[:, 102:].any()


def test_boxes_under_the_recorded_threshold_are_no_labels(scene, tmp_path):
    frame = gpd.read_file(detect(scene, tmp_path / "all.gpkg")).assign(score=[0.9, 0.9, 0.9, 0.1])
    frame.to_file(tmp_path / "low.gpkg", layer_metadata=old_record(["ortho"], conf=0.3))
    dataset = read_dataset(scene, labels=tmp_path / "low.gpkg")
    assert (len(dataset.labels), drops(dataset)) == (3, {("labels", "a score under 0.3"): 1})
    assert dataset.images[0].crs == UTM
