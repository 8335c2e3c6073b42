"""Miniatures of vendors' deliveries. Cars are red, so a wrong band order finds none."""

import json
import pickle
import shutil
import zipfile

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from affine import Affine
from drawn import EAST, NORTH, Bright, draw, lattice, utm, write, zones_m
from servers import FileServer, stac_item

import skytally
from skytally.errors import ImageryError, ImageryWarning, InputError
from skytally.imagery.sources import find_scenes, list_scenes
from skytally.options import ImageryOptions

pytestmark = pytest.mark.filterwarnings("error::skytally.errors.SkytallyWarning")

RGB = draw(240, 160, lattice(240, 160), colour=(240, 60, 60))
DARK = np.full_like(RGB, 70)
BGRN = np.dstack([RGB[..., ::-1], DARK[..., 0]])
PAN = draw(240, 160, lattice(240, 160))[..., 0]
COARSE = np.dstack([PAN] * 3).reshape(40, 4, 60, 4, 3).mean((1, 3)).astype(np.uint8)
LOTS = zones_m((1, 1, 35, 47), (37, 1, 71, 47))
BBOX = tuple(LOTS.to_crs(4326).total_bounds)
CLEAR, CLOUDY = [12, 12], [None, 12]
UNTAGGED = {"photometric": "minisblack"}


def put(path, content, *args, **profile):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        return write(path, content, *args, **profile)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def west_is(value, elsewhere):
    """A mask of 2.4 m pixels that differs over the first lot."""
    return np.where(np.arange(30) < 15, value, elsewhere)[None].repeat(20, 0).astype(np.uint8)


def counts(scenes, **options):
    table = skytally.count(scenes, LOTS, model=Bright(), **options).table
    assert table["scene"].nunique() == 1
    return [None if row.status == "obscured" else row.count for row in table.itertuples()]


def only_scene(given, **options):
    [source] = list_scenes(given, ImageryOptions(**options))
    return skytally.open_scene(source)


ARD = "1030010000000A00"


def maxar_ard(folder, hidden=2):
    put(folder / f"{ARD}-visual.tif", RGB)
    put(folder / f"{ARD}-pan.tif", DARK[..., 0])
    put(folder / f"{ARD}-ms.tif", COARSE, utm(1.2))
    put(folder / f"{ARD}-ms-saturation.tif", west_is(0, 0), utm(2.4))
    put(folder / f"{ARD}-clouds.tif", west_is(hidden, 1), utm(2.4), nodata=0)
    assets = {
        "visual": f"./{ARD}-visual.tif",
        "cloud-mask": {"href": f"./{ARD}-clouds.gpkg", "roles": ["cloud"]},
        "cloud-mask-raster": f"./{ARD}-clouds.tif",
    }
    facts = {"gsd": 0.58, "tile:clouds_percent": 50}
    return put(
        folder / f"{ARD}.json", stac_item("ard", assets, BBOX, "2022-10-03 16:02:35Z", **facts)
    )


@pytest.mark.parametrize("hidden", [2, 3])
def test_maxar_ard_is_masked_unasked_however_it_is_named(tmp_path, hidden):
    item = maxar_ard(tmp_path, hidden)
    for given in (tmp_path, item, tmp_path / f"{ARD}-visual.tif"):
        assert counts(given) == CLOUDY
        scene = only_scene(given)
        assert (scene.date, scene.resolution_m) == ("2022-10-03T16:02:35+00:00", 0.58)
    item.unlink()
    assert counts(tmp_path) == CLOUDY


def test_a_vendors_mask_keeps_its_meaning_when_it_is_given(tmp_path):
    maxar_ard(tmp_path)
    assert counts(put(tmp_path / "lot.tif", RGB), mask=tmp_path / f"{ARD}-clouds.tif") == CLOUDY


def test_max_cloud_reads_maxars_own_figure(tmp_path):
    maxar_ard(tmp_path)
    for given in (tmp_path, tmp_path / f"{ARD}-visual.tif"):
        assert counts(given, max_cloud_percent=50) == CLOUDY
        with pytest.raises(InputError, match="No scene fits"):
            counts(given, max_cloud_percent=49)


