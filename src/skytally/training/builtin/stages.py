"""The stages of a run: a teacher labels the pool, a scout checks labels, the network trains."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor, nn
from torch.nn import functional

from skytally.boxes import Detections
from skytally.detectors.builtin.model import ModelInfo
from skytally.detectors.builtin.network import SIZES, BuiltinNetwork, ConvBlock, new_head, upsample
from skytally.errors import ModelError, require
from skytally.files.output import working_file
from skytally.training.builtin.crops import ImageMix
from skytally.training.builtin.images import DiskImageStore, Images, as_labels
from skytally.training.builtin.loop import LossPoint, fit
from skytally.training.builtin.predict import find, ignore_omissions
from skytally.training.builtin.recipe import TrainingRecipe
from skytally.training.builtin.record import CHECKPOINT, write_curve
from skytally.training.builtin.synthetic import synthesise

_TEACHER_VIEWS, _TEACHER_CROP_PX = 2, 192
_SCOUT_LR = 0.015
_TURN_PER_VEHICLE = 2.5e-4
"""Turned further than this, a fine-tuned network learns its few labels and forgets the rest."""

_CHANNELS = 128
_REDUCTIONS = 4, 8, 16


@dataclass(frozen=True)
class TrainingStages:
    """The stages of one run. Each leaves files in `folder`, and resumes from them."""

    recipe: TrainingRecipe
    info: ModelInfo
    folder: Path
    device: torch.device
    store: DiskImageStore

    def improve_labels(self, labelled: Images, pool: Images) -> tuple[Images, Images]:
        """Run the teacher and the scout, if the recipe has them.

        A pool that came with labels is used twice: with those, and with the teacher's.
        """
        taught = (
            self._teach(self.recipe.teacher, labelled, pool) if self.recipe.teacher and pool else []
        )
        if not any(len(image.labels) for image in pool):
            pool, taught = taught, []
        if self.recipe.scout_steps:
            pairs = zip([*labelled, *pool], self._scout(labelled, pool), strict=True)
            checked = [ignore_omissions(image, found, self.info) for image, found in pairs]
            labelled, pool = checked[: len(labelled)], checked[len(labelled) :]
        return labelled, [*pool, *taught]

    def fit_network(self, network: nn.Module, labelled: Images, pool: Images) -> list[LossPoint]:
        recipe = self._recipe_for(labelled)
        drawn = self._draw(labelled, pool, recipe.synthetic_scenes, 0)
        others = [(pool, recipe.pool_share), (drawn, recipe.synthetic_share)]
        mix = [(labelled, max(1 - sum(share for group, share in others if group), 0.05)), *others]
        vehicles = sum(int((image.labels["strength"] > 0).sum()) for image in labelled)
        most_turn = _TURN_PER_VEHICLE * vehicles if recipe.gentle else math.inf
        log = partial(write_curve, path=self.folder / "curves.csv")
        checkpoint = self.folder / CHECKPOINT
        return fit(network, mix, recipe, self.info.gsd_m, self.device, checkpoint, log, most_turn)

    def _scout(self, labelled: Images, pool: Images) -> list[Detections]:
        """Search both groups with a network that learns only from the pool and from drawn scenes.

        One that had seen the labels would have learnt their omissions too.
        """

        def train() -> nn.Module:
            network, recipe = BuiltinNetwork(SIZES["slim"]), self.recipe
            mix = [(pool, 0.6), (self._draw([], pool, recipe.synthetic_scenes // 6, 1), 0.4)]
            recipe = replace(recipe, steps=recipe.scout_steps, lr=_SCOUT_LR, compiled=False)
            return self._fit(network, "scout", mix, recipe)

        return self._find_once("scout", train, [*labelled, *pool], 1)

    def _teach(self, name: str, labelled: Images, pool: Images) -> Images:
        """Label the pool with a teacher that trains on `labelled` and on drawn scenes."""

        def train() -> nn.Module:
            recipe = self._recipe_for(labelled)
            drawn = self._draw(labelled, pool, recipe.synthetic_scenes // 3, 2)
            mix = [(labelled, 1 - recipe.synthetic_share), (drawn, recipe.synthetic_share)]
            recipe = replace(
                recipe,
                steps=recipe.teacher_steps or recipe.steps,
                batch=recipe.teacher_batch,
                crop_px=_TEACHER_CROP_PX,
                lr=recipe.teacher_lr,
            )
            return self._fit(TeacherNetwork(name), "teacher", mix, recipe)

        found = self._find_once("teacher", train, pool, _TEACHER_VIEWS)
        return [p.with_labels(as_labels(boxes)) for p, boxes in zip(pool, found, strict=True)]

    def _fit(
        self, network: nn.Module, stage: str, mix: ImageMix, recipe: TrainingRecipe
    ) -> nn.Module:
        minutes = None if recipe.steps else recipe.minutes
        recipe = replace(recipe, minutes=minutes, gentle=False, keep_norms=False)
        log = partial(write_curve, path=self.folder / f"stage-{stage}-curves.csv")
        checkpoint = self.folder / f"stage-{stage}.pt"
        fit(network, mix, recipe, self.info.gsd_m, self.device, checkpoint, log)
        return network

    def _find_once(
        self, stage: str, train: Callable[[], nn.Module], images: Images, views: int
    ) -> list[Detections]:
        """Train a stage's network and run it, unless an earlier run saved what it found."""
        saved = self.folder / f"stage-{stage}.npz"
        if not saved.exists():
            found = find(train(), images, self.info, views)
            with working_file(saved) as scratch:
                _save_boxes(found, scratch)
            saved.with_suffix(".pt").unlink()
        return _load_boxes(saved, self.info)

    def _draw(self, labelled: Images, pool: Images, scenes: int, stage: int) -> Images:
        drawn = synthesise(labelled, pool, scenes, self.info.gsd_m, self.recipe.seed + stage)
        return [self.store.put(image) for image in drawn]

    def _recipe_for(self, images: Images) -> TrainingRecipe:
        """The recipe with its `epochs` turned into steps over these images."""
        recipe = self.recipe
        if recipe.steps or not recipe.epochs:
            return recipe
        pixels = recipe.epochs * sum(image.pixels[..., 0].size for image in images)
        return replace(recipe, steps=math.ceil(pixels / recipe.batch / recipe.crop_px**2))


