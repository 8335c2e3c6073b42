"""Static STAC catalogues, and assets that need a signature or a payment."""

import json
import pickle

import numpy as np
import pytest
import rasterio
from drawn import Bright, draw, lattice, utm, write, zones_m
from hypothesis import given
from hypothesis import strategies as st
from servers import FileServer, stac_item

import skytally
from skytally.errors import ImageryError, ImageryWarning, InputError
from skytally.imagery import Rect
from skytally.imagery.dates import Period, dates_agree, middle_of_date, parse_date
from skytally.imagery.sources import find_scenes, list_scenes
from skytally.options import ImageryOptions

CARS = lattice(240, 160)
LOT = zones_m((1, 1, 71, 47), name=["lot"])
HERE = LOT.to_crs(4326).total_bounds


def save(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document))
    return path


def catalogue(folder, items, **fields):
    links = [{"rel": "item", "href": save(folder / f"{i['id']}.json", i).name} for i in items]
    return save(folder / "catalog.json", {"type": "Catalog", "links": links, **fields})


def elsewhere(count):
    return [stac_item(f"far{n}", f"far{n}.tif", HERE + 0.001 * (n + 2)) for n in range(count)]


def rows(scenes, **options):
    return skytally.count(scenes, LOT, model=Bright(), **options).table


@pytest.fixture
def lot(tmp_path):
    write(tmp_path / "lot.tif", draw(240, 160, CARS))
    return stac_item("lot", "lot.tif", HERE)


def test_of_18000_items_only_the_one_under_the_zones_is_opened(tmp_path, lot, monkeypatch):
    features = [*elsewhere(17_999), lot]
    items = save(tmp_path / "all.json", {"type": "FeatureCollection", "features": features})
    opened, real_open = set(), rasterio.open
    monkeypatch.setattr(rasterio, "open", lambda href: opened.add(href) or real_open(href))
    counts = skytally.count(items, LOT, model=Bright())
    assert (counts.table["count"].tolist(), list(counts.failures)) == ([24], [])
    assert opened == {str(tmp_path / "lot.tif")}


def test_a_catalogue_on_a_server_is_filtered_before_any_raster_is_asked_for(tmp_path, lot):
    pytest.importorskip("pystac_client")
    cloudy = stac_item("cloudy", "cloudy.tif", HERE, **{"eo:cloud_cover": 80})
    old = stac_item("old", "old.tif", HERE, "2011-01-01T00:00:00Z")
    catalogue(tmp_path, [*elsewhere(20), lot, cloudy, old])
    catalogue(tmp_path / "abroad", elsewhere(3), extent={"spatial": {"bbox": [[0, 0, 1, 1]]}})
    catalogue(tmp_path / "past", [old], extent={"temporal": {"interval": [[None, "2012-01-01"]]}})
    links = [{"rel": "child", "href": f"{to}catalog.json"} for to in ("", "abroad/", "past/")]
    save(tmp_path / "root.json", {"type": "Catalog", "links": links})
    with FileServer(tmp_path) as server:
        table = rows(server.url("root.json"), dates="2019/..", max_cloud_percent=20)
        asked = {name for _, name, _ in server.requests}
    assert table[["scene", "count"]].values.tolist() == [["lot", 24]]
    assert {name.partition(".")[0] for name in asked if ".tif" in name} == {"lot"}
    assert {name for name in asked if "/" in name} == {"abroad/catalog.json", "past/catalog.json"}


def test_a_folder_of_items_is_filtered_and_their_rasters_do_not_come_back(tmp_path, lot):
    catalogue(tmp_path, [*elsewhere(3), lot])
    for n in range(3):
        (tmp_path / f"far{n}.tif").touch()
    assert not skytally.count(tmp_path, LOT, model=Bright()).failures
    with pytest.raises(InputError, match="No scene fits"):
        rows(tmp_path, dates="1999")