def test_a_mask_on_a_server_is_used_or_fails_its_scene(tmp_path, monkeypatch):
    pytest.importorskip("pystac_client")
    monkeypatch.setattr("skytally.imagery.raster._REMOTE_TRIES", 1)
    item = maxar_ard(tmp_path)
    with FileServer(tmp_path) as server:
        assert counts(server.url(item.name)) == CLOUDY
    with FileServer(tmp_path) as server, pytest.raises(ImageryError, match="mask that came with"):
        server.fail("404", only="clouds")
        counts(server.url(item.name))


def test_a_download_takes_the_mask_beside_it_and_never_the_servers(tmp_path):
    item = maxar_ard(tmp_path)
    item.write_text(item.read_text().replace("./", "https://example.invalid/"))
    assert counts(tmp_path) == CLOUDY
    (tmp_path / f"{ARD}-clouds.tif").unlink()
    with pytest.raises(ImageryError, match="is not here.*--no-vendor-masks"):
        counts(tmp_path)
    assert counts(tmp_path, vendor_masks=False) == CLEAR
    item.write_text(item.read_text().replace('percent": 50', 'percent": 0'))
    assert counts(tmp_path) == CLEAR


def test_a_vendors_mask_can_be_turned_off(tmp_path, cli):
    maxar_ard(tmp_path / "a")
    assert counts(tmp_path / "a", vendor_masks=False) == CLEAR
    assert not skytally.open_scene(tmp_path / f"a/{ARD}-visual.tif", vendor_masks=False).masks
    result = cli("detect", tmp_path / "a", "--no-vendor-masks", "-o", tmp_path / "v.gpkg")
    assert result.code == 0 and "masked" not in result.err + result.out


def test_an_item_beside_its_downloads_chooses_among_them_and_dates_them(tmp_path):
    put(tmp_path / "dop_0.3.tif", RGB)
    put(tmp_path / "dop_1.2.tif", COARSE, utm(1.2))
    assets = {
        f"{m}": {"href": f"https://example.invalid/dop_{m}.tif", "gsd": m} for m in (0.1, 0.3, 1.2)
    }
    put(tmp_path / "dop.json", stac_item("dop", assets, BBOX, "2019-05-01T00:00:00Z"))
    assert counts(tmp_path) == CLEAR
    assert (only_scene(tmp_path).name, only_scene(tmp_path).date[:7]) == ("dop_0.3", "2019-05")
    put(tmp_path / "dop.json", {**stac_item("dop", {}), "assets": {"visual": {}}})
    with pytest.raises(InputError, match="dop.json is not valid STAC"):
        counts(tmp_path)


def test_any_items_mask_is_used_if_it_names_its_values(tmp_path):
    put(tmp_path / "a.tif", RGB)
    put(tmp_path / "qa.tif", west_is(7, 4), utm(2.4))
    mask = {"href": "qa.tif", "roles": ["cloud"]}
    item = stac_item("a", {"visual": "a.tif", "qa": mask}, BBOX)
    with pytest.raises(ImageryError, match="does not say what its values mean"):
        counts(put(tmp_path / "a.json", item))
    own = put(tmp_path / "own/cloud.tif", west_is(1, 0), utm(2.4))
    assert counts(tmp_path / "a.json", mask=own, vendor_masks=False) == CLOUDY
    mask["classification:classes"] = [
        {"value": 4, "name": "cloud-free"},
        {"value": 7, "name": "cloud"},
    ]
    assert counts(put(tmp_path / "a.json", item)) == CLOUDY


def test_the_sensors_resolution_is_kept_only_where_it_is_coarser(tmp_path):
    for n, gsd in enumerate([0.58, 0.3, 0.2]):
        put(tmp_path / f"{n}.tif", RGB, utm() @ Affine.translation(240 * n, 0))
        item = put(tmp_path / f"{n}.json", stac_item(str(n), f"{n}.tif", gsd=gsd))
        assert only_scene(item).resolution_m == (None if n else 0.58)
    assert only_scene(tmp_path).resolution_m == 0.58


def imd(gsd_m, bands=""):
    groups = "".join(f"BEGIN_GROUP = BAND_{band}\n" for band in bands)
    return f"{groups}firstLineTime = 2016-08-31T10:46:08.48Z;\nmeanCollectedGSD = {gsd_m};\n"


def put_tiles(folder, name, image, gsd_m, columns, **profile):
    for n, part in enumerate(np.array_split(image, columns, axis=1)):
        transform = utm(gsd_m) @ Affine.translation(n * part.shape[1], 0)
        put(folder / name.format(f"R1C{n + 1}"), part, transform, **profile)


