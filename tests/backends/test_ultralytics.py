import os
import subprocess
import sys

import cv2
import numpy as np
import pytest
import rasterio
from scipy.spatial import KDTree

from skytally.errors import ModelError
from skytally.imagery import open_scene
from skytally.pipeline.run import detect_scenes

from .offline import watched_environment
from .red_models import (
    BLUE,
    GREEN,
    RED,
    crowd,
    load_on_scene_pixels,
    picture,
    ultralytics_and_torch,
    write_checkpoint,
    write_scene,
)

SPOTS = [(100, 50, RED), (200, 100, BLUE), (400, 100, GREEN)]


@pytest.fixture(scope="module")
def red(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("yolo") / "red.pt", ("car", "ship"))


@pytest.fixture(scope="module")
def lot(shared):
    """A real car park, at about 0.25 m."""
    with rasterio.open(shared / "data/vehicles/val/scenes/aerial_P0004.tif") as scene:
        return np.ascontiguousarray(scene.read().transpose(1, 2, 0)[:640, :448])


def in_torch(detector):
    """The CUDA back end, on torch's CPU device."""
    from skytally.detectors.yolo.checkpoint import TorchYolo

    return TorchYolo(detector.file, detector.options)


def matched(first, second, within_px):
    return (KDTree(second).query(first)[0] <= within_px).mean()


@pytest.mark.parametrize("backend", [lambda detector: detector, in_torch])
def test_a_checkpoint_finds_the_red_car_and_passes_300(red, backend):
    one, many = backend(load_on_scene_pixels(red))([picture(SPOTS, 500, 300), picture(crowd(400))])
    np.testing.assert_allclose(one.xyxy, [[92, 44, 108, 60]], atol=0.1)
    assert (one.classes, len(many)) == (("car",), 400)


def test_new_weights_under_an_old_name_are_not_taken_from_the_cache(tmp_path):
    assert load_on_scene_pixels(write_checkpoint(tmp_path / "m.pt", ["car"])).spec.classes == (
        "car",
    )
    assert load_on_scene_pixels(write_checkpoint(tmp_path / "m.pt", ["van"])).spec.classes == (
        "van",
    )


