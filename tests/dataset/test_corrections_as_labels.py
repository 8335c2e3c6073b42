"""The `corrections.geojson` of the report is an ordinary label file."""

import json

import geopandas as gpd
import msgspec
import numpy as np
import pytest
import shapely
from dataset.miniatures import UTM, WhiteBoxes, drops, geotiff, listed, picture
from drawn import write

import skytally
from skytally.datasets import load_image, read_dataset
from skytally.errors import InputError
from skytally.training.run import _keep_vehicles

pytestmark = pytest.mark.filterwarnings("ignore::skytally.errors.SkytallyWarning")

PIXELS = 'LOCAL_CS["Undefined Cartesian SRS",UNIT["metre",1]]'
SITE = 'LOCAL_CS["Works grid",UNIT["metre",1]]'
CORNERS = {UTM: (500_000, 5_000_000), SITE: (1000, 2000)}
DRAWN = [
    ("2016", "area", shapely.box(0, 0, 80, 80)),
    ("2016", "area", shapely.box(60, 0, 160, 80)),
    ("2016", "car", shapely.box(20, 30, 30, 34)),
    ("2016", "large", shapely.Point(120, 50)),
    ("2016", "car", shapely.Point(40, 80.6)),  # just past the edge
    ("2018", "area", shapely.Polygon([(0, 80), (80, 80), (80, 160), (90, 160), (0, 160)])),
]


def write_scenes(folder, frame, seed=0):
    for number, year in enumerate(("2016", "2018", "2020")):
        pixels = np.random.default_rng(seed + number).integers(30, 120, (160, 160, 3), np.uint8)
        if frame == PIXELS:
            picture(folder / f"lot_{year}.png", value=pixels)
        else:
            geotiff(folder / f"lot_{year}.tif", pixels, 0.5, *CORNERS[frame], crs=frame)
    return folder


def write_corrections(scenes, frame, with_record=True):
    years, classes, shapes = zip(*DRAWN, strict=True)
    shapes = gpd.GeoSeries(shapes)
    if frame != PIXELS:
        shapes = shapes.affine_transform([0.5, 0, 0, -0.5, *CORNERS[frame]])
    shapes = shapes.set_crs(UTM).to_crs(4326) if frame == UTM else shapes
    fields = {"class": classes, "scene": [f"lot_{year}" for year in years]}
    content = json.loads(gpd.GeoDataFrame(fields, geometry=shapes).to_json(drop_id=True))
    if frame != UTM:
        content["crs"] = {"type": "name", "properties": {"name": frame}}
    if with_record:
        gsd_m = 0.5 if frame == PIXELS else None
        record = skytally.detect(sorted(scenes.iterdir()), model=WhiteBoxes(), gsd_m=gsd_m).record
        notes = {"corrections_version": "1", "skytally": msgspec.json.encode(record).decode()}
        content["description"] = json.dumps(notes)
    (path := scenes.with_name("corrections.geojson")).write_text(json.dumps(content))
    return path


@pytest.mark.parametrize("with_record", [True, False])
@pytest.mark.parametrize("frame", [UTM, PIXELS, SITE], ids=["map", "pixels", "site"])
def test_convert_takes_each_dates_own_checked_ground(tmp_path, cli, frame, with_record):
    scenes = write_scenes(tmp_path / "in", frame)
    flags = "--labels", write_corrections(scenes, frame, with_record), "--source-gsd", 0.5
    result = cli("dataset", "convert", scenes, *flags, "-o", tmp_path / "out")
    assert result.code == 0, result.err
    dataset = read_dataset(tmp_path / "out")
    assert [image.stem for image in dataset.images] == ["lot_2016", "lot_2018"]
    assert [name for _, name, _ in listed(dataset)] == ["car", "large"]
    assert dataset.labels.centres == pytest.approx(np.array([[25, 32], [120, 50]]), abs=0.01)
    assert dataset.labels.columns["point_only"].tolist() == [False, True]
    assert set(dataset.labels.columns["labelled_by"]) == {""}
    first, second = (load_image(image).valid for image in dataset.images)
    assert (first[:79].all(), first[82:].any()) == (True, False)
    assert (second[81:, :79].all(), second[:78].any()) == (True, False)


@pytest.mark.parametrize("frame", [UTM, PIXELS], ids=["map", "pixels"])
def test_corrections_of_other_imagery_are_refused(tmp_path, frame):
    labels = write_corrections(write_scenes(tmp_path / "in", frame), frame)
    assert drops(read_dataset(tmp_path / "in", labels=labels)) == {
        ("labels", "on ground that is marked as not labelled"): 1,
        ("images", "none of its ground is labelled"): 1,
    }
    with pytest.raises(InputError, match="made from other imagery"):
        read_dataset(write_scenes(tmp_path / "other", frame, 9), labels=labels)
    unlike = write_scenes(tmp_path / "unlike", UTM if frame == PIXELS else PIXELS)
    with pytest.raises(InputError, match="on the map"):
        read_dataset(unlike, labels=labels)


def test_train_takes_them_as_they_are(tmp_path):
    pytest.importorskip("torch")
    scenes = write_scenes(tmp_path / "in", UTM)
    settings = {"steps": 1, "batch": 2, "crop_px": 64, "conf": 0.4}
    labels = write_corrections(scenes, UTM)
    assert skytally.train(scenes, tmp_path / "m", labels=labels, settings=settings).model.exists()


def test_corrections_of_some_classes_teach_only_those(tmp_path):
    scenes = write_scenes(tmp_path / "in", UTM)
    content = json.loads((labels := write_corrections(scenes, UTM, False)).read_text())
    content["description"] = json.dumps({"checked_classes": "car"})
    labels.write_text(json.dumps(content))
    for classes in (None, "all", "car,large"):
        with pytest.raises(InputError, match="made with --classes car"):
            skytally.train(scenes, tmp_path / "m", labels=labels, classes=classes)
    assert _keep_vehicles(read_dataset(scenes, labels=labels), "car").classes == ("car",)


def test_vehicles_that_were_saved_with_some_classes_teach_only_those(tmp_path, park):
    scene = write(tmp_path / "lot.tif", park.photograph()[:200, :300])
    skytally.detect(scene, classes="car").save(labels := tmp_path / "cars.gpkg")
    with pytest.raises(InputError, match="with --classes car"):
        skytally.train(scene, tmp_path / "model", labels=labels)
