"""What a trained model finds in a dataset's images, kept beside the model."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from skytally.api.dataset_scenes import as_scene
from skytally.boxes import Detections
from skytally.datasets import Dataset, ImageInfo
from skytally.datasets.headers import read_header
from skytally.datasets.rings import contains_points
from skytally.detectors.load import load_detector
from skytally.evaluation.ground_truth import labelled_pixels
from skytally.evaluation.placing import group_by_image
from skytally.files.inputs import sha256_of
from skytally.files.output import staged_file
from skytally.options import ModelOptions
from skytally.pipeline.models import ModelSet
from skytally.pipeline.run import find_vehicles
from skytally.studies.data import digest
from skytally.training.checks import check_trainable

LEAST_CONF = 0.02


def predictions(model: Path, dataset: Dataset, merge: str, device: str) -> Detections:
    """Boxes of every class down to `LEAST_CONF`, in pixels, with an `image` column."""
    weights = sha256_of(model)[:16]
    cached = model.parent / "predictions" / f"{weights}-{digest(dataset)}-{merge}.npz"
    if not cached.exists():
        found = _detected(model, dataset, merge, device)
        with staged_file(cached, overwrite=True) as scratch:
            arrays = found.corners, found.score, found.class_id, found.classes
            np.savez(scratch, *arrays, found.columns["position"])
    with np.load(cached) as file:
        corners, score, class_id, classes, position = file.values()
    names = np.array([image.name for image in dataset.images], object)
    found = Detections(corners, score, class_id, tuple(classes.tolist()))
    return found.with_columns(image=names[position])


def placed(dataset: Dataset) -> list[ImageInfo]:
    """The images, each with the place on the map that its file gives."""
    return [image if image.crs else read_header(image, on_map=True) for image in dataset.images]


def _detected(model: Path, dataset: Dataset, merge: str, device: str) -> Detections:
    check_trainable(dataset)
    detector = load_detector(model, conf=LEAST_CONF, classes="all", device=device)
    images, parts = placed(dataset), []
    models = ModelSet([detector], (), ModelOptions(merge=merge))
    results, _ = find_vehicles([as_scene(image, image.name) for image in images], models)
    for position, result in enumerate(results):
        image, found = images[position], replace(result.vehicles, columns={})
        [(_, found)] = group_by_image(found, [image])
        found = found[contains_points(labelled_pixels(image), found.centres)]
        parts.append(found.with_columns(position=np.full(len(found), position)))
    return Detections.concat(parts)
