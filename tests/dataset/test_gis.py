import geopandas as gpd
import numpy as np
import pytest
import shapely
from affine import Affine
from dataset.miniatures import UTM, draw, drops, geotiff, grey
from hypothesis import given
from hypothesis import strategies as st

from skytally.datasets import load_image, read_dataset, tile_dataset, write_dataset
from skytally.datasets.rings import from_rings, rings_per_window, to_rings
from skytally.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::skytally.errors.DataWarning")


@pytest.fixture
def scene(tmp_path):
    return geotiff(tmp_path / "scene.tif", grey(200, 160))


@pytest.mark.parametrize(
    ("name", "crs"), [("cars.gpkg", UTM), ("cars.geojson", 4326), ("cars.shp", UTM)]
)
def test_every_way_of_marking_a_vehicle(scene, name, crs):
    turned = [(50, 40), (58, 48), (55, 51), (47, 43)]
    shapes = [
        shapely.Point(20, 30),
        shapely.box(100, 10, 110, 14),
        shapely.Polygon(turned),
        shapely.MultiPolygon([shapely.Point(80, 80).buffer(4)]),
        shapely.LineString([(10, 100), (19, 100)]),
        shapely.Point(900, 30),
    ]
    rows = [1, 2, 3] if name.endswith(".shp") else range(6)
    kinds = np.array(["Car", "car", "Bus", None, "car", "car"])[rows]
    file = draw(scene.parent / name, np.array(shapes)[rows], crs, Class=kinds)
    centres = np.array([(20, 30), (105, 12), (52.5, 45.5), (80, 80), (14.5, 100)])[list(rows)[:5]]
    for dataset in (
        read_dataset(scene, labels=file),
        read_dataset(file),
        read_dataset(scene.parent),
    ):
        assert dataset.labels.centres == pytest.approx(centres, abs=0.01)
        assert [name.lower() for name in dataset.classes] == ["bus", "car", "vehicle"]
        assert dataset.images[0].gsd_m == pytest.approx(0.5, abs=0.001)
    if len(rows) == 6:
        assert dataset.labels.columns["point_only"].tolist() == [True, False, False, False, False]
        assert dataset.labels.corners[2] == pytest.approx(np.array(turned), abs=0.01)
        assert dataset.labels.xywhr[4, 2:4] == pytest.approx([9, 3.8], abs=0.01)
        assert drops(dataset) == {("labels", "on none of the images"): 1}


@pytest.mark.parametrize("how", ["file", "classes"])
def test_unlabelled_ground_is_masked_all_the_way_to_the_tiles(scene, how, tmp_path):
    cars = [shapely.Point(20, 30), shapely.Point(150, 30)]
    done, hole = shapely.box(0, 0, 100, 160), shapely.box(40, 100, 60, 120)
    if how == "file":
        area = draw(tmp_path / "done.gpkg", [done - hole])
        dataset = read_dataset(scene, labels=draw(tmp_path / "cars.gpkg", cars), area=area)
    else:
        kinds = {"class": ["car", "car", "Area", "ignore"]}
        dataset = read_dataset(draw(tmp_path / "cars.gpkg", [*cars, done, hole], **kinds))
    assert len(dataset.labels) == 1
    assert drops(dataset) == {("labels", "on ground that is marked as not labelled"): 1}
    valid = load_image(dataset.images[0]).valid
    assert valid[:98, :99].all()
    assert not valid[:, 102:].any()
    assert not valid[102:118, 42:58].any()

    write_dataset(tile_dataset(dataset, 80, 0), tmp_path / "tiles", "yolo")
    tiles = {image.stem: load_image(image).rgb for image in read_dataset(tmp_path / "tiles").images}
    assert set(tiles) == {f"scene_{x}_{y}_{x + 80}_{y + 80}" for x in (0, 80) for y in (0, 80)}
    assert tiles["scene_0_0_80_80"].all()
    assert tiles["scene_80_0_160_80"][:, :19].all()
    assert not tiles["scene_80_0_160_80"][:, 22:].any()


def test_ground_near_the_labels(scene):
    file = draw(scene.parent / "cars.gpkg", [shapely.Point(50, 50)])
    valid = load_image(read_dataset(file, area="near-labels").images[0]).valid
    assert valid.sum() == pytest.approx(np.pi * 16**2, rel=0.15)


