"""`compare`, `calibrate` and `evaluate counts` read a zone's `reference` by one rule."""

import re

import pytest
from affine import Affine
from drawn import Bright, draw, lattice, utm, write, zones_m

import skytally
from skytally.errors import DataWarning, InputError

STRIPS = [(0, y, 120, y + 12) for y in range(0, 72, 12)]


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    """Ten cars in each strip."""
    path = tmp_path_factory.mktemp("strips") / "strips.tif"
    return write(path, draw(400, 240, lattice(400, 240)))


def lots(last, strips=STRIPS, **columns):
    first = "10" if isinstance(last, str) else 10
    return zones_m(*strips, name=list("abcdef"), reference=[first] * 5 + [last], **columns)


def compare(scenes, zones):
    row = skytally.compare(scenes, [Bright()], zones=zones).tables["models"].iloc[0]
    return row["zones"], row["mean_abs_count_error"]


def calibrate(scenes, zones):
    fit = skytally.calibrate(scenes, zones, model=Bright())
    return fit.intervals["zones"][0], fit.errors["mean_abs_count_error"][0]


def evaluate_counts(scenes, zones):
    row = skytally.evaluate_counts(skytally.count(scenes, zones, model=Bright())).summary.iloc[0]
    return row["zones"], row["mean_abs_count_error"]


@pytest.fixture(params=[compare, calibrate, evaluate_counts])
def score(request):
    return request.param


@pytest.mark.parametrize("blank", [None, " ", "n/a", "#N/A", "-"])
def test_a_blank_leaves_the_zone_out_by_name(scene, score, blank):
    with pytest.warns(DataWarning, match=r"not scored \(no reference.*'f'"):
        assert score(scene, lots(blank)) == (5, 0)


@pytest.mark.parametrize("wrong", [-3, "-3", "full", "10-12", "inf"])
def test_what_is_no_count_is_refused(scene, score, wrong):
    with pytest.raises(InputError, match=re.escape(f"reference is '{wrong}'. Give a number of 0")):
        score(scene, lots(wrong))


@pytest.mark.parametrize(("given", "number"), [(12.5, 12.5), ("12,5", 12.5), ("1,234", 1234)])
def test_a_number_is_read_as_people_write_it(scene, score, given, number):
    assert score(scene, lots(given)) == pytest.approx((6, (number - 10) / 6), abs=1e-3)


def test_a_whole_zones_reference_is_not_held_against_a_part(scene, score):
    with pytest.warns(DataWarning, match="only partly imaged.*'f'"):
        assert score(scene, lots(20, [*STRIPS[:5], (0, 60, 240, 72)])) == (5, 0)


def test_a_reference_names_a_scene_or_a_tile_as_any_file_does(score, tmp_path):
    for name, x in (("north_2020-06-01", 0), ("beside_2020-06-01", 400), ("north_2022-06-01", 0)):
        cars = lattice(400, 240) if "2020" in name else []
        write(tmp_path / f"{name}.tif", draw(400, 240, cars), utm() @ Affine.translation(x, 0))
    with pytest.warns(DataWarning, match="for another scene"):
        assert score(tmp_path, lots(10, scene=[r"D:\Archive\NORTH_2020-06-01.TIF"] * 6)) == (6, 0)
    with pytest.raises(InputError, match="rename the column"):
        score(tmp_path, lots(10, scene=["south_2020-06-01"] * 6))
    with pytest.raises(InputError, match="one reference for 2 dates"):
        score(tmp_path, lots(10))
