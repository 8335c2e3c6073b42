"""`count --corrections`: checked ground, its vehicles, and the queue of squares."""

import json
from dataclasses import replace

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from drawn import EAST, NORTH, UTM, Bright, box_m, draw, lattice, utm, write, zones_m
from PIL import Image

import skytally
from skytally.errors import DataWarning, InputError
from skytally.evaluation.calibration import Calibration, Interval, Margin
from skytally.pipeline.run import find_vehicles
from skytally.results.scene import LEGIBILITY_CELL_PX, LegibilityMap

CARS = lattice(400, 400)
"""120 m a side, with a car at 6, 18, 30 m and so on, each way."""
LOTS = zones_m((0, 0, 60, 48), (0, 72, 60, 120), name=["north", "south"], capacity=40)
CORNER = ("area", box_m(0, 0, 24, 24))
"""The model has four cars here."""


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    return write(tmp_path_factory.mktemp("scene") / "lot.tif", draw(400, 400, CARS))


def car(x, y, kind="car"):
    return kind, shapely.Point(EAST + x, NORTH - y)


def labels(*features, scene="lot"):
    kinds, shapes = zip(*features, strict=True)
    return gpd.GeoDataFrame({"class": kinds, "scene": scene}, geometry=list(shapes), crs=UTM)


def count(scenes, corrections=None, zones=LOTS, **options):
    return skytally.count(scenes, zones, corrections=corrections, **{"model": Bright(), **options})


def save_as_the_page_does(counts, frame, path):
    features = json.loads((frame.to_crs(4326) if frame.crs else frame).to_json())["features"]
    path.write_text(json.dumps({**counts._report.checking.header, "features": features}))
    return path


def test_the_files_vehicles_replace_the_models_on_checked_ground(scene):
    counts = count(scene, labels(CORNER, car(6, 6), car(12, 12, "Large"), car(12, 20, "CAR")))
    table = counts.table
    assert table[["count", "count_car", "count_Large"]].values.tolist() == [
        [19, 18, 1],
        [20, 20, 0],
    ]
    assert table["checked"].tolist() == pytest.approx([0.2, 0], abs=0.003)
    assert table["occupancy"][0] == 19 / 40
    vehicles = counts.vehicles.to_geodataframe()
    assert (vehicles["checked"].sum(), vehicles["point_only"].sum()) == (3, 3)
    assert vehicles.is_valid.all()
    assert "checked" not in count(scene).table


@pytest.mark.parametrize("edge_m", [17.4, 17.95, 18, 18.05, 18.6])
@pytest.mark.parametrize("assign", ["centroid", "intersects", "overlap"])
def test_a_car_on_a_squares_edge_counts_once(scene, edge_m, assign):
    """The model has it at 18 m, and the file just inside the square."""
    area = ("area", box_m(0, 0, edge_m, 12))
    file = labels(area, car(6, 6), car(edge_m - 0.2, 6.3))
    assert count(scene, file, assign=assign).table["count"][0] == 20


def test_a_neighbour_over_the_edge_stays_and_a_copy_counts_once(scene):
    file = labels(("area", box_m(0, 0, 24, 5)), car(6, 3.7), car(6, 3.7))
    assert count(scene, file).table["count"][0] == 21


