"""Saved predictions: naming them, reading them, and scoring several alike against one truth."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from skytally.boxes import Detections
from skytally.boxes.detections import Floats
from skytally.datasets import ImageInfo, map_classes
from skytally.datasets.formats.predictions import is_in_pixels, read_predictions
from skytally.datasets.images import image_positions, read_header
from skytally.datasets.read import open_source
from skytally.errors import InputError, list_some
from skytally.evaluation.alignment import check_one_date, image_names
from skytally.evaluation.box_metrics import BoxScores
from skytally.evaluation.ground_truth import GroundTruth
from skytally.files.inputs import IMAGE_SUFFIXES
from skytally.options import MATCH_DISTANCE_M, BoxOptions, Match, as_list

if TYPE_CHECKING:
    from skytally.results.record import VehicleRecord

_MOST_OUTSIDE = 0.25
_SURE_SCORE = 0.25


def name_models(sources: Any, fallback: str) -> dict[str, Any]:
    """One model or file, a list or a mapping, by name.

    `NAME=PATH` names a file. Otherwise it goes by its stem, with the nearest folder that differs
    where stems repeat, as `best.pt` does.
    """
    if isinstance(sources, Mapping):
        return {str(name): source for name, source in sources.items()}
    listed, trails = as_list(sources), []
    for index, source in enumerate(listed):
        if isinstance(source, str) and "=" in source and not Path(source).exists():
            name, listed[index] = source.split("=", 1)
            trails.append([name])
        elif isinstance(source, str | os.PathLike):
            path = Path(os.fspath(source).split(",")[0]).absolute()
            trails.append([path.stem, *reversed(path.parent.parts)])
        else:
            trails.append([getattr(getattr(source, "spec", None), "name", fallback)])
    result: dict[str, Any] = {}
    for trail, source in zip(trails, listed, strict=True):
        name = base = _tell_apart(trail, [other for other in trails if other[0] == trail[0]])
        number = 1
        while name in result:
            number += 1
            name = f"{base} ({number})"
        result[name] = source
    return result


def limit_truth(truth: GroundTruth, options: BoxOptions) -> tuple[GroundTruth, Sequence[ImageInfo]]:
    """Apply `--class-map`, `--split` and `--images`. Also gives the images of the labels."""
    if dataset := truth.dataset:
        if options.class_map is not None:
            dataset = map_classes(dataset, options.class_map)
        if (split := options.split) is not None:
            dataset = replace(
                dataset.require_split(split), name=f"the {split} split of {dataset.name}"
            )
        return GroundTruth(dataset), dataset.images
    if options.split or options.class_map or options.image_size:
        raise InputError("--split, --class-map and --image-size are for datasets. Leave them out.")
    if options.images is None:
        return truth, ()
    from skytally.evaluation.labelled_ground import outline_images

    files = open_source(options.images).files(*IMAGE_SUFFIXES)
    images = [read_header(ImageInfo(file.name, path=file), on_map=True) for file in files]
    unread = [image.name for image in images if image.path is None]
    if unread or not images:
        raise InputError(f"{[*unread, options.images][0]} is not imagery. Check --images.")
    covered = outline_images(images, on_map=truth.all_labels.crs is not None)
    return replace(truth, limits=[*truth.limits, covered]), images


def score_predictions(
    truth: GroundTruth, sources: Mapping[str, Any], images: Sequence[ImageInfo], options: BoxOptions
) -> tuple[Detections, dict[str, Detections], dict[str, BoxScores]]:
    """The labels and each model's boxes on the ground that all of them cover, and their scores."""
    if len(truth.all_labels) and not len(truth.labels):
        raise InputError("No label lies on --images, or in the labelled area. Check their CRS.")
    is_outlined = any(not limit.is_excluded for limit in truth.limits)
    found, records, confs = {}, {}, {}
    for name, source in sources.items():
        found[name], record = _load(name, source, truth, images)
        if record:
            records[name] = record
        if not truth.dataset:
            found[name] = _name_as_labels(found[name], truth)
        confs[name] = ((record and record.conf) or 0.0) if options.conf is None else options.conf
    if (dataset := truth.dataset) and len(dataset.splits) > 1 and any(map(len, found.values())):
        seen = {name for part in found.values() for name in set(part.columns["image"])}
        splits = {image.split for image in dataset.images if image.name in seen}
        truth = GroundTruth(dataset.keep_images([i.split in splits for i in dataset.images]))
    outlined = [name for name, r in records.items() if any(s.footprint for s in r.scenes)]
    for name, record in records.items():
        truth = truth.limit_to_searched(record, name, is_outlined=options.within is not None)
    found = {name: truth.keep_scored(part) for name, part in found.items()}
    match = truth.choose_match(options.match, list(found.values()))
    scores = _score_alike(truth, found, confs, match, options)
    for name, part in found.items():
        if len(scores[name].classes) > 1 and options.one_class is None:
            _check_classes(name, truth.labels, part)
        if not truth.dataset:
            _check_same_ground(name, truth.labels, part, scores[name])
            if not is_outlined:
                _check_extents(name, truth.labels, part, is_searched_known=name in outlined)
    return truth.labels_for(match), found, scores


def _tell_apart(trail: Sequence[str], namesakes: Sequence[Sequence[str]]) -> str:
    for level, folder in enumerate(trail[1:], 1):
        if any(other[level : level + 1] not in ([folder], []) for other in namesakes):
            return f"{folder}/{trail[0]}"
    return trail[0]


