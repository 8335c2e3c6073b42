"""Tables as a paper takes them."""

import re
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from skytally.report.cells import cell
from skytally.report.headings import DECIMALS, HEADINGS

FILE = "tables.tex"
_SPELLED = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": "$<$", ">": "$>$", "|": "$|$", "[": "{[}", "*": "{*}", "²": "$^2$"},
    **{"δ": r"$\delta$", "Δ": r"$\Delta$", "ρ": r"$\rho$"},
}


def write_latex(tables: Mapping[str, pd.DataFrame], folder: Path) -> None:
    """A `tabular` for each, rounded as in the report, and without its empty columns."""
    parts = ["% These need \\usepackage{booktabs}."]
    for name, table in tables.items():
        table = table.dropna(axis=1, how="all")
        aligned = "".join("r" if kind.kind in "iuf" else "l" for kind in table.dtypes)
        columns = [[_shown(value, key) for value in values] for key, values in table.items()]
        heading = [_text(HEADINGS.get(key, key.replace("_", " "))) for key in table]
        first, *rows = (" & ".join(row) + r" \\" for row in [heading, *zip(*columns, strict=True)])
        parts += [f"\n% {name}", rf"\begin{{tabular}}{{{aligned}}}", r"\toprule", first]
        parts += [r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"]
    (folder / FILE).write_text("\n".join(parts) + "\n", "utf-8")


def _shown(value: object, key: str) -> str:
    if isinstance(value, str):
        return _text(value)
    return re.sub("^-", "$-$", cell(value, DECIMALS.get(key)))


def _text(text: str) -> str:
    return "".join(_SPELLED.get(sign, sign) for sign in " ".join(text.split()))
