"""From a zone file or GeoDataFrame to `Zones`."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from skytally.errors import DataWarning, InputError
from skytally.files.tables import as_text, column_key, parse_numbers
from skytally.files.vectors import ensure_crs, read_vector
from skytally.options import PathLike, ZoneOptions
from skytally.zones.capacity import CapacitySource, capacities, joined_capacities
from skytally.zones.zones import Shapes, Zones, repair_shapes, widen_lines

MAX_ZONES = 1_000_000

_Outlines: TypeAlias = PathLike | gpd.GeoDataFrame | gpd.GeoSeries
ZoneSource: TypeAlias = _Outlines | Sequence[_Outlines] | Zones


def read_zones(
    source: ZoneSource,
    *,
    field: str | None = None,
    capacity: CapacitySource | None = None,
    crs: str | None = None,
    layer: str | None = None,
    split: bool = False,
    width_m: float | None = None,
    in_pixels: bool = False,
) -> Zones:
    """Read outlines of car parks, or centre lines of roads.

    Args:
        source: A vector file, a table with WKT, or a GeoDataFrame; or a list of them.
        field: The column that names each zone.
        capacity: A table with the columns `zone` and `capacity`, which overrides the file's own.
        crs: The zones' CRS, where the file lacks one.
        layer: The layer, where the file has several.
        split: Make each part of a MultiPolygon a zone.
        width_m: The width of roads that have no `width` of their own.
        in_pixels: The coordinates are pixels of a plain image.
    """
    if isinstance(source, Zones):
        return source
    label, frame = _joined([_frame(each, layer) for each in _listed(source)], field, crs, in_pixels)
    if not 0 < len(frame) <= MAX_ZONES:
        raise InputError(f"{label} holds {len(frame):,} zones. Give from 1 to {MAX_ZONES:,}.")
    own_crs = None if in_pixels else ensure_crs(frame, label, crs).crs.to_wkt()
    columns = with_tags(pd.DataFrame(frame.drop(columns=frame.geometry.name)))
    keys = {column_key(name): name for name in reversed(columns.columns)}
    shapes = _one_kind(shapely.force_2d(frame.geometry.to_numpy()))
    names, name_column = _names(columns, keys, field, label, shapely.length(shapes) > 0)
    spaces = capacities(columns.pop(keys["capacity"]) if "capacity" in keys else None, names, label)
    length_m = np.full(len(shapes), np.nan)
    if (is_road := (shapely.get_dimensions(shapes) == 1) & (shapely.length(shapes) > 0)).any():
        if own_crs is None:
            raise InputError(f"{label} has lines, which need a scene on the map. Draw polygons.")
        widths = _widths(columns, keys, width_m, is_road, names, label)
        shapes[is_road], length_m[is_road] = widen_lines(shapes[is_road], widths, own_crs)
    if in_pixels and frame.total_bounds[3] < -frame.total_bounds[1]:  # as QGIS lays a plain image
        shapes = shapely.transform(shapes, lambda points: points * [1, -1])
    shapes = repair_shapes(shapes)
    rows = _with_area(shapes, names, label)
    zones = Zones(
        names,
        shapes,
        own_crs,
        spaces,
        covered(columns),
        length_m,
        columns.drop(columns=name_column if column_key(name_column) == "zone" else []),
    )
    zones = _parts(zones, rows, split)
    return zones if capacity is None else joined_capacities(zones, capacity, name_column)


def load_zones(source: ZoneSource | None, options: ZoneOptions, in_pixels: bool) -> Zones | None:
    """`read_zones` with a command's options; None if no zones were given."""
    if source is None:
        if (
            options.capacity is not None
            or options.zone_field
            or options.zones_crs
            or options.layer
            or options.split
        ):
            raise InputError("A setting for zones was given without any. Add --zones FILE.")
        return None
    return read_zones(
        source,
        field=options.zone_field,
        capacity=options.capacity,
        crs=options.zones_crs,
        layer=options.layer,
        split=options.split,
        width_m=options.road_width_m,
        in_pixels=in_pixels,
    )


def _listed(source: _Outlines | Sequence[_Outlines]) -> Sequence[_Outlines]:
    given = source if isinstance(source, list | tuple) and source else [source]
    once = {os.path.realpath(s) if isinstance(s, str | os.PathLike) else id(s): s for s in given}
    return list(once.values())


def _joined(
    parts: list[tuple[str, gpd.GeoDataFrame]], field: str | None, crs: str | None, in_pixels: bool
) -> tuple[str, gpd.GeoDataFrame]:
    """In the CRS of the first. Headings that differ only in spelling are one column. If no column
    names all zones, each keeps the name that it has in its file."""
    if len(parts) == 1:
        return parts[0]
    spelled: dict[str, str] = {}
    frames: list[gpd.GeoDataFrame] = []
    for label, frame in parts:
        if in_pixels:
            frame = frame.set_crs(None, allow_override=True)
        else:
            frame = ensure_crs(frame, label, crs)
            frame = frame.to_crs(frames[0].crs) if frames else frame
        columns = frame.drop(columns=frame.geometry.name)
        columns = columns.rename(columns=lambda name: spelled.setdefault(column_key(name), name))
        frames.append(gpd.GeoDataFrame(columns, geometry=frame.geometry.array))
    label, whole = " + ".join(label for label, _ in parts), pd.concat(frames, ignore_index=True)
    if field is None and _own_names(whole)[1] is None:
        own = list(map(_own_names, frames))
        names = pd.Series(np.concatenate([names for names, _ in own]))
        if not names.is_unique:
            files = np.repeat([Path(label).stem for label, _ in parts], list(map(len, frames)))
            names = pd.Series(files) + " " + names
        if names.is_unique and any(column for _, column in own):
            whole[spelled.get("zone", "zone")] = names
    return label, whole


