"""The pages and charts of `evaluate` and `compare`. Tables of zones are those of `score_table`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from skytally.evaluation.box_metrics import Breakdown
from skytally.evaluation.matching import RECALLS
from skytally.report.headings import DECIMALS, HEADINGS
from skytally.report.page import render
from skytally.report.style import (
    GUIDE,
    PAGE_IN,
    chart,
    fitted_legend,
    panel_title,
    save_figures,
    series,
)

if TYPE_CHECKING:
    from skytally.evaluation.comparison import ComparisonTables
    from skytally.report.overlays import MarkedImage


_FIGURE_FOLDER = "report_figures"
_MOST_NAMED_ZONES = 40
_FILLS = ("#ffffff", "#e4e8ee", "#56b4e9", "#d55e00", "#009e73", "#cc79a7", "#f0c040")
_PANELS_PER_ROW = 3
_TIGHT = {"fontsize": 7.5, "handlelength": 1, "handletextpad": 0.4, "columnspacing": 1}
_TITLES = {
    "rel_error": "Relative count error δ",
    "mean_abs_rel_error": "Mean absolute relative error",
    "mean_abs_count_error": "Mean absolute count error (vehicles)",
    "global_rel_error": "Global relative error",
    "f1": "F1",
    "map50": "mAP at IoU 0.50",
    "map": "AP by centre distance",
}
_WORST_SHOWN = 0.8
"""Low thresholds overcount many times over, which would flatten the part that matters."""


def write_page(
    folder: Path,
    template: str,
    result: object,
    figures: Mapping[str, Figure],
    images: Iterable[MarkedImage] = (),
    overlays: int = 0,
) -> None:
    """Write `report.html`, which holds its pictures too, so that it can be passed on alone."""
    sources, views = save_figures(figures, folder / _FIGURE_FOLDER), []
    if overlays:
        from skytally.report.overlays import save_overlays

        views = save_overlays(images, folder / _FIGURE_FOLDER, overlays)
    page = render(
        template,
        result=result,
        figures=sources,
        overlays=views,
        headings=HEADINGS,
        decimals=DECIMALS,
    )
    (folder / "report.html").write_text(page, "utf-8")


def draw_zone_charts(zones: pd.DataFrame) -> dict[str, Figure]:
    figures = {"counts": _draw_counts(zones)}
    if zones["rel_error"].notna().any():
        figures["error_per_zone"] = _draw_error_per_zone(zones)
    return figures


def _draw_counts(zones: pd.DataFrame) -> Figure:
    dense = "area_m2" in zones and (zones["rel_error"] / zones["area_m2"]).notna().any()
    with chart(PAGE_IN, 3.4) as figure:
        counts, *others = figure.subplots(1, 1 + dense, squeeze=False)[0]
        counts.axline((0, 0), slope=1, **GUIDE)
        counts.set(xlabel="Reference (vehicles)", ylabel="Count (vehicles)", box_aspect=1)
        for number, (model, rows) in enumerate(zones.groupby("model", sort=False)):
            style = {"linestyle": "", "alpha": 0.8, **series(number)}
            counts.plot(rows["reference"], rows["count"], label=f" {model}", **style)
            for axes in others:
                axes.plot(rows["reference"] / rows["area_m2"] * 1e4, rows["rel_error"], **style)
        top = max(counts.get_xlim()[1], counts.get_ylim()[1])
        counts.set(xlim=(0, top), ylim=(0, top))
        for axes in others:
            axes.set_xlabel("Reference density (vehicles per hectare)")
            _label_y_axis(axes, "rel_error")
        _add_legend(figure, zones)
    return figure


def _draw_error_per_zone(zones: pd.DataFrame) -> Figure:
    """The zones in order of their reference; past `_MOST_NAMED_ZONES`, against it."""
    zones = zones[zones["rel_error"].notna()].sort_values("reference", kind="stable")
    names = zones["zone"].astype(str).str[:28]
    if "scene" in zones and zones.duplicated(["model", "zone"]).any():
        names += " in " + zones["scene"].astype(str).str[:20]
    places, labels = (names + zones["reference"].map(" ({:g})".format)).factorize()
    named = len(labels) <= _MOST_NAMED_ZONES
    models = zones.sort_index()["model"].unique()
    with chart(PAGE_IN, 4) as figure:
        axes = figure.subplots()
        for number, model in enumerate(models):
            rows = (zones["model"] == model).to_numpy()
            offset = (number - (len(models) - 1) / 2) * 0.6 / len(models)
            x = places[rows] + offset if named else zones["reference"][rows]
            style = series(number)
            if not named:  # hollow, so that no model hides another
                style.update(mfc="none", mew=0.8)
            axes.plot(x, zones["rel_error"][rows], ls="", label=f" {model}", **style)
        if named:
            axes.set_xticks(range(len(labels)), labels, rotation=45, ha="right", fontsize=8)
            axes.set(xlabel="Zone (reference count)", xlim=(-0.5, len(labels) - 0.5))
            for place in np.arange(1, len(labels), 2):
                axes.axvspan(place - 0.5, place + 0.5, color="#f2f4f8", zorder=0, linewidth=0)
        else:
            axes.set(xlabel="Reference (vehicles)", xscale="log")
        _label_y_axis(axes, "rel_error")
        _add_legend(figure, zones)
    return figure


def _add_legend(figure: Figure, zones: pd.DataFrame) -> None:
    if zones["model"].nunique() > 1:
        fitted_legend(figure, zones["model"].unique())


def draw_breakdown(breakdowns: Mapping[str, Breakdown]) -> Figure:
    """A panel for each title. A band's area is the AP that its kind of error costs."""
    columns = min(len(breakdowns), _PANELS_PER_ROW)
    rows = math.ceil(len(breakdowns) / columns)
    with chart(PAGE_IN / _PANELS_PER_ROW * max(columns, 1.4), 3 * rows) as figure:
        for number, (title, breakdown) in enumerate(breakdowns.items(), 1):
            axes = figure.add_subplot(rows, columns, number)
            floors = [np.zeros(len(RECALLS)), *breakdown.precision]
            for step, (stage, ap) in enumerate(breakdown.ap.items()):
                label = f"{stage} {ap:.3f}"
                band = RECALLS, floors[step], floors[step + 1]
                axes.fill_between(*band, fc=_FILLS[step], ec="#1c2430", lw=0.5, label=label)
            axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="Recall", ylabel="Precision")
            axes.set_title(panel_title(title, _PANELS_PER_ROW))
            axes.legend(loc="upper center", bbox_to_anchor=(0.47, -0.26), ncols=2, **_TIGHT)
    return figure


