"""No dataset command costs the user a file, or passes over what they gave without a word."""

import json

import pytest
import shapely
from dataset import miniatures as mini
from dataset.miniatures import draw, drops, geotiff, grey, picture, text

import skytally
from skytally.datasets import read_dataset, write_dataset
from skytally.errors import DataWarning, InputError, OutputError

pytestmark = pytest.mark.filterwarnings("ignore::skytally.errors.DataWarning")

LINE = "1 1 9 1 9 5 1 5 ship 0\n"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def source(tmp_path):
    return mini.dota(tmp_path / "source")


@pytest.mark.parametrize("to", ["coco", "yolo", "dota", "vme"])
def test_the_users_files_survive_among_ours(source, tmp_path, to):
    out = tmp_path / "out"
    skytally.convert_dataset(source, out, to)
    folders = [out, *(path for path in out.rglob("*") if path.is_dir())]
    mine = [text(folder / "mine.md", "mine") for folder in folders]
    skytally.make_tiles(source, out, to, size_px=32, overwrite=True)
    skytally.convert_dataset(source, out, "yolo" if to == "coco" else "coco", overwrite=True)
    assert {path.read_text() for path in mine} == {"mine"}
    assert len(read_dataset(out).labels) == 3


@pytest.mark.parametrize(
    "arguments",
    [
        "convert out -o out",
        "convert out/train.json -o out --image-files none",
        "convert out/train.json -o out/train.json",
        "convert out -o out/train.json",
        "tile out -o out --to yolo",
        "convert source/val/labelTxt --images out/images -o out",
        "audit out -o out",
        "sample out/images/P0001.png --gsd 0.3 --size 16 -o out",
        "stats source --class-map theirs/classes.csv -o theirs",
        "convert source -o theirs",
        "convert source -o theirs/val.json",
    ],
)
def test_no_input_and_no_file_of_the_users_is_replaced(source, cli, monkeypatch, arguments):
    monkeypatch.chdir(source.parent)
    skytally.convert_dataset(source, "out")
    text(source.parent / "theirs/classes.csv", "from,to\nship,boat\n")
    text(source.parent / "theirs/val.json", json.dumps({"images": [], "annotations": []}))
    before = contents(source.parent)
    result = cli("dataset", *arguments.split(), "--overwrite")
    assert "is an input" in result.err or "not as skytally wrote it" in result.err
    assert contents(source.parent) == before


def test_a_dataset_in_memory_still_protects_its_files(source, tmp_path):
    skytally.convert_dataset(source, tmp_path / "out", "yolo")
    skytally.convert_dataset(source, tmp_path / "all.json")
    before = contents(tmp_path)
    for place, to in ((tmp_path / "out", "yolo"), (tmp_path / "all.json", "coco")):
        with pytest.raises(OutputError, match="is an input"):
            write_dataset(read_dataset(place), place, to, image_files="none", overwrite=True)
    assert contents(tmp_path) == before


def test_label_files_of_one_name_in_two_folders_are_both_read(tmp_path):
    for site, lines in (("north", 1), ("south", 2)):
        text(tmp_path / f"dota/{site}/labelTxt/1.txt", LINE * lines)
        text(tmp_path / f"voc/{site}/1.xml", mini.voc(mini.bndbox("ship", 1, 1, 9, 9) * lines))
        draw(text(tmp_path / f"gis/{site}/1.geojson", ""), [shapely.Point(9, 9)] * lines)
        picture(tmp_path / f"dota/{site}/images/1.png")
        picture(tmp_path / f"voc/{site}/1.jpg")
        geotiff(tmp_path / f"gis/{site}/1.tif", grey(64, 48))
    for name in ("dota", "voc", "gis"):
        assert read_dataset(tmp_path / name).label_counts.tolist() == [1, 2]


def test_files_that_a_reader_passes_over_are_counted(source, tmp_path):
    skytally.convert_dataset(source, tmp_path / "coco")
    picture(tmp_path / "coco/images/new.png")
    text(tmp_path / "coco/results.json", "[]")
    assert drops(read_dataset(tmp_path / "coco")) == {
        ("images", "no COCO file lists it"): 1,
        ("files", "not COCO boxes"): 1,
    }
    for name in ("a", "orphan"):
        text(tmp_path / f"yolo/{name}.txt", "0 .5 .5 .2 .2")
    picture(tmp_path / "yolo/a.png")
    picture(tmp_path / "yolo/more/b.png")
    assert drops(read_dataset(tmp_path / "yolo")) == {
        ("files", "its image is missing, or it is outside `labels`"): 1,
        ("images", "no label file"): 1,
    }


