"""The work on a window, which threads and cluster workers do: read it, survey it, detect in it."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
import shapely
from affine import Affine
from numpy.typing import NDArray
from rasterio import features

from skytally.boxes import Detections
from skytally.detectors import Detector, DetectorSpec, Image
from skytally.errors import ModelError
from skytally.imagery.grid import Grid, Mask, Rect, both_valid, resize, resize_mask
from skytally.imagery.raster import allow_plain_images
from skytally.imagery.scene import Chip, Scene
from skytally.pipeline.windows import Window, lay_out_windows, merge_by_core

_SMALLEST_CORE_PX = 16
_WHITEOUT_M, _WHITEOUT_CELL_M = 12.0, 1.2
_WHITES = ((215, 30), (190, 6))
"""The lowest brightness and the largest spread: the greyer it is, the smoother it must be."""
_BLACK = 4
"""Lossy formats leave a collar near zero, not at it."""
_SPECK_M2 = 4.0
"""A hole smaller than this cannot hide a vehicle."""
_THUMBNAIL_STEP = 8
_JPEG = [cv2.IMWRITE_JPEG_QUALITY, 82]
_one_at_a_time = threading.Lock()


@dataclass(frozen=True)
class Job:
    """What to do with each window of one scene.

    Attributes:
        grid: The scene at the pixel size that the windows are read at.
        detector: None to read the windows only for what they show.
        survey: Outline all the ground that was not seen, and not only what is masked.
        previews: Keep a picture of each window.
    """

    scene: Scene
    grid: Grid
    detector: Detector | None
    survey: bool = False
    previews: bool = False


class WindowResult(NamedTuple):
    """One window's result, in the grid's pixels.

    Attributes:
        unseen: The ground of its core that has no data, is masked, and is whited out.
        jpegs: Its core as a picture and as a thumbnail; empty if there is none.
    """

    found: Detections
    unseen: tuple[shapely.Geometry | None, ...]
    jpegs: tuple[bytes, bytes] = (b"", b"")


def run_windows(job: Job, windows: Sequence[Window]) -> list[WindowResult]:
    chips = [job.scene.read(job.grid, window.rect) for window in windows]
    # The survey comes first, as a detector may change the pixels.
    results = [_survey(job, window, chip) for window, chip in zip(windows, chips, strict=True)]
    if job.detector is not None:
        shown = [n for n, chip in enumerate(chips) if chip.seen is None or chip.seen.any()]
        outputs = detect_uncapped(job.detector, [chips[n].rgb for n in shown])
        for n, found in zip(shown, outputs, strict=True):
            placed = chips[n].on_seen(found).shifted(*windows[n].rect[:2])
            results[n] = results[n]._replace(found=placed)
    return results


def detect_uncapped(detector: Detector, images: Sequence[Image]) -> list[Detections]:
    """Run the detector. An image that fills its output cap is split and run again."""
    if not images:
        return []
    spec = detector.spec
    with nullcontext() if spec.concurrent else _one_at_a_time:
        outputs = detector(images)
    return [
        _detect_in_parts(detector, image)
        if spec.is_full(len(found))
        else _keep_counted(found, spec)
        for image, found in zip(images, outputs, strict=True)
    ]


def _keep_counted(found: Detections, spec: DetectorSpec) -> Detections:
    return found[found.score >= spec.conf - 1e-6].with_classes(spec.classes)


def _detect_in_parts(detector: Detector, image: Image) -> Detections:
    spec = detector.spec
    whole = Rect(0, 0, image.shape[1], image.shape[0])
    margin_px = min(spec.margin_px, max(whole[2:]) // 6)
    core_px = -(-(max(whole[2:]) - 2 * margin_px) // 2)
    if core_px < _SMALLEST_CORE_PX:
        raise ModelError(
            f"{spec.name} fills its cap of {spec.max_detections} boxes even in {whole.width} × "
            f"{whole.height} px. Raise --conf."
        )
    windows = lay_out_windows(whole, core_px + 2 * margin_px, margin_px)
    pieces = [np.ascontiguousarray(image[window.rect.within(whole)]) for window in windows]
    found = [each for piece in pieces for each in detect_uncapped(detector, [piece])]
    parts = [each.shifted(*window.rect[:2]) for each, window in zip(found, windows, strict=True)]
    return merge_by_core(parts, windows, whole, margin_px)


def _survey(job: Job, window: Window, chip: Chip) -> WindowResult:
    """What a window shows besides vehicles: the ground that was not seen, and a picture."""
    nothing = Detections.empty(job.detector.spec.classes) if job.detector else Detections.empty()
    core = window.core.clipped(window.rect)
    if core.is_empty:
        return WindowResult(nothing, (None, None, None))
    gsd_m, cut = job.scene.grid_gsd_m(job.grid), core.within(window.rect)
    masks = (
        ~chip.valid if job.survey and chip.valid is not None else None,
        None if chip.hidden is None else both_valid(chip.hidden, chip.valid),
        _find_whiteout(chip, gsd_m) if job.survey else None,
    )
    unseen = tuple(None if mask is None else _outline(mask[cut], core, gsd_m) for mask in masks)
    if not job.previews or (chip.valid is not None and not chip.valid[cut].any()):
        return WindowResult(nothing, unseen)
    bgr = cv2.cvtColor(chip.rgb[cut], cv2.COLOR_RGB2BGR)
    # Enlarging added no detail, so the picture goes back to near the scene's own size.
    full = _encode_jpeg(bgr, min(1.0, 1.5 * gsd_m / job.scene.gsd_m))
    return WindowResult(nothing, unseen, (full, _encode_jpeg(bgr, 1 / _THUMBNAIL_STEP)))


def _find_whiteout(chip: Chip, gsd_m: float) -> Mask | None:
    """Wide, featureless ground that is bright, as under thick cloud or snow, or else black."""
    step = max(round(_WHITEOUT_CELL_M / gsd_m), 1)
    red, green, blue = cv2.split(np.ascontiguousarray(chip.rgb[::step, ::step]))
    kernel = np.ones((round(_WHITEOUT_M / (gsd_m * step)) | 1,) * 2, np.uint8)
    darkest = cv2.blur(np.minimum(np.minimum(red, green), blue), (3, 3))
    low = cv2.erode(darkest, kernel)
    spread = cv2.dilate(darkest, kernel) - low
    centres = cv2.dilate(np.maximum(np.maximum(red, green), blue), kernel) <= _BLACK
    for lowest, largest_spread in _WHITES:
        centres |= (low >= lowest) & (spread <= largest_spread)
    if not centres.any():
        return None
    coarse = cv2.dilate(centres.view(np.uint8), kernel).view(bool)
    return both_valid(resize_mask(coarse, chip.rgb.shape[1], chip.rgb.shape[0]), chip.seen)


def _outline(mask: Mask, rect: Rect, gsd_m: float) -> shapely.Geometry | None:
    if not mask.any():
        return None
    if mask.all():
        return shapely.box(*rect)
    speck_px = min(max(round(_SPECK_M2 / gsd_m**2), 2), mask.size - 1)
    with allow_plain_images():
        levels = features.sieve(np.ascontiguousarray(mask).view(np.uint8), speck_px)
        shapes = list(features.shapes(levels, levels > 0, transform=Affine.translation(*rect[:2])))
    if not shapes:
        return None
    polygons = shapely.MultiPolygon([shapely.geometry.shape(shape) for shape, _ in shapes])
    return shapely.make_valid(polygons.simplify(0.9), method="structure")


def _encode_jpeg(bgr: NDArray[np.number], scale: float) -> bytes:
    height, width = (max(round(side * scale), 1) for side in bgr.shape[:2])
    return cv2.imencode(".jpg", resize(bgr, width, height), _JPEG)[1].tobytes()
