"""Affine transforms, given as the six terms of rasterio's `Affine`."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray


def applied(affine: Iterable[float], points: NDArray[np.float64]) -> NDArray[np.float64]:
    """(..., 2) points through x' = a x + b y + c, y' = d x + e y + f."""
    a, b, c, d, e, f = tuple(affine)[:6]
    x, y = points[..., 0], points[..., 1]
    return np.stack([a * x + b * y + c, d * x + e * y + f], -1)
