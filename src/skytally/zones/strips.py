"""Finding the points in many rectangles at once, with no geometry object per point.

`boxes.neighbours.Sweep` finds the same pairs, but takes ten times as long for a million points in
rectangles far larger than they are.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from skytally.boxes.groups import Indices, expand

_SLACK = 1e-9


class Strips:
    """(N, 2) points sorted into horizontal strips about `height` high, and by x within each."""

    def __init__(self, points: NDArray[np.float64], height: float) -> None:
        x, y = points.T
        self.points = points
        self._low = np.array([x.min(), y.min()])
        self._span = np.array([np.ptp(x), np.ptp(y)]) * 1.001 + _SLACK
        self._strips = int(np.clip(self._span[1] / height, 1, len(points)))
        strip = ((y - self._low[1]) / self._span[1] * self._strips).astype(np.intp)
        keys = strip + (x - self._low[0]) / self._span[0]
        self._order = np.argsort(keys)
        self._keys, self._y = keys[self._order], y[self._order]

    def within(self, bounds: NDArray[np.float64]) -> tuple[Indices, Indices]:
        """Positions of points, and of the (M, 4) rectangles that hold them or very nearly do."""
        shares = (bounds - np.tile(self._low, 2)) / np.tile(self._span, 2)
        x0, y0, x1, y1 = shares.clip(-1e-6, 0.9995).T
        first = (y0 * self._strips - _SLACK).astype(np.intp).clip(0)
        last = (y1 * self._strips + _SLACK).astype(np.intp)
        rectangle, strip = expand(first, (last + 1 - first).clip(0))
        left = strip + x0[rectangle] - _SLACK
        order = np.argsort(left)  # searching in order keeps to the CPU's cache
        strip, rectangle = strip[order], rectangle[order]
        starts = np.searchsorted(self._keys, left[order])
        stops = np.searchsorted(self._keys, strip + x1[rectangle] + _SLACK)
        run, place = expand(starts, (stops - starts).clip(0))
        y, rectangle = self._y[place], rectangle[run]
        held = (y >= bounds[rectangle, 1]) & (y <= bounds[rectangle, 3])
        return self._order[place[held]], rectangle[held]