def _own_names(frame: gpd.GeoDataFrame) -> tuple[NDArray[np.object_], str | None]:
    keys = {column_key(name): name for name in frame.columns}
    return _names(frame, keys, None, "", np.ones(len(frame), bool))


def _frame(source: _Outlines, layer: str | None) -> tuple[str, gpd.GeoDataFrame]:
    if isinstance(source, str | os.PathLike):
        return str(source), read_vector(source, layer, MAX_ZONES)
    if isinstance(source, gpd.GeoSeries):
        source = gpd.GeoDataFrame(geometry=source)
    if not isinstance(source, gpd.GeoDataFrame):
        raise InputError(
            f"Zones cannot be of the type {type(source).__name__}. "
            "Give a file, or a GeoDataFrame with its CRS."
        )
    return "The GeoDataFrame", source.reset_index(drop=source.index.name in (None, *source.columns))


def _names(
    columns: pd.DataFrame,
    keys: dict[str, str],
    field: str | None,
    label: str,
    drawn: NDArray[np.bool_],
) -> tuple[NDArray[np.object_], str | None]:
    if field is not None and column_key(field) not in keys:
        there = ", ".join(map(str, columns.columns)) or "none"
        raise InputError(f"{label} has no column {field!r}. Its columns are: {there}.")
    ending = [key for key in map(column_key, columns.columns) if key.endswith("_id")]
    for key in [column_key(field)] if field is not None else ["zone", "name", "id", "@id", *ending]:
        if key in keys:
            names = as_text(columns[keys[key]])
            faulty = names[drawn][lambda own: own.duplicated() | (own == "")]
            if faulty.empty:
                return names.to_numpy(object), keys[key]
            if field is not None:
                fault = f"{faulty.iloc[0]!r} twice" if faulty.iloc[0] else "an empty value"
                raise InputError(f"{label} has {fault} in {field!r}. Name a unique column.")
    return np.arange(1, len(columns) + 1).astype(str).astype(object), None


def _one_kind(shapes: Shapes) -> Shapes:
    """A collection, such as KML's outline with a pin, keeps its parts of most dimensions."""
    for row in np.flatnonzero(
        shapely.get_type_id(shapes) == shapely.GeometryType.GEOMETRYCOLLECTION
    ):
        parts = shapely.get_parts(shapes[row])
        best = parts[shapely.get_dimensions(parts) == shapely.get_dimensions(shapes[row])]
        shapes[row] = shapely.union_all(shapely.make_valid(best))
    return shapes


def _widths(
    columns: pd.DataFrame,
    keys: dict[str, str],
    width_m: float | None,
    is_road: NDArray[np.bool_],
    names: NDArray[np.object_],
    label: str,
) -> NDArray[np.float64]:
    widths = np.full(len(columns), np.nan)
    if key := keys.get("width_m", keys.get("width")):
        widths = parse_numbers(columns[key].astype("string").str.removesuffix("m")).to_numpy()
    widths = np.where(widths > 0, widths, np.nan if width_m is None else width_m)[is_road]
    if not (widths > 0).all():
        raise InputError(
            f"Zone {names[is_road][~(widths > 0)][0]} of {label} is a line with no width. For a "
            "road, pass --road-width in metres or add a width column; for a lot, draw a polygon."
        )
    return widths


def _with_area(shapes: Shapes, names: NDArray[np.object_], label: str) -> NDArray[np.intp]:
    usable = shapely.area(shapes) > 0
    if not usable.any():
        raise InputError(f"{label} has no polygons or lines. Draw the outline of each zone.")
    if not usable.all():
        message = f"{(~usable).sum()} zones of {label} have no area and are left out, such as "
        warnings.warn(f"{message}{names[~usable][0]!r}.", DataWarning, stacklevel=3)
    return np.flatnonzero(usable)


def _parts(zones: Zones, rows: NDArray[np.intp], split: bool) -> Zones:
    """The zones at `rows`. If split, a part is named `zone-2`, with no capacity or reference."""
    names, shapes, whole = zones.names[rows], zones.shapes[rows], np.ones(len(rows), bool)
    if split:
        shapes, parent = shapely.get_parts(shapes, return_index=True)
        whole = np.bincount(parent)[parent] == 1
        number = np.arange(len(parent)) - np.searchsorted(parent, parent) + 1
        names = np.where(
            whole, names[parent], names[parent] + "-" + number.astype(str).astype(object)
        )
        rows = rows[parent]
    capacity, length_m = (
        np.where(whole, v[rows], np.nan) for v in (zones.capacity, zones.length_m)
    )
    columns = zones.columns.iloc[rows].reset_index(drop=True)
    for name in [name for name in columns if column_key(name) == "reference" and not whole.all()]:
        columns[name] = columns[name].where(whole)
    return Zones(names, shapes, zones.crs, capacity, zones.covered[rows], length_m, columns)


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
