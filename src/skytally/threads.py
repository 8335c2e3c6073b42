"""Work on other threads, with few results waiting in memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def ahead(threads: Executor, work: Callable[[T], R], items: Iterable[T], most: int) -> Iterator[R]:
    """`threads.map`, but never more than `most` items ahead of the reader."""
    waiting: deque[Future[R]] = deque()
    for item in items:
        waiting.append(threads.submit(work, item))
        if len(waiting) > most:
            yield waiting.popleft().result()
    while waiting:
        yield waiting.popleft().result()
