"""COCO results as Ultralytics saves them, and as skytally does."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest

from skytally import convert_dataset, evaluate_boxes
from skytally.boxes import Detections
from skytally.datasets import ImageInfo
from skytally.datasets.formats.predictions import read_predictions
from skytally.errors import InputError
from skytally.files.coco_results import write_coco_results

from .red_models import GREEN, RED, crowd, picture, write_checkpoint

SPOTS = {"001": crowd(2, RED), "002": crowd(1, RED, 36) + crowd(2, GREEN), "lot": crowd(1, RED, 36)}


@pytest.fixture
def yolo(tmp_path):
    for folder in ("images/val", "labels/val"):
        (tmp_path / "set" / folder).mkdir(parents=True)
    for stem, spots in SPOTS.items():
        cv2.imwrite(tmp_path / f"set/images/val/{stem}.png", picture(spots, 64, 64)[..., ::-1])
        lines = [f"{int(colour == GREEN)} {x / 64} {y / 64} .25 .25" for x, y, colour in spots]
        (tmp_path / f"set/labels/val/{stem}.txt").write_text("\n".join(lines))
    (tmp_path / "set/data.yaml").write_text("train: images/val\nval: images/val\nnames: [car, bus]")
    return tmp_path / "set"


def save(path, rows):
    path.write_text(json.dumps(rows))
    return path


def test_what_ultralytics_really_saves(yolo, tmp_path, monkeypatch):
    checkpoint = write_checkpoint(tmp_path / "model.pt", ("car", "bus"))
    from ultralytics import YOLO

    monkeypatch.setattr("ultralytics.data.utils.check_font", lambda *_: None)  # it downloads one
    settings = {"imgsz": 64, "conf": 0.5, "plots": False, "workers": 0, "project": tmp_path}
    saved = {"save_json": True, "save_txt": True, "save_conf": True}
    run = Path(YOLO(checkpoint).val(data=yolo / "data.yaml", **settings, **saved).save_dir)
    rows = json.loads((run / "predictions.json").read_text())
    cars = save(tmp_path / "cars.json", [row for row in rows if row["category_id"] == 1])
    # With ids of its own, which are not those that Ultralytics makes of 001.png and 002.png.
    convert_dataset(yolo, coco := tmp_path / "truth.json")
    content = json.loads(coco.read_text())
    for entry in (*content["images"], *content["annotations"]):
        key = "image_id" if "image_id" in entry else "id"
        entry[key] = 4 - entry[key]
    for truth in (yolo, save(coco, content)):
        for found, hits in ((run / "predictions.json", 6), (run, 6), (cars, 4)):
            scores = evaluate_boxes(truth, found).to_dict()
            assert (scores["true_positives"], scores["false_positives"]) == (hits, 0)


def test_results_that_do_not_say_where_their_ids_start(yolo, tmp_path):
    def hits(*ids, **more):
        boxes = {"001": [4, 4, 16, 16], "002": [4, 4, 16, 16]}  # a car and a bus
        rows = [
            {"image_id": stem, "category_id": number, "bbox": box, "score": 0.9, **more}
            for (stem, box), number in zip(boxes.items(), ids, strict=False)
        ]
        return evaluate_boxes(yolo, save(tmp_path / "r.json", rows)).to_dict()["true_positives"]

    assert (hits(0, 1), hits(1, 2), hits(0), hits(1, category_name="Car")) == (2, 2, 1, 1)
    with pytest.raises(InputError, match="'bus' if ids start at 0, and 'car' if at 1"):
        hits(1)


FOUND = Detections.from_xywhr(
    [[12, 12, 16, 16, 0], [36, 12, 16, 16, 0], [40, 50, 12, 5, 0.5]],
    [0.9, 0.8, 0.1],
    [1, 1, 0],
    ("bus", "car"),
)


def test_written_results_keep_outlines_classes_and_scenes(tmp_path):
    write_coco_results({"none": FOUND[:0], "001": FOUND, "b.v2": FOUND[2:]}, tmp_path / "r.json")
    images = [ImageInfo(name, 64, 64, id=n) for n, name in enumerate(["b.v2.tif", "001.png"])]
    found = read_predictions(tmp_path / "r.json", images, {1: "ship", 2: "plane"})
    assert found.columns["image"].tolist() == ["001.png"] * 3 + ["b.v2.tif"]
    assert found.class_name.tolist() == ["car", "car", "bus", "bus"]
    np.testing.assert_allclose(found.corners, FOUND.corners[[0, 1, 2, 2]], atol=1e-3)
    write_coco_results({"none": FOUND[:0]}, tmp_path / "r.json")
    assert json.loads((tmp_path / "r.json").read_text()) == []


def test_pycocotools_scores_results_that_take_the_annotations_ids(yolo, tmp_path):
    coco, scoring = (pytest.importorskip(f"pycocotools.{name}") for name in ("coco", "cocoeval"))
    convert_dataset(yolo, truth := tmp_path / "truth.json")
    write_coco_results({"001": FOUND}, results := tmp_path / "r.json", truth)
    labels = coco.COCO(truth)
    run = scoring.COCOeval(labels, labels.loadRes(str(results)), "bbox")
    run.params.imgIds = [1]
    for step in (run.evaluate, run.accumulate, run.summarize):
        step()
    assert run.stats[0] == pytest.approx(1)
    assert evaluate_boxes(truth, results).to_dict()["true_positives"] == 2
    with pytest.raises(InputError, match="does not list the scene other"):
        write_coco_results({"other": FOUND}, results, truth)
    with pytest.raises(InputError, match="no category 'van'"):
        write_coco_results(
            {"001": Detections.from_xyxy([0, 0, 9, 4], classes=["van"])}, results, truth
        )
