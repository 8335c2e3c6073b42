"""The plot of the error breakdown."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from skytally.evaluation.box_metrics import Breakdown
from skytally.evaluation.verdicts import RECALLS
from skytally.report.style import PAGE_IN, chart, panel_title

_FILLS = ("#ffffff", "#e4e8ee", "#56b4e9", "#d55e00", "#009e73", "#cc79a7", "#f0c040")
_PANELS_PER_ROW = 3
_TIGHT = {"fontsize": 7.5, "handlelength": 1, "handletextpad": 0.4, "columnspacing": 1}


def breakdown_figure(breakdowns: Mapping[str, Breakdown]) -> Figure:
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
