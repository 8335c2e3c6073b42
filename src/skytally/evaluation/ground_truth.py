"""The labels that `evaluate boxes`, `compare`, `calibrate` and `study` score against.

Libraries for maps are imported only where they are needed, as COCO files are scored without them.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from skytally.boxes import Detections
from skytally.boxes.detections import Floats
from skytally.boxes.groups import rows_by_value
from skytally.datasets import Dataset, ImageInfo, read_dataset
from skytally.datasets.dataset import as_horizontal
from skytally.datasets.images import image_positions, pixel_sides_m
from skytally.datasets.read import open_source, recognise_format
from skytally.errors import DataWarning, InputError
from skytally.evaluation.alignment import choose_match
from skytally.evaluation.box_metrics import BoxScores
from skytally.files.image_names import match_image_names
from skytally.options import Match, PathLike

if TYPE_CHECKING:
    import shapely

    from skytally.evaluation.labelled_ground import Ground, Tiles
    from skytally.imagery.opening import SceneSource
    from skytally.results.record import SceneRecord, VehicleRecord
    from skytally.results.scene import SceneResult

Truth = Any
"""A dataset or its path; or a vector file, GeoDataFrame, `Detections` or saved vehicles."""

_DATASET_SUFFIXES = {".json", ".geojson", ".yaml", ".yml", ".txt", ".xml", ".zip"}


@dataclass(frozen=True)
class GroundTruth:
    """Labels, and the ground on which they are complete. Nothing off that ground is scored.

    Attributes:
        source: A dataset, whose labels are in the pixels of its images, or vector labels.
        limits: What is scored lies within every one of these.
        tiles: The names of the tiles of those scenes that are mosaics.
        gsd_m: The pixel size of vector labels that are not on the map.
        is_zones_only: The labels are the vehicles that `count` kept, and end at its zones' edges.
        checked: For corrections, the records of the scenes on which they were made.
        checked_classes: For corrections that were made with `--classes`, those classes.
    """

    source: Dataset | Detections
    limits: Sequence[Ground] = ()
    tiles: Tiles = field(default_factory=dict)
    gsd_m: float | None = None
    is_zones_only: bool = False
    checked: Sequence[SceneRecord] = ()
    checked_classes: Sequence[str] = ()

    @property
    def dataset(self) -> Dataset | None:
        return self.source if isinstance(self.source, Dataset) else None

    @property
    def images(self) -> Sequence[ImageInfo]:
        return self.dataset.images if self.dataset else ()

    @property
    def all_labels(self) -> Detections:
        return self.source.labels if isinstance(self.source, Dataset) else self.source

    @cached_property
    def labels(self) -> Detections:
        """Those that are scored."""
        return self.keep_scored(self.all_labels)

    @cached_property
    def scored_pixels(self) -> dict[str, shapely.Geometry]:
        """The ground of each image that is scored, in its pixels."""
        from skytally.evaluation.labelled_ground import outline_labelled

        shapes = list(map(outline_labelled, self.images))
        for limit in self.limits:
            shapes = limit.clip(shapes, self.images, self.tiles)
        return dict(zip((image.name for image in self.images), shapes, strict=True))

    def keep_scored(self, boxes: Detections) -> Detections:
        """Those on the ground that is scored. For a dataset, they are in its images' pixels."""
        keep = np.ones(len(boxes), bool)
        if not self.dataset:
            for limit in self.limits:
                keep &= limit.holds(boxes)
        elif len(boxes) and (self.limits or any(i.labelled_area is not None for i in self.images)):
            from skytally.datasets.rings import contains_points

            centres = boxes.centres
            for name, rows in rows_by_value(boxes.columns["image"]).items():
                keep[rows] = contains_points(self.scored_pixels[name], centres[rows])
        return boxes if keep.all() else boxes[keep]

    def choose_match(self, asked: Match, found: Sequence[Detections]) -> Match:
        """One way of matching for all models. For vector labels, `BoxScores` settles `auto`."""
        return choose_match([self.labels, *found]) if asked == "auto" and self.dataset else asked

    def labels_for(self, match: Match) -> Detections:
        """A dataset may state horizontal boxes that differ from the bounds of its outlines."""
        return as_horizontal(self.labels) if self.dataset and match == "horizontal" else self.labels

    def score(self, found: Detections, match: Match, **settings: Any) -> BoxScores:
        """Score boxes that `keep_scored` kept. The `settings` are those of `BoxScores`."""
        self._check_classes(found)
        sides = self.labels_for(match), found
        in_metres = match == "distance" if self.dataset else self.gsd_m is not None
        if self.dataset:
            settings["supercategories"] = self.dataset.supercategories
        labels, found = map(self._convert_to_metres, sides) if in_metres else sides
        scores = BoxScores(labels, found, match=match, in_metres=in_metres, **settings)
        if scores.match == "distance" and scores.unit == "px":
            raise _no_pixel_size("the labels")
        return scores

    def check_imagery(self, sources: Sequence[SceneSource]) -> None:
        """Refuse scenes on which corrections were not made, although they have the names."""
        from skytally.evaluation.labelled_ground import check_same_pixels

        check_same_pixels(self.checked, sources)

    def limit_to_searched(
        self, record: VehicleRecord, model: str, is_outlined: bool = False
    ) -> GroundTruth:
        """Leave out the ground that a model did not search, as it missed nothing there.

        Ground that it found unreadable stays, or giving up would improve its score.
        """
        from skytally.evaluation import labelled_ground as ground

        ground.check_same_records(self.checked, record.scenes)
        is_needed = record.zones is not None and not is_outlined
        searched = ground.find_searched_ground(ground.ignore_unreadable(record), model, is_needed)
        limited = replace(self, limits=[*self.limits, *searched])
        if len(self.labels) and not len(limited.labels):
            raise InputError(f"No label is on the ground that {model} searched. Check the scenes.")
        lost = len(self.labels) - len(limited.labels)
        ground.warn_unscored(lost, f"labels are on ground that {model} did not search")
        return limited

    def lay_on_scenes(self, scenes: Sequence[SceneResult]) -> GroundTruth:
        """The same labels as a dataset of these scenes, limited to the ground that they show."""
        from skytally.evaluation import labelled_ground as ground

        images = list(map(ground.describe_as_image, scenes))
        tiles = {**self.tiles, **ground.tiles_of([scene.record for scene in scenes])}
        if self.dataset:
            images, parts = _pick_images(self.dataset, images)
            given = sum(map(len, parts))
        else:
            parts, given = ground.split_labels(self.all_labels, images, tiles), len(self.all_labels)
        regions, shown = [], []
        for scene, image, part in zip(scenes, images, parts, strict=True):
            self._check_classes(scene.vehicles)
            outline, is_shown = ground.outline_visible(scene, image.on_map(part.centres))
            regions.append(ground.Region(outline, image.crs, scene.name))
            shown.append(part[is_shown].with_columns(image=scene.name))
        dataset = Dataset(tuple(images), Detections.concat(shown))
        ground.warn_unscored(
            given - len(dataset.labels), "labels are on ground that no scene shows"
        )
        limits = [*self.limits, ground.Ground(regions)]
        return replace(self, source=dataset, limits=limits, tiles=tiles)

    def place_vehicles(self, found: Sequence[Detections]) -> Detections:
        """After `lay_on_scenes`: the vehicles of each scene, as `score` takes them."""
        parts = []
        for image, boxes in zip(self.images, found, strict=True):
            boxes = replace(boxes, corners=image.in_pixels(boxes.corners), crs=None, columns={})
            parts.append(boxes.with_columns(image=image.name))
        return self.keep_scored(Detections.concat(parts))

    def labels_on_map(self, image: ImageInfo) -> Detections:
        """After `lay_on_scenes`: the labels of one scene that a count could include, in its CRS."""
        assert self.dataset and image.transform
        labels = self.dataset.labels_of(image)
        return labels[~labels.columns["ignore"]].transformed(image.transform, image.crs)

    def _check_classes(self, found: Detections) -> None:
        if self.checked_classes and (others := {*found.class_name} - {*self.checked_classes}):
            raise InputError(
                f"The corrections were made with --classes {','.join(self.checked_classes)}, so "
                f"they lack the class {min(others)}. Run the model with the same --classes."
            )

    def _convert_to_metres(self, boxes: Detections) -> Detections:
        if self.gsd_m and not self.dataset:
            return replace(boxes, corners=boxes.corners * self.gsd_m)
        sides_m = self._pixel_sides_m[image_positions(boxes, self.images), None]
        return replace(boxes, corners=boxes.corners * sides_m)

    @cached_property
    def _pixel_sides_m(self) -> Floats:
        if unknown := [image.name for image in self.images if not (image.gsd_m or image.crs)]:
            raise _no_pixel_size(unknown[0])
        return np.array([pixel_sides_m(image) for image in self.images])


