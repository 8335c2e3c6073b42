"""Capacities, from the zone file or from a table beside it."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from skytally.errors import DataWarning, InputError
from skytally.files.tables import as_text, column_key, is_total, parse_numbers, read_table
from skytally.options import PathLike
from skytally.zones.zones import Zones

CapacitySource: TypeAlias = PathLike | pd.DataFrame | pd.Series | Mapping[Any, Any]


def capacities(
    values: pd.Series | None, names: NDArray[np.object_], label: str
) -> NDArray[np.float64]:
    """Numbers of spaces; NaN, with a warning, for anything but a number above zero."""
    if values is None:
        return np.full(len(names), np.nan)
    spaces = parse_numbers(values, whole=True).to_numpy()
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
    key, position = _best_join(zones, rows, name_keys, name_column, label)
    names, given = as_text(rows[key]), as_text(rows["capacity"])
    stray = (position < 0) & ~_sums(rows, names).to_numpy(bool)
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


def _sums(rows: pd.DataFrame, names: pd.Series) -> pd.Series:
    """Totals and subtotals: called so in any cell, or nameless and the sum of the rows above."""
    amounts, nameless = parse_numbers(rows["capacity"], whole=True), (names == "").astype(bool)
    words = rows[nameless].apply(lambda row: "total" in " ".join(as_text(row)).lower(), axis=1)
    own = amounts.where(~nameless, 0).fillna(0)
    section = own.groupby(nameless.shift(fill_value=False).cumsum())
    added = (amounts == own.cumsum()) | (amounts == section.cumsum())
    added &= section.cumcount() != 1  # one row above it, of the same size: a merged cell
    called = words.reindex(rows.index, fill_value=False) if nameless.any() else False
    return is_total(names, amounts) | (nameless & added) | called


def _best_join(
    zones: Zones, rows: pd.DataFrame, keys: tuple[str, ...], name_column: str | None, label: str
) -> tuple[str, NDArray[np.intp]]:
    """The table's column that names zones, and each row's zone or -1. The zones' names decide;
    only where they have none, or none fits, are their other unique columns tried."""
    cells = {key: as_text(rows[key]) for key in keys if key in rows}
    naming = [key for key in cells if key in ("zone", "name", column_key(name_column))]
    joins = {(key, ""): _positions(zones.names, cells[key]) for key in naming}
    if name_column is None or all((position < 0).all() for position in joins.values()):
        unique = {c: own for c, v in zones.columns.items() if (own := as_text(v)).is_unique}
        for (column, own), key in product(unique.items(), cells):
            if (is_namesake := key == column_key(column)) or key in naming:
                position = _positions(own.to_numpy(object), cells[key])
                # Among many columns, one can hold a few of the values by chance.
                if is_namesake or 2 * (position >= 0).sum() > min(len(rows), len(zones)):
                    joins[key, column] = position
    found = {pair: hits for pair, position in joins.items() if (hits := (position >= 0).sum())}
    if not found:
        raise InputError(
            f"No zone in {label} matches the zone file, whose zones have names such as "
            f"{zones.names[0]!r}. Choose the column that matches with --zone-field."
        )
    likely = [pair for pair in found if pair[0] in naming] or list(found)
    key, column = best = max(likely, key=found.__getitem__)
    for rival in likely if column or name_column is None else ():
        is_weak = not rival[1] and found[rival] < found[best]
        if not is_weak and ((joins[rival] >= 0) & (joins[rival] != joins[best])).any():
            ways = (f"values of {c!r}" if c else "row numbers" for c in (column, rival[1]))
            raise InputError(
                f"The zones in {label} could be {' or '.join(ways)}. Name the column with "
                "--zone-field."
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
