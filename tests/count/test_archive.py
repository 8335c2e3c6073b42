"""Several dates of one place: their masks, references and zone files."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from affine import Affine
from drawn import UTM, Bright, box_m, draw, lattice, utm, write, zones_m

import skytally
from skytally.errors import DataWarning, ImageryWarning, InputError
from skytally.imagery.sources import find_scenes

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
    assert set(table["count"].dropna()) <= {50}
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
    for given in (masks, f"{masks}/*cloud*"):
        with pytest.warns(DataWarning, match="hide nothing.*cloud_1999"):
            assert obscured(archive, given) == expected
    unused, *used = sorted(masks.iterdir())
    assert obscured(archive, used) == expected
    with pytest.raises(InputError, match="cloud_1999.gpkg is for other scenes or dates"):
        obscured(archive, [*used, unused])
    assert skytally.detect(archive, model=Bright(), mask=used).describe_scenes() == [
        f"site_2016: dated 2016 by its file name; masked by {used[0]}",
        f"site_2018: dated 2018 by its file name; masked by {used[1]}",
        "site_2020: dated 2020 by its file name",
    ]


def test_masks_beside_their_scenes_are_not_scenes(archive):
    cloud_raster(archive / "site_2020_cloud.tif", WEST)
    with pytest.warns(ImageryWarning, match="site_2020_cloud.tif .named like a mask"):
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


@pytest.mark.parametrize("name", ["roofs", "roofs_2016", "site_2020_roofs", "smoke_2016"])
@pytest.mark.parametrize("other", ["cloud_2018", "site_2016_cloud", "trees"])
def test_one_mask_never_changes_what_another_is_for(archive, tmp_path, name, other):
    zones_m(WEST).to_file(first := tmp_path / f"{name}.gpkg")
    zones_m(EAST).to_file(second := tmp_path / f"{other}.gpkg")
    apart = obscured(archive, first) + obscured(archive, second)
    assert obscured(archive, [first, second]) == sorted(apart, key=lambda row: row[0])


RING = box_m(*WEST).exterior


@pytest.mark.parametrize(
    "shape",
    [
        shapely.LineString(RING),
        shapely.MultiLineString([shapely.LineString(RING)]),
        shapely.GeometryCollection([shapely.force_3d(shapely.LineString(RING)), box_m(0, 0, 1, 1)]),
    ],
)
def test_a_closed_line_is_an_outline(archive, shape):
    mask = gpd.GeoSeries([shape], crs=UTM)
    assert obscured(archive / "site_2016.tif", mask) == [["2016", "west"]]


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        (gpd.GeoSeries([shapely.LineString(RING.coords[:-1])], crs=UTM), "not closed"),
        (gpd.GeoSeries([box_m(*WEST), RING.centroid], crs=UTM), "a point"),
        (zones_m(WEST).set_crs(32632, allow_override=True), "touches no scene.*CRS"),
        (zones_m((500, 0, 600, 100)), "touches no scene"),
        (zones_m(WEST)[:0], "is empty"),
        (zones_m(WEST, scene=["site_2017"]), "other scenes or dates"),
        (box_m(*WEST), "not a Polygon"),
    ],
)
def test_a_mask_that_would_hide_nothing_is_refused(archive, mask, cause):
    with pytest.raises(InputError, match=cause):
        obscured(archive, [zones_m(EAST), mask])


def test_a_scenes_own_raster_mask_in_the_wrong_place_is_refused_in_a_folder_too(archive, tmp_path):
    (masks := tmp_path / "masks").mkdir()
    cloud_raster(masks / "site_2016_cloud.tif", WEST)
    write(masks / "site_2018_cloud.tif", np.ones((400, 400), np.uint8), crs="EPSG:32632")
    with pytest.raises(InputError, match="site_2018_cloud.tif touches no scene"):
        obscured(archive, masks)


def test_features_and_files_that_go_unused_are_named(archive, tmp_path):
    (masks := tmp_path / "masks").mkdir()
    zones_m(WEST, EAST, scene=["site_2016", "site_2017"]).to_file(masks / "all.shp")
    (masks / "more.zip").touch()
    with pytest.warns(DataWarning) as said:
        assert obscured(archive, masks) == [["2016", "west"]]
    files, features = (str(each.message) for each in said if each.category is DataWarning)
    assert f"masks: {masks / 'more.zip'}. " in files
    assert "all.shp (site_2017)" in features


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


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson"])
def test_saved_vehicles_stay_with_their_own_namesake(tmp_path, suffix):
    for year, cars in ((2016, 30), (2018, 70)):
        (folder := tmp_path / "all" / str(year)).mkdir(parents=True)
        write(folder / "lot.tif", draw(400, 400, lattice(400, 400)[:cars]))
    skytally.detect(tmp_path / "all", model=Bright()).save(saved := tmp_path / f"cars{suffix}")
    assert skytally.count(tmp_path / "all", detections=saved).table["count"].tolist() == [30, 70]
    assert skytally.count(folder, detections=saved).table["count"].tolist() == [70]


@pytest.mark.parametrize(
    ("scenes", "masks", "hidden"),
    [
        ("lot_1 lot_2 lot_10", "lot_1_cloud", "lot_1"),
        ("lot_1 lot_2", "lot_1_cloud lot_3_cloud", "lot_1 lot_2"),
        ("lot_1 lot_2", "lot_1 roofs", "lot_1 lot_2"),
        ("north_2018 south_2018", "north_2018_cloud east_2016_cloud", "north_2018"),
        ("2016/lot 2018/other", "lot_2018_cloud other_2018_cloud", "other"),
        ("2016/lot 2018/lot", "2018/cloud", "2018/lot"),
        ("2016/lot 2018/lot", "2018/masks/lot_cloud", "2018/lot"),
        ("a_2016 a_2018", "roofs_2024 trees_2018", "a_2018"),
    ],
)
def test_a_folder_of_masks_may_cover_more_than_the_scenes(tmp_path, scenes, masks, hidden):
    for top, names in (("scenes", scenes), ("masks", masks)):
        for name in names.split():
            (path := tmp_path / top / f"{name}.tif").parent.mkdir(parents=True, exist_ok=True)
            write(path, IMAGE) if top == "scenes" else cloud_raster(path, WEST)
    options = {"model": Bright(), "mask": tmp_path / "masks", "mosaic": False}
    rows = skytally.count(tmp_path / "scenes", LOTS, **options).table
    assert rows["scene"][rows["status"] == "obscured"].tolist() == hidden.split()


@pytest.mark.parametrize("which", [{"scene": "old/site_2016.tif"}, {"date": "12 July 2016"}])
@pytest.mark.parametrize("mosaic", [False, True])
def test_a_reference_is_never_scored_on_another_year(archive, which, mosaic):
    lots, settings = LOTS.assign(reference=[40, 50], **which), {"model": Bright(), "mosaic": mosaic}
    assert (
        len(
            skytally.evaluate_counts(
                skytally.count(archive / "site_2016.tif", lots, **settings)
            ).zones
        )
        == 2
    )
    with pytest.raises(InputError, match="rename the column"):
        skytally.evaluate_counts(skytally.count(archive / "site_2020.tif", lots, **settings))
    with pytest.raises(InputError, match="rename the column"):
        skytally.calibrate(archive / "site_2020.tif", lots, **settings)


@pytest.mark.parametrize(
    ("folders", "dates"),
    [
        (["2016/06/12", "2016/07/14"], ["2016-06-12", "2016-07-14"]),
        (["naip_2016/north", "2018-05-01"], ["2016", "2018-05-01"]),
        (["store_2014", "2000 Main St", "18/2010"], [None] * 3),
        (["2016/a", "2016/b"], [None] * 2),
    ],
)
def test_a_folder_gives_a_date_only_if_named_for_that(folders, dates):
    assert [s.folder_date for s in find_scenes([f"{name}/a.tif" for name in folders])] == dates


def test_each_zone_keeps_the_name_from_its_own_file(tmp_path):
    LOTS[:1].to_file(west := tmp_path / "a.gpkg")
    LOTS[1:].rename(columns={"name": "lot_id"}).to_file(east := tmp_path / "b.gpkg")
    assert skytally.read_zones([west, east, west]).names.tolist() == ["west", "east"]
    LOTS[1:].assign(name="west").to_file(again := tmp_path / "c.gpkg")
    assert skytally.read_zones([west, again]).names.tolist() == ["a west", "c west"]


@pytest.mark.parametrize("name", ["lot_cloud.json", "cloud_2018.zip"])
def test_a_file_that_is_named_like_a_scenes_mask_is_never_skipped(tmp_path, name):
    scene = write(tmp_path / "lot.tif", draw(80, 80, []))
    (masks := tmp_path / "masks").mkdir()
    zones_m((0, 0, 9, 9)).to_file(masks / "roofs.gpkg")
    (masks / "lot.txt").touch()
    with pytest.warns(UserWarning, match="not taken for masks.*lot.txt"):
        skytally.open_scene(scene, mask=masks)
    (masks / name).touch()
    with pytest.raises(InputError, match=f"{name} is named like a mask for lot"):
        skytally.open_scene(scene, mask=masks)
