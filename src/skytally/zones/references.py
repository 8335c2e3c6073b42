"""A zone's own count of its vehicles, which was made on one scene."""

import pandas as pd

from skytally.files.suffixes import PICTURE_SUFFIXES, RASTER_SUFFIXES
from skytally.files.tables import as_text, column_key
from skytally.imagery.dates import agree, parse_date

_ENDINGS = (*RASTER_SUFFIXES, *PICTURE_SUFFIXES)


def own_view(zone_file: pd.DataFrame, scene: pd.Series, date: pd.Series) -> pd.Series:
    """Which rows are of the scene that their reference was counted on, as the zone file's
    `scene` or `date` says. A `date` that fits no row means something else.
    """
    columns = {column_key(name): v for name, v in zone_file.items()}
    fitting = pd.Series(True, zone_file.index)
    if "scene" in columns:
        named = as_text(columns["scene"])
        fits = named.map(_stem) == as_text(scene).map(_stem)
        fitting &= fits | (named == "") | as_text(scene).str.startswith("mosaic")
    if "date" in columns:
        named = as_text(columns["date"]).map(lambda text: parse_date(text[:10]) or "")
        fits = pd.Series(map(agree, named, as_text(date)), named.index, bool)
        fitting &= fits | (named == "") if fits.any() else True
    return fitting


def _stem(name: str) -> str:
    stem, dot, ending = name.lower().rpartition(".")
    return stem if dot + ending in _ENDINGS else name.lower()


def own_view_in_table(table: pd.DataFrame) -> pd.Series:
    """`own_view` for the rows of `count`'s table, where those columns have `zone_` in front."""
    table = table.rename(columns=column_key)
    zone_file = table.filter(["zone_scene", "zone_date"]).rename(columns=lambda name: name[5:])
    seen = table.reindex(columns=["scene", "date"])
    return own_view(zone_file, seen["scene"], seen["date"])
