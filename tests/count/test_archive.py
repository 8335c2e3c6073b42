"""Several dates of one place: their masks, references and zone files."""

import numpy as np
import pandas as pd
import pytest
from affine import Affine
from drawn import Bright, draw, lattice, utm, write, zones_m

import skytally
from skytally.errors import DataWarning, InputError

IMAGE = draw(400, 400, lattice(400, 400))
WEST, EAST = (0, 0, 60, 120), (60, 0, 120, 120)
LOTS = zones_m(WEST, EAST, name=["west", "east"])


@pytest.fixture
def archive(tmp_path):
    (folder := tmp_path / "archive").mkdir()
    for year in (2016, 2018, 2020):
        write(folder / f"site_{year}.tif", IMAGE)
    return folder


def obscured(scenes, mask):
    table = skytally.count(scenes, LOTS, model=Bright(), mask=mask).table
    assert set(table["count"].dropna()) == {50}
    return table.loc[table["status"] == "obscured", ["date", "zone"]].values.tolist()


def cloud_raster(path, side):
    values = np.zeros((40, 40), np.uint8)
    values[:, side[0] // 3 : side[2] // 3] = 1
    return write(path, values, utm() @ Affine.scale(10))


def test_a_mask_is_for_the_date_or_scene_in_its_name(archive, tmp_path):
    (masks := tmp_path / "masks").mkdir()
    zones_m(WEST).to_file(masks / "cloud_2016.gpkg")
    zones_m(WEST).to_file(masks / "cloud_1999.gpkg")
    cloud_raster(masks / "site_2018_cloud.tif", EAST)
    expected = [["2016", "west"], ["2018", "east"]]
    for given in (masks, sorted(masks.iterdir()), f"{masks}/*cloud*"):
        assert obscured(archive, given) == expected


def test_masks_beside_their_scenes_are_not_scenes(archive):
    cloud_raster(archive / "site_2020_cloud.tif", WEST)
    assert obscured(archive, None) == []
    assert obscured(archive, f"{archive}/*_cloud.tif") == [["2020", "west"]]


@pytest.mark.parametrize(
    "fields",
    [
        {"Date": ["2016", "2020-06-01"]},
        {"date": pd.to_datetime(["2016-03-01", "2020-06-01"])},
        {"scene": ["site_2016", "SITE_2020.tif"]},
    ],
)
def test_a_masks_features_go_by_their_fields(archive, fields):
    assert obscured(archive, zones_m(WEST, EAST, **fields)) == [["2016", "west"], ["2020", "east"]]


def test_a_mask_that_names_nothing_is_for_all_and_one_for_other_dates_is_refused(archive):
    assert len(obscured(archive, zones_m(WEST))) == 3
    with pytest.raises(InputError, match="other scenes or dates"):
        obscured(archive, zones_m(WEST, date=["1999"]))


@pytest.mark.parametrize("which", [{"scene": "site_2018"}, {"date": "2018"}])
def test_a_reference_is_scored_only_on_the_scene_that_was_counted(archive, which):
    lots = LOTS.assign(reference=[40, 50], **which)
    with pytest.warns(DataWarning, match="for another scene"):
        scored = skytally.evaluate_counts(skytally.count(archive, lots, model=Bright())).zones
    with pytest.warns(DataWarning, match="not scored"):
        compared = skytally.compare(archive, [Bright()], zones=lots).tables["zone_errors"]
    for rows in (scored, compared):
        assert rows[["scene", "count_error"]].values.tolist() == [
            ["site_2018", 10],
            ["site_2018", 0],
        ]


def test_one_reference_for_several_dates_is_refused(archive):
    counts = skytally.count(archive, LOTS.assign(reference=[40, 50]), model=Bright())
    with pytest.raises(InputError, match="one reference for 3 dates"):
        skytally.evaluate_counts(counts)


def test_zone_files_add_up_and_no_other_file_is_dropped(cli, archive, tmp_path):
    LOTS[:1].to_file(west := tmp_path / "west.gpkg")
    LOTS[1:].rename(columns={"name": "NAME"}).to_crs(4326).to_file(east := tmp_path / "east.shp")
    start = "count", archive / "site_2016.tif", "--zones", west, "--zones", east, "-o", tmp_path
    assert "--capacity takes one" in cli(*start, "--capacity", "a.csv", "--capacity=b.csv").err
    assert cli(*start).code == 0
    assert pd.read_csv(tmp_path / "zones.csv")["zone"].tolist() == ["west", "east"]
