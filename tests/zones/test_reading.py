import json
import shutil
import zipfile

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyproj
import pytest
import shapely
from drawn import EAST, NORTH, UTM, box_m, zones_m
from hypothesis import given
from hypothesis import strategies as st

from skytally import read_zones
from skytally.errors import DataWarning, InputError

LOTS = zones_m((0, 0, 100, 100), (100, 0, 150, 100), name=["Süd", "B"], capacity=[120, 60])


def save_as(kind, folder):
    path = folder / f"lots é.{kind}"
    if kind == "csv":
        pd.DataFrame(LOTS.to_crs(4326).to_wkt(rounding_precision=-1)).to_csv(
            path, sep=";", index=False
        )
    elif kind == "parquet":
        LOTS.to_parquet(path)
    elif kind == "zip":
        LOTS.to_file(folder / "lots.shp")
        with zipfile.ZipFile(path, "w") as archive:
            for part in folder.glob("lots.*"):
                archive.write(part, f"export/{part.name}")
                archive.writestr(f"__MACOSX/export/._{part.name}", "stub")
    elif kind == "kml":
        LOTS.to_crs(4326).to_file(path, driver="LIBKML")
    else:
        LOTS.to_file(path)
    return path


@pytest.mark.parametrize("kind", ["geojson", "gpkg", "shp", "zip", "kml", "parquet", "csv"])
def test_every_format_gives_the_same_zones(tmp_path, kind):
    zones = read_zones(save_as(kind, tmp_path))
    assert zones.names.tolist() == ["Süd", "B"]
    assert zones.capacity.tolist() == [120, 60]
    assert zones.area_m2 == pytest.approx(np.array([10_000, 5_000]) / 0.9996**2, rel=1e-4)


@given(st.floats(-179.9999, 180), st.floats(-80, 80), st.sampled_from([4326, 3857]))
def test_a_true_hectare_anywhere(longitude, latitude, epsg):
    local = pyproj.CRS(proj="laea", lon_0=longitude, lat_0=latitude, datum="WGS84")
    hectare = gpd.GeoSeries([shapely.box(-50, -50, 50, 50)], crs=local).to_crs(epsg)
    assert read_zones(hectare).area_m2 == pytest.approx([10_000], rel=1e-4)


@pytest.mark.parametrize("turns", [(-1, -1), (1, 0), (2, -2)])
def test_zones_drawn_on_a_web_maps_other_worlds(tmp_path, turns):
    lots = LOTS.to_crs(4326)
    moved = [
        shapely.affinity.translate(s, 360 * n) for s, n in zip(lots.geometry, turns, strict=True)
    ]
    (path := tmp_path / "lots.geojson").write_text(lots.set_geometry(moved).to_json())
    assert shapely.equals_exact(read_zones(path).shapes, lots.geometry.to_numpy(), 1e-9).all()


def test_odd_outlines_are_read():
    bow_tie = [(0, 0, 5), (20, 20, 5), (20, 0, 5), (0, 20, 5)]
    shapes = [shapely.Polygon(np.add(bow_tie, [EAST, NORTH, 0])), box_m(0, 0, 9, 9).centroid, None]
    shapes.append(shapely.GeometryCollection([shapes[1], box_m(0, 0, 10, 10)]))
    with pytest.warns(DataWarning, match="2 zones .* no area"):
        zones = read_zones(gpd.GeoSeries(shapes, crs=UTM))
    assert zones.names.tolist() == ["1", "4"]
    assert zones.area_m2 == pytest.approx([200, 100], rel=1e-2)


def test_a_city_in_one_feature_can_be_split(shared):
    path = shared / "data/scenes/lots/riverside-ca.geojson"
    whole, parts = read_zones(path), read_zones(path, split=True)
    assert (len(whole), len(parts), parts.names[1]) == (1, 156, "riverside-ca-2")
    assert parts.area_m2.sum() == pytest.approx(whole.area_m2[0])


def test_roofed_lots_are_known_by_their_tags(shared):
    zones = read_zones(shared / "data/scenes/lots/berlin_neukoelln_parking_area.geojson")
    open_air = zones.columns["parking"].isin(["surface", "rooftop", "street_side"])
    assert (zones.covered == ~open_air).all()


@pytest.mark.parametrize(
    ("columns", "names"),
    [
        ({"NAME": ["a", "b"], "id": [7, 8]}, ["a", "b"]),
        ({"name": ["a", "a"], "id": [7.0, 8.0]}, ["7", "8"]),
        ({"name": ["a", None], "lot_id": ["x", "y"]}, ["x", "y"]),
        ({"owner": ["a", "b"]}, ["1", "2"]),
    ],
)
def test_names_come_from_the_first_unique_column(columns, names):
    assert read_zones(zones_m((0, 0, 9, 9), (9, 9, 20, 20), **columns)).names.tolist() == names


