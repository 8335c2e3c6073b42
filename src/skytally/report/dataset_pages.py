"""The reports of `dataset stats` and `dataset embed`."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

from skytally.datasets import Dataset
from skytally.datasets.sampling import example_chip
from skytally.errors import DataWarning, InputError
from skytally.report.dataset_figures import class_figure, embedding_figure, map_figure, size_figure
from skytally.report.page import data_uri, render
from skytally.report.style import save_figures

_FIGURES = "report_figures"
_EXAMPLES = 4
_CHIP_PX = 256
_OUTLINE_RGB = (255, 225, 0)


@dataclass(frozen=True)
class _Example:
    name: str
    src: str


def write_stats_page(
    datasets: Sequence[Dataset],
    overview: pd.DataFrame,
    classes: pd.DataFrame,
    seed: int,
    folder: Path,
) -> None:
    drawn = {"classes": class_figure(classes), "sizes": size_figure(datasets)}
    drawn["map"] = map_figure(datasets)
    figures = {name: figure for name, figure in drawn.items() if figure is not None}
    page = render(
        "dataset_stats.html",
        overview=overview.rename(columns=lambda name: name.replace("_", " ")),
        classes=classes,
        figures=save_figures(figures, folder / _FIGURES),
        examples={dataset.name: _examples(dataset, seed) for dataset in datasets},
    )
    (folder / "report.html").write_text(page, encoding="utf-8")


def _examples(dataset: Dataset, seed: int) -> list[_Example]:
    """Chips of random images, those with labels first, at twice their size."""
    rng = np.random.default_rng(seed)
    order = np.lexsort((rng.random(len(dataset.images)), dataset.label_counts == 0))
    examples = []
    for index in [index for index in order if dataset.images[index].path][:_EXAMPLES]:
        try:
            rgb, labels = example_chip(dataset, index, _CHIP_PX, rng)
        except InputError as error:
            warnings.warn(f"An example is left out: {error}", DataWarning, stacklevel=2)
            continue
        large = cv2.resize(rgb, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)
        outlines = list(((labels.corners * 2 - 0.5) * 16).round().astype(np.int32))
        cv2.polylines(large, outlines, True, _OUTLINE_RGB, 1, cv2.LINE_AA, shift=4)
        jpeg = cv2.imencode(".jpg", large[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 88])[1]
        examples.append(
            _Example(dataset.images[index].name, data_uri(jpeg.tobytes(), "image/jpeg"))
        )
    return examples


def write_embedding_page(
    points: pd.DataFrame, neighbours: pd.DataFrame, encoder: str, folder: Path
) -> None:
    figures = save_figures({"embedding": embedding_figure(points)}, folder / _FIGURES)
    table = neighbours.rename(columns=lambda name: name.replace("_", " "))
    page = render("dataset_embedding.html", figures=figures, neighbours=table, encoder=encoder)
    (folder / "report.html").write_text(page, encoding="utf-8")
