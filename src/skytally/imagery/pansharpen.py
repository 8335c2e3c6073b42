"""Gram-Schmidt pansharpening of any window on demand, or of a whole image to a file.

The Gram-Schmidt transform, the swap of its first component `I` for the panchromatic band `P`, and
the inverse come to `M_k + g_k (P - I)` for each band `M_k`, with `g_k = cov(M_k, I) / var(I)`.
This is an adaptive form of it:

- `I` is the mix of the bands that best matches `P`, plus the broad part of what the mix misses.
  Broad colour therefore stays the multispectral image's, and edges are all the panchromatic one's.
- Each pixel's gain is the mean of `g_k` and `M_k / I`, so detail takes on the local colour.

The mix and `g_k` are fitted once, on a fixed sample of the scene, so no window changes them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from skytally.errors import ImageryError
from skytally.imagery.grid import (
    Grid,
    Mask,
    PixelBlock,
    PixelSource,
    Rect,
    both_valid,
    convert_pixels,
    read_without_collar,
    sample_rects,
    warp,
    warp_mask,
)
from skytally.imagery.raster import Raster

Plane = NDArray[np.float32]

_FLOAT = np.dtype(np.float32)
_REACH_PX = 2
"""How far, in multispectral pixels, each of enlarging, smoothing and filling gaps looks."""
_BROAD_SIGMA_PX = 0.7
_LEAST_SAMPLE_PX = 64
_ENOUGH_SAMPLE_PX = 20_000


@dataclass(frozen=True)
class SharpeningWeights:
    """`I = mix · M + offset`, each band's gain, the sample's means, and a band's least value."""

    mix: NDArray[np.float64]
    offset: float
    gains: NDArray[np.float64]
    pan_mean: float
    band_means: NDArray[np.float64]
    floor: float


class Pansharpened:
    """Multispectral pixels on the grid of a finer, panchromatic image.

    A pixel is valid where both images hold data, and is then never 0; elsewhere it is 0.

    Args:
        bands: The positions, from 0, of the bands of `ms` to give. All bands shape the result.
    """

    def __init__(
        self, pan: PixelSource, ms: PixelSource, bands: Sequence[int] | None = None
    ) -> None:
        _check_pair(pan, ms)
        self._pan, self._ms = pan, ms
        self.grid, self.files = pan.grid, [*pan.files, *ms.files]
        self.dtype: np.dtype[Any] = ms.dtype if ms.dtype in (np.uint8, np.uint16) else _FLOAT
        self.weights = _fit(pan, ms)
        self._bands = list(range(len(self.weights.mix)) if bands is None else bands)

    def close(self) -> None:
        self._pan.close()
        self._ms.close()

    def read(self, rect: Rect) -> PixelBlock:
        shape = rect.height, rect.width
        corners = convert_pixels(rect.corners, self.grid, self._ms.grid)
        needed = Rect.around(corners, 3 * _REACH_PX + 1).clipped(self._ms.grid.rect)
        if needed.is_empty:
            return PixelBlock(
                np.zeros((*shape, len(self._bands)), self.dtype), np.zeros(shape, bool)
            )
        corners -= needed[:2]
        colours, colours_valid = _read_data(self._ms, needed)
        pan = _PanWindow.under(self._pan, self._ms.grid, needed, rect)
        inner = rect.within(pan.rect)
        valid = both_valid(
            None if pan.valid is None else pan.valid[inner],
            _valid_on(colours_valid, needed, corners, rect),
        )

        weights = self.weights
        coarse = _fill_gaps(colours, colours_valid)
        intensity = coarse @ weights.mix.astype(np.float32) + np.float32(weights.offset)
        missed = pan.coarse - intensity
        if (known := both_valid(colours_valid, pan.coarse_valid)) is not None:
            missed[~known] = 0
        intensity += cv2.GaussianBlur(missed, (2 * _REACH_PX + 1,) * 2, _BROAD_SIGMA_PX)
        detail = pan.fine[inner] - warp(intensity, corners, rect.size, cv2.INTER_CUBIC)
        level = np.maximum(intensity, abs(weights.pan_mean) / 20 + 1e-12)
        planes = []
        for band in self._bands:
            colour = np.ascontiguousarray(coarse[..., band])
            most = 4 * abs(float(weights.band_means[band])) / (abs(weights.pan_mean) + 1e-12)
            gain = ((colour / level).clip(0, most) + float(weights.gains[band])) / 2
            plane = warp(colour, corners, rect.size, cv2.INTER_CUBIC)
            cv2.accumulateProduct(warp(gain, corners, rect.size, cv2.INTER_LINEAR), detail, plane)
            planes.append(self._to_stored_type(plane))
        values = cv2.merge(planes).reshape(*shape, -1)
        if valid is None or valid.all():
            return PixelBlock(values, None)
        values[~valid] = 0
        return PixelBlock(values, valid)

    def _to_stored_type(self, plane: NDArray[Any]) -> NDArray[Any]:
        if self.dtype.kind == "f":
            return np.maximum(plane, np.float32(self.weights.floor), out=plane)
        plane += 0.5
        return plane.clip(1, np.iinfo(self.dtype).max, out=plane).astype(self.dtype)


