"""A report's `corrections.geojson` as ground truth: each checked square is of one scene."""

import json
from dataclasses import replace
from types import SimpleNamespace

import geopandas as gpd
import pytest
import shapely
from affine import Affine
from drawn import UTM, Bright, box_m, draw, lattice, write

import skytally
from skytally.checking.corrections import make_header
from skytally.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::skytally.errors.DataWarning")

CARS = lattice(400, 400)
SQUARES = {"lot_2016": (0, 0, 60, 60), "lot_2018": (60, 0, 120, 60), "lot_2020": (36, 36, 96, 96)}
"""Each date has another 25 cars checked, and the same 100 in all."""


def write_corrections(path, found, squares=SQUARES, classes=None):
    """As the report does: the model's boxes, but the first one added by a click."""
    vehicles, rows = found.to_geodataframe(), []
    for scene, square in squares.items():
        own = vehicles[(vehicles["scene"] == scene) & vehicles.within(box_m(*square))].geometry
        rows += [("area", scene, box_m(*square)), *(("car", scene, box) for box in own)]
    rows[1] = (*rows[1][:2], rows[1][2].centroid)
    frame = gpd.GeoDataFrame(rows, columns=["class", "scene", "geometry"], crs=UTM).to_crs(4326)
    frame.geometry = shapely.transform(frame.geometry.to_numpy(), lambda xy: xy.round(8))
    header = make_header(found.record.scenes, classes, UTM)
    path.write_text(json.dumps(frame.to_geo_dict(drop_id=True) | header))
    return path


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    scenes = [write(folder / f"{name}.tif", draw(400, 400, CARS)) for name in SQUARES]
    found = skytally.detect(scenes, model=Bright())
    corrections = write_corrections(folder / "corrections.geojson", found)
    return SimpleNamespace(scenes=scenes, found=found, corrections=corrections)


def tally(truth, found, **options):
    [m] = skytally.evaluate_boxes(truth, found, **options).metrics.values()
    return m.true_positives, m.false_positives, m.false_negatives


def test_evaluate_boxes_scores_each_date_on_its_own_squares(site, cli, tmp_path):
    site.found.save(saved := tmp_path / "found.gpkg")
    figures = json.loads(cli("evaluate", "boxes", site.corrections, saved, "--json").out)
    assert (figures["labels"], figures["f1"], figures["match"]) == (75, 1, "distance")
    assert tally(site.corrections, skytally.detect(site.scenes[1], model=Bright())) == (25, 0, 0)
    boxes = site.found.detections
    assert tally(site.corrections, boxes.with_columns(scene=boxes.columns["scene"] + ".tif")) == (
        75,
        0,
        0,
    )


def test_one_click_among_many_boxes_is_found_by_distance(site, tmp_path):
    whole = dict.fromkeys(SQUARES, (0, 0, 120, 120))
    path = write_corrections(tmp_path / "corrections.geojson", site.found, whole)
    assert tally(path, site.found) == (300, 0, 0)
    with pytest.raises(InputError, match="Points have no overlap"):
        tally(path, site.found, match="oriented")


def test_calibrate_and_compare_take_no_unchecked_ground_for_empty(site, monkeypatch):
    monkeypatch.setattr("skytally.evaluation.fitting._ZONES_PER_SCENE", 60)
    fit = skytally.calibrate(site.scenes, truth=site.corrections, model=Bright())
    interval = fit.calibration.interval
    assert fit.intervals["zones"][0] > 50
    assert not any([*vars(interval.below).values(), *vars(interval.above).values()])
    table = skytally.compare(site.scenes, [Bright()], truth=site.corrections).tables["zone_errors"]
    assert table[["reference", "count"]].values.tolist() == [[25, 25]] * 3


def test_corrections_of_one_class_do_not_make_the_others_false(site, tmp_path):
    path = write_corrections(tmp_path / "corrections.geojson", site.found, classes=["car"])
    assert tally(path, site.found) == (75, 0, 0)
    large = replace(site.found, detections=replace(site.found.detections, classes=("large",)))
    large.save(saved := tmp_path / "large.gpkg")
    with pytest.raises(InputError, match="made with --classes car"):
        tally(path, saved)
    with pytest.raises(InputError, match="made with --classes car"):
        skytally.calibrate(site.scenes, truth=path, model=saved)


def test_other_dates_and_unnamed_boxes_are_refused(site, tmp_path):
    later = write(tmp_path / "lot_2022.tif", draw(400, 400, CARS))
    found = skytally.detect(later, model=Bright())
    for boxes in (found, found.to_geodataframe()[["geometry"]]):
        with pytest.raises(InputError, match="areas are of lot_2016.*no such name"):
            tally(site.corrections, boxes)
    with pytest.raises(InputError):
        skytally.calibrate(later, truth=site.corrections, model=Bright())


def test_one_corrected_scene_is_enough_to_calibrate(site):
    fit = skytally.calibrate(site.scenes[0], truth=site.corrections, model=Bright())
    assert fit.intervals["inside"][0] == fit.intervals["zones"][0] >= 5


def test_other_imagery_of_the_same_name_is_refused(site, tmp_path):
    other = write(tmp_path / "lot_2018.tif", draw(400, 400, CARS[::3]))
    with pytest.raises(InputError, match="other imagery"):
        tally(site.corrections, skytally.detect(other, model=Bright()))
    with pytest.raises(InputError, match="other imagery"):
        skytally.compare(other, [Bright()], truth=site.corrections)
    with pytest.raises(InputError, match="other imagery"):
        skytally.calibrate(other, truth=site.corrections, model=Bright())


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_corrections_in_the_pixels_of_plain_images(tmp_path):
    squares = {"a": (0, 0, 200, 200), "b": (200, 0, 400, 200)}
    scenes = [
        write(tmp_path / f"{k}.png", draw(400, 400, CARS), Affine.identity(), None, driver="PNG")
        for k in squares
    ]
    rows = [("area", name, shapely.box(*square)) for name, square in squares.items()]
    rows += [
        ("car", name, car)
        for _, name, area in rows
        for car in shapely.points(CARS)
        if area.contains(car)
    ]
    frame = gpd.GeoDataFrame(rows, columns=["class", "scene", "geometry"])
    crs = {
        "type": "name",
        "properties": {"name": 'LOCAL_CS["Undefined Cartesian SRS",UNIT["m",1]]'},
    }
    (path := tmp_path / "corrections.geojson").write_text(
        json.dumps(frame.to_geo_dict() | {"crs": crs})
    )
    assert tally(path, skytally.detect(scenes, model=Bright(), gsd_m=0.3), gsd_m=0.3) == (50, 0, 0)
