import numpy as np
import pytest
from affine import Affine
from drawn import Bright, draw, lattice, utm, write, zones_m

import skytally
from skytally.errors import DataWarning

IMAGE = draw(600, 400, lattice(600, 400))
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
def test_a_lot_across_two_tiles_is_one_row_and_a_car_in_both_is_one_car(tmp_path, kind):
    tiles(tmp_path, **kind)
    [row] = skytally.count(tmp_path, LOT, model=Bright(), mosaic=True).table.itertuples(index=False)
    assert (row.count, row.coverage, row.date) == (42, 1, "2020-06-01")
    assert len(skytally.detect(tmp_path, model=Bright(), mosaic=True)) == 150


def test_without_the_flag_a_lot_across_tiles_is_pointed_out(tmp_path):
    tiles(tmp_path)
    with pytest.warns(DataWarning, match="--mosaic counts them whole"):
        assert set(skytally.count(tmp_path, LOT, model=Bright()).table["status"]) == {"partial"}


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


def test_undated_views_of_one_place_are_no_mosaic(tmp_path):
    scenes = [write(tmp_path / name, IMAGE) for name in ("before.tif", "after.tif")]
    with pytest.raises(skytally.SkytallyError, match="same ground"):
        skytally.count(scenes, LOT, model=Bright(), mosaic=True)
