"""One run of the built-in network, from pictures to an exported model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from skytally.detectors.builtin.export import export_int8
from skytally.detectors.builtin.model import ModelInfo
from skytally.detectors.builtin.network import (
    HEAD_CHANNELS,
    SIZES,
    Network,
    load_network,
    new_head,
    read_info,
    save_network,
)
from skytally.errors import InputError
from skytally.files.output import staged_folder
from skytally.training.builtin.crops import Cropper
from skytally.training.builtin.curves import draw_curve
from skytally.training.builtin.pictures import Picture, Shelf
from skytally.training.builtin.predict import (
    choose_threshold,
    find,
    heads,
    match,
    scored_at,
    with_doubts,
    with_shapes,
)
from skytally.training.builtin.recipe import Recipe
from skytally.training.builtin.stages import Stages
from skytally.training.validation import Validation

MODEL = "model.onnx"
_SCRATCH_CONF = 0.35
_CHECKED_PICTURES = 8


@dataclass(frozen=True)
class Material:
    """`pool` is labelled by a model, or not at all."""

    labelled: Sequence[Picture]
    validation: Sequence[Picture] = ()
    pool: Sequence[Picture] = ()


@dataclass(frozen=True)
class Outcome:
    """`before` and `after` score the starting and the trained model on the validation ground."""

    conf: float
    before: Validation | None
    after: Validation | None
    steps: int
    seconds: float
    data_share: float


def starting_point(weights: Path | None, recipe: Recipe) -> tuple[Network, ModelInfo]:
    """A network with random weights for None. A head with no class output gets one."""
    torch.manual_seed(recipe.seed)
    if weights is None:
        return Network(SIZES[recipe.size]), ModelInfo(recipe.name, conf=_SCRATCH_CONF)
    network = load_network(weights)
    old, network.head = network.head, new_head(network.head.in_channels, HEAD_CHANNELS)
    with torch.no_grad():
        for new_values, old_values in zip(network.head.parameters(), old.parameters(), strict=True):
            new_values[: len(old_values)] = old_values
    return network, replace(read_info(weights), name=recipe.name)


def check_complete(network: Network, info: ModelInfo, pictures: Sequence[Picture]) -> None:
    """Refuse imagery that is only partly labelled: the rest would teach that cars are ground."""
    sample = pictures[:: -(-len(pictures) // _CHECKED_PICTURES)]
    seen = match(sample, find(network, sample, info), info).at(max(info.conf, 0.6))
    if seen.false_positives > 20 + seen.labels:
        raise InputError(
            f"The starting model is sure of {seen.false_positives:,} vehicles that have no label, "
            f"on ground with {seen.labels:,} labels. Outline the ground that you labelled with "
            "--area FILE or, if nothing was left out, pass --set complete=true."
        )


def run(
    network: Network,
    info: ModelInfo,
    material: Material,
    recipe: Recipe,
    folder: Path,
    device: str,
    shelf: Shelf,
    *,
    scratch: bool,
) -> Outcome:
    """Train `network`, and write its export, weights and curves to `folder`."""
    labelled, validation, pool = material.labelled, material.validation, material.pool
    network.to(device)
    before = None
    if not scratch:
        labelled = [_shaped(picture, network, info) for picture in labelled]
        if validation:
            before = scored_at(match(validation, find(network, validation, info), info), info.conf)

    stages = Stages(recipe, info, folder, torch.device(device), shelf)
    labelled, pool = _prepared(stages, labelled, pool)
    curve = stages.fit_network(network, labelled, pool)

    conf, after = recipe.conf or info.conf, None
    if validation:
        scores = match(validation, find(network, validation, info), info)
        after = scored_at(scores, conf) if recipe.conf else choose_threshold(scores, conf)
        conf = after.conf
    coarsest_m = max(info.coarsest_gsd_m, *(round(p.source_gsd_m, 2) for p in labelled))
    info = replace(info, conf=conf, coarsest_gsd_m=coarsest_m)
    with staged_folder(folder, overwrite=True) as staging:
        export_int8(network.cpu(), _typical_crops(labelled, pool), info, staging / MODEL)
        save_network(network, info, (staging / MODEL).with_suffix(".safetensors"))
        draw_curve(curve, staging / "curves.png")
    last = curve[-1]
    data_share = last.data_seconds / max(last.seconds, last.data_seconds)
    return Outcome(conf, before, after, last.step, round(last.seconds, 1), round(data_share, 3))


def _prepared(
    stages: Stages, labelled: Sequence[Picture], pool: Sequence[Picture]
) -> tuple[Sequence[Picture], Sequence[Picture]]:
    """A pool that came with labels is used with those and with the teacher's, half each."""
    recipe = stages.recipe
    taught = stages.teach(recipe.teacher, labelled, pool) if recipe.teacher and pool else []
    if not any(len(picture.labels) for picture in pool):
        pool, taught = taught, []
    if recipe.scout_steps:
        pairs = zip([*labelled, *pool], stages.scout(labelled, pool), strict=True)
        checked = [with_doubts(picture, found, stages.info) for picture, found in pairs]
        labelled, pool = checked[: len(labelled)], checked[len(labelled) :]
    return labelled, [*pool, *taught]


def _shaped(picture: Picture, network: Network, info: ModelInfo) -> Picture:
    if picture.labels["shaped"].all():
        return picture
    return with_shapes(picture, next(heads(network, [picture])), info)


def _typical_crops(labelled: Sequence[Picture], pool: Sequence[Picture]) -> NDArray[np.uint8]:
    cropper = Cropper([(labelled, 1), (pool, 1)], 160, torch.device("cpu"))
    rgb = cropper(64, np.random.default_rng(0)).rgb
    return (rgb * 255).round().byte().permute(0, 2, 3, 1).numpy()
