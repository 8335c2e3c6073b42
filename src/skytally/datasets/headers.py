"""What an image's file says of it, without its pixels being read."""

from __future__ import annotations

import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np

from skytally.boxes.detections import Floats
from skytally.datasets.dataset import Crop, ImageInfo
from skytally.errors import InputError
from skytally.files.inputs import GEO_SUFFIXES

_EXIF_ORIENTATION = 274
_QUARTER_TURNS = (5, 6, 7, 8)


def needs_gdal(image: ImageInfo) -> bool:
    return image.path is not None and image.path.suffix.lower() in GEO_SUFFIXES


def is_deep_png(path: Path) -> bool:
    with path.open("rb") as file:
        header = file.read(25)
    return header[1:4] == b"PNG" and header[24:] == bytes([16])


def is_plain_picture(image: ImageInfo) -> bool:
    """Whether the image's file can be handed to any trainer as it is."""
    if image.path is None or image.labelled_area is not None or image.bands:
        return False
    if image.crop:
        if image.crop != Crop(0, 0, image.width, image.height):
            return False
        own = read_header(image)
        if (own.width, own.height) != (image.width, image.height):
            return False
    if image.path.suffix.lower() in (".jpg", ".jpeg") and image.width != image.height:
        shown = read_header(image)  # trainers turn a photograph by its EXIF tag
        return (shown.height, shown.width) != (image.width, image.height)
    if not needs_gdal(image):
        return not is_deep_png(image.path)
    import rasterio

    with warnings.catch_warnings(action="ignore"), rasterio.open(image.path) as raster:
        colours = [band.name for band in raster.colorinterp]
        is_rgb = colours == ["red", "green", "blue"] and raster.dtypes[0] == "uint8"
        return is_rgb and raster.driver == "GTiff"


def read_header(image: ImageInfo, *, on_map: bool = False) -> ImageInfo:
    """With the size and the place that its file's header gives. A file that cannot be opened
    counts as absent. `on_map` looks for a world file beside a PNG or JPEG, too."""
    if image.path is None:
        return image
    try:
        if on_map or needs_gdal(image):
            return _read_raster_header(image, image.path)
        width, height = _picture_size(image.path)
    except (OSError, SyntaxError, ValueError):
        return replace(image, path=None)
    return replace(image, width=width, height=height)


def _picture_size(path: Path) -> tuple[int, int]:
    from PIL import Image, PngImagePlugin

    try:  # `Image.open` refuses DOTA's largest scenes as decompression bombs
        with PngImagePlugin.PngImageFile(path) as png:
            return png.size
    except SyntaxError:
        pass
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as picture:
            turned = picture.getexif().get(_EXIF_ORIENTATION) in _QUARTER_TURNS
            return picture.size[::-1] if turned else picture.size
    except Image.DecompressionBombError:
        image = _read_raster_header(ImageInfo(path.name), path)
        return image.width, image.height


def _read_raster_header(image: ImageInfo, path: Path) -> ImageInfo:
    import rasterio

    with warnings.catch_warnings(action="ignore"), rasterio.open(path) as raster:
        image = replace(image, width=raster.width, height=raster.height)
        if raster.crs is None or raster.transform.is_identity:
            return image
        image = replace(image, crs=raster.crs.to_string(), transform=tuple(raster.transform)[:6])
    return replace(image, gsd_m=image.gsd_m or round(float(pixel_sides_m(image).prod() ** 0.5), 4))


def pixel_sides_m(image: ImageInfo) -> Floats:
    """A pixel's width and height on the ground. They differ in a geographic CRS."""
    if image.crs is None or image.transform is None:
        if image.gsd_m is None:
            raise InputError(f"The pixel size of {image.name} is unknown. Give it: --source-gsd M.")
        return np.full(2, image.gsd_m)
    from skytally.boxes.geodesy import ground_steps

    middle = np.array([[image.width / 2, image.height / 2]] * 2)
    steps_m = ground_steps(image.on_map(middle), image.on_map(middle + np.eye(2)), image.crs)
    sides = np.hypot(*steps_m.T)
    return sides if image.gsd_m is None else sides * image.gsd_m / sides.prod() ** 0.5
