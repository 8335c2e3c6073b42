"""LabelArray stay on their vehicles through slicing, cropping, the sensor and the targets."""
# ruff: noqa: E402

from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

torch = pytest.importorskip("torch")

from skytally.boxes import Detections
from skytally.datasets import Dataset, ImageInfo
from skytally.detectors.builtin.model import ModelInfo
from skytally.imagery.synthetic import draw_car_park
from skytally.training.builtin import crops, images, loss, predict
from skytally.training.builtin.images import set_aside, slice_dataset, split_images
from skytally.training.builtin.sensor import SensorSimulator
from skytally.training.builtin.synthetic import synthesise

CPU = torch.device("cpu")
seeds = st.integers(0, 2**32)


def image_of(xywhr, side=400, ground=0, paint=255):
    labels = images.as_labels(Detections.from_xywhr(xywhr))
    pixels = np.full((side, side, 4), (ground, ground, ground, 0), np.uint8)
    images.paint(pixels, images.outlines(labels), (paint, paint, paint, 0))
    return images.TrainingImage(pixels, labels, 0.3)


def measured(grey):
    """The centre and heading of the one bright shape, from its moments."""
    m = cv2.moments(np.asarray(grey, np.float32))
    centre = m["m10"] / m["m00"] + 0.5, m["m01"] / m["m00"] + 0.5
    return np.array(centre), np.arctan2(2 * m["mu11"], m["mu20"] - m["mu02"]) / 2


@given(seeds)
def test_a_label_follows_its_vehicle_into_a_crop(seed):
    rng = np.random.default_rng(seed)
    image = image_of([[70, 58, 40, 9, rng.uniform(0, np.pi)]], side=128)
    batch = crops.CropSampler([([image], 1)], 224, CPU)(1, rng)
    (label,), (centre, angle) = batch.labels, measured(batch.rgb[0, 0])
    assert centre == pytest.approx([label["x"], label["y"]], abs=0.7)
    assert abs(np.sin(angle - label["angle"])) < 0.05
    heat_centre, heat_angle = measured(loss.make_targets(batch, rng).heat[0])
    assert 2 * heat_centre == pytest.approx(centre, abs=0.7)
    assert abs(np.sin(angle - heat_angle)) < 0.1


