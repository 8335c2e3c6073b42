"""Reading the features of a vector file as vehicles."""

from __future__ import annotations

import warnings

import geopandas as gpd
import numpy as np
import shapely
from numpy.typing import NDArray

from skytally.boxes import Detections
from skytally.errors import DataWarning, InputError
from skytally.files.tables import column_key, parse_numbers
from skytally.files.vectors import ensure_crs, read_vector
from skytally.options import PathLike

CLASS_FIELDS = ("class", "class_name", "classname", "category", "label", "classvalue")
_UNDEFINED_CRS = ("undefined", "unknown")


def read_detections(path: PathLike) -> Detections:
    """Read boxes, outlines or points, as `from_geodataframe` takes them."""
    frame = read_vector(path)
    if frame.crs is not None and frame.crs.is_geographic:
        frame = ensure_crs(frame, str(path))
    return from_geodataframe(frame, str(path))


def from_geodataframe(frame: gpd.GeoDataFrame, name: str = "The GeoDataFrame") -> Detections:
    """Features as boxes. An outline becomes its smallest rectangle, and a point a box of no size.

    `class` and `score` are used where present; the other fields become columns. With no CRS,
    the coordinates are pixels.
    """
    if (shapeless := frame.geometry.isna() | frame.geometry.is_empty).any():
        message = f"{name} has features with no shape, which are left out: {shapeless.sum():,}."
        warnings.warn(message, DataWarning, stacklevel=2)
    frame = frame[~shapeless]
    fields = frame.drop(columns=frame.geometry.name).rename(columns=column_key)
    fields = fields.loc[:, ~fields.columns.duplicated()]
    score = np.ones(len(frame))
    if key := next((key for key in ("score", "confidence", "conf") if key in fields), None):
        given = fields.pop(key)
        blank = given.astype("string").fillna("").str.strip() == ""
        score = parse_numbers(given).mask(blank, 1).to_numpy()
        if np.isnan(score).any():
            raise InputError(
                f"{name} has the {key} {given[np.isnan(score)].iloc[0]!r}. Give a number."
            )
        if key == "confidence" and 1 < score.max(initial=0) <= 100:  # a percentage, as ArcGIS gives
            score = np.where(blank, 1, score / 100)
        if ((score < 0) | (score > 1)).any():
            raise InputError(f"{name} has a {key} of {score.max():g}. Scores run from 0 to 1.")
    ids, classes = np.zeros(len(frame), int), ["vehicle"]
    for key in CLASS_FIELDS:
        if key in fields and len(frame):
            names = fields.pop(key).astype("string").str.strip().replace("", None)
            ids, classes = names.fillna("vehicle").factorize(sort=True)
            break
    undefined = frame.crs is None or frame.crs.name.lower().startswith(_UNDEFINED_CRS)
    crs = None if undefined else frame.crs.to_string()
    geographic = not undefined and frame.crs.is_geographic
    corners = _find_corners(frame.geometry.to_numpy(), geographic)
    columns = {key: values.to_numpy() for key, values in fields.items()}
    return Detections.from_corners(corners, score, ids, list(classes), crs).with_columns(**columns)


def _find_corners(shapes: NDArray[np.object_], geographic: bool) -> NDArray[np.float64]:
    shapes = shapes.copy()
    odd = ~np.isin(shapely.get_num_coordinates(shapes), (1, 5)) | (
        shapely.get_dimensions(shapes) == 1
    )
    if odd.any():
        # A degree of longitude is shorter than one of latitude, which would skew the rectangles.
        latitude = shapely.get_coordinates(shapes[odd][0])[0, 1] if geographic else 0
        scale = np.array([np.cos(np.radians(latitude)), 1])
        level = shapely.transform(shapes[odd], lambda xy: xy * scale)
        shapes[odd] = shapely.transform(shapely.oriented_envelope(level), lambda xy: xy / scale)
    counts = shapely.get_num_coordinates(shapes)
    picks = np.minimum(np.arange(4), counts[:, None] - 1)
    picks[counts == 2] = 0, 1, 1, 0
    return shapely.get_coordinates(shapes)[(np.cumsum(counts) - counts)[:, None] + picks]
