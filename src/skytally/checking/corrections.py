"""A file of corrections: checked ground and its vehicles, which take the place of the model's.

It is an ordinary label file, whose `area` polygons are the checked ground. The one that the report
saves also has a version and a record of its scenes, in its description.
"""

from __future__ import annotations

import json
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import geopandas as gpd
import msgspec
import numpy as np
import shapely
from pyproj import CRS

from skytally.boxes import Detections
from skytally.boxes.detections import LONGEST_VEHICLE_M
from skytally.boxes.geodesy import WGS84, is_local
from skytally.boxes.groups import Indices
from skytally.checking.squares import widen_shapes
from skytally.detectors.classes import vehicles_among
from skytally.errors import DataWarning, ImageryError, InputError, list_some
from skytally.files.image_names import match_image_names
from skytally.files.tables import as_text, column_key
from skytally.files.vectors import ensure_crs, read_layer_metadata, read_vector
from skytally.files.vehicles import from_geodataframe
from skytally.imagery.opening import SceneSource, open_scene
from skytally.imagery.scene import Scene
from skytally.options import PathLike
from skytally.results.record import RECORD_KEY, SceneRecord, VehicleRecord, parse_record
from skytally.results.scene import SceneResult
from skytally.results.vehicles import add_scene_sizes, is_same_imagery
from skytally.zones.zones import repair_shapes

FORMAT_VERSION = 1
AREA = "area"
SAME_VEHICLE_M = 1.5
"""Centres this near are one vehicle's. Parked cars stand 2 m apart or more."""
_ROUNDING_M = 0.1
"""Checked ground is widened by this, so that rounding leaves no gap between two squares."""
_WIDEST_VEHICLE_M = 6
_POINT_BOX_M = np.array([[-1.0, -1], [1, -1], [1, 1], [-1, 1]])
_VERSION_KEY, _CLASSES_KEY = "corrections_version", "checked_classes"
_PIXELS = 'LOCAL_CS["Undefined Cartesian SRS",UNIT["unknown",1]]'


@dataclass(frozen=True)
class Corrections:
    """Make them with `read_corrections`.

    Attributes:
        features: `class`, which is `area` or a vehicle's; `scene`, as the run spells it; a shape.
        classes: The only classes that were checked; None for all.
        other_scenes: The record of those scenes that are not in the run.
    """

    name: str
    features: gpd.GeoDataFrame
    classes: Sequence[str] | None
    other_scenes: Sequence[SceneRecord]

    def apply(self, result: SceneResult, add_classes: bool) -> SceneResult:
        """The result with these vehicles in place of the model's on checked ground. Its vehicles
        gain the column `checked`.

        Args:
            add_classes: Also count the vehicles of classes that the model lacks.
        """
        found, ground = result.vehicles, result.ground
        own = self.features[self.features["scene"] == result.name]
        if own.empty:
            return replace(
                result, vehicles=found.with_columns(checked=False), checked=shapely.Polygon()
            )
        if self.classes is not None and (unchecked := set(found.classes) - set(self.classes)):
            raise InputError(
                f"{self.name} was made with --classes {','.join(self.classes)}, so it lacks the "
                f"class {min(unchecked)}. Count with the same --classes."
            )
        own = _to_frame(own, ground.crs)
        areas = repair_shapes(own.geometry[own["class"] == AREA].to_numpy())
        checked = shapely.union_all(widen_shapes(areas, _ROUNDING_M, ground.to_metres))
        shapely.prepare(checked)
        given = self._make_boxes(own[own["class"] != AREA], result, add_classes)
        kept = ~shapely.intersects_xy(checked, *found.centres.T)
        kept[find_same_vehicles(given, found, ground.to_metres)[1]] = False
        parts = given.with_columns(checked=True), found[kept].with_columns(checked=False)
        return replace(
            result,
            vehicles=Detections.concat(parts),
            weak=result.weak[~shapely.intersects_xy(checked, *result.weak.centres.T)],
            checked=checked,
        )

    def _make_boxes(
        self, rows: gpd.GeoDataFrame, result: SceneResult, add_classes: bool
    ) -> Detections:
        """The file's vehicles on ground that the scene shows, with the model's classes first."""
        known = result.vehicles.classes
        spelling = {column_key(name): name for name in known}
        names = [spelling.get(column_key(name), name) for name in rows["class"]]
        boxes = from_geodataframe(rows[["geometry"]].assign(label=names), self.name)
        boxes = add_scene_sizes(replace(boxes, crs=result.ground.crs), result.ground.to_metres)
        is_odd = ~np.isin(names, known) & (boxes.columns["width_m"] > _WIDEST_VEHICLE_M)
        if (is_odd := is_odd | (boxes.columns["length_m"] > 1.5 * LONGEST_VEHICLE_M)).any():
            raise InputError(
                f"{self.name} has a {boxes.class_name[is_odd][0]!r} far larger than a vehicle. "
                f"Give checked ground the class `{AREA}`."
            )
        classes = list(dict.fromkeys([*known, *(names if add_classes else ())]))
        classes = list(dict.fromkeys([*known, *(vehicles_among(classes) or classes)]))
        boxes = boxes[result.ground.shows(boxes.centres)].with_classes(classes)
        # Two reports, or a copy in a GIS, can give one vehicle twice.
        places = (boxes.centres @ result.ground.to_metres / _ROUNDING_M).round()
        first = np.sort(np.unique(places, axis=0, return_index=True)[1])
        return boxes[first].with_columns(scene=result.name)

    def to_features(self) -> list[dict[str, Any]]:
        """As the report saves them: GeoJSON, in longitude and latitude if they are on the Earth."""
        crs = self.features.crs
        frame = self.features if crs is None or is_local(crs.srs) else self.features.to_crs(WGS84)
        return json.loads(frame.set_crs(None, allow_override=True).to_json(drop_id=True))[
            "features"
        ]


