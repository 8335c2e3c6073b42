"""The workbook of `count`, the plain formats of `detect`, and the table in the terminal."""

import json
import xml.etree.ElementTree as ET

import geopandas as gpd
import openpyxl
import pandas as pd
import pytest
import shapely
from drawn import Bright, draw, lattice, write, zones_m
from PIL import Image

import skytally
from skytally.errors import OutputError

PLAIN = ["csv", "kml", "shp"]


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    return write(tmp_path_factory.mktemp("scene") / "=é&<lot.tif", draw(120, 80, lattice(120, 80)))


@pytest.fixture(scope="module")
def found(scene):
    return skytally.detect(scene, model=Bright())


def test_text_stays_text_in_the_workbook(scene, found, tmp_path):
    names = ["007", "=1+1", "1e5", "2020-01-02", "http://a.example", "<r><t>x</r>", "{=A1}", "é"]
    zones = zones_m(*[(0, 0, 24, 24)] * len(names), name=names, **{"=heading": 1.5})
    counts = skytally.count(scene, zones, detections=found)
    counts.save(tmp_path)
    heading, *rows = openpyxl.load_workbook(tmp_path / "zones.xlsx")["zones"].rows
    assert [cell.value for cell in heading] == list(counts.table)
    assert not [c for row in (heading, *rows) for c in row if c.data_type == "f" or c.hyperlink]
    table = pd.DataFrame([[c.value for c in row] for row in rows], columns=counts.table.columns)
    assert table["zone"].tolist() == names
    assert table.loc[0, ["count", "count_low", "=heading"]].tolist() == [4, None, 1.5]


def test_a_long_table_goes_on_in_another_sheet(scene, found, tmp_path, monkeypatch):
    monkeypatch.setattr("skytally.files.workbook._MOST_ROWS", 2)
    skytally.count(scene, zones_m(*[(0, 0, 24, 24)] * 3), detections=found).save(tmp_path)
    sheets = pd.read_excel(tmp_path / "zones.xlsx", None, dtype=str, engine="openpyxl")
    assert {name: sheet["zone"].tolist() for name, sheet in sheets.items()} == {
        "zones": ["1", "2"],
        "zones 2": ["3"],
    }


@pytest.mark.parametrize("suffix", PLAIN)
def test_plain_formats_hold_each_box_and_can_be_counted(scene, found, tmp_path, suffix):
    found.save(path := tmp_path / f"found.{suffix}")
    if suffix == "csv":
        table = pd.read_csv(path)
        shapes = shapely.from_wkt(table["WKT"].str.removeprefix("SRID=4326;"))
        frame = gpd.GeoDataFrame(table, geometry=shapes, crs=4326)
        assert shapely.contains_xy(shapes, table["longitude"], table["latitude"]).all()
    else:
        frame = gpd.read_file(path)
    assert set(frame["scene"]) == {"'=é&<lot" if suffix == "csv" else "=é&<lot"}
    assert frame["heading" if suffix == "shp" else "heading_deg"].tolist() == [90] * 6
    own = found.to_geodataframe()
    assert frame.to_crs(own.crs).hausdorff_distance(own).max() < 0.01
    assert suffix != "kml" or len(ET.parse(path).findall(".//{*}Placemark")) == 6
    assert skytally.count(scene, detections=path).table["count"][0] == 6


@pytest.mark.parametrize("suffix", PLAIN)
def test_plain_formats_are_replaced_unless_edited(found, tmp_path, suffix):
    found.save(path := tmp_path / f"found.{suffix}")
    with pytest.raises(OutputError, match="pass --overwrite"):
        found.save(path)
    skytally.Vehicles(found.detections[:0]).save(path, overwrite=True)
    found.save(path, overwrite=True)
    edited = path.with_suffix(".dbf") if suffix == "shp" else path
    edited.write_bytes(edited.read_bytes().replace(b"car", b"van"))
    with pytest.raises(OutputError, match="not as skytally wrote it"):
        found.save(path, overwrite=True)


def test_coco_results_are_in_pixels_and_read_back(cli, scene, found, tmp_path):
    found.save(saved := tmp_path / "found.gpkg")
    index = {"images": [{"id": 7, "file_name": scene.name}], "annotations": []}
    index["categories"] = [{"id": 3, "name": "car"}]
    (ids := tmp_path / "ids.json").write_text(json.dumps(index))
    command = "detect", scene, "--model", saved, "--coco-ids", ids, "-o"
    assert "--coco-ids is for COCO" in cli(*command, tmp_path / "other.gpkg").err
    path = tmp_path / "found.coco.json"
    assert cli(*command, path).code == 0
    rows = json.loads(path.read_text())
    assert {(row["image_id"], row["category_id"]) for row in rows} == {(7, 3)}
    assert min(row["bbox"] for row in rows) == pytest.approx([12.5, 17, 15, 6], abs=1.01)
    found.save(path, overwrite=True)
    again = skytally.detect(scene, model=path).detections
    assert again.xyxy == pytest.approx(found.detections.xyxy, abs=0.01)


def test_a_part_of_the_users_shapefile_is_refused_before_any_work(cli, tmp_path):
    (tmp_path / "lots.prj").write_text("mine")
    said = cli("detect", "absent.tif", "-o", tmp_path / "lots.shp", "--overwrite").err
    assert "lots.prj exists" in said


def test_a_plain_image_has_pixels_in_csv_and_no_kml(tmp_path):
    Image.fromarray(draw(80, 80, [(20, 30)])).save(image := tmp_path / "lot.png")
    found = skytally.detect(image, model=Bright(), gsd_m=0.3)
    found.save(tmp_path / "found.csv")
    centre = pd.read_csv(tmp_path / "found.csv").loc[0, ["x", "y"]].tolist()
    assert centre == pytest.approx([20, 30], abs=0.6)
    with pytest.raises(OutputError, match="KML needs a place on the map"):
        found.save(tmp_path / "found.kml")


def test_the_terminal_shows_classes_apart_and_folds_what_is_not_imaged(cli, scene, found, tmp_path):
    found.to_geodataframe().assign(**{"class": ["large"] + ["car"] * 5}).to_file(
        saved := tmp_path / "found.gpkg"
    )
    zones = zones_m((0, 0, 36, 24), (500, 0, 520, 20), (600, 0, 620, 20), name=["a", "far", "off"])
    zones.to_file(lots := tmp_path / "lots.gpkg")
    out = cli("count", scene, "--zones", lots, "--detections", saved, "-o", tmp_path / "out").out
    heading, _, row, note = out.splitlines()
    cells = dict(zip(heading.split(), row.split(), strict=True))
    assert (cells["count"], cells["count_car"], cells["count_large"]) == ("6", "5", "1")
    assert note == "Zones that no scene images: 2 (far, off)"
    assert len(pd.read_csv(tmp_path / "out/zones.csv")) == 3
