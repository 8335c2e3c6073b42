"""Exports of labelling tools. Each holds the same turned boxes, which shapely draws."""

import json
import math
from urllib.parse import quote

import numpy as np
import pytest
import shapely
from dataset.miniatures import bndbox, draw, drops, geotiff, grey, listed, picture, text, voc
from shapely.affinity import rotate

from skytally import convert_dataset, evaluate_boxes, read_dataset
from skytally.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::skytally.errors.DataWarning")

WIDTH, HEIGHT = 200, 100
_rng = np.random.default_rng(0)
BOXES = [
    ("truck" if n % 3 else "car", 20 + 25 * n, 30 + 7 * n, 16, 6, degrees)
    for n, degrees in enumerate([0, 90, *_rng.uniform(0, 360, 5).tolist()])
]
"""Each class, centre, width, height and clockwise angle."""


def level(x, y, w, h):
    return x - w / 2, y - h / 2, x + w / 2, y + h / 2


def corners(x, y, w, h, degrees):
    left, top, right, bottom = level(x, y, w, h)
    ring = shapely.Polygon([(left, top), (right, top), (right, bottom), (left, bottom)])
    return shapely.get_coordinates(rotate(ring, degrees, (x, y)))[:4].tolist()


def coco(path, annotations, file_name="lot.png", categories=None):
    image = {"id": 1, "file_name": file_name, "width": WIDTH, "height": HEIGHT}
    categories = categories or [{"id": 1, "name": "car"}, {"id": 2, "name": "truck"}]
    rows = [{"image_id": 1, "category_id": 1 + (n == "truck"), **row} for n, row in annotations]
    content = {"categories": categories, "images": [image], "annotations": rows}
    return text(path, json.dumps(content))


def cvat_coco(root):
    rows = [
        (name, {"bbox": [x - w / 2, y - h / 2, w, h], "attributes": {"rotation": degrees}})
        for name, x, y, w, h, degrees in BOXES
    ]
    coco(root / "annotations/instances_my_lots.json", rows)
    return root / "images/my_lots/lot.png"


def cvat_file(shapes, name="lot.png", more=""):
    meta = "<meta><job><labels><label><name>car</name></label></labels></job></meta>"
    image = f'<image name="{name}" width="{WIDTH}" height="{HEIGHT}" {more}>{shapes}</image>'
    return f"<annotations><version>1.1</version>{meta}{image}</annotations>"


def cvat_xml(root):
    box = '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}" rotation="{}"/>'
    shapes = "".join(box.format(name, *level(*rest), angle) for name, *rest, angle in BOXES)
    text(root / "annotations.xml", cvat_file(f'{shapes}<tag label="sunny"/>'))
    return root / "images/lot.png"


def save_voc(root, objects):
    text(root / "Annotations/lot.xml", voc("".join(objects), (WIDTH, HEIGHT)))
    return root / "JPEGImages/lot.png"


def cvat_voc(root):
    end = "<attributes><attribute><name>rotation</name><value>{}</value></attribute></attributes>"
    return save_voc(
        root,
        (
            bndbox(name, *level(*rest)).replace("</object>", end.format(angle) + "</object>")
            for name, *rest, angle in BOXES
        ),
    )


def rolabelimg(root):
    box = "<cx>{}</cx><cy>{}</cy><w>{}</w><h>{}</h><angle>{}</angle>"
    item = f"<object><type>robndbox</type><name>{{}}</name><robndbox>{box}</robndbox></object>"
    return save_voc(root, (item.format(*rest, math.radians(angle)) for *rest, angle in BOXES))


def roboflow_voc(root):
    def item(name, *box):
        ring = enumerate([*corners(*box), corners(*box)[0]], 1)
        points = "".join(f"<x{n}>{x}</x{n}><y{n}>{y}</y{n}>" for n, (x, y) in ring)
        return bndbox(name, 1, 1, 9, 9).replace("</obj", f"<polygon>{points}</polygon></obj")

    return save_voc(root, (item(*box) for box in BOXES))


def roboflow_yolo(root):
    rings = [np.divide([*corners(*b[1:]), corners(*b[1:])[0]], [WIDTH, HEIGHT]) for b in BOXES]
    lines = [
        " ".join(map(str, [int(box[0] == "truck"), *ring.ravel()]))
        for box, ring in zip(BOXES, rings, strict=True)
    ]
    text(root / "train/labels/lot.txt", "\n".join(lines))
    text(root / "data.yaml", "train: ../train/images\nnames: [car, truck]")
    return root / "train/images/lot.png"


