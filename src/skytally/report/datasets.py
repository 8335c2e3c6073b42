"""The reports of `dataset stats` and `dataset embed`, with their charts."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import imread
from matplotlib.lines import Line2D

from skytally.boxes.detections import Floats
from skytally.datasets import Dataset
from skytally.datasets.cdsi import SMALL_PX2
from skytally.datasets.dataset import SPLITS
from skytally.datasets.images import cut_example
from skytally.datasets.statistics import box_sides_px, image_centres, lengths_m
from skytally.errors import DataWarning, InputError
from skytally.files.tables import write_csv
from skytally.report.latex import write_latex
from skytally.report.page import data_uri, render
from skytally.report.style import (
    COLOURS,
    GUIDE,
    PAGE_IN,
    chart,
    fitted_legend,
    save_figures,
    series,
)

_FIGURES = "report_figures"
_EXAMPLES = 4
_CHIP_PX = 256
_OUTLINE_RGB = (255, 225, 0)


def write_stats_report(
    datasets: Sequence[Dataset],
    overview: pd.DataFrame,
    classes: pd.DataFrame,
    seed: int,
    folder: Path,
) -> None:
    write_csv(overview, folder / "overview.csv")
    write_csv(classes, folder / "classes.csv")
    write_latex({"overview": overview, "classes": classes}, folder)
    drawn = {"classes": class_figure(classes), "sizes": size_figure(datasets)}
    drawn["map"] = map_figure(datasets)
    figures = {name: figure for name, figure in drawn.items() if figure is not None}
    page = render(
        "dataset_stats.html",
        overview=overview.rename(columns=lambda name: name.replace("_", " ")),
        classes=classes,
        figures=save_figures(figures, folder / _FIGURES),
        examples={dataset.name: _draw_examples(dataset, seed) for dataset in datasets},
    )
    (folder / "report.html").write_text(page, encoding="utf-8")


def _draw_examples(dataset: Dataset, seed: int) -> list[tuple[str, str]]:
    """The names and enlarged chips of a few random images, those with labels first."""
    rng = np.random.default_rng(seed)
    order = np.lexsort((rng.random(len(dataset.images)), dataset.label_counts == 0))
    examples = []
    for index in [index for index in order if dataset.images[index].path][:_EXAMPLES]:
        try:
            rgb, labels = cut_example(dataset, index, _CHIP_PX, rng)
        except InputError as error:
            warnings.warn(f"An example is left out: {error}", DataWarning, stacklevel=2)
            continue
        large = cv2.resize(rgb, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)
        outlines = list(((labels.corners * 2 - 0.5) * 16).round().astype(np.int32))
        cv2.polylines(large, outlines, True, _OUTLINE_RGB, 1, cv2.LINE_AA, shift=4)
        jpeg = cv2.imencode(".jpg", large[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 88])[1]
        examples.append((dataset.images[index].name, data_uri(jpeg.tobytes(), "image/jpeg")))
    return examples


def write_embedding_report(
    points: pd.DataFrame, neighbours: pd.DataFrame, encoder: str, folder: Path
) -> None:
    write_csv(points, folder / "embedding.csv")
    figures = save_figures({"embedding": embedding_figure(points)}, folder / _FIGURES)
    table = neighbours.rename(columns=lambda name: name.replace("_", " "))
    page = render("dataset_embedding.html", figures=figures, neighbours=table, encoder=encoder)
    (folder / "report.html").write_text(page, encoding="utf-8")


_MOST_CLASSES = 25
_MOST_PLACES = 6
_PLACE_DEG = 0.5


def size_figure(datasets: Sequence[Dataset]) -> Figure:
    """Histograms as densities, so that datasets of any size compare."""
    areas = [box_sides_px(dataset).prod(axis=1) for dataset in datasets]
    panels = {
        "Size of the horizontal box, √area (px)": [np.sqrt(area) for area in areas],
        "Area of the horizontal box (px²)": areas,
        "Length on the ground (m)": [lengths_m(dataset) for dataset in datasets],
        "Objects per image": [dataset.label_counts.astype(float) for dataset in datasets],
    }
    with chart(PAGE_IN, 4.8) as figure:
        for axes, (title, values) in zip(figure.subplots(2, 2).flat, panels.items(), strict=True):
            axes.set(xlabel=title, ylabel="Density")
            _draw_histograms(axes, values, whole="(m)" not in title)
            if "px²" in title and axes.get_xlim()[1] > SMALL_PX2:
                axes.axvline(SMALL_PX2, linestyle=":", **GUIDE)
        _add_legend(figure, [dataset.name for dataset in datasets], lines=True)
    return figure


def _line_style(number: int) -> dict[str, Any]:
    dashes = ("-", "--", ":")[number // len(COLOURS) % 3]
    return {"color": series(number)["color"], "linestyle": dashes, "linewidth": 1.4}


def _draw_histograms(axes: Axes, values: Sequence[Floats], whole: bool) -> None:
    if not any(map(len, values)):
        axes.text(0.5, 0.5, "Not known", ha="center", transform=axes.transAxes)
        return
    tops = [np.percentile(each, 95) for each in values if len(each)]
    # One dataset's long tail must not squeeze the others into a bin or two.
    top = max(min(max(tops), 4 * float(np.median(tops))), 1) * 1.1
    step = max(np.ceil(top / 50), 1) if whole else top / 50
    edges = np.arange(0, top + 2 * step, step)
    for number, each in enumerate(values):
        if len(each):
            density = np.histogram(each, edges)[0] / len(each) / step
            axes.stairs(density, edges, **_line_style(number))
            axes.stairs(density, edges, fill=True, alpha=0.08, color=series(number)["color"])
    axes.set_xlim(0, edges[-1])


def _add_legend(figure: Figure, names: Sequence[str], lines: bool = False) -> None:
    styles = [
        _line_style(n) if lines else {**series(n), "linestyle": ""} for n in range(len(names))
    ]
    handles = [Line2D([], [], **style) for style in styles]
    fitted_legend(figure, names, handles, names, above=True)


def class_figure(classes: pd.DataFrame) -> Figure | None:
    """Objects of the commonest classes, by split."""
    rows = classes[classes["class"] != "all"]
    if rows.empty:
        return None
    if classes["dataset"].nunique() > 1:
        rows = rows.assign(**{"class": rows["dataset"] + ": " + rows["class"]})
    table = rows.pivot_table("objects", "class", "split", "sum", fill_value=0)
    splits = list(dict.fromkeys([*SPLITS, *table.columns]))
    table = table[[split for split in splits if split in table]]
    table = table.loc[table.sum(axis=1).sort_values().index[-_MOST_CLASSES:]]
    with chart(PAGE_IN, 1.1 + 0.26 * len(table)) as figure:
        axes, left = figure.subplots(), np.zeros(len(table))
        for split in table.columns:
            colour = series(splits.index(split))["color"]
            bars = axes.barh(range(len(table)), table[split], left=left, color=colour)
            bars.set_label(str(split))
            left += table[split].to_numpy()
        axes.set_yticks(range(len(table)), table.index, parse_math=False)
        axes.bar_label(bars, [f"{total:,.0f}" for total in left], padding=3)
        axes.set(xlabel="Objects", xmargin=0.08, ymargin=0.02)
        figure.legend(loc="outside upper center", ncols=len(table.columns))
    return figure


def map_figure(datasets: Sequence[Dataset]) -> Figure | None:
    """The world, and below it the places that hold most images."""
    points = [image_centres(dataset) for dataset in datasets]
    everywhere = np.concatenate(points)
    if not len(everywhere):
        return None
    cells, counts = np.unique(np.round(everywhere / _PLACE_DEG), axis=0, return_counts=True)
    cells = cells[np.argsort(-counts, kind="stable")[:_MOST_PLACES]]
    # Land as a bit per quarter degree, drawn from Natural Earth's public-domain outlines.
    land = imread(Path(__file__).with_name("dataset_land.png"))
    rows = -(-len(cells) // 3)
    with chart(PAGE_IN, 3.6 + 2.1 * rows) as figure:
        grid = figure.add_gridspec(1 + rows, 3, height_ratios=[3.3, *[2] * rows])
        world = figure.add_subplot(grid[0, :])
        world.imshow(land, "Greys", vmin=0, vmax=4.5, extent=(-180, 180, -90, 90))
        world.set(xlabel="Longitude (°)", ylabel="Latitude (°)", ylim=(-65, 85))
        for number, each in enumerate(points):
            longitude, latitude = np.unique(each.round(1), axis=0).T
            world.scatter(longitude, latitude, s=22, **series(number))
        for index, cell in enumerate(cells):
            axes = figure.add_subplot(grid[1 + index // 3, index % 3])
            _draw_place(
                axes, [each[(np.round(each / _PLACE_DEG) == cell).all(1)] for each in points]
            )
        _add_legend(figure, [dataset.name for dataset in datasets])
    return figure


def _draw_place(axes: Axes, points: Sequence[Floats]) -> None:
    together = np.concatenate(points)
    longitude, latitude = middle = together.mean(axis=0)
    km_per_degree = 111.2 * np.array([np.cos(np.radians(latitude)), 1])
    for number, each in enumerate(points):
        east, north = ((each - middle) * km_per_degree).T
        axes.scatter(east, north, s=12, rasterized=True, **series(number))
    where = f"{abs(latitude):.2f}° {'NS'[int(latitude < 0)]}, {abs(longitude):.2f}° "
    title = f"{len(together):,} at {where}{'EW'[int(longitude < 0)]}"
    axes.set(title=title, xlabel="km east", ylabel="km north")
    axes.set_aspect("equal", "datalim")


def embedding_figure(points: pd.DataFrame) -> Figure:
    """A dot per image, from the columns `dataset`, `x` and `y`."""
    groups = list(points.groupby("dataset", sort=False))
    size = float(np.clip(8000 / len(points), 6, 40))
    with chart(PAGE_IN, 6) as figure:
        axes = figure.subplots()
        for number, (_, rows) in enumerate(groups):
            axes.scatter(rows["x"], rows["y"], s=size, alpha=0.75, linewidths=0, **series(number))
        axes.set(xlabel="t-SNE 1", ylabel="t-SNE 2", xticks=[], yticks=[])
        _add_legend(figure, [str(name) for name, _ in groups])
    return figure
