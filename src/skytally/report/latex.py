"""Tables as a paper takes them."""

import re
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from skytally.report.headings import DECIMALS, HEADINGS
from skytally.report.page import format_cell

_FITTED = r"\noindent\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
_ESCAPES = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": "$<$", ">": "$>$", "|": "$|$", "[": "{[}", "*": "{*}", "²": "$^2$"},
    **{"δ": r"$\delta$", "Δ": r"$\Delta$", "ρ": r"$\rho$"},
}


def write_latex(tables: Mapping[str, pd.DataFrame], folder: Path) -> None:
    """A `tabular` for each, rounded as in the report, without its empty columns, and shrunk
    if it is wider than the line."""
    parts = ["% These need \\usepackage{booktabs,graphicx}."]
    for name, table in tables.items():
        table = table.dropna(axis=1, how="all")
        aligned = "".join("r" if kind.kind in "iuf" else "l" for kind in table.dtypes)
        columns = [_column(values, key) for key, values in table.items()]
        heading = [_text(HEADINGS.get(key, key.replace("_", " "))) for key in table]
        first, *rows = (" & ".join(row) + r" \\" for row in [heading, *zip(*columns, strict=True)])
        parts += [f"\n% {name}", _FITTED, rf"\begin{{tabular}}{{{aligned}}}", r"\toprule", first]
        parts += [r"\midrule", *rows, r"\bottomrule", r"\end{tabular}}"]
    (folder / "tables.tex").write_text("\n".join(parts) + "\n", "utf-8")


def _column(values: pd.Series, key: str) -> list[str]:
    is_share = values.dtype.kind == "f" and values.dropna().between(0, 1).all()
    decimals = DECIMALS.get(key, 3 if is_share else None)
    return [
        _text(value)
        if isinstance(value, str)
        else re.sub("^-", "$-$", format_cell(value, decimals))
        for value in values
    ]


def _text(text: str) -> str:
    return "".join(_ESCAPES.get(sign, sign) for sign in " ".join(text.split()))
