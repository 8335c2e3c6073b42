"""A report on what one or several datasets hold."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from skytally.api.dataset_files import ReadOptions, read_source
from skytally.datasets import Dataset
from skytally.datasets.statistics import Row, class_counts, compared, overview
from skytally.files.output import staged_folder
from skytally.options import PathLike

if TYPE_CHECKING:
    import pandas as pd

Datasets = PathLike | Dataset | Sequence[PathLike | Dataset]
OUTPUT_FILES = ("report.html", "overview.csv", "classes.csv")


@dataclass(frozen=True)
class DatasetStats:
    """`overview` has a row per dataset, and `classes` one per dataset, split and class."""

    datasets: tuple[Dataset, ...]
    seed: int = 0

    @cached_property
    def rows(self) -> dict[str, list[Row]]:
        """Both tables, as plain rows."""
        return {"overview": overview(self.datasets), "classes": class_counts(self.datasets)}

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
        from skytally.files.tables import write_csv
        from skytally.report.dataset_pages import write_stats_page
        from skytally.report.latex import write_latex

        with staged_folder(folder, overwrite) as scratch:
            write_csv(self.overview, scratch / "overview.csv")
            write_csv(self.classes, scratch / "classes.csv")
            write_latex({"overview": self.overview, "classes": self.classes}, scratch)
            write_stats_page(self.datasets, self.overview, self.classes, self.seed, scratch)
        return Path(folder, "report.html")

    def _repr_html_(self) -> str:
        return self.overview.to_html(index=False) + self.classes.to_html(index=False)


def read_compared(sources: Datasets, by: str | None, options: ReadOptions) -> list[Dataset]:
    listed = [sources] if isinstance(sources, str | os.PathLike | Dataset) else sources
    datasets = [read_source(source, options) for source in listed]
    for dataset in datasets:
        dataset.warn_dropped()
    return compared(datasets, by)


def dataset_stats(
    sources: Datasets, *, by: str | None = None, seed: int = 0, **options: Unpack[ReadOptions]
) -> DatasetStats:
    """Count and measure datasets side by side.

    Args:
        by: A field, such as `split`, whose values are compared as if they were datasets. A lone
            dataset of several sources is compared by `source`.
        seed: Chooses the report's example chips.
    """
    return DatasetStats(tuple(read_compared(sources, by, options)), seed)
