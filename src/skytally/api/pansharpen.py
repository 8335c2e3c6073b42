"""A panchromatic and a multispectral image, sharpened into one Cloud Optimized GeoTIFF."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from rasterio._err import CPLE_BaseError
from rasterio.errors import RasterioError

from skytally.errors import OutputError
from skytally.files.output import check_free, staged_file
from skytally.imagery.cog import describe_bands, write_cog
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

    >>> import rasterio.shutil
    >>> rasterio.shutil.copy("vrt://demo/synthetic.tif?bands=2", "pan.tif", driver="GTiff")
    >>> skytally.pansharpen("pan.tif", "demo/synthetic.tif", "sharp.tif").name
    'sharp.tif'

    Args:
        bands: The numbers of red, green and blue, to write only those. By default all bands are
            written, in their own order.
    """
    if Path(output).suffix.lower() not in (".tif", ".tiff"):
        raise OutputError(f"{output}: end the name in .tif.")
    check_free([output], overwrite, [pan, ms])
    with (
        closing(Raster(os.fspath(pan))) as fine,
        closing(Raster(os.fspath(ms))) as colours,
        staged_file(output, overwrite, [fine.files, colours.files]) as scratch,
    ):
        facts = read_metadata(colours.href, colours.dataset)
        rgb = facts.bands if bands is None else choose_bands(colours, parse_bands(bands), None)
        colours.bands = tuple(sorted({*colours.bands, *(rgb or ())}))
        written = list(colours.bands if bands is None else rgb or ())
        sharp = Pansharpened(fine, colours, [colours.bands.index(band) for band in written])
        try:
            write_cog(sharp, scratch, partial(describe_bands, colours, written, rgb, facts.date))
        except (RasterioError, CPLE_BaseError) as error:
            raise OutputError(f"Cannot write {output}; is the disk full? ({error})") from error
    return Path(output)
