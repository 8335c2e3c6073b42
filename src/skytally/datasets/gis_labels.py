"""A vector file of labels, for training or for scoring, and which image each label is of.

Features of some classes are no vehicles, but say which ground was labelled: see `AREA_CLASSES`
and `MASK_CLASSES`. Vehicles that skytally saved are complete only on the ground that was searched.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import geopandas as gpd
import numpy as np
import shapely

from skytally.boxes import Detections
from skytally.boxes.geodesy import reproject
from skytally.datasets.dataset import Drop, ImageInfo
from skytally.datasets.images import USUAL_GSD_M
from skytally.errors import ImageryError, InputError, list_some
from skytally.files.image_names import match_image_names, stem_of
from skytally.files.output import DRIVERS
from skytally.files.tables import as_text, column_key, parse_numbers
from skytally.files.vectors import ensure_crs, read_layer_metadata, read_vector
from skytally.files.vehicles import CLASS_FIELDS, from_geodataframe
from skytally.options import PathLike
from skytally.results.record import RECORD_KEY, SceneRecord, VehicleRecord, parse_record

if TYPE_CHECKING:
    from skytally.imagery.scene import Scene
    from skytally.results.scene import Shapes

AREA_CLASSES = ("area", "labelled_area", "labeled_area", "aoi")
MASK_CLASSES = ("ignore", "mask", "unlabelled", "unlabeled")
CLASSES_KEY = "checked_classes"
"""In the notes of corrections to a run that counted only some classes."""
_TRUE_WORDS = ("1", "1.0", "true", "yes", "t", "y")
_KNOWN_FIELDS = ("scene", "zone", "split", "labelled_by")
_MOST_CLASSES = 30
_SAVED_COLUMNS = {"length_m", "width_m"}
"""By these, vehicles that skytally saved are known once they have lost their record."""


def read_gis_labels(
    source: PathLike | gpd.GeoDataFrame, *, on_map: bool = False, class_field: str | None = None
) -> GisLabels:
    """Read labels in any vector format. With no CRS they are in pixels, unless `on_map`."""
    if isinstance(source, str | os.PathLike):
        frame, name = read_vector(source), str(source)
        notes = read_layer_metadata(source) if Path(source).suffix.lower() in DRIVERS else {}
    else:
        frame, name, notes = source, "The labels", source.attrs
    record = parse_record(notes[RECORD_KEY], name) if notes.get(RECORD_KEY) else None
    classes = tuple(notes[CLASSES_KEY].split(",")) if CLASSES_KEY in notes else None
    classes = classes or (record.classes if record else None)
    has_shape = ~(frame.geometry.isna() | frame.geometry.is_empty)
    dropped = [Drop("labels", "no geometry", int((~has_shape).sum()), Path(name).name)]
    frame = frame[has_shape]
    if on_map if frame.crs is None else frame.crs.is_geographic:
        frame = ensure_crs(frame, name)
    fields = frame.drop(columns=frame.geometry.name).rename(columns=column_key)
    fields = fields.loc[:, ~fields.columns.duplicated()]
    if record and record.conf and "score" in fields:
        too_low = parse_numbers(fields["score"]) < record.conf
        dropped.append(Drop("labels", f"a score under {record.conf:g}", int(too_low.sum())))
        frame, fields = frame[~too_low], fields[~too_low]
    frame = gpd.GeoDataFrame(fields, geometry=frame.geometry.force_2d()).explode(ignore_index=True)
    if class_field and column_key(class_field) not in fields:
        raise InputError(f"{name} has no field {class_field!r}. It has: {list_some(list(fields))}.")
    frame["kind"] = "vehicle"
    keys = [key for key in (column_key(class_field or ""), *CLASS_FIELDS) if key in fields]
    if keys:
        names = frame[keys[0]].astype("string").fillna("").map(column_key)
        # Where the class has a field of its own, the usual one may still mark the areas.
        marks = frame[keys[-1]].astype(str).str.lower() if class_field else names
        for kind, words in (("area", AREA_CLASSES), ("mask", MASK_CLASSES)):
            frame.loc[names.isin(words) | marks.isin(words), "kind"] = kind
        frame["class"] = frame[keys[0]].groupby(names).transform("first")  # `Car` is `car`
    for flag in {"ignore", "point_only", "difficult"} & set(frame):
        frame[flag] = frame[flag].astype(str).str.strip().str.lower().isin(_TRUE_WORDS)
    return GisLabels(name, frame, record, tuple(dropped), classes)


@dataclass(frozen=True)
class ImageScene:
    """What a label file says of one image.

    Attributes:
        names: The values of `scene` that stand for it.
        recorded: The scene of the file's record that it shows, or is a tile of.
        searched: The ground that was searched on it; None where the file does not limit that.
        lacks_zones: Whether only some zones of it were kept, whose outlines are not known.
    """

    names: frozenset[str]
    recorded: SceneRecord | None = None
    searched: gpd.GeoDataFrame | None = None
    lacks_zones: bool = False


@dataclass(frozen=True)
class GisLabels:
    """A file's labels.

    Attributes:
        features: A row per shape, whose `kind` is `vehicle`, `area` or `mask`.
        record: What was searched, if skytally saved the file.
        classes: The only classes that were checked or kept; None for all.
    """

    name: str
    features: gpd.GeoDataFrame
    record: VehicleRecord | None
    dropped: tuple[Drop, ...]
    classes: tuple[str, ...] | None = None

    def in_pixels(self) -> GisLabels | None:
        """With no CRS, if the file says that it is in the pixels of plain images."""
        crs = self.features.crs
        if not (self.record if crs is None else crs.name.lower().startswith("undefined")):
            return None
        return replace(self, features=self.features.set_crs(None, allow_override=True))

    def find_class_like_fields(self) -> list[str]:
        """If no field is the class, those whose text sorts the features into a few kinds."""
        if "class" in self.features:
            return []
        texts = self.features.select_dtypes(["object", "string"])
        kinds, most = texts.astype(str).nunique(), min(len(texts) / 2, _MOST_CLASSES)
        return [str(key) for key in texts if 1 < kinds[key] <= most and key not in _KNOWN_FIELDS]

    def of_kind(self, kind: str) -> gpd.GeoDataFrame:
        return self.features[self.features["kind"] == kind]

    @property
    def boxes(self) -> Detections:
        """The vehicles. A point is a box of no size."""
        return from_geodataframe(self.of_kind("vehicle").drop(columns="kind"), self.name)

    @property
    def areas(self) -> Shapes:
        """Polygons round the ground that was labelled."""
        return np.asarray(self.of_kind("area").geometry)

    @property
    def masks(self) -> Shapes:
        """Polygons round ground that was not."""
        return np.asarray(self.of_kind("mask").geometry)

    @cached_property
    def has_areas(self) -> bool:
        return bool(len(self.areas))

    @cached_property
    def is_zones_only(self) -> bool:
        """Whether it is from `count`, which keeps only the vehicles in zones."""
        if self.record is not None:
            return self.record.zones is not None
        if not {*_SAVED_COLUMNS, "zone"} <= set(self.features):
            return False
        zones = as_text(self.features["zone"])  # with no zone file, each scene is a zone
        return "scene" not in self.features or bool(
            ((zones != "") & (zones != as_text(self.features["scene"]))).any()
        )

    @cached_property
    def recorded_names(self) -> list[str]:
        return [scene.name for scene in self.record.scenes] if self.record else []

    def tie_to_images(self, images: Sequence[ImageInfo]) -> tuple[GisLabels, list[ImageScene]]:
        """Find each image among the file's scenes. The labels come back with a `scene` column that
        is spelled as in the record, and is empty for a label that names no scene."""
        frame, record = self.features, self.record
        given = as_text(frame["scene"]) if "scene" in frame else np.full(len(frame), "", object)
        names = sorted(set(given) - {""})
        if record is None and names and set(frame) >= _SAVED_COLUMNS:
            record = VehicleRecord(tuple(map(SceneRecord, names)))
        known = [scene.name for scene in record.scenes] if record else []
        spelling = {name: name for name in ["", *names]}
        for name in sorted(set(names) - set(known)) if known else ():
            if (position := match_image_names([name], known, self.name)[0]) is not None:
                spelling[name] = known[position]
        others = sorted(set(spelling.values()) - {"", *known})
        own: list[set[str]] = [set() for _ in images]
        positions = match_image_names(others, [image.name for image in images], self.name)
        for name, position in zip(others, positions, strict=True):
            if position is not None:
                own[position].add(name)
        dropped = self.dropped
        if names and not record and not any(own):  # the column means something else
            spelling = dict.fromkeys(spelling, "")
            dropped += (Drop("fields", "`scene` names none of the images", 1, names[0]),)
        frame = frame.assign(scene=[spelling[name] for name in given])
        recorded = _find_recorded(record, images, self.name) if record else [None] * len(images)
        scenes = [
            self._describe_image(image, names, scene, is_saved=record is not None)
            for image, names, scene in zip(images, own, recorded, strict=True)
        ]
        return replace(self, features=frame, record=record, dropped=dropped), scenes

    def _describe_image(
        self, image: ImageInfo, names: set[str], recorded: SceneRecord | None, is_saved: bool
    ) -> ImageScene:
        if recorded is None:
            nothing = gpd.GeoDataFrame(geometry=[], crs=image.crs) if is_saved else None
            return ImageScene(frozenset(names), None, nothing, self.is_zones_only and not is_saved)
        ground = recorded.searched_ground()
        searched = None if ground is None else gpd.GeoDataFrame(geometry=[ground], crs=recorded.crs)
        lacks_zones = self.is_zones_only and recorded.zones is None
        return ImageScene(frozenset({*names, recorded.name}), recorded, searched, lacks_zones)

    def select_features(
        self, near: gpd.GeoDataFrame, image: ImageInfo, scene: ImageScene
    ) -> gpd.GeoDataFrame | None:
        """Of the features that lie on an image, those that are about it. None if the file is not
        about the image at all, as with another date of the same place."""
        if self.record is None and not self._extents:  # no label names a scene
            return near
        if image.crs is None:  # all plain images have the same place, so only names can tell
            scenes = len(self.record.scenes if self.record else self._extents)
            if scenes > 1 and (self.features["scene"] == "").any():
                raise InputError(f"Labels in {self.name} have no `scene`. Fill in that column.")
            return near[near["scene"].isin([*scene.names, ""])] if scene.names else None
        is_own, is_blank = near["scene"].isin(scene.names), near["scene"] == ""
        is_vehicle = near["kind"] == "vehicle"
        if not scene.names and self.record is None:
            centres = near[is_vehicle & ~is_blank].centroid
            if centres.intersects(shapely.box(0, 0, image.width, image.height)).any():
                return None
        elif not scene.names and self.record and not all(s.footprint for s in self.record.scenes):
            return None
        if (blank := near[is_blank & is_vehicle]).empty:
            return near[is_own | is_blank]
        points = image.on_map(shapely.get_coordinates(blank.centroid))
        for other, (extent, crs) in self._extents.items():
            if other in scene.names:
                continue
            inside = shapely.intersects_xy(extent, *reproject(points, str(image.crs), crs).T)
            if inside.any() and scene.names:
                raise InputError(
                    f"Labels in {self.name} have no `scene`, and could be of {image.name} or "
                    f"{other}. Fill in that column."
                )
            is_blank[blank.index[inside]] = False
        return near[is_own | is_blank]

    @cached_property
    def _extents(self) -> dict[str, tuple[shapely.Geometry, str]]:
        """Where each scene lies, with a CRS: by its record, or else by its labels."""
        crs, named = str(self.features.crs), self.features[self.features["scene"] != ""]
        extents = {
            str(name): (shapely.box(*rows.total_bounds), crs)
            for name, rows in named.groupby("scene")
        }
        for scene in self.record.scenes if self.record else ():
            if scene.footprint and scene.crs:
                extents[scene.name] = shapely.from_wkb(scene.footprint), scene.crs
        return extents


def _find_recorded(
    record: VehicleRecord, images: Sequence[ImageInfo], source: str
) -> list[SceneRecord | None]:
    """The searched scene that each image shows: by its pixels, or in an old record by its name."""
    old = [scene for scene in record.scenes if scene.footprint is None]
    if len(old) == len(record.scenes) == 1 and old[0].name.partition("_")[0] == "mosaic":
        return [old[0]] * len(images)  # its tiles were not recorded
    positions = match_image_names([scene.name for scene in old], [i.name for i in images], source)
    found = dict(zip(positions, old, strict=True))
    placed = [scene for scene in record.scenes if scene.footprint]
    footprints = shapely.from_wkb([scene.footprint for scene in placed])
    frames = np.array([scene.crs for scene in placed], object)
    untested, refuted = {}, set()
    for position, image in enumerate(images):
        middle = image.on_map(np.array([image.width, image.height]) / 2)
        is_near = np.zeros(len(placed), bool)
        for crs in (crs for crs in set(frames) if (crs is None) == (image.crs is None)):
            x, y = reproject(middle, str(image.crs), str(crs))
            is_near |= (frames == crs) & shapely.intersects_xy(footprints, x, y)
        verdicts = _compare_scenes(image, [placed[n] for n in np.flatnonzero(is_near)])
        if same := [scene for scene, verdict in verdicts if verdict]:
            found[position] = same[0]
            continue
        tiles = [(name, *pair) for pair in verdicts for name in pair[0].tiles]
        if (
            n := match_image_names([image.path], [tile[0] for tile in tiles], source)[0]
        ) is not None:
            _, untested[position], verdict = tiles[n]
            refuted |= {untested[position].name} if verdict is False else set()
    # A tile that holds no sample is known by its name, unless another tile proves to be different.
    found |= {position: scene for position, scene in untested.items() if scene.name not in refuted}
    return [found.get(position) for position in range(len(images))]


def _compare_scenes(
    image: ImageInfo, candidates: list[SceneRecord]
) -> list[tuple[SceneRecord, bool | None]]:
    """Each candidate, namesakes first, and whether the image shows it; None if that is unknown."""
    if not candidates:
        return []
    from skytally.imagery.opening import open_scene

    stem = stem_of(image.name)
    named = [each for each in candidates if stem in map(stem_of, [each.name, *each.tiles])]
    others = [each for each in candidates if each not in named]
    gsd_m = None if image.crs else image.gsd_m or USUAL_GSD_M
    try:
        with open_scene(
            str(image.path),
            gsd_m=gsd_m,
            bands=image.bands,
            scene_crs=image.stated_crs,
            vendor_masks=False,
        ) as scene:
            return [(each, _compare_samples(each, scene)) for each in named + others]
    except ImageryError:
        if named:
            raise
        return []


def _compare_samples(recorded: SceneRecord, scene: Scene) -> bool | None:
    """Whether the recorded samples of pixels match the scene, which may be a tile or a crop of the
    recorded one. None if no sample lies on it."""
    from skytally.imagery.grid import Rect

    outline = shapely.get_coordinates(shapely.from_wkb(recorded.footprint))
    corners = scene.grid().to_pixels(reproject(outline, str(recorded.crs), str(scene.crs)))
    if np.abs(np.ptp(corners, axis=0) - recorded.size).max() > 0.5:  # another pixel size
        return None
    shift = np.tile(corners.min(axis=0).round().astype(int), 2)
    rects = [Rect(*(shift + sample.rect).tolist()) for sample in recorded.samples]
    matches = [
        sample.matches(scene.sample(rect))
        for sample, rect in zip(recorded.samples, rects, strict=True)
        if rect.clipped(scene.grid().rect) == rect
    ]
    return all(matches) if matches else None
