"""From datasets to a trained built-in model in a folder."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Mapping
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from skytally.datasets import Dataset
from skytally.detectors.builtin.export import export_int8
from skytally.detectors.builtin.model import SHIPPED, ModelInfo
from skytally.detectors.builtin.network import (
    HEAD_CHANNELS,
    SIZES,
    BuiltinNetwork,
    load_network,
    new_head,
    read_info,
    save_network,
)
from skytally.errors import DataWarning, InputError, ModelError
from skytally.files.output import staged_folder
from skytally.options import PathLike
from skytally.training.builtin.crops import CropSampler
from skytally.training.builtin.images import (
    DiskImageStore,
    Images,
    slice_dataset,
    split_images,
)
from skytally.training.builtin.predict import (
    Validation,
    choose_threshold,
    fill_in_outlines,
    find,
    match,
    score_at,
)
from skytally.training.builtin.recipe import TrainingRecipe, make_recipe
from skytally.training.builtin.record import TrainingRecord, draw_curve
from skytally.training.builtin.stages import TrainingStages

MODEL = "model.onnx"
_SCRATCH_CONF = 0.35
_CHECKED_IMAGES = 8


@dataclass(frozen=True)
class TrainingSummary:
    """`before` and `after` score the starting and the trained model on the validation ground."""

    conf: float
    before: Validation | None
    after: Validation | None
    steps: int
    seconds: float
    data_share: float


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
) -> TrainingSummary:
    """With no `val`, part of `train` is set aside, unless the threshold is given."""
    weights = _find_weights(init)
    recipe = make_recipe(settings, scratch=weights is None, cuda=device != "cpu")
    if pool is not None and not len(pool.labels) and not recipe.teacher:
        raise InputError(
            f"The pool {pool.name} has no labels, so it needs a teacher. Pass --set "
            "teacher=convnext_tiny.fb_in22k, which downloads that model from Hugging Face."
        )
    if pool is None and (recipe.teacher or recipe.scout_steps):
        raise InputError("A teacher or scout needs more imagery to work on. Give it with --pool.")
    network, info = _load_start(weights, recipe)
    roles = {"train": train, "val": val, "pool": pool}
    record = TrainingRecord(
        folder, recipe, weights, {k: d for k, d in roles.items() if d is not None}
    )
    resumes = record.resumes(overwrite)

    folder.mkdir(parents=True, exist_ok=True)
    with closing(DiskImageStore(folder)) as store:
        labelled, validation, extra = (
            [] if dataset is None else slice_dataset(dataset, info.gsd_m, store)
            for dataset in roles.values()
        )
        if not any(len(image.labels) for image in labelled):
            raise InputError(f"No label of {train.name} lies on its images. Check its coordinates.")
        if weights is not None and not recipe.complete and not resumes:
            _check_complete(network.to(device), info, labelled)
        if val is None and recipe.conf is None:
            labelled, validation = split_images(labelled, recipe.seed, store)
        if resumes:
            print(f"Resuming the run in {folder}", file=sys.stderr)
        else:
            record.start()
        stages = TrainingStages(recipe, info, folder, torch.device(device), store)
        outcome = _train_and_export(
            network, stages, labelled, validation, extra, scratch=not weights
        )
    record.finish(asdict(outcome))
    if outcome.before and outcome.after and outcome.after.f1 < outcome.before.f1 - 0.01:
        warnings.warn(
            f"Training lowered the validation F1 from {outcome.before.f1:.3f} to "
            f"{outcome.after.f1:.3f}. Keep the starting model, or label more vehicles.",
            DataWarning,
            stacklevel=3,
        )
    return outcome


def _find_weights(init: PathLike | None) -> Path | None:
    """The float weights of a model named by its export, its weights or its folder."""
    if init == "scratch":
        return None
    path = SHIPPED.get(str(init or "builtin")) or Path(str(init))
    weights = (path / MODEL if path.is_dir() else path).with_suffix(".safetensors")
    if not weights.is_file():
        raise ModelError(
            f"--init {init} needs the float weights {weights}, which do not exist. "
            "Give a model that `skytally train` wrote, `builtin`, `open` or `scratch`."
        )
    return weights


def _load_start(weights: Path | None, recipe: TrainingRecipe) -> tuple[BuiltinNetwork, ModelInfo]:
    """A network with random weights for None. A head with no class output gets one."""
    torch.manual_seed(recipe.seed)
    if weights is None:
        return BuiltinNetwork(SIZES[recipe.size]), ModelInfo(recipe.name, conf=_SCRATCH_CONF)
    network = load_network(weights)
    old, network.head = network.head, new_head(network.head.in_channels, HEAD_CHANNELS)
    with torch.no_grad():
        for new_values, old_values in zip(network.head.parameters(), old.parameters(), strict=True):
            new_values[: len(old_values)] = old_values
    return network, replace(read_info(weights), name=recipe.name)


def _check_complete(network: BuiltinNetwork, info: ModelInfo, images: Images) -> None:
    """Refuse imagery that is only partly labelled: the rest would teach that cars are ground."""
    sample = images[:: -(-len(images) // _CHECKED_IMAGES)]
    seen = match(sample, find(network, sample, info), info).at(max(info.conf, 0.6))
    if seen.false_positives > 20 + seen.labels:
        raise InputError(
            f"The starting model is sure of {seen.false_positives:,} vehicles that have no label, "
            f"on ground with {seen.labels:,} labels. Outline the ground that you labelled with "
            "--area FILE or, if nothing was left out, pass --set complete=true."
        )


def _train_and_export(
    network: BuiltinNetwork,
    stages: TrainingStages,
    labelled: Images,
    validation: Images,
    pool: Images,
    *,
    scratch: bool,
) -> TrainingSummary:
    """Train `network`, and write its export, weights and curves to the run's folder."""
    recipe, info, folder = stages.recipe, stages.info, stages.folder
    network.to(stages.device)
    before = None
    if not scratch:
        labelled = [fill_in_outlines(image, network, info) for image in labelled]
        if validation:
            before = score_at(match(validation, find(network, validation, info), info), info.conf)

    labelled, pool = stages.improve_labels(labelled, pool)
    curve = stages.fit_network(network, labelled, pool)

    conf, after = recipe.conf or info.conf, None
    if validation:
        scores = match(validation, find(network, validation, info), info)
        after = score_at(scores, conf) if recipe.conf else choose_threshold(scores, conf)
        conf = after.conf
    coarsest_m = max(info.coarsest_gsd_m, *(round(p.source_gsd_m, 2) for p in labelled))
    info = replace(info, conf=conf, coarsest_gsd_m=coarsest_m)
    with staged_folder(folder, overwrite=True) as staging:
        export_int8(network.cpu(), _sample_crops(labelled, pool), info, staging / MODEL)
        save_network(network, info, (staging / MODEL).with_suffix(".safetensors"))
        draw_curve(curve, staging / "curves.png")
    last = curve[-1]
    data_share = last.data_seconds / max(last.seconds, last.data_seconds)
    return TrainingSummary(
        conf, before, after, last.step, round(last.seconds, 1), round(data_share, 3)
    )


def _sample_crops(labelled: Images, pool: Images) -> NDArray[np.uint8]:
    sampler = CropSampler([(labelled, 1), (pool, 1)], 160, torch.device("cpu"))
    rgb = sampler(64, np.random.default_rng(0)).rgb
    return (rgb * 255).round().byte().permute(0, 2, 3, 1).numpy()
