"""Running windows on a Dask cluster.

Dask unpickles a task on the scheduler too, and drops a worker on which that fails. So a job travels
as bytes, which are unpickled only inside the task.
"""

import pickle
import threading
import uuid
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from skytally.errors import ImageryError, InputError, ModelError, hide_secrets_in_logs, require
from skytally.pipeline.windows import Window
from skytally.pipeline.work import Job, WindowResult, run_windows

_CONNECT_S, _FIRST_WORKER_S = 15, 120
_unpickling = threading.Lock()
_sent: WeakValueDictionary[str, Job] = WeakValueDictionary()
"""For workers in this very process, where unpickling would rewrite a notebook's own classes."""


class _PickledJob(NamedTuple):
    """`run` tells runs apart, so that a worker keeps no file or model from an earlier one."""

    run: str
    key: str
    without_detector: bytes
    detector: bytes

    def __repr__(self) -> str:  # Dask logs a failed task's arguments, and a URL may be signed
        return f"<job {self.key}>"


class Cluster:
    """The workers of a scheduler's address, a `distributed.Client` or a `distributed.Cluster`."""

    def __init__(self, scheduler: Any) -> None:
        self._distributed = require("distributed", "cluster")
        hide_secrets_in_logs("distributed")
        with ExitStack() as stack:
            try:
                client = scheduler
                if not isinstance(client, self._distributed.Client):
                    own = self._distributed.Client(client, timeout=_CONNECT_S, set_as_default=False)
                    client = stack.enter_context(own)
                client.wait_for_workers(1, _FIRST_WORKER_S)
            except (OSError, ValueError, TypeError) as error:
                raise InputError(
                    f"No Dask cluster with a worker answers at {scheduler}. "
                    "Start `dask scheduler` and `dask worker ADDRESS`, and pass that address."
                ) from error
            self._executor, self._run = client.get_executor(pure=False), uuid.uuid4().hex
            stack.callback(self._executor.shutdown, wait=False)
            self.in_flight = 4 * sum(client.nthreads().values()) + 16
            self._latest: tuple[Job, _PickledJob] | None = None
            self._cleanup = stack.pop_all()

    def submit(self, job: Job, windows: Sequence[Window]) -> Future[list[WindowResult]]:
        if self._latest is None or self._latest[0] is not job:
            self._latest = job, _pickle_job(job, self._run)
        return self._executor.submit(_run_on_worker, self._latest[1], windows)

    def wait_for(self, task: Future[list[WindowResult]]) -> list[WindowResult]:
        try:
            return task.result()
        except self._distributed.KilledWorker as error:
            raise ModelError(
                "Several workers died on one window. See their logs: they may lack the memory."
            ) from error

    def close(self) -> None:
        self._cleanup.close()


def _pickle_job(job: Job, run: str) -> _PickledJob:
    import cloudpickle  # comes with Dask, and carries classes made in a notebook

    try:
        detector = cloudpickle.dumps(job.detector)
    except (TypeError, ValueError, pickle.PicklingError) as error:
        raise ModelError(
            f"{job.detector and job.detector.spec.name} cannot be sent to a cluster ({error}). "
            "Have it load what cannot be pickled on its first call."
        ) from error
    _sent[key := uuid.uuid4().hex] = job
    return _PickledJob(run, key, cloudpickle.dumps(replace(job, detector=None)), detector)


def _run_on_worker(pickled: _PickledJob, windows: Sequence[Window]) -> list[WindowResult]:
    return run_windows(_sent.get(pickled.key) or _unpickle_job(pickled), windows)


def _unpickle_job(pickled: _PickledJob) -> Job:
    with _unpickling:
        try:
            job = _unpickle(pickled.without_detector, pickled.run)
        except ImageryError as error:
            raise ImageryError(f"On a worker, which needs it at that path: {error}") from None
        try:
            return replace(job, detector=_unpickle(pickled.detector, pickled.run))
        except Exception as error:  # a user's class can fail in any way
            raise ModelError(
                f"A worker cannot load the model ({error}). Each needs its files and modules."
            ) from None


@lru_cache(maxsize=8)
def _unpickle(content: bytes, run: str) -> Any:
    """A worker opens each scene and loads each model once, not once per window."""
    return pickle.loads(content)
