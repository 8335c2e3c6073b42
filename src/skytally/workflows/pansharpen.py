"""A panchromatic and a multispectral image, sharpened into one Cloud Optimized GeoTIFF."""

from __future__ import annotations

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import rasterio
import rasterio.shutil
from rasterio._err import CPLE_BaseError
from rasterio.enums import ColorInterp
from rasterio.errors import RasterioError
from rasterio.windows import Window

from skytally.errors import OutputError
from skytally.files.output import PathLike, check_apart, staged_file
from skytally.imagery.bands import choose_bands, parse_bands
from skytally.imagery.metadata import read_metadata
from skytally.imagery.pansharpen import Pansharpened
from skytally.imagery.pixels import Rect
from skytally.imagery.raster import Raster
from skytally.machine import cores
from skytally.progress import progress_bar

WINDOW_PX = 1024
_BLOCK_PX = 512
_CACHE_BYTES = 32 << 20


def pansharpen(
    pan: PathLike,
    ms: PathLike,
    output: PathLike,
    *,
    bands: str | Sequence[int] | None = None,
    overwrite: bool = False,
) -> Path:
    """Sharpen `ms` by Gram-Schmidt to the pixels of `pan`, window by window. No data is 0.

    Args:
        bands: The numbers of red, green and blue, to write only those. By default all bands are
            written, in their own order.
    """
    if Path(output).suffix.lower() not in (".tif", ".tiff"):
        raise OutputError(f"{output}: end the name in .tif.")
    check_apart([output], [pan, ms])
    with (
        staged_file(output, overwrite) as scratch,
        closing(Raster(os.fspath(pan))) as fine,
        closing(Raster(os.fspath(ms))) as colours,
        rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES),
    ):
        facts = read_metadata(colours.href, colours.dataset)
        rgb = facts.bands if bands is None else choose_bands(colours, parse_bands(bands), None)
        colours.bands = tuple(sorted({*colours.bands, *(rgb or ())}))
        written = list(colours.bands if bands is None else rgb or ())
        sharp = Pansharpened(fine, colours, [colours.bands.index(band) for band in written])
        plain = scratch.with_name(".plain.tif")
        try:
            _write_windows(sharp, plain, len(written))
            with rasterio.open(plain, "r+") as raster:
                _describe(raster, colours, written, rgb, facts.date)
            _to_cog(plain, scratch)
        except (RasterioError, CPLE_BaseError) as error:
            raise OutputError(f"Cannot write {output}; is the disk full? ({error})") from error
        plain.unlink()
    return Path(output)


def _write_windows(sharp: Pansharpened, path: Path, count: int) -> None:
    grid = sharp.grid
    rects = [
        Rect(x, y, x + WINDOW_PX, y + WINDOW_PX).clipped(grid.rect)
        for y in range(0, grid.height, WINDOW_PX)
        for x in range(0, grid.width, WINDOW_PX)
    ]
    layout = {
        "tiled": True,
        "blockxsize": _BLOCK_PX,
        "blockysize": _BLOCK_PX,
        "BIGTIFF": "IF_SAFER",
    }
    with (
        progress_bar("Sharpening", len(rects)) as advance,
        ThreadPoolExecutor(cores()) as threads,
        rasterio.open(
            *(path, "w", "GTiff", grid.width, grid.height, count, grid.crs, grid.transform),
            dtype=sharp.dtype,
            nodata=0,
            photometric="MINISBLACK",
            **layout,
        ) as raster,
    ):
        for start in range(0, len(rects), 2 * cores()):  # in rounds, so that few wait in memory
            batch = rects[start : start + 2 * cores()]
            for rect, block in zip(batch, threads.map(sharp.read, batch), strict=True):
                window = Window(rect.x0, rect.y0, rect.width, rect.height)
                raster.write(block.values.transpose(2, 0, 1), window=window)
                advance(1)


def _describe(
    raster: rasterio.io.DatasetWriter,
    ms: Raster,
    written: list[int],
    rgb: Sequence[int] | None,
    date: str | None,
) -> None:
    """Carry over what `detect` would have learnt from the multispectral file and its metadata."""
    named = dict(zip(rgb, ("red", "green", "blue"), strict=True)) if rgb and rgb[2:] else {}
    tags = {band: ms.dataset.colorinterp[band - 1].name for band in written}
    named = named or {band: tag for band, tag in tags.items() if tag in ("red", "green", "blue")}
    raster.colorinterp = [ColorInterp[named.get(band, "undefined")] for band in written]
    raster.descriptions = [named.get(b) or ms.dataset.descriptions[b - 1] for b in written]
    raster.scales = [ms.dataset.scales[band - 1] for band in written]
    raster.offsets = [ms.dataset.offsets[band - 1] for band in written]
    if date:
        raster.update_tags(ACQUISITION_DATE=date)


def _to_cog(plain: Path, path: Path) -> None:
    with progress_bar("Adding overviews", 1):
        rasterio.shutil.copy(
            plain,
            path,
            driver="COG",
            compress="DEFLATE",
            level=1,
            predictor="YES",
            overview_resampling="AVERAGE",
            num_threads="ALL_CPUS",
            bigtiff="IF_SAFER",
        )
