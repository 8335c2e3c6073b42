import pickle
from pathlib import Path

import cv2
import numpy as np
import pytest
import rasterio.shutil
from affine import Affine
from drawn import Bright, draw, lattice, utm, write, zones_m
from rasterio.enums import Resampling
from rasterio.vrt import WarpedVRT

import skytally
from skytally.errors import ImageryError, ImageryWarning
from skytally.imagery import mosaic as mosaics
from skytally.imagery.sources import list_scenes
from skytally.options import ImageryOptions

IMAGE = draw(600, 400, lattice(600, 400))
OPEN_FILES = Path("/proc/self/fd")
LOT = zones_m((48, 24, 132, 96))  # 7 × 6 cars, across the join


def tiles(folder, date="2020-06-01", shift_px=0.0, collar=False, image=IMAGE):
    left, right = image[:, :340].copy(), image[:, 260:]
    if collar:
        left[:, 300:] = 0
    write(folder / f"a_{date}.tif", left)
    write(folder / f"b_{date}.tif", right, utm() @ Affine.translation(260 + shift_px, 0))


@pytest.mark.parametrize(
    "kind", [{}, {"shift_px": 0.4}, {"collar": True}, {"image": IMAGE.astype(np.uint16) * 3 + 99}]
)
@pytest.mark.parametrize("mosaic", [None, True])
def test_a_lot_across_two_tiles_is_one_row_and_a_car_in_both_is_one_car(tmp_path, kind, mosaic):
    tiles(tmp_path, **kind)
    [row] = skytally.count(tmp_path, LOT, model=Bright(), mosaic=mosaic).table.itertuples(
        index=False
    )
    assert (row.scene, row.count, row.coverage, row.date) == (
        "mosaic_2020-06-01",
        42,
        1,
        "2020-06-01",
    )
    assert len(skytally.detect(tmp_path, model=Bright(), mosaic=mosaic)) == 150


def test_tiles_can_be_kept_apart(tmp_path):
    tiles(tmp_path)
    rows = skytally.count(tmp_path, LOT, model=Bright(), mosaic=False).table
    assert rows["status"].tolist() == ["partial"] * 2


def test_each_date_is_a_mosaic_of_its_own(tmp_path):
    tiles(tmp_path)
    tiles(tmp_path, "2021-06-01", image=draw(600, 400, []))
    rows = skytally.count(tmp_path, LOT, model=Bright(), mosaic=True).table
    assert rows[["date", "count"]].values.tolist() == [["2020-06-01", 42], ["2021-06-01", 0]]


def test_the_gap_between_far_tiles_is_neither_read_nor_counted(tmp_path):
    write(tmp_path / "a.tif", IMAGE)
    write(tmp_path / "b.tif", IMAGE, utm() @ Affine.translation(200_000, 100_000))
    detector = Bright()
    [row] = skytally.count(tmp_path, model=detector, mosaic=True).table.itertuples(index=False)
    assert (row.count, row.coverage) == (300, 1)
    assert row.area_m2 == pytest.approx(2 * 180 * 120, rel=2e-3)
    assert len(detector.windows) < 30


def test_a_gap_between_tiles_is_unseen_once(tmp_path):
    write(tmp_path / "a.tif", IMAGE[:200])
    write(tmp_path / "b.tif", IMAGE[200:, :300], utm() @ Affine.translation(0, 200))
    lot = zones_m((60, 30, 120, 90))  # a quarter of it is in the missing corner
    [row] = skytally.count(tmp_path, lot, model=Bright(), mosaic=True).table.itertuples(index=False)
    assert row.coverage == pytest.approx(0.75, abs=0.005)


def test_year_folders_date_their_scenes(tmp_path):
    for year, image in ((2016, IMAGE), (2018, draw(600, 400, []))):
        (folder := tmp_path / "2011 survey" / str(year)).mkdir(parents=True)
        write(folder / "lot.tif", image)
    for mosaic in (False, True):
        rows = skytally.count(tmp_path, LOT, model=Bright(), mosaic=mosaic).table
        assert rows[["date", "count"]].values.tolist() == [["2016", 42], ["2018", 0]]


def cut(path, image, x0, x1, y=0, **profile):
    path.parent.mkdir(exist_ok=True)
    return write(path, image[:, x0:x1], utm() @ Affine.translation(x0, y), **profile)


def found(scenes, **options):
    """The number of vehicles in each scene."""
    rows = skytally.count(scenes, model=Bright(), **options).table
    return dict(rows[["scene", "count"]].values.tolist())


def without(*lacking):
    return draw(600, 400, [car for car in lattice(600, 400) if car not in lacking])


@pytest.mark.parametrize("date", ["", "_2020"])
@pytest.mark.parametrize("form", ["overlap", "touch", "copy", "jpeg", "tone"])
def test_tiles_cut_from_one_image_are_one_scene(tmp_path, date, form):
    end, start = {"touch": (300, 300), "copy": (600, 0)}.get(form, (400, 160))
    profile = {"compress": "jpeg", "jpeg_quality": 60} if form == "jpeg" else {}
    cut(tmp_path / f"a{date}.tif", IMAGE, 0, end, **profile)
    image = (IMAGE * 0.85 + 20).astype(np.uint8) if form == "tone" else IMAGE
    cut(tmp_path / f"b{date}.tif", image, start + 3 * (form == "jpeg"), 600, **profile)
    assert found(tmp_path) == {f"mosaic{date}": 150}


