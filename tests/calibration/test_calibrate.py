import json

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from affine import Affine
from drawn import write
from scipy import ndimage

from skytally.api.calibrate import calibrate
from skytally.api.count import count
from skytally.boxes import Detections
from skytally.detectors import DetectorSpec
from skytally.errors import InputError
from skytally.evaluation.fitting import cut_zones
from skytally.results.vehicles import write_detections

CRS, LOTS = "EPSG:32631", 6


class Scoring:
    """Finds bright patches, and scores them by their brightness."""

    def __init__(self, name="bright"):
        self.spec = DetectorSpec(name, conf=0.2)

    def __call__(self, windows):
        return [self.find(window[..., 0]) for window in windows]

    def find(self, grey):
        patches = ndimage.find_objects(ndimage.label(grey > 60)[0])
        xyxy = [[x.start, y.start, x.stop, y.stop] for y, x in patches]
        return Detections.from_xyxy(xyxy, [grey[patch].max() / 255 for patch in patches])


def draw(path, west=500_000):
    """A row of cars in each lot, and beside it some dimmer skylights. Gives lots and cars."""
    grey, cars = np.full((60 * LOTS, 400), 40, np.uint8), []
    for lot in range(LOTS):
        for n in range(10 + 3 * lot):
            grey[60 * lot + 8 :, 8 + 14 * n :][:15, :6] = 200 + n
            cars.append([8 + 14 * n, 60 * lot + 8, 14 + 14 * n, 60 * lot + 23])
        for n in range(3 + lot):
            grey[60 * lot + 35 :, 8 + 14 * n :][:15, :6] = 80 + 4 * n
    transform = Affine(0.3, 0, west, 0, -0.3, 5e6)
    write(path, np.dstack([grey] * 3), transform, CRS)
    outlines = Detections.from_xyxy([[0, 60 * n, 400, 60 * n + 60] for n in range(LOTS)])
    columns = {"name": list("abcdef"), "reference": 10 + 3 * np.arange(LOTS)}
    lots = gpd.GeoDataFrame(columns, geometry=outlines.transformed(transform).polygons(), crs=CRS)
    return lots, Detections.from_xyxy(cars).transformed(transform, CRS)


@pytest.fixture
def scene(tmp_path):
    return tmp_path / "lots_2020.tif"


@pytest.fixture
def lots(scene):
    return draw(scene)[0]


def test_the_threshold_that_is_fitted_mends_the_counts(scene, lots, tmp_path):
    before = count(scene, lots, model=Scoring()).table
    assert (before["count"] > before["reference"]).all() and before["count_low"].isna().all()
    result = calibrate(scene, lots, model=Scoring())
    expected = ((before["count"] - before["reference"]) / before["reference"]).mean()
    assert result.errors["mean_abs_rel_error"].tolist() == pytest.approx([expected, 0], abs=1e-4)
    assert result.calibration.conf == pytest.approx(0.61, abs=0.02)
    assert "before" in repr(result) and "<table" in result._repr_html_()
    result.save(file := tmp_path / "mine.json")
    after = count(scene, lots, model=Scoring(), calibration=file).table
    assert after["count"].tolist() == after["reference"].tolist()
    assert ((after["count_low"] < after["count"]) & (after["count"] < after["count_high"])).all()

    with pytest.raises(InputError, match=r"other weights \(bright\)"):
        count(scene, lots, model=Scoring("other"), calibration=file)
    with pytest.raises(InputError, match="Leave it out"):
        count(scene, lots, model=Scoring(), conf=0.3, calibration=file)


def test_a_fusion_is_calibrated_as_a_whole(scene, lots):
    models = [Scoring("one"), Scoring("other")]
    assert calibrate(scene, lots, model=models).calibration.conf == pytest.approx(0.61, abs=0.02)
    result = calibrate(scene, lots, model=models, fuse="wbf")
    assert (result.calibration.conf, result.errors) == (None, None)
    with pytest.raises(InputError, match="with --fuse wbf"):
        count(scene, lots, model=models, calibration=result.calibration)