def _load(
    name: str, source: Any, truth: GroundTruth, images: Sequence[ImageInfo]
) -> tuple[Detections, VehicleRecord | None]:
    """Boxes in the labels' kind of frame. A dataset's are in the order in which COCO ranks ties."""
    if all(isinstance(image.id, int) for image in images):
        images = sorted(images, key=lambda image: image.id or 0)
    if isinstance(source, str | os.PathLike):
        if not Path(source).exists():
            raise InputError(f"{source} does not exist. Check the path.")
        if is_in_pixels(source):
            return _read_pixel_file(Path(source), truth, images), None
    from skytally.evaluation import labelled_ground as ground

    boxes, record = ground.load_boxes(source, name)
    if not truth.dataset:
        return boxes, record
    tiles = ground.tiles_of(record.scenes if record else ())
    rows, parts = zip(*ground.group_by_image(boxes, images, tiles), strict=True)
    placed = len(np.unique(np.concatenate(rows)))
    if len(boxes) and not placed:
        raise InputError(f"No box of {name} is in an image of {truth.dataset.name}.")
    ground.warn_unscored(
        len(boxes) - placed, f"boxes of {name} are in no image of {truth.dataset.name}"
    )
    return Detections.concat(parts), record


def _name_as_labels(found: Detections, truth: GroundTruth) -> Detections:
    from skytally.evaluation.labelled_ground import respell_scenes

    if (names := image_names(truth.all_labels)) is None:
        return found
    return respell_scenes(found, list(dict.fromkeys(names)), truth.tiles)


def _read_pixel_file(path: Path, truth: GroundTruth, images: Sequence[ImageInfo]) -> Detections:
    if dataset := truth.dataset:
        is_yolo, mapped_ids = dataset.format == "yolo", dataset.mapped_ids
        found = read_predictions(
            path, images, dataset.categories, is_yolo=is_yolo, mapped_ids=mapped_ids
        )
        return found[np.argsort(image_positions(found, images), kind="stable")]
    if not images:
        raise InputError(
            f"{path} is in pixels and the labels are a vector file. Name the scenes with --images."
        )
    found = read_predictions(path, images)
    if truth.all_labels.crs is None:
        return found
    from skytally.evaluation.labelled_ground import group_by_image

    parts = zip(images, group_by_image(found, images), strict=True)
    placed = [replace(p, corners=i.on_map(p.corners), crs=i.crs) for i, (_, p) in parts]
    return Detections.concat([part.to_crs(placed[0].crs) for part in placed])


def _score_alike(
    truth: GroundTruth,
    found: Mapping[str, Detections],
    confs: Mapping[str, float],
    match: Match,
    options: BoxOptions,
) -> dict[str, BoxScores]:
    """Where one model needs a looser way of matching, or has no classes, that goes for all."""
    settings: dict[str, Any] = {"iou": options.iou, "size_edges": options.size_edges}
    settings |= {"one_class": options.one_class, "distance": options.distance_m or MATCH_DISTANCE_M}
    scores = {k: truth.score(part, match, conf=confs[k], **settings) for k, part in found.items()}
    if len(matches := {each.match for each in scores.values()}) > 1:
        looser: Match = "distance" if "distance" in matches else "horizontal"
        return _score_alike(truth, found, confs, looser, options)
    if len({len(each.classes) == 1 for each in scores.values()}) > 1:
        return _score_alike(truth, found, confs, match, replace(options, one_class=True))
    return scores


def _check_classes(name: str, labels: Detections, found: Detections) -> None:
    """`large` against `Bus` and `Truck` is all false and missed, through no fault of the model."""
    known, given = ({kind.casefold() for kind in side.classes} for side in (labels, found))
    unknown = {kind.casefold() for kind in set(found.class_name)} - known
    if unknown and (unfound := {kind.casefold() for kind in set(labels.class_name)} - given):
        raise InputError(
            f"{name} has the classes {list_some(sorted(unknown))}, which cannot match the labels' "
            f"{list_some(sorted(unfound))}. Rename them (in a dataset, with --class-map), or "
            "pass --one-class."
        )


def _check_same_ground(name: str, labels: Detections, found: Detections, scores: BoxScores) -> None:
    check_one_date(found, name, labels)
    check_one_date(labels, "The truth", found)
    if scores.lie_apart:
        raise InputError(
            f"The boxes of {name} lie nowhere near the labels. Check that both are of the same "
            "scenes, and their CRS."
        )


def _check_extents(
    name: str, labels: Detections, found: Detections, is_searched_known: bool
) -> None:
    """Vector files of other programs do not say what ground they cover, so extents must tell."""
    if min(len(labels), len(found)) < 20:
        return

    def share_outside(points: Floats, others: Floats) -> float:
        margin = np.ptp(others, axis=0) / 10
        is_outside = (points < others.min(0) - margin) | (points > others.max(0) + margin)
        return is_outside.any(1).sum() / max(len(points), 1)

    labelled, predicted = labels.centres, found.to_crs(labels.crs).centres
    remedy = "Say what to score: name the scenes with --images, or outline it with --within."
    if (share := share_outside(predicted[found.score >= _SURE_SCORE], labelled)) > _MOST_OUTSIDE:
        raise InputError(f"{share:.0%} of the boxes of {name} lie beyond the labels. {remedy}")
    if not is_searched_known and (share := share_outside(labelled, predicted)) > _MOST_OUTSIDE:
        raise InputError(f"{share:.0%} of the labels lie beyond the boxes of {name}. {remedy}")
