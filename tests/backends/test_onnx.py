import pickle

import numpy as np
import pytest

from skytally.errors import InputError, ModelError
from skytally.imagery import open_scene
from skytally.pipeline.run import detect_scenes

from .red_models import (
    BLUE,
    GREEN,
    RED,
    crowd,
    load_on_scene_pixels,
    picture,
    write_onnx,
    write_scene,
)

CAR, TWO = {0: "car"}, {0: "car", 1: "ship"}
SPOTS = [(100, 50, RED), (300, 202, RED), (200, 100, BLUE), (400, 100, GREEN)]


def count(path, detector):
    with open_scene(path) as scene:
        return len(detect_scenes([scene], detector)[0])


@pytest.mark.parametrize(
    ("layout", "options"),
    [
        ("columns", {}),
        ("columns", {"names": CAR, "task": "detect", "batch": 2}),
        ("columns", {"names": TWO, "task": "detect", "classes": 2, "dynamic": True}),
        ("oriented columns", {"names": CAR, "task": "obb"}),
        ("objectness", {}),
        ("objectness", {"names": CAR}),
        ("objectness", {"names": TWO, "classes": 2}),
        ("finished", {}),
        ("finished", {"names": CAR, "task": "detect"}),
        ("finished", {"names": TWO, "task": "detect", "classes": 2}),
        ("oriented finished", {"names": TWO, "task": "obb", "classes": 2}),
        ("queries", {"names": TWO, "head": "RTDETRDecoder", "classes": 2}),
        ("query scores", {"names": TWO, "description": "Ultralytics rtdetr-l", "classes": 2}),
    ],
)
def test_every_layout_gives_the_red_cars(tmp_path, layout, options):
    detector = load_on_scene_pixels(write_onnx(tmp_path / "m.onnx", layout, **options))
    windows = [picture(SPOTS), picture(SPOTS, 500, 300), picture([], 20, 30)]
    whole, partial, empty = detector(windows)
    for found in (whole, partial):
        boxes = found.xyxy[np.argsort(found.centres[:, 0])]
        np.testing.assert_allclose(boxes, [[92, 44, 108, 60], [292, 196, 308, 212]], atol=0.01)
        np.testing.assert_allclose(found.score, 0.901, atol=0.005)
    assert len(empty) == 0


@pytest.mark.parametrize(
    ("layout", "classes"), [("oriented columns", 1), ("columns", 2), ("queries", 1)]
)
def test_an_ambiguous_layout_stops_with_a_message(tmp_path, layout, classes):
    with pytest.raises(ModelError, match=r"could hold .* or .*Export it"):
        load_on_scene_pixels(write_onnx(tmp_path / "m.onnx", layout, classes=classes))


def test_unnamed_classes_are_chosen_by_number(tmp_path):
    path = write_onnx(tmp_path / "m.onnx", "finished", classes=2)
    [green] = load_on_scene_pixels(path, classes="1")([picture(SPOTS)])
    assert green.centres.tolist() == [[404, 100]]
    with pytest.raises(ModelError, match="classes"):
        load_on_scene_pixels(path)([picture(SPOTS)])


@pytest.mark.parametrize("cap", [100, 300])
def test_400_cars_pass_a_cap(tmp_path, cap):
    model = write_onnx(tmp_path / "m.onnx", "finished", cap=cap, names=CAR, task="detect")
    assert (
        count(write_scene(tmp_path / "s.tif", picture(crowd(400))), load_on_scene_pixels(model))
        == 400
    )


def test_ships_that_fill_the_cap_cost_no_car(tmp_path):
    model = write_onnx(tmp_path / "m.onnx", "finished", cap=100, classes=2, names=TWO)
    image = picture(crowd(200, GREEN) + crowd(30, (230, 0, 0), top=400))
    scene = write_scene(tmp_path / "s.tif", image)
    assert count(scene, load_on_scene_pixels(model)) == 30
    assert count(scene, load_on_scene_pixels(model, classes="all")) == 230


def test_settings_reach_the_spec_and_survive_pickling(tmp_path):
    path = write_onnx(tmp_path / "m.onnx", "columns", dynamic=True, names=CAR)
    assert (load_on_scene_pixels(path).spec.conf, load_on_scene_pixels(path).spec.gsd_m) == (
        0.25,
        None,
    )
    detector = load_on_scene_pixels(path, gsd_m=0.5, conf=0.95, tile_px=960, overlap=0.2)
    spec = (copy := pickle.loads(pickle.dumps(detector))).spec
    assert (spec.gsd_m, spec.conf, spec.window_px, spec.margin_px) == (0.5, 0.95, 960, 96)
    assert len(copy([picture(SPOTS, 960, 960)])[0]) == 0


def test_a_fixed_input_refuses_a_larger_tile(tmp_path):
    path = write_onnx(tmp_path / "m.onnx", "columns")
    assert load_on_scene_pixels(path, tile_px=320).spec.window_px == 320
    with pytest.raises(ModelError, match="640 × 640 px"):
        load_on_scene_pixels(path, tile_px=1024)


@pytest.mark.parametrize("name", ["m.onnx", "m.pt", "m.engine", "m.pth"])
@pytest.mark.parametrize("content", [b"", b"not a model"])
def test_a_file_that_is_no_model_gets_one_line(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ModelError) as error:
        load_on_scene_pixels(tmp_path / name)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    "settings",
    [
        {"conf": 25},
        {"gsd_m": 30},
        {"gsd_m": "own"},
        {"tile_px": 5},
        {"overlap": 20},
        {"device": "gpu"},
    ],
)
def test_settings_out_of_range_are_refused(settings):
    with pytest.raises(InputError):
        load_on_scene_pixels(**settings)


def test_a_config_beside_a_model_that_takes_none_is_refused(tmp_path):
    (config := tmp_path / "config.py").touch()
    with pytest.raises(ModelError, match="is a config for a .pth file"):
        load_on_scene_pixels(f"{config},{write_onnx(tmp_path / 'm.onnx', 'columns')}")


def test_a_stock_model_name_is_not_downloaded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ModelError, match=r"yolo11n.pt does not exist"):
        load_on_scene_pixels("yolo11n.pt")
