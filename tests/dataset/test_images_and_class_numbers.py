"""Images that need help to be placed or found, and class numbers that could be misread."""

import json

import pytest
import shapely
from dataset.miniatures import UTM, draw, geotiff, grey, picture, text
from rasterio.crs import CRS

import skytally
from skytally.boxes import Detections
from skytally.datasets import Dataset, ImageInfo, load_image, map_classes, read_dataset
from skytally.datasets.formats.predictions import read_predictions
from skytally.errors import InputError

CAR = shapely.box(20, 20, 28, 24)


@pytest.mark.parametrize("crs", [None, 'LOCAL_CS["Old grid",UNIT["metre",1]]'])
def test_a_scenes_crs_can_be_stated(tmp_path, cli, crs):
    scene = geotiff(tmp_path / "in/a.tif", grey(64, 48), crs=crs)
    flags = "--labels", draw(tmp_path / "cars.gpkg", [CAR]), "-o", tmp_path / "out"
    assert "--scene-crs" in cli("dataset", "convert", scene, *flags).err
    assert cli("dataset", "convert", scene, *flags, "--scene-crs", UTM).code == 0
    dataset = read_dataset(tmp_path / "out")
    assert dataset.labels.xyxy[0] == pytest.approx([20, 20, 28, 24], abs=0.01)
    assert load_image(dataset.images[0]).rgb.shape == (48, 64, 3)
    flags = "--size", 32, "--count", 1, "--scene-crs", UTM, "-o", tmp_path / "chips"
    assert cli("dataset", "sample", scene, *flags).code == 0


def test_a_world_file_and_its_prj_place_a_labelled_image(tmp_path):
    image = picture(tmp_path / "a.jpg")
    text(tmp_path / "a.jgw", "0.5\n0\n0\n-0.5\n500000.25\n4999999.75\n")
    text(tmp_path / "a.prj", CRS.from_user_input(UTM).to_wkt())
    dataset = read_dataset(image, labels=draw(tmp_path / "cars.gpkg", [CAR]))
    assert dataset.labels.xyxy[0] == pytest.approx([20, 20, 28, 24], abs=0.01)


@pytest.mark.parametrize("is_text", [False, True])
@pytest.mark.parametrize(
    ("class_map", "ids", "expected"),
    [
        ("Car=car,Bus=large,Van=car", [0, 1, 2, 3], ["car", "large", "car"]),
        ("Car=car,Bus=large", [0, 1], ["car", "large"]),
        ("Van=vehicle", [0], ["vehicle"]),
        ("Bus=large,Car=car", [0, 1], None),
    ],
)
def test_ids_count_the_classes_before_a_map_or_after(tmp_path, is_text, class_map, ids, expected):
    images = [ImageInfo("a.png", 64, 48)]
    mapped = map_classes(
        Dataset(images, Detections.empty(("Car", "Bus", "Van", "Ship"))), class_map
    )
    if is_text:
        file = text(tmp_path / "a.txt", "".join(f"{n} .5 .5 .1 .1 .9\n" for n in ids))
    else:
        rows = [{"image_id": "a", "category_id": n, "bbox": [1, 1, 4, 4], "score": 1} for n in ids]
        file = text(tmp_path / "a.json", json.dumps(rows))

    def read():
        return read_predictions(file, images, mapped.categories, mapped_ids=mapped.mapped_ids)

    if expected:
        assert list(read().class_name) == expected
    else:
        with pytest.raises(InputError, match="'large' if .* after --class-map, and 'car'"):
            read()


@pytest.mark.parametrize(
    ("file", "form"), [("data.yaml", "names: [{}, {}]"), ("classes.txt", "{}\n{}")]
)
def test_yolo_exports_in_one_folder_must_number_their_classes_alike(tmp_path, file, form):
    for export in "ab":
        picture(tmp_path / f"{export}/images/{export}.png")
        text(tmp_path / f"{export}/labels/{export}.txt", "0 .5 .5 .1 .1")
        text(tmp_path / export / file, form.format("car", "bus"))
    assert list(read_dataset(tmp_path).labels.class_name) == ["car", "car"]
    text(tmp_path / "b" / file, form.format("bus", "car"))
    with pytest.raises(InputError, match="Class 0 is .* one dataset at a time"):
        read_dataset(tmp_path)


def test_coco_exports_in_one_folder_each_find_their_own_images(tmp_path):
    content = {
        "images": [{"id": 1, "file_name": "lot.png", "width": 64, "height": 48}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [1, 1, 4, 4]}],
        "categories": [{"id": 1, "name": "car"}],
    }
    files = [picture(tmp_path / f"labels/{export}/images/default/lot.png") for export in "ab"]
    for file in files:
        text(file.parents[2] / "annotations/instances_default.json", json.dumps(content))
    assert [image.path for image in read_dataset(tmp_path).images] == files
    alone = text(tmp_path / "labels/a/result.json", json.dumps(content))
    assert read_dataset(alone).images[0].path == files[0]


def test_a_class_map_scores_what_a_model_of_the_old_classes_saved(tmp_path):
    picture(tmp_path / "set/images/a.png")
    text(tmp_path / "set/labels/a.txt", "0 .2 .2 .1 .1\n1 .5 .5 .1 .1\n2 .8 .8 .1 .1")
    text(tmp_path / "set/classes.txt", "bus\nship\ncar")
    saved = text(tmp_path / "a.txt", "0 .2 .2 .1 .1 .9\n1 .5 .5 .1 .1 .9\n2 .8 .8 .1 .1 .9")
    scores = skytally.evaluate_boxes(tmp_path / "set", saved, class_map="car=car,bus=large")
    assert scores.summary["f1"][0] == 1
