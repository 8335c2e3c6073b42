"""`dataset stats` and `dataset embed`: datasets side by side, by their labels or their pixels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from skytally.datasets import Dataset
from skytally.datasets.read import read_source
from skytally.datasets.statistics import Row, class_rows, divide_for_comparison, overview_rows
from skytally.files.output import input_paths, staged_folder
from skytally.options import (
    DatasetOptions,
    EmbedOptions,
    PathLike,
    as_list,
    check_keywords,
    document_options,
)

if TYPE_CHECKING:
    import pandas as pd

Datasets = PathLike | Dataset | Sequence[PathLike | Dataset]
STATS_FILES = ("report.html", "report_figures", "overview.csv", "classes.csv")
EMBED_FILES = ("report.html", "report_figures", "embedding.csv", "features.npy")


@document_options(DatasetOptions)
def dataset_stats(
    sources: Datasets, *, by: str | None = None, seed: int = 0, **options: Any
) -> DatasetStats:
    """Count and measure datasets side by side.

    >>> skytally.dataset_stats("demo/synthetic_truth.gpkg").overview["objects"].tolist()
    [196]

    Args:
        by: A field, such as `split`, whose values are compared as if they were datasets. A lone
            dataset of several sources is compared by `source`.
        seed: Chooses the report's example chips.
    """
    check_keywords(options, DatasetOptions)
    return DatasetStats(tuple(_read_datasets(sources, by, DatasetOptions.pick(options))), seed)


@document_options(EmbedOptions, DatasetOptions)
def embed_datasets(
    sources: Datasets, encoder: PathLike, *, by: str | None = None, seed: int = 0, **options: Any
) -> Embedding:
    """Encode a seeded sample of each dataset's images, and lay the features out by t-SNE.

    An image larger than 512 px is represented by a square of that size round one of its labels.

    >>> skytally.embed_datasets(["vme", "xview"], "resnet50").save("shift")  # doctest: +SKIP

    Args:
        encoder: A timm or Hugging Face name, a folder that either saved, or `prithvi`. A name is
            downloaded on first use.
        by: As for `dataset_stats`.
    """
    from skytally.datasets.embedding import embed_images

    check_keywords(options, EmbedOptions, DatasetOptions)
    datasets = _read_datasets(sources, by, DatasetOptions.pick(options))
    points, features, name = embed_images(datasets, str(encoder), EmbedOptions.pick(options), seed)
    inputs = input_paths([dataset.inputs for dataset in datasets], encoder, options)
    return Embedding(points, features, name, inputs)


def _read_datasets(sources: Datasets, by: str | None, options: DatasetOptions) -> list[Dataset]:
    datasets = [read_source(source, options) for source in as_list(sources)]
    for dataset in datasets:
        dataset.warn_dropped()
    return divide_for_comparison(datasets, by)


@dataclass(frozen=True)
class DatasetStats:
    """`overview` has a row per dataset, and `classes` one per dataset, split and class."""

    datasets: tuple[Dataset, ...]
    seed: int = 0

    @cached_property
    def rows(self) -> dict[str, list[Row]]:
        """Both tables, as plain rows."""
        return {"overview": overview_rows(self.datasets), "classes": class_rows(self.datasets)}

    @cached_property
    def overview(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self.rows["overview"])

    @cached_property
    def classes(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self.rows["classes"])

    def save(self, folder: PathLike, *, overwrite: bool = False) -> Path:
        """Write `report.html`, its figures as PDF and PNG, and both tables as CSV and LaTeX."""
        from skytally.report.datasets import write_stats_report

        with staged_folder(folder, overwrite, [each.inputs for each in self.datasets]) as scratch:
            write_stats_report(self.datasets, self.overview, self.classes, self.seed, scratch)
        return Path(folder, "report.html")

    def _repr_html_(self) -> str:
        return self.overview.to_html(index=False) + self.classes.to_html(index=False)


@dataclass(frozen=True, eq=False)
class Embedding:
    """`points` has the columns `dataset`, `image`, `x` and `y`; `features` has the same rows."""

    points: pd.DataFrame
    features: NDArray[Any]
    encoder: str
    inputs: Sequence[Path] = ()

    @cached_property
    def neighbours(self) -> pd.DataFrame:
        """Per dataset, the share of its images' nearest neighbours that are its own."""
        from skytally.datasets.embedding import count_own_neighbours

        return count_own_neighbours(self.points["dataset"].to_numpy(), self.features)

    def save(self, folder: PathLike, *, overwrite: bool = False) -> Path:
        """Write `report.html`, its figure as PDF and PNG, the points and the features."""
        from skytally.report.datasets import write_embedding_report

        with staged_folder(folder, overwrite, self.inputs) as scratch:
            np.save(scratch / "features.npy", self.features)
            write_embedding_report(self.points, self.neighbours, self.encoder, scratch)
        return Path(folder, "report.html")

    def _repr_html_(self) -> str:
        from skytally.report.datasets import embedding_figure
        from skytally.report.page import figure_uri

        picture = f'<img width="640" src="{figure_uri(embedding_figure(self.points))}">'
        return picture + self.neighbours.round(2).to_html(index=False)
