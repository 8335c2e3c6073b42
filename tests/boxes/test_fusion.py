import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from affine import Affine
from boxes.drawn_boxes import overlap_matrix, scattered, scenes
from hypothesis import given
from hypothesis import strategies as st

from skytally.boxes import Detections
from skytally.boxes.fusion import METHODS, fuse_detections
from skytally.boxes.overlap import Criterion
from skytally.boxes.suppression import nms, soft_nms
from skytally.errors import InputError

CROWDS = [(10, 5), (300, 3), (300, 30), (300, 300)]


def models(count, extent):
    parts = [scattered(count, extent, False, seed) for seed in range(3)]
    return [replace(part, class_id=np.arange(count) % 2, classes=("car", "bus")) for part in parts]


def for_ensemble_boxes(parts):
    return [p.xyxy / 1000 for p in parts], [p.score for p in parts], [p.class_id for p in parts]


@pytest.mark.parametrize(("count", "extent"), CROWDS)
def test_nms_is_torchvisions(count, extent):
    torch, torchvision = pytest.importorskip("torch"), pytest.importorskip("torchvision")
    parts = models(count, extent)
    pool = Detections.concat(parts)
    xyxy, score, ids = map(torch.tensor, (pool.xyxy, pool.score, pool.class_id))
    for iou in (0.3, 0.5, 0.8):
        kept = torchvision.ops.nms(xyxy, score, iou).numpy()
        np.testing.assert_array_equal(fuse_detections(parts, iou=iou).xyxy, pool.xyxy[kept])
    kept = torchvision.ops.batched_nms(xyxy, score, ids, 0.5).numpy()
    np.testing.assert_array_equal(fuse_detections(parts, by_class=True).xyxy, pool.xyxy[kept])


@pytest.mark.parametrize(("count", "extent"), CROWDS)
def test_weighted_fusion_is_ensemble_boxes(count, extent):
    peer, parts = pytest.importorskip("ensemble_boxes"), models(count, extent)
    xyxy, score, ids = peer.weighted_boxes_fusion(
        *for_ensemble_boxes(parts), iou_thr=0.5, conf_type="box_and_model_avg"
    )
    fused = fuse_detections(parts, "wbf", by_class=True)
    np.testing.assert_allclose(fused.xyxy, xyxy * 1000, atol=1e-3)
    np.testing.assert_allclose(fused.score, score, atol=1e-6)
    np.testing.assert_array_equal(fused.class_id, ids)


@pytest.mark.parametrize(("count", "extent"), CROWDS)
@pytest.mark.parametrize("sigma", [None, 0.5])
def test_soft_nms_keeps_the_boxes_that_ensemble_boxes_keeps(count, extent, sigma):
    peer, parts = pytest.importorskip("ensemble_boxes"), models(count, extent)
    xyxy, *_ = peer.soft_nms(*for_ensemble_boxes(parts), method=2 if sigma else 1, thresh=0.1)
    fused = fuse_detections(parts, "soft-nms", by_class=True, sigma=sigma, min_score=0.1)
    by_class = np.argsort(fused.class_id, kind="stable")
    np.testing.assert_allclose(fused.xyxy[by_class], xyxy * 1000)


def chain(count=150):
    """Each box overlaps the next, which scores a little less: the worst case for batches."""
    xyxy = np.arange(count)[:, None] * [2.3, 0, 2.3, 0] + [0, 0, 16, 7]
    return Detections.from_xyxy(xyxy, np.linspace(1, 0.5, count))


def check_greedy(boxes, metric="iou"):
    overlap, kept = overlap_matrix(boxes, boxes, metric), []
    for box in np.argsort(-boxes.score, kind="stable"):
        if not (overlap[box, kept] > 0.5).any():
            kept.append(box)
    np.testing.assert_array_equal(nms(boxes, metric=metric).corners, boxes.corners[kept])
    if metric == "iou":
        score, picked = boxes.score.copy(), []
        while score.max(initial=0) >= 0.05:
            picked.append(score.max())
            best = overlap[score.argmax()]
            score *= np.where(best > 0.5, 1 - best, 1)
        np.testing.assert_allclose(soft_nms(boxes, min_score=0.05).score, picked)


@given(scenes, st.sampled_from(["iou", "ios"]))
def test_oriented_suppression_follows_its_definition(boxes, metric):
    check_greedy(boxes, metric)


def test_chains_heaps_and_ties_follow_the_definitions():
    heap = scattered(120, 4)
    for boxes in (chain(), heap, replace(heap, score=heap.score.round(1))):
        check_greedy(boxes)


def test_weighted_fusion_of_a_chain():
    peer = pytest.importorskip("ensemble_boxes")
    xyxy, *_ = peer.weighted_boxes_fusion(*for_ensemble_boxes([chain()]), iou_thr=0.5)
    np.testing.assert_allclose(fuse_detections([chain()], "wbf").xyxy, xyxy * 1000, atol=1e-3)


