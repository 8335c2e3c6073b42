"""How much checking a square is expected to improve its zone's count.

The weights were chosen on the held-out scenes that the built-in model's threshold is fitted on, and
not on its test sets. Halving or doubling any one of them changes little.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from skytally.boxes.detections import Floats
from skytally.boxes.groups import Indices

_SMALL_LOT = 10
"""Added to each count, so that an empty lot does not come before all others."""


class ScoresInSquares(NamedTuple):
    """The scores of some boxes, and the position of the square that each lies in."""

    square: Indices
    score: Floats


def expect_mistakes(
    vehicles: ScoresInSquares, weak: ScoresInSquares, ground: Floats, legibility: Floats
) -> Floats:
    """For each square, about how many vehicles are false or missed.

    Args:
        ground: How much of each square is in its zone, 0 to 1.
    """
    false = np.bincount(vehicles.square, 0.01 + 0.6 * (1 - vehicles.score) ** 2, len(ground))
    guessed = np.bincount(weak.square, 0.5 * np.sqrt(weak.score), len(ground))
    unnoticed = ground * (0.05 + (1 - legibility))
    return false + guessed + unnoticed


def estimate_gain(mistakes: Floats, zone: Indices, counts: Floats) -> Floats:
    """Each square's mistakes as a share of the most vehicles that its zone is likely to hold.

    Args:
        zone: For each square, a position in `counts`.
    """
    most = counts + np.bincount(zone, mistakes, len(counts))
    return mistakes / (most[zone] + _SMALL_LOT)
