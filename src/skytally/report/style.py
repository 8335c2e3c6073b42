"""One style for every chart, fit for print and for colour-blind readers."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from skytally.report.page import data_uri

# Okabe and Ito's palette.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
PAGE_IN = 7.1
"""The width of a journal's page, at which text keeps its size."""
MARKERS = "os^Dv<>PX"
GUIDE: dict[str, Any] = {"color": "#7a8494", "linewidth": 0.8, "zorder": 1}

_ROW_IN = 0.19
_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "lines.markersize": 4.5,
    "text.parse_math": False,
}


@contextmanager
def chart(width_in: float, height_in: float) -> Iterator[Figure]:
    """Yield a figure to draw on. Names drawn in it stay plain text."""
    with matplotlib.rc_context(_STYLE):
        yield Figure((width_in, height_in), layout="constrained")


def series(number: int) -> dict[str, Any]:
    """The colour and marker of the nth model."""
    return {"color": COLOURS[number % len(COLOURS)], "marker": MARKERS[number % len(MARKERS)]}


def save_figures(figures: Mapping[str, Figure], folder: Path) -> dict[str, str]:
    """Write each as PDF and PNG, and give the `src` that embeds it in a page."""
    folder.mkdir(exist_ok=True)
    sources = {}
    for name, figure in figures.items():
        figure.savefig(folder / f"{name}.png", dpi=200)
        figure.set_layout_engine(None)  # laid out once is enough
        with matplotlib.rc_context({"pdf.fonttype": 42}):  # journals refuse Type 3 fonts
            figure.savefig(folder / f"{name}.pdf")
        sources[name] = data_uri((folder / f"{name}.png").read_bytes(), "image/png")
    return sources


def fitted_legend(
    figure: Figure, names: Collection[str], *entries: Any, above: bool = False
) -> None:
    """In as many columns as fit the page. The figure grows by each further row."""
    columns = min(len(names), max(84 // (max(map(len, names)) + 7), 1))
    place: Any = "outside upper center" if above else "outside lower center"
    figure.legend(*entries, loc=place, ncols=columns)
    figure.set_figheight(figure.get_figheight() + _ROW_IN * ((len(names) - 1) // columns))


def panel_title(name: str, panels: int) -> str:
    """Broken into lines that fit one of so many panels in a row."""
    return "\n".join(
        re.findall(rf".{{1,{72 // panels}}}(?:$|(?<=[-_ /]))|.{{{72 // panels}}}", name)
    )
