"""Rectangles of pixels, and the sources that they are read from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from affine import Affine
from numpy.typing import NDArray

from skytally.boxes.affine import applied
from skytally.boxes.ground import pixel_steps_m

Mask = NDArray[np.bool_]


class Rect(NamedTuple):
    """Columns `x0` up to `x1`, and rows `y0` up to `y1`."""

    x0: int
    y0: int
    x1: int
    y1: int

    @classmethod
    def around(cls, points: NDArray[np.float64], pad: int = 0) -> Rect:
        """The whole pixels that hold some (N, 2) points."""
        (x0, y0), (x1, y1) = np.floor(points.min(0) + 1e-6), np.ceil(points.max(0) - 1e-6)
        return cls(int(x0), int(y0), int(x1), int(y1)).grown(pad)

    @property
    def width(self) -> int:
        return self.x1 - self.x0

    @property
    def height(self) -> int:
        return self.y1 - self.y0

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    @property
    def is_empty(self) -> bool:
        return self.x1 <= self.x0 or self.y1 <= self.y0

    @property
    def corners(self) -> NDArray[np.float64]:
        x0, y0, x1, y1 = self
        return np.array([[x0, y0], [x1, y0], [x1, y1], [x0, y1]], np.float64)

    def grown(self, by: int) -> Rect:
        return Rect(self.x0 - by, self.y0 - by, self.x1 + by, self.y1 + by)

    def snapped(self, unit: int) -> Rect:
        """Grown to multiples of `unit`."""
        x0, y0, x1, y1 = self
        return Rect(x0 - x0 % unit, y0 - y0 % unit, x1 + -x1 % unit, y1 + -y1 % unit)

    def clipped(self, other: Rect) -> Rect:
        x0, y0 = max(self.x0, other.x0), max(self.y0, other.y0)
        return Rect(x0, y0, min(self.x1, other.x1), min(self.y1, other.y1))

    def within(self, outer: Rect) -> tuple[slice, slice]:
        """Its rows and columns in an array that covers `outer`."""
        rows = slice(self.y0 - outer.y0, self.y1 - outer.y0)
        return rows, slice(self.x0 - outer.x0, self.x1 - outer.x0)


@dataclass(frozen=True)
class Grid:
    """Pixels laid on the map: `transform` takes column and row to x and y in `crs`."""

    width: int
    height: int
    transform: Affine
    crs: str | None

    @property
    def rect(self) -> Rect:
        return Rect(0, 0, self.width, self.height)

    @cached_property
    def steps_m(self) -> NDArray[np.float64]:
        """The metres east and north that one column and one row cover, in its middle."""
        assert self.crs is not None
        return pixel_steps_m(self.width, self.height, self.transform, self.crs)

    def to_map(self, points: NDArray[np.float64]) -> NDArray[np.float64]:
        return applied(self.transform, points)

    def to_pixels(self, points: NDArray[np.float64]) -> NDArray[np.float64]:
        return applied(~self.transform, points)


class Block(NamedTuple):
    """Values as (rows, columns, bands), and which pixels hold data; None if all do."""

    values: NDArray[Any]
    valid: Mask | None


class Pixels(Protocol):
    """A source of raw values. Any thread may read it, and it survives pickling."""

    @property
    def grid(self) -> Grid: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    @property
    def files(self) -> Sequence[str]:
        """Every file that the values come from."""
        ...

    def read(self, rect: Rect) -> Block:
        """The values of a rectangle that lies within the grid."""
        ...

    def close(self) -> None: ...


def both_valid(first: Mask | None, second: Mask | None) -> Mask | None:
    if first is None or second is None:
        return second if first is None else first
    return first & second


def sample_rects(grid: Grid, per_side: int = 4, side_px: int = 256) -> list[Rect]:
    """A fixed sample, spread evenly and aligned to file blocks; all of a small grid."""

    def spans(size: int) -> list[tuple[int, int]]:
        if size <= 2 * per_side * side_px:
            return [(start, min(start + 2048, size)) for start in range(0, size, 2048)]
        middles = (np.arange(per_side) + 0.5) * size / per_side
        return [(start, start + side_px) for start in (middles // side_px * side_px).astype(int)]

    columns, rows = spans(grid.width), spans(grid.height)
    return [Rect(int(x0), int(y0), int(x1), int(y1)) for y0, y1 in rows for x0, x1 in columns]
