"""Rows in groups, without a Python loop over the rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.intp]


Pairs = tuple[Indices, Indices]


def codes(values: NDArray[Any]) -> Indices:
    """Number a column's distinct values from 0, for use as groups."""
    if values.dtype != object:
        return np.unique(values, return_inverse=True)[1]
    return distinct(values)[1]


def distinct(values: NDArray[Any]) -> tuple[list[Any], Indices]:
    """`numbered`, quicker for a column in which equal values stand together."""
    starts = np.flatnonzero(np.append(True, values[1:] != values[:-1]))[: len(values)]
    items, position = numbered(values[starts].tolist())
    return items, np.repeat(position, np.diff(starts, append=len(values)))


def numbered(items: Sequence[Any]) -> tuple[list[Any], Indices]:
    """The distinct items in the order in which they first come, and each item's place there."""
    number = {value: code for code, value in enumerate(dict.fromkeys(items))}
    return list(number), np.fromiter(map(number.__getitem__, items), np.intp, len(items))


def expand(start: Indices, count: Indices) -> Pairs:
    """Every row with each of its `count` numbers from `start` on."""
    row = np.repeat(np.arange(len(start)), count)
    return row, np.arange(len(row)) + (start - np.cumsum(count) + count)[row]


def run_starts(ordered: Indices) -> Indices:
    """Where each run of equal numbers begins. The numbers must not be negative."""
    return np.flatnonzero(np.diff(ordered, prepend=-1))


def rows_of_groups(group: Indices, groups: int = 0) -> list[Indices]:
    """For each group from 0, the positions of its rows, in order."""
    ends = np.cumsum(np.bincount(group, minlength=groups))
    return np.split(np.argsort(group, kind="stable"), ends)[:-1]


def rows_by_value(values: NDArray[Any]) -> dict[Any, Indices]:
    """The positions of each distinct value of a column."""
    return {values[rows[0]]: rows for rows in rows_of_groups(codes(values))}


def extents(points: NDArray[np.float64], group: Indices) -> NDArray[np.float64]:
    """(groups, 4) the bounds of each group's points."""
    least = np.full((group.max(initial=-1) + 1, 4), np.inf)
    np.minimum.at(least, group, np.hstack([points, -points]))
    return least * [1, 1, -1, -1]