def roboflow_coco(root):
    categories = [{"id": 0, "name": "lots", "supercategory": "none"}]
    categories += [{"id": n, "name": c, "supercategory": "lots"} for n, c in enumerate(KINDS, 1)]
    rows = [(name, {"segmentation": [np.ravel(corners(*box)).tolist()]}) for name, *box in BOXES]
    coco(root / "train/_annotations.coco.json", rows, categories=categories)
    return root / "train/lot.png"


KINDS = "car", "truck"
SIZE = {"original_width": WIDTH, "original_height": HEIGHT}


def region(name, x, y, w, h, degrees):
    left, top = corners(x, y, w, h, degrees)[0]
    shares = np.divide([left, top, w, h], [WIDTH, HEIGHT] * 2) * 100
    place = dict(zip(("x", "y", "width", "height"), shares.tolist(), strict=True))
    return {**place, "rotation": degrees, "rectanglelabels": [name]}


def task(address, *annotations):
    return {"id": 1, "annotations": list(annotations), "data": {"note": "a", "image": address}}


def annotation(values, **marks):
    results = [{"id": f"r{n}", **SIZE, "value": value} for n, value in enumerate(values)]
    return {"result": results, "was_cancelled": False, **marks}


def label_studio(root):
    tasks = [task("/data/upload/1/ab12cd34-lot.png", annotation(region(*b) for b in BOXES))]
    text(root / "project-1.json", json.dumps(tasks))
    return root / "lot.png"


def label_studio_min(root):
    address = "/data/local-files/?d=" + quote("my lots/lot.png")
    rows = [{"image": address, "id": 1, "label": [region(*box) | SIZE for box in BOXES]}]
    text(root / "project-1.json", json.dumps(rows))
    return root / "pictures/lot.png"


def labelme_file(path, shapes, image="..\\images\\lot.png"):
    rows = [{"label": name, "points": xy, "shape_type": kind} for name, kind, xy in shapes]
    size = {"imageHeight": HEIGHT, "imageWidth": WIDTH}
    return text(path, json.dumps({"version": "6", "shapes": rows, "imagePath": image, **size}))


def labelme(root):
    shapes = [(name, "oriented_rectangle", corners(*box)) for name, *box in BOXES]
    labelme_file(root / "labels/lot.json", shapes)
    return root / "images/lot.png"


TOOLS = [
    *(cvat_coco, cvat_xml, cvat_voc, rolabelimg, roboflow_voc, roboflow_yolo, roboflow_coco),
    *(label_studio, label_studio_min, labelme),
]


@pytest.mark.parametrize("export", TOOLS)
def test_no_angle_class_or_image_is_lost(tmp_path, export):
    image = picture(export(tmp_path / "set"), WIDTH, HEIGHT)
    dataset = read_dataset(tmp_path / "set")
    assert ([i.path for i in dataset.images], dataset.dropped) == ([image], ())
    assert dataset.classes == KINDS
    convert_dataset(dataset, tmp_path / "out")
    for each in (dataset, read_dataset(tmp_path / "out")):
        assert each.labels.class_name.tolist() == [box[0] for box in BOXES]
        drawn = shapely.polygons([corners(*box[1:]) for box in BOXES])
        assert shapely.hausdorff_distance(each.labels.polygons(), drawn).max() < 1e-3
        assert each.horizontal().labels.xyxy == pytest.approx(shapely.bounds(drawn), abs=1e-3)


def test_cvats_boxes_score_perfectly_against_their_corners_and_themselves(tmp_path):
    cvat_coco(tmp_path / "set")
    rows = [
        {"image_id": 1, "category_id": 1 + (name == "truck"), "poly": sum(corners(*box), [])}  # noqa: RUF017
        for name, *box in BOXES
    ]
    for found in (text(tmp_path / "r.json", json.dumps(rows)), *tmp_path.glob("set/*/*.json")):
        scores = evaluate_boxes(tmp_path / "set", found, iou=0.99, match="oriented")
        assert scores.to_dict()["f1"] == 1


def test_an_angle_of_unknown_meaning_is_named(tmp_path):
    file = coco(tmp_path / "c.json", [("car", {"bbox": [1, 1, 9, 4], "angle": 0.5})])
    assert [(drop.what, drop.example) for drop in read_dataset(file).dropped] == [
        ("fields", "angle")
    ]
    with pytest.raises(InputError, match="`angle` of unknown meaning"):
        evaluate_boxes(file, file)


@pytest.mark.parametrize("export", [cvat_xml, label_studio, labelme])
def test_an_image_of_another_size_is_not_taken_for_the_labelled_one(tmp_path, export):
    picture(export(tmp_path), 100, 100)
    with pytest.raises(InputError, match="100 × 100 px, but its labels are for 200 × 100"):
        read_dataset(tmp_path)


BOX = [("car", {"bbox": [1, 1, 9, 4]})]


