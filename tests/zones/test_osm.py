"""OpenStreetMap's car parks, as Overpass, osmium and QuackOSM export them."""

import json
import shutil
import subprocess

import geopandas as gpd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import shapely

from skytally import read_zones
from skytally.errors import DataWarning, InputError


def square(x, y, side):
    return [(x, y), (x + side, y), (x + side, y + side), (x, y + side), (x, y)]


PARKING = {"amenity": "parking"}
WAYS = {
    1: (square(0, 0, 10), PARKING | {"name": "Süd", "capacity": "156", "barrier": "fence"}),
    2: (square(10, 0, 5), PARKING | {"name": "Deck", "capacity": "7", "parking": "multi-storey"}),
    3: (square(20, 0, 10)[:3], {}),
    4: (square(20, 0, 10)[:1:-1], {}),
    5: (square(22, 2, 5), {}),
}
"""In steps of 0.0001°. The last three are the two halves of a ring, and its hole."""
RELATION = PARKING | {"type": "multipolygon", "name": "Ring", "capacity": "40"}
STEP_M2 = 11.132 * 11.057
NODES = {xy: n for n, xy in enumerate(sorted({p for w, _ in WAYS.values() for p in w}), 1)}
MEMBERS = [{"type": "way", "ref": n, "role": "inner" if n == 5 else "outer"} for n in (3, 4, 5)]


def position(xy):
    return {"lon": xy[0] / 1e4, "lat": xy[1] / 1e4}


def out_geom(ways=WAYS):
    outlines = {n: {"geometry": list(map(position, way))} for n, (way, _) in ways.items()}
    members = [member | outlines[member["ref"]] for member in MEMBERS]
    tagged = [{"type": "way", "id": n, "tags": t} | outlines[n] for n, (_, t) in ways.items() if t]
    return [*tagged, {"type": "relation", "id": 1, "tags": RELATION, "members": members}]


def out_body():
    """As after `out body; >; out skel;`."""
    ways = [
        {"type": "way", "id": n, "nodes": [NODES[xy] for xy in way], "tags": tags}
        for n, (way, tags) in WAYS.items()
    ]
    nodes = [{"type": "node", "id": n} | position(xy) for xy, n in NODES.items()]
    return [*ways, {"type": "relation", "id": 1, "tags": RELATION, "members": MEMBERS}, *nodes]


def write_overpass(folder, elements, **more):
    path = folder / "lots.json"
    path.write_text(json.dumps({"version": 0.6, "osm3s": {}, "elements": elements, **more}))
    return path


def check_lots(zones):
    assert zones.names.tolist() == ["Süd", "Deck", "Ring"]
    assert (zones.capacity.tolist(), zones.covered.tolist()) == ([156, 7, 40], [False, True, False])
    assert zones.area_m2 / STEP_M2 == pytest.approx([100, 25, 75], rel=1e-3)


@pytest.mark.parametrize("elements", [out_geom(), out_body(), out_geom() + out_body()])
def test_overpass_json(tmp_path, elements):
    check_lots(read_zones(write_overpass(tmp_path, elements)))


def test_lots_without_names_go_by_their_ids_and_a_roundabout_is_a_road(tmp_path):
    ways = WAYS | {
        6: (square(40, 0, 10), {"highway": "service", "width": "5"}),
        7: (square(60, 0, 10), {"highway": "rest_area"}),
        8: (square(80, 0, 10), {"barrier": "wall"}),
    }
    meter = {"type": "node", "id": 1, "lon": 0, "lat": 0, "tags": PARKING}
    with pytest.warns(DataWarning) as said:
        zones = read_zones(write_overpass(tmp_path, [*out_geom(ways), meter]))
    assert "2 zones" in str(said[-1].message)
    assert zones.names.tolist() == ["way/1", "way/2", "way/6", "way/7", "relation/1"]
    assert (zones.length_m > 0).tolist() == [False, False, True, False, False]