def test_maxar_tiles_with_their_imd(tmp_path):
    name = "16AUG31104614-S3DS{}-056956784010_01_P001"
    put_tiles(tmp_path / "PSH", name.format("_{}") + ".TIF", BGRN, 0.3, 3, **UNTAGGED)
    put(tmp_path / f"PSH/{name.format('')}.IMD", imd(0.505, "BGRN"))
    put(tmp_path / f"PSH/{name.format('')}-BROWSE.JPG", "")
    assert counts(tmp_path) == CLEAR
    assert only_scene(tmp_path).resolution_m == 0.505


@pytest.mark.parametrize(
    ("pan", "ms"),
    [
        (
            "PAN/16AUG31104614-P3DS_{}-056956784010_01_P001.TIF",
            "MUL/16AUG31104615-M3DS_{}-056956784010_01_P001.TIF",
        ),
        (
            "P_001/IMG_PHR1A_P_202108201553330_ORT_5888578101-1_{}.TIF",
            "MS_002/IMG_PHR1A_MS_202108201553330_ORT_5888578101-2_{}.TIF",
        ),
        (
            "PAN/IMG_PNEO4_202111151358313_PAN_ORT_PWOI_000071864_1_1_F_1_P_{}.TIF",
            "MS/IMG_PNEO4_202111151358313_MS-FS_ORT_PWOI_000071864_1_1_F_1_RGB_{}.TIF",
        ),
    ],
)
@pytest.mark.parametrize("ms_tiles", [1, 2])
def test_a_bundle_is_sharpened_however_its_tiles_are_cut(tmp_path, pan, ms, ms_tiles):
    put_tiles(tmp_path, pan, PAN, 0.3, 3)
    put_tiles(tmp_path, ms, COARSE, 1.2, ms_tiles)
    for name, gsd_m in ((pan, 0.4), (ms, 1.6)):
        put(tmp_path / name.format("R1C1").replace(".TIF", ".IMD"), imd(gsd_m))
    assert counts(tmp_path) == CLEAR
    scene = pickle.loads(pickle.dumps(only_scene(tmp_path)))
    assert (scene.is_colour, round(scene.gsd_m, 2), scene.resolution_m) == (True, 0.3, 0.4)


DIMAP = (
    "<Dimap_Document><RED_CHANNEL>{}</RED_CHANNEL><IMAGING_DATE>2021-11-15</IMAGING_DATE>"
    '<IMAGING_TIME>13:58:30.4</IMAGING_TIME><GSD_ACROSS_TRACK unit="m">0.32</GSD_ACROSS_TRACK>'
    '<GSD_ALONG_TRACK unit="m">0.5</GSD_ALONG_TRACK></Dimap_Document>'
)


def airbus_mask(*rings, srs="urn:ogc:def:crs:EPSG:6.3:32633"):
    tags = zip(["exterior", "interior"], rings, strict=False)
    rings = "".join(
        f"<gml:{tag}><gml:LinearRing><gml:posList>{' '.join(map(str, np.ravel(ring)))}"
        f"</gml:posList></gml:LinearRing></gml:{tag}>"
        for tag, ring in tags
    )
    polygon = rings and f'<gml:Polygon srsName="{srs}">{rings}</gml:Polygon>'
    return (
        '<hma:Mask xmlns:gml="http://www.opengis.net/gml" xmlns:hma="http://earth.esa.int/hma">'
        '<gml:boundedBy><gml:Envelope srsName="GDLIB:32633"/></gml:boundedBy>'
        f"<hma:maskMembers>{polygon}</hma:maskMembers></hma:Mask>"
    )


def ring(*box, crs=32633):
    return np.array(zones_m(box).to_crs(crs).geometry[0].exterior.coords)


def neo(folder):
    product = "PNEO4_202111151358313_PMS-FS_ORT_PWOI_000000001_1_1_F_1"
    inner = folder / "IMG_01_PNEO4_PMS-FS"
    put(inner / f"IMG_{product}_RGB_R1C1.TIF", RGB)
    put(inner / f"IMG_{product}_NED_R1C1.TIF", DARK)
    put(inner / f"DIM_{product}.XML", DIMAP.format("R"))
    put(inner / f"MASKS/CLD_{product}.GML", airbus_mask(ring(0, 0, 36, 48)))
    put(inner / f"MASKS/ROI_{product}.GML", airbus_mask(ring(0, 0, 72, 48)))
    for picture in (inner / "LIBRARY/LOGO.JPG", inner / f"PREVIEW_{product}.JPG"):
        put(picture, "")
    put(folder / "LIBRARY/VOL_LOGO.JPG", "")
    return folder


