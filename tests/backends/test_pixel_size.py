"""Finding the pixel size of a model whose file records none."""

import hashlib
import json
import pickle
import warnings

import pytest
from drawn import Bright

import skytally
from skytally.errors import InputError, ModelError, ModelWarning

from .red_models import crowd, picture, write_car_finder, write_onnx, write_scene


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/skytally"


@pytest.fixture(scope="module")
def finder(tmp_path_factory):
    return write_car_finder(tmp_path_factory.mktemp("finder") / "finder.onnx", 0.3)


def find_size(model, **settings):
    with pytest.warns(ModelWarning, match="It is run at"):
        return skytally.load_detector(model, **settings).spec.gsd_m


def forbid_search(monkeypatch):
    monkeypatch.delattr("skytally.imagery.synthetic.draw_car_park")


@pytest.mark.parametrize("gsd_m", [0.15, 0.6])
def test_the_size_is_found_whatever_the_threshold(tmp_path, gsd_m):
    model = write_car_finder(tmp_path / "m.onnx", gsd_m)
    assert find_size(model, conf=0.99) == pytest.approx(gsd_m, rel=0.35)


def test_coarse_scenes_are_resampled_and_the_size_is_shown(cli, finder, park, tmp_path):
    scene = write_scene(tmp_path / "s.tif", park.photograph(0.6), 0.6)
    run = cli("detect", scene, "--model", finder, "-o", tmp_path / "v.gpkg")
    assert run.code == 0
    assert f"run at {find_size(finder):g} m" in " ".join(run.err.split())
    with pytest.warns(ModelWarning):
        assert len(skytally.detect(scene, model=finder)) == pytest.approx(196, rel=0.1)
    assert len(skytally.detect(scene, model=finder, model_gsd_m="scene")) < 100


def test_it_is_searched_for_once_and_never_by_a_worker(finder, cache, monkeypatch):
    with pytest.warns(ModelWarning):
        detector = skytally.load_detector(finder)
    forbid_search(monkeypatch)
    assert find_size(finder) == detector.spec.gsd_m
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache / "a worker's"))
    with warnings.catch_warnings(action="error", category=ModelWarning):
        for each in (detector, skytally.load_detector(finder, gsd_m="scene")):
            assert pickle.loads(pickle.dumps(each)).spec == each.spec


def test_a_damaged_or_unwritable_cache_is_no_error(finder, cache, monkeypatch):
    gsd_m = find_size(finder)
    [entry] = cache.glob("*-gsd-*")
    entry.write_text("-3")
    assert find_size(finder) == gsd_m
    monkeypatch.setenv("XDG_CACHE_HOME", str(entry))
    assert find_size(finder) == gsd_m


def test_a_model_that_finds_no_drawn_car_needs_to_be_told(cli, tmp_path):
    model = write_onnx(tmp_path / "m.onnx", "columns")
    scene = write_scene(tmp_path / "s.tif", picture(crowd(40)), 0.5)
    for _ in ("searched", "cached"):
        with pytest.raises(ModelError, match="records no pixel size.*--model-gsd scene"):
            skytally.detect(scene, model=model)
    run = cli("detect", scene, "--model", model, "--model-gsd", "scene", "-o", tmp_path / "v.gpkg")
    assert (run.code, "pixel size" in run.err) == (0, False)
    assert len(skytally.detect(scene, model=model, model_gsd_m="scene")) == 40


def test_a_recorded_size_is_not_searched_for(tmp_path, monkeypatch):
    forbid_search(monkeypatch)
    model = write_onnx(tmp_path / "m.onnx", "columns", skytally_notes='{"gsd_m": 0.4}')
    sizes = [skytally.load_detector(model, gsd_m=g).spec.gsd_m for g in (None, 0.2, "scene")]
    assert sizes == [0.4, 0.2, None]


def test_any_detector_can_take_the_scenes_pixels(monkeypatch):
    forbid_search(monkeypatch)
    assert skytally.load_detector(gsd_m="scene").spec.gsd_m is None
    assert skytally.load_detector(Bright(), gsd_m="scene").spec.gsd_m is None
    assert skytally.load_detector(Bright(gsd_m=None)).spec.gsd_m is None


def test_a_calibration_of_0_2_0_holds_only_on_the_scenes_own_pixels(finder, park, tmp_path):
    margin = {"constant": 2.0}
    stored = {
        "format_version": 1,
        "interval": {"below": margin, "above": margin, "gsd_m": 0.3, "unit_doubt": 1.0},
        "model": "finder",
        "setup": {"model": f"sha256:{hashlib.sha256(finder.read_bytes()).hexdigest()}"},
        "conf": None,
    }
    (calibration := tmp_path / "calibration.json").write_text(json.dumps(stored))
    scene = write_scene(tmp_path / "s.tif", park.photograph(0.3), 0.3)
    settings = {"model": finder, "calibration": calibration}
    with pytest.warns(ModelWarning), pytest.raises(InputError, match="with --model-gsd scene"):
        skytally.count(scene, **settings)
    row = skytally.count(scene, model_gsd_m="scene", **settings).table.iloc[0]
    assert (row["count_low"], row["count_high"]) == (row["count"] - 2, row["count"] + 2)


@pytest.mark.slow
def test_yolo11n_counts_the_satellite_lots_untold(shared):
    pytest.importorskip("torch")
    val = shared / "data/vehicles/val"
    scenes = [val / f"scenes/satellite_OBJ0{number}.tif" for number in (3779, 5383, 5669)]
    with pytest.warns(ModelWarning, match="run at 0.3 m"):
        counts = skytally.count(scenes, val / "lots.geojson", model=shared / "peers/yolo11n.pt")
    assert counts.table["count"].sum() == pytest.approx(318, abs=6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["yolo11n", "yolo26n", "yolov9s", "yolo12s"])
def test_the_peers_are_found_to_be_for_30_cm(shared, name):
    pytest.importorskip("torch")
    assert find_size(shared / f"peers/{name}.pt") == 0.3