@pytest.mark.parametrize(
    "change",
    [
        {"geometry": None, "bbox": None},
        {"geometry": None, "bbox": [*HERE[:2], 0, *HERE[2:], 9]},
        {"geometry": None, "bbox": [179, 59, -179, 61]},
        {"geometry": LOT.geometry[0].__geo_interface__},
    ],
)
def test_an_item_that_does_not_say_where_it_is_is_kept(tmp_path, lot, change):
    assert rows(catalogue(tmp_path, [lot | change, *elsewhere(1)]))["count"].tolist() == [24]


def test_tiles_that_vehicles_were_saved_from_are_kept_beyond_the_zones(tmp_path, lot):
    write(tmp_path / "east.tif", draw(240, 160, CARS), utm() @ utm().translation(240, 0))
    east = zones_m((73, 1, 143, 47)).to_crs(4326).total_bounds
    path = catalogue(tmp_path, [lot, stac_item("east", "east.tif", east), *elsewhere(1)])
    area, options = LOT.geometry, ImageryOptions()
    assert [source.name for source in list_scenes(path, options, area)] == ["lot"]
    [mosaic] = list_scenes(path, options, area, ["lot", "2020/east"])
    assert len(mosaic.tiles) == 2


def test_dates_also_choose_among_plain_files(tmp_path):
    for name in ("a_2018", "b_2020-06-01", "tagged_2018", "undated"):
        write(tmp_path / f"{name}.tif", draw(240, 160, CARS))
    with rasterio.open(tmp_path / "tagged_2018.tif", "r+") as raster:
        raster.update_tags(ACQUISITION_DATE="2021-03-04")
    with pytest.warns(ImageryWarning, match="no date.*undated"):
        assert rows(tmp_path, dates="2020-06/2021")["date"].tolist() == ["2020-06-01", "2021-03-04"]


def test_the_finest_asset_is_read(tmp_path, lot):
    write(tmp_path / "coarse.tif", draw(36, 24, []), utm(2))
    lot["assets"] = {n: {"href": n, "eo:gsd": m} for n, m in [("coarse.tif", 2), ("lot.tif", 0.3)]}
    save(tmp_path / "item.json", lot)
    assert rows(tmp_path)["count"].tolist() == [24]


def test_surveys_that_span_new_year_form_a_series(tmp_path):
    for year, cars in {2015: 24, 2016: 6}.items():
        span = {
            "start_datetime": f"{year}-11-12T11:00:00Z",
            "end_datetime": f"{year + 1}-04-26T12:00:00Z",
        }
        for n, (x0, x1) in enumerate([(0, 120), (120, 240)]):
            item = stac_item(f"tile{n}", f"tile{n}.tif", HERE, None, **span)
            path = save(tmp_path / f"survey{year % 2}/tile{n}.json", item).with_suffix(".tif")
            write(path, draw(240, 160, CARS[:cars])[:, x0:x1], utm() @ utm().translation(x0, 0))
    counts = skytally.count(tmp_path, LOT, model=Bright())
    assert counts.totals.table[["date", "count"]].values.tolist() == [
        ["2015-11/2016-04", 24],
        ["2016-11/2017-04", 6],
    ]
    assert "mosaic_2015-11_2016-04" in counts.vehicles.scenes
    counts.save(tmp_path / ".out")
    assert rows(tmp_path, dates="2016-02")["count"].tolist() == [24]


@given(st.dates(), st.sampled_from([4, 7, 10]), st.dates())
def test_a_period_holds_just_the_days_that_begin_like_it(day, length, other):
    text = day.isoformat()[:length]
    if 1 < day.year < 9999 and 1 < other.year < 9999:
        assert dates_agree(text, day.isoformat())
        assert dates_agree(text, other.isoformat()) == other.isoformat().startswith(text)
        assert Period.of(text).start <= middle_of_date(text) <= Period.of(text).end


@pytest.mark.parametrize("dates", ["20200601", "2020-13", "2021/2020", "2020-6", "2019/2020/2021"])
def test_dates_that_are_not_understood(dates):
    with pytest.raises(InputError, match="not understood"):
        rows("lot.tif", dates=dates)