def draw_points(result: SceneResult) -> SceneResult:
    """Once they are counted, give the vehicles that are mere points a box that a GIS can show.
    They are marked `point_only`, and their sizes stay 0."""
    if result.checked is None:
        return result
    found = result.vehicles
    is_point = found.columns["length_m"] == 0
    square = _POINT_BOX_M @ np.linalg.inv(result.ground.to_metres)
    found = replace(found, corners=found.corners + is_point[:, None, None] * square)
    return replace(result, vehicles=found.with_columns(point_only=is_point))


def find_same_vehicles(
    boxes: Detections, others: Detections, to_metres: Any
) -> tuple[Indices, Indices]:
    """Positions of boxes, and of the nearest of `others` where that is the same vehicle: their
    centres are close, or the other box holds this one's centre."""
    points, other_points = (shapely.points(each.centres @ to_metres) for each in (boxes, others))
    (own, other), distance_m = shapely.STRtree(other_points).query_nearest(
        points, LONGEST_VEHICLE_M / 2, return_distance=True, all_matches=False
    )
    is_held = shapely.intersects_xy(others[other].polygons(), *boxes.centres[own].T)
    same = (distance_m <= SAME_VEHICLE_M) | is_held
    return own[same], other[same]


def make_header(
    scenes: Sequence[SceneRecord], classes: Sequence[str] | None, crs: str | None
) -> dict[str, Any]:
    """All of a corrections file but its features. `classes` is None if all are counted."""
    whole = [
        SceneRecord(
            s.name, s.date, tiles=s.tiles, crs=s.crs, size=s.size, samples=s.samples,
            footprint=s.footprint,
        )
        for s in scenes
    ]  # fmt: skip
    notes = {_VERSION_KEY: str(FORMAT_VERSION)}
    notes[RECORD_KEY] = msgspec.json.encode(VehicleRecord(tuple(whole))).decode()
    notes |= {} if classes is None else {_CLASSES_KEY: ",".join(classes)}
    header: dict[str, Any] = {"type": "FeatureCollection", "description": json.dumps(notes)}
    if crs is None or is_local(crs):
        name = CRS(crs).to_wkt() if crs else _PIXELS
        header["crs"] = {"type": "name", "properties": {"name": name}}
    return header


