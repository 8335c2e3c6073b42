import json
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from dataset import miniatures as mini
from dataset.miniatures import boxes_dataset, drops, listed, picture
from hypothesis import given
from hypothesis import strategies as st

from skytally.boxes import Detections
from skytally.datasets import Dataset, ImageInfo, load_image, read_dataset, write_dataset
from skytally.errors import InputError, OutputError

pytestmark = pytest.mark.filterwarnings("ignore::skytally.errors.DataWarning")

FORMATS = ["coco", "yolo", "yolo-obb", "dota", "vme"]
NAMES = ["car", "Small Car", "no", "1", "véhicule", "a: b", "=1+1", "Truck w/Box", "Bus", "#x"]


@st.composite
def datasets(draw):
    classes = draw(st.lists(st.sampled_from(NAMES), min_size=1, max_size=4, unique=True))
    stems = st.sampled_from(["a", "b.c", "ünï", "with space", "train", "0007", "classes", "readme"])
    images, rows, names = [], [], []
    for stem in draw(st.lists(stems, min_size=1, max_size=4, unique=True)):
        width, height = draw(st.integers(64, 9000)), draw(st.integers(64, 9000))
        split = draw(st.sampled_from(["", "train", "val", "test"]))
        gsd_m, fields = draw(st.sampled_from([None, 0.31])), {"city": "Doha"}
        images.append(
            ImageInfo(f"{stem}.png", width, height, None, gsd_m, "s", split, fields=fields)
        )
        for _ in range(draw(st.integers(0, 4))):
            centre = draw(st.floats(25, width - 25)), draw(st.floats(25, height - 25))
            sides = draw(st.floats(2, 30)), draw(st.floats(2, 30))
            rows.append([*centre, *sides, draw(st.floats(0, 3.14))])
            names.append(f"{stem}.png")
    ids = [draw(st.integers(0, len(classes) - 1)) for _ in rows]
    labels = Detections.from_xywhr(rows, 1, ids, classes)
    return Dataset(tuple(images), labels.with_columns(image=np.array(names, object), oriented=True))


@pytest.mark.parametrize("format", FORMATS)
@given(dataset=datasets())
def test_round_trip(format, dataset):
    with tempfile.TemporaryDirectory() as folder:
        write_dataset(dataset, folder, format)
        back = read_dataset(folder)
    assert back.format == format.removesuffix("-obb")
    assert back.dropped == ()
    assert [name for name in back.classes if name in dataset.classes] in (
        list(dataset.classes),
        ["car", "Bus"],
    )
    twins = {image.stem: image for image in back.images}
    assert len(twins) == len(dataset.images)
    for image in dataset.images:
        twin = twins[image.stem]
        assert replace(twin, id=None, name=image.name) == image
        ours, theirs = dataset.labels_of(image), back.labels_of(twin)
        assert theirs.class_name.tolist() == ours.class_name.tolist()
        expected = ours.horizontal() if format == "yolo" else ours
        assert theirs.corners == pytest.approx(expected.corners, abs=2e-3)


@pytest.mark.parametrize("format", FORMATS)
def test_what_is_written_reads_without_our_own_notes(tmp_path, format):
    source = read_dataset(mini.dota(tmp_path / "dota"))
    source = source.keep_labels(source.labels.class_name == "small-vehicle")
    source = replace(source, labels=source.labels.with_classes(["small-vehicle"]))
    write_dataset(source, tmp_path / "out", format)
    (tmp_path / "out/skytally.json").unlink(missing_ok=True)
    back = read_dataset(tmp_path / "out")
    assert back.labels.xyxy == pytest.approx(source.labels.xyxy, abs=1e-3)
    assert back.labels.class_name.tolist() == ["small-vehicle"] * 2
    assert [image.split for image in back.images] == ["train", "train", "val"]
    assert (load_image(back.images[0]).rgb == 90).all()


def test_coco_keeps_every_mark_and_pycocotools_reads_it(tmp_path):
    coco = pytest.importorskip("pycocotools.coco")
    marks = {"point_only": [True, False], "ignore": [False, True], "difficult": [True, False]}
    marks |= {"labelled_by": ["", "model"], "outline_by": ["model", ""], "oriented": [True, False]}
    area = (((0.0, 0.0), (30.0, 0.0), (30.0, 30.0)),)
    place = {"crs": mini.UTM, "transform": (0.5, 0.0, 5.0, 0.0, -0.5, 9.0), "labelled_area": area}
    dataset = boxes_dataset([(ImageInfo("a.png", 64, 48, **place), [[1, 2, 11, 7], [3, 3, 9, 9]])])
    dataset = replace(dataset, labels=replace(dataset.labels, score=[1, 0.4]).with_columns(**marks))
    write_dataset(dataset, tmp_path / "labels.json")
    back = read_dataset(tmp_path / "labels.json")
    assert {name: back.labels.columns[name].tolist() for name in marks} == marks
    assert back.labels.score.tolist() == [1, 0.4]
    assert replace(back.images[0], id=None) == dataset.images[0]
    oracle = coco.COCO(tmp_path / "labels.json")
    assert [entry["bbox"] for entry in oracle.anns.values()] == [[1, 2, 10, 5], [3, 3, 6, 6]]
    assert oracle.annToMask(oracle.anns[1]).sum() == 50


