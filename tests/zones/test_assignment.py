import geopandas as gpd
import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from skytally import Detections
from skytally.zones.assignment import assign_vehicles


def cars(*centres):
    return Detections.from_xywhr([(x, y, 4, 2, 0) for x, y in centres])


def pairs(*arguments, **options):
    return sorted(
        zip(*(side.tolist() for side in assign_vehicles(*arguments, **options)), strict=True)
    )


@given(st.integers(0, 999), st.sampled_from([1.0, 1e-5]))
def test_every_rule_agrees_with_geopandas(seed, unit):
    random = np.random.default_rng(seed)
    xywhr = random.uniform([0, 0, 3, 1, 0], [200, 200, 12, 3, 3], (300, 5))
    found = Detections.from_xywhr(xywhr * [unit, unit, unit, unit, 1]).shifted(15, 60)
    # Discs round one centre overlap or nest, so none of them only touch.
    shapes = shapely.buffer(
        shapely.points(random.normal(100, 4, (6, 2))), random.uniform(40, 120, 6)
    )
    shapes[0] = shapes[0].difference(shapely.box(90, 90, 110, 110))
    shapes[1] = shapes[1].difference(shapely.box(-99, 95, 300, 105))
    shapes = shapely.transform(shapes, lambda xy: xy * unit + [15, 60])
    boxes, zones = gpd.GeoSeries(found.polygons()), gpd.GeoSeries(shapes)

    def expected(geometry):
        return sorted(zip(*zones.sindex.query(geometry, "intersects").tolist(), strict=True))

    assert pairs(found, shapes) == expected(shapely.points(found.centres))
    assert pairs(found, shapes, "intersects") == expected(boxes)
    enough = [
        (v, z)
        for v, z in expected(boxes)
        if boxes[v].intersection(zones[z]).area >= 0.3 * boxes[v].area
    ]
    assert pairs(found, shapes, "overlap", ratio=0.3) == enough


NEIGHBOURS = shapely.box([0, 10, -5], [0, 0, -5], [10, 20, 25], [10, 10, 15])
"""Two lots that touch, and a site round both."""


def test_a_vehicle_on_a_shared_edge_counts_in_one_lot_and_in_the_site():
    assert pairs(cars((10, 5)), NEIGHBOURS) == [(0, 0), (0, 2)]
    assert pairs(cars((10, 5)), NEIGHBOURS, "intersects") == [(0, 0), (0, 1), (0, 2)]


@pytest.mark.parametrize("unit_m", [1, 0.3048])
def test_a_buffer_reaches_out_but_takes_nothing_from_a_neighbour(unit_m):
    found = cars((9, 5), (11, 5), (12, 12), (12, 14))
    got = pairs(found, NEIGHBOURS[:2], buffer_m=3 * unit_m, to_metres=np.eye(2) * unit_m)
    assert got == [(0, 0), (1, 1), (2, 1)]


@pytest.mark.parametrize("rule", ["centroid", "intersects", "overlap"])
def test_points_and_nothing(rule):
    points = Detections.from_xyxy([[5, 5, 5, 5], [50, 5, 50, 5]])
    assert pairs(points, NEIGHBOURS[:1], rule) == [(0, 0)]
    assert pairs(Detections.empty(), NEIGHBOURS, rule) == []
