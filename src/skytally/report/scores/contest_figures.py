"""The charts of a comparison."""

from __future__ import annotations

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from skytally.evaluation.contest import Contest
from skytally.report.scores.box_figures import breakdown_figure
from skytally.report.scores.count_figures import zone_figures
from skytally.report.style import GUIDE, PAGE_IN, chart, fitted_legend, series

_TITLES = {
    "mean_abs_rel_error": "Mean absolute relative error",
    "mean_abs_count_error": "Mean absolute count error (vehicles)",
    "global_rel_error": "Global relative error",
    "f1": "F1",
    "map50": "mAP at IoU 0.50",
    "map": "AP by centre distance",
}
_WORST_SHOWN = 0.8
"""Low thresholds overcount many times over, which would flatten the part that matters."""


def contest_figures(contest: Contest, zone_errors: pd.DataFrame) -> dict[str, Figure]:
    figures = zone_figures(zone_errors) | {"confidence": _confidence(contest)}
    if contest.correlation and contest.correlation.models > 1:
        figures["map_against_error"] = _map_against_error(contest)
    if len(contest.tiling):
        figures["tiling"] = _tiling(contest)
    if panels := {name: s.breakdown for name, s in contest.box_scores.items() if s.breakdown}:
        figures["breakdown"] = breakdown_figure(panels)
    return figures


def _error_keys(table: pd.DataFrame) -> list[str]:
    relative = ["mean_abs_rel_error", "global_rel_error"]
    return relative if table[relative[0]].notna().any() else ["mean_abs_count_error"]


def _name_y(axes: Axes, key: str) -> None:
    axes.set_ylabel(_TITLES[key])
    if "rel" in key:
        axes.yaxis.set_major_formatter(PercentFormatter(1))


def _confidence(contest: Contest) -> Figure:
    table = contest.confidence
    keys = _error_keys(table) + ["f1"] * ("f1" in table)
    with chart(min(2.6 * len(keys) + 0.7, PAGE_IN), 2.8) as figure:
        for axes, key in zip(figure.subplots(1, len(keys), squeeze=False)[0], keys, strict=True):
            for number, (name, run) in enumerate(contest.runs.items()):
                rows = table[table["model"] == name]
                own = (rows["conf"] == run.conf).tolist()
                label = f" {name}" if key == keys[0] else None
                axes.plot(
                    rows["conf"], rows[key], markevery=own, lw=1.2, label=label, **series(number)
                )
            axes.set(xlabel="Confidence threshold", xlim=(0, 0.9))
            _name_y(axes, key)
            if "rel" in key and table[keys[0]].min() < _WORST_SHOWN / 2:
                top = max(_WORST_SHOWN, 1.1 * contest.models[key].abs().max())
                axes.set_ylim(-min(top, 1) if key == "global_rel_error" else 0, top)
            if key == "global_rel_error":
                axes.axhline(0, **GUIDE)
        fitted_legend(figure, contest.runs)
    return figure


def _map_against_error(contest: Contest) -> Figure:
    models, x, y = contest.models.set_index("model"), contest.map_key, "mean_abs_count_error"
    with chart(6, 3.6) as figure:
        axes = figure.subplots()
        for number, name in enumerate(contest.runs):
            point = models.loc[name, x], models.loc[name, y]
            axes.plot(*point, ls="", ms=7, label=f" {name}", zorder=3, **series(number))
        pairs = contest.pairs
        axes.plot(pairs[x], pairs[y], "o", mfc="none", color=GUIDE["color"], label=" fused pairs")
        axes.set(xlabel=_TITLES[x], ylabel=_TITLES[y])
        axes.set_ylim(0, axes.get_ylim()[1] * 1.05)
        figure.legend(loc="outside right upper")
    return figure


def _tiling(contest: Contest) -> Figure:
    table = contest.tiling
    keys = _error_keys(table)[:1] + ["f1"] * ("f1" in table)
    settings = table["tile_px"].astype(str) + " px\n" + table["overlap"].map("{:g}".format)
    places, labels = settings.factorize()
    with chart(PAGE_IN, 3) as figure:
        for axes, key in zip(figure.subplots(1, len(keys), squeeze=False)[0], keys, strict=True):
            for number, name in enumerate(contest.runs):
                rows = (table["model"] == name).to_numpy()
                label = f" {name}" if key == keys[0] and rows.any() else None
                axes.plot(places[rows], table[key][rows], ls="", label=label, **series(number))
            axes.set_xticks(range(len(labels)), labels, fontsize=7.5)
            axes.set(xlabel="Tile size and overlap", xlim=(-0.5, len(labels) - 0.5))
            axes.set_ylim(0, axes.get_ylim()[1] * 1.1)
            _name_y(axes, key)
        fitted_legend(figure, contest.runs)
    return figure