@pytest.mark.parametrize("options", [{}, {"buffer_m": 3}, {"assign": "intersects"}])
def test_intervals_narrow_to_nothing_as_the_queue_is_worked_through(scene, options):
    shape = shapely.affinity.rotate(box_m(25, 30, 95, 75) - box_m(50, 45, 60, 55), 25)
    zones = gpd.GeoDataFrame({"capacity": [40]}, geometry=[shape], crs=UTM).to_crs(4326)
    margin = Margin(constant=2, per_root=1, per_root_doubtful=1, per_km2=500)
    setup = {"model": "the detector bright"}
    fitted = Calibration(Interval(margin, margin, 0.3, 0.04), "bright", setup, None)
    first = count(scene, None, zones, calibration=fitted, **options)
    squares = first.to_check().to_crs(UTM)
    assert squares["rank"].tolist() == list(range(1, len(squares) + 1))
    assert squares.area.sum() == pytest.approx(squares.union_all().area, rel=1e-6)
    assert (shape - squares.union_all().buffer(0.01)).is_empty
    assert 250 < squares.area.max() < 600
    stages = [first.table]
    for done in (3, len(squares)):
        ground = squares.geometry[:done]
        seen = [car(x * 0.3, y * 0.3) for x, y in CARS]
        seen = [each for each in seen if ground.intersects(each[1]).any()]
        file = labels(*(("area", square) for square in ground), *seen)
        counts = count(scene, file, zones, calibration=fitted, **options)
        left = counts.to_check().to_crs(UTM)
        assert len(left) == len(squares) - done
        assert left.intersection(ground.union_all()).area.sum() < 0.01
        stages.append(counts.table)
    table = pd.concat(stages, ignore_index=True)
    widths = (table["count_high"] - table["count_low"]).tolist()
    assert widths[0] > widths[1] > widths[2] == 0
    assert (table["checked"][2], table["occupancy_low"][2]) == (1, table["occupancy"][2])


def test_unseen_ground_is_not_queued_and_stays_unseen(scene):
    cloud = zones_m((-5, -5, 125, 24), (-5, 65, 125, 125))
    squares = count(scene, mask=cloud).to_check()
    assert squares.union_all().symmetric_difference(box_m(0, 24, 60, 48)).area < 20
    file = labels(("area", box_m(0, 0, 120, 120)), car(6, 6), car(6, 30), car(6, 90))
    table = count(scene, file, mask=cloud).table
    assert table["count"].tolist() == [1, pd.NA]
    assert table["checked"].tolist() == table["coverage"].tolist()


def test_doubtful_vehicles_and_small_lots_come_first(scene):
    found = skytally.detect(scene, model=Bright()).to_geodataframe()
    doubtful = found.intersects(box_m(40, 96, 60, 120))
    counts = count(scene, model=None, detections=found.assign(score=np.where(doubtful, 0.4, 0.95)))
    first = counts.to_check().iloc[0]
    assert (first["scene"], first["zone"]) == ("lot", "south")
    assert first.geometry.symmetric_difference(box_m(40, 96, 60, 120)).area < 0.5
    zones = zones_m((0, 0, 120, 96), (0, 96, 24, 120), name=["large", "small"])
    assert count(scene, None, zones).to_check()["zone"][0] == "small"


@pytest.mark.parametrize("sign", ["weak", "legibility"])
def test_ground_with_no_box_can_come_first(scene, monkeypatch, sign):
    """The sign is at 50 m east and 110 m south."""

    def add_sign(*arguments, **keywords):
        [result], failures = find_vehicles(*arguments, **keywords)
        guess = [EAST + 50, NORTH - 110, 4, 2, 0]
        cells = np.argwhere(np.ones((400, 400))[::LEGIBILITY_CELL_PX, ::LEGIBILITY_CELL_PX])
        is_hard = np.hypot(*((cells + 0.5) * LEGIBILITY_CELL_PX * 0.3 - [50, 110]).T) < 12
        signs = {
            "weak": skytally.Detections.from_xywhr(guess, 0.2, classes=["car"], crs=UTM),
            "legibility": LegibilityMap(result.grid, cells, np.where(is_hard, 0.6, 0.95)),
        }
        return [replace(result, **{sign: signs[sign]})], failures

    monkeypatch.setattr("skytally.api.count.find_vehicles", add_sign)
    counts = count(scene)
    assert counts.to_check().geometry[0].contains(car(50, 110)[1])
    assert len(counts._report.checking.scenes[0].weak) == (sign == "weak")
    checked = count(scene, labels(("area", box_m(40, 96, 60, 120))))
    assert not len(checked._report.checking.scenes[0].weak)