def read_corrections(
    source: PathLike | gpd.GeoDataFrame, scenes: Sequence[SceneSource], in_pixels: bool
) -> Corrections:
    """Read a label file, and find the scene of each feature. A file that fits none is refused."""
    if isinstance(source, gpd.GeoDataFrame):
        frame, name, notes = source, "`corrections`", source.attrs
    else:
        frame, name, notes = read_vector(source), str(source), read_layer_metadata(source)
    if (version := str(notes.get(_VERSION_KEY, FORMAT_VERSION))) != str(FORMAT_VERSION):
        raise InputError(
            f"{name} has format version {version}, and this skytally reads up to {FORMAT_VERSION}. "
            "Upgrade skytally."
        )
    record = parse_record(notes[RECORD_KEY], name).scenes if RECORD_KEY in notes else ()
    features = _read_features(frame, name, in_pixels)
    features = _tie_to_scenes(features, name, scenes, {each.name: each for each in record})
    others = set(features["scene"]) - {scene.name for scene in scenes}
    classes = notes[_CLASSES_KEY].split(",") if _CLASSES_KEY in notes else None
    return Corrections(name, features, classes, [each for each in record if each.name in others])


def _read_features(frame: gpd.GeoDataFrame, name: str, in_pixels: bool) -> gpd.GeoDataFrame:
    """The areas, less any masks, and the vehicles. `scene` is empty where none is named."""
    from skytally.datasets.gis_labels import read_gis_labels

    if in_pixels:  # GeoJSON that names no CRS claims to be in degrees
        frame = frame.set_crs(None, allow_override=True)
        if frame.total_bounds[1] < -abs(frame.total_bounds[3]):  # QGIS has y up
            frame = frame.set_geometry(frame.geometry.scale(1, -1, origin=(0, 0)))
    labels = read_gis_labels(frame if in_pixels else ensure_crs(frame, name))
    for drop in (drop for drop in labels.dropped if drop.count):
        message = f"{name} has features with {drop.cause}, which are left out: {drop.count:,}."
        warnings.warn(message, DataWarning, stacklevel=4)
    rows = labels.features
    rows = rows[~rows["ignore"]] if "ignore" in rows else rows
    kind, shapes = rows["kind"].to_numpy(), rows.geometry.to_numpy().copy()
    if not (kind == AREA).any() or (shapely.get_dimensions(shapes[kind != "vehicle"]) < 2).any():
        raise InputError(
            f"{name} does not say which ground was checked. Draw that as polygons of the class "
            f"`{AREA}`."
        )
    blank = np.full(len(rows), "", object)
    scene = as_text(rows["scene"]).to_numpy(object) if "scene" in rows else blank
    names = as_text(rows["class"]).replace("", "vehicle").to_numpy(object)
    shapes[kind != "vehicle"] = repair_shapes(shapes[kind != "vehicle"])
    areas, masks = np.flatnonzero(kind == AREA), np.flatnonzero(kind == "mask")
    mask, area = shapely.STRtree(shapes[areas]).query(shapes[masks], "intersects")
    for over, under in zip(masks[mask], areas[area], strict=True):
        if scene[over] in ("", scene[under]):
            shapes[under] = shapes[under] - shapes[over]
    columns = {"class": np.where(kind == AREA, AREA, names), "scene": scene}
    features = gpd.GeoDataFrame(columns, geometry=shapes, crs=rows.crs)
    return features[(kind != "mask") & ~shapely.is_empty(shapes)].reset_index(drop=True)


def _tie_to_scenes(
    features: gpd.GeoDataFrame,
    name: str,
    sources: Sequence[SceneSource],
    recorded: dict[str, SceneRecord],
) -> gpd.GeoDataFrame:
    """Spell each `scene` as the run does. An empty one is that of the area that it lies in, or
    else of the one scene that it lies on."""
    features = features.assign(scene=_name_by_areas(features, name))
    spelling = _match_scenes(sorted(set(features["scene"]) - {""}), name, sources, recorded)
    given = features["scene"].to_numpy(object)
    names = np.array([spelling.get(each, each) for each in given], object)
    is_blank, named = given == "", set(spelling.values())
    for scene in _open_each([s for s in sources if is_blank.any() or s.name in named]):
        rows = np.flatnonzero(is_blank | (names == scene.name))
        if (features.crs is None) != (scene.crs is None):
            raise InputError(f"Only one of {name} and {scene.name} is on the map. Give both alike.")
        is_on = _to_frame(features.iloc[rows], scene.crs).intersects(scene.footprint).to_numpy()
        if scene.name in named and not is_on[~is_blank[rows]].any():
            raise InputError(
                f"What {name} has for {scene.name} lies off that scene. Check its CRS, and that "
                "it was made on this imagery."
            )
        claimed = rows[is_on & is_blank[rows]]
        if rivals := set(names[claimed]) - {""}:
            raise _could_be_either(name, scene.name, min(rivals))
        names[claimed] = scene.name
    strays = sorted(set(names) - {source.name for source in sources})
    if not set(names) - set(strays):
        about = f"is about {list_some(strays)}" if all(strays) else "lies elsewhere"
        raise InputError(
            f"{name} fits no scene: it {about}, and not {list_some([s.name for s in sources])}. "
            "Give the scenes that it was made on."
        )
    if bare := set(names) - set(names[features["class"] == AREA]) - {""}:
        raise InputError(
            f"{name} has vehicles in the scene {min(bare)!r}, but no `{AREA}` of it. Mend their "
            "`scene`, or draw the ground that was checked."
        )
    if unknown := [each or "(none)" for each in strays if each not in recorded]:
        message = f"{name} has features of scenes that are not counted: {list_some(unknown)}."
        warnings.warn(message, DataWarning, stacklevel=4)
    return features.assign(scene=names)


