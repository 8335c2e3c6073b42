"""Writing pixels as a Cloud Optimized GeoTIFF, in memory that does not grow with it."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import rasterio
import rasterio.shutil
from numpy.typing import NDArray
from rasterio.enums import ColorInterp, Resampling
from rasterio.io import DatasetWriter
from rasterio.windows import Window

from skytally.imagery.grid import PixelSource, Rect
from skytally.imagery.metadata import COLOURS
from skytally.imagery.raster import Raster
from skytally.progress import progress_bar
from skytally.runtime import map_ahead, usable_cores

WINDOW_PX = 1024
_BLOCK_PX = 512
_CACHE_BYTES = 32 << 20


def write_cog(pixels: PixelSource, path: Path, describe: Callable[[DatasetWriter], None]) -> None:
    """No data is 0. GDAL makes a COG only by copying, so a plain file is written first."""
    grid, plain = pixels.grid, path.with_name(".plain.tif")
    bands = pixels.read(Rect(0, 0, 1, 1)).values.shape[2]
    with rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES):
        with rasterio.open(
            *(plain, "w", "GTiff", grid.width, grid.height, bands),
            crs=grid.crs,
            transform=grid.transform,
            dtype=pixels.dtype,
            nodata=0,
            photometric="MINISBLACK",
            tiled=True,
            interleave="band",
            blockxsize=_BLOCK_PX,
            blockysize=_BLOCK_PX,
            bigtiff="IF_SAFER",
        ) as raster:
            _write_windows(pixels, raster)
            describe(raster)
            # Built here, overviews take half the time that the COG driver takes over them.
            halvings = math.ceil(math.log2(max(grid.rect) / _BLOCK_PX))
            raster.build_overviews([2 << n for n in range(halvings)], Resampling.average)
        with progress_bar("Compressing", 1):
            rasterio.shutil.copy(
                plain,
                path,
                driver="COG",
                compress="DEFLATE",
                level=1,
                predictor="YES",
                num_threads="ALL_CPUS",
                bigtiff="IF_SAFER",
            )
    plain.unlink()


def _write_windows(pixels: PixelSource, raster: DatasetWriter) -> None:
    def read_planes(rect: Rect) -> NDArray[Any]:
        return np.array(cv2.split(pixels.read(rect).values))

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
        windows = map_ahead(threads, read_planes, rects, 2 * usable_cores())
        for rect, planes in zip(rects, windows, strict=True):
            raster.write(planes, window=Window(rect.x0, rect.y0, *rect.size))
            advance(1)


def describe_bands(
    ms: Raster,
    written: list[int],
    rgb: Sequence[int] | None,
    date: str | None,
    raster: DatasetWriter,
) -> None:
    """Carry over what `detect` would have learnt from the multispectral file and its metadata."""
    named = dict(zip(rgb, COLOURS, strict=True)) if rgb and rgb[2:] else {}
    tags = {band: ms.dataset.colorinterp[band - 1].name for band in written}
    named = named or {band: tag for band, tag in tags.items() if tag in COLOURS}
    raster.colorinterp = [ColorInterp[named.get(band, "undefined")] for band in written]
    raster.descriptions = [named.get(b) or ms.dataset.descriptions[b - 1] for b in written]
    raster.scales = [ms.dataset.scales[band - 1] for band in written]
    raster.offsets = [ms.dataset.offsets[band - 1] for band in written]
    if date:
        raster.update_tags(ACQUISITION_DATE=date)
