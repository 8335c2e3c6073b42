"""A panchromatic and a multispectral image, sharpened into one Cloud Optimized GeoTIFF."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from rasterio._err import CPLE_BaseError
from rasterio.enums import ColorInterp
from rasterio.errors import RasterioError
from rasterio.io import DatasetWriter

from skytally.errors import OutputError
from skytally.files.output import check_free, staged_file
from skytally.imagery.cog import write_cog
from skytally.imagery.metadata import read_metadata
from skytally.imagery.opening import choose_bands, parse_bands
from skytally.imagery.pansharpen import Pansharpened
from skytally.imagery.raster import Raster
from skytally.options import PathLike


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
    check_free([output], overwrite, [pan, ms])
    with (
        staged_file(output, overwrite) as scratch,
        closing(Raster(os.fspath(pan))) as fine,
        closing(Raster(os.fspath(ms))) as colours,
    ):
        facts = read_metadata(colours.href, colours.dataset)
        rgb = facts.bands if bands is None else choose_bands(colours, parse_bands(bands), None)
        colours.bands = tuple(sorted({*colours.bands, *(rgb or ())}))
        written = list(colours.bands if bands is None else rgb or ())
        sharp = Pansharpened(fine, colours, [colours.bands.index(band) for band in written])
        try:
            write_cog(sharp, scratch, partial(_describe, colours, written, rgb, facts.date))
        except (RasterioError, CPLE_BaseError) as error:
            raise OutputError(f"Cannot write {output}; is the disk full? ({error})") from error
    return Path(output)


def _describe(
    ms: Raster,
    written: list[int],
    rgb: Sequence[int] | None,
    date: str | None,
    raster: DatasetWriter,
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
