"""Collars: wide areas of one value that hold no data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from skytally.imagery.grid import Mask

_COLLAR_M, _STRIP_M = 6.0, 40.0
"""Blank ground this wide, or this long, is no data. Anything smaller may be a vehicle."""


def outside_collar(values: NDArray[Any], blanks: Sequence[int], gsd_m: float) -> Mask | None:
    """Which pixels are not in a wide area of a blank value; None if there is no such area."""
    side = round(_COLLAR_M / gsd_m) | 1
    step = max(side // 2, 1)
    probes = (values[::step, ::step], values[-1:, ::step], values[::step, -1:])
    present = [v for v in blanks if any((probe == v).all(2).any() for probe in probes)]
    if not present:
        return None
    planes = list(values.transpose(2, 0, 1))
    blank = np.logical_or.reduce([np.logical_and.reduce([p == v for p in planes]) for v in present])
    kernel = np.ones((side, side), np.uint8)
    strip = np.ones((1, round(_STRIP_M / gsd_m) | 1), np.uint8)
    opened = (
        cv2.morphologyEx(blank.view(np.uint8), cv2.MORPH_OPEN, k) for k in (kernel, strip, strip.T)
    )
    collar = np.maximum.reduce(list(opened))
    if not collar.any():
        return None
    # A square cannot reach into the collar's corners, so take in what adjoins it too.
    return ~(blank & cv2.dilate(collar, kernel).view(bool))
