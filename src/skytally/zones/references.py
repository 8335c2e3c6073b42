"""A zone's own count of its vehicles, which was made on one scene."""

from functools import cache

import numpy as np
import pandas as pd

from skytally.files.inputs import SCENE_SUFFIXES
from skytally.files.tables import as_text, column_key
from skytally.imagery.dates import date_in_name, dates_agree, parse_date

NONE_FITS = (
    "No scene here is the one that the zone file's `scene` or `date` gives for its references. "
    "Count that scene, or rename the column if it means something else."
)


def own_view(zone_file: pd.DataFrame, scene: pd.Series, date: pd.Series) -> pd.Series:
    """Which rows are of the scene that their reference was counted on, as the zone file's
    `scene` or `date` says. Beside a `scene`, a `date` that fits no row means something else.
    """
    columns = {column_key(name): values for name, values in zone_file.items()}
    fitting, taken = pd.Series(True, zone_file.index), as_text(date)
    if "scene" in columns:
        fitting &= np.array(
            list(map(cache(_is_scene), as_text(columns["scene"]), as_text(scene), taken)), bool
        )
    if "date" in columns:
        named = as_text(columns["date"]).map(cache(parse_date))
        fits = pd.Series(map(_may_agree, named, taken), named.index, bool)
        fitting &= fits if fits.any() or "scene" not in columns else True
    return fitting


def _is_scene(named: str, scene: str, date: str) -> bool:
    if scene.startswith("mosaic") and not named.lower().startswith("mosaic"):  # one of its tiles
        return _may_agree(date_in_name(named), date)
    return not named or f"/{_stem(named)}".endswith(f"/{_stem(scene)}")


def _may_agree(first: object, second: str) -> bool:
    return not (isinstance(first, str) and second) or dates_agree(first, second)


def _stem(name: str) -> str:
    stem, dot, ending = name.lower().rpartition(".")
    return stem if dot + ending in SCENE_SUFFIXES else name.lower()


def own_view_in_table(table: pd.DataFrame) -> pd.Series:
    """`own_view` for the rows of `count`'s table, where those columns have `zone_` in front."""
    table = table.rename(columns=column_key)
    zone_file = table.filter(["zone_scene", "zone_date"]).rename(columns=lambda name: name[5:])
    seen = table.reindex(columns=["scene", "date"])
    return own_view(zone_file, seen["scene"], seen["date"])
