"""What a network in training finds in pictures, and how well that matches their labels."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import nn

from skytally.boxes import Detections
from skytally.boxes.neighbours import close_pairs, close_pairs_between
from skytally.detectors.builtin.decode import boxes_at, decode
from skytally.detectors.builtin.detector import Head, averaged, padded
from skytally.detectors.builtin.model import ModelInfo
from skytally.evaluation.boxes import BoxScores
from skytally.training.builtin.images import DOUBTFUL, Picture, as_labels, centres, outlines
from skytally.training.builtin.loop import mixed_precision
from skytally.training.validation import Validation

MATCH_M = 2.0
"""A vehicle is found if a detection's centre is this near to its own."""
LEAST_SCORE = 0.12
_ROW_GAP_M = 15.0
_THRESHOLDS = np.arange(15, 81) / 100


def heads(network: nn.Module, pictures: Sequence[Picture], views: int = 1) -> Iterator[Head]:
    device = next(network.eval().parameters()).device
    # cuDNN plans anew for each shape and thread, so a GPU gets few of the one and one of the other.
    unit_px, helpers = (16, 1) if device.type == "cpu" else (256, 6)

    def infer(batch: NDArray[np.uint8]) -> Head:
        with torch.no_grad(), mixed_precision(device):
            rgb = torch.from_numpy(batch).to(device).permute(0, 3, 1, 2) / 255
            return network(rgb).float().contiguous().cpu().numpy()

    def head(picture: Picture) -> Head:
        batch = padded([picture.pixels[..., :3]], unit_px)
        return averaged(lambda view: runner.submit(infer, view).result(), batch, views)[0]

    with ThreadPoolExecutor(1) as runner, ThreadPoolExecutor(helpers) as threads:
        yield from threads.map(head, pictures)


def find(
    network: nn.Module, pictures: Sequence[Picture], info: ModelInfo, views: int = 1
) -> list[Detections]:
    """Each picture's detections, down to a low score."""
    return [decode(head, info, LEAST_SCORE) for head in heads(network, pictures, views)]


def with_shapes(picture: Picture, head: Head, info: ModelInfo) -> Picture:
    """Give points and upright boxes the outline and class that a network sees there, so that
    fine-tuning on them does not unlearn either."""
    labels = picture.labels.copy()
    bare = ~labels["shaped"] & (labels["strength"] > 0)
    seen = as_labels(boxes_at(head, centres(labels[bare]), info))
    for name in ("length", "width", "angle", "shaped"):
        labels[name][bare] = seen[name]
    known = labels["large"][bare]
    labels["large"][bare] = np.where(np.isnan(known), seen["large"], known)
    return picture.with_labels(labels)


def with_doubts(picture: Picture, found: Detections, info: ModelInfo) -> Picture:
    """Add what a model finds where there is no label.

    A sure find in a row of labelled vehicles is most likely one that was left out, such as a dark
    car or a trailer, so either answer is allowed there. Any other find marks ground worth drawing
    more crops from.
    """
    labels = picture.labels[picture.labels["strength"] > 0.5]
    near, _ = close_pairs_between(found.centres, centres(labels), MATCH_M / info.gsd_m)
    extra = np.delete(as_labels(found), near)
    sure = extra["strength"] > 0.5
    points = np.vstack([centres(labels), centres(extra[sure])])
    i, j = close_pairs(points, _ROW_GAP_M / info.gsd_m)
    links = coo_array((np.ones(len(i)), (i, j)), shape=(len(points),) * 2)
    row = connected_components(links, directed=False)[1]
    extra["strength"] = 0
    extra["strength"][sure] = DOUBTFUL * np.isin(row[len(labels) :], row[: len(labels)])
    return picture.with_labels(np.concatenate([picture.labels, extra]))


def match(pictures: Sequence[Picture], found: Sequence[Detections], info: ModelInfo) -> BoxScores:
    """Scores on the labelled ground only."""
    truths, guesses = [], []
    for index, (picture, boxes) in enumerate(zip(pictures, found, strict=True)):
        labels = picture.labels[picture.is_labelled(centres(picture.labels))]
        truth = Detections.from_corners(outlines(labels[labels["strength"] > 0.5]))
        truths.append(truth.with_columns(image=index))
        guesses.append(boxes[picture.is_labelled(boxes.centres)].with_columns(image=index))
    both = Detections.concat(truths), Detections.concat(guesses)
    return BoxScores(*both, match="distance", distance=MATCH_M / info.gsd_m, one_class=True)


def choose_threshold(scores: BoxScores, usual: float) -> Validation:
    """The peak of F1, smoothed. The fewer the labels, the nearer it stays to `usual`."""
    at = [scores.at(conf) for conf in _THRESHOLDS]
    weights = np.exp(-(((_THRESHOLDS[:, None] - _THRESHOLDS) / 0.04) ** 2) / 2)
    smooth = weights @ np.nan_to_num([metrics.f1 for metrics in at]) / weights.sum(1)
    best = np.argmax(smooth - 30 * (_THRESHOLDS - usual) ** 2 / max(at[0].labels, 1))
    return scored_at(scores, float(_THRESHOLDS[best]))


def scored_at(scores: BoxScores, conf: float) -> Validation:
    metrics = scores.at(conf)
    f1, precision, recall = np.nan_to_num([metrics.f1, metrics.precision, metrics.recall]).round(4)
    return Validation(conf, float(f1), float(precision), float(recall), int(metrics.labels))
