"""Which predictions are true, false or ignored, and the precision curves that follow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from skytally.boxes import Detections
from skytally.boxes.detections import Floats
from skytally.boxes.groups import Indices
from skytally.boxes.neighbours import close_pairs_between
from skytally.boxes.overlap import Criterion, Overlaps, Shapes
from skytally.evaluation.matching import Mask, first_come, most_pairs

RECALLS = np.linspace(0, 1, 101)


@dataclass(frozen=True, slots=True)
class Verdicts:
    """For each prediction, the label that it found or -1, and whether it is false.

    One that is neither true nor false is ignored.
    """

    label: Indices
    false: Mask

    def precision_curve(self, rows: slice, labels: int) -> Floats:
        """The best precision at or past each of `RECALLS`, for rows that are in score order."""
        true = self.label[rows] >= 0
        places = np.flatnonzero(true[true | self.false[rows]]) + 1
        found = np.arange(1, len(places) + 1)
        envelope = np.append(np.maximum.accumulate((found / places)[::-1])[::-1], 0)
        return envelope[np.searchsorted(found / labels, RECALLS)]


@dataclass(frozen=True, slots=True)
class Candidates:
    """The pairs of a prediction and a label that could match, whatever their classes.

    Predictions must be in order of class and then of falling score. The pairs are in order of
    prediction, and then of falling fit.

    Attributes:
        fit: The IoU, or minus the distance. With a crowd region, it is `inside`.
        inside: The share of the prediction that lies in the label.
        crowd: For each label, whether it is a region in which predictions are ignored.
    """

    prediction: Indices
    label: Indices
    fit: Floats
    inside: Floats
    same_class: Mask
    crowd: Mask
    predictions: int
    by_distance: bool

    @classmethod
    def overlapping(
        cls,
        truth: Detections,
        found: Detections,
        shapes: tuple[Shapes, Shapes],
        crowd: Mask,
        least: float,
    ) -> Candidates:
        labels, boxes = shapes
        i, j, of_smaller = Overlaps.concat(Criterion(least * 0.999, "ios").between(boxes, labels))
        inside = of_smaller * np.minimum(labels.area[j] / boxes.area[i], 1)
        fit = np.where(crowd[j], inside, Criterion(0).measure(boxes, i, labels, j))
        return cls._ordered(truth, found, i, j, fit, inside, crowd, by_distance=False)

    @classmethod
    def near(cls, truth: Detections, found: Detections, crowd: Mask, most: float) -> Candidates:
        centres, targets = found.centres, truth.centres
        images = found.columns["image"], truth.columns["image"]
        i, j = close_pairs_between(centres, targets, most, images)
        fit = -np.hypot(*(centres[i] - targets[j]).T)
        if crowd.any():
            specks = Detections.from_xyxy(np.hstack([centres, centres + most / 1000]))
            regions = np.flatnonzero(crowd)
            shapes = Shapes.of(specks, images[0]), Shapes.of(truth, images[1])[regions]
            within = Overlaps.concat(Criterion(0.5, "ios").between(*shapes))
            i, j = np.append(i, within.i), np.append(j, regions[within.j])
            fit = np.append(fit, np.zeros(len(within.i)))
        return cls._ordered(truth, found, i, j, fit, fit, crowd, by_distance=True)

    @classmethod
    def _ordered(
        cls,
        truth: Detections,
        found: Detections,
        i: Indices,
        j: Indices,
        fit: Floats,
        inside: Floats,
        crowd: Mask,
        by_distance: bool,
    ) -> Candidates:
        # Of labels that fit equally well, COCO takes the last.
        order = np.argsort(i * len(truth) - j)
        contested = np.flatnonzero(np.bincount(i)[i[order]] > 1)
        rivals = order[contested]
        order[contested] = rivals[np.lexsort((-fit[rivals], i[rivals]))]
        i, j = i[order], j[order]
        same_class = found.class_id[i] == truth.class_id[j]
        return cls(i, j, fit[order], inside[order], same_class, crowd, len(found), by_distance)

    def judge(self, least_fits: Sequence[float], wanted: Mask) -> Iterator[Verdicts]:
        """Match within classes, at each least fit. A prediction prefers a `wanted` label, and is
        ignored if it gets any other."""
        pairs = np.flatnonzero(self.same_class & (self.fit >= min(least_fits)))
        precedence = 2 * self.prediction[pairs] + ~wanted[self.label[pairs]]
        pairs = pairs[np.argsort(precedence, kind="stable")]
        prediction, label, fit = self.prediction[pairs], self.label[pairs], self.fit[pairs]
        for least in least_fits:
            passing = fit >= min(least, 1 - 1e-10)
            taken = self._match(prediction[passing], label[passing], wanted)
            yield Verdicts(np.where(np.append(wanted, False)[taken], taken, -1), taken < 0)

    def excused(self, verdicts: Verdicts, pairs: Mask, least_inside: float) -> Verdicts:
        """Ignore the false predictions that lie enough inside the label of one of `pairs`."""
        false = verdicts.false.copy()
        false[self.prediction[pairs & (self.inside >= least_inside)]] = False
        return replace(verdicts, false=false)

    def _match(self, prediction: Indices, label: Indices, wanted: Mask) -> Indices:
        if not self.by_distance:
            return np.append(label, -1)[first_come(prediction, label, self.predictions, self.crowd)]
        first = wanted[label]
        chosen = most_pairs(prediction[first], label[first], self.predictions)
        taken = np.append(label[first], -1)[chosen]
        rest = ~first & (taken[prediction] < 0)
        chosen = first_come(prediction[rest], label[rest], self.predictions, self.crowd)
        return np.where(taken >= 0, taken, np.append(label[rest], -1)[chosen])
