import json

import numpy as np
import pytest
import rasterio
from rasterio.transform import from_origin
from servers import stac_item

from skytally.imagery.metadata import Metadata, read_metadata, stac_metadata


def imd(bands="BGRN", band_id="Multi", cloud="0.042"):
    groups = "".join(
        f"BEGIN_GROUP = BAND_{band}\n\tabsCalFactor = 0.01;\nEND_GROUP = BAND_{band}\n"
        for band in bands
    )
    return (
        f'version = "28.4";\ngenerationTime = 2023-01-05T08:00:00.000000Z;\nbandId = "{band_id}";\n'
        f"{groups}BEGIN_GROUP = IMAGE_1\n\tfirstLineTime = 2019-05-04T18:40:11.250000Z;\n"
        f"\tmeanCollectedGSD = 0.331;\n\tmeanOffNadirViewAngle =  14.4;\n\tcloudCover = {cloud};\n"
        "END_GROUP = IMAGE_1\nEND;\n"
    )


MAXAR = Metadata("2019-05-04T18:40:11+00:00", 4.2, 0.331, 14.4, (3, 2, 1))


def metadata_of(path, **tags):
    profile = {"width": 2, "height": 2, "count": 1, "dtype": "uint8", "crs": "EPSG:32611"}
    with rasterio.open(path, "w", transform=from_origin(5, 5, 1, 1), **profile) as out:
        out.write(np.ones((1, 2, 2), "uint8"))
        out.update_tags(**tags)
    with rasterio.open(path) as dataset:
        return read_metadata(str(path), dataset)


@pytest.mark.parametrize(
    ("raster", "sidecar"),
    [("a_2001.tif", "a_2001.IMD"), ("a.tif", "a.imd"), ("a-M2AS_R1C2-05.TIF", "a-M2AS-05.IMD")],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_maxar_imd(tmp_path, raster, sidecar, newline):
    (tmp_path / sidecar).write_text(imd(), newline=newline)
    assert metadata_of(tmp_path / raster) == MAXAR


def test_imd_as_gdal_reads_it(tmp_path):
    (tmp_path / "a.IMD").write_text(imd())
    metadata_of(tmp_path / "a.tif")
    with rasterio.open(tmp_path / "a.tif") as dataset:
        assert read_metadata("https://example.invalid/a.tif", dataset) == MAXAR


@pytest.mark.parametrize(
    ("bands", "band_id", "expected"),
    [
        (["C", "B", "G", "Y", "R", "RE", "N", "N2"], "Multi", (5, 3, 2)),
        ("RGB", "RGB", (1, 2, 3)),
        ("P", "P", None),
    ],
)
def test_maxar_band_order_and_unknown_cloud(tmp_path, bands, band_id, expected):
    (tmp_path / "a.IMD").write_text(imd(bands, band_id, cloud="-999.000"))
    found = read_metadata(str(tmp_path / "a.tif"))
    assert (found.bands, found.cloud_percent) == (expected, None)


def test_maxar_xml(tmp_path):
    (tmp_path / "a.XML").write_text(
        "<isd><IMD><BANDID>Multi</BANDID><BAND_B></BAND_B><BAND_G></BAND_G><BAND_R></BAND_R><IMAGE>"
        "<FIRSTLINETIME>2019-05-04T18:40:11.25Z</FIRSTLINETIME><CLOUDCOVER>4.2e-02</CLOUDCOVER>"
        "<MEANCOLLECTEDGSD>3.31e-01</MEANCOLLECTEDGSD>"
        "<MEANOFFNADIRVIEWANGLE>1.44e+01</MEANOFFNADIRVIEWANGLE></IMAGE></IMD></isd>"
    )
    assert read_metadata(str(tmp_path / "a.tif")) == MAXAR


def test_pleiades_dimap(tmp_path):
    (tmp_path / "DIM_PHR1A_PMS_ORT_1.XML").write_text(
        '<Dimap_Document><CLOUD_COVERAGE unit="percent">0.5</CLOUD_COVERAGE>'
        "<PRODUCTION_DATE>2022-01-01T00:00:00</PRODUCTION_DATE><RED_CHANNEL>B2</RED_CHANNEL>"
        '<RESAMPLING_SPACING unit="m">0.5</RESAMPLING_SPACING><VIEWING_ANGLE>9.5</VIEWING_ANGLE>'
        "<IMAGING_DATE>2018-04-21</IMAGING_DATE><IMAGING_TIME>01:57:27.9Z</IMAGING_TIME>"
        "</Dimap_Document>"
    )
    found = read_metadata(str(tmp_path / "IMG_PHR1A_PMS_ORT_1_R2C1.JP2"))
    assert found == Metadata("2018-04-21T01:57:27+00:00", 0.5, 0.5, 9.5, (1, 2, 3))


def test_the_time_of_writing_is_not_a_capture_date(tmp_path):
    written = {"TIFFTAG_DATETIME": "2024:01:02 03:04:05"}
    assert metadata_of(tmp_path / "a.tif", **written).date is None
    assert metadata_of(tmp_path / "a_2018.tif", **written).date == "2018"
    assert metadata_of(tmp_path / "b_2018.tif", ACQUISITION_DATE="2017-08-09").date == "2017-08-09"


@pytest.mark.parametrize(
    ("key", "name"), [("eo:bands", "common_name"), ("bands", "eo:common_name")]
)
def test_a_stac_item_beside_the_file_wins(tmp_path, key, name):
    asset = {"href": "./a.tif", key: [{name: colour} for colour in ("nir", "red", "green", "blue")]}
    item = stac_item("a", {"image": asset}, gsd=0.5, **{"eo:cloud_cover": 0})
    (tmp_path / "a.json").write_text(json.dumps(item))
    (tmp_path / "a.IMD").write_text(imd())
    found = read_metadata(str(tmp_path / "a.tif"))
    assert found == Metadata("2020-06-01T10:00:00+00:00", 0, 0.5, 14.4, (2, 3, 4))


@pytest.mark.parametrize(
    ("end", "date"),
    [("2020-06-20", "2020-06"), ("2021-01-01", "2020-06/2021-01"), ("2099-01-01", None)],
)
def test_a_stac_range_is_as_precise_as_its_ends_agree(end, date):
    times = {"start_datetime": "2020-06-01T00:00:00Z", "end_datetime": f"{end}T00:00:00Z"}
    assert stac_metadata(stac_item("a", "a.tif", when=None, **times)).date == date
