"""`evaluate boxes` on files."""

import json
import subprocess
import sys
import zipfile

import cv2
import geopandas as gpd
import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine
from evaluation.coco_oracle import disturbed, expected, pycocotools

from skytally.api.evaluate_boxes import evaluate_boxes
from skytally.boxes import Detections
from skytally.errors import InputError
from skytally.evaluation.predictions import name_models
from skytally.files.vehicles import read_detections
from skytally.results.vehicles import to_geodataframe, write_detections

UTM = "EPSG:32633"
ON_MAP = Affine(0.5, 0, 400_000, 0, -0.5, 5_000_000)
CARS = [[10 + 20 * (n % 20), 10 + 12 * (n // 20), 9, 4] for n in range(250)]


def coco(boxes=CARS):
    """With ids from 0, an empty image, and no `info`, `segmentation`, `area` or `iscrowd`."""
    images = [
        {"id": n, "file_name": f"{name}.png", "width": 512, "height": 256}
        for n, name in enumerate("ab")
    ]
    labels = [
        {"id": n, "image_id": 0, "category_id": 0, "bbox": box} for n, box in enumerate(boxes)
    ]
    return {"images": images, "annotations": labels, "categories": [{"id": 0, "name": "car"}]}


def results(boxes, image=0):
    return [{"image_id": image, "category_id": 0, "bbox": box, "score": 0.9} for box in boxes]


def in_pixels(boxes):
    xywh = np.array(boxes, float)
    return Detections.from_xyxy(
        np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]]), classes=["car"]
    )


def on_map(boxes):
    return in_pixels(boxes).transformed(ON_MAP, UTM)


def yolo(boxes, score=""):
    return "".join(
        f"0 {(x + w / 2) / 512} {(y + h / 2) / 256} {w / 512} {h / 256} {score}\n"
        for x, y, w, h in boxes
    )


def scene(path):
    profile = {"width": 512, "height": 256, "count": 3, "dtype": "uint8"}
    with rasterio.open(path, "w", crs=UTM, transform=ON_MAP, **profile) as file:
        file.write(np.full((3, 256, 512), 60, np.uint8))
    return path


@pytest.fixture
def run(cli, tmp_path):
    """Writes what is not yet a file, and gives the command's result with its JSON."""

    def saved(name, content):
        if isinstance(content, Detections):
            write_detections(content, path := tmp_path / f"{name}.gpkg")
        elif isinstance(content, dict | list):
            (path := tmp_path / f"{name}.json").write_text(json.dumps(content))
        else:
            path = content
        return path

    def evaluated(truth, found, *flags):
        files = saved("truth", truth), saved("found", found)
        result = cli("evaluate", "boxes", *files, "--json", *flags)
        result.json = json.loads(result.out, parse_constant=pytest.fail) if result.out else None
        return result

    return evaluated


def tally(figures):
    return [figures[key] for key in ("true_positives", "false_positives", "false_negatives")]


def test_250_perfect_predictions_in_a_bare_coco_file(run):
    figures = run(coco(), results(CARS)).json
    keys = "map50", "map75", "map", "precision", "recall", "f1", "mean_iou"
    assert [figures[key] for key in keys] == [1] * 7
    assert set(figures["breakdown"].values()) == {1}


def test_no_predictions(run, tmp_path):
    figures = run(coco(), [], "-o", tmp_path / "out").json
    assert (figures["map"], figures["f1"], figures["mean_iou"]) == (0, 0, None)
    assert tally(figures) == [0, 0, 250]


def test_no_labels(run, tmp_path):
    figures = run(coco([]), results(CARS[:2]), "-o", tmp_path / "out").json
    assert (figures["map"], tally(figures)) == (None, [0, 2, 0])


def test_a_box_in_the_empty_image_is_false(run):
    assert tally(run(coco(), results(CARS[:5]) + results(CARS[5:7], 1)).json) == [5, 2, 245]


