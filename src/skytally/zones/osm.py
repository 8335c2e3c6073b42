"""What OpenStreetMap's tags say about a car park."""

from __future__ import annotations

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from skytally.files.tables import as_text, column_key

_GARAGES = {"garage", "garages", "garage_boxes", "carport", "carports"}
_ROOFED = {
    "parking": {"underground", "multi_storey", "level", "sheds", *_GARAGES},
    "building": {"parking", *_GARAGES},
    "covered": {"yes", "true"},
    "location": {"underground"},
}
_OPEN_AIR = {"surface", "rooftop"}


def with_tags(columns: pd.DataFrame) -> pd.DataFrame:
    """Lift the tags that matter out of Overpass's `tags` object or ogr2ogr's `other_tags`."""
    keys = {column_key(name): name for name in columns}
    for bundle in {"tags", "other_tags"} & keys.keys():
        text = columns[keys[bundle]].map(str, na_action="ignore").astype("string")
        for tag in sorted({*_ROOFED, "name", "capacity", "width"} - keys.keys()):
            values = text.str.extract(rf"""["']{tag}["']\s*(?:=>|:)\s*(["'])(.*?)\1""")[1]
            if values.notna().any():
                columns = columns.assign(**{tag: values})
    return columns


def covered(columns: pd.DataFrame) -> NDArray[np.bool_]:
    """Which lots are under a roof or under the ground."""
    tags = {
        column_key(name): as_text(values).map(column_key)
        for name, values in columns.items()
        if column_key(name) in _ROOFED
    }
    roofed = {tag: values.isin(_ROOFED[tag]).to_numpy() for tag, values in tags.items()}
    if "building" in roofed and "parking" in tags:
        roofed["building"] = roofed["building"] & ~tags["parking"].isin(_OPEN_AIR).to_numpy()
    return np.logical_or.reduce([np.zeros(len(columns), bool), *roofed.values()])
