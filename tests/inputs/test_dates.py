import datetime as dt

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skytally.errors import DataWarning
from skytally.imagery.dates import common_date, date_in_name, middle_of_date, parse_date

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("riverside_9_2018", "2018"),
        ("long_beach_84_2016", "2016"),
        ("naip2020", "2020"),
        ("ortho_1-1_hn_s_ca065_2020_1", "2020"),
        ("lot_2021-03", "2021-03"),
        ("lot_2021_03", "2021"),
        ("lot_2021-03-04", "2021-03-04"),
        ("lot_12_2021_03_04", "2021-03-04"),
        ("lot 2021.3.4", "2021-03-04"),
        ("lot_20210304_0012", "2021-03-04"),
        ("lot_20210304T101530Z", "2021-03-04T10:15:30+00:00"),
        ("lot_2021-03-04T10-15-30", "2021-03-04T10:15:30"),
        ("20210304_101530_ssc4_u0001_visual", "2021-03-04T10:15:30"),
        ("09DEC06145803-P1BS-052869858050_01_P002", "2009-12-06T14:58:03+00:00"),
        ("IMG_PHR1B_PMS_201804210157279_ORT_3012345101_R1C1", "2018-04-21T01:57:27"),
        ("m_3311705_ne_11_060_20200503_20200901", "2020-05-03"),
        ("lot_25-03-2021", "2021-03-25"),
        ("lot_03-25-2021", "2021-03-25"),
        ("lot_03.03.2021", "2021-03-03"),
        ("lot 4 March 2021", "2021-03-04"),
        ("lot_04MAR2021", "2021-03-04"),
        ("lot Mar 4th, 2021", "2021-03-04"),
        ("lot_4_march_2021", "2021-03"),
        ("market_2021", "2021"),
        ("survey2021_2021-03-04", "2021-03-04"),
        *[
            (name, None)
            for name in (
                "paris_img1447_rgb",
                "IMG_2019",
                "DJI_2003",
                "P2010",
                "tile_0_2000",
                "city_2000_3000",
                "city_1000_2000",
                "ortho_2000px",
                "ortho_2000x2000",
                "104001002019AB00",
                "lot_2099",
                "lot_20211345",
                "lot_210304",
            )
        ],
    ],
)
def test_date_in_name(name, expected):
    assert date_in_name(name) == expected


@pytest.mark.parametrize(
    "name", ["lot_01-02-2020", "lot_01022020", "2016_vs_2018", "a_20200101_20200601"]
)
def test_an_ambiguous_date_is_not_guessed(name):
    with pytest.warns(DataWarning, match="could be dated .* or "):
        assert date_in_name(name) is None


@settings(max_examples=400)
@given(
    st.dates(dt.date(1990, 1, 1), dt.date(2025, 12, 31)),
    st.sampled_from(["%Y%m%d", "%Y-%m-%d", "%Y_%m_%d", "%d%b%Y", "%B %d, %Y", "%Y-%b-%d"]),
    st.sampled_from(["{}", "lot_7_{}", "{}_rgb", "site-A {} (2)"]),
)
def test_any_day_is_read_back(day, spelling, name):
    assert date_in_name(name.format(day.strftime(spelling))) == day.isoformat()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2020-06-01T10:00:00.123456Z", "2020-06-01T10:00:00+00:00"),
        ("2020-06-01 10:00:00-07:00", "2020-06-01T10:00:00-07:00"),
        ("2020:06:01 10:00:00", "2020-06-01T10:00:00"),
        ("20200601100000", "2020-06-01T10:00:00"),
        ("2020", "2020"),
        ("0000:00:00 00:00:00", None),
        ("unknown", None),
    ],
)
def test_metadata_values(text, expected):
    assert parse_date(text) == expected


def test_common_date():
    assert common_date(["2020-06-01T10:00:00", "2020-06-01T10:00:09"]) == "2020-06-01"
    assert common_date(["2020-06-01", "2020-06-09"]) == "2020-06"
    assert common_date(["2020-01-01", "2020-02-01"]) == "2020"
    assert common_date(["2019", "2018"]) is None


def test_moments_order_times_across_offsets():
    dates = ["2019", "2020-05", "2020-06-02T09:00:00+09:00", "2020-06-01T20:00:00-07:00"]
    assert sorted(dates, key=middle_of_date) == dates != sorted(dates)
