"""Label files as people save them."""

import json

import cv2
import numpy as np
import pytest

from skytally import convert_dataset, read_dataset
from skytally.errors import DataWarning, InputError

LINES = {
    "vme": ("annotations_OBB", "10.5 10 30.5 10 30.5 20 10.5 20 0"),
    "dota": ("labelTxt", "10.5 10 30.5 10 30.5 20 10.5 20 small-vehicle 0"),
    "yolo": ("labels", "0 0.205 0.15 0.2 0.1"),
}
WAYS = {
    "decimal commas": lambda line: line.replace(".", ","),
    "semicolons": lambda line: line.replace(".", ",").replace(" ", ";"),
    "commas": lambda line: line.replace(" ", ","),
    "commas and spaces": lambda line: line.replace(" ", ", "),
    "a title and headings": lambda line: f"Survey of 2020\r\n\r\nx1 y1 x2 y2 class\r\n{line}",
    "whole numbers as floats": lambda line: line.replace("vehicle 0", "vehicle 0.0"),
}


def dataset(folder, kind, *texts):
    for name in ("images", LINES[kind][0]):
        (folder / name).mkdir()
    for number, text in enumerate(texts):
        cv2.imwrite(folder / f"images/{number}.png", np.zeros((100, 100, 3), np.uint8))
        (folder / LINES[kind][0] / f"{number}.txt").write_text(text)
    return folder


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("kind", LINES)
def test_lines_give_the_clean_files_box(tmp_path, kind, way):
    found = read_dataset(dataset(tmp_path, kind, WAYS[way](LINES[kind][1])))
    assert found.format == kind
    np.testing.assert_allclose(found.labels.xyxy, [[10.5, 10, 30.5, 20]])
    assert " " not in found.labels.class_name[0]


@pytest.mark.parametrize("kind", LINES)
def test_an_image_whose_labels_are_all_unreadable_is_not_background(tmp_path, kind):
    with pytest.warns(DataWarning, match="no line of its label file is readable"):
        found = read_dataset(dataset(tmp_path, kind, LINES[kind][1], "1|2|3", ""), kind)
    assert [image.stem for image in found.images] == ["0", "2"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("Classes.TXT", "car\n\ntruck\n"),
        ("classes.txt", "Class names\ncar\ntruck"),
        ("classes.txt", "object\ntruck"),
        ("classes.txt", "classic car\ntruck"),
        ("data.yaml", "Names: [car, truck]"),
    ],
)
def test_class_lists(tmp_path, name, text):
    (dataset(tmp_path, "yolo", "1 0.5 0.5 0.1 0.1") / name).write_text(text)
    assert list(read_dataset(tmp_path).labels.class_name) == ["truck"]


def test_a_class_list_in_another_encoding_is_named(tmp_path):
    (dataset(tmp_path, "yolo", "0 0.5 0.5 0.1 0.1") / "classes.txt").write_text("camión", "cp1252")
    with pytest.raises(InputError, match="not in UTF-8"):
        read_dataset(tmp_path)


def test_dotas_pixel_size_with_a_decimal_comma(tmp_path):
    assert (
        read_dataset(dataset(tmp_path, "dota", "gsd:0,4\n" + LINES["dota"][1])).images[0].gsd_m
        == 0.4
    )


def coco(folder):
    images = [{"id": n, "file_name": f"{n}.png", "width": 100, "height": 100} for n in (0, 1)]
    label = {"image_id": 0, "category_id": 1, "bbox": [1, "2", 3, 4.0], "area": float("nan")}
    content = {"images": images, "annotations": [label], "categories": [{"id": 1, "name": "car"}]}
    (folder / "Images").mkdir()
    cv2.imwrite(folder / "Images/0.PNG", np.zeros((100, 100, 3), np.uint8))
    (folder / "a.json").write_text(json.dumps(content))
    return folder / "a.json"


def test_coco_finds_images_in_any_letter_case_and_can_skip_the_absent(tmp_path):
    written = convert_dataset(coco(tmp_path), tmp_path / "out", skip_missing=True)
    assert [image.stem for image in written.images] == ["0"]
    assert written.labels.xyxy.tolist() == [[1, 2, 4, 6]]


def test_vme_splits_in_any_letter_case(tmp_path):
    folder = dataset(tmp_path, "vme", *[LINES["vme"][1]] * 2)
    (folder / "annotations_HBB").mkdir()
    for number, name in enumerate(("Train.json", "Test (1).json")):
        listed = {"images": [{"id": 1, "file_name": f"{number}.png"}], "annotations": []}
        (folder / "annotations_HBB" / name).write_text(json.dumps(listed))
    assert [image.split for image in read_dataset(folder).images] == ["train", "test"]


@pytest.mark.parametrize("box", ["", "1,2,30,40", [[1, 2, 3, 4]], [1, 2, "", 4]])
def test_one_bad_box_and_other_json_cost_a_coco_dataset_nothing_else(tmp_path, box):
    content = json.loads((path := coco(tmp_path)).read_text())
    content["annotations"][0].update(area="", iscrowd="false")
    content["annotations"].append({"image_id": 0, "category_id": 1, "bbox": box})
    path.write_text(json.dumps(content))
    (tmp_path / "about.json").write_text('{"annotations": "CC-BY"}')
    with pytest.warns(DataWarning, match="no usable coordinates"):
        labels = read_dataset(tmp_path).labels
    assert (labels.xyxy.tolist(), labels.columns["ignore"].any()) == ([[1, 2, 4, 6]], False)


@pytest.mark.parametrize(("value", "is_set"), [(2, True), ("1", True), (True, True), (-1, False)])
def test_a_coco_flag_is_set_by_any_number_above_zero(tmp_path, value, is_set):
    content = json.loads((path := coco(tmp_path)).read_text())
    content["annotations"][0]["difficult"] = value
    path.write_text(json.dumps(content))
    assert read_dataset(path).labels.columns["difficult"].tolist() == [is_set]
