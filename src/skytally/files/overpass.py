"""OpenStreetMap data as the Overpass API gives it in JSON, which GDAL does not read."""

from __future__ import annotations

import codecs
import json
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import geopandas as gpd
import msgspec
import shapely

from skytally.boxes.geodesy import WGS84
from skytally.errors import InputError

_AREA_KEYS = {"amenity", "building", "landuse"}
_LINE_KEYS = {"highway", "barrier"}


class _Position(msgspec.Struct, gc=False):
    lon: float
    lat: float


class _Element(msgspec.Struct):
    """A node, way or relation; or a relation's member, which has a `ref` in place of an `id`."""

    type: Literal["node", "way", "relation", "area", "count"]
    id: int = 0
    ref: int = 0
    tags: dict[str, Any] = {}
    lon: float | None = None
    lat: float | None = None
    nodes: list[int] = []
    geometry: list[_Position | None] = []
    members: list[_Element] = []


class _Answer(msgspec.Struct):
    elements: list[_Element]
    remark: str = ""


def is_overpass(file: Path) -> bool:
    if file.suffix.lower() not in {".json", ".geojson"}:
        return False
    with file.open("rb") as stream:
        return bool(re.match(rb'[^[]*"elements"\s*:\s*\[', stream.read(4096)))


def is_area(tags: Mapping[str, Any]) -> bool:
    """Whether a closed way with these tags is an area, and not a ring of road or fence."""
    if tags.get("area") in ("yes", "no"):
        return tags["area"] == "yes"
    is_stop = tags.get("highway") in ("services", "rest_area")
    return is_stop or bool(_AREA_KEYS & tags.keys()) or not _LINE_KEYS & tags.keys()


def read_overpass(file: Path) -> gpd.GeoDataFrame:
    """The elements that have tags, with the columns `id`, such as `way/7`, and `tags`."""
    try:
        answer = msgspec.json.decode(file.read_bytes().removeprefix(codecs.BOM_UTF8), type=_Answer)
    except (msgspec.MsgspecError, UnicodeError) as error:
        raise InputError(f"{file} is not whole Overpass JSON ({error}). Query again.") from error
    if "error" in answer.remark:
        cause = " ".join(answer.remark.split()).rstrip(".")
        raise InputError(f"{file} is incomplete, as Overpass stopped ({cause}). Query again.")
    nodes = {
        e.id: _Position(e.lon, e.lat)
        for e in answer.elements
        if e.type == "node" and e.lon is not None and e.lat is not None
    }
    ways = {e.id: e for e in answer.elements if e.type == "way" and (e.geometry or e.nodes)}

    def trace(way: _Element, owner: str) -> list[tuple[float, float]]:
        way = way if way.geometry or way.type != "way" else ways.get(way.id or way.ref, way)
        points = way.geometry or list(map(nodes.get, way.nodes))
        if not points or None in points:
            raise InputError(
                f"{file} lacks coordinates of {owner}. End the query with `out geom;`."
            )
        return [(point.lon, point.lat) for point in points if point]

    def draw(name: str, element: _Element) -> shapely.Geometry | None:
        if element.type == "node":
            return shapely.Point(element.lon, element.lat) if element.id in nodes else None
        if element.type == "way":
            line = trace(element, name)
            if len(line) > 3 and line[0] == line[-1] and is_area(element.tags):
                return shapely.Polygon(line)
            return shapely.LineString(line) if len(line) > 1 else None
        if element.tags.get("type") not in ("multipolygon", "boundary"):
            return None
        members = [member for member in element.members if member.type == "way"] or [element]
        return _join_rings([trace(member, name) for member in members])

    tagged = {f"{e.type}/{e.id}": e for e in answer.elements if e.tags}
    tags = [json.dumps(element.tags, ensure_ascii=False) for element in tagged.values()]
    shapes = [draw(name, element) for name, element in tagged.items()]
    return gpd.GeoDataFrame({"id": list(tagged), "tags": tags}, geometry=shapes, crs=WGS84)


def _join_rings(lines: list[list[tuple[float, float]]]) -> shapely.Geometry | None:
    """The area within a multipolygon's ways, less its holes; None if a ring does not close."""
    ends = Counter(end for line in lines for end in (line[0], line[-1]))
    if any(times % 2 for times in ends.values()) or min(map(len, lines)) < 2:
        return None
    return shapely.build_area(shapely.union_all(list(map(shapely.LineString, lines))))
