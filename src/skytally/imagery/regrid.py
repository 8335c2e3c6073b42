"""Pixels seen through another grid."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from skytally.boxes.ground import reproject
from skytally.imagery.pixels import Block, Grid, Pixels, Rect
from skytally.imagery.resample import warped, warped_mask


def between(points: NDArray[np.float64], source: Grid, target: Grid) -> NDArray[np.float64]:
    """Points in one grid's pixels, in those of another."""
    on_map = source.to_map(points)
    if source.crs and target.crs:
        on_map = reproject(on_map, source.crs, target.crs)
    return target.to_pixels(on_map)


@dataclass(frozen=True)
class Regridded:
    """A source on any other grid. Over one window, the change of grid is taken as affine.

    Attributes:
        smooth: Cubic, for imagery; otherwise nearest, for masks.
    """

    source: Pixels
    grid: Grid
    smooth: bool = True

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.source.dtype

    @property
    def files(self) -> Sequence[str]:
        return self.source.files

    def close(self) -> None:
        self.source.close()

    def read(self, rect: Rect) -> Block:
        corners = between(rect.corners, self.grid, self.source.grid)
        exact = Rect.around(corners)
        aligned = exact.size == rect.size
        aligned = aligned and np.allclose(corners, exact.corners, rtol=0, atol=0.01)
        needed = (exact if aligned else exact.grown(2)).clipped(self.source.grid.rect)
        if needed.is_empty:
            bands = self.source.read(Rect(0, 0, 1, 1)).values.shape[2]
            shape = rect.height, rect.width
            return Block(np.zeros((*shape, bands), self.dtype), np.zeros(shape, bool))
        block = self.source.read(needed)
        if aligned and needed == exact:
            return block
        return self._warped(
            block, corners - np.array(needed[:2]), rect, self.smooth and not aligned
        )

    def _warped(self, block: Block, corners: NDArray[np.float64], rect: Rect, cubic: bool) -> Block:
        values, valid = block
        known = np.ones(values.shape[:2], bool) if valid is None else valid
        if valid is not None:
            values = np.where(valid[..., None], values, values.dtype.type(0))
        if values.dtype not in (np.uint8, np.uint16):
            values = values.astype(np.float32)
        moved = warped(values, corners, rect.size, cv2.INTER_CUBIC if cubic else cv2.INTER_NEAREST)
        inside = warped_mask(known, corners, rect.size)
        return Block(moved.reshape(rect.height, rect.width, -1), None if inside.all() else inside)