@pytest.mark.parametrize(
    "name",
    [
        "images/1/ab12cd34-lot.jpg",
        "../../media/upload/1/ab12cd34-lot.jpg",
        "C:\\1\\AB12CD34-lot.jpg",
    ],
)
@pytest.mark.parametrize("file", ["ab12cd34-lot.jpg", "lot.jpg"])
def test_an_image_is_found_although_its_folder_is_gone(tmp_path, name, file):
    image, labels = tmp_path / "images" / file, coco(tmp_path / "result.json", BOX, name)
    picture(image, WIDTH, HEIGHT)
    assert read_dataset(tmp_path).images[0].path == read_dataset(labels).images[0].path == image
    picture(image, 64, 48)
    with pytest.raises(InputError, match="Use the image that was labelled"):
        read_dataset(tmp_path)


def test_namesakes_are_told_apart_by_their_folders_or_are_absent(tmp_path):
    names = ["x/2018/lot.png", "x/2020/lot.png", "a/one.png", "b/one.png", "c/two.png"]
    for file in ("2018/lot.png", "2020/lot.png", "one.png", "d/two.png", "e/two.png"):
        picture(tmp_path / "images" / file)
    images = [{"id": n, "file_name": f, "width": 64, "height": 48} for n, f in enumerate(names)]
    text(tmp_path / "c.json", json.dumps({"images": images, "annotations": []}))
    for given in (None, tmp_path / "images"):
        found = read_dataset(tmp_path, images=given).images
        assert [i.path and i.path.parent.name for i in found] == ["2018", "2020", None, None, None]


def test_every_shape_of_labelme(tmp_path):
    diamond = [[50, 40], [54, 44], [58, 48], [55, 51], [47, 43]]
    shapes = [
        ("a", "rectangle", [[30, 20], [10, 12]]),
        ("b", "circle", [[50, 50], [53, 54]]),
        ("c", "point", [[80, 80]]),
        ("d", "line", [[100, 50], [110, 50]]),
        ("e", "polygon", diamond),
        ("f", "cuboid", diamond),
    ]
    dataset = read_dataset(labelme_file(tmp_path / "lot.json", shapes), gsd_m=0.5)
    assert [box for _, _, box in listed(dataset)] == [
        [10, 12, 30, 20],
        [45, 45, 55, 55],
        [76.5, 76.5, 83.5, 83.5],
        [100, 47.9, 110, 52.1],
        [47, 40, 58, 51],
    ]
    assert dataset.labels.area[4] == pytest.approx(48)
    assert dataset.labels.columns["point_only"].tolist() == [False, False, True, False, False]
    assert drops(dataset) == {("labels", "an unreadable cuboid"): 1}


def test_cvats_other_shapes_and_subsets(tmp_path):
    shapes = (
        '<ellipse label="a" cx="50" cy="50" rx="8" ry="3" rotation="90"/>'
        '<mask label="b" left="1" top="2" width="9" height="4" rle="0, 36"/>'
        '<points label="c" points="80,80;90,80"/><skeleton label="d"/>'
    )
    text(tmp_path / "annotations.xml", cvat_file(shapes, more='subset="Validation"'))
    for subset in ("Train", "Validation"):
        image = picture(tmp_path / f"images/{subset}/lot.png", WIDTH, HEIGHT)
    dataset = read_dataset(tmp_path / "annotations.xml")
    assert [(i.path, i.split) for i in dataset.images] == [(image, "val")]
    assert [box for _, _, box in listed(dataset)[:2]] == [[47, 42, 53, 58], [1, 2, 10, 6]]
    assert dataset.labels.centres[2:] == pytest.approx(np.array([[80, 80], [90, 80]]))
    assert drops(dataset) == {("labels", "an unreadable skeleton"): 1}
    with pytest.raises(InputError, match="CVAT for images"):
        read_dataset(text(tmp_path / "v.xml", "<annotations><track/></annotations>"))


