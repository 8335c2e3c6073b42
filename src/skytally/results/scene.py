"""What is known of one scene once its vehicles have been found."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace
from tempfile import SpooledTemporaryFile
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from skytally.boxes import Detections
from skytally.errors import SkytallyError
from skytally.results.record import SceneRecord

if TYPE_CHECKING:
    from skytally.imagery.grid import Grid

Shapes = NDArray[np.object_]

_PREVIEWS_IN_MEMORY_BYTES = 8 << 20


@dataclass(frozen=True)
class SeenGround:
    """Which ground a scene shows, in its CRS. No two polygons of the last three overlap.

    Attributes:
        to_metres: Takes a row of x and y steps to metres east and north.
        footprint: The outline of the scene's files.
        nodata: Polygons that hold no data.
        masked: Polygons under a cloud mask.
        whiteout: Polygons that are featureless and white, or black.
    """

    crs: str | None
    to_metres: NDArray[np.float64]
    footprint: shapely.Geometry
    nodata: Shapes
    masked: Shapes
    whiteout: Shapes

    @property
    def unit_m2(self) -> float:
        """The true area of a square of one unit."""
        return abs(float(np.linalg.det(self.to_metres)))

    def shows(self, points: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Which of some (N, 2) points are on the scene, with data, and not under a mask."""
        shown = shapely.intersects_xy(self.footprint, *points.T)
        if unseen := [*self.nodata, *self.masked]:
            shown[shapely.STRtree(unseen).query(shapely.points(points), "intersects")[0]] = False
        return shown

    def add_masked(self, shapes: Shapes) -> SeenGround:
        """The same ground, with these polygons masked too."""
        if not len(shapes):
            return self
        masked = shapely.union_all([*self.masked, *shapes]) - shapely.union_all(self.nodata)
        whiteout = shapely.difference(self.whiteout, masked)
        return replace(self, masked=shapely.get_parts(masked), whiteout=whiteout)


class JpegStore:
    """A temporary file of JPEGs, so that memory does not grow with the imagery."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_PREVIEWS_IN_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def add(self, jpeg: bytes) -> StoredJpeg:
        return StoredJpeg(self, self._file.seek(0, 2), self._file.write(jpeg))

    def read(self, start: int, size: int) -> bytes:
        self._file.seek(start)
        return self._file.read(size)


class StoredJpeg(NamedTuple):
    store: JpegStore
    start: int
    size: int

    def read(self) -> bytes:
        return self.store.read(self.start, self.size)


class Preview(NamedTuple):
    """A picture of a piece of a scene, with its corners on the map from the top left on."""

    corners: NDArray[np.float64]
    full: StoredJpeg
    thumbnail: StoredJpeg


@dataclass(frozen=True)
class SceneResult:
    """One scene's vehicles, from models or from a file. All that follows takes only this.

    Attributes:
        record: The scene's name and date, and what identifies its imagery.
        grid: Its pixels on the map.
        model: The name of the model, or of the saved vehicles.
        vehicles: In the scene's CRS, or in its pixels if it has none. The best come first.
        ground: What it shows. Without a survey, only the footprint and the masked part are known.
        was_read: False if no zone touches the scene.
    """

    record: SceneRecord
    grid: Grid
    gsd_m: float
    is_colour: bool
    model: str
    vehicles: Detections
    ground: SeenGround
    previews: Sequence[Preview]
    was_read: bool

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def date(self) -> str | None:
        return self.record.date


class FailedScene(NamedTuple):
    """A scene that could not be finished."""

    name: str
    error: SkytallyError
