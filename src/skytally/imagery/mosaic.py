"""Several files as one source of pixels: the tiles of a capture, or a file per band."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from affine import Affine

from skytally.boxes import Detections
from skytally.boxes.overlap import overlaps_within
from skytally.imagery.grid import (
    Grid,
    PixelBlock,
    PixelSource,
    Rect,
    Regridded,
    both_valid,
    convert_pixels,
)
from skytally.imagery.regions import outside_collar

_MOST_OPEN = 64
_COLLAR_CONTEXT_M = 20


@dataclass(frozen=True)
class Tile:
    """A file of a mosaic, which is opened when a window needs it."""

    open: Callable[[], PixelSource]
    grid: Grid
    files: Sequence[str]
    blanks: tuple[int, ...]
    gsd_m: float


class Mosaic:
    """Tiles on the grid of the finest. Where they overlap, the first that holds data is used."""

    def __init__(self, tiles: Sequence[Tile], dtype: np.dtype[Any], bands: int) -> None:
        self._tiles, self.dtype, self._bands = tiles, dtype, bands
        self.files: Sequence[str] = [file for tile in tiles for file in tile.files]
        self.finest = min(tiles, key=lambda tile: round(tile.gsd_m, 2))
        base = self.finest.grid
        rects = np.array(
            [Rect.around(convert_pixels(t.grid.rect.corners, t.grid, base)) for t in tiles]
        )
        x0, y0 = rects[:, :2].min(0).tolist()
        self.rects = rects - [x0, y0, x0, y0]
        width, height = self.rects[:, 2:].max(0).tolist()
        self.grid = Grid(width, height, base.transform @ Affine.translation(x0, y0), base.crs)
        self._open: OrderedDict[int, PixelSource] = OrderedDict()
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Mosaic, (self._tiles, self.dtype, self._bands)

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()

    def read(self, rect: Rect) -> PixelBlock:
        values = np.zeros((rect.height, rect.width, self._bands), self.dtype)
        filled = np.zeros((rect.height, rect.width), bool)
        touched = (self.rects[:, :2] < rect[2:]).all(1) & (self.rects[:, 2:] > rect[:2]).all(1)
        for index in np.flatnonzero(touched).tolist():
            part = rect.clipped(Rect(*self.rects[index].tolist()))
            there = part.within(rect)
            if filled[there].all():
                continue
            new, valid = Regridded(self._pixels(index), self.grid).read(part)
            take = ~filled[there] if valid is None else valid & ~filled[there]
            np.copyto(values[there], new, "unsafe", take[..., None])
            filled[there] |= take
        return PixelBlock(values, None if filled.all() else filled)

    def repeated_ground(self) -> tuple[int, int] | None:
        """Two tiles that lie nearly on each other, and both hold data in their middles."""
        for pair in zip(*overlaps_within(Detections.from_xyxy(self.rects), 0.9)[:2], strict=True):
            if all(map(self._has_middle, pair)):
                return pair
        return None

    def _has_middle(self, index: int) -> bool:
        pixels = self._pixels(index)
        x, y = pixels.grid.width // 2, pixels.grid.height // 2
        valid = pixels.read(Rect(x, y, x + 1, y + 1)).valid
        return valid is None or bool(valid.all())

    def _pixels(self, index: int) -> PixelSource:
        with self._lock:
            tile = self._tiles[index]
            pixels = self._open.pop(index, None) or _WithoutCollar(tile.open(), tile)
            self._open[index] = pixels
            if len(self._open) > _MOST_OPEN:
                self._open.popitem(last=False)  # it closes once no thread is reading it
            return pixels


class _WithoutCollar:
    """A tile whose collar is not valid, so that a neighbour can fill it."""

    def __init__(self, pixels: PixelSource, tile: Tile) -> None:
        self._pixels, self._tile = pixels, tile
        self.grid, self.dtype, self.files = pixels.grid, pixels.dtype, pixels.files

    def close(self) -> None:
        self._pixels.close()

    def read(self, rect: Rect) -> PixelBlock:
        tile = self._tile
        outer = rect.grown(round(_COLLAR_CONTEXT_M / tile.gsd_m)).clipped(self.grid.rect)
        values, valid = self._pixels.read(outer)
        valid = both_valid(valid, outside_collar(values, tile.blanks, tile.gsd_m))
        cut = rect.within(outer)
        return PixelBlock(values[cut], None if valid is None else valid[cut])


class Stack:
    """A source per band, on the grid of the first."""

    def __init__(self, bands: Sequence[PixelSource]) -> None:
        self.grid, self.dtype = bands[0].grid, bands[0].dtype
        self.files: Sequence[str] = [file for band in bands for file in band.files]
        self._bands = [Regridded(band, self.grid) for band in bands]

    def close(self) -> None:
        for band in self._bands:
            band.close()

    def read(self, rect: Rect) -> PixelBlock:
        blocks = [band.read(rect) for band in self._bands]
        valid = None
        for block in blocks:
            valid = both_valid(valid, block.valid)
        return PixelBlock(np.dstack([block.values[..., :1] for block in blocks]), valid)