def test_label_studio_takes_one_annotation_and_no_unfinished_task_as_background(tmp_path):
    car, truck = region("car", 50, 50, 16, 6, 0), region("truck", 90, 50, 16, 6, 0)
    apart = annotation([{key: car[key] for key in ("x", "y", "width", "height")}])
    apart["result"].append(
        {"id": "r0", "value": {**apart["result"][0]["value"], "labels": ["van"]}}
    )
    tasks = [
        task("a.png", annotation([car], ground_truth=True), annotation([truck], updated_at="9")),
        task("https://bob:secret@example.org/x/b.png?sig=secret", apart),
        task("s3://bucket/y/b.png", annotation([{"x": 25, "y": 50, "keypointlabels": ["car"]}])),
        task("empty.png", annotation([])),
        task("skipped.png", annotation([], was_cancelled=True)),
        task("waiting.png"),
        task("brushed.png", annotation([{"rle": [1], "brushlabels": ["car"]}])),
    ]
    picture(tmp_path / "empty.png")
    dataset = read_dataset(text(tmp_path / "export.json", json.dumps(tasks)))
    names = ["a.png", "example.org/x/b.png", "bucket/y/b.png", "empty.png"]
    assert [image.name for image in dataset.images] == names
    assert dataset.labels.class_name.tolist() == ["car", "van", "car"]
    assert dataset.labels.centres == pytest.approx(np.full((3, 2), 50))
    assert drops(dataset) == {
        ("files", "another annotation of its image was read"): 1,
        ("images", "its task was skipped, or is not annotated"): 2,
        ("labels", "an unreadable region"): 1,
        ("images", "no line of its label file is readable"): 1,
    }


def test_label_studios_ellipses_and_polygons(tmp_path):
    ellipse = {"x": 25, "y": 50, "radiusX": 4, "radiusY": 3, "rotation": 90, "ellipselabels": ["a"]}
    polygon = {"points": [[5, 10], [10, 10], [10, 14], [5, 14]], "polygonlabels": ["b"]}
    tasks = [task("lot.png", annotation([ellipse, polygon]))]
    dataset = read_dataset(text(tmp_path / "export.json", json.dumps(tasks)))
    assert [row[1:] for row in listed(dataset)] == [
        ("a", [47, 42, 53, 58]),
        ("b", [10, 10, 20, 14]),
    ]


def test_arcgis_chips_get_their_class_names(tmp_path):
    classes = [{"Value": 1, "Name": "truck"}, {"Value": 2, "Name": "car"}]
    text(tmp_path / "esri_model_definition.emd", json.dumps({"Classes": classes}))
    geotiff(tmp_path / "images/000.tif", grey(64, 48))
    text(tmp_path / "labels/000.txt", "2 0 0 0 1 1 9 5 0 0 0 0 0 0 0")
    with pytest.raises(InputError, match="as PASCAL VOC"):
        read_dataset(tmp_path)
    (tmp_path / "labels/000.txt").unlink()
    text(tmp_path / "labels/000.xml", voc(bndbox("2", 1, 1, 9, 5)))
    assert listed(read_dataset(tmp_path)) == [("000.tif", "car", [1, 1, 9, 5])]


def test_the_class_field_of_arcgis_and_any_other(tmp_path, cli):
    scene = geotiff(tmp_path / "scene.tif", grey(200, 100))
    shapes, kinds = [shapely.box(n, 0, n + 9, 4) for n in (0, 20, 40, 60)], ["car"] * 3 + ["truck"]
    arc = draw(tmp_path / "arc.shp", shapes, Classvalue=[2, 2, 2, 1], Classname=kinds)
    assert read_dataset(scene, labels=arc).labels.class_name.tolist() == kinds
    own = draw(tmp_path / "own.gpkg", shapes, Body=kinds)
    command = "dataset", "convert", scene, "--labels", own, "--json", "-o"
    assert "--class-field (first: body)" in cli(*command, tmp_path / "a").err
    written = json.loads(cli(*command, tmp_path / "b", "--class-field", "BODY").out)
    assert written["splits"]["unsplit"]["labels"] == {"car": 3, "truck": 1}
    assert "It has: body" in cli(*command, tmp_path / "c", "--class-field", "type").err
    found = draw(tmp_path / "found.shp", shapes, Class=kinds, Confidence=[99.5, 80, 30, 70])
    assert evaluate_boxes(arc, found, conf=0.5).to_dict()["recall"] == 0.75


def test_the_shared_cases(shared, tmp_path):
    cases = shared / "cases/labels"
    assert evaluate_boxes(cases / "cvat", cases / "cvat_perfect.json").to_dict()["f1"] == 1
    every, cars = (
        evaluate_boxes(cases / "yolo", cases / f"yolo_save_json{end}.json").to_dict()
        for end in ("", "_cars")
    )
    assert (every["map50"], cars["precision"], cars["true_positives"]) == (1, 1, 108)
    arcgis = read_dataset(cases.parent / "demo/synthetic.tif", labels=cases / "arcgis/arc.shp")
    assert arcgis.summary() == [["split", "images", "car", "truck"], ["unsplit", 1, 176, 20]]
    studio = read_dataset(cases / "label_studio")
    assert (bool(studio.images[0].path), len(studio.labels)) == (True, 196)
    split = convert_dataset(cases / "copies", tmp_path, "yolo", split="80/10/10")
    assert len({(image.name.partition("_")[0], image.split) for image in split.images}) == 20
