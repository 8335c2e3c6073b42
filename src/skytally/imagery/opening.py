"""From a path, URL or open dataset to a `Scene`."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np
from affine import Affine
from rasterio.io import DatasetReaderBase

from skytally.errors import ImageryError, InputError
from skytally.imagery.grid import Grid, PixelSource, Rect, Regridded, convert_pixels
from skytally.imagery.masks import CloudMask, read_mask
from skytally.imagery.metadata import file_path, read_metadata
from skytally.imagery.mosaic import Mosaic, Stack, Tile
from skytally.imagery.pansharpen import Pansharpened
from skytally.imagery.raster import Raster
from skytally.imagery.scene import Scene
from skytally.imagery.source import SceneSource
from skytally.options import PathLike

COARSEST_M, FINEST_M = 1.0, 0.005
MAX_SIDE_PX = 2_000_000
_MOST_SKEW = math.sin(math.radians(5))

Source: TypeAlias = PathLike | SceneSource | Scene | DatasetReaderBase


def as_source(source: Source) -> SceneSource:
    if isinstance(source, SceneSource):
        return source
    if isinstance(source, Scene):
        return SceneSource(
            next(iter(source.files), source.name), source.name, source.date, scene=source
        )
    if isinstance(source, str | os.PathLike):
        return SceneSource(os.fspath(source), file_path(os.fspath(source)).stem)
    return SceneSource(source.name, file_path(source.name).stem, dataset=source)


def open_scene(
    source: Source,
    *,
    gsd_m: float | None = None,
    bands: str | Sequence[int] | None = None,
    mask: PathLike | CloudMask | None = None,
) -> Scene:
    """Open anything that rasterio reads. Close the scene after use, or use `with`.

    Args:
        source: A path, URL, open dataset or `SceneSource`.
        gsd_m: The pixel size of an image that is not on the map.
        bands: The numbers of red, green and blue, or of one grey band.
        mask: A raster or vector file of ground that cannot be seen.
    """
    source = as_source(source)
    gsd_m = source.options.gsd_m if gsd_m is None else gsd_m
    bands = source.options.bands if bands is None else bands
    if gsd_m is not None and not gsd_m > 0:
        raise InputError(f"--gsd {gsd_m} is not a pixel size. Give metres, such as 0.3.")
    asked = None if bands is None else parse_bands(bands)
    cover = read_mask(mask) if isinstance(mask, str | os.PathLike) else mask or source.mask
    if source.tiles:
        return open_mosaic(source.name, source.tiles, bands=bands, mask=cover)
    if source.scene is not None:
        borrowed = replace(source.scene, name=source.name, borrowed=True)
        return borrowed if cover is None else borrowed.with_mask(cover)
    if source.fault:
        raise ImageryError(source.fault)
    with ExitStack() as on_failure:
        raster = Raster(source.dataset or source.href)
        on_failure.callback(raster.close)
        if gsd_m is None and raster.grid.crs is None:
            gsd_m = source.plain_gsd_m
        if not source.pan:
            _pixel_m(raster.grid, raster, gsd_m)  # too coarse is the first thing to say
        facts = read_metadata(source.href, raster.dataset, source.metadata)
        pixels = _upright(_colours(raster, source, asked, facts.bands))
        pixel_m = _pixel_m(pixels.grid, raster, gsd_m)
        date = facts.date or source.folder_date
        scene = Scene(
            source.name,
            pixels,
            pixel_m,
            date,
            blanks=raster.blanks,
            is_colour=len(raster.bands) > 1
            or bool(source.band_hrefs)
            or raster.palette is not None,
            date_source=date and "its name or metadata",
        ).with_mask(cover)
        on_failure.pop_all()
    return scene


def open_mosaic(
    name: str,
    sources: Sequence[Source],
    *,
    bands: str | Sequence[int] | None = None,
    mask: CloudMask | None = None,
) -> Scene:
    """The tiles of one capture as one scene, with one stretch."""
    tiles, kinds, scenes = [], set(), []
    for source in sources:
        with open_scene(source, bands=bands) as scene:
            reopen = partial(_tile_pixels, source, bands)
            tiles.append(Tile(reopen, scene.pixels.grid, scene.files, scene.blanks, scene.gsd_m))
            kinds.add((scene.pixels.dtype, scene.pixels.read(Rect(0, 0, 1, 1)).values.shape[2]))
            scenes.append(scene)
    if len(kinds) > 1:
        raise ImageryError(
            f"The files of {name} differ in bands or bit depth, so they are not one capture. "
            "Leave out --mosaic."
        )
    mosaic = Mosaic(tiles, *kinds.pop())
    if scenes[0].date is None and (twins := mosaic.repeated_ground()):
        first, second = (scenes[index].name for index in twins)
        raise ImageryError(
            f"{first} and {second} have no date and show the same ground, so a mosaic would lose "
            "one. Put the date in each file's name, or leave out --mosaic."
        )
    _check_size(mosaic.grid, name)
    pixel_m = scenes[tiles.index(mosaic.finest)].pixel_m
    date = min((scene.date for scene in scenes if scene.date), default=None)
    return Scene(
        name,
        mosaic,
        pixel_m,
        date,
        date_source="its tiles",
        tile_names=tuple(scene.name for scene in scenes),
    ).with_mask(mask)


def _tile_pixels(source: Source, bands: str | Sequence[int] | None) -> PixelSource:
    return open_scene(source, bands=bands).pixels


def _colours(
    raster: Raster, source: SceneSource, asked: Sequence[int] | None, known: Sequence[int] | None
) -> PixelSource:
    if source.band_hrefs:
        colour: PixelSource = Stack([Raster(href) for href in source.band_hrefs])
        return Pansharpened(Raster(source.pan), colour) if source.pan else colour
    chosen = choose_bands(raster, asked, known)
    if source.pan:  # the more bands it is fitted on, the better they explain the pan
        raster.bands = tuple(sorted({*raster.bands, *chosen}))
        return Pansharpened(Raster(source.pan), raster, [raster.bands.index(b) for b in chosen])
    raster.bands = chosen
    return raster


def _upright(pixels: PixelSource) -> PixelSource:
    """Pixels whose rows and columns are square to each other on the ground."""
    grid = pixels.grid
    if grid.crs is None:
        return pixels
    across, down = grid.steps_m
    if abs(across @ down) <= _MOST_SKEW * np.hypot(*across) * np.hypot(*down):
        return pixels
    slid = replace(
        grid, transform=grid.transform @ Affine(1, -(across @ down) / (across @ across), 0, 0, 1, 0)
    )
    rect = Rect.around(convert_pixels(grid.rect.corners, grid, slid))
    transform = slid.transform @ Affine.translation(rect.x0, rect.y0)
    return Regridded(pixels, Grid(rect.width, rect.height, transform, grid.crs))


def _pixel_m(grid: Grid, raster: Raster, gsd_m: float | None) -> tuple[float, float]:
    name = raster.href
    if grid.crs is not None:
        width_m, height_m = np.hypot(*grid.steps_m.T).tolist()
        if not math.isfinite(width_m + height_m):
            raise ImageryError(
                f"{name} lies outside the range of its CRS. Mend its georeferencing."
            )
        if gsd_m is not None and not 0.8 < gsd_m / math.sqrt(width_m * height_m) < 1.25:
            raise ImageryError(
                f"{name} is georeferenced with {width_m:.2g} m pixels, not --gsd {gsd_m}. That "
                "flag is for plain images; leave it out, or mend the georeferencing."
            )
    elif gsd_m is not None:
        width_m = height_m = gsd_m
    elif raster.dataset.rpcs:
        raise ImageryError(
            f"{name} has only RPCs, so its pixels are not yet on the map. Orthorectify it first: "
            "gdalwarp -rpc -to RPC_DEM=DEM.tif -r cubic IN.tif OUT.tif"
        )
    else:
        raise ImageryError(
            f"{name} has no CRS, so its pixel size is unknown. Give it in metres, as in --gsd 0.3."
        )
    if max(width_m, height_m) > COARSEST_M * 1.02:
        raise ImageryError(
            f"{name} has {max(width_m, height_m):.3g} m pixels, too coarse to show cars. Use "
            f"imagery of {COARSEST_M:g} m or finer, such as its panchromatic band with --pan."
        )
    if min(width_m, height_m) < FINEST_M:
        raise ImageryError(
            f"{name} has pixels of {min(width_m, height_m):.2g} m, under the limit of "
            f"{FINEST_M} m. Check its georeferencing or --gsd."
        )
    _check_size(grid, name)
    return width_m, height_m


def _check_size(grid: Grid, name: str) -> None:
    if max(grid.width, grid.height) > MAX_SIDE_PX:
        raise ImageryError(
            f"{name} is {grid.width:,} × {grid.height:,} px; the limit is {MAX_SIDE_PX:,} a side. "
            "Split it."
        )


_WORLDVIEW_8 = (5, 3, 2)
_COLOURS = (("red", "r"), ("green", "g"), ("blue", "b"))


def parse_bands(bands: str | Sequence[int]) -> tuple[int, ...]:
    """`3,2,1`, or a single band, as numbers."""
    parts = re.split(r"[,\s]+", bands.strip()) if isinstance(bands, str) else list(map(str, bands))
    if len(parts) not in (1, 3) or not all(part.isdecimal() for part in parts):
        raise ImageryError(
            f"--bands {bands} is not understood. Give the numbers of red, green and blue, such "
            "as 3,2,1, or one number for grey."
        )
    return tuple(map(int, parts))


def choose_bands(
    raster: Raster, asked: Sequence[int] | None, from_sensor: Sequence[int] | None
) -> tuple[int, ...]:
    """Red, green and blue, or one grey band: as asked, else by metadata, tags or custom."""
    dataset, usable = raster.dataset, raster.bands
    if asked is not None:
        if not set(asked) <= set(dataset.indexes):
            raise ImageryError(
                f"--bands {','.join(map(str, asked))} does not fit {raster.href}, whose bands "
                f"are 1 to {dataset.count}."
            )
        return tuple(asked)
    if len(usable) < 3:
        return usable[:1]
    if from_sensor is not None and set(from_sensor) <= set(usable):
        return tuple(from_sensor)
    descriptions = [(text or "").lower() for text in dataset.descriptions]
    for names in (descriptions, [tag.name for tag in dataset.colorinterp]):
        if named := _named(names):
            return named
    if raster.dtype == np.uint8 or len(usable) == 3:
        return usable[:3]
    if len(usable) == 8:  # only WorldView has eight bands at a size that shows cars
        return _WORLDVIEW_8
    raise ImageryError(
        f"{raster.href} has {len(usable)} bands and does not say which are red, green and blue. "
        "Pass --bands 3,2,1 if blue comes first, as from most satellites, or --bands 1,2,3."
    )


def _named(names: Sequence[str]) -> tuple[int, ...] | None:
    words = [re.sub(r"band|[^a-z]", "", name) for name in names]
    found = [[band for band, word in enumerate(words, 1) if word in any_] for any_ in _COLOURS]
    return tuple(bands[0] for bands in found) if all(found) else None
