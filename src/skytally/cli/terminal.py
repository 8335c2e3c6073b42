"""Tables and JSON in the terminal."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from skytally.report.page import format_cell

if TYPE_CHECKING:
    import pandas as pd


def print_table(frame: pd.DataFrame, most_rows: int = 60) -> None:
    rows = frame.head(most_rows).itertuples(index=False)
    _print(list(frame.columns), [dtype.kind in "iuf" for dtype in frame.dtypes], rows)
    if len(frame) > most_rows:
        print(f"... and {len(frame) - most_rows:,} more rows")


def print_rows(
    rows: Sequence[Mapping[str, Any]], decimals: Mapping[str, int] | None = None
) -> None:
    """As `print_table`, for a command that takes less time than loading pandas would."""
    places = decimals or {}
    is_number = [not isinstance(value, str) for value in rows[0].values()]
    _print(
        list(rows[0]),
        is_number,
        ([format_cell(v, places.get(k)) for k, v in row.items()] for row in rows),
    )


def _print(names: list[Any], is_number: list[bool], rows: Iterable[Iterable[object]]) -> None:
    """To stdout. No value is cut short, and none is read as markup or a control code."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for name, right in zip(names, is_number, strict=True):
        table.add_column(Text(printable(format_cell(name))), justify="right" if right else "left")
    for row in rows:
        table.add_row(*(Text(printable(format_cell(value))) for value in row))
    Console(width=10_000).print(table)


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in text)


def print_json(content: Mapping[str, Any]) -> None:
    """A table becomes a list of rows. JSON has no NaN, so an undefined figure becomes null."""
    text = json.dumps(content, default=lambda table: json.loads(table.to_json(orient="records")))
    print(json.dumps(json.loads(text, parse_constant=lambda _: None), indent=2))
