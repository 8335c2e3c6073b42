"""Jobs on their way to a cluster's workers.

Dask unpickles a task on the scheduler too, and drops a worker on which that fails. So a job travels
as bytes, which are opened only inside the task.
"""

import pickle
import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from skytally.errors import ImageryError, ModelError
from skytally.imagery.pixels import Grid
from skytally.pipeline.results import WindowResult
from skytally.pipeline.windows import Window
from skytally.pipeline.work import Job, run_windows

_opening = threading.Lock()
_sent: WeakValueDictionary[tuple[str, int], Job] = WeakValueDictionary()
"""For workers in this very process, where unpickling would rewrite a notebook's own classes."""


class Parcel(NamedTuple):
    """`run` tells runs apart, so that a worker keeps no file or model from an earlier one."""

    run: str
    number: int
    scene: bytes
    detector: bytes
    grid: Grid
    survey: bool
    pictures: bool

    @classmethod
    def of(cls, job: Job, run: str) -> "Parcel":
        import cloudpickle  # comes with Dask, and carries classes made in a notebook

        try:
            detector = cloudpickle.dumps(job.detector)
        except (TypeError, ValueError, pickle.PicklingError) as error:
            raise ModelError(
                f"{job.detector.spec.name} cannot be sent to a cluster ({error}). Have it load "
                "what cannot be pickled on its first call."
            ) from error
        _sent[run, id(job)] = job
        scene = cloudpickle.dumps(job.scene)
        return cls(run, id(job), scene, detector, job.grid, job.survey, job.pictures)

    def opened(self) -> Job:
        with _opening:
            try:
                scene = _unpacked(self.scene, self.run)
            except ImageryError as error:
                raise ImageryError(f"On a worker, which needs it at that path: {error}") from None
            try:
                detector = _unpacked(self.detector, self.run)
            except Exception as error:  # a user's class can fail in any way
                raise ModelError(
                    f"A worker cannot load the model ({error}). Each needs its files and modules."
                ) from None
        return Job(scene, self.grid, detector, self.survey, self.pictures)


def run_parcel(parcel: Parcel, windows: Sequence[Window]) -> list[WindowResult]:
    return run_windows(_sent.get((parcel.run, parcel.number)) or parcel.opened(), windows)


@lru_cache(maxsize=8)
def _unpacked(packed: bytes, run: str) -> Any:
    """A worker opens each scene and loads each model once, not once per window."""
    return pickle.loads(packed)