def test_pleiades_neo_is_one_masked_scene(tmp_path):
    assert counts(neo(tmp_path)) == CLOUDY
    scene = only_scene(tmp_path)
    assert (scene.date, scene.resolution_m) == ("2021-11-15T13:58:30+00:00", pytest.approx(0.4))


@pytest.mark.parametrize(
    ("product", "ending", "red"),
    [
        ("PNEO4_202307260722045_PMS_ORT_PWOI_000000002_1_1_F_1", "_RGBN_R1C1", "R"),
        ("PHR1A_PMS_202007200504270_ORT_5182334101-001", "_R1C1", "B2"),
    ],
)
def test_four_untagged_airbus_bands_have_red_first(tmp_path, product, ending, red):
    deep = np.dstack([RGB, DARK[..., 0]]).astype(np.uint16) * 16
    put(tmp_path / f"IMG_{product}{ending}.TIF", deep)
    put(tmp_path / f"DIM_{product}.XML", DIMAP.format(red))
    put(tmp_path / f"MASKS/SNW_{product}_MSK.GML", airbus_mask())
    assert counts(tmp_path) == CLEAR
    assert (only_scene(tmp_path).pixels.bands, only_scene(tmp_path).date[:4]) == ((1, 2, 3), "2021")


@pytest.mark.parametrize(
    "mask",
    [
        airbus_mask(ring(0, 0, 36, 48), srs="urn:ogc:def:crs:epsg::32633"),
        airbus_mask(ring(-9, -9, 99, 99), ring(36, 0, 72, 48)),
        airbus_mask(ring(0, 0, 36, 48, crs=4326), srs="urn:ogc:def:crs:EPSG::4326"),
        airbus_mask(ring(0, 0, 36, 48, crs=4326)[:, ::-1], srs="urn:ogc:def:crs:EPSG::4326"),
    ],
    ids=["plain", "a hole", "longitude first", "latitude first"],
)
def test_an_airbus_mask_can_be_given(tmp_path, mask):
    assert counts(put(tmp_path / "a.tif", RGB), mask=put(tmp_path / "c.GML", mask)) == CLOUDY
    assert len(list(tmp_path.iterdir())) == 2


def test_a_damaged_mask_fails_its_scene(tmp_path):
    [mask] = neo(tmp_path).rglob("CLD*")
    mask.write_text(mask.read_text()[:-40])
    with pytest.raises(ImageryError, match="CLD.* is damaged"):
        counts(tmp_path)


def test_a_mask_that_airbus_lists_must_be_there(tmp_path):
    [mask], [dimap] = neo(tmp_path).rglob("CLD*"), tmp_path.rglob("DIM*")
    dimap.write_text(DIMAP.format("R") + f'<COMPONENT_PATH href="MASKS/{mask.name}"/>')
    assert counts(tmp_path) == CLOUDY
    shutil.rmtree(mask.parent)
    with pytest.raises(ImageryError, match="CLD.* is not here"):
        counts(tmp_path)


SKYSAT = "20220815_160512_ssc1_u0001"


def skysat(folder, tools="", hiding_band=6):
    put(folder / f"{SKYSAT}_pansharpened{tools}.tif", BGRN.astype(np.uint16) * 256)
    put(folder / f"{SKYSAT}_panchromatic{tools}.tif", DARK[..., 0])
    bands = [west_is(0, 1), *(west_is(n == hiding_band, 0) for n in range(2, 7))]
    udm2 = np.dstack([*bands, west_is(90, 90), west_is(0, 0)])
    put(folder / f"{SKYSAT}_pansharpened_udm2{tools}.tif", udm2, utm(2.4))
    facts = {"acquired": "2022-08-15T16:05:12.6Z", "gsd": 0.72, "cloud_percent": 50}
    put(folder / f"{SKYSAT}_metadata.json", {"type": "Feature", "properties": facts})
    return folder


