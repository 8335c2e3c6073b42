"""Offline HTML pages. Templates extend `base.html`, and all text in them is escaped."""

from __future__ import annotations

import base64
import io
from functools import cache
from typing import TYPE_CHECKING, Any

import jinja2

from skytally.report.cells import format_cell

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def render(template: str, **context: Any) -> str:
    return _environment().get_template(template).render(**context)


def data_uri(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def figure_uri(figure: Figure) -> str:
    """A matplotlib figure as the `src` of an image."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130)
    return data_uri(buffer.getvalue(), "image/png")


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("skytally.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["cell"] = format_cell
    return environment