def test_a_row_with_no_outline_does_not_cost_the_others_their_names(tmp_path):
    rows = pd.DataFrame(LOTS.to_wkt()).reindex([9, 0, 1]).assign(capacity=["spaces", 120, 60])
    rows.to_csv(path := tmp_path / "lots.csv", index=False)
    with pytest.warns(DataWarning):
        assert read_zones(path, crs=UTM).names.tolist() == ["Süd", "B"]


def test_a_named_field_must_exist_and_be_unique():
    with pytest.raises(InputError, match="no column 'lot'.*name, capacity"):
        read_zones(LOTS, field="lot")
    with pytest.raises(InputError, match="'a' twice"):
        read_zones(LOTS.assign(lot="a"), field="lot")


def test_capacity_as_people_type_it(tmp_path):
    shape = shapely.geometry.mapping(shapely.box(15, 60, 15.001, 60.001))
    typed = [120, "120", "yes", 0, None]
    features = [
        {"type": "Feature", "properties": {"capacity": c}, "geometry": shape} for c in typed
    ]
    path = tmp_path / "lots.geojson"
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    with pytest.warns(DataWarning, match="3 of the capacities .*3: yes, 4: 0, 5: empty"):
        assert np.array_equal(read_zones(path).capacity, [120, 120, *[np.nan] * 3], equal_nan=True)


def test_a_capacity_table_overrides_the_file(tmp_path):
    rows = [
        ["Spaces, 2026", None],
        [None, None],
        ["Zone", "Capacity"],
        [" süd", 1250],
        ["Elsewhere", 5],
    ]
    pd.DataFrame(rows).to_excel(tmp_path / "spaces.xlsx", header=False, index=False)
    with pytest.warns(DataWarning, match="match no zone: 1, such as 'Elsewhere'"):
        assert read_zones(LOTS, capacity=tmp_path / "spaces.xlsx").capacity.tolist() == [1250, 60]
    with pytest.raises(InputError, match="No zone in .* matches"):
        read_zones(LOTS, capacity=pd.DataFrame({"zone": ["x"], "capacity": [1]}))
    with pytest.raises(InputError, match="'B' two capacities"):
        read_zones(LOTS, capacity=pd.DataFrame({"zone": ["B", "B"], "capacity": [1, 2]}))


def test_projected_numbers_with_no_crs_are_not_guessed(tmp_path):
    path = tmp_path / "lots.csv"
    pd.DataFrame(LOTS.to_wkt()).to_csv(path, index=False)
    with pytest.raises(InputError, match="not longitude and latitude"):
        read_zones(path)
    assert read_zones(path, crs=UTM).area_m2[0] == pytest.approx(10_008, abs=1)


def test_one_of_several_layers_must_be_chosen(tmp_path):
    path = tmp_path / "site.gpkg"
    LOTS.to_file(path, layer="lots")
    LOTS[:1].to_file(path, layer="roofs")
    with pytest.raises(InputError, match="lots, roofs.*--layer"):
        read_zones(path)
    assert len(read_zones(path, layer="roofs")) == 1


def test_a_line_needs_a_width():
    road = gpd.GeoSeries([shapely.LineString([(EAST, NORTH), (EAST + 600, NORTH + 800)])], crs=UTM)
    with pytest.raises(InputError, match="--road-width"):
        read_zones(road)
    zones = read_zones(road.to_crs(4326), width_m=10)
    assert (zones.length_m[0], zones.area_m2[0]) == pytest.approx((1000, 10_000), rel=1e-3)


TAGS = [
    {"type": "name", "parking": "underground", "capacity": "50", "name": "King's Süd"},
    {"building": "parking", "capacity": "7", "name": "B, upper"},
]


@pytest.mark.parametrize(
    "tags",
    [
        pa.array([list(each.items()) for each in TAGS], pa.map_(pa.string(), pa.string())),
        pa.array(TAGS),
        pa.array([[{"key": k, "value": v} for k, v in each.items()] for each in TAGS]),
        pa.array([json.dumps(each | {"capacity": int(each["capacity"])}) for each in TAGS]),
        pa.array([",".join(f'"{k}"=>"{v}"' for k, v in each.items()) for each in TAGS]),
        pa.array(map(str, TAGS)),
        pa.array([str(list(each.items())) for each in TAGS]),
    ],
    ids=["map", "struct", "pairs", "json", "hstore", "printed dict", "printed map"],
)
def test_tags_in_one_field_are_read(tmp_path, tags):
    LOTS[["geometry"]].to_parquet(path := tmp_path / "lots.parquet")
    pq.write_table(pq.read_table(path).append_column("tags", tags), path)
    zones = read_zones(path)
    assert zones.names.tolist() == ["King's Süd", "B, upper"]
    assert (zones.covered.tolist(), zones.capacity.tolist()) == ([True, True], [50, 7])


