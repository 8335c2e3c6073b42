"""The stages of a run: a teacher labels the pool, a scout checks labels, the network trains."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from skytally.boxes import Detections
from skytally.detectors.builtin.model import ModelInfo
from skytally.detectors.builtin.network import SIZES, Block, Network, doubled, new_head
from skytally.errors import ModelError, require
from skytally.files.output import staged_file
from skytally.training.builtin.crops import Mix
from skytally.training.builtin.images import Picture, Shelf, as_labels
from skytally.training.builtin.loop import CurvePoint, Plan, fit
from skytally.training.builtin.predict import find
from skytally.training.builtin.recipe import Recipe
from skytally.training.builtin.record import write_curve
from skytally.training.builtin.synthetic import synthesise

CHECKPOINT = "checkpoint.pt"
_TEACHER_VIEWS, _TEACHER_CROP_PX = 2, 192
_SCOUT_LR = 0.015
_TURN_PER_VEHICLE = 2.5e-4
"""Turned further than this, a fine-tuned network learns its few labels and forgets the rest."""

_CHANNELS = 128
_REDUCTIONS = 4, 8, 16


@dataclass(frozen=True)
class Stages:
    """What the stages of one run share. Each leaves files in `folder`, and resumes from them."""

    recipe: Recipe
    info: ModelInfo
    folder: Path
    device: torch.device
    shelf: Shelf

    def fit_network(
        self, network: nn.Module, labelled: Sequence[Picture], pool: Sequence[Picture]
    ) -> list[CurvePoint]:
        recipe = self.recipe
        drawn = self._drawn(labelled, pool, recipe.synthetic_scenes, 0)
        others = [(pool, recipe.pool_share), (drawn, recipe.synthetic_share)]
        mix = [(labelled, max(1 - sum(share for group, share in others if group), 0.05)), *others]
        log = partial(write_curve, path=self.folder / "curves.csv")
        return fit(network, mix, self._plan(labelled), self.device, self.folder / CHECKPOINT, log)

    def scout(self, labelled: Sequence[Picture], pool: Sequence[Picture]) -> list[Detections]:
        """What a network finds in both groups that has learnt only from the pool and from drawn
        scenes. One that had seen the labels would have learnt their omissions too."""

        def trained() -> nn.Module:
            network, recipe = Network(SIZES["slim"]), self.recipe
            mix = [(pool, 0.6), (self._drawn([], pool, recipe.synthetic_scenes // 6, 1), 0.4)]
            plan = replace(self._plan(pool), steps=recipe.scout_steps, lr=_SCOUT_LR, compiled=False)
            return self._fit(network, "scout", mix, plan)

        return self._finds("scout", trained, [*labelled, *pool], 1)

    def teach(
        self, name: str, labelled: Sequence[Picture], pool: Sequence[Picture]
    ) -> list[Picture]:
        """The pool as a teacher labels it, which trains on `labelled` and on drawn scenes."""

        def trained() -> nn.Module:
            recipe = self.recipe
            drawn = self._drawn(labelled, pool, recipe.synthetic_scenes // 3, 2)
            mix = [(labelled, 1 - recipe.synthetic_share), (drawn, recipe.synthetic_share)]
            plan = replace(
                self._plan(labelled),
                batch=recipe.teacher_batch,
                crop_px=_TEACHER_CROP_PX,
                lr=recipe.teacher_lr,
            )
            plan = replace(plan, steps=recipe.teacher_steps) if recipe.teacher_steps else plan
            return self._fit(Teacher(name), "teacher", mix, plan)

        found = self._finds("teacher", trained, pool, _TEACHER_VIEWS)
        return [p.with_labels(as_labels(boxes)) for p, boxes in zip(pool, found, strict=True)]

    def _fit(self, network: nn.Module, stage: str, mix: Mix, plan: Plan) -> nn.Module:
        minutes = None if plan.steps else plan.minutes
        plan = replace(plan, minutes=minutes, gentle=False, most_turn=math.inf)
        log = partial(write_curve, path=self.folder / f"stage-{stage}-curves.csv")
        fit(network, mix, plan, self.device, self.folder / f"stage-{stage}.pt", log)
        return network

    def _finds(
        self, stage: str, trained: Callable[[], nn.Module], pictures: Sequence[Picture], views: int
    ) -> list[Detections]:
        saved = self.folder / f"stage-{stage}.npz"
        if not saved.exists():
            found = find(trained(), pictures, self.info, views)
            with staged_file(saved) as scratch:
                _save_boxes(found, scratch)
            saved.with_suffix(".pt").unlink()
        return _load_boxes(saved, self.info)

    def _drawn(
        self, labelled: Sequence[Picture], pool: Sequence[Picture], scenes: int, stage: int
    ) -> list[Picture]:
        drawn = synthesise(labelled, pool, scenes, self.info.gsd_m, self.recipe.seed + stage)
        return [self.shelf.put(picture) for picture in drawn]

    def _plan(self, labelled: Sequence[Picture]) -> Plan:
        recipe = self.recipe
        steps = recipe.steps
        if recipe.epochs and not steps:
            pixels = sum(picture.pixels[..., 0].size for picture in labelled)
            steps = math.ceil(recipe.epochs * pixels / recipe.batch / recipe.crop_px**2)
        vehicles = sum(int((picture.labels["strength"] > 0).sum()) for picture in labelled)
        return Plan(
            steps,
            recipe.minutes,
            recipe.batch,
            recipe.crop_px,
            recipe.lr,
            self.info.gsd_m,
            recipe.seed,
            recipe.clock == "cpu",
            recipe.gentle,
            recipe.compiled,
            _TURN_PER_VEHICLE * vehicles if recipe.gentle else math.inf,
        )


def _save_boxes(found: Sequence[Detections], path: Path) -> None:
    boxes = Detections.concat(found)
    rows = np.column_stack([boxes.xywhr, boxes.score, boxes.class_id]).astype(np.float32)
    np.savez_compressed(path, rows=rows, ends=np.cumsum([len(part) for part in found]))


def _load_boxes(path: Path, info: ModelInfo) -> list[Detections]:
    with np.load(path) as saved:
        parts = np.split(saved["rows"], saved["ends"][:-1])
    return [Detections.from_xywhr(p[:, :5], p[:, 5], p[:, 6], info.classes) for p in parts]


class Teacher(nn.Module):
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
        self.lateral2 = Block(at2, _CHANNELS, stride=2)
        self.lateral4 = Block(at4, _CHANNELS, side=1)
        self.up8 = nn.Sequential(Block(at8, 2 * _CHANNELS, side=1), Block(2 * _CHANNELS, _CHANNELS))
        self.up4 = nn.Sequential(Block(_CHANNELS, _CHANNELS), Block(_CHANNELS, _CHANNELS))
        self.head = new_head(_CHANNELS)

    def forward(self, x: Tensor) -> Tensor:
        x = functional.interpolate((x - self.mean) / self.spread, scale_factor=2.0, mode="bilinear")
        at2, at4, at8 = self.backbone(x)
        return self.head(self.up4(self.lateral2(at2) + self.lateral4(at4) + doubled(self.up8(at8))))
