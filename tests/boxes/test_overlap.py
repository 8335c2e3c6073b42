import numpy as np
import pytest
from boxes.drawn_boxes import overlap_matrix, scattered, scenes
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree

from skytally.boxes import Detections
from skytally.boxes.neighbours import Sweep, close_pairs, close_pairs_between
from skytally.boxes.overlap import overlaps_between, paired_overlap
from skytally.errors import InputError


def listed(i, j):
    return sorted(zip(i.tolist(), j.tolist(), strict=True))


@given(st.integers(0, 300), st.sampled_from([0, 1, 5, 100]), st.sampled_from([0, 4e6]))
def test_close_pairs_are_those_of_a_kd_tree(count, radius, origin):
    a, b = np.random.default_rng(count).integers(0, 30, (2, count, 2)) + origin
    assert listed(*close_pairs(a, radius)) == sorted(KDTree(a).query_pairs(radius))
    near = KDTree(a).query_ball_tree(KDTree(b), radius)
    expected = sorted((i, j) for i, others in enumerate(near) for j in others)
    assert listed(*close_pairs_between(a, b, radius)) == expected


@given(scenes, scenes, st.sampled_from([0, 0.3, 0.7]), st.sampled_from(["iou", "ios"]))
def test_overlaps_are_shapelys(a, b, above, metric):
    (i, j, value), matrix = overlaps_between(a, b, above, metric), overlap_matrix(a, b, metric)
    assert listed(i, j) == listed(*np.nonzero(matrix > above))
    np.testing.assert_allclose(value, matrix[i, j], atol=1e-9)


@pytest.mark.parametrize("degrees", [0, 30, 45, 90])
@pytest.mark.parametrize("affine", [(1, 0, 0, 0, 1, 0), (2e-5, 0, 170, 0, -9e-6, 60)])
def test_shared_edges_at_any_heading_and_in_any_units(degrees, affine):
    angle = np.radians(degrees)
    along, across = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    steps = [0 * along, 2 * along, 4 * along, 2 * across]
    boxes = Detections.from_xywhr([[*step, 4, 2, angle] for step in steps]).transformed(affine)
    np.testing.assert_allclose(paired_overlap(boxes[[0] * 4], boxes), [1, 1 / 3, 0, 0], atol=1e-7)


def test_quadrilaterals_of_any_shape_and_winding():
    dart, trapezium = [0, 0, 4, 2, 0, 4, 1, 2], [0, 1, 1, 3, 3, 3, 5, 1]
    a, b = Detections.from_corners([dart]), Detections.from_corners([trapezium])
    assert paired_overlap(a, b)[0] == pytest.approx(overlap_matrix(a, b)[0, 0])


def test_pictures_are_kept_apart_and_points_overlap_nothing():
    boxes = Detections.from_xyxy([[0, 0, 4, 2]] * 3 + [[1, 1, 1, 1]] * 2)
    boxes = boxes.with_columns(image=list("abaaa"))
    assert listed(*overlaps_between(boxes[[0, 3]], boxes)[:2]) == [(0, 0), (0, 2)]


def test_one_huge_box_does_not_slow_the_search():
    xyxy = np.vstack([scattered(20_000, 4000).xyxy, [-1e6, -1e6, 1e6, 1e6]])
    assert Sweep(xyxy).work < 5 * len(xyxy)


def test_a_coordinate_that_is_no_number_is_refused():
    with pytest.raises(InputError, match="not a number"):
        close_pairs([[0, 0], [np.nan, 1]], 1)
