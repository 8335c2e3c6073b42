"""One stretch per scene, from deep or faint data to the whole range of 8 bits."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from skytally.imagery.grid import Grid, PixelBlock, Rect, sample_rects

_FULL_SCALES = (1.0, 255.0, 2047.0, 4095.0, 65535.0)
"""Data that fills half of one of these ranges in every band is well exposed, and is only scaled."""
_LOW, _HIGH = 0.1, 99.9
"""For other data, the percentiles that become black and white."""
_DARKEST_MEDIAN = 0.3
"""Linear sensor data is dark. A gamma lifts its median to this, as in a finished picture."""
_FAINT_RANGE, _LEAST_RANGE = 100, 24
"""8-bit data that spans fewer levels than the first is faint, and is stretched as if it spanned at
least the second."""
_PROBE_PX = 256
_CELL_PX = 16
_LEVELS = 4096


@dataclass(frozen=True)
class Stretch:
    """Per band, the values that become 0 and 255; then one gamma for all."""

    low: tuple[float, ...]
    high: tuple[float, ...]
    gamma: float

    def __call__(self, values: NDArray[Any]) -> NDArray[np.uint8]:
        low, gain = np.array(self.low), (_LEVELS - 1) / np.subtract(self.high, self.low)
        matrix = np.column_stack([np.diag(gain), -low * gain])
        if values.dtype == np.uint8:
            values = values.astype(np.uint16)
        elif values.dtype != np.uint16:
            values = np.nan_to_num(values, posinf=0, neginf=0).clip(low, self.high)
            values = values.astype(np.float32)
        levels = cv2.transform(values, matrix).astype(np.uint16, copy=False)
        return self._curve.take(levels, mode="clip").reshape(values.shape)

    @cached_property
    def _curve(self) -> NDArray[np.uint8]:
        return (255 * np.linspace(0, 1, _LEVELS) ** self.gamma).round().astype(np.uint8)


def fit_stretch(grid: Grid, read: Callable[[Rect], PixelBlock]) -> Stretch:
    """Fit to a fixed sample of the scene, so that no zone or window changes it."""
    for per_side in (4, 16, 64):  # a narrow strip in a wide collar can slip through a sparse sample
        cells = np.concatenate([_cells(read(rect)) for rect in sample_rects(grid, per_side)])
        if len(cells) >= 256 or max(grid.width, grid.height) <= 512 * per_side:
            break
    bands = cells.shape[2]
    if not len(cells):
        return Stretch((0.0,) * bands, (1.0,) * bands, 1.0)
    values = _without_cloud(cells).reshape(-1, bands)
    low, middle, high = np.percentile(values, [_LOW, 50, _HIGH], axis=0)
    for full in _FULL_SCALES:
        fills = (high <= full).all() and (low >= 0).all() and (high - low >= full / 2).all()
        # A sensor's raw values crowd just above black, which haze may have lifted.
        raw = (low > 0.03 * full).all() and (middle - low < 0.15 * (high - low)).all()
        if fills and not raw and (middle > 0.06 * full).any():
            return Stretch((0.0,) * bands, (full,) * bands, 1.0)
    # Haze is taken off, but no more: featureless ground must not be stretched into contrast.
    low = np.minimum(low, np.where(high > 0, high * 0.3, high - 1))
    median = float(np.mean((middle - low) / (high - low)).clip(0.01, _DARKEST_MEDIAN))
    gamma = max(np.log(_DARKEST_MEDIAN) / np.log(median), 0.45)
    return Stretch(tuple(low.tolist()), tuple(high.tolist()), float(gamma))


def fit_faint_stretch(grid: Grid, read: Callable[[Rect], PixelBlock]) -> Stretch | None:
    """For an 8-bit scene that is dark or pale, one stretch for all bands; None for any other.

    Nearly every scene is cleared by the first block that is read, at its middle.
    """
    x, y = (side // 2 // _PROBE_PX * _PROBE_PX for side in (grid.width, grid.height))
    sample = []
    for rect in Rect(x, y, x + _PROBE_PX, y + _PROBE_PX).clipped(grid.rect), *sample_rects(grid):
        if len(cells := _cells(read(rect))):
            sample.append(cells)
            if np.ptp(np.percentile(cells, [_LOW, _HIGH])) >= _FAINT_RANGE:
                return None
    if not sample:
        return None
    cells = np.concatenate(sample)
    low, high = np.percentile(cells, [_LOW, _HIGH])
    usual_step, edge = np.percentile(np.abs(np.diff(cells, axis=1)), [50, 99.5])
    # Cloud and bare ground have no sharp edges, and must not be stretched into contrast.
    if high - low >= _FAINT_RANGE or edge < max(6 * usual_step, 0.2 * (high - low), 4):
        return None
    span, bands = max(high - low, _LEAST_RANGE), cells.shape[2]
    return Stretch((low - 0.05 * span,) * bands, (low + 1.05 * span,) * bands, 1.0)


def _cells(block: PixelBlock) -> NDArray[np.float32]:
    """(cells, pixels, bands): every other pixel of each square that is wholly valid."""
    side = _CELL_PX // 2

    def split(image: NDArray[Any]) -> NDArray[Any]:
        rows, columns, bands = (
            image.shape[0] // _CELL_PX,
            image.shape[1] // _CELL_PX,
            image.shape[2],
        )
        sparse = image[: rows * _CELL_PX : 2, : columns * _CELL_PX : 2]
        squares = sparse.reshape(rows, side, columns, side, bands).swapaxes(1, 2)
        return squares.reshape(rows * columns, side * side, bands)

    cells = split(block.values)
    if block.valid is not None:
        cells = cells[split(block.valid[..., None]).all((1, 2))]
    return cells.astype(np.float32)


def _without_cloud(cells: NDArray[np.float32]) -> NDArray[np.float32]:
    """Leave out smooth cover that outshines the textured ground, or it would darken the ground."""
    grey = cells[..., cells.shape[2] // 2]
    mean = grey.mean(1)
    textured = grey.std(1) > 0.06 * np.abs(mean)
    if textured.mean() < 0.02:
        return cells
    cloud = ~textured & (mean > 1.5 * np.percentile(mean[textured], 90))
    if cloud.mean() < 0.02:
        return cells
    clear = grey.max(1) < 0.9 * np.median(mean[cloud])
    return cells[clear] if clear.any() else cells
