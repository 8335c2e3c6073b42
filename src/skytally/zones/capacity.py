"""Capacities, from the zone file or from a table beside it."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from skytally.errors import DataWarning, InputError
from skytally.files.numbers import numbers
from skytally.files.output import PathLike
from skytally.files.tables import as_text, column_key, is_total, read_table
from skytally.zones.zones import Zones

CapacitySource: TypeAlias = PathLike | pd.DataFrame | pd.Series | Mapping[Any, Any]


def capacities(
    values: pd.Series | None, names: NDArray[np.object_], label: str
) -> NDArray[np.float64]:
    """Numbers of spaces; NaN, with a warning, for anything but a number above zero."""
    if values is None:
        return np.full(len(names), np.nan)
    spaces = numbers(values, whole=True).to_numpy()
    if (unusable := ~(spaces > 0)).any():
        pairs = zip(names[unusable][:3], as_text(values)[unusable], strict=False)
        examples = ", ".join(f"{name}: {text or 'empty'}" for name, text in pairs)
        warnings.warn(
            f"{unusable.sum()} of the capacities in {label} are not a number above 0 ({examples}), "
            "so they give no occupancy.",
            DataWarning,
            stacklevel=3,
        )
    return np.where(unusable, np.nan, spaces)


def joined_capacities(zones: Zones, table: CapacitySource, name_column: str | None) -> Zones:
    """Take capacities from a table, matched on the zones' names or another of their columns."""
    own_keys = [name_column or "zone", "name", *zones.columns]
    name_keys = tuple(dict.fromkeys(["zone", *map(column_key, own_keys)]))
    label, rows = _rows(table, name_keys)
    key, position = _best_join(zones, rows, name_keys, name_column is None, label)
    names, given = as_text(rows[key]), as_text(rows["capacity"])
    stray = (position < 0) & ~is_total(names, numbers(rows["capacity"], whole=True)).to_numpy()
    if len(nameless := given[stray & (names == "") & given.str.fullmatch(r"[\d .,]+")]):
        raise InputError(
            f"{label}, row {nameless.index[0]}, has the capacity {nameless.iloc[0]} and no "
            f"{key}. If its cell is merged with another, give that zone one row with the sum."
        )
    if len(unknown := names[stray & (names != "")]):
        message = f"Rows of {label} that match no zone: {len(unknown)}, such as "
        warnings.warn(f"{message}{unknown.iloc[0]!r}.", DataWarning, stacklevel=3)
    matched = position >= 0
    spaces = capacities(rows["capacity"][matched], names[matched].to_numpy(object), label)
    by_zone = pd.Series(spaces).groupby(position[matched])
    if (clash := by_zone.nunique() > 1).any():
        raise InputError(
            f"{label} gives zone {zones.names[clash.idxmax()]!r} two capacities. Keep one."
        )
    spaces = by_zone.first().reindex(range(len(zones))).to_numpy()
    return replace(zones, capacity=np.where(spaces > 0, spaces, zones.capacity))


def _rows(table: CapacitySource, name_keys: tuple[str, ...]) -> tuple[str, pd.DataFrame]:
    if isinstance(table, Mapping | pd.Series):
        table = pd.DataFrame(list(table.items()), columns=["zone", "capacity"])
    if isinstance(table, pd.DataFrame):
        label, rows = "the capacity table", table.rename(columns=column_key)
        if "capacity" not in rows or rows.columns.intersection(name_keys).empty:
            raise InputError("The capacity table needs the columns zone and capacity.")
    else:
        label, rows = str(table), read_table(table, [name_keys, "capacity"])
    if all((as_text(rows[key]) == "").all() for key in name_keys if key in rows):
        raise InputError(f"No row of {label} names a zone. Fill in its column `zone`.")
    return label, rows


def _best_join(
    zones: Zones, rows: pd.DataFrame, name_keys: tuple[str, ...], numbered: bool, label: str
) -> tuple[str, NDArray[np.intp]]:
    """The table's column that finds most zones, and each row's zone or -1. It is tried against
    the zones' names, which win a tie, and against each of their unique columns."""
    own = {column: as_text(values) for column, values in zones.columns.items()}
    ways = {None: zones.names} | {c: v.to_numpy(object) for c, v in own.items() if v.is_unique}
    joins = {
        (key, column): _positions(values, as_text(rows[key]))
        for key in name_keys
        if key in rows
        for column, values in ways.items()
    }
    found = {pair: int((position >= 0).sum()) for pair, position in joins.items()}
    # Among many columns, one can hold a few of the values by chance.
    likely = [(key, c) for key, c in joins if c is None or 2 * found[key, c] > len(rows)]
    key, column = best = max(likely, key=found.__getitem__)
    if not found[best]:
        raise InputError(
            f"No zone in {label} matches the zone file, whose zones have names such as "
            f"{zones.names[0]!r}. Choose the column that matches with --zone-field."
        )
    for rival in likely if numbered and column is None else ():
        if ((joins[rival] >= 0) & (joins[rival] != joins[best])).any() and rival[1] is not None:
            raise InputError(
                f"The zones in {label} could be row numbers or values of {rival[1]!r}. Name the "
                "column with --zone-field."
            )
    return key, joins[best]


def _positions(zones: NDArray[np.object_], names: pd.Series) -> NDArray[np.intp]:
    """Each name's zone, or -1: by exact text, else in spite of case, spacing and leading zeros."""

    def loose(text: pd.Series) -> pd.Series:
        return text.str.casefold().str.replace(r"\s+", " ", regex=True).str.lstrip("0")

    own = pd.Series(zones, dtype="string")
    relaxed = loose(own).drop_duplicates(keep=False)
    nearly = pd.Series(relaxed.index, relaxed).reindex(loose(names)).fillna(-1).to_numpy(int)
    exact = pd.Index(own).get_indexer(names)
    return np.where(names == "", -1, np.where(exact >= 0, exact, nearly))
