"""A user's mask of ground that the imagery does not show, such as cloud or snow."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely
from affine import Affine

from skytally.errors import InputError
from skytally.files.inputs import VECTOR_SUFFIXES
from skytally.imagery.grid import Grid, Mask, Rect, Regridded, convert_pixels
from skytally.imagery.raster import Raster, allow_plain_images

if TYPE_CHECKING:
    import geopandas as gpd

_VECTOR_SUFFIXES = (*VECTOR_SUFFIXES, ".json", ".zip", ".gml", ".csv")


@dataclass(frozen=True)
class RasterMask:
    """A value from 0.5 up hides the ground. Off the map, it lies on the scene's pixels."""

    raster: Raster
    scene: Grid | None = None

    @property
    def files(self) -> Sequence[str]:
        return self.raster.files

    def on(self, scene: Grid, name: str) -> RasterMask:
        own = self.raster.grid
        if own.crs and scene.crs:
            return self
        if own.rect != scene.rect:
            raise InputError(
                f"The mask {self.raster.href} differs in size from {name}, and they are not both "
                "on the map. Georeference them."
            )
        return replace(self, scene=scene)

    def hidden(self, grid: Grid, rect: Rect) -> Mask:
        if self.scene is not None:
            transform = self.raster.grid.transform @ ~self.scene.transform @ grid.transform
            grid = replace(grid, transform=transform, crs=None)
        values, valid = Regridded(self.raster, grid, smooth=False).read(rect)
        return (np.abs(values[..., 0]) >= 0.5) & (True if valid is None else valid)


@dataclass(frozen=True)
class VectorMask:
    """Polygons hide the ground. Over a scene that is not on the map, they are in its pixels."""

    tree: shapely.STRtree
    crs: str | None
    path: str

    @property
    def files(self) -> Sequence[str]:
        return [self.path]

    def on(self, scene: Grid, name: str) -> VectorMask:
        if scene.crs and self.crs is None:
            raise InputError(f"The mask {self.path} has no CRS, unlike {name}. Save it with one.")
        return self

    def hidden(self, grid: Grid, rect: Rect) -> Mask:
        from rasterio.features import rasterize

        own = Grid(0, 0, Affine.identity(), self.crs)
        window = shapely.Polygon(convert_pixels(rect.grown(8).corners, grid, own))
        near = shapely.intersection(self.tree.geometries[self.tree.query(window)], window)
        near = near[shapely.area(near) > 0]
        shapes = shapely.transform(near, lambda xy: convert_pixels(xy, own, grid) - rect[:2])
        if not len(shapes):
            return np.zeros((rect.height, rect.width), bool)
        with allow_plain_images():
            return rasterize(shapes, (rect.height, rect.width), dtype="uint8").view(bool)


@dataclass(frozen=True)
class Masks:
    """Hides what any of its parts does."""

    parts: tuple[CloudMask, ...]

    @property
    def files(self) -> Sequence[str]:
        return [file for part in self.parts for file in part.files]

    def on(self, scene: Grid, name: str) -> Masks:
        return Masks(tuple(part.on(scene, name) for part in self.parts))

    def hidden(self, grid: Grid, rect: Rect) -> Mask:
        return np.logical_or.reduce([part.hidden(grid, rect) for part in self.parts])


CloudMask = RasterMask | VectorMask | Masks
MaskSource = Any
"""A raster or vector file, or a GeoDataFrame."""


def read_mask(source: MaskSource) -> CloudMask:
    if not is_raster(source):
        return vector_mask(*read_outlines(source))
    raster = Raster(os.fspath(source))
    if len(raster.bands) not in (1, 3):
        raise InputError(
            f"The mask {source} has {len(raster.bands)} bands. Keep the one that marks cloud: "
            "gdal_translate -b N IN.tif OUT.tif"
        )
    raster.bands, raster.palette = (1,), None
    return RasterMask(raster)


def is_raster(source: MaskSource) -> bool:
    is_file = isinstance(source, str | os.PathLike)
    return is_file and Path(source).suffix.lower() not in _VECTOR_SUFFIXES


def read_outlines(source: MaskSource) -> tuple[gpd.GeoDataFrame, str]:
    """The features of a vector mask, and its name."""
    from skytally.files.vectors import read_vector

    is_file = isinstance(source, str | os.PathLike)
    return (read_vector(source), os.fspath(source)) if is_file else (source, "given")


def vector_mask(frame: gpd.GeoDataFrame, name: str) -> VectorMask:
    from skytally.files.vectors import ensure_crs, fits_degrees

    on_map = fits_degrees(frame) or (frame.crs is not None and not frame.crs.is_geographic)
    crs = ensure_crs(frame, name).crs.to_wkt() if on_map else None
    return VectorMask(shapely.STRtree(shapely.make_valid(frame.geometry.values)), crs, name)
