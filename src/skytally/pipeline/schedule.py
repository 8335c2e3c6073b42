"""Keeping the workers busy, within a scene and across scenes."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from skytally.boxes import Detections
from skytally.detectors import Detector
from skytally.errors import ImageryError, SkytallyError
from skytally.imagery.block_cache import small_block_cache
from skytally.imagery.scene import Scene
from skytally.pipeline.executors import Workers, workers
from skytally.pipeline.journal import Journal
from skytally.pipeline.results import Failure, Scan, WindowResult
from skytally.pipeline.scene_run import Pass, Plan, assemble, plan_passes
from skytally.pipeline.windows import Window
from skytally.progress import Advance, progress_bar


class Input(NamedTuple):
    """A scene that is opened when its turn comes, and closed after it if `owned`."""

    name: str
    open: Callable[[], Scene]
    owned: bool = True


@dataclass
class _Run:
    source: Input
    scene: Scene | None = None
    passes: list[Pass] = field(default_factory=list)
    error: SkytallyError | None = None


class _Task(NamedTuple):
    run: _Run
    work: Pass
    windows: list[Window]
    future: Future[list[WindowResult]]


def scan_scenes(
    inputs: Sequence[Input],
    plan: Plan,
    *,
    scheduler: Any = None,
    journal: Journal | None = None,
    quiet: bool = False,
) -> Iterator[Scan | Failure]:
    """Yield each scene's result in order. A scene that cannot be read does not stop the rest."""
    with ExitStack() as stack:
        stack.enter_context(small_block_cache())
        queue: deque[_Task | _Run] = deque()
        stack.callback(_close_all, queue)
        pool = stack.enter_context(workers(scheduler))
        label = inputs[0].name if len(inputs) == 1 else f"{len(inputs)} scenes"
        advance = stack.enter_context(progress_bar(label, len(inputs), quiet))
        for step in _steps(inputs, plan, pool, journal, advance):
            queue.append(step)
            if len(queue) > pool.in_flight:
                yield from _settle(queue.popleft(), plan, journal, advance)
        while queue:
            yield from _settle(queue.popleft(), plan, journal, advance)


def _steps(
    inputs: Sequence[Input], plan: Plan, pool: Workers, journal: Journal | None, advance: Advance
) -> Iterator[_Task | _Run]:
    """Submit each scene's tasks one by one, and give the scene itself after its last."""
    for source in inputs:
        run = _Run(source)
        try:
            run.scene = source.open()
            run.passes = plan_passes(run.scene, plan, journal)
        except ImageryError as error:
            run.error = error
        total = sum(len(work.windows) for work in run.passes)
        advance(sum(len(work.results) for work in run.passes) / total if total else 1)
        for work in run.passes:
            submit = pool.for_job(work.job)
            for windows in work.batches():
                if run.error is None:
                    yield _Task(run, work, windows, submit(windows))
        yield run


def _settle(
    step: _Task | _Run, plan: Plan, journal: Journal | None, advance: Advance
) -> Iterator[Scan | Failure]:
    if isinstance(step, _Run):
        try:
            if step.error is not None or step.scene is None:
                raise step.error or AssertionError
            yield assemble(step.scene, step.passes, plan.merge)
        except ImageryError as error:
            yield Failure(step.source.name, error)
        finally:
            _close(step)
        return
    run, work, windows, future = step
    try:
        results = future.result()
    except ImageryError as error:
        run.error = run.error or error
        return
    for window, result in zip(windows, results, strict=True):
        work.record(window, result, plan.pictures)
        if journal is not None and work.key is not None:
            journal.add(work.key, window, result)
    advance(len(windows) / sum(len(each.windows) for each in run.passes))


def _close(run: _Run) -> None:
    if run.scene is not None and run.source.owned:
        run.scene.close()


def _close_all(queue: deque[_Task | _Run]) -> None:
    for step in queue:
        _close(step if isinstance(step, _Run) else step.run)


def detect_scenes(
    scenes: Sequence[Scene], detector: Detector, *, merge: str = "core"
) -> list[Detections]:
    """One detector's boxes on open scenes, each in its CRS; in its pixels if it has none."""
    inputs = [Input(each.name, partial(replace, each), owned=False) for each in scenes]
    found = []
    for result in scan_scenes(inputs, Plan([detector], merge), quiet=True):
        if isinstance(result, Failure):
            raise result.error
        found.append(result.found[0])
    return found