def test_a_span_is_a_date_like_any_other():
    assert parse_date(span := "2015-11/2016-04") == span
    assert [dates_agree(span, d) for d in ("2015", "2016-04-30", "2016-05")] == [True, True, False]


NOISE = np.random.default_rng(0).integers(1, 255, (1024, 256, 3), np.uint8)


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr("skytally.imagery.raster._REMOTE_TRIES", 2)
    write(tmp_path / "a.tif", NOISE, tiled=True)
    with FileServer(tmp_path) as server:
        server.require_signature("first")
        yield server


def check_read_outlives_its_signature(source, store, issue):
    issue("first")
    with skytally.open_scene(source()) as scene:
        assert (scene.pixels.read(Rect(0, 0, 256, 256)).values == NOISE[:256]).all()
        store.require_signature("second")
        issue("second")
        for reader, y in ((scene, 768), (pickle.loads(pickle.dumps(scene)), 512)):
            assert (reader.pixels.read(Rect(0, y, 256, y + 256)).values == NOISE[y:][:256]).all()


def test_an_expired_signature_is_fetched_again_from_the_item(tmp_path, store):
    pytest.importorskip("pystac_client")
    check_read_outlives_its_signature(
        lambda: find_scenes(store.url("a.json"))[0],
        store,
        lambda signature: save(tmp_path / "a.json", stac_item("a", f"a.tif?sig={signature}")),
    )


@pytest.mark.parametrize("query", ["", "?sig=stale"])
def test_planetary_computer_signs_and_signs_again(tmp_path, store, monkeypatch, query):
    monkeypatch.setattr("skytally.imagery.stac._PLANETARY_COMPUTER", "127.0.0.1")
    monkeypatch.setattr("skytally.imagery.stac._AZURE_STORAGE", "127.0.0.1")
    monkeypatch.setenv("VSICURL_PC_SAS_TOKEN_URL", store.url("token/"))
    monkeypatch.setenv("VSICURL_PC_SAS_SIGN_HREF_URL", store.url("sign") + "?href=")
    item = stac_item("a", store.url("a.tif") + query)
    item["links"] = [{"rel": "root", "href": store.url()}]

    def issue(signature):
        token = {"msft:expiry": "2000-01-01T00:00:00Z", "token": f"sig={signature}"}
        save(tmp_path / "token/imagery", token)

    check_read_outlives_its_signature(lambda: find_scenes(item)[0], store, issue)


@pytest.mark.parametrize(
    ("root", "host", "is_signed"),
    [
        ("planetarycomputer.microsoft.com", "naip.blob.core.windows.net", True),
        ("planetarycomputer.microsoft.com", "example.invalid", False),
        ("example.invalid", "naip.blob.core.windows.net", False),
    ],
)
def test_only_planetary_computers_own_assets_are_marked_for_signing(root, host, is_signed):
    item = stac_item("a", f"https://{host}/a.tif")
    item["links"] = [{"rel": "root", "href": f"https://{root}/api/stac/v1"}]
    assert ("pc_url_signing" in find_scenes(item)[0].href) == is_signed


@pytest.mark.parametrize(
    ("query", "advice"), [("", "409.*wants it signed"), ("?sig=old", "expired")]
)
def test_a_refusal_speaks_of_signing(store, query, advice):
    with pytest.raises(ImageryError, match=advice) as caught:
        skytally.open_scene(store.url("a.tif") + query)
    assert "try again" not in str(caught.value)


@pytest.mark.parametrize(
    "storage",
    [
        {"storage:requester_pays": True},
        {"storage:schemes": {"aws": {"requester_pays": True}}, "storage:refs": ["aws"]},
    ],
)
def test_a_requester_pays_bucket_is_named_and_needs_consent(monkeypatch, storage):
    item = stac_item("a", "s3://bucket/a.tif", **storage)
    monkeypatch.delenv("AWS_REQUEST_PAYER", raising=False)
    assert "requester-pays" in find_scenes(item)[0].fault
    monkeypatch.setenv("AWS_REQUEST_PAYER", "requester")
    assert find_scenes(item)[0].fault is None
