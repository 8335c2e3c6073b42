"""One-to-one matching of predictions to labels, on lists of candidate pairs.

Both rules take pairs in order of precedence: by prediction, best score first, and within a
prediction by how well the label fits. Both give each prediction's pair, or -1.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from skytally.boxes.groups import Indices, run_starts

Mask = NDArray[np.bool_]


def first_come(prediction: Indices, label: Indices, predictions: int, shared: Mask) -> Indices:
    """COCO's rule: each prediction in turn takes its best free label.

    A `shared` label, a crowd region, stays free however many take it.
    """
    chosen = np.full(predictions, -1)
    # A pair that heads both its prediction's list and its label's is certain. Nearly all are.
    heads = run_starts(prediction)
    earliest = np.full(len(shared), len(label))
    np.minimum.at(earliest, label, np.arange(len(label)))
    certain = heads[(earliest[label[heads]] == heads) | shared[label[heads]]]
    chosen[prediction[certain]] = certain
    taken = np.zeros(len(shared), bool)
    taken[label[certain]] = True
    rest = np.flatnonzero((chosen[prediction] < 0) & (~taken | shared)[label])

    served, gone = -1, set()
    for pair, asker, wanted in zip(
        rest.tolist(), prediction[rest].tolist(), label[rest].tolist(), strict=True
    ):
        if asker != served and wanted not in gone:
            chosen[asker], served = pair, asker
            if not shared[wanted]:
                gone.add(wanted)
    return chosen


def most_pairs(prediction: Indices, label: Indices, predictions: int) -> Indices:
    """Each prediction in turn gets a label if those before it can make room by changing theirs.

    So the predictions above any score hold as many labels as they possibly can.
    """
    chosen = np.full(predictions, -1)
    alone = (np.bincount(prediction)[prediction] == 1) & (np.bincount(label)[label] == 1)
    chosen[prediction[alone]] = np.flatnonzero(alone)
    askers, wanted = prediction.tolist(), label.tolist()
    options: dict[int, list[int]] = {}
    for pair in np.flatnonzero(~alone).tolist():
        options.setdefault(askers[pair], []).append(pair)

    holder: dict[int, int] = {}
    dead_ends: set[int] = set()
    for newcomer in options:
        reached_by: dict[int, int] = {}
        queue = list(options[newcomer])
        for pair in queue:
            target = wanted[pair]
            if target in reached_by or target in dead_ends:
                continue
            reached_by[target] = pair
            if target not in holder:
                while pair >= 0:
                    asker = holder[wanted[pair]] = askers[pair]
                    given_up, chosen[asker] = chosen[asker], pair
                    pair = reached_by[wanted[given_up]] if given_up >= 0 else -1
                break
            queue += options[holder[target]]
        else:
            dead_ends.update(reached_by)
    return chosen
