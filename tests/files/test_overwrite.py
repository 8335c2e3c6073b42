"""--overwrite replaces or removes only what skytally wrote, and never an input."""

import shutil
import sqlite3
from contextlib import closing

import geopandas as gpd
import pandas as pd
import pyogrio
import pytest
import rasterio

import skytally
from skytally.errors import OutputError
from skytally.files.output import MANIFEST, check_free

COUNT = "count out/synthetic.tif --zones out/synthetic_lots.geojson --detections truth.gpkg -o"
CONVERT = "dataset convert out/synthetic.tif --labels truth.gpkg -o"
NOT_OURS = "even --overwrite does not replace it"


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    skytally.demo(folder := tmp_path_factory.mktemp("demo"))
    return folder


@pytest.fixture
def out(demo, tmp_path, monkeypatch):
    """The demo's output, copied as `cp -r` would, in the working folder."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(demo / "synthetic_truth.gpkg", "truth.gpkg")
    return shutil.copytree(demo, tmp_path / "out", copy_function=shutil.copyfile)


@pytest.fixture
def run(cli, out):
    return lambda command: cli(*command.split(), "--overwrite")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def own_layer():
    return gpd.read_file("out/synthetic_lots.geojson")


@pytest.mark.parametrize("has_manifest", [True, False])
def test_files_of_the_user_that_are_not_in_the_way_survive(run, out, monkeypatch, has_manifest):
    with monkeypatch.context() as patch:
        patch.setattr("skytally.report.counts.INLINE_MB", 0)
        assert run(f"{COUNT} out").code == 0
    assert (out / "report_files/0.jpg").exists()
    if not has_manifest:
        (out / MANIFEST).unlink()
    mine = {"totals.csv": "zone,capacity\nNorth,200\n", "report_files/77.jpg": "mine"}
    mine["report_files/.keep"] = ""
    for name, text in mine.items():
        (out / name).write_text(text)
    assert run(f"{COUNT} out --capacity out/totals.csv").code == 0
    assert run(f"{COUNT} out").code == 0
    assert {name: (out / name).read_text() for name in mine} == mine
    assert not (out / "report_files/0.jpg").exists()


def link_elsewhere(path):
    path.symlink_to(path.rename(path.parents[1] / path.name))


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("zones.csv", lambda path: path.write_text("zone,capacity\nNorth,200\n")),
        ("zones.csv", lambda path: path.write_text(path.read_text().replace(",130", ",131"))),
        ("zones.csv", link_elsewhere),
        ("zones.csv", lambda path: (path.unlink(), path.mkdir())),
        ("report.html", lambda path: path.write_text("<title>My report on skytally</title>")),
        ("zones.gpkg", lambda path: own_layer().to_file(path, layer="zones")),
        ("vehicles.gpkg", lambda path: own_layer().to_file(path, layer="lots")),
        (
            "vehicles.gpkg",
            lambda path: pyogrio.write_dataframe(pd.DataFrame({"a": [1]}), path, "x"),
        ),
        ("vehicles.gpkg", lambda path: path.write_text("not a GeoPackage")),
    ],
)
def test_a_file_of_the_user_in_the_way_is_refused_before_any_work(run, out, name, change):
    change(out / name)
    before = contents(out)
    result = run("count absent.tif -o out")
    assert name in result.err and NOT_OURS in result.err
    assert contents(out) == before


def test_python_is_refused_too(out):
    counts = skytally.count(out / "synthetic.tif", detections="truth.gpkg")
    (out / "zones.csv").write_text("mine")
    own_layer().assign(score=1).to_file("mine.geojson")
    before = contents(out.parent)
    with pytest.raises(OutputError, match=NOT_OURS):
        counts.save(out, overwrite=True)
    with pytest.raises(OutputError, match=NOT_OURS):
        counts.vehicles.save("mine.geojson", overwrite=True)
    with pytest.raises(OutputError, match=NOT_OURS):
        skytally.demo(out, overwrite=True)
    assert contents(out.parent) == before


def test_an_empty_file_and_vehicles_that_qgis_has_touched_are_replaced(run, out):
    (out / "report.html").write_text("")
    pyogrio.write_dataframe(
        pd.DataFrame({"qml": ["<qgis/>"]}), out / "vehicles.gpkg", "layer_styles"
    )
    with closing(sqlite3.connect(out / "vehicles.gpkg")) as open_in_qgis:
        open_in_qgis.executescript("PRAGMA journal_mode=WAL; DELETE FROM vehicles WHERE fid > 9")
        assert run(f"{COUNT} out").code == 0
        assert not list(out.glob("*-wal"))
    assert len(gpd.read_file(out / "vehicles.gpkg")) == 192


@pytest.mark.parametrize("suffix", ["gpkg", "geojson", "fgb", "parquet"])
def test_one_file_is_known_again_and_leaves_nothing_beside_it(run, out, suffix):
    (folder := out / "alone").mkdir()
    command = f"fuse truth.gpkg out/vehicles.gpkg -o {folder}/fused.{suffix}"
    assert (run(command).code, run(command).code) == (0, 0)
    assert [path.name for path in folder.iterdir()] == [f"fused.{suffix}"]
    # Release 0.2 marked these files by nothing but their fields.
    older = gpd.read_file(out / "vehicles.gpkg")
    (path := folder / f"fused.{suffix}").unlink()
    older.to_parquet(path) if suffix == "parquet" else older.to_file(path)
    assert run(command).code == 0


@pytest.mark.parametrize("has_manifest", [True, False])
@pytest.mark.parametrize(
    "command",
    [
        "demo -o new",
        f"{COUNT} new",
        *(f"{CONVERT} new --to {format}" for format in ("coco", "yolo", "dota", "vme")),
        "dataset stats out/synthetic.tif --labels truth.gpkg -o new",
        "evaluate counts out/zones.csv -o new",
        "evaluate boxes truth.gpkg out/vehicles.gpkg -o new",
    ],
)
def test_each_folder_can_be_written_again(run, out, command, has_manifest):
    assert run(command).code == 0
    before = contents(folder := out.with_name("new")).keys()
    if not has_manifest:  # as from release 0.2
        (folder / MANIFEST).unlink()
    check_free(folder.glob("[!.]*"), overwrite=True)
    if has_manifest:
        assert run(command).code == 0
        assert contents(folder).keys() == before


@pytest.mark.parametrize("has_manifest", [True, False])
def test_the_users_images_survive_in_a_dataset(run, out, has_manifest):
    assert run(f"{CONVERT} new --to yolo").code == 0
    if not has_manifest:
        (out / "../new" / MANIFEST).unlink()
    (mine := out / "../new/images/synthetic.jpg").write_text("mine")
    assert run(f"{CONVERT} new --to yolo").code == 0
    assert mine.read_text() == "mine"


def test_edited_labels_and_the_users_own_dataset_are_refused(run, out):
    assert run(f"{CONVERT} new --to yolo").code == 0
    labels = out / "../new/labels/synthetic.txt"
    labels.write_text(edited := "1" + labels.read_text()[1:])
    assert NOT_OURS in run(f"{CONVERT} new --to yolo").err
    (out / "images").mkdir()
    (out / "images/synthetic.tif").write_text("mine")
    assert NOT_OURS in run(f"{CONVERT} out").err
    assert (labels.read_text(), (out / "images/synthetic.tif").read_text()) == (edited, "mine")


def test_a_pansharpened_scene_is_told_from_the_users_own(run, out):
    with rasterio.open(out / "synthetic.tif") as scene:
        rgb, fine = scene.read(), scene.profile
    coarse = {
        "width": 280,
        "height": 200,
        "transform": fine["transform"] @ rasterio.Affine.scale(2),
    }
    cog = {"driver": "COG", "compress": "deflate", "predictor": 2, "nodata": 0}
    for name, pixels, own in [
        ("pan.tif", rgb[:1], {"count": 1}),
        ("ms.tif", rgb[:, ::2, ::2], coarse),
        ("mine.tif", rgb, cog),
    ]:
        with rasterio.open(name, "w", **fine | own) as raster:
            raster.write(pixels)
    assert [run("pansharpen pan.tif ms.tif -o sharp.tif").code for _ in range(2)] == [0, 0]
    assert NOT_OURS in run("pansharpen pan.tif ms.tif -o mine.tif").err


@pytest.mark.parametrize("given", ["out/../out/vehicles.gpkg", "soft.gpkg", "hard.gpkg"])
def test_an_input_is_never_replaced_by_any_of_its_names(run, out, given):
    out.with_name("soft.gpkg").symlink_to(out / "vehicles.gpkg")
    out.with_name("hard.gpkg").hardlink_to(out / "vehicles.gpkg")
    assert "is an input" in run(f"{COUNT.replace('truth.gpkg', given)} out").err
    assert "is an input" in run(f"fuse truth.gpkg {given} -o out/vehicles.gpkg").err


def test_inputs_in_a_pair_of_paths_and_in_a_folder(run, out):
    assert (run(f"{CONVERT} labels.json").code, run(f"{CONVERT} data").code) == (0, 0)
    assert "is an input" in run("detect a.tif --model truth.gpkg,labels.json -o labels.json").err
    for inputs in (["data"], ["data/images/synthetic.tif"]):
        with pytest.raises(OutputError, match="images is an input"):
            check_free(["data/images"], True, inputs)
    with pytest.raises(OutputError, match="annotations.json is an input"):
        check_free(["data/annotations.json"], True, ["data"])
    check_free(["out/zones.csv", "out/vehicles.gpkg", "data/images"], True, ["out", "."])


def test_a_sidecar_of_an_input_is_never_replaced(run, out):
    own_layer().to_file("lots.shp")
    assert NOT_OURS in run("calibrate out/synthetic.tif --zones lots.shp -o lots.dbf").err