def test_what_a_gis_folder_holds_beside_its_labels_is_counted(tmp_path):
    geotiff(tmp_path / "scene.tif", grey(200, 160))
    picture(tmp_path / "screenshot.png")
    lorry = shapely.box(10, 10, 44, 15)
    draw(tmp_path / "lorries.gpkg", [lorry, None], scene=["daytime"] * 2)
    draw(tmp_path / "lots.gpkg", [shapely.box(0, 0, 50, 30)])
    dataset = read_dataset(tmp_path)
    assert len(dataset.labels) == 1
    assert drops(dataset) == {
        ("labels", "no geometry"): 1,
        ("fields", "`scene` names none of the images"): 1,
        ("images", "unreadable, or with no place on the map"): 1,
        ("files", "not taken for the labels of any image"): 1,
    }


def test_a_date_that_no_label_names_is_not_taught_as_empty(tmp_path):
    for year in (2018, 2020):
        geotiff(tmp_path / f"lot_{year}.tif", grey(200, 160))
    geotiff(tmp_path / "field.tif", grey(200, 160), west=501_000)
    dataset = read_dataset(draw(tmp_path / "all.gpkg", [shapely.Point(9, 9)], scene=["lot_2018"]))
    assert [image.name for image in dataset.images] == ["field.tif", "lot_2018.tif"]
    assert [drop.example for drop in dataset.dropped] == ["lot_2020.tif"]


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"bands": "3,2,1"}, "--bands is not used"),
        ({"image_size": (9, 9)}, "--image-size is not used"),
        ({"gsd_m": 0.1}, "pixel size that was given is not used"),
    ],
)
def test_an_argument_that_applies_to_no_image_gets_a_warning(source, option, message):
    with pytest.warns(DataWarning, match=message):
        read_dataset(source / "train", warn=False, **option)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("convert source --from dota --labels source/val/labelTxt/P0003.txt -o out", "--labels is"),
        ("convert source -o out.json --image-files copy", "no images"),
        ("audit source -o out --iou 0.3", "go with --reference"),
        ("audit source --reference source --share 0.5", "go with -o"),
        ("sample source/val/images --gsd 0.3 -o out --conf 0.5", "Add --model"),
        ("sample source/val/images --gsd 0.3 -o out --model-gsd 0.2", "Add --model"),
    ],
)
def test_an_argument_that_cannot_apply_is_refused(source, cli, monkeypatch, arguments, message):
    monkeypatch.chdir(source.parent)
    assert message in cli("dataset", *arguments.split()).err
    assert [path.name for path in source.parent.iterdir()] == ["source"]


def test_a_dataset_in_memory_takes_or_refuses_the_arguments(source):
    dataset = read_dataset(source / "val")
    assert read_dataset(dataset, gsd_m=0.4).images[0].gsd_m == 0.4
    with pytest.raises(InputError, match="read already"):
        read_dataset(dataset, area="near-labels")


def test_rows_of_fields_are_never_lost_or_guessed(source, tmp_path):
    rows = "image,city\nP0001,Doha\nP0002,Doha\nP0003,Doha\n"
    options = {"by": "city", "fields": text(tmp_path / "f.csv", rows + "P9,Doha\n")}
    with pytest.warns(DataWarning, match="not in source .first: P9"):
        skytally.draw_audit_sample(source, tmp_path / "out", **options)
    text(tmp_path / "f.csv", rows + "P0001.png,Muscat\n")
    with pytest.raises(InputError, match="P0001.png twice"):
        skytally.draw_audit_sample(source, tmp_path / "again", **options)


def test_namesakes_are_found_again_under_the_flat_names_of_a_format(tmp_path):
    source = mini.fair1m(tmp_path / "fair1m")
    skytally.convert_dataset(source, tmp_path / "flat", "dota")
    overall = skytally.audit_labels(source, tmp_path / "flat", one_class=True).overall
    assert (overall.images, overall.f1) == (3, 1)
