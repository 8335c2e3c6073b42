"""`evaluate boxes`: saved predictions against labels."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from skytally.boxes import Detections
from skytally.datasets import Dataset, ImageInfo, map_classes
from skytally.datasets.classes import ClassMap
from skytally.datasets.units import in_metres
from skytally.errors import DataWarning, InputError
from skytally.evaluation.boxes import BoxScores
from skytally.evaluation.frames import Match, common_match, repeated_ground
from skytally.files.output import PathLike
from skytally.machine import collector_paused
from skytally.workflows.box_evaluation import BoxEvaluation
from skytally.workflows.naming import named
from skytally.workflows.predictions import beside_vectors, in_dataset
from skytally.workflows.truth import read_truth

if TYPE_CHECKING:
    from skytally.evaluation.truth import VectorLabels
    from skytally.workflows.predictions import Predictions
    from skytally.workflows.truth import Truth
    from skytally.zones.reading import ZoneSource

_MOST_OUTSIDE = 0.25


@collector_paused()
def evaluate_boxes(
    truth: Truth,
    predictions: Predictions | Sequence[Predictions] | Mapping[str, Predictions],
    *,
    match: Match = "auto",
    iou: float = 0.5,
    distance_m: float = 2.0,
    conf: float | None = None,
    class_map: ClassMap | None = None,
    one_class: bool | None = None,
    size_edges: Sequence[float] | None = None,
    images: PathLike | None = None,
    image_size: tuple[int, int] | None = None,
    gsd_m: float | None = None,
    split: str | None = None,
    within: ZoneSource | None = None,
) -> BoxEvaluation:
    """Score one or more models' predictions against labels.

    Args:
        truth: COCO, YOLO or any other dataset that `read_dataset` takes, or vector labels.
        predictions: COCO results, YOLO text, a vector file or what `detect` gave; or several,
            as a list or by name.
        match: `horizontal`, `oriented` or `distance`; see `BoxScores`, also for `iou`,
            `one_class` and `size_edges`.
        distance_m: How far apart the centres of a true prediction and its label may be.
        conf: By default every score, or the threshold that `compare` saved the boxes with.
        class_map: Renames a dataset's classes, as `convert_dataset` does.
        images: Where the images are, for overlays. With vector labels, a raster or a folder of
            them; only the ground that they cover is scored.
        image_size: The width and height of a dataset's images, where they are absent.
        gsd_m: The pixel size of images that are not on the map, for matching by distance.
        split: The dataset's split. By default, the splits that hold predictions.
        within: Polygons round the ground that was labelled, for vector labels.
    """
    labels = read_truth(truth, within, images=images, image_size=image_size, gsd_m=gsd_m)
    if not (sources := named(predictions, "predictions")):
        raise InputError("There are no predictions to score. Give at least one set.")
    settings: dict[str, Any] = {"iou": iou, "distance": distance_m}
    settings["conf"] = {k: _least(each) if conf is None else conf for k, each in sources.items()}
    settings |= {"one_class": one_class, "size_edges": size_edges}
    if not isinstance(labels, Dataset):
        if split or class_map:
            raise InputError("--split and --class-map are for datasets, not for vector labels.")
        return _against_vectors(labels, sources, images, gsd_m, match, settings)
    labels = labels if class_map is None else map_classes(labels, class_map)
    return _against_dataset(labels, sources, split, match, settings)


def _least(source: Predictions) -> float:
    if not str(source if isinstance(source, str | os.PathLike) else "").lower().endswith(".gpkg"):
        return 0.0
    from skytally.files.vehicles import least_counted

    return least_counted(source)


def _against_dataset(
    dataset: Dataset,
    sources: Mapping[str, Predictions],
    split: str | None,
    match: Match,
    settings: dict[str, Any],
) -> BoxEvaluation:
    if split is not None:
        dataset = replace(dataset.asked_split(split), name=f"the {split} split of {dataset.name}")
    found = {name: in_dataset(name, source, dataset) for name, source in sources.items()}
    if len(dataset.splits) > 1 and any(map(len, found.values())):
        seen = {name for part in found.values() for name in set(part.columns["image"])}
        splits = {image.split for image in dataset.images if image.name in seen}
        dataset = dataset.keep_images([image.split in splits for image in dataset.images])
    if match == "auto":
        match = common_match([dataset.labels, *found.values()])
    labels = (dataset.horizontal() if match == "horizontal" else dataset).labels

    unknown = [image.name for image in dataset.images if not (image.gsd_m or image.crs)]
    if unknown and match == "distance":
        raise _no_pixel_size(unknown[0])

    def measured(boxes: Detections) -> Detections:
        return in_metres(boxes, dataset.images) if match == "distance" else boxes

    settings |= {"in_metres": match == "distance", "supercategories": dataset.supercategories}
    parts = {name: measured(part) for name, part in found.items()}
    scores = _scored_alike(measured(labels), parts, {**settings, "match": match})
    return BoxEvaluation(labels, found, scores, dataset.images)


def _against_vectors(
    truth: VectorLabels,
    sources: Mapping[str, Predictions],
    scenes: PathLike | None,
    gsd_m: float | None,
    match: Match,
    settings: dict[str, Any],
) -> BoxEvaluation:
    labels, images = truth.boxes, _scene_images(scenes) if scenes else []
    found = {name: beside_vectors(source, labels, images) for name, source in sources.items()}
    sides = [truth.on_labelled_ground(side) for side in (labels, *found.values())]
    if images:
        from skytally.evaluation.placing import in_images

        rows = ([rows for rows, _ in in_images(side, images)] for side in sides)
        sides = [side[np.unique(np.concatenate(r))] for side, r in zip(sides, rows, strict=True)]
    if len(labels) and not len(sides[0]):
        raise InputError(f"No label lies on {scenes or 'the area of --within'}. Check their CRS.")
    labels, found = sides[0], dict(zip(found, sides[1:], strict=True))
    if labels.crs is None and gsd_m is not None:
        if not gsd_m > 0:
            raise InputError(f"A pixel size of {gsd_m} m is impossible. Give one such as 0.3.")
        sides = [replace(side, corners=side.corners * gsd_m) for side in sides]
        settings["in_metres"] = True
    parts = dict(zip(found, sides[1:], strict=True))
    scores = _scored_alike(sides[0], parts, {**settings, "match": match})
    for name, each in scores.items():
        if each.match == "distance" and each.unit == "px":
            raise _no_pixel_size("the labels")
        if repeated := repeated_ground(labels, found[name]):
            raise InputError(
                f"{name} holds {' and '.join(repeated)}, which show the same ground. Score one "
                "scene at a time, or give the labels a `scene` column."
            )
        if each.apart:
            raise InputError(
                f"The boxes of {name} lie nowhere near the labels. Check that both are of the "
                "same scenes, and their CRS."
            )
        if not images and not len(truth.areas):
            _check_extents(name, labels, found[name])
    return BoxEvaluation(labels, found, scores, images)


def _scored_alike(
    labels: Detections, found: Mapping[str, Detections], settings: dict[str, Any]
) -> dict[str, BoxScores]:
    """Where one model needs a looser way of matching, or has no classes, that goes for all."""
    scores = {
        name: BoxScores(labels, part, **settings | {"conf": settings["conf"][name]})
        for name, part in found.items()
    }
    looser: dict[str, Any] = {}
    if len(matches := {each.match for each in scores.values()}) > 1:
        looser["match"] = "distance" if "distance" in matches else "horizontal"
    if len({len(each.classes) == 1 for each in scores.values()}) > 1:
        looser["one_class"] = True
    if looser:
        return _scored_alike(labels, found, settings | looser)
    for name, each in scores.items():
        _check_classes(name, labels, found[name], each)
    return scores


def _check_classes(name: str, labels: Detections, found: Detections, scores: BoxScores) -> None:
    """`large` against `Bus` and `Truck` is all false and missed, through no fault of the model."""
    if len(scores.classes) < 2:
        return
    known, given = ({kind.casefold() for kind in side.classes} for side in (labels, found))
    if known - given and given - known:
        warnings.warn(
            f"{name} has the classes {', '.join(sorted(given - known))}, which cannot match the "
            f"labels' {', '.join(sorted(known - given)[:9])}. Use --class-map or --one-class.",
            DataWarning,
            stacklevel=5,
        )


def _check_extents(name: str, labels: Detections, found: Detections) -> None:
    """Vector files do not say what ground they are for, so only a doubt can be raised."""
    if min(len(labels), len(found)) < 20:
        return
    a, b = labels.centres, found.to_crs(labels.crs).centres
    for own, other, what, remedy in (
        (a, b, f"labels lie outside the extent of {name}", "name its scenes with --images"),
        (b, a, f"boxes of {name} lie outside the labels' extent", "outline it with --within"),
    ):
        margin = np.ptp(other, axis=0) / 10
        outside = ((own < other.min(0) - margin) | (own > other.max(0) + margin)).any(1).mean()
        if outside > _MOST_OUTSIDE:
            message = f"{outside:.0%} of the {what}. If it covers less ground, {remedy}."
            warnings.warn(message, DataWarning, stacklevel=5)


def _scene_images(scenes: PathLike) -> list[ImageInfo]:
    from skytally.datasets.headers import probed
    from skytally.datasets.read import open_source
    from skytally.files.suffixes import IMAGE_SUFFIXES

    files = open_source(scenes).files(*IMAGE_SUFFIXES)
    images = [probed(ImageInfo(file.name, path=file), on_map=True) for file in files]
    unread = [image.name for image in images if image.path is None]
    if unread or not images:
        raise InputError(f"{unread[0] if unread else scenes} is not imagery. Check --images.")
    return images


def _no_pixel_size(name: str) -> InputError:
    return InputError(
        f"The pixel size of {name} is unknown, so distances cannot be measured. "
        "Give it with --gsd, or --gsd 1 for a distance in pixels."
    )