def test_tags_fill_the_gaps_in_columns_and_other_lists_are_no_tags():
    zones = read_zones(
        LOTS.assign(capacity=[None, 60], tags=TAGS, all_tags=[["free", "lit"], None])
    )
    assert (zones.names.tolist(), zones.capacity.tolist()) == (["Süd", "B"], [50, 60])


@pytest.mark.parametrize("packed", ["lots.shp", "", "lots.zip"])
def test_a_shapefile_without_its_dbf_is_refused(tmp_path, packed):
    (folder := tmp_path / "lots").mkdir()
    LOTS.to_file(folder / "lots.shp")
    (folder / "lots.dbf").unlink()
    archive = shutil.make_archive(folder, "zip", folder)
    with pytest.raises(InputError, match=r"lacks its \.dbf"):
        read_zones(archive if packed == "lots.zip" else folder / packed)


@pytest.mark.parametrize("kind", ["csv", "parquet", None])
def test_a_layer_of_what_has_none_is_refused(tmp_path, kind):
    with pytest.raises(InputError, match="has no layers"):
        read_zones(save_as(kind, tmp_path) if kind else LOTS, layer="lots")


def test_no_setting_is_passed_over_in_silence():
    for setting in ({"field": "name"}, {"crs": UTM}, {"split": True}, {"width_m": 7}):
        with pytest.raises(InputError, match="read already"):
            read_zones(read_zones(LOTS), **setting)
    with pytest.raises(InputError, match="Leave out --zones-crs"):
        read_zones(LOTS, crs=UTM, in_pixels=True)
    with pytest.warns(DataWarning, match="no lines for --road-width"):
        read_zones(LOTS, width_m=7)
    roads = LOTS.set_geometry(LOTS.boundary).assign(width=["12 ft", "6 m"])
    with pytest.warns(DataWarning, match="1 widths .* '12 ft'"):
        zones = read_zones(roads, width_m=4)
    assert zones.area_m2 / zones.length_m == pytest.approx([4, 6], rel=0.02)


def test_a_shapefile_that_lost_a_sidecar(tmp_path):
    LOTS.to_file(path := tmp_path / "lots.shp", encoding="utf-8")
    path.with_suffix(".cpg").unlink()
    assert read_zones(path).names.tolist() == ["Süd", "B"]
    path.with_suffix(".shx").unlink()
    with pytest.raises(InputError, match="lacks its .shx"):
        read_zones(path)


def test_a_feature_that_gdal_would_skip_is_named(tmp_path):
    text = LOTS.to_json(to_wgs84=True)
    (path := tmp_path / "lots.geojson").write_text(text.replace('"Feature"', '"feature"', 1))
    with pytest.raises(InputError, match="type 'feature'"):
        read_zones(path)


@pytest.mark.filterwarnings("ignore:Rows of")
@pytest.mark.parametrize(
    ("text", "spaces"),
    [
        ("id,name,capacity\n1,B,20\n2,Sdü,10", [120, 20]),
        ("No,name,capacity\n1,Süd,10\nSubtotal,,10\n2,B,20", [10, 20]),
        ("name,capacity\nSüd,10\nB,20\n,30\nAverage,15", [10, 20]),
        ("id,capacity\n" + "\n".join(f"{n},{n}0" for n in range(1, 9)), [10, 20]),
    ],
)
def test_names_decide_a_join_and_sums_are_passed_over(tmp_path, text, spaces):
    (path := tmp_path / "spaces.csv").write_text(text, "utf-8")
    assert read_zones(LOTS.assign(id=[1, 2]), capacity=path).capacity.tolist() == spaces


def test_padding_and_infinite_coordinates(tmp_path):
    (path := tmp_path / "lots.csv").write_text('name,wkt\nA\0\0,"POLYGON((0 0,1 0,1 1,0 0))"\n')
    assert read_zones(path).names.tolist() == ["A"]
    with pytest.raises(InputError, match="infinite coordinate"):
        read_zones(gpd.GeoSeries([shapely.box(0, 0, 1, np.inf)], crs=UTM))
