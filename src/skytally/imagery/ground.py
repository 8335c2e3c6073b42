"""A scene's place on the ground, and how much of that it shows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray


@dataclass(frozen=True)
class Ground:
    """Outlines in the scene's CRS. No two of the polygons in the last three overlap.

    Attributes:
        to_metres: Takes a row of x and y steps to metres east and north.
        footprint: The outline of the scene's files.
        nodata: Polygons that hold no data.
        masked: Polygons under the user's mask.
        white: Polygons that are whited out.
    """

    crs: str | None
    to_metres: NDArray[np.float64]
    footprint: shapely.Geometry
    nodata: NDArray[np.object_]
    masked: NDArray[np.object_]
    white: NDArray[np.object_]

    @property
    def unit_m2(self) -> float:
        """The true area of a square of one unit."""
        return abs(float(np.linalg.det(self.to_metres)))

    def shows(self, points: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Which of some (N, 2) points are on the scene, with data, and not under the mask."""
        shown = shapely.intersects_xy(self.footprint, *points.T)
        if unseen := [*self.nodata, *self.masked]:
            shown[shapely.STRtree(unseen).query(shapely.points(points), "intersects")[0]] = False
        return shown
