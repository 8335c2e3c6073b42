"""What a window shows besides vehicles: ground that was not seen, and a picture."""

from __future__ import annotations

import cv2
import numpy as np
import shapely
from affine import Affine
from numpy.typing import NDArray
from rasterio import features

from skytally.imagery.access import off_the_map_is_fine
from skytally.imagery.pixels import Grid, Mask, Rect, both_valid
from skytally.imagery.regions import whiteout
from skytally.imagery.resample import resized, resized_mask
from skytally.imagery.scene import Chip, Scene
from skytally.pipeline.results import WindowResult
from skytally.pipeline.windows import Window

_WHITE_CELL_M = 1.2
_SPECK_M2 = 4.0
"""A hole smaller than this cannot hide a vehicle."""
_THUMBNAIL_STEP = 8
_JPEG = [cv2.IMWRITE_JPEG_QUALITY, 82]


def surveyed(
    result: WindowResult, scene: Scene, grid: Grid, window: Window, chip: Chip, pictures: bool
) -> WindowResult:
    core = window.core.clipped(window.rect)
    if core.is_empty:
        return result
    gsd_m, cut = scene.grid_gsd_m(grid), core.within(window.rect)
    step = max(round(_WHITE_CELL_M / gsd_m), 1)
    coarse = whiteout(chip.rgb[::step, ::step], gsd_m * step)
    white = resized_mask(coarse, window.rect.width, window.rect.height) if coarse.any() else None
    masks = (
        None if chip.valid is None else ~chip.valid,
        None if chip.hidden is None else both_valid(chip.hidden, chip.valid),
        None if white is None else both_valid(white, chip.seen),
    )
    outlines = (None if mask is None else _outline(mask[cut], core, gsd_m) for mask in masks)
    result = result._replace(unseen=tuple(outlines))
    if pictures and (chip.valid is None or chip.valid[cut].any()):
        bgr = cv2.cvtColor(chip.rgb[cut], cv2.COLOR_RGB2BGR)
        # Enlarging added no detail, so the picture goes back to near the scene's own size.
        full = _jpeg(bgr, min(1.0, 1.5 * gsd_m / scene.gsd_m))
        result = result._replace(picture=full, thumbnail=_jpeg(bgr, 1 / _THUMBNAIL_STEP))
    return result


def _outline(mask: Mask, rect: Rect, gsd_m: float) -> shapely.Geometry | None:
    if not mask.any():
        return None
    if mask.all():
        return shapely.box(*rect)
    speck_px = min(max(round(_SPECK_M2 / gsd_m**2), 2), mask.size - 1)
    with off_the_map_is_fine():
        levels = features.sieve(np.ascontiguousarray(mask).view(np.uint8), speck_px)
        shapes = list(features.shapes(levels, levels > 0, transform=Affine.translation(*rect[:2])))
    polygons = shapely.MultiPolygon([shapely.geometry.shape(shape) for shape, _ in shapes])
    return (
        None
        if polygons.is_empty
        else shapely.make_valid(polygons.simplify(0.9), method="structure")
    )


def _jpeg(bgr: NDArray[np.number], scale: float) -> bytes:
    height, width = (max(round(side * scale), 1) for side in bgr.shape[:2])
    return cv2.imencode(".jpg", resized(bgr, width, height), _JPEG)[1].tobytes()
