"""Writes the formats that have a text file per image and a line per label."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from skytally.datasets.dataset import Dataset, ImageInfo


def write_label_files(
    dataset: Dataset,
    template: str,
    columns: Sequence[np.ndarray],
    place: Callable[[ImageInfo], Path],
) -> None:
    """Fill the %-template with each label's values in `columns`."""
    line = template + "\n"
    paths = [place(image) for image in dataset.images]
    for folder in {path.parent for path in paths}:
        folder.mkdir(parents=True, exist_ok=True)
    for path, rows in zip(paths, dataset.label_rows, strict=True):
        values = zip(*(column[rows].tolist() for column in columns), strict=True)
        path.write_bytes("".join([line % row for row in values]).encode())
