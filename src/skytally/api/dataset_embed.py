"""t-SNE of image features by dataset, which shows domain shift."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from skytally.api.dataset_files import ReadOptions
from skytally.api.dataset_stats import Datasets, read_compared
from skytally.datasets import Dataset
from skytally.datasets.encoders import load_encoder
from skytally.datasets.sampling import example_chip
from skytally.errors import InputError, require
from skytally.files.output import staged_folder
from skytally.files.tables import write_csv
from skytally.options import PathLike
from skytally.progress import progress_bar
from skytally.runtime import check_device, map_ahead

OUTPUT_FILES = ("report.html", "embedding.csv", "features.npy")
CHIP_PX = 512
MAX_IMAGES = 50_000
_LEAST_IMAGES = 4
_NEIGHBOURS = 5
_BATCH = 16


@dataclass(frozen=True, eq=False)
class Embedding:
    """`points` has the columns `dataset`, `image`, `x` and `y`; `features` has the same rows."""

    points: pd.DataFrame
    features: NDArray[Any]
    encoder: str

    @cached_property
    def neighbours(self) -> pd.DataFrame:
        """Per dataset, the share of its images' nearest neighbours that are its own."""
        names = self.points["dataset"].to_numpy()
        finder = require("sklearn.neighbors", "embed").NearestNeighbors(metric="cosine")
        count = min(_NEIGHBOURS, len(names) - 1)
        nearest = finder.fit(self.features).kneighbors(None, count, return_distance=False)
        own = pd.Series((names[nearest] == names[:, None]).mean(axis=1)).groupby(names, sort=False)
        table = pd.DataFrame({"images": own.size(), "own_neighbours": own.mean()})
        table["by_chance"] = (table["images"] - 1) / (len(names) - 1)
        return table.rename_axis("dataset").reset_index()

    def save(self, folder: PathLike, *, overwrite: bool = False) -> Path:
        """Write `report.html`, its figure as PDF and PNG, the points and the features."""
        from skytally.report.dataset_pages import write_embedding_page

        with staged_folder(folder, overwrite) as scratch:
            write_csv(self.points, scratch / "embedding.csv")
            np.save(scratch / "features.npy", self.features)
            write_embedding_page(self.points, self.neighbours, self.encoder, scratch)
        return Path(folder, "report.html")

    def _repr_html_(self) -> str:
        from skytally.report.dataset_figures import embedding_figure
        from skytally.report.page import figure_uri

        picture = f'<img width="640" src="{figure_uri(embedding_figure(self.points))}">'
        return picture + self.neighbours.round(2).to_html(index=False)


def embed_datasets(
    sources: Datasets,
    encoder: PathLike,
    *,
    weights: PathLike | None = None,
    per_dataset: int = 300,
    by: str | None = None,
    device: str = "cpu",
    seed: int = 0,
    **options: Unpack[ReadOptions],
) -> Embedding:
    """Encode a seeded sample of each dataset's images, and lay the features out by t-SNE.

    An image larger than 512 px is represented by a square of that size round one of its labels.

    Args:
        encoder: A timm or Hugging Face name, a folder that either saved, or `prithvi`.
        weights: Prithvi's checkpoint, where it is not to be downloaded.
        by: As for `dataset_stats`.
    """
    manifold = require("sklearn.manifold", "embed")
    check_device(device)
    rng = np.random.default_rng(seed)
    chosen = [
        (dataset, index)
        for dataset in read_compared(sources, by, options)
        for index in _sampled(dataset, per_dataset, rng)
    ]
    if not _LEAST_IMAGES <= len(chosen) <= MAX_IMAGES:
        raise InputError(
            f"That is {len(chosen):,} images, and t-SNE takes {_LEAST_IMAGES} to {MAX_IMAGES:,}. "
            "Change --per-dataset, or tile the scenes first."
        )
    network = load_encoder(str(encoder), None if weights is None else Path(weights))
    parts = []
    # One reader, so that the chips are drawn in order.
    with progress_bar("Encoding", len(chosen)) as advance, ThreadPoolExecutor(1) as reader:
        chips = map_ahead(
            reader, lambda pair: example_chip(*pair, CHIP_PX, rng)[0], chosen, 2 * _BATCH
        )
        while batch := list(islice(chips, _BATCH)):
            parts.append(network.features(batch, device))
            advance(len(batch))
    features = np.concatenate(parts)
    perplexity = min(30, (len(features) - 1) / 3)
    layout = manifold.TSNE(perplexity=perplexity, metric="cosine", random_state=seed)
    x, y = layout.fit_transform(features).T
    names = [(dataset.name, dataset.images[index].name) for dataset, index in chosen]
    points = pd.DataFrame(names, columns=["dataset", "image"]).assign(x=x, y=y)
    return Embedding(points, features, network.name)


def _sampled(dataset: Dataset, most: int, rng: np.random.Generator) -> list[int]:
    present = [index for index, image in enumerate(dataset.images) if image.path]
    if not present:
        raise InputError(f"The images of {dataset.name} are absent. Pass --images FOLDER.")
    return sorted(rng.permutation(present)[: max(most, 0)].tolist())