@pytest.mark.parametrize("format", ["yolo", "yolo-obb"])
def test_yolo_labels_stay_on_the_image_and_keep_their_heading(tmp_path, format):
    hotcoco = pytest.importorskip("hotcoco")
    labels = Detections.from_xywhr([[2, 20, 20, 6, 0.4]]).with_columns(image="a.png")
    write_dataset(Dataset((ImageInfo("a.png", 64, 48),), labels), tmp_path / "out", format)
    values = np.loadtxt(tmp_path / "out/labels/a.txt")[1:]
    assert values.min() >= 0
    assert values.max() <= 1
    if format == "yolo-obb":
        side = (values.reshape(4, 2)[1] - values.reshape(4, 2)[0]) * [64, 48]
        assert np.arctan2(side[1], side[0]) == pytest.approx(0.4, abs=1e-3)
        return
    clipped = boxes_dataset([(ImageInfo("a.png", 64, 48), labels.xyxy.clip(0))])
    write_dataset(clipped, tmp_path / "c.json")
    hotcoco.COCO(str(tmp_path / "c.json")).to_yolo(str(tmp_path / "oracle"))
    assert values == pytest.approx(np.loadtxt(tmp_path / "oracle/a.txt")[1:], abs=1e-5)


@pytest.mark.parametrize("format", FORMATS)
def test_namesakes_do_not_overwrite_each_other(tmp_path, format):
    source = read_dataset(mini.fair1m(tmp_path / "fair1m"))
    pooled = replace(source, images=tuple(replace(image, split="") for image in source.images))
    write_dataset(pooled, tmp_path / "out", format)
    back = read_dataset(tmp_path / "out")
    assert [load_image(image).rgb.shape[1] for image in back.images] == [64, 64, 80]
    assert back.label_counts.tolist() == [1, 0, 2]


def test_what_a_format_cannot_say_is_counted(tmp_path):
    dataset = boxes_dataset([("a.png", [[1, 2, 11, 7], [3, 3, 9, 9]])])
    dataset = replace(dataset, labels=dataset.labels.with_columns(ignore=[True, False]))
    written = write_dataset(dataset, tmp_path, "dota")
    assert drops(written) == {("labels", "marked to ignore, which dota cannot say"): 1}


def test_nothing_is_replaced_unasked_and_no_old_split_lingers(tmp_path, cli):
    source, out = mini.vme(tmp_path / "vme"), tmp_path / "out"
    assert cli("dataset", "convert", source, "-o", out).code == 0
    (out / "notes.txt").write_text("mine")
    assert "--overwrite" in cli("dataset", "convert", source, "-o", out).err
    assert cli("dataset", "convert", source, "-o", out, "--split", "1/1", "--overwrite").code == 0
    assert sorted(path.name for path in out.glob("[!.]*")) == [
        "notes.txt",
        "train.json",
        "val.json",
    ]


@pytest.mark.parametrize("make", [mini.dota, mini.vme])
def test_a_dataset_is_never_written_over_itself(tmp_path, make, cli):
    before = {path: path.read_bytes() for path in make(tmp_path).rglob("*") if path.is_file()}
    to = make.__name__
    result = cli("dataset", "convert", tmp_path, "-o", tmp_path, "--to", to, "--overwrite")
    assert "is an input" in result.err
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


def test_a_failure_half_way_leaves_nothing(tmp_path):
    image = ImageInfo("a.png", 64, 48, mini.text(tmp_path / "a.png", b"damaged"), labelled_area=())
    good = ImageInfo("b.png", 64, 48, picture(tmp_path / "b.png"))
    with pytest.raises(InputError, match="a.png"):
        write_dataset(boxes_dataset([(good, []), (image, [])]), tmp_path / "out")
    assert not (tmp_path / "out").exists()
    with pytest.raises(OutputError, match="folder"):
        write_dataset(boxes_dataset([(good, [])]), tmp_path / "out.json", "yolo")
    with pytest.raises(InputError, match="leaves"):
        write_dataset(boxes_dataset([("../a.png", [])]), tmp_path / "out")


def test_convert_reports_what_it_wrote_and_dropped(tmp_path, cli):
    source, out = mini.xview(tmp_path / "xview"), tmp_path / "out"
    flags = "--to", "yolo", "--class-map", "xview-vehicle", "--image-files", "copy", "--json"
    result = cli("dataset", "convert", source, "-o", out, *flags)
    report = json.loads(result.out)
    assert report["splits"] == {"unsplit": {"images": 2, "labels": {"vehicle": 2}}}
    assert sum(d["count"] for d in report["dropped"] if d["what"] == "labels") == 8
    assert "Dropped 2 files: a macOS ._ stub" in result.err
    assert [row[1:] for row in listed(read_dataset(out / "data.yaml"))] == [
        ("vehicle", [0, 20, 30, 30]),
        ("vehicle", [4, 4, 16, 12]),
    ]
    assert (out / "images/10.tif").stat().st_nlink == 1


def test_labels_alone_convert_once_the_size_is_known(tmp_path, cli):
    source = mini.text(tmp_path / "labelTxt/P1.txt", "1 1 9 1 9 5 1 5 ship 0\n").parent
    out = Path(tmp_path, "out.json")
    assert "--image-size" in cli("dataset", "convert", source, "-o", out).err
    assert cli("dataset", "convert", source, "-o", out, "--image-size", "100x50").code == 0
    assert json.loads(out.read_text())["images"][0]["height"] == 50


@pytest.mark.parametrize("make", [mini.vme, mini.yolo, mini.dota])
def test_exports_inside_a_dataset_do_not_become_part_of_it(tmp_path, make):
    before = read_dataset(make(tmp_path))
    for format in FORMATS:
        write_dataset(before, tmp_path / f"as-{format}", format)
    after = read_dataset(tmp_path)
    assert (after.images, listed(after)) == (before.images, listed(before))
