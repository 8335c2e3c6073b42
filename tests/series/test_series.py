import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skytally.errors import DataWarning
from skytally.zones.series import add_series


def with_series(table):
    return add_series(table)[0]


def totals(table):
    return add_series(table)[1]


def table(counts, margin=3, **columns):
    """From {date: {zone: count}}."""
    rows = [(date, zone, n) for date, zones in counts.items() for zone, n in zones.items()]
    frame = pd.DataFrame(rows, columns=["date", "zone", "count"]).astype({"count": "Int64"})
    margin = pd.NA if margin is None else margin
    ends = {"count_low": frame["count"] - margin, "count_high": frame["count"] + margin}
    rest = {"scene": frame["date"], "coverage": 1.0, "gsd_m": 0.5, "capacity": np.nan}
    return frame.assign(**ends, **{**rest, **columns})


def one_lot(*counts, **settings):
    return table({str(2010 + n): {"a": count} for n, count in enumerate(counts)}, **settings)


def test_change_is_marked_only_beyond_both_intervals():
    result = with_series(one_lot(20, 26, 33, 26, 26)[::-1]).sort_index()
    assert result["change"].tolist() == ["", "", "up", "down", ""]
    assert result["count_change"].tolist() == [pd.NA, 6, 7, -7, 0]


def test_without_intervals_nothing_is_marked():
    counts = one_lot(0, 500, margin=None)
    assert with_series(counts)["change"].tolist() == ["", ""]
    assert totals(counts).table["change"].tolist() == ["", ""]
    assert totals(counts).table["count_low"].isna().all()


def test_a_half_seen_or_clouded_lot_is_no_drop():
    result = with_series(one_lot(100, 50, None, 100, coverage=[1, 0.5, 0, 1]))
    assert result["change"].tolist() == [""] * 4
    assert (result["previous_date"][3], result["count_change"][3]) == ("2010", 0)


def test_one_date_or_none_is_no_series():
    for counts in (one_lot(5), one_lot(5, 6, date=pd.Series([None, None], dtype="str"))):
        assert with_series(counts).equals(counts)
        assert totals(counts) is None


def test_capacity_is_estimated_apart_and_only_where_unknown():
    result = with_series(one_lot(20, 80, 40))
    assert result["capacity_estimate"].tolist() == [80] * 3
    assert result["occupancy_estimate"].tolist() == [0.25, 1, 0.5]
    assert result["capacity"].isna().all()
    for counts in (one_lot(20, 80), one_lot(1, 2, 3, capacity=9), one_lot(1, 2, 3, length_m=90)):
        assert "capacity_estimate" not in with_series(counts)


def test_one_wild_count_in_a_long_series_is_not_the_capacity():
    dates = pd.date_range("2020-01-01", periods=41).strftime("%Y-%m-%d")
    counts = table({date: {"a": n} for date, n in zip(dates, [*range(41, 81), 900], strict=True)})
    assert with_series(counts)["capacity_estimate"][0] == 79


def test_a_lot_that_is_missing_on_one_date_is_no_drop_in_the_total():
    result = totals(
        table({"2018": {"a": 10, "b": 90}, "2019": {"a": 10}, "2020": {"a": 20, "b": 180}})
    )
    assert result.table["count"].tolist() == [10, 10, 20]
    assert result.table["change"].tolist() == ["", "", "up"]
    assert result.table["index"].tolist() == [100, 100, 200]
    assert "1 of 2 zones" in result.method


def test_with_no_zone_on_every_date_there_is_only_the_index():
    result = totals(table({"2018": {"a": 10}, "2019": {"a": 5, "b": 50}, "2020": {"b": 150}}))
    assert result.table["count"].isna().all()
    assert result.table["index"].tolist() == [100, 50, 150]


def test_tiles_of_one_pass_are_one_date_and_a_lot_in_two_counts_once():
    counts = {
        "2018-05-01T10:00:00+00:00": {"a": 10, "b": 20},
        "2018-05-01T10:00:04+00:00": {"b": 21, "c": 30},
        "2018-05-01T15:00:00+00:00": {"a": 1, "b": 2, "c": 3},
    }
    assert totals(table(counts)).table["count"].tolist() == [60, 6]


@given(st.lists(st.tuples(st.integers(1, 9), st.sets(st.integers(1, 5))), min_size=2, max_size=6))
def test_the_index_follows_a_common_trend_whichever_zones_are_seen(dates):
    counts = {
        str(2010 + n): {f"z{size}": level * size for size in {1, *seen}}
        for n, (level, seen) in enumerate(dates)
    }
    expected = [100 * level / dates[0][0] for level, _ in dates]
    assert totals(table(counts)).table["index"].tolist() == pytest.approx(expected, abs=0.06)


def test_sites_that_were_flown_on_different_days_are_totalled_by_year():
    flights = {"2016-07-10": {"a": 100}, "2016-08-02": {"b": 50}}
    result = totals(table(flights | {"2018-06-01": {"b": 70}, "2018-07-21": {"a": 20}}))
    assert result.table[["date", "count", "index"]].values.tolist() == [
        ["2016", 150, 100],
        ["2018", 90, 60],
    ]
    assert "in every year" in result.method


def two_scenes_of_2011(counts, names=("a", "b"), **columns):
    rows = pd.concat([one_lot(50, counts[0]), one_lot(0, counts[1])[1:]], ignore_index=True)
    return rows.assign(scene=["first", *names], **columns)


@pytest.mark.parametrize("names", ["ab", "ba"])
@pytest.mark.parametrize("counts", [(4, 48), (48, 4)])
def test_scenes_of_one_date_that_disagree_are_never_settled_by_name(names, counts):
    with pytest.warns(DataWarning, match="disagree, as on the zone 'a' in 2011"):
        result, total = add_series(two_scenes_of_2011(counts, names))
    assert (result["change"].tolist(), total) == (["", "", ""], None)
    good = counts.index(48)
    finer = two_scenes_of_2011(
        counts, names, gsd_m=[0.5, *np.where(np.arange(2) == good, 0.3, 0.5)]
    )
    for _, total in (
        add_series(finer),
        add_series(two_scenes_of_2011(counts, names), [names[good]]),
    ):
        assert total.table["count"].tolist() == [50, 48]


@pytest.mark.parametrize("counts", [(46, 48), (48, 46)])
def test_scenes_of_one_date_that_agree_give_one_count_in_any_order(counts):
    assert totals(two_scenes_of_2011(counts)).table["count"].tolist() == [50, 48]


def test_one_low_count_does_not_throw_the_next_index():
    counts = {"2016": {"a": 100, "b": 100}, "2018": {"a": 10, "b": 100}, "2020": {"a": 100}}
    assert totals(table(counts)).table["index"].tolist() == [100, 55, pytest.approx(141, abs=0.5)]