def test_each_class_of_the_built_in_model_is_sure_on_a_checked_lot(tmp_path, park):
    scene = write(tmp_path / "lot.tif", np.ascontiguousarray(park.photograph()))
    file = labels(("area", box_m(0, 0, 60, 48)), car(6, 6), car(9, 6), car(30, 6, "large"))
    north, south = count(scene, file, model=None).table.to_dict("records")
    for column, number in {"count": 3, "count_car": 2, "count_large": 1}.items():
        assert [north[column + end] for end in ("_low", "", "_high")] == [number] * 3
    assert south["count_high"] > south["count_low"]


def test_the_queue_keeps_the_best_of_all_scenes(tmp_path, monkeypatch):
    scenes = [write(tmp_path / f"lot_{2016 + n}.tif", draw(400, 400, CARS[n::3])) for n in (0, 1)]
    whole = count(scenes).to_check()
    monkeypatch.setattr("skytally.checking.review.MOST_SQUARES", 5)
    assert len(whole) == 24
    assert count(scenes).to_check().equals(whole[:5])


def test_a_long_road_costs_its_length(scene):
    from skytally.checking.squares import list_squares

    road = shapely.LineString([(0, 0), (5000, 3000), (9000, -40)]).buffer(0.2)
    _, cells, _ = list_squares(np.array([road]))
    boxes = shapely.box(*cells.T, *(cells + 1).T)
    assert len(cells) == len(np.unique(cells, axis=0)) < 25_000
    points = shapely.line_interpolate_point(road.exterior, np.arange(999) / 999, normalized=True)
    assert len(set(shapely.STRtree(boxes).query(points, "dwithin", 0.002)[0])) == 999


def test_each_date_has_its_own_corrections(tmp_path):
    scenes = [write(tmp_path / f"lot_{year}.tif", draw(400, 400, CARS)) for year in (2016, 2018)]
    file = labels(CORNER, car(6, 6), scene=["LOT_2018.tif", None])
    assert count(scenes, file).table["count"].tolist() == [20, 20, 17, 20]
    with pytest.raises(InputError, match="no `scene`, and could be of lot_201"):
        count(scenes, file.drop(columns="scene"))
    assert count(scenes[0], file.drop(columns="scene")).table["count"][0] == 17
    with pytest.warns(DataWarning, match="not counted: lot_2018"):
        both = count(scenes[0], labels(CORNER, CORNER, scene=["lot_2016", "lot_2018"]))
    assert [f["properties"]["scene"][-4:] for f in both._report.checking.features] == [
        "2016",
        "2018",
    ]


def test_the_pages_file_knows_its_imagery(scene, tmp_path):
    file = save_as_the_page_does(count(scene), labels(CORNER), tmp_path / "corrections.geojson")
    renamed = write(tmp_path / "renamed.tif", draw(400, 400, CARS))
    assert [count(each, file).table["count"][0] for each in (scene, renamed)] == [16, 16]
    with pytest.raises(InputError, match="made on other imagery than lot"):
        count(write(tmp_path / "lot.tif", draw(400, 400, CARS[::2])), file)
    file.write_text(file.read_text().replace('version\\": \\"1', 'version\\": \\"2'))
    with pytest.raises(InputError, match="Upgrade skytally"):
        count(scene, file)


def test_a_mosaic_keeps_its_corrections_when_it_gains_a_tile(tmp_path):
    image = draw(400, 400, CARS)
    tiles = [
        write(tmp_path / f"{y}_x_2020.tif", image[y : y + 160], utm() @ utm().translation(0, y))
        for y in (0, 160, 320)
    ]
    first = count(tiles[:2])
    file = labels(CORNER, scene=first.table["scene"][0])
    file = save_as_the_page_does(first, file, tmp_path / "corrections.geojson")
    assert count(tiles, file).table["count"].tolist() == [16, 20]


