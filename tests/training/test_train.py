"""`skytally train` with the built-in network."""
# ruff: noqa: E402

import json
import shutil
from dataclasses import replace

import cv2
import geopandas as gpd
import numpy as np
import pytest
import shapely

torch = pytest.importorskip("torch")

import skytally
from skytally.api.train import train
from skytally.datasets import tile_dataset
from skytally.errors import DataWarning, InputError, OutputError
from skytally.evaluation.box_metrics import BoxScores
from skytally.training.builtin import loop, stages

QUICK = {"steps": 3, "batch": 2, "crop_px": 64, "conf": 0.4}


def f1(lot, model):
    found = skytally.detect(lot.scene, model=model).detections
    return BoxScores(lot.truth, found, match="distance", one_class=True).overall.f1


def test_fine_tuning_on_mixed_labels_adapts_to_a_strange_sensor(cli, tmp_path, write_lot):
    def solarised(rgb):
        return cv2.blur((np.abs(rgb.astype(int) % 128 - 64) * 3 + 20).astype(np.uint8), (3, 3))

    labelled, unseen = (write_lot(tmp_path, seed, 0.5, solarised) for seed in (0, 1))
    shapes = labelled.outlines.copy()
    shapes[::3], shapes[1::3] = shapes[::3].centroid, shapes[1::3].envelope
    shapes.to_file(labels := tmp_path / "cars.gpkg")
    out = tmp_path / "out"
    run = cli("train", labelled.scene, "--labels", labels, "-o", out, "--set", "steps=60")

    assert run.code == 0, run.err
    assert "before: F1" in run.out
    assert "So few vehicles cannot show" in run.out
    assert f1(unseen, out / "model.onnx") > 0.98 > f1(unseen, None)
    lengths_m = skytally.detect(unseen.scene, model=out / "model.onnx").detections.columns[
        "length_m"
    ]
    assert 3.8 < np.median(lengths_m) < 5.5
    names = {"model.onnx", "model.safetensors", "curves.csv", "curves.png", "run.json"}
    assert {path.name for path in out.glob("[!.]*")} == names
    record = json.loads((out / "run.json").read_text())
    assert record["data"]["train"]["labels"] == len(shapes)
    assert record["versions"]["torch"].startswith(torch.__version__.partition("+")[0])
    assert record["outcome"]["conf"] == record["outcome"]["after"]["conf"]


def test_random_weights_learn_from_points(tmp_path, lot, write_lot):
    settings = {"steps": 150, "crop_px": 64, "batch": 8}
    result = train(lot.scene, tmp_path, labels=lot.labels, init="scratch", settings=settings)
    assert result.before is None
    assert f1(write_lot(tmp_path, seed=1), result.model) > 0.8
    assert "<img" in result._repr_html_()


def test_a_killed_run_resumes_to_the_same_weights(tmp_path, lot, monkeypatch):
    def run(name, **more):
        settings = {**QUICK, "steps": 6}
        return train(lot.scene, tmp_path / name, labels=lot.labels, settings=settings, **more)

    whole, steps, real = run("whole"), [], loop.compute_losses

    def dying(*arguments):
        steps.append(1)
        if len(steps) == 4:
            raise KeyboardInterrupt
        return real(*arguments)

    monkeypatch.setattr(loop, "_CHECKPOINT_S", 0)
    monkeypatch.setattr(loop, "compute_losses", dying)
    with pytest.raises(KeyboardInterrupt):
        run("killed")
    with pytest.raises(OutputError, match="unfinished run with other settings"):
        run("killed", lr=0.1)
    assert run("killed").model.read_bytes() == whole.model.read_bytes()
    assert len(steps) == 4 + 3
    with pytest.raises(OutputError, match="--overwrite"):
        run("killed")


