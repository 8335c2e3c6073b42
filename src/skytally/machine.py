"""This process's cores and garbage collector."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path


@cache
def cores() -> int:
    """The CPU cores that this process may run on, and that its container may use."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return min(allowed or 1, -(-quota // period))
    return allowed or 1


@contextmanager
def collector_paused() -> Iterator[None]:
    """Parsing JSON makes an object per number, and searching those for cycles doubles its time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
