"""`study`: train a grid of models, and write the papers' tables."""

from __future__ import annotations

from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import TYPE_CHECKING

from skytally.errors import InputError
from skytally.files.output import check_free, staged_folder
from skytally.options import PathLike, check_device_name
from skytally.studies.file import read_study
from skytally.studies.runs import check_run, finished, plan_runs, trained
from skytally.training.checks import check_trainable

if TYPE_CHECKING:
    import pandas as pd

_TABLES = "strategies", "matrix", "baseline", "runs"


@dataclass(frozen=True)
class StudyResult:
    """The tables of a study. One that the file does not ask for is empty.

    Attributes:
        strategies: Box and counting metrics per strategy, test set, and model or fused pair.
        matrix: mAP for cars per model, training set, setup and test set.
        baseline: mAP per class on the baseline dataset.
        runs: What each run was trained on, and for how long.
    """

    title: str
    strategies: pd.DataFrame
    matrix: pd.DataFrame
    baseline: pd.DataFrame
    runs: pd.DataFrame

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        return {name: table for name in _TABLES if len(table := getattr(self, name))}

    def _repr_html_(self) -> str:
        return "".join(
            f"<b>{name}</b>{table.round(4).to_html(index=False, na_rep='')}"
            for name, table in self.tables.items()
        )


def study(
    file: PathLike, output: PathLike, *, device: str = "cpu", overwrite: bool = False
) -> StudyResult:
    """Train the runs of a study file that `output` lacks, score all, and write the report.

    Args:
        file: The study, in TOML.
        output: Gets `report.html`, a CSV file per table, and a folder per run under `runs`.
        device: `cpu` or `cuda`.
        overwrite: Train again those runs whose settings or data have changed.
    """
    from skytally.files.tables import write_csv
    from skytally.report.latex import write_latex
    from skytally.report.study import study_page
    from skytally.studies.scores import Scorer

    plan, folder = read_study(file), Path(output)
    runs = plan_runs(plan)
    if not (folder / "runs").is_dir():  # else they are this study's own, to bring up to date
        check_free([folder / "report.html", *(folder / f"{t}.csv" for t in _TABLES)], overwrite)
    check_device_name(device)
    for run in runs:
        check_run(run, folder / "runs", overwrite)
        for material in run.tests.values():
            check_trainable(material.test)
    scorer = Scorer(plan, [trained(run, folder / "runs", device) for run in runs], device)
    tables = scorer.strategies(), scorer.matrix(), scorer.baseline(), scorer.runs()
    result = StudyResult(plan.title, *tables)
    with staged_folder(folder, overwrite=True) as staging:
        for name, table in result.tables.items():
            write_csv(table.round(6), staging / f"{name}.csv")
        write_latex({k: v for k, v in result.tables.items() if k != "runs"}, staging)
        page = study_page(plan.title, result.tables, plan.conf)
        (staging / "report.html").write_text(page, encoding="utf-8")
    return result


def study_runs(file: PathLike, output: PathLike) -> dict[str, bool]:
    """The name of each run of a study, and whether it is finished."""
    folder = Path(output, "runs")
    return {run.name: bool(finished(run, folder)) for run in plan_runs(read_study(file))}


def train_runs(
    file: PathLike, output: PathLike, pattern: str, *, device: str = "cpu", overwrite: bool = False
) -> list[Path]:
    """Train the runs whose names match a glob, and score nothing: one job's share of a study."""
    runs, folder = plan_runs(read_study(file)), Path(output, "runs")
    if not (chosen := [run for run in runs if fnmatch(run.name, pattern)]):
        raise InputError(f"No run of {file} matches {pattern!r}. --list shows their names.")
    for run in [*(each.start for each in chosen if each.start), *chosen]:
        check_run(run, folder, overwrite)
    return [trained(run, folder, device).model for run in chosen]