def car(x=0.0, degrees=0, score=0.9):
    return Detections.from_xywhr([x, 0, 16, 7, np.radians(degrees)], score)


@pytest.mark.parametrize("turn", range(4))
@pytest.mark.parametrize("winding", [1, -1])
def test_headings_of_1_and_179_degrees_meet_at_0(turn, winding):
    other = car(degrees=179)
    other = replace(other, corners=np.roll(other.corners[:, ::winding], turn, axis=1))
    ((x, y, length, width, angle),) = fuse_detections([car(degrees=1), other], "wbf").xywhr
    assert (x, y, length, width, np.sin(angle)) == pytest.approx((0, 0, 16, 7, 0), abs=1e-9)


def test_one_models_duplicates_are_one_vote_and_score_at_most_1():
    parts = [Detections.concat([car(score=1)] * 5), car(100)]
    assert fuse_detections(parts, "wbf").score.tolist() == pytest.approx([0.5, 0.45])
    assert len(fuse_detections(parts, "vote")) == 0


@pytest.mark.parametrize("method", ["vote", "wbf"])
def test_k_of_n_votes(method):
    parts = [Detections.concat([car(100 * x) for x in range(n)]) for n in (3, 2, 1)]
    for votes, expected in [(1, [3, 2, 1]), (2, [3, 2]), (3, [3])]:
        assert fuse_detections(parts, method, votes=votes).columns["votes"].tolist() == expected


@pytest.mark.parametrize("method", METHODS)
def test_cars_side_by_side_at_45_degrees_stay_and_pictures_stay_apart(method):
    step = np.arange(50) * 2.3 / np.sqrt(2)
    row = Detections.from_xywhr([[-d, d, 4.5, 1.8, np.pi / 4] for d in step], 0.8)
    both = Detections.concat([row.with_columns(scene=name) for name in "ab"])
    assert len(fuse_detections([both, both.shifted(0.1, 0)], method)) == 100
    assert len(fuse_detections([Detections.empty(), Detections.empty()], method)) == 0
    with pytest.raises(InputError, match="Only some of the boxes have a `scene`"):
        fuse_detections([both, row], method)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("score", [0.8, 0.95])
def test_an_oriented_box_and_its_bounds_are_one_vehicle(method, score):
    turned = Detections.concat(
        [car(100 * n, degrees) for n, degrees in enumerate(range(0, 180, 15))]
    )
    bounds = replace(turned.horizontal().shifted(0.5, 0), score=np.full(12, score))
    fused = fuse_detections([bounds, turned], method)
    assert len(fused) == 12
    np.testing.assert_allclose(fused.area, 16 * 7)


@pytest.mark.parametrize("stretch", [(1, 1), (2e-5, 9e-6)], ids=["metres", "degrees"])
def test_they_are_one_on_rasters_that_are_not_north_up(stretch):
    cars = Detections.concat([car(100 * n, 15 * n) for n in range(12)])
    rasters = {f"at {turn}": Affine.scale(*stretch) @ Affine.rotation(turn) for turn in (20, 55)}
    parts = [
        Detections.concat([boxes.transformed(t).with_columns(scene=k) for k, t in rasters.items()])
        for boxes in (cars.horizontal().shifted(0.5, 0), cars)
    ]
    fused = fuse_detections(parts)
    np.testing.assert_allclose(fused.area, [16 * 7 * np.prod(stretch)] * 24)


def test_a_box_along_the_axes_is_not_taken_for_the_bounds_of_one_like_it():
    fused = fuse_detections([car(degrees=0), car(degrees=10)], "wbf")
    assert np.degrees(fused.xywhr[0, 4]) == pytest.approx(5)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("piled", [False, True])
@pytest.mark.parametrize("count", [10_000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_work_and_memory_grow_with_the_boxes(monkeypatch, method, piled, count):
    measure, pairs = Criterion.measure, []

    def counting(self, first, i, second, j):
        pairs.append(len(i))
        return measure(self, first, i, second, j)

    monkeypatch.setattr(Criterion, "measure", counting)
    for size in (count, 10 * count):
        extent = 3 if piled else 12 * size**0.5
        parts = [scattered(size // 2, extent, seed=seed) for seed in (0, 1)]
        pairs.clear()
        tracemalloc.start()
        fuse_detections(parts, method)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert sum(pairs) < 60 * size + 2_000_000
        assert peak_bytes < 1500 * size + 30e6


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "mean"}, "Choose from nms"),
        ({"iou": 50}, "from 0 to 1"),
        ({"method": "vote", "votes": 3}, "Give 1 to 2"),
        ({"votes": 1}, "vote or wbf"),
        ({"sigma": 0.5}, "with soft-nms"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(InputError, match=message):
        fuse_detections([car(), car()], **settings)