def _name_by_areas(features: gpd.GeoDataFrame, name: str) -> Any:
    """The column `scene`, filled in for the vehicles that were added to an area in a GIS."""
    names = features["scene"].to_numpy(object).copy()
    is_area = (features["class"] == AREA).to_numpy()
    added, areas = np.flatnonzero((names == "") & ~is_area), np.flatnonzero((names != "") & is_area)
    shapes = features.geometry.to_numpy()
    vehicle, area = shapely.STRtree(shapes[areas]).query(shapes[added], "intersects")
    names[added[vehicle]] = names[areas[area]]
    if (differ := names[added[vehicle]] != names[areas[area]]).any():
        raise _could_be_either(
            name, names[added[vehicle]][differ][0], names[areas[area]][differ][0]
        )
    return names


def _match_scenes(
    names: list[str], name: str, sources: Sequence[SceneSource], recorded: dict[str, SceneRecord]
) -> dict[str, str]:
    """The run's name for each scene of the file that it has. Where the file records a scene's
    pixels, they decide. A mosaic stands for its tiles, as it may gain or lose some."""
    sampled = [recorded[each] for each in names if each in recorded and recorded[each].samples]
    plain = [each for each in names if each not in {scene.name for scene in sampled}]
    owners = {part.name: source.name for source in sources for part in (*source.tiles, source)}
    positions = match_image_names(plain, list(owners), name)
    run_names = list(owners.values())
    matched = {own: run_names[n] for own, n in zip(plain, positions, strict=True) if n is not None}
    tile_owners = {tile.name: source for source in sources for tile in source.tiles}
    left = {}
    for each in sampled:
        mosaics = [tile_owners[tile] for tile in (each.name, *each.tiles) if tile in tile_owners]
        if mosaics and mosaics[0].date and mosaics[0].date == each.date:
            matched[each.name] = mosaics[0].name
        else:
            left[each.name] = each
    different = []
    for scene in _open_each([source for source in sources if source.name in left]):
        if is_same_imagery(left[scene.name], scene):
            matched[scene.name] = left.pop(scene.name).name
        else:
            different.append(scene.name)
    taken = set(matched.values())
    for scene in _open_each([source for source in sources if left and source.name not in taken]):
        if same := [own for own, each in left.items() if is_same_imagery(each, scene)]:
            matched[left.pop(same[0]).name] = scene.name
    if wrong := [each for each in different if each in left]:
        raise InputError(
            f"{name} was made on other imagery than {wrong[0]}: the name is the same, but the "
            "pixels or their place differ. Give the scene that it was made on."
        )
    return matched


def _open_each(sources: Sequence[SceneSource]) -> Iterator[Scene]:
    """Those that open. The others will fail at their turn in the run."""
    for source in sources:
        with suppress(ImageryError), open_scene(source) as scene:
            yield scene


def _to_frame(features: gpd.GeoDataFrame, crs: str | None) -> gpd.GeoDataFrame:
    return features if crs is None or is_local(crs) else features.to_crs(crs)


def _could_be_either(name: str, scene: str, other: str) -> InputError:
    return InputError(
        f"Features in {name} have no `scene`, and could be of {scene} or {other}. Fill in that "
        "column."
    )
