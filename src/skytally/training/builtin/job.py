"""From datasets to a trained built-in model in a folder."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Mapping
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

from skytally.datasets import Dataset
from skytally.detectors.builtin.model import SHIPPED
from skytally.errors import DataWarning, InputError, ModelError
from skytally.options import PathLike
from skytally.training.builtin.pictures import Shelf
from skytally.training.builtin.recipe import make_recipe
from skytally.training.builtin.record import RunRecord
from skytally.training.builtin.run import (
    MODEL,
    Material,
    Outcome,
    check_complete,
    run,
    starting_point,
)
from skytally.training.builtin.slicing import slice_dataset
from skytally.training.builtin.split import split


def train_builtin(
    train: Dataset,
    val: Dataset | None,
    pool: Dataset | None,
    folder: Path,
    *,
    init: PathLike | None,
    device: str,
    settings: Mapping[str, Any],
    overwrite: bool,
) -> Outcome:
    """With no `val`, part of `train` is set aside, unless the threshold is given."""
    weights = _weights(init)
    recipe = make_recipe(settings, scratch=weights is None, cuda=device != "cpu")
    if pool is not None and not len(pool.labels) and not recipe.teacher:
        raise InputError(
            f"The pool {pool.name} has no labels, so it needs a teacher. Pass --set "
            "teacher=convnext_tiny.fb_in22k, which downloads that model from Hugging Face."
        )
    if pool is None and (recipe.teacher or recipe.scout_steps):
        raise InputError("A teacher or scout needs more imagery to work on. Give it with --pool.")
    network, info = starting_point(weights, recipe)
    roles = {"train": train, "val": val, "pool": pool}
    record = RunRecord(folder, recipe, weights, {k: d for k, d in roles.items() if d is not None})
    resumes = record.resumes(overwrite)

    folder.mkdir(parents=True, exist_ok=True)
    with closing(Shelf(folder)) as shelf:
        labelled, validation, extra = (
            [] if dataset is None else slice_dataset(dataset, info.gsd_m, shelf)
            for dataset in roles.values()
        )
        if not any(len(picture.labels) for picture in labelled):
            raise InputError(f"No label of {train.name} lies on its images. Check its coordinates.")
        if weights is not None and not recipe.complete and not resumes:
            check_complete(network.to(device), info, labelled)
        if val is None and recipe.conf is None:
            labelled, validation = split(labelled, recipe.seed, shelf)
        if resumes:
            print(f"Resuming the run in {folder}", file=sys.stderr)
        else:
            record.start()
        material = Material(labelled, validation, extra)
        outcome = run(network, info, material, recipe, folder, device, shelf, scratch=not weights)
    record.finish(asdict(outcome))
    if outcome.before and outcome.after and outcome.after.f1 < outcome.before.f1 - 0.01:
        warnings.warn(
            f"Training lowered the validation F1 from {outcome.before.f1:.3f} to "
            f"{outcome.after.f1:.3f}. Keep the starting model, or label more vehicles.",
            DataWarning,
            stacklevel=3,
        )
    return outcome


def _weights(init: PathLike | None) -> Path | None:
    """The float weights of a model named by its export, its weights or its folder."""
    if init == "scratch":
        return None
    path = SHIPPED if init is None or init == "builtin" else Path(init)
    weights = (path / MODEL if path.is_dir() else path).with_suffix(".safetensors")
    if not weights.is_file():
        raise ModelError(
            f"--init {init} needs the float weights {weights}, which do not exist. "
            "Give a model that `skytally train` wrote, `builtin` or `scratch`."
        )
    return weights