@given(seeds)
def test_the_gpu_store_cuts_what_opencv_cuts(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(30, 200, (3, 2))
    group = [
        images.TrainingImage(rng.integers(256, size=(*s, 4), dtype=np.uint8), None, 0.3)
        for s in sizes
    ]
    centre, turn = rng.random((3, 2)) * sizes[:, ::-1], crops._random_transforms(3, rng)
    ours = crops.GpuImageStore(group, 64, CPU).warp(np.arange(3), centre, turn) * 255
    assert (ours - crops.warp(group, centre, turn, 64).permute(0, 3, 1, 2)).abs().max() < 8


def test_a_vehicle_is_labelled_only_where_its_centre_is_seen():
    places = np.mgrid[5:400:9, 5:400:9].reshape(2, -1).T
    image, rng = (
        image_of(np.c_[places, [[4, 2, 0]] * len(places)], ground=90),
        np.random.default_rng(0),
    )
    whole = crops.CropSampler([([image], 1)], 64, CPU)(40, rng)
    whole = replace(whole, rgb=whole.rgb + 0.1)
    cut = crops.black_out_edges(whole, rng)
    x, y = np.floor(images.centres(whole.labels)).astype(int).T
    assert min(x.min(), y.min()) == 0
    seen = (cut.rgb[whole.crop, 0, y, x] > 0).numpy()
    assert not seen.all()
    assert np.array_equal(cut.labels, whole.labels[seen])


def through_sensors(rgb):
    count, _, side, _ = rgb.shape
    batch = crops.CropBatch(rgb, None, None, None, np.full(count, 0.3))
    return SensorSimulator(side, 0.3, CPU)(batch, np.random.default_rng(0))


@pytest.mark.parametrize("quality", [50, 75])
def test_the_simulated_jpeg_loses_what_a_real_one_loses(quality):
    grey = draw_car_park(0).photograph()[:128, :128, 1]
    real = cv2.imdecode(cv2.imencode(".jpg", grey, [cv2.IMWRITE_JPEG_QUALITY, quality])[1], 0)
    sensors, rng = SensorSimulator(128, 0.3, CPU), np.random.default_rng(0)
    rgb, fine = torch.tensor(grey / np.float32(255)).expand(64, 3, -1, -1), np.arange(64)
    plain, saved = (
        sensors._record(rgb, fine, np.zeros(64), np.full(64, scale), rng)[:, 1] * 255
        for scale in (1e-3, 2 - quality / 50)
    )
    lost = (saved - plain).std((1, 2)).median()
    assert lost == pytest.approx(np.std(real - grey.astype(float)), rel=0.3)


def test_sensors_change_the_look_and_move_nothing():
    rgb = torch.full((64, 3, 64, 64), 0.2)
    rgb[..., 17:24, 30:46] = 0.9
    seen = through_sensors(rgb).rgb
    grey = seen.mean(1)
    centres = [
        measured(one > (one.max() + one.median()) / 2)[0] for one in grey if one.std() > 0.02
    ]
    assert np.median(centres, axis=0) == pytest.approx([38, 20.5], abs=0.2)
    assert 0 <= seen.min() < seen.max() <= 1
    assert grey.mean((1, 2)).std() > 0.03
    assert not torch.equal(seen[-1], seen[-2])


def test_any_answer_is_allowed_on_unlabelled_and_ignored_ground():
    image = image_of([[20, 20, 16, 7, 0], [20, 48, 16, 7, 0]], side=64)
    image.labels["strength"][1] = images.IGNORED
    unlabelled = torch.zeros(1, 32, 32)
    unlabelled[..., 20:] = 1
    batch = crops.CropBatch(
        torch.zeros(1, 3, 64, 64), unlabelled, image.labels, np.zeros(2, int), None
    )
    targets = loss.make_targets(batch, np.random.default_rng(0))

    def error_of_a_find(x, y):
        head = torch.full((1, 10, 16, 16), -9.0)
        head[0, :4, y // 4, x // 4] = 3
        return loss.compute_losses(head, targets)[0].item()

    on_car, ignored, masked, ground = map(error_of_a_find, (20, 20, 56, 4), (20, 48, 8, 34))
    assert on_car < ignored == pytest.approx(masked, rel=1e-4)
    assert ground > masked * 1.1


@pytest.mark.parametrize("gsd_m", [0.12, 0.3, 0.6])
def test_slicing_resamples_pixels_and_mixed_labels_alike(tmp_path, gsd_m):
    metres = np.array([[650, 20, 12, 2.5, 0.7], [30, 20, 4.5, 4, 0], [60, 20, 3.5, 3.5, 0]])
    boxes = Detections.from_xywhr(metres / [gsd_m, gsd_m, gsd_m, gsd_m, 1])
    grey = np.zeros((round(42 / gsd_m), round(690 / gsd_m)), np.uint8)
    images.paint(grey, boxes.corners[:1], 255)
    cv2.imwrite(tmp_path / "a.png", grey)
    area = (((0, 0), (670 / gsd_m, 0), (670 / gsd_m, 999), (0, 999)),)
    info = ImageInfo("a.png", *grey.shape[::-1], tmp_path / "a.png", gsd_m, labelled_area=area)
    dataset = Dataset((info,), boxes.with_columns(image="a.png", point_only=[False, False, True]))
    left, right = slice_dataset(dataset, 0.3, images.DiskImageStore(tmp_path))

    assert left.labels["x"] == pytest.approx([100, 200], abs=0.1)
    assert not left.labels["shaped"].any()
    assert np.isnan(left.labels["large"]).all()
    (lorry,) = right.labels
    assert (lorry["shaped"], lorry["large"], lorry["length"]) == (True, 1, pytest.approx(40, 0.01))
    assert measured(right.pixels[..., 0])[0] == pytest.approx([lorry["x"], lorry["y"]], abs=1)
    assert right.is_labelled(np.array([[1075, 9], [1090, 9]])).tolist() == [True, False]


@given(st.lists(st.integers(0, 500), max_size=40), seeds)
def test_both_sides_of_a_split_get_vehicles(vehicles, seed):
    counts = np.array(vehicles, int)
    aside = set_aside(counts, seed)
    if np.count_nonzero(counts) < 2:
        assert not aside.any()
    else:
        assert 0 < counts[aside].sum() <= counts[~aside].sum()


def test_one_scene_is_split_into_ground_that_the_other_side_never_sees(tmp_path):
    places = np.random.default_rng(0).uniform(0, 400, (200, 2))
    whole = image_of(np.c_[places, np.tile([16, 7, 0], (200, 1))])
    (train,), (validation,) = split_images([whole], 0, images.DiskImageStore(tmp_path))
    assert len(train.labels) + len(validation.labels) == 200
    assert 20 <= len(validation.labels) <= 55
    assert ((train.pixels[..., 3] == 0) ^ (validation.pixels[..., 3] == 0)).all()
    assert not train.is_labelled(images.centres(validation.labels)).any()


def test_only_sure_finds_in_a_labelled_row_are_ignored():
    image = image_of([[20, 20, 16, 7, 0]])
    places = [[21, 20], [20, 50], [20, 90], [50, 20], [300, 300]]
    found = Detections.from_xywhr(np.c_[places, [[16, 7, 0]] * 5], [0.9, 0.9, 0.9, 0.2, 0.9])
    strengths = predict.ignore_omissions(image, found, ModelInfo()).labels["strength"]
    assert strengths.tolist() == [1, images.IGNORED, images.IGNORED, 0, 0]


def test_the_threshold_parts_true_from_false_finds():
    places = np.mgrid[10:400:20, 10:400:20].reshape(2, -1).T
    boxes = np.c_[places, [[16, 7, 0]] * len(places)]
    scores = np.r_[np.linspace(0.62, 0.9, 300), np.linspace(0.15, 0.58, 100)]
    matched = predict.match(
        [image_of(boxes[:300])], [Detections.from_xywhr(boxes, scores)], ModelInfo()
    )
    chosen = predict.choose_threshold(matched, usual=0.45)
    assert 0.52 <= chosen.conf <= 0.62
    assert chosen.f1 > 0.97


def test_drawn_scenes_repeat_and_their_labels_lie_on_vehicles():
    ground = image_of([[200, 200, 16, 7, 0]], ground=120, paint=250)
    scenes = list(synthesise([ground], [], 8, 0.3, seed=1))
    (again,) = synthesise([replace(ground)], [], 1, 0.3, seed=1)
    assert np.array_equal(again.pixels, scenes[0].pixels)
    labels = np.concatenate([scene.labels for scene in scenes])
    assert {0, 1} == set(labels["large"])
    assert 3.5 < np.median(labels["length"][labels["large"] == 0]) * 0.3 < 5.5
    assert 7 < np.median(labels["length"][labels["large"] == 1]) * 0.3 < 20

    def contrast(scene, shift):
        grey = scene.pixels[..., 1].astype(np.float32)
        x, y = ((images.centres(scene.labels) + shift) % len(grey)).astype(int).T
        return cv2.blur(np.abs(grey - cv2.blur(grey, (15, 15))), (7, 7))[y, x]

    on, off = (np.median(np.hstack([contrast(s, shift) for s in scenes])) for shift in (0, 160))
    assert on > 3 * off
