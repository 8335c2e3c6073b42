"""One scene's share of a run: which windows it needs, and what their results add up to."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import shapely
from numpy.typing import NDArray

from skytally.boxes import Detections
from skytally.boxes.suppression import nms
from skytally.detectors import Detector
from skytally.errors import ImageryWarning, InputError
from skytally.files.spool import Spool
from skytally.imagery.ground import Ground
from skytally.imagery.pixels import Grid
from skytally.imagery.scene import Scene
from skytally.pipeline.journal import Journal, window_key
from skytally.pipeline.results import Picture, Scan, WindowResult
from skytally.pipeline.seams import merge_by_core
from skytally.pipeline.windows import Window, layout, windows_over
from skytally.pipeline.work import Job, detect_uncapped

MERGES = ("core", "nms", "sahi")
_MERGE_IOU = 0.5
_REACH_M = 10.0
"""A vehicle whose centre is this far outside a zone can still touch it."""


@dataclass(frozen=True)
class Plan:
    """What to do with each scene.

    Attributes:
        merge: How windows are joined: by `core`, by `nms` across them, or as `sahi` does, with a
            pass over the whole image as well.
        area: Gives the shapes to look at, in a scene's CRS. None looks everywhere.
        survey: Also outline the ground that was not seen.
        pictures: Where to keep pictures of what was read, if any are wanted.
    """

    detectors: Sequence[Detector]
    merge: str = "core"
    area: Callable[[Scene], NDArray[np.object_]] | None = None
    survey: bool = False
    pictures: Spool | None = None

    def __post_init__(self) -> None:
        if self.merge not in MERGES:
            raise InputError(f"--merge {self.merge} is unknown. Choose {', '.join(MERGES)}.")


@dataclass
class Pass:
    """A job, its windows, and their results so far."""

    job: Job
    windows: list[Window]
    key: str | None
    results: dict[Window, WindowResult] = field(default_factory=dict)
    pictures: dict[Window, Picture] = field(default_factory=dict)

    def record(self, window: Window, result: WindowResult, spool: Spool | None) -> None:
        self.results[window] = WindowResult(result.found, result.unseen)
        if spool and result.picture:
            corners = self.job.grid.to_map(window.core.clipped(window.rect).corners)
            self.pictures[window] = Picture(
                corners, spool.put(result.picture), spool.put(result.thumbnail)
            )

    def batches(self) -> Iterator[list[Window]]:
        left = [window for window in self.windows if window not in self.results]
        size = self.job.detector.spec.batch_size
        return (left[start : start + size] for start in range(0, len(left), size))


def plan_passes(scene: Scene, plan: Plan, journal: Journal | None) -> list[Pass]:
    """A pass per detector, with whatever the journal already holds filled in."""
    shapes = scene.parts if plan.area is None else plan.area(scene)
    passes = []
    for index, detector in enumerate(plan.detectors):
        spec, first = detector.spec, index == 0
        grid = scene.grid(spec.gsd_m)
        if plan.area is None and len(shapes) == 1:
            windows = layout(grid.rect, spec.window_px, spec.margin_px)
        else:
            reach_px = round(_REACH_M / scene.grid_gsd_m(grid))
            windows = windows_over(
                grid.rect, spec, shapely.transform(shapes, grid.to_pixels), reach_px
            )
        job = Job(scene, grid, detector, plan.survey and first, bool(plan.pictures) and first)
        work = Pass(job, windows, None)
        passes.append(work)
        if not windows:
            continue
        _ = scene.stretch  # fitted once, before threads and workers share the scene
        if spec.coarsest_gsd_m and scene.gsd_m > 1.03 * spec.coarsest_gsd_m:
            warnings.warn(
                f"{scene.name} has {scene.gsd_m:.2f} m pixels, and {spec.name} was trained down to "
                f"{spec.coarsest_gsd_m:g} m. Expect many missed and false vehicles.",
                ImageryWarning,
                stacklevel=2,
            )
        if journal is not None and (key := journal.key(work.job, index)):
            work.key, done = key, journal.finished(key, spec.classes)
            for window in windows:
                if result := done.pop(window_key(window), None):
                    work.record(window, result, plan.pictures)
    return passes


def assemble(scene: Scene, passes: Sequence[Pass], merge: str) -> Scan:
    """Join finished passes into the scene's result."""
    first = passes[0]
    grid, results = first.job.grid, [first.results[window] for window in first.windows]
    nodata, *hidden = (_on_map([each.unseen[kind] for each in results], grid) for kind in range(3))
    if len(nodata) and len(scene.parts) > 1:  # the gaps between tiles are off the scene already
        nodata = shapely.intersection(nodata, scene.footprint)
    return Scan(
        scene.name,
        scene.date,
        scene.gsd_m,
        scene.grid(),
        [_merged(each, merge).transformed(each.job.grid.transform, scene.crs) for each in passes],
        Ground(
            scene.crs, scene.to_metres, scene.footprint, nodata[shapely.area(nodata) > 0], *hidden
        ),
        [first.pictures[window] for window in first.windows if window in first.pictures],
        len(results),
    )


def _merged(work: Pass, merge: str) -> Detections:
    job, spec = work.job, work.job.detector.spec
    parts = [work.results[window].found for window in work.windows]
    if not parts:
        return Detections.empty(spec.classes)
    if merge == "core":
        return merge_by_core(parts, work.windows, job.grid.rect, spec.margin_px)
    if merge == "nms":
        return nms(Detections.concat(parts), _MERGE_IOU)
    if max(job.grid.rect) > spec.window_px:
        parts.append(_whole_image(job))
    return nms(Detections.concat(parts), _MERGE_IOU, metric="ios")


def _whole_image(job: Job) -> Detections:
    """The detector's boxes on the scene shrunk to one window, in the job's grid."""
    scene, shrink = job.scene, max(job.grid.rect) / job.detector.spec.window_px
    small = scene.grid(scene.grid_gsd_m(job.grid) * shrink)
    rect = small.rect.clipped(layout(small.rect, job.detector.spec.window_px, 0)[0].rect)
    chip = scene.read(small, rect)
    [found] = detect_uncapped(job.detector, [chip.rgb])
    return chip.on_seen(found).transformed(~job.grid.transform @ small.transform)


def _on_map(shapes: list[shapely.Geometry | None], grid: Grid) -> NDArray[np.object_]:
    present = np.array([shape for shape in shapes if shape is not None], object)
    return shapely.transform(shapely.get_parts(present), grid.to_map) if len(present) else present
