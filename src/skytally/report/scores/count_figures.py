"""Charts of counting error. Tables of zones have the columns of `CountEvaluation.zones`."""

from __future__ import annotations

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from skytally.report.style import GUIDE, PAGE_IN, chart, fitted_legend, series

MOST_NAMED_ZONES = 40


def zone_figures(zones: pd.DataFrame) -> dict[str, Figure]:
    figures = {"counts": _counts_and_density(zones)}
    if zones["rel_error"].notna().any():
        figures["error_per_zone"] = _per_zone(zones)
    return figures


def _counts_and_density(zones: pd.DataFrame) -> Figure:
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
            _relative_error_axis(axes)
        _legend(figure, zones)
    return figure


def _per_zone(zones: pd.DataFrame) -> Figure:
    """The zones in order of their reference; past `MOST_NAMED_ZONES`, against it."""
    zones = zones[zones["rel_error"].notna()].sort_values("reference", kind="stable")
    names = zones["zone"].astype(str).str[:28]
    if "scene" in zones and zones.duplicated(["model", "zone"]).any():
        names += " in " + zones["scene"].astype(str).str[:20]
    places, labels = (names + zones["reference"].map(" ({:g})".format)).factorize()
    named = len(labels) <= MOST_NAMED_ZONES
    models = zones.sort_index()["model"].unique()
    with chart(PAGE_IN, 4) as figure:
        axes = figure.subplots()
        for number, model in enumerate(models):
            rows = (zones["model"] == model).to_numpy()
            offset = (number - (len(models) - 1) / 2) * 0.6 / len(models)
            x = places[rows] + offset if named else zones["reference"][rows]
            look = series(number)
            if not named:  # hollow, so that no model hides another
                look.update(mfc="none", mew=0.8)
            axes.plot(x, zones["rel_error"][rows], ls="", label=f" {model}", **look)
        if named:
            axes.set_xticks(range(len(labels)), labels, rotation=45, ha="right", fontsize=8)
            axes.set(xlabel="Zone (reference count)", xlim=(-0.5, len(labels) - 0.5))
            for place in np.arange(1, len(labels), 2):
                axes.axvspan(place - 0.5, place + 0.5, color="#f2f4f8", zorder=0, linewidth=0)
        else:
            axes.set(xlabel="Reference (vehicles)", xscale="log")
        _relative_error_axis(axes)
        _legend(figure, zones)
    return figure


def _relative_error_axis(axes: Axes) -> None:
    axes.axhline(0, **GUIDE)
    axes.set_ylabel("Relative count error δ")
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _legend(figure: Figure, zones: pd.DataFrame) -> None:
    if zones["model"].nunique() > 1:
        fitted_legend(figure, zones["model"].unique())
