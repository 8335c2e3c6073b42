"""Writing pixels as a Cloud Optimized GeoTIFF, in memory that does not grow with it."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import rasterio
import rasterio.shutil
from affine import Affine
from numpy.typing import NDArray
from rasterio.enums import Resampling
from rasterio.io import DatasetWriter
from rasterio.windows import Window

from skytally.imagery.grid import PixelBlock, PixelSource, Rect
from skytally.progress import progress_bar
from skytally.runtime import map_ahead, usable_cores

WINDOW_PX = 1024
"""Even, so that a window halves into whole pixels."""
_BLOCK_PX = 512
_CACHE_BYTES = 32 << 20


def write_cog(pixels: PixelSource, path: Path, describe: Callable[[DatasetWriter], None]) -> None:
    """No data is 0. The first overview is made from each window as it passes, which spares GDAL
    from reading all back; it takes a file of that name and its overviews for the others."""
    plain, half = path.with_name(".plain.tif"), path.with_name(".plain.tif.ovr")
    halvings = math.ceil(math.log2(max(pixels.grid.rect) / _BLOCK_PX))
    with rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES):
        with _created(plain, pixels, 1) as full_size, _created(half, pixels, 2) as half_size:
            _write_windows(pixels, full_size, half_size)
            describe(full_size)
            half_size.build_overviews([2**n for n in range(1, halvings)], Resampling.average)
        with progress_bar("Compressing", 1):
            rasterio.shutil.copy(
                plain,
                path,
                driver="COG",
                compress="DEFLATE",
                level=1,
                predictor="YES",
                overviews="FORCE_USE_EXISTING" if halvings > 0 else "NONE",
                num_threads="ALL_CPUS",
                bigtiff="IF_SAFER",
            )
    plain.unlink()
    half.unlink()


def _created(path: Path, pixels: PixelSource, shrink: int) -> DatasetWriter:
    grid, bands = pixels.grid, pixels.read(Rect(0, 0, 1, 1)).values.shape[2]
    return rasterio.open(
        *(path, "w", "GTiff", -(-grid.width // shrink), -(-grid.height // shrink), bands),
        crs=grid.crs,
        transform=grid.transform @ Affine.scale(shrink),
        dtype=pixels.dtype,
        nodata=0,
        photometric="MINISBLACK",
        tiled=True,
        blockxsize=_BLOCK_PX,
        blockysize=_BLOCK_PX,
        bigtiff="IF_SAFER",
    )


def _write_windows(pixels: PixelSource, full_size: DatasetWriter, half_size: DatasetWriter) -> None:
    def both_sizes(rect: Rect) -> list[NDArray[Any]]:
        block = pixels.read(rect)
        return [np.array(cv2.split(values)) for values in (block.values, _halved(block))]

    whole = pixels.grid.rect
    rects = [
        Rect(x, y, x + WINDOW_PX, y + WINDOW_PX).clipped(whole)
        for y in range(0, whole.height, WINDOW_PX)
        for x in range(0, whole.width, WINDOW_PX)
    ]
    with (
        progress_bar("Writing", len(rects)) as advance,
        ThreadPoolExecutor(usable_cores()) as threads,
    ):
        for rect, sizes in zip(
            rects, map_ahead(threads, both_sizes, rects, 2 * usable_cores()), strict=True
        ):
            for shrink, raster, planes in zip((1, 2), (full_size, half_size), sizes, strict=True):
                corner = rect.x0 // shrink, rect.y0 // shrink
                raster.write(planes, window=Window(*corner, *planes.shape[:0:-1]))
            advance(1)


def _halved(block: PixelBlock) -> NDArray[Any]:
    """The mean of each four pixels, of those that hold data."""

    def mean(image: NDArray[Any]) -> NDArray[Any]:
        rows, columns = image.shape[:2]
        even = cv2.copyMakeBorder(image, 0, rows % 2, 0, columns % 2, cv2.BORDER_REPLICATE)
        return np.atleast_3d(cv2.resize(even, None, None, 0.5, 0.5, cv2.INTER_AREA))

    values, valid = block
    if valid is None:
        return mean(values)
    means = mean(values.astype(np.float32)) / np.maximum(mean(valid.astype(np.float32)), 0.25)
    return (means if values.dtype.kind == "f" else means.round()).astype(values.dtype)