def draw_comparison_charts(result: ComparisonTables) -> dict[str, Figure]:
    figures = draw_zone_charts(result.zone_errors) | {"confidence": _draw_confidence(result)}
    if result.correlation and result.correlation.models > 1:
        figures["map_against_error"] = _draw_map_against_error(result)
    if len(result.tiling):
        figures["tiling"] = _draw_tiling(result)
    if panels := {name: s.breakdown for name, s in result.box_scores.items() if s.breakdown}:
        figures["breakdown"] = draw_breakdown(panels)
    return figures


def _error_keys(table: pd.DataFrame) -> list[str]:
    relative = ["mean_abs_rel_error", "global_rel_error"]
    return relative if table[relative[0]].notna().any() else ["mean_abs_count_error"]


def _label_y_axis(axes: Axes, key: str) -> None:
    axes.set_ylabel(_TITLES[key])
    if "rel" in key:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    if key in ("rel_error", "global_rel_error"):
        axes.axhline(0, **GUIDE)


def _draw_confidence(result: ComparisonTables) -> Figure:
    table = result.confidence
    keys = _error_keys(table) + ["f1"] * ("f1" in table)
    with chart(min(2.6 * len(keys) + 0.7, PAGE_IN), 2.8) as figure:
        for axes, key in zip(figure.subplots(1, len(keys), squeeze=False)[0], keys, strict=True):
            for number, (name, run) in enumerate(result.runs.items()):
                rows = table[table["model"] == name]
                own = (rows["conf"] == run.conf).tolist()
                label = f" {name}" if key == keys[0] else None
                axes.plot(
                    rows["conf"], rows[key], markevery=own, lw=1.2, label=label, **series(number)
                )
            axes.set(xlabel="Confidence threshold", xlim=(0, 0.9))
            _label_y_axis(axes, key)
            if "rel" in key and table[keys[0]].min() < _WORST_SHOWN / 2:
                top = max(_WORST_SHOWN, 1.1 * result.models[key].abs().max())
                axes.set_ylim(-min(top, 1) if key == "global_rel_error" else 0, top)
        fitted_legend(figure, result.runs)
    return figure


def _draw_map_against_error(result: ComparisonTables) -> Figure:
    models, x, y = result.models.set_index("model"), result.map_key, "mean_abs_count_error"
    with chart(6, 3.6) as figure:
        axes = figure.subplots()
        for number, name in enumerate(result.runs):
            point = models.loc[name, x], models.loc[name, y]
            axes.plot(*point, ls="", ms=7, label=f" {name}", zorder=3, **series(number))
        pairs = result.pairs
        axes.plot(pairs[x], pairs[y], "o", mfc="none", color=GUIDE["color"], label=" fused pairs")
        axes.set(xlabel=_TITLES[x], ylabel=_TITLES[y])
        axes.set_ylim(0, axes.get_ylim()[1] * 1.05)
        figure.legend(loc="outside right upper")
    return figure


def _draw_tiling(result: ComparisonTables) -> Figure:
    table = result.tiling
    keys = _error_keys(table)[:1] + ["f1"] * ("f1" in table)
    settings = table["tile_px"].astype(str) + " px\n" + table["overlap"].map("{:g}".format)
    places, labels = settings.factorize()
    with chart(PAGE_IN, 3) as figure:
        for axes, key in zip(figure.subplots(1, len(keys), squeeze=False)[0], keys, strict=True):
            for number, name in enumerate(result.runs):
                rows = (table["model"] == name).to_numpy()
                label = f" {name}" if key == keys[0] and rows.any() else None
                axes.plot(places[rows], table[key][rows], ls="", label=label, **series(number))
            axes.set_xticks(range(len(labels)), labels, fontsize=7.5)
            axes.set(xlabel="Tile size and overlap", xlim=(-0.5, len(labels) - 0.5))
            axes.set_ylim(0, axes.get_ylim()[1] * 1.1)
            _label_y_axis(axes, key)
        fitted_legend(figure, result.runs)
    return figure
