"""Zones as columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import shapely
from numpy.typing import ArrayLike, NDArray
from pyproj import CRS

from skytally.boxes.ground import is_local
from skytally.errors import InputError
from skytally.zones.shapes import Shapes, repaired, reprojected, true_area_m2


@dataclass(frozen=True, eq=False, repr=False)
class Zones:
    """Make them with `read_zones`.

    Attributes:
        names: Unique text.
        shapes: Valid polygons in `crs`.
        crs: None for the pixels of a plain image.
        capacity: NaN where unknown.
        covered: Under a roof, so that its vehicles cannot be seen.
        length_m: For a road, its length; NaN for an area.
        columns: The zone file's other columns.
    """

    names: NDArray[np.object_]
    shapes: Shapes
    crs: str | None
    capacity: NDArray[np.float64]
    covered: NDArray[np.bool_]
    length_m: NDArray[np.float64]
    columns: pd.DataFrame

    @classmethod
    def bare(cls, names: Sequence[str], shapes: ArrayLike, crs: str | None) -> Zones:
        """Outlines of which nothing else is known."""
        unknown, covered = np.full(len(names), np.nan), np.zeros(len(names), bool)
        columns = pd.DataFrame(index=range(len(names)))
        return cls(
            np.array(names, object), np.array(shapes), crs, unknown, covered, unknown, columns
        )

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        return f"<Zones: {len(self):,}, such as {', '.join(map(repr, self.names[:3]))}>"

    @cached_property
    def area_m2(self) -> NDArray[np.float64]:
        """True areas; NaN for zones in pixels, whose area depends on the image."""
        return (
            np.full(len(self), np.nan) if self.crs is None else true_area_m2(self.shapes, self.crs)
        )

    @cached_property
    def _tree(self) -> shapely.STRtree:
        return shapely.STRtree(self.shapes)

    def over(self, footprint: shapely.Geometry, crs: str | None) -> tuple[NDArray[np.intp], Shapes]:
        """The positions of the zones that overlap a scene, and their shapes in its CRS.

        A zone far larger than the scene may be cut down to its surroundings.
        """
        if (crs is None) != (self.crs is None):
            raise InputError(
                "Either the zones or a scene are not on the map, so they cannot be laid over each "
                "other. Georeference the scene, or draw the zones in its pixels."
            )
        if crs is None or self.crs is None or crs == self.crs:
            near = np.sort(self._tree.query(footprint))
            shapes = self.shapes[near]
        else:
            near, shapes = self._reprojected_near(footprint, self.crs, crs)
        inside = shapely.intersects(shapes, footprint) & ~shapely.touches(shapes, footprint)
        return near[inside], shapes[inside]

    def _reprojected_near(
        self, footprint: shapely.Geometry, own_crs: str, crs: str
    ) -> tuple[NDArray[np.intp], Shapes]:
        if is_local(crs) or is_local(own_crs):
            raise InputError("A local site grid cannot be laid over another CRS. Use one for both.")
        dense = shapely.segmentize(footprint.envelope, footprint.envelope.length / 32)
        x0, y0, x1, y1 = reprojected(np.array([dense]), crs, own_crs)[0].bounds
        span = max(x1 - x0, y1 - y0)
        if x1 - x0 > 180 and CRS(own_crs).is_geographic:  # the scene crosses the antimeridian
            x0, x1, span = -360, 360, y1 - y0
        near = np.sort(self._tree.query(shapely.box(x0, y0, x1, y1)))
        shapes = self.shapes[near]
        # A county's far side means nothing in the scene's CRS, and its long edges bend there.
        vast = shapely.length(shapely.envelope(shapes)) > 40 * span
        around = shapely.box(x0 - span, y0 - span, x1 + span, y1 + span)
        shapes[vast] = shapely.segmentize(shapely.intersection(shapes[vast], around), span / 8)
        return near, repaired(reprojected(shapes, own_crs, crs))
