"""Reads a dataset of any format."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from skytally.datasets.dataset import Dataset
from skytally.datasets.labels import BOX_COLUMNS
from skytally.datasets.recognise import FORMATS, recognise_format
from skytally.datasets.source import Source
from skytally.errors import InputError
from skytally.options import PathLike
from skytally.runtime import pause_garbage_collector

_FARTHEST_PX = 1e8


@pause_garbage_collector()
def read_dataset(
    source: PathLike | Dataset,
    format: str | None = None,
    *,
    images: PathLike | None = None,
    labels: PathLike | None = None,
    area: PathLike | None = None,
    image_size: tuple[int, int] | None = None,
    gsd_m: float | None = None,
    bands: str | Sequence[int] | None = None,
    clean: bool = True,
    warn: bool = True,
) -> Dataset:
    """Read xView, DOTA, VEDAI, DIOR, FAIR1M, VME, COCO, YOLO, or GeoTIFFs with GIS labels.

    Args:
        source: The dataset's folder, its label file, or a GeoTIFF. A `Dataset` is passed through.
        format: One of `FORMATS`, where it is not to be recognised from the files.
        images: The folder of images, where it is not in the dataset's own.
        labels: The vector file of labels, for GeoTIFFs.
        area: For GeoTIFFs, a vector file round the ground that was labelled, or `near-labels`
            for just the ground within 8 m of a label. The rest is masked out.
        image_size: The width and height of images that are absent.
        gsd_m: The pixel size of images that do not state theirs.
        bands: The red, green and blue bands of GeoTIFFs, from 1.
        clean: Whether to drop the labels of no size and those wholly outside their image.
        warn: Whether to give a `DataWarning` if anything is dropped; `dropped` lists it anyway.
    """
    if isinstance(source, Dataset):
        return source
    files = open_source(source, images, labels, area, image_size, gsd_m, bands)
    name = (format or recognise_format(files)).lower().removesuffix("-obb")
    if name not in FORMATS:
        raise InputError(f"{format!r} is not a format. Choose from {', '.join(FORMATS)}.")
    if files.area and name != "gis":
        raise InputError(f"--area is for labels from a GIS, and {source} is {name}.")
    reader = importlib.import_module(f"skytally.datasets.formats.{name}")
    dataset = finished(reader.read(files), files)
    if clean:
        dataset = cleaned(dataset)
    if warn:
        dataset.warn_dropped()
    return dataset


def open_source(
    source: PathLike,
    images: PathLike | None = None,
    labels: PathLike | None = None,
    area: PathLike | None = None,
    image_size: tuple[int, int] | None = None,
    gsd_m: float | None = None,
    bands: str | Sequence[int] | None = None,
) -> Source:
    """Check the arguments of `read_dataset`."""
    for path in (source, images, labels, None if area == "near-labels" else area):
        if path is not None and not Path(path).exists():
            raise InputError(f"{path} does not exist. Check the path.")
    if gsd_m is not None and not 0 < gsd_m < np.inf:
        raise InputError(f"A pixel size of {gsd_m} m is impossible. Give one such as 0.3.")
    if image_size is not None and min(image_size) < 1:
        raise InputError(f"An image size of {image_size} is impossible. Give one such as 512x512.")
    return Source(
        Path(source),
        None if images is None else Path(images),
        None if labels is None else Path(labels),
        None if area is None else str(area),
        image_size,
        gsd_m,
        None if bands is None else _parsed_bands(bands),
    )


def _parsed_bands(bands: str | Sequence[int]) -> tuple[int, ...]:
    from skytally.imagery.opening import parse_bands

    return parse_bands(bands)


def finished(dataset: Dataset, source: Source) -> Dataset:
    """What a reader gave, with what the user said, and without what no use could be made of."""
    if not dataset.images:
        causes = "".join(f" Dropped {drop}." for drop in dataset.dropped)
        raise InputError(f"{source.path} holds no {dataset.format} labels.{causes}")
    if garbled := [name for name in dataset.classes if "\ufffd" in name]:
        raise InputError(f"The class {garbled[0]} of {source.path} is not in UTF-8. Save it so.")
    images = dataset.sized(source.image_size).images
    if source.gsd_m or source.bands:
        images = tuple(
            replace(image, gsd_m=image.gsd_m or source.gsd_m, bands=source.bands)
            for image in images
        )
    dataset = replace(dataset, images=images).noting(source.stubs)
    if any(image.width for image in images):
        sized = [image.width > 0 and image.height > 0 for image in images]
        dataset = dataset.keep_images(sized, "the image is missing or unreadable")
    labels = dataset.labels
    usable = np.abs(labels.corners).reshape(-1, 8) @ np.ones(8) < _FARTHEST_PX
    for name in BOX_COLUMNS:
        usable &= ~(np.abs(labels.columns[name]) > _FARTHEST_PX)
    dataset = dataset.keep_labels(usable, "no usable coordinates")
    if not len(dataset.labels) and (lost := [d for d in dataset.dropped if d.what == "labels"]):
        raise InputError(f"No label of {source.path} is usable as {dataset.format}: {lost[0]}.")
    return dataset


def cleaned(dataset: Dataset) -> Dataset:
    """Without the labels that show nothing: those of no size, and those wholly off the image."""
    labels = dataset.labels
    has_size = (labels.area > 0) | labels.columns["point_only"]
    dataset = dataset.keep_labels(has_size, "zero size")
    xyxy, sizes = dataset.labels.xyxy, dataset.label_image_sizes
    off = (xyxy[:, 2:] <= 0) | ((xyxy[:, :2] >= sizes) & (sizes > 0))
    return dataset.keep_labels(~(off[:, 0] | off[:, 1]), "wholly outside the image")