@pytest.mark.parametrize(("tools", "hiding_band"), [("", 6), ("_clip", 2), ("_clip_reproject", 3)])
def test_skysat_is_blue_first_and_masked_by_its_udm2(tmp_path, tools, hiding_band):
    assert counts(skysat(tmp_path, tools, hiding_band)) == CLOUDY
    scene = only_scene(tmp_path)
    assert (scene.date, scene.resolution_m) == ("2022-08-15T16:05:12+00:00", 0.72)
    with pytest.raises(InputError, match="No scene fits"):
        counts(tmp_path, max_cloud_percent=20)


def test_a_planet_composite_is_masked_too(tmp_path):
    for file in skysat(tmp_path / "order").glob("*pansharpened*"):
        file.rename(tmp_path / file.name.replace(f"{SKYSAT}_pansharpened", "composite"))
    shutil.rmtree(tmp_path / "order")
    assert counts(tmp_path, bands="3,2,1") == CLOUDY


def test_a_delivery_that_broke_off_is_refused(tmp_path):
    item = maxar_ard(tmp_path / "ard")
    item.write_text(item.read_text()[:-9])
    with pytest.raises(InputError, match="json is damaged"):
        counts(item.parent)
    for band in ("PR", "PB"):
        put(tmp_path / f"k3/{KOMPSAT}_{band}.tif", PAN)
    with pytest.raises(InputError, match="lacks its red, green or blue"):
        counts(tmp_path / "k3")


def test_two_orders_of_one_capture_are_both_read(tmp_path):
    skysat(tmp_path / "west", "_clip")
    put(tmp_path / f"east/{SKYSAT}_visual_clip.tif", RGB, utm() @ Affine.translation(900, 0))
    assert len(find_scenes(tmp_path)) == 2


KOMPSAT = "K3_20201221013934_00001_00000001_L1G"


@pytest.mark.parametrize("is_bundle", [False, True])
def test_kompsat_has_a_file_per_band(tmp_path, is_bundle):
    image, gsd_m, prefix = (COARSE, 1.2, "") if is_bundle else (RGB, 0.3, "P")
    for band, letter in zip([0, 1, 2, 2], "RGBN", strict=True):
        put(tmp_path / f"{KOMPSAT}_{prefix}{letter}.tif", image[..., band], utm(gsd_m))
    if is_bundle:
        put(tmp_path / f"{KOMPSAT}_P.tif", PAN)
    sizes = "<CollectedGSD>\n <Column>{0}</Column>\n <Row>{0}</Row></CollectedGSD>"
    put(tmp_path / f"{KOMPSAT}_Aux.xml", sizes.format(3.2) + sizes.format(0.8))
    put(tmp_path / f"{KOMPSAT}_br.jpg", "")
    assert counts(tmp_path) == CLEAR
    scene = only_scene(tmp_path)
    assert (scene.name, scene.date, scene.is_colour) == (KOMPSAT, "2020-12-21T01:39:34", True)
    assert scene.resolution_m == pytest.approx(0.8)
    with pytest.warns(ImageryWarning, match=r"N\.tif .a second product"):  # as a shell lists them
        assert counts(sorted(tmp_path.iterdir())) == CLEAR


@pytest.mark.parametrize(("cloud", "has_item"), [(3, True), (128, True), (255, False)])
def test_satellogic_with_either_coding_of_cloud(tmp_path, cloud, has_item):
    name = "20241102_105919_SN48_L1D_SR_MS"
    layers = {"VISUAL": (RGB, 0.3), "TOA": (DARK, 0.3), "CLOUD": (west_is(cloud, 1), 2.4)}
    for kind, (image, gsd_m) in layers.items():
        tile = put(tmp_path / f"rasters/{name}_{kind}_0.tif", image, utm(gsd_m))
        rasterio.shutil.copy(tile, tmp_path / f"{name}_{kind}.vrt", driver="VRT")
    put(tmp_path / f"{name}_preview.png", "")
    if has_item:
        keys = {"analytic": "TOA", "visual": "VISUAL", "cloud": "CLOUD"}
        item = stac_item(name, {k: f"{name}_{v}.vrt" for k, v in keys.items()}, BBOX, gsd=0.5)
        put(tmp_path / f"{name}_metadata_stac.geojson", item)
    assert counts(tmp_path) == CLOUDY
    assert only_scene(tmp_path).resolution_m == (0.7 if has_item else None)