def read_ground_truth(source: Truth, within: Any = None, **reading: Any) -> GroundTruth:
    """Read COCO, YOLO and the like, or vector labels.

    Args:
        within: Polygons round the ground for which vector labels are complete.
        reading: `images`, `image_size` and `gsd_m`, as `read_dataset` takes them.
    """
    if isinstance(source, str | os.PathLike) and _is_dataset(source):
        source = read_dataset(source, clean=False, **reading)
    if not isinstance(source, Dataset):
        return _read_vector_labels(source, within, reading.get("gsd_m"))
    if within is not None:
        raise InputError("--within is for vector labels. A dataset's images are scored whole.")
    return GroundTruth(source)


def _is_dataset(path: PathLike) -> bool:
    could_be = Path(path).suffix.lower() in _DATASET_SUFFIXES
    return Path(path).is_dir() or (could_be and recognise_format(open_source(path)) != "gis")


def _read_vector_labels(source: Truth, within: Any, gsd_m: float | None) -> GroundTruth:
    from skytally.datasets.gis_labels import read_gis_labels
    from skytally.evaluation import labelled_ground as ground
    from skytally.results.vehicles import load_vehicles
    from skytally.zones.read import read_zones

    name = str(source) if isinstance(source, str | os.PathLike) else "The truth"
    if not (isinstance(source, str | os.PathLike) or hasattr(source, "geometry")):
        source = load_vehicles(source).to_geodataframe()
    drawn = read_gis_labels(source)
    record, is_zones_only = drawn.record, drawn.is_zones_only
    labels = ground.fill_scene_names(drawn.boxes, record, name)
    for drop in drawn.dropped:
        ground.warn_unscored(drop.count, f"labels have {drop.cause}")
    if (is_point := labels.area == 0).any():
        labels = labels.with_columns(point_only=is_point | labels.columns.get("point_only", False))
    areas, masks = (ground.as_regions(drawn.of_kind(kind), labels.crs) for kind in ("area", "mask"))
    checked: Sequence[SceneRecord] = ()
    classes: list[str] = []
    if record and any(area.scene for area in areas):  # a person read what the model could not
        record, checked = ground.ignore_unreadable(record), record.scenes
        classes = list(drawn.classes or ())
    tiles = ground.tiles_of(record.scenes if record else ())
    if within is not None:
        outlines = read_zones(within, in_pixels=labels.crs is None)
        areas += [ground.Region(shape, outlines.crs) for shape in outlines.shapes]
    limits = [ground.Ground(areas, tiles, needs_names=True)] if areas else []
    limits += [ground.Ground(masks, tiles, is_excluded=True)] if masks else []
    limits += ground.find_searched_ground(record, name, is_zones_only and not areas)
    if is_zones_only and not areas:
        message = f"{name} holds only the vehicles in its zones, so no other ground is scored."
        warnings.warn(message, DataWarning, stacklevel=4)
    gsd_m = None if labels.crs else gsd_m
    return GroundTruth(labels, limits, tiles, gsd_m, is_zones_only, checked, classes)


def _pick_images(
    dataset: Dataset, scenes: Sequence[ImageInfo]
) -> tuple[list[ImageInfo], list[Detections]]:
    """Each scene with the area that the dataset says was labelled, and its labels."""
    known, images, labels = [image.name for image in dataset.images], [], []
    positions = match_image_names([scene.name for scene in scenes], known, "the scenes")
    for scene, position in zip(scenes, positions, strict=True):
        if position is None:
            raise InputError(f"{dataset.name} does not list the scene {scene.name}. Leave it out.")
        image = dataset.images[position]
        if image.width and (image.width, image.height) != (scene.width, scene.height):
            raise InputError(
                f"{scene.name} is {scene.width} × {scene.height} px, but its labels are for "
                f"{image.width} × {image.height}. Use the image that was labelled."
            )
        images.append(replace(scene, labelled_area=image.labelled_area))
        labels.append(dataset.labels_of(image))
    return images, labels


def _no_pixel_size(name: str) -> InputError:
    return InputError(
        f"The pixel size of {name} is unknown, so distances cannot be measured. "
        "Give it with --gsd, or --gsd 1 for a distance in pixels."
    )