def test_a_run_with_the_head_and_record_of_0_2_0_resumes(tmp_path, lot, monkeypatch):
    def run():
        return train(lot.scene, tmp_path / "out", labels=lot.labels, settings=QUICK)

    def die_at_the_end(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("skytally.training.builtin.job.export_int8", die_at_the_end)
        run()
    state, weights, muon, adam = torch.load(checkpoint := tmp_path / "out/checkpoint.pt")
    for tensors in weights, *adam["state"].values():
        tensors.update({k: v[:9] for k, v in tensors.items() if v.shape[:1] == (10,)})
    state |= {"step": 2, "curve": [point[:7] for point in state["curve"]]}
    torch.save([state, weights, muon, adam], checkpoint)
    record = json.loads((path := tmp_path / "out/run.json").read_text())
    del record["settings"]["keep_norms"]
    record["init"]["sha256"] = "the weights of 0.2.0"
    path.write_text(json.dumps(record | {"format_version": 1}))

    table = skytally.count(lot.scene, model=run().model).table
    assert table["count"].tolist() == [pytest.approx(len(lot.truth), abs=2)]


def test_a_teacher_labels_the_pool(tmp_path, lot, write_lot, monkeypatch):
    pytest.importorskip("timm")
    real = stages.TeacherNetwork
    monkeypatch.setattr(stages, "TeacherNetwork", lambda name: real(name, pretrained=False))
    monkeypatch.setattr(stages, "_TEACHER_CROP_PX", 64)
    (pool := tmp_path / "pool").mkdir()
    unlabelled = write_lot(pool, seed=2)
    with pytest.raises(InputError, match="needs a teacher"):
        train(lot.scene, tmp_path / "out", labels=lot.labels, pool=pool, settings=QUICK)
    settings = {**QUICK, "teacher": "resnet10t", "teacher_steps": 80, "teacher_batch": 4}
    settings |= {"teacher_lr": 0.02, "scout_steps": 2, "synthetic_scenes": 6}
    out = train(lot.scene, tmp_path / "out", labels=lot.labels, pool=pool, settings=settings).folder
    rows = np.load(out / "stage-teacher.npz")["rows"]
    x, y = rows[rows[:, 5] > 0.3, :2].T * 0.3
    on_cars = shapely.contains_xy(unlabelled.outlines.union_all(), 500_000 + x, 100_000 - y)
    assert on_cars.mean() > 0.8
    assert on_cars.sum() > 0.5 * len(unlabelled.truth)


def test_partly_labelled_ground_is_refused_until_it_is_outlined(tmp_path, lot):
    points = lot.outlines.centroid
    corner = shapely.box(500_000, 99_965, 500_045, 100_000)
    points[points.within(corner)].to_file(labels := tmp_path / "some.gpkg")
    with pytest.raises(InputError, match="have no label.*--area"):
        train(lot.scene, tmp_path / "out", labels=labels, settings=QUICK)
    gpd.GeoSeries([corner], crs=points.crs).to_file(area := tmp_path / "done.gpkg")
    result = train(lot.scene, tmp_path / "out", labels=labels, area=area, settings={"steps": 15})
    assert f1(lot, result.model) > 0.9


@pytest.fixture
def coco(tmp_path):
    cv2.imwrite(tmp_path / "a.png", np.full((64, 64, 3), 90, np.uint8))
    shutil.copy(tmp_path / "a.png", tmp_path / "b.png")
    return {
        "images": [
            {"id": i, "file_name": name, "width": 64, "height": 64, "gsd": 0.3}
            for i, name in enumerate(["a.png", "b.png"])
        ],
        "annotations": [{"id": 1, "image_id": 0, "category_id": 1, "bbox": [9, 9, 16, 7]}],
        "categories": [{"id": 1, "name": "car"}],
    }


@pytest.mark.parametrize("arch", ["builtin", "yolo11", "tood"])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data["annotations"].clear(), "no vehicle labels"),
        (lambda data: data["images"][1].update(file_name="gone.png"), "gone.png"),
        (lambda data: data["images"][1].pop("gsd"), "pixel size of b.png"),
        (lambda data: data["images"][1].update(gsd=10), "too coarse"),
    ],
)
def test_unusable_data_is_refused_before_training(cli, tmp_path, coco, arch, spoil, message):
    spoil(coco)
    (path := tmp_path / "labels.json").write_text(json.dumps(coco))
    run = cli("train", path, "--arch", arch, "-o", tmp_path / "out")
    assert run.code == 1
    assert message in run.err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--arch", "yolo99"], "not an architecture"),
        (["--set", "stepz=1"], "not a setting"),
        (["--set", "steps"], "KEY=VALUE"),
        (["--set", "steps=1.5"], "a whole number"),
        (["--set", "crop_px=100"], "multiple of 16"),
        (["--set", "conf=40"], "below 1"),
        (["--set", "teacher=resnet18"], "--pool"),
        (["--set", "size=wide"], "keeps its size"),
        (["--minutes", "0"], "above 0"),
        (["--init", "nowhere.onnx"], "float weights"),
        (["--device", "tpu"], "not a device"),
    ],
)
def test_bad_settings_are_refused(cli, tmp_path, coco, flags, message):
    (path := tmp_path / "labels.json").write_text(json.dumps(coco))
    run = cli("train", path, "-o", tmp_path / "out", *flags)
    assert run.code == 1
    assert message in run.err
    assert not (tmp_path / "out").exists()


def test_labelled_images_beside_the_splits_are_not_trained_on(tmp_path, write_lot):
    lot = write_lot(tmp_path, 0)
    lot.outlines.to_file(tmp_path / "cars.gpkg")
    tiles = tile_dataset(skytally.read_dataset(lot.scene, labels=tmp_path / "cars.gpkg"), 256, 0)
    images = [replace(image, split="" if n else "train") for n, image in enumerate(tiles.images)]
    with pytest.warns(DataWarning, match="in no split, and not trained on"):
        train(replace(tiles, images=tuple(images)), tmp_path / "out", settings=QUICK)
    trained = json.loads((tmp_path / "out/run.json").read_text())["data"]["train"]
    assert trained["labels"] == tiles.label_counts[0] < len(tiles.labels)