def test_undated_views_of_one_place_that_differ_by_a_car_stay_apart(tmp_path):
    write(tmp_path / "before.tif", IMAGE)
    write(tmp_path / "after.tif", without((300, 220)))
    assert found(tmp_path) == {"before": 150, "after": 149}
    with pytest.raises(ImageryError, match="same ground"):
        found(tmp_path, mosaic=True)


@pytest.mark.parametrize("names", ["ab", "ba"])
@pytest.mark.parametrize("start", [0, 160, 320])
def test_scenes_of_one_date_that_disagree_are_not_settled_by_name(tmp_path, names, start):
    full, empty = (f"{name}_2020" for name in names)
    cut(tmp_path / f"{full}.tif", IMAGE, 0, 400)
    cut(tmp_path / f"{empty}.tif", draw(600, 400, []), start, 600)
    with pytest.warns(ImageryWarning, match="differ where they overlap"):
        assert found(tmp_path) == {full: 100, empty: 0}
    with pytest.raises(ImageryError, match="same ground and differ"):
        found(tmp_path, mosaic=True)


@pytest.mark.parametrize("names", ["ab", "ba"])
def test_dated_tiles_flown_minutes_apart_join_by_place_not_by_name(tmp_path, names):
    west, east = (tmp_path / f"{name}_2020-06-01.tif" for name in names)
    cut(west, IMAGE, 0, 360)
    cut(east, (without((300, 220), (340, 60)) * 0.9 + 15).astype(np.uint8), 280, 600)
    assert found(tmp_path) == found([east, west]) == {"mosaic_2020-06-01": 150}


def test_two_times_of_one_day_stay_apart(tmp_path):
    for time in ("090000", "150000"):
        write(tmp_path / f"lot_20200601T{time}.tif", IMAGE)
    assert list(found(tmp_path).values()) == [150, 150]


def test_only_tiles_that_touch_and_are_alike_join_and_each_group_has_a_name(tmp_path):
    for site, y in (("north", 0), ("south", 5000)):
        cut(tmp_path / f"{site}1_2020.tif", IMAGE, 0, 340, y)
        cut(tmp_path / f"{site}2_2020.tif", IMAGE, 260, 600, y)
    cut(tmp_path / "far_2020.tif", IMAGE, 0, 600, 9000)
    write(tmp_path / "corner_2020.tif", IMAGE, utm() @ Affine.translation(600, 400))
    write(tmp_path / "grey_2020.tif", IMAGE[..., 0])
    write(tmp_path / "finer_2020.tif", cv2.resize(IMAGE, None, fx=2, fy=2), utm(0.15))
    names = ["far_2020", "corner_2020", "grey_2020", "finer_2020"]
    names += ["mosaic_2020_north1_2020", "mosaic_2020_south1_2020"]
    backwards = sorted(tmp_path.iterdir(), reverse=True)
    assert found(tmp_path) == found(backwards) == dict.fromkeys(names, 150)


def test_undated_surveys_in_folders_of_their_own_are_not_mixed(tmp_path):
    for survey, image in (("full", IMAGE), ("empty", draw(600, 400, []))):
        cut(tmp_path / survey / "a.tif", image, 0, 300)
        cut(tmp_path / survey / "b.tif", image, 300, 600)
    assert found(tmp_path) == {"mosaic_full_a": 150, "mosaic_empty_a": 0}


@pytest.mark.parametrize("mosaic", [None, True])
@pytest.mark.parametrize(("level", "compress"), [(255, "deflate"), (255, "jpeg"), (0, "jpeg")])
def test_a_blank_collar_gives_way_to_another_tiles_data(tmp_path, mosaic, level, compress):
    collared = IMAGE.copy()
    collared[:, 203:] = level
    cut(tmp_path / "a.tif", collared, 0, 400, compress=compress)
    cut(tmp_path / "b.tif", IMAGE, 160, 600)
    assert found(tmp_path, mosaic=mosaic) == {"mosaic": 150}


def test_a_mask_for_a_tile_or_for_the_mosaic_hides_its_ground(tmp_path):
    (folder := tmp_path / "tiles").mkdir()
    tiles(folder)
    cv2.imwrite(str(plain := tmp_path / "b_2020-06-01.png"), np.ones((400, 340), np.uint8))
    named = zones_m((78, 0, 180, 120), scene=["mosaic_2020-06-01"])
    for mask in (plain, named):
        assert found(folder, mask=mask) == {"mosaic_2020-06-01": 60}


def test_a_file_that_will_not_open_fails_alone(tmp_path):
    tiles(tmp_path)
    (tmp_path / "c_2020-06-01.tif").write_bytes(b"not a raster")
    with pytest.warns(ImageryWarning, match="c_2020-06-01 was left out"):
        assert found(tmp_path) == {"mosaic_2020-06-01": 150}
    with pytest.raises(ImageryError, match="not a raster"):
        found(tmp_path, mosaic=True)