def _save_boxes(found: Sequence[Detections], path: Path) -> None:
    boxes = Detections.concat(found)
    rows = np.column_stack([boxes.xywhr, boxes.score, boxes.class_id]).astype(np.float32)
    np.savez_compressed(path, rows=rows, ends=np.cumsum([len(part) for part in found]))


def _load_boxes(path: Path, info: ModelInfo) -> list[Detections]:
    with np.load(path) as saved:
        parts = np.split(saved["rows"], saved["ends"][:-1])
    return [Detections.from_xywhr(p[:, :5], p[:, 5], p[:, 6], info.classes) for p in parts]


class TeacherNetwork(nn.Module):
    """Three stages of a convolutional timm model. They see the image enlarged twice, as a car of
    15 px is far smaller than what they were pretrained on."""

    mean: Tensor
    spread: Tensor

    def __init__(self, name: str, pretrained: bool = True) -> None:
        super().__init__()
        timm = require("timm", "train")
        try:
            with torch.device("meta"):
                reductions = timm.create_model(name, features_only=True).feature_info.reduction()
            stages = [reductions.index(reduction) for reduction in _REDUCTIONS]
            self.backbone = timm.create_model(
                name, pretrained, features_only=True, out_indices=stages, drop_path_rate=0.1
            )
        except (RuntimeError, ValueError, OSError, TypeError) as error:
            cause = str(error).partition("\n")[0]
            raise ModelError(
                f"The teacher {name!r} cannot be made ({cause}). "
                "Name a convolutional timm model, such as convnext_tiny.fb_in22k."
            ) from error
        for buffer, key in (("mean", "mean"), ("spread", "std")):
            values = torch.tensor(self.backbone.pretrained_cfg[key]).view(3, 1, 1)
            self.register_buffer(buffer, values, persistent=False)
        at2, at4, at8 = self.backbone.feature_info.channels()
        self.lateral2 = ConvBlock(at2, _CHANNELS, stride=2)
        self.lateral4 = ConvBlock(at4, _CHANNELS, side=1)
        self.up8 = nn.Sequential(
            ConvBlock(at8, 2 * _CHANNELS, side=1), ConvBlock(2 * _CHANNELS, _CHANNELS)
        )
        self.up4 = nn.Sequential(ConvBlock(_CHANNELS, _CHANNELS), ConvBlock(_CHANNELS, _CHANNELS))
        self.head = new_head(_CHANNELS)

    def forward(self, x: Tensor) -> Tensor:
        x = functional.interpolate((x - self.mean) / self.spread, scale_factor=2.0, mode="bilinear")
        at2, at4, at8 = self.backbone(x)
        return self.head(
            self.up4(self.lateral2(at2) + self.lateral4(at4) + upsample(self.up8(at8)))
        )