def test_a_cache_that_cannot_be_written_is_done_without(red, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert len(load_on_scene_pixels(red)([picture(SPOTS)])[0]) == 1


@pytest.mark.parametrize("damage", [b"", b"[1, 2]", b"\xff\x00"])
def test_a_damaged_cache_is_made_again(red, tmp_path, monkeypatch, damage):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    load_on_scene_pixels(red)
    entries = {path: path.read_bytes() for path in (tmp_path / "skytally").iterdir()}
    assert {path.suffix for path in entries} == {".onnx", ".json"}
    for path in entries:
        path.write_bytes(damage)
    assert len(load_on_scene_pixels(red)([picture(SPOTS)])[0]) == 1
    assert {path: path.read_bytes() for path in entries} == entries


def test_cuda_without_a_gpu_is_an_error(red):
    if ultralytics_and_torch().cuda.is_available():
        pytest.skip("there is a GPU")
    with pytest.raises(ModelError, match="no CUDA GPU"):
        load_on_scene_pixels(red, device="cuda")


def test_detect_stays_offline_and_leaves_settings_alone(red, tmp_path):
    scene = write_scene(tmp_path / "scene.tif", picture(SPOTS))
    environment, calls, home = watched_environment(tmp_path)
    script = (
        "import sys; from skytally.cli.app import build_app; build_app()(standalone_mode=False);"
        "print('torch' in sys.modules)"
    )
    command = [sys.executable, "-c", script, "detect", scene, "--model", red, "--overwrite"]
    command += ["--model-gsd", "scene"]
    runs = [
        subprocess.check_output([*command, "-o", tmp_path / "v.gpkg"], env=environment, text=True)
        for _ in range(2)
    ]
    assert [run.split()[-1] for run in runs] == ["True", "False"], "only the first run converts"
    assert calls.read_text() == ""
    assert {path.parent for path in home.rglob("*") if path.is_file()} == {home / ".cache/skytally"}


def test_importing_ultralytics_leaves_the_environment_as_it_was(red):
    assert not [name for name in os.environ if name.startswith("YOLO_")]


@pytest.mark.parametrize(
    "name",
    [
        "yolo11n",
        "yolo26n",
        pytest.param("yolov9s", marks=pytest.mark.slow),
        pytest.param("yolo12s", marks=pytest.mark.slow),
    ],
)
def test_peers_agree_with_ultralytics(shared, lot, name):
    ultralytics_and_torch()
    from ultralytics import YOLO

    path, padded = shared / f"peers/{name}.pt", np.full((640, 640, 3), 114, np.uint8)
    padded[:, :448] = lot[..., ::-1]
    truth = YOLO(path).predict(padded, imgsz=640, iou=0.45, max_det=5000)[0].boxes.xyxy.numpy()
    exact = load_on_scene_pixels(path, quality="best")
    for detector in (exact, in_torch(exact)):
        np.testing.assert_allclose(detector([lot])[0].xyxy.clip(0, 640), truth, atol=0.05)
    fast = load_on_scene_pixels(path)([lot])[0].xyxy.clip(0, 640)
    assert len(truth) > 50
    assert min(matched(fast, truth, 2), matched(truth, fast, 2)) > 0.93


@pytest.mark.slow
@pytest.mark.parametrize(
    "design",
    ["yolov9t", "yolov10n", "yolo11n-obb", "yolo12n-obb", "yolo26n", "yolo26n-obb", "rtdetr-l"],
)
def test_families_and_their_exports_agree_with_ultralytics(tmp_path, design):
    torch = ultralytics_and_torch()
    import ultralytics

    torch.manual_seed(0)
    image = np.random.default_rng(0).integers(0, 256, (256, 256, 3), np.uint8)
    family = ultralytics.RTDETR if "detr" in design else ultralytics.YOLO
    network = family(f"{design}.yaml").model.train().requires_grad_(False)
    for layer in network.modules():
        layer.momentum = 1.0  # or random weights give every cell the same score
    network.predict(torch.tensor(image).permute(2, 0, 1)[None].repeat(2, 1, 1, 1) / 255)
    torch.save({"model": network, "train_args": {"imgsz": 256}}, path := tmp_path / f"{design}.pt")

    for nms in (None, False) if design.startswith(("yolov10", "yolo26")) else (None,):
        result = family(path).predict(image[..., ::-1].copy(), imgsz=256, conf=1e-6, nms=nms)[0]
        boxes = result.boxes if result.obb is None else result.obb
        export = family(path).export(format="onnx", imgsz=256, simplify=False, nms=nms)
        conf = float(boxes.conf[:20].min()) * 0.999
        for model in (export, path) if nms is None else (export,):
            settings = {"classes": "all", "quality": "best", "tile_px": 256}
            [found] = load_on_scene_pixels(model, conf=conf, **settings)([image])
            assert len(found)
            if result.obb is None:
                assert matched(found.xyxy[:1].clip(0, 256), boxes.xyxy.clip(0, 256), 0.5) == 1
            else:
                assert matched(found.corners[0], boxes.xyxyxyxy.reshape(-1, 2), 0.5) == 1


@pytest.fixture(scope="module")
def yolo(shared):
    return load_on_scene_pixels(shared / "peers/yolo11n.pt", tile_px=256, conf=0.4)


def boxes_in(tmp_path, image, detector):
    with open_scene(write_scene(tmp_path / "scene.tif", image)) as scene:
        return detect_scenes([scene], detector)[0].transformed(~scene.transform)


@pytest.fixture(scope="module")
def car(shared, lot):
    """The surest car of the lot, and the few pixels round it."""
    [found] = load_on_scene_pixels(shared / "peers/yolo11n.pt")([lot])
    x0, y0, x1, y1 = found.xyxy[0].round().astype(int)
    return lot[y0 - 1 : y1 + 1, x0 - 1 : x1 + 1]


def test_a_real_yolo_sees_one_whole_car_across_a_corner(tmp_path, yolo, car):
    seam = yolo.spec.window_px - yolo.spec.margin_px
    height, width, _ = car.shape
    for step in range(-14, 15):
        image = np.full((320, 320, 3), car[0, 0])
        x, y = seam + step - width // 2, seam + step // 2 - height // 2
        image[y : y + height, x : x + width] = car
        found = boxes_in(tmp_path, image, yolo)
        assert len(found) == 1, step
        np.testing.assert_allclose(found.xyxy[0], [x, y, x + width, y + height], atol=4)


@pytest.mark.parametrize("shift", [0, 5, 11])
def test_a_real_yolo_counts_50_slanted_cars_across_a_seam(tmp_path, yolo, car, shift):
    """Two rows at 45°. The crop's rim leaves about half a metre between neighbours."""
    upright = car if car.shape[0] > car.shape[1] else car.transpose(1, 0, 2)
    row = np.tile(upright, (1, 25, 1))
    block = np.vstack([row, np.full_like(row, car[0, 0]), row])
    turn = cv2.getRotationMatrix2D((block.shape[1] / 2, block.shape[0] / 2), 45, 1)
    turn[:, 2] += np.array([210 + shift, 210]) - np.array(block.shape[1::-1]) / 2
    image = cv2.warpAffine(block, turn, (420, 420), None, cv2.INTER_CUBIC, 0, car[0, 0].tolist())
    length, width, _ = upright.shape
    places = [((n + 0.5) * width, row * length, 1) for n in range(25) for row in (0.5, 2.5)]
    truth, found = np.array(places) @ turn.T, boxes_in(tmp_path, image, yolo).centres
    assert KDTree(found).query_ball_point(truth, 4, return_length=True).tolist() == [1] * 50
    # The model itself can put a box between two cars. No seam may.
    extra = found[KDTree(truth).query(found)[0] > 4]
    seams = np.arange(yolo.spec.margin_px, 420, 256 - 2 * yolo.spec.margin_px)[1:]
    assert len(extra) <= 1
    assert (np.abs(extra[..., None] - seams) > 20).all()
