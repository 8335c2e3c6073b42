"""Pairs a dataset's images, by name, with another dataset's or with the rows of a table."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from skytally.datasets.dataset import Dataset
from skytally.errors import DataWarning, InputError
from skytally.files.image_names import name_parts
from skytally.options import PathLike

_IMAGE_COLUMNS = ("image", "file_name", "filename", "name")


def with_fields(dataset: Dataset, table_file: PathLike | None) -> Dataset:
    """With a table's columns as fields of the images that its `image` column names."""
    if table_file is None:
        return dataset
    from skytally.files.tables import read_table

    table = read_table(table_file, [_IMAGE_COLUMNS]).drop_duplicates()
    names = table.pop(next(name for name in _IMAGE_COLUMNS if name in table))
    rows, found = table.to_dict("records"), _positions(dataset, list(names), str(table_file))
    images = (
        image if row is None else replace(image, fields={**image.fields, **rows[row]})
        for image, row in zip(dataset.images, found, strict=True)
    )
    return replace(dataset, images=tuple(images))


def on_common_ground(first: Dataset, second: Dataset) -> tuple[Dataset, Dataset]:
    """Both with the images of `second`, in one order and under the names of `first`, and with only
    the labels on ground that was labelled in both."""
    found = _positions(second, [image.name for image in first.images], first.name)
    shared = [index for index in found if index is not None]
    twins = tuple(first.images[index] for index in shared)
    second = second.keep_images([index is not None for index in found])
    for one, other in zip(twins, second.images, strict=True):
        if one.width and other.width and (one.width, one.height) != (other.width, other.height):
            raise InputError(f"{one.name} has another size in {second.name}. Label it as it is.")
    second = second.renamed([image.name for image in twins])
    first = replace(first.keep_images(np.isin(range(len(first.images)), shared)), images=twins)
    return _within(first, second), _within(second, first)


def _keys(name: str) -> tuple[str, str]:
    """A name with its folders, joined as the flat formats join them, and without."""
    parts, _ = name_parts(name)
    return "_".join(parts), parts[-1]


def _positions(dataset: Dataset, names: Sequence[str], where: str) -> list[int | None]:
    """Where in `names` each image is. A key that several names share finds none of them."""
    position: dict[str, int | None] = {}
    for index, name in enumerate(names):
        for key in set(_keys(name)):
            position[key] = None if key in position else index
    found = [
        next((position[key] for key in _keys(image.name) if key in position), None)
        for image in dataset.images
    ]
    if lacking := found.count(None):
        message = (
            f"{lacking:,} of the images of {dataset.name} are not in {where}, or not just once "
            f"(first: {dataset.images[found.index(None)].name})."
        )
        if lacking == len(found):
            raise InputError(f"{message} Both must name the same files.")
        warnings.warn(message, DataWarning, stacklevel=4)
    return found


def _within(dataset: Dataset, other: Dataset) -> Dataset:
    keep = np.ones(len(dataset.labels), bool)
    for image, rows in zip(other.images, dataset.label_rows, strict=True):
        if image.labelled_area is not None:
            from skytally.datasets.rings import contains_points, from_rings

            keep[rows] = contains_points(
                from_rings(image.labelled_area), dataset.labels[rows].centres
            )
    return dataset.keep_labels(keep)