@dataclass(frozen=True)
class _PanWindow:
    """The panchromatic pixels of `rect`, and the same on the multispectral grid."""

    rect: Rect
    fine: Plane
    valid: Mask | None
    coarse: Plane
    coarse_valid: Mask | None

    @classmethod
    def under(
        cls, pan: PixelSource, ms_grid: Grid, ms_rect: Rect, also: Rect | None = None
    ) -> Self:
        """What lies under a multispectral window; `rect` takes in the pan's window `also` too."""
        corners = convert_pixels(ms_rect.corners, ms_grid, pan.grid)
        ratio = float(np.hypot(*(corners[1] - corners[0]))) / ms_rect.width
        points = corners if also is None else np.vstack([corners, also.corners])
        points = points.clip(0, [pan.grid.width, pan.grid.height])
        rect = Rect.around(points, int(ratio) + 1).clipped(pan.grid.rect)
        values, valid = _read_data(pan, rect)
        fine = _fill_gaps(values, valid)[..., 0]
        corners -= rect[:2]
        # With the interpolation, this blurs as much as averaging over a multispectral pixel.
        blurred = cv2.GaussianBlur(fine, (0, 0), max((ratio**2 - 4) / 12, 0.01) ** 0.5)
        coarse = warp(blurred, corners, ms_rect.size, cv2.INTER_LINEAR)
        return cls(rect, fine, valid, coarse, _valid_on(valid, rect, corners, ms_rect))


def _check_pair(pan: PixelSource, ms: PixelSource) -> None:
    pan_name, ms_name = pan.files[0], ms.files[0]
    if not (pan.grid.crs and ms.grid.crs):
        raise ImageryError(
            f"{ms_name if pan.grid.crs else pan_name} has no CRS, so the pair cannot be aligned. "
            "Orthorectify it first."
        )
    counts = [source.read(Rect(0, 0, 1, 1)).values.shape[2] for source in (pan, ms)]
    if counts[0] != 1 or counts[1] < 2:
        raise ImageryError(
            f"The panchromatic image must have one band and the multispectral one several, but "
            f"{pan_name} has {counts[0]} and {ms_name} has {counts[1]}. Are they swapped?"
        )
    if _side_m(pan.grid) > 1.02 * _side_m(ms.grid):
        raise ImageryError(
            f"{pan_name} has coarser pixels than {ms_name}, so it has no detail to add."
        )


def _side_m(grid: Grid) -> float:
    return float(np.hypot(*grid.steps_m.T).mean())


def _read_data(source: PixelSource, rect: Rect) -> PixelBlock:
    """A block in which zeros that are declared as no data, or form a collar, are invalid too."""
    if isinstance(source, Raster) and source.dataset.nodata == 0 and source.dtype != np.uint8:
        values, valid = source.read(rect)
        has_data = None if values[..., 0].all() else np.asarray(values.any(axis=2))
        return PixelBlock(values, both_valid(valid, has_data))
    return read_without_collar(source, rect, getattr(source, "blanks", (0,)), _side_m(source.grid))


def _fill_gaps(values: NDArray[Any], valid: Mask | None) -> Plane:
    """Float values, with the data carried a little way into the gaps so that no dark rim forms."""
    filled = values.astype(np.float32)
    if valid is None:
        return filled
    filled[~valid] = 0
    kernel = (2 * _REACH_PX + 1,) * 2
    share = cv2.GaussianBlur(valid.astype(np.float32), kernel, 0.7)
    near = cv2.GaussianBlur(filled, kernel, 0.7).reshape(filled.shape)
    filled[~valid] = near[~valid] / np.maximum(share[~valid], 1e-12)[:, None]
    return filled


def _valid_on(
    valid: Mask | None, read: Rect, corners: NDArray[np.float64], rect: Rect
) -> Mask | None:
    if valid is None:
        if (corners >= 0).all() and (corners <= [read.width, read.height]).all():
            return None
        valid = np.ones((read.height, read.width), bool)
    moved = warp_mask(valid, corners, rect.size)
    return None if moved.all() else moved


def _fit(pan: PixelSource, ms: PixelSource) -> SharpeningWeights:
    corners = convert_pixels(pan.grid.rect.corners, pan.grid, ms.grid)
    shared = Rect.around(corners).clipped(ms.grid.rect)
    sample = np.empty((0, 0))
    # A narrow strip in a wide collar slips through a sparse sample.
    for per_side in () if shared.is_empty else (6, 24, 96):
        rects = sample_rects(shared, per_side, 64)
        sample = np.concatenate([_pair_pixels(pan, ms, rect) for rect in rects])
        if len(sample) >= _ENOUGH_SAMPLE_PX or max(shared.size) <= 128 * per_side:
            break
    if len(sample) < _LEAST_SAMPLE_PX:
        raise ImageryError(
            f"{pan.files[0]} and {ms.files[0]} hold no data on the same ground. "
            "Give the two images of one capture."
        )
    means, covariance = sample.mean(axis=0), np.cov(sample.T)
    mix = np.linalg.lstsq(covariance[1:, 1:], covariance[1:, 0], rcond=1e-9)[0].astype(float)
    variance = mix @ covariance[1:, 1:] @ mix
    gains = covariance[1:, 1:] @ mix / variance if variance > 0 else np.zeros(len(mix))
    floor = float(means[1:].min()) * 1e-3 if sample[:, 1:].min() >= 0 else -np.inf
    offset = float(means[0] - mix @ means[1:])
    return SharpeningWeights(mix, offset, gains, float(means[0]), means[1:], floor)


def _pair_pixels(pan: PixelSource, ms: PixelSource, rect: Rect) -> NDArray[np.float64]:
    """A row per valid multispectral pixel: the panchromatic value over it, then its bands."""
    colours, valid = _read_data(ms, rect)
    window = _PanWindow.under(pan, ms.grid, rect)
    rows = np.dstack([window.coarse, colours]).astype(float)
    valid = both_valid(valid, window.coarse_valid)
    return rows.reshape(-1, rows.shape[2]) if valid is None else rows[valid]
