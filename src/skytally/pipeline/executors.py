"""Where windows run: this machine's threads, or a Dask cluster."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

from skytally.errors import InputError, ModelError, require
from skytally.machine import cores
from skytally.pipeline.parcels import Parcel, run_parcel
from skytally.pipeline.results import WindowResult
from skytally.pipeline.windows import Window
from skytally.pipeline.work import Job, run_windows

_CONNECT_S, _FIRST_WORKER_S = 15, 120


Submit = Callable[[Sequence[Window]], Future[list[WindowResult]]]


class Workers(NamedTuple):
    """
    Attributes:
        for_job: Gives the function that starts work on some of a job's windows.
        in_flight: How many tasks keep the workers busy.
    """

    for_job: Callable[[Job], Submit]
    in_flight: int


@contextmanager
def workers(scheduler: Any = None) -> Iterator[Workers]:
    """Threads; or the cluster of a scheduler's address, a `distributed.Client` or a `Cluster`."""
    with ExitStack() as stack:
        if scheduler is not None:
            yield stack.enter_context(_on_cluster(scheduler, stack))
            return
        # The spare thread reads while every core runs the network.
        threads = ThreadPoolExecutor(cores() + 1, "skytally")
        stack.callback(threads.shutdown, cancel_futures=True)
        yield Workers(
            lambda job: lambda windows: threads.submit(run_windows, job, windows), 4 * cores() + 4
        )


@contextmanager
def _on_cluster(scheduler: Any, stack: ExitStack) -> Iterator[Workers]:
    distributed, client = require("distributed", "cluster"), scheduler
    try:
        if not isinstance(scheduler, distributed.Client):
            connection = distributed.Client(scheduler, timeout=_CONNECT_S, set_as_default=False)
            client = stack.enter_context(connection)
        client.wait_for_workers(1, _FIRST_WORKER_S)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"No Dask cluster with a worker answers at {scheduler}. "
            "Start `dask scheduler` and `dask worker ADDRESS`, and pass that address."
        ) from error
    executor, run = client.get_executor(pure=False), uuid.uuid4().hex
    stack.callback(executor.shutdown, wait=False)
    try:
        yield Workers(
            lambda job: partial(executor.submit, run_parcel, Parcel.of(job, run)),
            4 * sum(client.nthreads().values()) + 16,
        )
    except distributed.KilledWorker as error:
        raise ModelError(
            "Several workers died on one window. See their logs: they may lack the memory."
        ) from error
