"""`study`: train a grid of models, and write the papers' tables."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from skytally.files.output import check_free, staged_folder
from skytally.options import PathLike
from skytally.studies.file import read_study
from skytally.studies.runs import check_runs, find_finished, finish_run, list_inputs, plan_runs
from skytally.training.run import check_trainable

if TYPE_CHECKING:
    import pandas as pd

_TABLES = "strategies", "matrix", "baseline", "runs"
_FILES = "report.html", "tables.tex", *(f"{name}.csv" for name in _TABLES)


def study(
    file: PathLike, output: PathLike, *, device: str = "cpu", overwrite: bool = False
) -> StudyResult:
    """Train the runs of a study file that `output` lacks, score them all, and write the report.

    >>> skytally.study("studies/small.toml", "out", device="cuda").strategies  # doctest: +SKIP

    Args:
        file: The study, in TOML.
        output: Gets `report.html`, a CSV file per table, and a folder per run under `runs`.
        device: `cpu` or `cuda`.
        overwrite: Train again those runs whose settings or data have changed.
    """
    from skytally.files.tables import write_csv
    from skytally.report.latex import write_latex
    from skytally.report.study import render_study
    from skytally.studies.scores import Scorer

    plan, folder = read_study(file), Path(output)
    runs, inputs = plan_runs(plan, folder), list_inputs(plan)
    is_own = any(folder.glob("runs/*/study.json"))  # if so, the report is brought up to date
    check_free([folder / name for name in _FILES], overwrite or is_own, inputs)
    check_runs(plan, runs, device, overwrite)
    for run in runs:
        for dataset in (run.data.val, *(each.test for each in run.tests.values())):
            check_trainable(dataset)
    scorer = Scorer(plan, [finish_run(run, device, overwrite) for run in runs], device)
    tables = scorer.strategies(), scorer.matrix(), scorer.baseline(), scorer.runs()
    result = StudyResult(plan.title, *tables)
    with staged_folder(folder, overwrite or is_own, inputs, _FILES) as staging:
        for name, table in result.tables.items():
            write_csv(table.round(6), staging / f"{name}.csv")
        write_latex({k: v for k, v in result.tables.items() if k != "runs"}, staging)
        page = render_study(plan.title, result.tables, plan.conf)
        (staging / "report.html").write_text(page, encoding="utf-8")
    return result


def list_runs(file: PathLike, output: PathLike, pattern: str = "*") -> dict[str, bool]:
    """The name of each run that matches a glob, and whether it is finished."""
    runs = plan_runs(read_study(file), Path(output), pattern)
    return {run.name: bool(find_finished(run)) for run in runs}


def train_runs(
    file: PathLike, output: PathLike, pattern: str, *, device: str = "cpu", overwrite: bool = False
) -> list[Path]:
    """Train the runs whose names match a glob, and score nothing: one job's share of a study."""
    plan = read_study(file)
    runs = plan_runs(plan, Path(output), pattern)
    check_runs(plan, runs, device, overwrite)
    return [finish_run(run, device, overwrite).model for run in runs]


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
