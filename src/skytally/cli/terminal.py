"""Tables and JSON in the terminal."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from skytally.report.page import format_cell

if TYPE_CHECKING:
    import pandas as pd


def print_table(frame: pd.DataFrame, most_rows: int = 60) -> None:
    print_rows(frame.head(most_rows).to_dict("records"))
    if len(frame) > most_rows:
        print(f"... and {len(frame) - most_rows:,} more rows")


def print_rows(
    rows: Sequence[Mapping[str, Any]], decimals: Mapping[str, int] | None = None
) -> None:
    """To stdout. No value is cut short, and none is read as markup or a control code."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for name in rows[0] if rows else ():
        is_text = any(isinstance(row[name], str) for row in rows)
        table.add_column(Text(printable(str(name))), justify="left" if is_text else "right")
    for row in rows:
        cells = (format_cell(value, (decimals or {}).get(name)) for name, value in row.items())
        table.add_row(*(Text(printable(cell)) for cell in cells))
    Console(width=10_000).print(table)


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in text)


def print_json(content: Mapping[str, Any]) -> None:
    """A table becomes a list of rows. JSON has no NaN, so an undefined figure becomes null."""
    text = json.dumps(content, default=lambda table: json.loads(table.to_json(orient="records")))
    print(json.dumps(json.loads(text, parse_constant=lambda _: None), indent=2))
