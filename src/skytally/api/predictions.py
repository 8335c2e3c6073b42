"""Reading predictions into the frame of the labels that they are scored against."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from skytally.boxes import Detections
from skytally.datasets import Dataset, ImageInfo
from skytally.datasets.formats.results import is_in_pixels, read_predictions
from skytally.datasets.units import image_positions
from skytally.errors import DataWarning, InputError
from skytally.options import PathLike

if TYPE_CHECKING:
    import geopandas as gpd

    from skytally.results.vehicles import Vehicles

    Predictions: TypeAlias = PathLike | Detections | Vehicles | gpd.GeoDataFrame


def _pixel_file(source: Predictions) -> Path | None:
    """The path, if it is one of COCO results or YOLO text."""
    if not isinstance(source, str | os.PathLike):
        return None
    if not Path(source).exists():
        raise InputError(f"{source} does not exist. Check the path.")
    return Path(source) if is_in_pixels(source) else None


def in_dataset(name: str, source: Predictions, dataset: Dataset) -> Detections:
    """Predictions in the pixels of the dataset's images, in the order in which COCO ranks ties."""
    images = dataset.images
    if all(isinstance(image.id, int) for image in images):
        images = tuple(sorted(images, key=lambda image: image.id or 0))
    if path := _pixel_file(source):
        ids = dataset.category_ids or {name: k for k, name in enumerate(dataset.classes)}
        found = read_predictions(path, images, {k: name for name, k in ids.items()})
        found = found[np.argsort(image_positions(found, images), kind="stable")]
    else:
        from skytally.evaluation.placing import group_by_image
        from skytally.results.vehicles import load_vehicles

        boxes = load_vehicles(source).detections
        rows, parts = zip(*group_by_image(boxes, images), strict=True)
        found = Detections.concat(parts)
        if lost := len(boxes) - len(np.unique(np.concatenate(rows))):
            if not len(found):
                raise InputError(f"No box of {name} is in an image of {dataset.name}.")
            message = f"{lost:,} boxes of {name} are in no image of {dataset.name}, and not scored."
            warnings.warn(message, DataWarning, stacklevel=4)
    return _on_labelled_ground(found, images)


def _on_labelled_ground(found: Detections, images: Sequence[ImageInfo]) -> Detections:
    partly = [image for image in images if image.labelled_area is not None]
    if not partly:
        return found
    from skytally.datasets.rings import contains_points
    from skytally.evaluation.ground_truth import labelled_pixels
    from skytally.evaluation.placing import group_by_image

    keep = np.ones(len(found), bool)
    for image, (rows, part) in zip(partly, group_by_image(found, partly), strict=True):
        keep[rows] = contains_points(labelled_pixels(image), part.centres)
    return found[keep]


def beside_vectors(
    source: Predictions, labels: Detections, images: Sequence[ImageInfo]
) -> Detections:
    """Predictions in the labels' kind of frame."""
    from skytally.evaluation.placing import group_by_image
    from skytally.results.vehicles import load_vehicles

    if not (path := _pixel_file(source)):
        return load_vehicles(source).detections
    if not images:
        raise InputError(
            f"{path} is in pixels and the labels are a vector file. Name the scenes with --images."
        )
    found = read_predictions(path, images)
    if labels.crs is None:
        return found
    parts = zip(images, group_by_image(found, images), strict=True)
    placed = [replace(p, corners=i.on_map(p.corners), crs=i.crs) for i, (_, p) in parts]
    return Detections.concat([part.to_crs(placed[0].crs) for part in placed])
