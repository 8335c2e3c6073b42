"""GDAL's cache of decoded blocks, which by default grows to 5% of all memory."""

from contextlib import AbstractContextManager

import rasterio

_BYTES = 64 << 20
"""Holds the blocks that neighbouring windows share."""


def small_block_cache() -> AbstractContextManager[object]:
    """The size is the process's, so enter this once, outside any threads."""
    environment: AbstractContextManager[object] = rasterio.Env(GDAL_CACHEMAX=_BYTES)
    return environment
