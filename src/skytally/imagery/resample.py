"""Changing pixel size so that every window agrees with its neighbours."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from skytally.imagery.pixels import Mask

UNIT_PX = 64
"""This many resampled pixels always span a whole number of source pixels. A read that starts on
a multiple of it therefore has the same phase as any other."""
_CLOSE_ENOUGH = 0.04


def source_span(source_gsd_m: float, target_gsd_m: float) -> int:
    """How many source pixels make up `UNIT_PX` resampled ones."""
    ratio = target_gsd_m / source_gsd_m
    return UNIT_PX if abs(ratio - 1) <= _CLOSE_ENOUGH else max(round(UNIT_PX * ratio), 1)


def resized(image: NDArray[Any], width: int, height: int) -> NDArray[Any]:
    """(rows, columns, bands) at another size: cubic when enlarging, by area when reducing."""
    rows, columns, bands = image.shape
    if width < columns or height < rows:
        smaller = min(width, columns), min(height, rows)
        # For a slight reduction, linear weights are nearly those of area, and far quicker.
        slight = max(columns / width, rows / height) < 1.34
        image = cv2.resize(
            image, smaller, interpolation=cv2.INTER_LINEAR if slight else cv2.INTER_AREA
        )
    if width > columns or height > rows:
        image = cv2.resize(image, (width, height), interpolation=cv2.INTER_CUBIC)
    return image.reshape(height, width, bands)


def resized_mask(mask: Mask, width: int, height: int) -> Mask:
    levels = np.ascontiguousarray(mask).view(np.uint8)
    return cv2.resize(levels, (width, height), interpolation=cv2.INTER_NEAREST_EXACT).view(bool)


def warped(
    image: NDArray[Any],
    corners: NDArray[np.float64],
    size: tuple[int, int],
    method: int,
    border: int = cv2.BORDER_REPLICATE,
) -> NDArray[Any]:
    """A new image of this width and height, whose `Rect.corners` lie at `corners` in `image`."""
    across, down = (corners[1] - corners[0]) / size[0], (corners[3] - corners[0]) / size[1]
    # OpenCV counts from pixel centres.
    matrix = np.column_stack([across, down, corners[0] + (across + down) / 2 - 0.5])
    return cv2.warpAffine(image, matrix, size, None, method | cv2.WARP_INVERSE_MAP, border)


def warped_mask(
    mask: Mask,
    corners: NDArray[np.float64],
    size: tuple[int, int],
    border: int = cv2.BORDER_CONSTANT,
) -> Mask:
    """As `warped`. By default, what lies past the edge is false."""
    levels = np.ascontiguousarray(mask).view(np.uint8)
    return warped(levels, corners, size, cv2.INTER_NEAREST, border).view(bool)
