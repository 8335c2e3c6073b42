"""World files, CRSs that are only a name, and wrapped longitudes."""

import cv2
import pyproj
import pytest
from affine import Affine
from drawn import EAST, NORTH, UTM, Bright, draw, lattice, write, zones_m

import skytally
from skytally.errors import ImageryError, InputError

IMAGE = draw(240, 160, lattice(240, 160))
LOT = zones_m((1, 1, 71, 47))
ESRI = pyproj.CRS(UTM).to_wkt("WKT1_ESRI")
X, Y = pyproj.Transformer.from_crs(UTM, 3857, always_xy=True).transform(EAST, NORTH)
MERCATOR = Affine(0.6, 0, X, 0, -0.6, Y)  # at 60° N, half a metre to the unit


def row(scene, zones=None, **options):
    [found] = skytally.count(scene, zones, model=Bright(), **options).table.itertuples()
    return found


def with_world_file(path, suffix):
    cv2.imwrite(str(path), IMAGE)
    path.with_suffix(suffix).write_text(f"0.3\n0\n0\n-0.3\n{EAST + 0.15}\n{NORTH - 0.15}\n")
    return path


@pytest.mark.parametrize(
    ("name", "world", "prj", "text"),
    [
        ("a.jpg", ".jgw", ".prj", ESRI),
        ("a.png", ".pgw", ".PRJ", f"\ufeff{ESRI}\r\n"),
        ("a.b.tif", ".tfw", ".prj", UTM),
    ],
)
def test_a_world_file_takes_its_crs_from_the_prj(tmp_path, name, world, prj, text):
    image = with_world_file(tmp_path / name, world)
    image.with_suffix(prj).write_text(text, "utf-8")
    assert row(image, LOT).count == row(tmp_path, LOT).count == 24
    assert str(image.with_suffix(prj)) in skytally.open_scene(image).files


def test_without_a_prj_the_crs_is_asked_for(tmp_path):
    image = with_world_file(tmp_path / "a.png", ".pgw")
    with pytest.raises(ImageryError, match="coordinates but no CRS.*--scene-crs"):
        row(image, LOT)
    image.with_suffix(".prj").write_text("Projection UTM\nZone 33\n")
    with pytest.raises(ImageryError, match=r"a\.prj holds no CRS.*--scene-crs"):
        row(image, LOT)
    assert row(image, LOT, scene_crs=UTM).count == 24


def named(path, name, transform=MERCATOR):
    return write(path, IMAGE, transform, f'LOCAL_CS["{name}",UNIT["metre",1]]')


@pytest.mark.parametrize(
    "name", ["WGS 84 / Pseudo-Mercator", "WGS_1984_Web_Mercator_Auxiliary_Sphere", "EPSG:3857"]
)
def test_a_crs_that_is_only_a_name_is_looked_up(tmp_path, name):
    found = row(named(tmp_path / "a.tif", name))
    assert (found.count, found.area_m2) == (24, pytest.approx(72 * 48, rel=0.01))


@pytest.mark.parametrize("name", ["unnamed", "Mercator", "UTM zone 33"])
def test_a_name_that_is_not_one_crs_is_refused_until_the_crs_is_stated(tmp_path, name):
    scene = named(tmp_path / "a.tif", name)
    with pytest.raises(ImageryError, match=f"only the name '{name}'.*--scene-crs"):
        row(scene)
    assert row(scene, LOT, scene_crs="EPSG:3857").count == 24


def test_a_sites_own_grid_is_taken_at_its_word(tmp_path):
    found = row(named(tmp_path / "a.tif", "Quarry", Affine(0.3, 0, 1000, 0, -0.3, 5000)))
    assert (found.count, found.area_m2) == (24, pytest.approx(72 * 48))


def test_a_stated_crs_is_never_ignored(tmp_path):
    scene = write(tmp_path / "a.tif", IMAGE)
    cv2.imwrite(str(plain := tmp_path / "b.png"), IMAGE)
    assert row(scene, scene_crs=UTM).count == 24
    for given, crs, message in [
        (scene, "EPSG:32632", "another CRS"),
        (skytally.open_scene(scene), "EPSG:32632", "open already"),
        (scene, "nonsense", "is no CRS"),
        (plain, UTM, "no coordinates"),
    ]:
        with pytest.raises(InputError, match=message):
            row(given, scene_crs=crs)


@pytest.mark.parametrize("worlds", [-1, 1, 2])
@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:3857"])
def test_a_scene_on_another_copy_of_the_world(tmp_path, crs, worlds):
    west, north = pyproj.Transformer.from_crs(UTM, 4326, always_xy=True).transform(EAST, NORTH)
    degrees = Affine(0.3 / 55_800, 0, west + 360 * worlds, 0, -0.3 / 111_412, north)
    metres = Affine.translation(40_075_016.686 * worlds, 0) @ MERCATOR
    scene = write(tmp_path / "a.tif", IMAGE, degrees if crs == "EPSG:4326" else metres, crs)
    assert row(scene, LOT).count == 24


def test_a_mask_on_another_copy_of_the_world(tmp_path):
    mask = zones_m((0, 0, 36, 48)).to_crs(4326).translate(-360).to_frame("geometry")
    assert row(write(tmp_path / "a.tif", IMAGE), LOT, mask=mask).count == 12
