import openpyxl
import pytest
from drawn import zones_m

from skytally import read_zones
from skytally.errors import InputError

BOXES = [(n * 10, 0, n * 10 + 9, 9) for n in range(3)]


def sheet(path, *rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)
    return path


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("total", ["Total", "TOTAL:", None])
@pytest.mark.parametrize("heading", ["Zone", "Facility_i"])
def test_a_totals_row_does_not_change_the_join(tmp_path, total, heading):
    rows = [heading, "Capacity"], [103, 30], [101, 10], [102, 20], [total, 60]
    zones = zones_m(*BOXES, facility_i=[102, 103, 101])
    table = sheet(tmp_path / "spaces.xlsx", ["Spaces"], *rows)
    assert read_zones(zones, capacity=table).capacity.tolist() == [20, 30, 10]


def test_ids_that_could_be_row_numbers_are_refused_with_a_totals_row_too(tmp_path):
    rows = ["zone", "capacity"], [1, 10], [2, 20], [3, 40], ["Total", 70]
    with pytest.raises(InputError, match="row numbers or values of 'facility_i'"):
        read_zones(
            zones_m(*BOXES, facility_i=[2, 3, 1]), capacity=sheet(tmp_path / "s.xlsx", *rows)
        )


def test_a_merged_name_is_refused_and_not_cut_short(tmp_path):
    rows = ["zone", "kind", "capacity"], ["a", "regular", 100], [None, "disabled", 10], ["b", "", 5]
    with pytest.raises(InputError, match="row 3, has the capacity 10 and no zone"):
        read_zones(zones_m(*BOXES, name=[*"abc"]), capacity=sheet(tmp_path / "s.xlsx", *rows))


def test_a_mapping_is_a_table():
    zones = read_zones(zones_m(*BOXES, name=[*"abc"]), capacity={"C": 3, "a": 1, "b": 2})
    assert zones.capacity.tolist() == [1, 2, 3]
