"""Writing the page of an evaluation, with its figures in a folder beside it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from matplotlib.figure import Figure

from skytally.report.headings import DECIMALS, HEADINGS
from skytally.report.page import render
from skytally.report.style import save_figures

if TYPE_CHECKING:
    from skytally.report.scores.overlays import MarkedImage

_FIGURE_FOLDER = "report_figures"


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
        from skytally.report.scores.overlays import save_overlays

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