@pytest.mark.parametrize("start", [560, 600])
def test_tiles_that_break_off_fail_alone(tmp_path, start):
    tiles(tmp_path)
    for name, x, y in (("c", start, 0), ("d", 0, 400)):
        path = write(tmp_path / f"{name}_2020-06-01.tif", IMAGE, utm() @ Affine.translation(x, y))
        path.write_bytes(path.read_bytes()[:400_000])
    with pytest.warns(ImageryWarning, match="was left out: .*truncated"):
        vehicles = skytally.detect(tmp_path, model=Bright())
    assert (len(vehicles), vehicles.scenes) == (150, ["mosaic_2020-06-01"])
    assert sorted(failure.name for failure in vehicles.failures) == ["c_2020-06-01", "d_2020-06-01"]


def test_tiles_in_two_crs_are_one_scene(tmp_path):
    cut(tmp_path / "a_2020.tif", IMAGE, 0, 340)
    with (
        rasterio.open(cut(tmp_path / ".utm/b.tif", IMAGE, 260, 600)) as tile,
        WarpedVRT(tile, crs="EPSG:32632", resampling=Resampling.cubic) as turned,
    ):
        rasterio.shutil.copy(turned, tmp_path / "b_2020.tif", driver="GTiff")
    assert found(tmp_path) == {"mosaic_2020": 150}


def test_vehicles_saved_tile_by_tile_are_counted_so(tmp_path):
    tiles(tmp_path)
    saved = skytally.detect(tmp_path, model=Bright(), mosaic=False)
    rows = skytally.count(tmp_path, detections=saved, mask=zones_m((0, 0, 12, 120))).table
    assert rows["scene"].tolist() == ["a_2020-06-01", "b_2020-06-01"]
    assert rows["status"].tolist() == ["partial", "ok"]


def patch(seed):
    """A small picture that differs from any other."""
    cells = np.random.default_rng(seed).integers(30, 220, (4, 8, 3), np.uint8)
    return cells.repeat(8, 0).repeat(8, 1)


def list_tiles(folder, **options):
    """The names of the tiles of each scene."""
    sources = list_scenes(folder, ImageryOptions(**options))
    return sorted([tile.name for tile in source.tiles] or [source.name] for source in sources)


@pytest.mark.filterwarnings("ignore:Scenes of one date differ")
@pytest.mark.parametrize("date", ["", "_2020"])
@pytest.mark.parametrize("agree", [True, False])
def test_the_pairs_of_a_stack_grow_only_as_its_scenes_do(tmp_path, monkeypatch, date, agree):
    for n in range(30):
        shift = Affine.translation(n / 300, 0)
        write(tmp_path / f"{n:02}a{date}.tif", patch(0 if agree else n), utm() @ shift)
    relate, pairs = mosaics._relate_tiles, []
    monkeypatch.setattr(
        mosaics, "_relate_tiles", lambda *a, **k: pairs.append(relate(*a, **k)) or pairs[-1]
    )
    assert list(map(len, list_tiles(tmp_path))) == ([30] if agree else [1] * 30)
    assert sum(map(len, pairs)) <= 4 * 30


@pytest.mark.parametrize("start", [32, 24])
def test_many_surveys_of_one_place_each_join_in_their_folder(tmp_path, start):
    for n in range(7):
        cut(tmp_path / f"s{n}/a.tif", patch(n), 0, 32)
        cut(tmp_path / f"s{n}/b.tif", patch(n), start, 64)
    assert list_tiles(tmp_path) == [[f"s{n}/a", f"s{n}/b"] for n in range(7)]


def test_scenes_that_differ_deep_in_a_stack_are_not_joined_by_a_neighbour(tmp_path):
    for n in range(7):
        write(tmp_path / f"{n}.tif", patch(max(n - 4, 0)))
    write(tmp_path / "beside.tif", patch(9), utm() @ Affine.translation(64, 0))
    assert list_tiles(tmp_path) == [list("01234"), ["5"], ["6"], ["beside"]]


@pytest.mark.skipif(not OPEN_FILES.is_dir(), reason="It counts open files as Linux does")
def test_a_mosaic_keeps_few_of_its_masks_open(tmp_path, monkeypatch):
    monkeypatch.setattr("skytally.imagery.raster._MOST_OPEN", 2)
    for n in range(10):
        for folder, image in (("tiles", patch(n)), ("masks", np.full((32, 64), n % 2, np.uint8))):
            (tmp_path / folder).mkdir(exist_ok=True)
            write(tmp_path / f"{folder}/t{n}.tif", image, utm() @ Affine.translation(64 * n, 0))
    [source] = list_scenes(tmp_path / "tiles", ImageryOptions(mask=tmp_path / "masks"))
    before = len([*OPEN_FILES.iterdir()])
    with pickle.loads(pickle.dumps(source.scene)) as scene:
        hidden = scene.read(scene.grid(), scene.grid().rect).hidden
        assert len([*OPEN_FILES.iterdir()]) <= before + 4
    assert (hidden == (np.arange(640) // 64 % 2 == 1)).all()
