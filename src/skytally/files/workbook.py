"""Tables as an Excel workbook, in which text stays text: `007` is no number, nor `=1` a sum."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import xlsxwriter

_MOST_ROWS = 1_048_575
"""What a sheet holds under its header."""
_WIDEST_COLUMN = 40


def write_workbook(tables: Mapping[str, pd.DataFrame], path: Path) -> None:
    """A sheet for each table. One that is too long goes on in `NAME 2`, and so on."""
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"in_memory": True, "nan_inf_to_errors": True}) as book:
        for name, table in tables.items():
            for n, start in enumerate(range(0, max(len(table), 1), _MOST_ROWS), 1):
                _add_sheet(
                    book, f"{name} {n}" if start else name, table[start : start + _MOST_ROWS]
                )
    with zipfile.ZipFile(content, "a") as archive:  # a spreadsheet drops this when it saves
        archive.comment = b"written_by skytally"
    path.write_bytes(content.getbuffer())


def _add_sheet(book: xlsxwriter.Workbook, name: str, table: pd.DataFrame) -> None:
    sheet = book.add_worksheet(name)
    bold, text = book.add_format({"bold": True}), book.add_format({"num_format": "@"})
    for column, (heading, values) in enumerate(table.reset_index(drop=True).items()):
        values, style, width = values.dropna(), None, len(heading)
        if values.dtype.kind in "iuf":
            write = sheet.write_number
        elif values.dtype.kind == "b":
            write = sheet.write_boolean
        else:
            values = values.map(str).astype("str")
            values, write, style = values[values != ""], partial(_write_text, sheet), text
            width = max([width, *values.str.len()])
        _write_text(sheet, 0, column, heading, bold)
        sheet.set_column(column, column, min(width + 4, _WIDEST_COLUMN))
        for row, value in zip(values.index.tolist(), values.tolist(), strict=True):
            write(row + 1, column, value, style)
    sheet.freeze_panes(1, 0)
    sheet.autofilter(0, 0, len(table), table.shape[1] - 1)


def _write_text(sheet: Any, row: int, column: int, text: str, style: Any) -> None:
    if text.startswith("<r>"):  # XlsxWriter 3.2 would take it for its own markup
        sheet.write_rich_string(row, column, "<", "r", text[2:], style)
    else:
        sheet.write_string(row, column, text, style)
