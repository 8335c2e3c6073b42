"""Vector files with one feature per vehicle."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from skytally.boxes import Detections
from skytally.errors import InputError, OutputError
from skytally.files.layers import driver_for, write_features
from skytally.files.output import PathLike

if TYPE_CHECKING:
    import geopandas as gpd

CLASS_FIELDS = ("class", "class_name", "category", "label")
_UNDEFINED_CRS = ("undefined", "unknown")
_SCOPE_KEY = "skytally"


class Scope(NamedTuple):
    """Where vehicles were looked for, so that finding none can be told from not looking.

    Attributes:
        zones: If only those in zones were kept, a digest of each zone and its assignment rule.
        conf: If boxes of lower scores were kept too, the least score that counts.
    """

    scenes: Sequence[str]
    zones: Sequence[str] | None = None
    conf: float | None = None


def read_scope(path: PathLike) -> Scope | None:
    """The scope that a GeoPackage was saved with; None for any other file."""
    if Path(path).suffix.lower() != ".gpkg":
        return None
    import pyogrio

    try:
        text = (pyogrio.read_info(path)["layer_metadata"] or {}).get(_SCOPE_KEY)
    except pyogrio.errors.DataSourceError:  # reading its vehicles will say why
        return None
    return Scope(*map(json.loads(text).get, Scope._fields)) if text else None


def _fields(found: Detections) -> dict[str, NDArray[Any]]:
    first = {name: found.columns[name] for name in ("scene",) if name in found.columns}
    return {**first, "class": found.class_name, "score": found.score.round(4), **found.columns}


def to_geodataframe(found: Detections) -> gpd.GeoDataFrame:
    import geopandas as gpd

    return gpd.GeoDataFrame(_fields(found), geometry=found.polygons(), crs=found.crs)


def write_detections(found: Detections, path: PathLike, scope: Scope | None = None) -> None:
    """Write in the format that the extension names. GeoJSON is in longitude and latitude."""
    driver = driver_for(path)
    if driver == "Parquet":
        to_geodataframe(found).to_parquet(path)
        return
    if driver == "GeoJSON":
        if found.crs is None:
            raise OutputError(
                f"{Path(path).name}: GeoJSON needs a place on the map, and these boxes are in "
                "pixels. Write a .gpkg instead."
            )
        found = found.to_crs("EPSG:4326")
    notes = {_SCOPE_KEY: json.dumps(scope._asdict())} if scope else None
    write_features(path, found.polygons(), _fields(found), found.crs, "Polygon", notes)


def as_detections(source: Any) -> Detections:
    """From a vector file, a result of `detect` or `count`, a GeoDataFrame or `Detections`."""
    if isinstance(source, str | os.PathLike):
        return read_detections(source)
    source = source.vehicles if hasattr(type(source), "totals") else source
    source = getattr(source, "detections", source)
    if not isinstance(source, Detections) and not hasattr(source, "geometry"):
        kind = type(source).__name__
        raise InputError(f"Vehicles cannot be of the type {kind}. Give a file or a GeoDataFrame.")
    return source if isinstance(source, Detections) else from_geodataframe(source)


def read_detections(path: PathLike) -> Detections:
    """Read boxes, outlines or points, as `from_geodataframe` takes them."""
    from skytally.files.vectors import placed, read_vector

    frame = read_vector(path)
    if frame.crs is not None and frame.crs.is_geographic:
        frame = placed(frame, str(path))
    return from_geodataframe(frame, str(path))


def from_geodataframe(frame: gpd.GeoDataFrame, name: str = "The GeoDataFrame") -> Detections:
    """Features as boxes. An outline becomes its smallest rectangle, and a point a box of no size.

    `class` and `score` are used where present; the other fields become columns. With no CRS,
    the coordinates are pixels.
    """
    from skytally.files.numbers import numbers
    from skytally.files.tables import column_key

    frame = frame[~(frame.geometry.isna() | frame.geometry.is_empty)]
    fields = frame.drop(columns=frame.geometry.name).rename(columns=column_key)
    fields = fields.loc[:, ~fields.columns.duplicated()]
    score = np.ones(len(frame))
    if key := next((key for key in ("score", "confidence", "conf") if key in fields), None):
        given = fields.pop(key)
        blank = given.astype("string").fillna("").str.strip() == ""
        score = numbers(given).mask(blank, 1).to_numpy()
        if np.isnan(score).any():
            raise InputError(
                f"{name} has the {key} {given[np.isnan(score)].iloc[0]!r}. Give a number."
            )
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
    corners = _corners(frame.geometry.to_numpy(), geographic)
    columns = {key: values.to_numpy() for key, values in fields.items()}
    return Detections.from_corners(corners, score, ids, list(classes), crs).with_columns(**columns)


def _corners(shapes: NDArray[np.object_], geographic: bool) -> NDArray[np.float64]:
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


def least_counted(source: Any) -> float:
    """The least score that counts among saved vehicles: 0, unless their file says otherwise."""
    scope = read_scope(source) if isinstance(source, str | os.PathLike) else None
    return (scope and scope.conf) or 0.0