def test_vme_files_score_as_in_pycocotools_whatever_their_order(shared, run):
    with zipfile.ZipFile(shared / "data/formats/vme.zip") as archive:
        truth = json.loads(archive.read("vme/annotations_HBB/val.json"))
    truth["images"] = truth["images"][:120][::-1]
    kept = {image["id"] for image in truth["images"]}
    truth["annotations"] = [label for label in truth["annotations"] if label["image_id"] in kept]
    found = np.random.default_rng(0).permutation(disturbed(truth, decimals=1)).tolist()
    figures, wanted = run(truth, found).json, expected(pycocotools(truth, found))
    assert {key: figures[key] for key in wanted} == pytest.approx(wanted, abs=1e-9)


def test_yolo_scores_only_the_split_that_was_predicted(run, tmp_path):
    for split in ("train", "val"):
        for kind in ("images", "labels"):
            (tmp_path / "set" / kind / split).mkdir(parents=True)
        cv2.imwrite(
            str(tmp_path / f"set/images/{split}/{split}.png"), np.zeros((256, 512, 3), "u1")
        )
        (tmp_path / f"set/labels/{split}/{split}.txt").write_text(yolo(CARS[:10]))
    (tmp_path / "set/data.yaml").write_text("train: images/train\nval: images/val\nnames: [car]\n")
    (tmp_path / "predicted").mkdir()
    (tmp_path / "predicted/val.txt").write_text(yolo(CARS[2:11], 0.8))
    for truth in ("set", "set/data.yaml", "set/labels/val"):
        result = run(tmp_path / truth, tmp_path / "predicted", "--image-size", "512x256")
        assert result.code == 0, result.err
        assert tally(result.json) == [8, 1, 2]


def test_every_pairing_of_pixels_and_the_map_agrees(run, tmp_path):
    scene(tmp_path / "a.tif")
    truth, found = coco(CARS[:10]), [[x + 1, y, w, h] for x, y, w, h in CARS[2:11]]
    truth["images"] = [{**truth["images"][0], "file_name": "a.tif"}]
    write_detections(on_map(CARS[:10]), degrees := tmp_path / "labels.geojson")
    for arguments in [
        (truth, results(found)),
        (truth, on_map(found)),
        (truth, in_pixels(found).with_columns(scene="a")),
        (degrees, on_map(found)),
        (degrees, results(found, "a"), "--images", tmp_path / "a.tif"),
    ]:
        figures = run(*arguments).json
        assert (tally(figures), round(figures["mean_iou"], 2)) == ([8, 1, 2], 0.8)


def test_distance_is_in_metres_for_boxes_in_pixels_too(run):
    moved = results([[x + 3, y, w, h] for x, y, w, h in CARS])
    for files in (coco(), moved), (in_pixels(CARS), in_pixels(CARS).shifted(3, 0)):
        assert "--gsd" in run(*files, "--distance", 2).err
        assert run(*files, "--distance", 2, "--gsd", 0.6).json["recall"] == 1
        assert run(*files, "--distance", 2, "--gsd", 0.7).json["recall"] == 0


def test_clicked_points_match_by_distance(run, tmp_path):
    points = gpd.GeoSeries(shapely.points(on_map(CARS[:10]).centres + 1), crs=UTM)
    points.to_file(tmp_path / "clicks.gpkg")
    figures = run(tmp_path / "clicks.gpkg", on_map(CARS[:9])).json
    assert (figures["match"], figures["map50"], tally(figures)) == ("distance", None, [9, 0, 1])


def test_only_labelled_ground_is_scored():
    labels, found = to_geodataframe(on_map(CARS[:20])), on_map(CARS)
    first_row = shapely.box(*on_map([[0, 0, 512, 18]]).xyxy[0])
    with pytest.raises(InputError, match="92% of the boxes.*--within"):
        evaluate_boxes(labels, found)
    within = evaluate_boxes(labels, found, within=gpd.GeoSeries([first_row], crs=UTM))
    assert within.metrics["predictions"].f1 == 1
    labels.loc[20] = {"class": "Area", "score": 1, "geometry": first_row}
    assert evaluate_boxes(labels.set_crs(UTM), found).metrics["predictions"].f1 == 1


