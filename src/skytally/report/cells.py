"""Values as tables show them."""

import math
from numbers import Integral, Real


def format_cell(value: object, decimals: int | None = None) -> str:
    """A value as a table shows it: empty if missing, and with the digits that matter."""
    if isinstance(value, Real) and not isinstance(value, Integral):
        number = float(value)
        if math.isnan(number):
            return ""
        if decimals is not None:
            return f"{number:.{decimals}f}"
        whole = abs(number) >= 1000 or number.is_integer()
        return f"{number:.0f}" if whole else f"{number:.3g}" if abs(number) < 1 else f"{number:.4g}"
    return "" if value is None or str(value) in {"<NA>", "NaT"} else str(value)
