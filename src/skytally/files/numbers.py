"""Numbers as people type them."""

import pandas as pd

from skytally.errors import InputError

_SPACERS = "[ '’]"
_GROUPED = {mark: rf"[+-]?[1-9]\d{{0,2}}(?:\{mark}\d{{3}})+" for mark in ".,"}


def numbers(values: pd.Series, *, whole: bool = False) -> pd.Series:
    """Text as floats, with either decimal mark and grouped digits; NaN where it is no number.

    The column's other values settle what `1,234` means; so does `whole`, which says that it holds
    no fractions. If nothing does, that is an error.
    """
    if values.dtype.kind in "iuf":
        return values.astype(float)
    text = values.astype("string").fillna("")
    if text.str.fullmatch("[0-9]{1,15}").all():
        return text.astype(float)
    text = text.str.normalize("NFKC").str.strip().str.replace("−", "-")
    spaced = text.str.fullmatch(rf"[+-]?\d{{1,3}}(?:{_SPACERS}\d{{3}})+(?:[.,]\d*)?")
    text = text.where(~spaced, text.str.replace(_SPACERS, "", regex=True))
    decimal = _decimal_mark(text[text.str.fullmatch(r"[+-]?[\d.,]+")], values, whole)
    group = "," if decimal == "." else "."
    grouped = text.str.fullmatch(rf"{_GROUPED[group]}(?:\{decimal}\d*)?")
    text = text.where(~grouped, text.str.replace(group, "")).str.replace(",", ".")
    parsed = pd.to_numeric(text, errors="coerce").astype(float)
    return parsed.where(parsed.abs() != float("inf"))


def _decimal_mark(text: pd.Series, source: pd.Series, whole: bool) -> str:
    doubtful = text.str.fullmatch(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
    for mark, other in (".,", ",."):
        sure = text[~doubtful]
        if sure.str.fullmatch(_GROUPED[other]).any():
            return mark
        if (sure.str.contains(rf"\{mark}\d*$") & ~sure.str.fullmatch(_GROUPED[mark])).any():
            return mark
    if not doubtful.any():
        return "."
    value = text[doubtful].iloc[0]
    if whole and not text.str.fullmatch(r".*[.,]000").all():
        return "," if "." in value else "."
    if "." in value and not whole and source.attrs.get("separator") != ";":
        return "."
    raise InputError(
        f"{source.attrs.get('path', 'The table')}, row {text[doubtful].index[0]}: {source.name} "
        f"{value!r} could be a decimal or thousands. Save it without digit grouping."
    )