def test_an_ignore_field_is_read_as_people_type_it():
    labels = to_geodataframe(on_map(CARS[:4])).assign(ignore=["Yes", "no", None, "0"])
    assert evaluate_boxes(labels, on_map(CARS[:4])).metrics["predictions"].labels == 3


def test_several_models_are_matched_in_one_way():
    labels = Detections.from_xywhr([[9, 9, 5, 2, 0.5], [29, 9, 9, 3, 1]], 1, [0, 1], ["car", "bus"])
    plain = Detections.from_xyxy(labels.xyxy)
    scores = evaluate_boxes(labels, {"rich": labels, "plain": plain}).scores.values()
    assert {(s.match, s.classes, s.overall.f1) for s in scores} == {("horizontal", ("vehicle",), 1)}


def test_the_overlay_marks_each_models_mistakes_where_they_are(tmp_path):
    models = {"<b>shy": on_map(CARS[:1]), "bold": on_map([*CARS[:2], [100, 100, 9, 4]])}
    result = evaluate_boxes(on_map(CARS[:2]), models, images=scene(tmp_path / "a.tif"))
    page = result.save(tmp_path / "out").read_text("utf-8")
    assert "&lt;b&gt;shy" in page
    assert "<b>shy" not in page
    mistakes = read_detections(tmp_path / "out/mistakes.gpkg")
    assert mistakes.columns["mistake"].tolist() == ["missed", "false"]
    np.testing.assert_allclose(mistakes.xyxy, on_map([CARS[1], [100, 100, 9, 4]]).xyxy)
    picture = cv2.imread(str(min((tmp_path / "out/report_figures").glob("overlay*"))))
    _, shy, bold = np.array_split(picture[: len(picture) * 9 // 10].astype(int), 3, axis=1)

    def shows(panel, bgr):
        return (np.abs(panel - bgr).max(2) < 70).any()

    magenta, yellow = (214, 43, 255), (0, 230, 255)
    assert [shows(shy, magenta), shows(shy, yellow)] == [True, False]
    assert [shows(bold, magenta), shows(bold, yellow)] == [False, True]


@pytest.mark.parametrize(
    ("truth", "found", "message"),
    [
        (coco(), results(CARS[:1], image=7), "image 7"),
        (coco(), "nowhere.json", "does not exist"),
        (coco(), on_map(CARS), "on the map"),
        (coco(), in_pixels(CARS), "which image"),
        (on_map(CARS), results(CARS), "--images"),
        (on_map(CARS), on_map(CARS).shifted(0, 9e5), "nowhere near"),
        (
            on_map(CARS),
            on_map(CARS * 2).with_columns(scene=["may"] * 250 + ["june"] * 250),
            "may and june",
        ),
        (results(CARS), coco(), "not COCO"),
    ],
)
def test_files_that_do_not_belong_together_get_one_line(run, truth, found, message):
    result = run(truth, found)
    assert (result.code, result.out, result.err.count("\n")) == (1, "", 0)
    assert message in result.err


def test_coco_files_need_no_heavy_library(tmp_path):
    (tmp_path / "t.json").write_text(json.dumps(coco()))
    (tmp_path / "p.json").write_text(json.dumps(results(CARS)))
    code = (
        "import sys; from skytally.api.evaluate_boxes import evaluate_boxes;"
        "evaluate_boxes('t.json', 'p.json').to_dict();"
        "print({'pandas', 'scipy', 'rasterio', 'matplotlib', 'shapely'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path).strip() == b"set()"


def test_namesakes_are_told_apart():
    paths = ["runs/a/weights/best.pt", "runs/b/weights/best.pt", "x.onnx", "x.onnx", "mine=y.pt"]
    assert list(name_models(paths, "")) == ["a/best", "b/best", "x", "x (2)", "mine"]
