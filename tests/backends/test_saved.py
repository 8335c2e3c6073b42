import json

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import skytally
from skytally.boxes import Detections
from skytally.datasets import ImageInfo
from skytally.datasets.formats.predictions import read_predictions
from skytally.errors import InputError
from skytally.results.vehicles import write_detections

PICTURES = [ImageInfo("a.png", 200, 100, id=0), ImageInfo("b.v2.tif", 400, 400, id=7)]
CLASSES = {1: "car", 3: "ship"}
ROWS = [
    {"image_id": 7, "category_id": 1, "bbox": [40, 80, 20, 10], "score": 0.9},
    {"image_id": 0, "category_id": 3, "bbox": [10, 10, 20, 10], "score": 0.8},
    {"image_id": 0, "category_id": 1, "bbox": [50, 20, 20, 10], "score": 0.7},
    {"image_id": 0, "category_id": 1, "bbox": [90, 20, 20, 10], "score": 0.1},
]


def detect(folder, names, model, **options):
    for name in names:
        cv2.imwrite(str(folder / name), np.full((400, 400, 3), 90, np.uint8))
    scenes = [folder / name for name in names]
    return skytally.detect(scenes, model=model, gsd_m=0.3, **options).detections


def write_json(path, content):
    path.write_text(json.dumps(content))
    return path


@pytest.fixture
def index(tmp_path):
    images = [{"id": picture.id, "file_name": f"val/{picture.name}"} for picture in PICTURES]
    categories = [{"id": key, "name": name} for key, name in CLASSES.items()]
    return write_json(tmp_path / "truth.json", {"images": images, "categories": categories})


def test_coco_results_keep_their_order(tmp_path):
    found = read_predictions(write_json(tmp_path / "r.json", ROWS), PICTURES, CLASSES)
    assert found.columns["image"].tolist() == ["b.v2.tif", "a.png", "a.png", "a.png"]
    assert found.class_name.tolist() == ["car", "ship", "car", "car"]
    assert found.xyxy[0].tolist() == [40, 80, 60, 90]
    assert len(read_predictions(write_json(tmp_path / "r.json", []), PICTURES, CLASSES)) == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image_id": 9}, "image 9"),
        ({"category_id": 0}, "category id 0"),
        ({"score": 90}, "score"),
        ({"bbox": [1, 2, 3]}, "bbox"),
        ({"bbox": None}, "not a file of COCO"),
    ],
)
def test_bad_coco_results_are_refused(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        read_predictions(write_json(tmp_path / "r.json", [ROWS[0] | change]), PICTURES, CLASSES)


def test_coco_results_stand_in_for_a_model(tmp_path, index):
    results = write_json(tmp_path / "r.json", ROWS)
    found = detect(tmp_path, ["a.png", "b.v2.tif"], f"{results},{index}")
    assert found.xyxy.tolist() == [[50, 20, 70, 30], [40, 80, 60, 90]]
    with pytest.raises(InputError, match="does not list the scene c"):
        detect(tmp_path, ["a.png", "c.png"], f"{results},{index}")
    with pytest.raises(InputError, match=r"ANNOTATIONS.json"):
        detect(tmp_path, ["a.png"], results, classes="1")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yolo_text_as_people_save_it(tmp_path, encoding):
    (tmp_path / "A.TXT").write_bytes("\r\n0\t0.3  0.25 0.1 0.1 0.7 \r\n\r\n".encode(encoding))
    (tmp_path / "b.v2.txt").write_bytes("1 0.1 0 0.2 0.1 0.1 0.2 0 0.1 0.5".encode(encoding))
    (tmp_path / "classes.txt").write_bytes("car\r\nbus\r\n".encode(encoding))
    found = read_predictions(tmp_path, PICTURES)
    np.testing.assert_allclose(found.xyxy, [[50, 20, 70, 30], [0, 0, 80, 80]])
    assert (found.class_name.tolist(), found.score.tolist()) == (["car", "bus"], [0.7, 0.5])
    np.testing.assert_allclose(detect(tmp_path, ["b.v2.tif"], tmp_path).area, 3200)


@given(st.lists(st.tuples(*[st.floats(0.01, 1)] * 5), max_size=20))
def test_yolo_and_coco_agree(tmp_path_factory, rows):
    folder = tmp_path_factory.mktemp("saved")
    (folder / "a.txt").write_text("\n".join(" ".join(map(str, [0, *row])) for row in rows))
    results = [
        {"image_id": "a", "category_id": 1, "score": score}
        | {"bbox": [200 * (x - w / 2), 100 * (y - h / 2), 200 * w, 100 * h]}
        for x, y, w, h, score in rows
    ]
    coco = read_predictions(write_json(folder / "r.json", results), PICTURES)
    np.testing.assert_allclose(read_predictions(folder, PICTURES).corners, coco.corners, atol=1e-9)


def test_a_vector_file_gives_each_scene_its_own(tmp_path):
    boxes = Detections.from_xyxy([[0, 0, 4, 2], [9, 0, 13, 2]], [0.9, 0.8])
    write_detections(boxes.with_columns(scene=np.array(["a", "b"], object)), tmp_path / "v.gpkg")
    assert detect(tmp_path, ["b.png"], tmp_path / "v.gpkg").xyxy.tolist() == [[9, 0, 13, 2]]