def test_a_threshold_that_does_not_help_is_not_taken(scene, lots):
    lots["reference"] += 3 + np.arange(LOTS)
    assert calibrate(scene, lots, model=Scoring()).calibration.conf is None
    assert calibrate(scene, lots, model=Scoring(), conf=0.7).calibration.conf == 0.7


def test_the_commands_with_saved_predictions(cli, scene, lots, tmp_path):
    zones, saved, file = (tmp_path / name for name in ("z.geojson", "found.gpkg", "c.json"))
    lots.to_crs(4326).to_file(zones)
    write_detections(count(scene, model=Scoring()).vehicles.detections, saved)
    result = cli("calibrate", scene, "--zones", zones, "--model", saved, "-o", file, "--json")
    assert json.loads(result.out)["errors"][1]["mean_abs_rel_error"] == 0
    assert "--overwrite" in cli("calibrate", scene, "--zones", zones, "-o", file).err
    flags = "--zones", zones, "--detections", saved, "--calibration", file, "-o", tmp_path / "out"
    assert cli("count", scene, *flags).code == 0
    table = pd.read_csv(tmp_path / "out/zones.csv")
    assert table["count"].tolist() == table["reference"].tolist()
    assert (table["count_high"] > table["count"]).all()

    lots["reference"] += 3 + np.arange(LOTS)  # now no threshold helps, yet one must be recorded
    assert calibrate(scene, lots, model=saved).calibration.conf == 0.25


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ([10, 13, 16, None, None, None], "at least 5 zones .* there are 3. Count 2 more"),
        (["10", "13", "16", "19", "22", "full"], "Zone f: reference is 'full'"),
        ([10, 13, 16, 19, 22, -1], "Zone f: reference is '-1'"),
    ],
)
def test_references_that_will_not_do(scene, lots, reference, message):
    with pytest.raises(InputError, match=message):
        calibrate(scene, lots.assign(reference=reference), model=Scoring())


def test_no_references(scene, lots):
    with pytest.raises(InputError, match="no `reference` column"):
        calibrate(scene, lots.drop(columns="reference"), model=Scoring())


def test_a_reference_belongs_to_one_scene(scene, lots, tmp_path):
    draw(tmp_path / "lots_2022.tif")
    with pytest.raises(InputError, match="in several scenes"):
        calibrate(tmp_path, lots, model=Scoring())
    named = calibrate(tmp_path, lots.assign(scene=scene.stem), model=Scoring())
    assert named.calibration == calibrate(scene, lots, model=Scoring()).calibration


def test_labelled_scenes(tmp_path, monkeypatch):
    monkeypatch.setattr("skytally.evaluation.fitting._ZONES_PER_SCENE", 150)
    lots, cars = zip(
        *(draw(tmp_path / f"{n}.tif", 500_000 + 1000 * n) for n in range(3)), strict=True
    )
    truth = Detections.concat(cars).to_crs("EPSG:4326")
    result = calibrate(tmp_path, lots[0], truth=truth, model=Scoring())
    checks = result.intervals.set_index("left_out")
    assert checks["share"]["cut zones"] > 0.85
    assert checks["inside"]["the zones given"] == LOTS
    assert not any(vars(result.calibration.interval.above).values())  # it misses nothing
    alone = calibrate(tmp_path / "0.tif", truth=truth, model=Scoring()).intervals.iloc[0]
    assert (alone["left_out"], alone["share"] > 0.8) == ("each zone", True)
    with pytest.raises(InputError, match="No label lies on any scene"):
        calibrate(tmp_path, truth=truth.shifted(1, 0), model=Scoring())


def test_cut_zones_stay_in_the_scene_and_are_of_all_sizes():
    outline = shapely.box(0, 0, 900, 600)
    shapes = cut_zones(outline, np.array([[50.0, 50]]), 300, np.random.default_rng(0))
    assert shapely.covers(outline, shapes).all()
    assert shapely.area(shapes).min() < 300 < 3e5 < shapely.area(shapes).max()


@pytest.mark.slow
def test_real_lots_lie_in_intervals_fitted_without_their_scene(shared):
    val = shared / "data/vehicles/val"
    result = calibrate(val / "scenes", val / "lots.geojson", truth=val / "vehicles.geojson")
    assert result.intervals.set_index("left_out")["share"]["the zones given"] >= 0.85