def zipped(folder, archive):
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as out:
        for file in folder.rglob("*"):
            out.write(file, file.relative_to(folder))
    shutil.rmtree(folder)
    return archive


def test_zipped_naip_alone_or_in_a_folder(tmp_path):
    name = "m_3311701_ne_11_060_20200415"
    put(tmp_path / f"x/{name}.tif", RGB)
    archive = zipped(tmp_path / "x", tmp_path / "naip.ZIP")
    for given in (archive, tmp_path):
        assert counts(given) == CLEAR
    scene = pickle.loads(pickle.dumps(only_scene(archive)))
    assert (scene.name, scene.date, scene.files) == (name, "2020-04-15", [str(archive)])
    put(tmp_path / f"{name}.tif", RGB)
    with pytest.warns(ImageryWarning, match="naip.ZIP"):
        assert only_scene(tmp_path).files == [str(tmp_path / f"{name}.tif")]


@pytest.mark.parametrize("deliver", [neo, skysat, maxar_ard])
def test_a_zipped_delivery_keeps_its_metadata_and_mask(tmp_path, deliver):
    deliver(tmp_path / "x/order")
    archive = zipped(tmp_path / "x", tmp_path / "order.zip")
    assert counts(archive) == CLOUDY
    assert only_scene(archive).resolution_m > 0.3


@pytest.mark.parametrize("deliver", [neo, skysat, maxar_ard])
@pytest.mark.parametrize(
    ("respell", "is_zipped"),
    [(str.upper, False), (lambda name: name.lower().replace(".tif", ".tiff"), True)],
)
def test_a_delivery_is_known_in_any_letter_case(tmp_path, deliver, respell, is_zipped):
    deliver(folder := tmp_path / "x")
    for path in sorted(folder.rglob("*"), reverse=True):
        path.rename(path.with_name(respell(path.name)))
    given = zipped(folder, tmp_path / "order.zip") if is_zipped else folder
    assert counts(given) == CLOUDY
    assert only_scene(given).resolution_m > 0.3


def test_an_archive_is_read_though_another_file_has_its_rasters_name(tmp_path):
    put(tmp_path / "x/ortho.tif", RGB[:80])
    zipped(tmp_path / "x", tmp_path / "later.zip")
    put(tmp_path / "earlier/ortho.tif", RGB)
    assert len(find_scenes(tmp_path)) == 2


@pytest.mark.parametrize(("suffix", "name"), [("sid", "MrSID"), ("ECW", "ECW")])
def test_a_closed_format_is_named_with_the_way_to_convert_it(tmp_path, suffix, name):
    file = put(tmp_path / f"x/county.{suffix}", "in a format of its own")
    for find in (
        lambda: file,
        lambda: file.parent,
        lambda: zipped(file.parent, tmp_path / "a.zip"),
    ):
        with pytest.raises(InputError, match=f"is {name}, .*gdal_translate"):
            counts(find())


@pytest.mark.parametrize("endings", [("B1", "B2", "B3"), ("red", "green", "blue")])
def test_an_unknown_layout_is_described_with_what_to_pass(tmp_path, endings):
    for n, ending in enumerate(endings):
        put(tmp_path / f"bands/X1_{ending}.tif", RGB[..., n])
        put(
            tmp_path / f"lots/lot_{ending}.tif", PAN, Affine(0.3, 0, EAST + 999 * n, 0, -0.3, NORTH)
        )
        put(tmp_path / f"other/{ending}.dat", "")
    with pytest.raises(InputError, match=f"a file per band.*X1_{endings[0]}.tif.*gdalbuildvrt"):
        counts(tmp_path / "bands")
    with pytest.raises(InputError, match=r"it has only 3 \.dat\. Pass a GeoTIFF"):
        counts(tmp_path / "other")
    assert len(find_scenes(tmp_path / "lots")) == 3


def test_intervals_are_those_of_the_sensors_resolution(tmp_path, park):
    put(tmp_path / "lot.tif", park.photograph())
    item = put(tmp_path / "elsewhere.json", stac_item("lot", "lot.tif", gsd=0.58))
    put(plain := tmp_path / "plain/lot.tif", park.photograph())
    sharp, coarse = (skytally.count(given).table.iloc[0] for given in (plain, item))
    assert coarse["count"] == sharp["count"]
    assert coarse["count_high"] - coarse["count_low"] > sharp["count_high"] - sharp["count_low"]
