"""The grid of training runs, and training those that are not finished."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from skytally.api.train import train
from skytally.errors import OutputError
from skytally.files.output import staged_file
from skytally.studies.data import Material, digest
from skytally.studies.file import FORMAT_VERSION, OWN, Model, Study
from skytally.training.checks import check_trainable

_RECORD = "study.json"


@dataclass(frozen=True, eq=False)
class Run:
    """One model on one training set.

    Attributes:
        case: A strategy or a setup.
        trained_on: The name of the dataset or union.
        tests: What it is scored on, by the name shown.
        start: The run whose model it fine-tunes.
    """

    name: str
    model: Model
    case: str
    trained_on: str
    material: Material
    tests: Mapping[str, Material]
    start: Run | None = None

    @property
    def settings(self) -> dict[str, Any]:
        own = {**self.model.settings, **self.model.when.get(self.case, {})}
        return {"seed": self.material.seed, **own}

    def identity(self) -> dict[str, Any]:
        """All that decides what the model learns."""
        init = self.model.init and [self.model.init.name, self.model.init.stat().st_size]
        return {
            "arch": self.model.arch,
            "settings": self.settings,
            "start": self.start.identity() if self.start else init,
            "data": [digest(self.material.train), digest(self.material.val)],
        }


@dataclass(frozen=True)
class Trained:
    run: Run
    model: Path
    minutes: float
    device: str


def plan_runs(study: Study) -> list[Run]:
    """Each run comes after the one that it starts from."""
    runs = []
    if strategies := study.strategies:
        source, target = (
            Material(domain.name, (domain,), study.seed)
            for domain in (strategies.source, strategies.target)
        )
        on_target = {target.name: target}
        for model in study.models:
            both = {**on_target, source.name: source}
            second = Run(f"{model.name}-II", model, "II", source.name, source, both)
            first = Run(f"{model.name}-I", model, "I", target.name, target, on_target)
            third = Run(f"{model.name}-III", model, "III", target.name, target, both, second)
            runs += [first, second, third]
    if matrix := study.matrix:
        material = cache(lambda name, setup: Material.of(matrix, name, setup, study.seed))
        for name, members in matrix.members.items():
            tests = {test: material(name if test == OWN else test, "car") for test in matrix.tests}
            wanted = [*matrix.setups, *(["original"] if name == matrix.baseline else [])]
            # A union's datasets share no taxonomy but CDSI's.
            setups = [s for s in dict.fromkeys(wanted) if s != "original" or len(members) == 1]
            runs += [
                Run(
                    f"{model.name}-{name}-{setup}", model, setup, name, material(name, setup), tests
                )
                for setup in setups
                for model in study.models
            ]
    return runs


def check_run(run: Run, folder: Path, overwrite: bool) -> None:
    """Refuse now what would stop the study hours in."""
    record = _record(folder / run.name)
    if record and record["identity"] != run.identity() and not overwrite:
        changed = next(k for k, value in run.identity().items() if record["identity"][k] != value)
        raise OutputError(
            f"{folder / run.name} was trained with other {changed}. Choose another folder, "
            "or pass --overwrite to train it again."
        )
    if finished(run, folder):
        return
    check_trainable(run.material.train)
    check_trainable(run.material.val)
    if run.model.arch == "builtin":
        from skytally.training.builtin.recipe import make_recipe

        make_recipe(run.settings, scratch=True, cuda=False)
    else:
        from skytally.training.outside.protocols import protocol_for
        from skytally.training.outside.run import backend_for

        protocol_for(run.model.arch, run.settings, fine_tuning=False)
        backend_for(run.model.arch, "cpu")


def finished(run: Run, folder: Path) -> Trained | None:
    record = _record(folder / run.name)
    if not record or not record["model"] or record["identity"] != run.identity():
        return None
    model = folder / run.name / record["model"]
    return Trained(run, model, record["minutes"], record["device"]) if model.exists() else None


def trained(run: Run, folder: Path, device: str) -> Trained:
    """Train the run, and first the one that it starts from, unless that is done."""
    if done := finished(run, folder):
        return done
    init = trained(run.start, folder, device).model if run.start else run.model.init or "scratch"
    own, identity, started = folder / run.name, run.identity(), time.monotonic()
    earlier = _record(own)
    # `train` writes the model last, so once there is one, nothing is left for it to resume.
    resumes = bool(earlier and earlier["identity"] == identity and not any(own.glob("model.*")))
    print(f"{'Resuming' if resumes else 'Training'} {run.name}", file=sys.stderr)
    _write(own, {"identity": identity, "model": None})
    result = train(
        run.material.train,
        own,
        arch=run.model.arch,
        init=init,
        val=run.material.val,
        classes="all" if run.material.setup else None,
        device=device,
        settings=run.settings,
        overwrite=not resumes,
    )
    minutes = round((time.monotonic() - started) / 60, 1)
    facts = {"model": result.model.name, "minutes": minutes, "device": device}
    _write(own, {"identity": identity, **facts})
    return Trained(run, result.model, minutes, device)


def _record(folder: Path) -> Any:
    return json.loads((folder / _RECORD).read_text()) if (folder / _RECORD).exists() else None


def _write(folder: Path, record: dict[str, Any]) -> None:
    with staged_file(folder / _RECORD, overwrite=True) as scratch:
        scratch.write_text(json.dumps({"format_version": FORMAT_VERSION, **record}, indent=1))
