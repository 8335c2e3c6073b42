"""What the `dataset` commands print of a dataset that they wrote."""

from __future__ import annotations

import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from skytally.cli.terminal import print_json, printable

if TYPE_CHECKING:
    from skytally.datasets import Dataset


def show_written(dataset: Dataset, output: Path, as_json: bool) -> None:
    """What was written goes to stdout, and what was not to stderr."""
    header, *rows = dataset.summary()
    absent = sum(image.path is None for image in dataset.images)
    if as_json:
        splits = {
            row[0]: {"images": row[1], "labels": dict(zip(header[2:], row[2:], strict=True))}
            for row in rows
        }
        totals = {"images": len(dataset.images), "labels": len(dataset.labels), "splits": splits}
        dropped = [asdict(drop) for drop in dataset.dropped]
        print_json({**totals, "absent_images": absent, "dropped": dropped})
    else:
        _print_counts(header, rows)
    notes = [f"Dropped {drop}" for drop in dataset.dropped] + [dataset.description]
    if absent:
        notes.append(f"Images that are absent, so that only their labels were written: {absent:,}")
    notes.append(f"Wrote {output}")
    for note in filter(None, notes):
        print(printable(note), file=sys.stderr)


def _print_counts(header: list[Any], rows: list[list[Any]]) -> None:
    """A column per split, and a row per class that has labels."""
    lines = [list(line) for line in zip(header, *rows, strict=True)]
    lines[0][0] = ""
    lines = lines[:2] + [line for line in lines[2:] if any(line[1:])]
    if len(rows) > 1:
        lines = [[*lines[0], "all"]] + [[*line, sum(line[1:])] for line in lines[1:]]
    cells = [[f"{v:,}" if isinstance(v, int) else printable(v) for v in line] for line in lines]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for name, *values in cells:
        print(name.ljust(widths[0]), *map(str.rjust, values, widths[1:]), sep="  ")