def test_a_ring_that_does_not_close_is_left_out_whole(tmp_path):
    with pytest.warns(DataWarning, match="no area"):
        zones = read_zones(write_overpass(tmp_path, out_geom(WAYS | {4: ([(0, 0), (1, 1)], {})})))
    assert zones.names.tolist() == ["Süd", "Deck"]


@pytest.mark.parametrize(
    ("elements", "more", "message"),
    [
        (out_geom(), {"remark": "runtime error: Query timed out."}, "incomplete.*timed out"),
        (out_body()[:6], {}, "coordinates of way/1.*out geom"),
        ([{"type": "relation", "id": 1, "tags": RELATION}], {}, "relation/1.*out geom"),
        ([out_geom()[0] | {"geometry": [position((0, 0)), None]}], {}, "way/1.*out geom"),
        ([{"type": "way", "geometry": "none"}], {}, "not whole Overpass JSON"),
        ([out_geom()[0] | {"type": "Way"}], {}, "not whole Overpass JSON.*Way"),
        ([], {}, "0 zones"),
    ],
)
def test_an_answer_that_is_not_whole_is_refused(tmp_path, elements, more, message):
    with pytest.raises(InputError, match=message):
        read_zones(write_overpass(tmp_path, elements, **more))


def test_a_closed_way_that_is_there_twice_is_one_zone():
    road = {"highway": "service", "width": "5", "name": "Loop"}
    rows = [
        tags | {"id": f"{kind.__name__}{x}", "geometry": kind(square(x / 1e3, 0, 1e-3))}
        for kind in (shapely.LineString, shapely.Polygon)
        for x, tags in enumerate([PARKING | {"name": "Lot"}, road])
    ]
    zones = read_zones(gpd.GeoDataFrame(rows, crs=4326))
    assert dict(zip(zones.names, zones.length_m > 0, strict=True)) == {"Lot": False, "Loop": True}
    rows[2]["name"] = "Another"
    assert len(read_zones(gpd.GeoDataFrame(rows, crs=4326), width_m=5)) == 3


@pytest.mark.skipif(not shutil.which("osmium"), reason="needs osmium-tool")
@pytest.mark.parametrize(
    "arguments", ["lots.geojson", "lots.geojson -u type_id -a id,type", "lots.geojsonseq"]
)
def test_what_osmium_exports(tmp_path, arguments):
    def opl(tags):
        return ",".join(f"{key}={value}" for key, value in tags.items())

    lines = [f"n{n} x{x / 1e4:.4f} y{y / 1e4:.4f}" for (x, y), n in NODES.items()]
    for n, (way, tags) in WAYS.items():
        lines.append(f"w{n} T{opl(tags)} N{','.join(f'n{NODES[xy]}' for xy in way)}")
    lines.append(f"r1 T{opl(RELATION)} Mw3@outer,w4@outer,w5@inner\n")
    (tmp_path / "lots.opl").write_text("\n".join(lines), "utf-8")
    command = ["osmium", "export", "lots.opl", "-o", *arguments.split()]
    subprocess.run(command, cwd=tmp_path, check=True)
    check_lots(read_zones(tmp_path / arguments.split()[0]))


@pytest.mark.parametrize("is_exploded", [False, True])
def test_geoparquet_as_quackosm_writes_it(tmp_path, is_exploded):
    shapes = read_zones(write_overpass(tmp_path, out_geom())).shapes
    tags, path = [WAYS[1][1], WAYS[2][1], RELATION], tmp_path / "lots.parquet"
    frame = gpd.GeoDataFrame(tags if is_exploded else None, geometry=shapes, crs="OGC:CRS84")
    frame.assign(feature_id=["way/1", "way/2", "relation/1"]).to_parquet(path)
    if not is_exploded:
        column = pa.array([list(t.items()) for t in tags], pa.map_(pa.string(), pa.string()))
        pq.write_table(pq.read_table(path).append_column("tags", column), path)
    check_lots(read_zones(path))
    assert read_zones(path, field="feature_id").names[-1] == "relation/1"
