"""What a trained model finds in a dataset's images, kept beside the model."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from skytally.boxes import Detections
from skytally.datasets import Dataset, ImageInfo
from skytally.datasets.headers import probed
from skytally.datasets.rings import holds
from skytally.detectors.load import load_detector
from skytally.evaluation.placing import in_images
from skytally.evaluation.truth import labelled_pixels
from skytally.files.digest import sha256_of
from skytally.files.output import staged_file
from skytally.imagery import open_scene
from skytally.pipeline import Failure, Input, Plan, scan_scenes
from skytally.training.checks import check_trainable
from skytally.workflows.dataset_scenes import as_scene
from skytally.workflows.study.data import digest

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
    return [image if image.crs else probed(image, on_map=True) for image in dataset.images]


def _detected(model: Path, dataset: Dataset, merge: str, device: str) -> Detections:
    check_trainable(dataset)
    detector = load_detector(model, conf=LEAST_CONF, classes="all", device=device)
    images, parts = placed(dataset), []
    inputs = [Input(i.name, partial(open_scene, as_scene(i, i.name))) for i in images]
    for position, scan in enumerate(scan_scenes(inputs, Plan([detector], merge))):
        if isinstance(scan, Failure):
            raise scan.error
        image, found = images[position], replace(scan.found[0], columns={})
        [(_, found)] = in_images(found, [image])
        found = found[holds(labelled_pixels(image), found.centres)]
        parts.append(found.with_columns(position=np.full(len(found), position)))
    return Detections.concat(parts)
