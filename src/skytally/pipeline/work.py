"""The function that threads and cluster workers run: windows in, results out."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from skytally.boxes import Detections
from skytally.detectors import Detector, DetectorSpec, Image
from skytally.errors import ModelError
from skytally.imagery.pixels import Grid, Rect
from skytally.imagery.scene import Scene
from skytally.pipeline.results import WindowResult
from skytally.pipeline.seams import merge_by_core
from skytally.pipeline.survey import surveyed
from skytally.pipeline.windows import Window, layout

_LEAST_CORE_PX = 16
_one_at_a_time = threading.Lock()


@dataclass(frozen=True)
class Job:
    """One detector on one scene.

    Attributes:
        survey: Also outline the ground that was not seen.
        pictures: Also keep a picture of each window.
    """

    scene: Scene
    grid: Grid
    detector: Detector
    survey: bool = False
    pictures: bool = False


def run_windows(job: Job, windows: Sequence[Window]) -> list[WindowResult]:
    chips = [job.scene.read(job.grid, window.rect) for window in windows]
    shown = [index for index, chip in enumerate(chips) if chip.seen is None or chip.seen.any()]
    images = [chips[index].rgb for index in shown]
    results = [WindowResult(Detections.empty(job.detector.spec.classes))] * len(windows)
    if job.survey or job.pictures:  # first, as a detector may change the pixels
        results = [
            surveyed(result, job.scene, job.grid, window, chip, job.pictures)
            for result, window, chip in zip(results, windows, chips, strict=True)
        ]
    for index, found in zip(shown, detect_uncapped(job.detector, images), strict=True):
        placed = chips[index].on_seen(found).shifted(*windows[index].rect[:2])
        results[index] = results[index]._replace(found=placed)
    return results


def detect_uncapped(detector: Detector, images: Sequence[Image]) -> list[Detections]:
    """Run the detector. An image that fills its output cap is split and run again."""
    if not images:
        return []
    spec = detector.spec
    with nullcontext() if spec.concurrent else _one_at_a_time:
        outputs = detector(images)
    cap = spec.max_detections or np.inf
    return [
        _in_parts(detector, image) if len(found) >= cap else _counted(found, spec)
        for image, found in zip(images, outputs, strict=True)
    ]


def _counted(found: Detections, spec: DetectorSpec) -> Detections:
    return found[found.score >= spec.conf - 1e-6].with_classes(spec.classes)


def _in_parts(detector: Detector, image: Image) -> Detections:
    spec = detector.spec
    whole = Rect(0, 0, image.shape[1], image.shape[0])
    margin_px = min(spec.margin_px, max(whole[2:]) // 6)
    core_px = -(-(max(whole[2:]) - 2 * margin_px) // 2)
    if core_px < _LEAST_CORE_PX:
        raise ModelError(
            f"{spec.name} fills its cap of {spec.max_detections} boxes even in {whole.width} × "
            f"{whole.height} px. Raise --conf."
        )
    windows = layout(whole, core_px + 2 * margin_px, margin_px)
    pieces = [np.ascontiguousarray(image[window.rect.within(whole)]) for window in windows]
    found = [each for piece in pieces for each in detect_uncapped(detector, [piece])]
    parts = [each.shifted(*window.rect[:2]) for each, window in zip(found, windows, strict=True)]
    return merge_by_core(parts, windows, whole, margin_px)