def test_an_area_that_is_given_takes_the_place_of_drawn_ones(scene, tmp_path):
    shapes, kinds = [shapely.Point(50, 50), shapely.box(0, 0, 200, 160)], {"class": ["car", "area"]}
    file = draw(tmp_path / "cars.gpkg", shapes, **kinds)
    halves = [shapely.box(0, 0, 100, 160), shapely.box(0, 80, 100, 160)]
    done = draw(tmp_path / "done.gpkg", halves, **{"class": ["area", "ignore"]})
    for area, area_px in (("near-labels", np.pi * 16**2), (done, 100 * 80)):
        dataset = read_dataset(file, area=area)
        assert load_image(dataset.images[0]).valid.sum() == pytest.approx(area_px, rel=0.15)
        assert drops(dataset) == {("labels", "an `area` polygon, whose place --area takes"): 1}


def test_each_date_keeps_its_own_labels(tmp_path):
    for year, x in ((2018, 20), (2020, 90)):
        geotiff(tmp_path / f"lot_{year}.tif", grey(200, 160))
        draw(tmp_path / f"lot_{year}.geojson", [shapely.Point(x, 30)], 4326)
    by_file = read_dataset(tmp_path)
    geotiff(tmp_path / "lot_2022.tif", grey(200, 160))
    points = [shapely.Point(20, 30), shapely.Point(90, 30)]
    by_field = read_dataset(draw(tmp_path / "all.gpkg", points, scene=["lot_2018", "lot_2020"]))
    for dataset in (by_file, by_field):
        assert dataset.labels.columns["image"].tolist() == ["lot_2018.tif", "lot_2020.tif"]
        assert dataset.labels.centres[:, 0] == pytest.approx([20, 90], abs=0.01)


def test_labels_of_another_place_are_an_error(scene):
    with pytest.raises(InputError, match="lies on the images"):
        read_dataset(draw(scene.parent / "cars.gpkg", [shapely.Point(9000, 30)]))


def test_deep_pixels_that_are_not_square_become_square_8_bit_tiles(tmp_path):
    pixels = np.random.default_rng(0).integers(300, 400, (200, 400, 4)).astype("uint16")
    pixels[100:110, 200:220, 2] = 2000
    transform = Affine(4.5e-6, 0, 10, 0, -4.5e-6, 60)
    scene = geotiff(tmp_path / "north.tif", pixels, crs="EPSG:4326", transform=transform)
    box = shapely.box(*transform @ (200, 110), *transform @ (220, 100))
    gpd.GeoDataFrame(geometry=[box], crs=4326).to_file(tmp_path / "cars.gpkg")
    tiles = tile_dataset(read_dataset(scene, bands="3,2,1"), 256, gsd_m=0.5)
    tiles = write_dataset(tiles, tmp_path / "out")
    assert tiles.labels.xywhr[0, 2:4] == pytest.approx([10, 10], abs=0.1)
    rows, columns = np.nonzero(load_image(tiles.images[0]).rgb[..., 0] > 200)
    assert tiles.labels.centres[0] == pytest.approx(
        [columns.mean() + 0.5, rows.mean() + 0.5], abs=0.5
    )


def test_the_real_map_labels_equal_their_pixel_twins(shared):
    on_map = read_dataset(shared / "data/vehicles/val")
    in_pixels = read_dataset(shared / "data/vehicles/val.json")
    assert len(on_map.labels) == len(in_pixels.labels) == 2025
    for image in in_pixels.images:
        ours = on_map.labels_of(image.path.name).centres
        assert ours == pytest.approx(in_pixels.labels_of(image).centres, abs=0.05)


@given(st.lists(st.tuples(*[st.integers(0, 100)] * 2, st.integers(3, 45)), max_size=8))
def test_rings_keep_any_ground_with_holes_and_islands(circles):
    ground = shapely.Polygon()
    for x, y, radius in circles:
        outline = shapely.Point(x, y).buffer(radius, quad_segs=3)
        ground = ground.union(outline).difference(outline.buffer(-4)).union(outline.buffer(-9))
    ground &= shapely.box(0, 0, 100, 100)
    rings = to_rings(ground, 100, 100)
    assert shapely.make_valid(from_rings(rings)).symmetric_difference(ground).area < 5
    starts = np.array([[0, 0], [100, 0], [0, 100], [100, 100]])
    parts = rings_per_window(rings, np.array([2, 2]), starts, 100, 100)
    assert sum(from_rings(part).area for part in parts) == pytest.approx(4 * ground.area, abs=20)
