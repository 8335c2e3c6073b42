"""What the models of other frameworks share: how they are asked for, and their output caps."""

from __future__ import annotations

import json
import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from skytally.boxes import Detections
from skytally.boxes.suppression import nms
from skytally.detectors.caps import with_spent
from skytally.detectors.classes import counted_classes
from skytally.detectors.protocol import DetectorSpec, Image
from skytally.errors import ModelError, ModelWarning

NOTES_KEY = "skytally"
NOTES_VERSION = 1

_LONGEST_VEHICLE_M = 24
_NEARLY_FULL = 0.8  # DETR-like models lose objects before their last query is taken
_FILLER_SCORE = 0.1  # and give their idle queries scores below this


@dataclass(frozen=True)
class OutsideModelInfo:
    """What `skytally train` records inside an outside model. The defaults are the first paper's."""

    gsd_m: float | None = None
    conf: float = 0.25
    nms_iou: float = 0.45

    def to_json(self) -> str:
        return json.dumps({"format_version": NOTES_VERSION, **asdict(self)})

    @classmethod
    def from_json(cls, text: str | None) -> OutsideModelInfo:
        fields = json.loads(text or "{}")
        if (version := fields.pop("format_version", 1)) > NOTES_VERSION:
            raise ModelError(f"The model has format version {version}. Upgrade skytally.")
        return cls(**fields)


@dataclass(frozen=True)
class Request:
    """A model file and the user's settings: all that another process needs to load it again.

    `sha256` is of the file, so that equal requests mean equal weights.
    """

    path: Path
    sha256: str
    config: Path | None = None
    gsd_m: float | None = None
    conf: float | None = None
    classes: str | tuple[str, ...] | None = None
    tile_px: int | None = None
    device: str = "cpu"
    quality: str = "fast"

    @property
    def name(self) -> str:
        """The file's stem, or its run's name where every trainer would give that stem."""
        if self.path.stem not in {"best", "last", "model"}:
            return self.path.stem
        folder = self.path.parent
        return (folder.parent if folder.name == "weights" else folder).name or self.path.stem


class OutsideDetector:
    """The part of a detector that turns a model's candidates into vehicles."""

    spec: DetectorSpec

    def __init__(self, request: Request) -> None:
        self.request = request

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.request,)

    def _declare(
        self,
        names: Sequence[str],
        notes: OutsideModelInfo,
        window_px: int,
        cap: int | None,
        **how: Any,
    ) -> None:
        request = self.request
        gsd_m = request.gsd_m or notes.gsd_m
        if gsd_m is None:
            warnings.warn(
                f"{request.name} does not record the pixel size that it was trained at, so scenes "
                "keep theirs. Unless the two are alike, give it with --model-gsd.",
                ModelWarning,
                stacklevel=2,
            )
        reach_px = round(_LONGEST_VEHICLE_M / 2 / gsd_m) if gsd_m else 64
        self.names, self.nms_iou = tuple(names), notes.nms_iou
        self.spec = DetectorSpec(
            name=request.name,
            classes=counted_classes(names, request.classes, request.name),
            gsd_m=gsd_m,
            window_px=window_px,
            margin_px=min(reach_px, window_px // 4),
            max_detections=None if cap is None else max(int(cap * _NEARLY_FULL), 1),
            conf=notes.conf if request.conf is None else request.conf,
            **how,
        )

    def _settled(
        self, candidates: Detections, counts: Sequence[int], windows: Sequence[Image]
    ) -> list[Detections]:
        """One box per vehicle for each window, from their candidates one after another.

        A batch is settled at once, since many small array calls would hold up the other threads.
        """
        spec, window = self.spec, np.repeat(np.arange(len(windows)), counts)
        sizes, centres = np.array([each.shape[1::-1] for each in windows]), candidates.centres
        usable = ((centres >= 0) & (centres < sizes[window])).all(1) & (candidates.area > 0)
        candidates = candidates.with_columns(image=window)[usable & (candidates.score >= spec.conf)]
        kept = nms(candidates.with_classes(spec.classes), self.nms_iou)
        plain, owner = replace(kept, columns={}), kept.columns["image"]
        slots = candidates.columns["image"][candidates.score >= _FILLER_SCORE]
        taken = np.bincount(slots, minlength=len(windows))
        cap = spec.max_detections
        return [with_spent(plain[owner == n], taken[n], cap) for n in range(len(windows))]
