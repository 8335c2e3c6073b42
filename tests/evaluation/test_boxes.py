import json
import math
import zipfile
from dataclasses import asdict

import numpy as np
import pytest
import shapely
from evaluation.coco_oracle import as_detections, disturbed, expected, pycocotools
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching
from scipy.spatial.distance import cdist

from skytally.boxes import Detections
from skytally.errors import InputError
from skytally.evaluation.box_metrics import SIZES, BoxScores

GROUPS = {"car": "road", "bus": "road", "boat": "water"}


def crowded_coco(seed):
    """Labels that overlap each other, with crowd regions and an empty image."""
    rng = np.random.default_rng(seed)
    annotations = []
    for number in range(1, 91):
        crowd = int(rng.random() < 0.05)
        x, y, w, h = *rng.integers(0, 40, 2).tolist(), *rng.integers(6, 16 + 20 * crowd, 2).tolist()
        annotations.append(
            {
                "id": number,
                "image_id": int(rng.integers(3)),
                "category_id": int(rng.integers(3)),
                "bbox": [x, y, w, h],
                "area": w * h,
                "iscrowd": crowd,
            }
        )
    return {
        "images": [{"id": number} for number in range(4)],
        "categories": [{"id": number, "name": name} for number, name in enumerate(GROUPS)],
        "annotations": annotations,
    }


def scored(coco, results, **settings):
    truth, found = as_detections(coco, coco["annotations"]), as_detections(coco, results)
    return BoxScores(truth, found, **settings)


def assert_equals_pycocotools(coco, results, size_edges):
    scores = scored(coco, results, size_edges=size_edges)
    run = pycocotools(coco, results, size_edges=size_edges)
    cases = [(scores.overall, expected(run))]
    for number, name in enumerate(scores.classes):
        cases.append((scores.per_class[name], expected(run, category=number)))
    for number, name in enumerate(SIZES, 1):
        cases.append((scores.per_size[name], expected(run, size=number)))
    for ours, theirs in cases:
        assert {key: asdict(ours)[key] for key in theirs} == pytest.approx(theirs, abs=1e-9)


@given(st.integers(0, 10**6))
def test_crowded_labels_score_as_in_pycocotools(seed):
    coco = crowded_coco(seed)
    assert_equals_pycocotools(coco, disturbed(coco, seed, decimals=1), (80, 120))


@pytest.mark.parametrize("split", ["val", pytest.param("test", marks=pytest.mark.slow)])
def test_vme_labels_score_as_in_pycocotools(shared, split):
    with zipfile.ZipFile(shared / "data/formats/vme.zip") as archive:
        coco = json.loads(archive.read(f"vme/annotations_HBB/{split}.json"))
    assert_equals_pycocotools(coco, disturbed(coco), (100, 400))


@pytest.mark.parametrize("seed", range(5))
def test_breakdown_equals_pycocotools_with_other_classes_turned_into_crowds(seed):
    coco = crowded_coco(seed)
    results = disturbed(coco, seed)
    breakdowns = scored(coco, results, supercategories=GROUPS).breakdowns
    plain = pycocotools(coco, results, [0.75, 0.5, 0.1]).eval["precision"]
    for k, name in enumerate(GROUPS):
        curves = list(plain[:, :, k, 0, 0])
        for forgiven in ({n for n in GROUPS if GROUPS[n] == GROUPS[name]}, set(GROUPS)):
            labels = [
                {**label, "category_id": k, "iscrowd": 1}
                if list(GROUPS)[label["category_id"]] in forgiven - {name}
                else label
                for label in coco["annotations"]
            ]
            run = pycocotools({**coco, "annotations": labels}, results, [0.1])
            curves.append(run.eval["precision"][0, :, k, 0, 0])
        curves += [curves[-1] > 0, np.ones(101)]
        np.testing.assert_allclose(breakdowns[name].precision, curves, atol=1e-9)


def parked(n, angle=0.0, crs=None, origin=(0, 0)):
    """Rows of 4.5 by 1.8 boxes, 6 apart."""
    x, y = np.arange(n) % 20 * 6.0 + origin[0], np.arange(n) // 20 * 6.0 + origin[1]
    return Detections.from_xywhr(np.column_stack([x, y, [[4.5, 1.8, angle]] * n]), crs=crs)


def test_250_perfect_predictions_in_one_image_have_an_ap_of_1():
    metrics = BoxScores(parked(250), parked(250)).overall
    assert [metrics.map, metrics.recall, metrics.mean_iou] == pytest.approx([1, 1, 1])


@pytest.mark.parametrize("match", ["auto", "oriented", "distance"])
def test_either_side_may_be_empty(match):
    none = Detections.empty()
    missed = BoxScores(parked(3), none, match=match)
    assert (missed.overall.map, missed.overall.f1, missed.overall.false_negatives) == (0, 0, 3)
    invented = BoxScores(none, parked(3), match=match)
    assert (invented.overall.precision, invented.overall.false_positives) == (0, 3)
    assert math.isnan(invented.overall.map)
    assert (invented.breakdown, invented.per_size) == (None, {})
    assert math.isnan(BoxScores(none, none, match=match).overall.f1)


