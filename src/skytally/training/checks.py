"""What is refused before any training starts."""

from __future__ import annotations

from skytally.datasets import Dataset
from skytally.errors import ImageryError, InputError

_COARSEST_M = 1.02


def check_trainable(dataset: Dataset, *, labelled: bool = True) -> None:
    """Every image must be there and have a pixel size, and some must have labels."""
    if labelled and dataset.labels.columns["ignore"].all():
        raise InputError(f"{dataset.name} has no vehicle labels. Give a dataset that has some.")
    lost = [drop for drop in dataset.dropped if drop.what == "images" and "missing" in drop.cause]
    missing = [i.name for i in dataset.images if i.path is None or not i.path.exists()]
    if missing or lost:
        count = len(missing) + sum(drop.count for drop in lost)
        raise InputError(
            f"{dataset.name} lacks {count:,} of its images, such as "
            f"{missing[0] if missing else lost[0].example}. Say where they are with --images, "
            "or leave them out with `skytally dataset convert --skip-missing`."
        )
    for image in dataset.images:
        if image.gsd_m is None:
            raise InputError(
                f"The pixel size of {image.name} in {dataset.name} is unknown. "
                "Give it in metres, as in --gsd 0.3."
            )
        if image.gsd_m > _COARSEST_M:
            raise ImageryError(
                f"{image.name} has {image.gsd_m:.3g} m pixels, too coarse to show cars. "
                "Train on imagery of 1 m or finer."
            )