def test_corrections_of_some_classes_are_not_taken_for_all(scene, tmp_path):
    found = skytally.detect(scene, model=Bright()).to_geodataframe()
    found.loc[found.intersects(box_m(0, 0, 12, 120)), "class"] = "large"
    saved = {"model": None, "detections": found}
    file = labels(CORNER, car(6, 6, "large"), car(18, 6))
    cars = count(scene, file, classes="car", **saved)
    assert cars.table["count"][0] == 15
    file = save_as_the_page_does(cars, file, tmp_path / "corrections.geojson")
    with pytest.raises(InputError, match="made with --classes car"):
        count(scene, file, **saved)


@pytest.mark.parametrize(("has_header", "y"), [(True, 1), (False, 1), (False, -1)])
def test_a_plain_image_is_corrected_in_its_pixels(tmp_path, has_header, y):
    Image.fromarray(draw(400, 400, CARS)).save(image := tmp_path / "lot.png")
    shapes = [shapely.box(0, 0, 80, 80 * y), shapely.Point(20, 20 * y)]
    frame = gpd.GeoDataFrame({"class": ["area", "car"], "scene": "lot"}, geometry=shapes)
    (file := tmp_path / "corrections.geojson").write_text(frame.to_json())
    if has_header:
        save_as_the_page_does(count(image, None, None, gsd_m=0.3), frame, file)
    counts = count(image, file, None, gsd_m=0.3)
    assert counts.table["count"][0] == 97
    assert counts.to_check().area.max() == pytest.approx((20 / 0.3) ** 2, rel=1e-3)


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (labels(CORNER, scene="other"), "fits no scene: it is about other"),
        (labels(("area", box_m(500, 0, 520, 20)), scene=None), "fits no scene: it lies elsewhere"),
        (labels(("area", box_m(500, 0, 520, 20))), "lies off that scene"),
        (labels(CORNER, car(6, 6), scene=["lot.", "lot"]), "scene 'lot', but no `area`"),
        (labels(CORNER, car(6, 6), scene=["lot", "lto"]), "scene 'lto', but no `area`"),
        (labels(car(6, 6)), "does not say which ground was checked"),
        (labels(car(6, 6, "area")), "does not say which ground was checked"),
        (labels(CORNER)[:0], "does not say which ground was checked"),
        (labels(CORNER).set_crs(None, allow_override=True), "not longitude and latitude"),
    ],
)
def test_corrections_that_fit_no_scene_are_refused_before_any_work(scene, file, message):
    model = Bright()
    with pytest.raises(InputError, match=message):
        count(scene, file, model=model)
    assert not model.windows


def test_a_misspelt_area_is_no_vehicle_and_a_mask_is_not_checked(scene):
    with pytest.raises(InputError, match="'aera' far larger than a vehicle"):
        count(scene, labels(CORNER, ("aera", box_m(30, 0, 50, 20))))
    assert count(scene, labels(CORNER, ("mask", box_m(0, 0, 12, 24)))).table["count"][0] == 18


def test_the_command_leaves_the_file_in_its_output_folder(cli, scene, tmp_path):
    skytally.detect(scene, model=Bright()).save(found := tmp_path / "found.gpkg")
    LOTS.to_file(zones := tmp_path / "lots.gpkg")
    (out := tmp_path / "out").mkdir()
    labels(CORNER).to_crs(4326).to_file(file := out / "corrections.geojson")
    command = "count", scene, "--zones", zones, "--detections", found, "-o", out, "--overwrite"
    assert cli(*command).code == 0
    assert "checked" in cli(*command, "--corrections", file).out
    assert pd.read_csv(out / "zones.csv")["count"].tolist() == [16, 20]
    queue = gpd.read_file(out / "to_check.gpkg")
    assert (list(queue), len(queue)) == (["scene", "zone", "rank", "geometry"], 11)
    assert file.exists()
