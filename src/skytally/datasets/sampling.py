"""Random shares of a dataset, and a random look at an image."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from skytally.boxes import Detections
from skytally.datasets.dataset import Dataset, ImageInfo
from skytally.datasets.pixels import load_image
from skytally.datasets.tiling import origin_of
from skytally.errors import InputError


def strata(dataset: Dataset, by: Sequence[str]) -> list[str]:
    """Each image's values of some fields: `source`, `split`, `gsd_m`, `scene` or one of its own."""

    def values(image: ImageInfo) -> dict[str, object]:
        own = {"source": image.source, "split": image.split, "scene": origin_of(image).scene}
        gsd = dict.fromkeys(("gsd", "gsd_m"), image.gsd_m and round(image.gsd_m, 2))
        return {**own, **gsd, **{key.lower(): value for key, value in image.fields.items()}}

    table = [values(image) for image in dataset.images]
    known = {key for row in table for key, value in row.items() if value not in (None, "")}
    for name in by:
        if name.lower() not in known:
            raise InputError(
                f"No image of {dataset.name} has a {name!r}. Choose from "
                f"{', '.join(sorted(known - {'gsd'}))}, or add it with --fields TABLE."
            )
    cells = ([row.get(name.lower()) for name in by] for row in table)
    return [", ".join("none" if v in (None, "") else str(v) for v in row) for row in cells]


def stratified_sample(
    dataset: Dataset, share: float = 0.05, by: Sequence[str] = (), seed: int = 0
) -> Dataset:
    """A share of the images, rounded up, in proportion to the strata and with one from each."""
    if not 0 < share <= 1:
        raise InputError(f"{share} is not a share. Give a number from 0 to 1, such as 0.05.")
    rng = np.random.default_rng(seed)
    stratum = np.unique(strata(dataset, by), return_inverse=True)[1]
    sizes = np.bincount(stratum)
    total = math.ceil(round(share * len(stratum), 9))
    exact = sizes * total / len(stratum)
    quotas = np.maximum(exact.astype(int), 1)
    quotas[
        np.lexsort((rng.random(len(sizes)), quotas - exact))[: max(total - quotas.sum(), 0)]
    ] += 1
    by_name = np.argsort([image.name for image in dataset.images], kind="stable")
    order = by_name[np.lexsort((rng.random(len(stratum)), stratum[by_name]))]
    rank = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    keep = np.zeros(len(order), bool)
    keep[order] = rank < np.repeat(quotas, sizes)
    return dataset.keep_images(keep)


def example_chip(
    dataset: Dataset, index: int, side_px: int, rng: np.random.Generator
) -> tuple[np.ndarray, Detections]:
    """The pixels and labels of a square of an image, round one of its labels if it has any."""
    image, labels = dataset.images[index], dataset.labels[dataset.label_rows[index]]
    size = np.array([image.width, image.height])
    side = int(min(side_px, *size))
    middle = labels.centres[rng.integers(len(labels))] if len(labels) else size / 2
    x, y = (middle - side / 2).clip(0, size - side).astype(int).tolist()
    chip = image.window(x, y, side, side)
    return np.ascontiguousarray(load_image(chip).rgb), labels.shifted(-x, -y)
