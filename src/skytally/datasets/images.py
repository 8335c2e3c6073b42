"""A dataset's image files: their size, place and pixel size, and their pixels.

PNG and JPEG need only OpenCV; the libraries for maps load when a file calls for them.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skytally.boxes.detections import Detections, Floats
from skytally.boxes.groups import Indices, number_values
from skytally.datasets.dataset import Crop, Dataset, ImageInfo, Ring
from skytally.errors import ImageryError, InputError
from skytally.files.inputs import GEO_SUFFIXES

_EXIF_ORIENTATION = 274
_QUARTER_TURNS = (5, 6, 7, 8)


def is_geo_file(image: ImageInfo) -> bool:
    return image.path is not None and image.path.suffix.lower() in GEO_SUFFIXES


def needs_gdal(image: ImageInfo) -> bool:
    """Whether its pixels may be more than 8-bit RGB, as a GeoTIFF's or a 16-bit PNG's are."""
    if image.path is None or is_geo_file(image):
        return image.path is not None
    with image.path.open("rb") as file:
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
        return True
    import rasterio

    with warnings.catch_warnings(action="ignore"), rasterio.open(image.path) as raster:
        colours = [band.name for band in raster.colorinterp]
        is_rgb = colours == ["red", "green", "blue"] and raster.dtypes[0] == "uint8"
        return is_rgb and raster.driver == "GTiff"


def read_header(image: ImageInfo, *, on_map: bool = False) -> ImageInfo:
    """With the size and the place that its file's header gives. A file that cannot be opened
    counts as absent. `on_map` places any image as a scene is placed, or refuses it likewise."""
    if image.path is None:
        return image
    try:
        if on_map or is_geo_file(image):
            return _read_raster_header(image, image.path, on_map)
        width, height = _picture_size(image.path)
    except ImageryError:
        raise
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


def _read_raster_header(image: ImageInfo, path: Path, on_map: bool = False) -> ImageInfo:
    import rasterio

    with warnings.catch_warnings(action="ignore"), rasterio.open(path) as raster:
        image = replace(image, width=raster.width, height=raster.height)
        crs, transform = raster.crs, raster.transform
        if transform.is_identity:
            return image
        if on_map:
            from skytally.imagery.georeferencing import read_grid

            grid = read_grid(str(path), raster, image.stated_crs)
            crs, transform = grid.crs and rasterio.CRS.from_wkt(grid.crs), grid.transform
        if crs is None:
            return image
        image = replace(image, crs=crs.to_string(), transform=tuple(transform)[:6])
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


USUAL_GSD_M = 0.3


@dataclass(frozen=True, slots=True)
class Picture:
    """An image, or a window of one.

    Attributes:
        rgb: (rows, columns, 3) uint8. Missing and unlabelled ground is black.
        valid: (rows, columns), false on such ground; None if there is none.
    """

    rgb: NDArray[np.uint8]
    valid: NDArray[np.bool_] | None = None


WindowReader = Callable[[int, int, int, int], Picture]


def load_image(image: ImageInfo) -> Picture:
    """The whole image as 8-bit RGB. Deeper data is stretched as `detect` stretches it."""
    with open_pixels(image) as read:
        return read(image)


@contextmanager
def open_pixels(image: ImageInfo) -> Iterator[Callable[[ImageInfo], Picture]]:
    """Open an image's file once, to read the image or any of its tiles of one pixel size.

    A GeoTIFF is read window by window, so it can be of any size.
    """
    if image.path is None:
        raise InputError(f"The file of {image.name} is missing. Say where it is with --images.")
    whole = image.part_of_file
    opened = _open_raster if needs_gdal(image) else _open_picture
    with opened(image, image.path, (whole.full_width, whole.full_height)) as read_window:

        def read(tile: ImageInfo) -> Picture:
            x0, y0 = tile.part_of_file.x0, tile.part_of_file.y0
            pixels = read_window(x0, y0, x0 + tile.width, y0 + tile.height)
            if tile.labelled_area is None:
                return pixels
            valid = area_mask(tile.labelled_area, tile.width, tile.height)
            valid &= True if pixels.valid is None else pixels.valid
            return Picture(pixels.rgb * valid[..., None], valid)

        yield read


def limit_raster_cache(images: Iterable[ImageInfo]) -> AbstractContextManager[object]:
    """To enter while many tiles are read from large scenes."""
    if not any(image.crop and is_geo_file(image) for image in images):
        return nullcontext()
    from skytally.imagery.raster import small_block_cache

    return small_block_cache()


@contextmanager
def _open_picture(image: ImageInfo, path: Path, size: tuple[int, int]) -> Iterator[WindowReader]:
    import cv2

    content = np.fromfile(path, np.uint8)
    bgr = cv2.imdecode(content, cv2.IMREAD_COLOR) if content.size else None
    if bgr is not None and (bgr.shape[1] - bgr.shape[0]) * (size[0] - size[1]) < 0:
        # The labels were drawn on the pixels as stored, not as a camera's EXIF tag turns them.
        bgr = cv2.imdecode(content, cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
    if bgr is None:
        raise ImageryError(f"{path} cannot be read as an image. Replace it, or remove it.")
    if bgr.shape[1::-1] != size:
        check_labelled_size(image, bgr.shape[1], bgr.shape[0])
        shrinking = size[0] < bgr.shape[1]
        bgr = cv2.resize(bgr, size, interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_CUBIC)
    whole: NDArray[Any] = bgr

    def read_window(x0: int, y0: int, x1: int, y1: int) -> Picture:
        return Picture(np.asarray(cv2.cvtColor(whole[y0:y1, x0:x1], cv2.COLOR_BGR2RGB), np.uint8))

    yield read_window


@contextmanager
def _open_raster(image: ImageInfo, path: Path, size: tuple[int, int]) -> Iterator[WindowReader]:
    from skytally.imagery import Rect, Scene
    from skytally.imagery.opening import choose_bands
    from skytally.imagery.raster import Raster

    # `open_scene` would refuse coarse pixels and straighten skewed ones, but labels are in the
    # file's own.
    with closing(Raster(str(path.absolute()), in_pixels=True)) as raster:
        raster.bands = choose_bands(raster, image.bands, None)
        grid = raster.grid
        shrink = np.array([grid.width, grid.height]) / size
        if (shrink != 1).any():
            check_labelled_size(image, grid.width, grid.height)
        side_m = (image.gsd_m or USUAL_GSD_M) / shrink.mean()
        scene = Scene(image.name, raster, (side_m, side_m), blanks=raster.blanks)

        def read_window(x0: int, y0: int, x1: int, y1: int) -> Picture:
            wanted = Rect(x0, y0, x1, y1)
            if (shrink == 1).all():
                return Picture(*scene.read(grid, wanted)[:2])
            corners = wanted.corners * shrink
            rect = Rect.around(corners, pad=2 + round(2 * shrink.max())).clipped(grid.rect)
            own = Picture(*scene.read(grid, rect)[:2])
            return _resample(own, corners - rect[:2], shrink, wanted.size)

        yield read_window


def _resample(picture: Picture, corners: Floats, shrink: Floats, size: tuple[int, int]) -> Picture:
    """`size` new pixels within `corners`, each of which spans `shrink` old ones."""
    import cv2

    from skytally.imagery.grid import warp, warp_mask

    rgb: NDArray[Any] = picture.rgb
    if shrink.max() > 1:  # as much blur as averaging over each new pixel would give
        across, down = np.sqrt((shrink**2 - 1).clip(0.01) / 12).tolist()
        rgb = cv2.GaussianBlur(rgb, (0, 0), across, sigmaY=down)
    rgb = warp(rgb, corners, size, cv2.INTER_CUBIC)
    if picture.valid is None:
        return Picture(rgb)
    valid = warp_mask(picture.valid, corners, size, cv2.BORDER_REPLICATE)
    return Picture(rgb * valid[..., None], valid)


def check_labelled_size(image: ImageInfo, width: int, height: int) -> None:
    """Refuse a file of another size than its labels are for, unless it is to be resized."""
    if image.crop is None and (width, height) != (image.width, image.height):
        raise ImageryError(
            f"{image.path} is {width} × {height} px, but its labels are for "
            f"{image.width} × {image.height}. Use the image that was labelled."
        )


def area_mask(rings: tuple[Ring, ...], width: int, height: int) -> NDArray[np.bool_]:
    """Which pixels lie inside an odd number of the rings."""
    import cv2

    mask = np.zeros((height, width), np.uint8)
    if rings:
        sixteenths = [np.round((np.array(ring) - 0.5) * 16).astype(np.int32) for ring in rings]
        cv2.fillPoly(mask, sixteenths, 1, shift=4)
    return mask.view(bool)


def cut_example(
    dataset: Dataset, index: int, side_px: int, rng: np.random.Generator
) -> tuple[np.ndarray, Detections]:
    """The pixels and labels of a square of an image, round one of its labels if it has any."""
    image, labels = dataset.images[index], dataset.labels[dataset.label_rows[index]]
    size = np.array([image.width, image.height])
    side = int(min(side_px, *size))
    middle = labels.centres[rng.integers(len(labels))] if len(labels) else size / 2
    x, y = (middle - side / 2).clip(0, size - side).astype(int).tolist()
    chip = image.window(x, y, side, side)
    return np.ascontiguousarray(load_image(chip).rgb), labels.shifted(-x, -y)


def image_positions(boxes: Detections, images: Sequence[ImageInfo]) -> Indices:
    """Where in `images` the `image` of each box is."""
    names = np.array([image.name for image in images], object)
    return number_values(np.concatenate([names, boxes.columns["image"]]))[len(names) :]