@given(st.integers(0, 10**6))
def test_oriented_matching_equals_a_loop_over_shapely_polygons(seed):
    rng = np.random.default_rng(seed)
    boxes = rng.uniform([0, 0, 4, 2, 0], [15, 15, 6, 3, np.pi], (30, 5))
    truth = Detections.from_xywhr(boxes)
    found = Detections.from_xywhr(boxes + rng.normal(0, 0.25, boxes.shape), rng.random(30))
    a, b = found.polygons()[:, None], truth.polygons()
    iou = shapely.area(shapely.intersection(a, b)) / shapely.area(shapely.union(a, b))
    matched = {}
    for row in np.argsort(-found.score):
        if iou[row].max() >= 0.5:
            matched[row] = iou[row].max()
            iou[:, iou[row].argmax()] = 0
    scores = BoxScores(truth, found)
    assert scores.match == "oriented"
    assert set(np.flatnonzero(scores.true)) == set(matched)
    assert scores.overall.mean_iou == pytest.approx(np.mean(list(matched.values())))


def test_crossed_boxes_match_only_by_their_bounds():
    truth, found = parked(5, np.pi / 4), parked(5, -np.pi / 4)
    assert BoxScores(truth, found).overall.recall == 0
    assert BoxScores(truth, found, match="horizontal").overall.recall == 1


def test_a_horizontal_detector_is_scored_against_the_bounds_of_oriented_labels():
    truth = parked(5, 0.6)
    scores = BoxScores(truth, truth.horizontal())
    assert (scores.match, scores.overall.map) == ("horizontal", 1)


def dots(xy, score=1.0):
    return Detections.from_xyxy(np.hstack([xy, xy]), score)


@given(st.integers(0, 10**6))
def test_distance_matching_finds_the_most_pairs_at_every_confidence(seed):
    rng = np.random.default_rng(seed)
    labels, centres, score = rng.random((60, 2)) * 18, rng.random((70, 2)) * 18, rng.random(70)
    scores = BoxScores(dots(labels), dots(centres, score))
    assert scores.match == "distance"
    for conf in (0, 0.3, 0.7):
        near = csr_array(cdist(centres[score >= conf], labels) <= 2)
        assert scores.at(conf).true_positives == (maximum_bipartite_matching(near) >= 0).sum()
    assert scores.missed.sum() == scores.overall.false_negatives


def test_a_centre_in_a_crowd_region_is_neither_true_nor_false():
    truth = Detections.from_xyxy([[0, 0, 4, 2], [50, 50, 90, 90]]).with_columns(ignore=[0, 1])
    scores = BoxScores(truth, dots(np.array([[2, 1], [55, 85], [30, 30]])))
    assert (scores.true.tolist(), scores.false.tolist()) == ([1, 0, 0], [0, 0, 1])


def test_conf_moves_precision_and_recall_but_not_ap():
    found = Detections.from_corners(parked(4).corners, [0.9, 0.8, 0.1, 0.1])
    scores = BoxScores(parked(4), found, conf=0.5)
    assert (scores.overall.recall, scores.overall.map) == (0.5, 1)
    assert scores.missed.tolist() == [False, False, True, True]


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:3857", "EPSG:32633"])
@pytest.mark.parametrize(("step_m", "recall"), [(1.9, 1), (2.1, 0)])
def test_distance_is_in_true_metres_on_two_continents(crs, step_m, recall):
    def both(dx):
        north = parked(4, crs="EPSG:32633", origin=(400_000 + dx, 6_650_000))
        south = parked(4, crs="EPSG:32733", origin=(500_000 + dx, 9_000_000))
        return Detections.concat([north.to_crs(crs), south.to_crs(crs)])

    scores = BoxScores(both(0).to_crs("EPSG:4326"), both(step_m), match="distance")
    assert scores.overall.recall == recall
    assert scores.per_size["small"].labels == 8


def test_horizontal_boxes_stay_horizontal_through_geojson_at_a_zones_edge():
    truth = parked(40, crs="EPSG:32633", origin=(340_000, 6_650_000))
    scores = BoxScores(truth.to_crs("EPSG:4326"), truth.shifted(1.125, 0).to_crs("EPSG:4326"))
    assert scores.match == "horizontal"
    assert scores.overall.mean_iou == pytest.approx(0.6, abs=1e-4)


def named(*names):
    return Detections.from_corners(parked(len(names)).corners, 1, range(len(names)), names)


def test_class_names():
    assert BoxScores(named("car", "bus"), named("Car", "BUS")).overall.recall == 1
    assert BoxScores(named("car", "bus"), named("bus", "car")).overall.recall == 0
    assert BoxScores(named("car", "bus"), named("vehicle")).overall.recall == 0.5
    assert BoxScores(named("car"), named("car", "bus")).per_class["bus"].false_positives == 1
    with pytest.raises(InputError, match="--one-class"):
        BoxScores(named("car", "bus"), named("a", "b"))
    assert BoxScores(named("car", "bus"), named("a", "b"), one_class=True).overall.recall == 1


@pytest.mark.parametrize(
    ("found", "settings", "message"),
    [
        (parked(2, crs="EPSG:32633"), {}, "on the map"),
        (dots(np.zeros((2, 2))), {"match": "oriented"}, "--match distance"),
        (parked(2), {"iou": 50}, "IoU of 50"),
        (parked(2), {"distance": 0}, "distance of 0"),
        (parked(2), {"match": "iou"}, "--match iou is unknown"),
        (parked(2), {"size_edges": (9, 4)}, "rising"),
    ],
)
def test_what_cannot_be_scored_is_refused(found, settings, message):
    with pytest.raises(InputError, match=message):
        BoxScores(parked(2), found, **settings)
