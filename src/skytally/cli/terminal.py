"""Tables and JSON in the terminal."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


def print_table(frame: pd.DataFrame, most_rows: int = 60) -> None:
    """Print to stdout. No value is cut short, and none is read as markup or a control code."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from skytally.report.page import cell

    def plain(value: object) -> Text:
        return Text(printable(cell(value)))

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for name, dtype in frame.dtypes.items():
        table.add_column(plain(name), justify="right" if dtype.kind in "iuf" else "left")
    for row in frame.head(most_rows).itertuples(index=False):
        table.add_row(*map(plain, row))
    Console(width=10_000).print(table)
    if len(frame) > most_rows:
        print(f"... and {len(frame) - most_rows:,} more rows")


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in text)


def print_json(content: Mapping[str, Any]) -> None:
    """A table becomes a list of rows. JSON has no NaN, so an undefined figure becomes null."""
    text = json.dumps(content, default=lambda table: json.loads(table.to_json(orient="records")))
    print(json.dumps(json.loads(text, parse_constant=lambda _: None), indent=2))
