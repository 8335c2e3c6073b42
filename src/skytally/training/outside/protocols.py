"""The outside architectures, and how the papers train each."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, get_type_hints

from skytally.errors import InputError
from skytally.training.settings import Rules

FINE_TUNING_LR = 0.001
SIZES = {
    "yolov9": "stmce",
    "yolov10": "snmblx",
    "yolo11": "snmlx",
    "yolo12": "snmlx",
    "yolo26": "snmlx",
    "rtdetr": "lx",
}
"""The Ultralytics families and their sizes, the default first."""

_ORIENTED_FAMILIES = "yolo11", "yolo12", "yolo26"
_RULES = Rules(
    may_be_zero=("seed", "patience", "weight_decay", "overlap", "keep_empty", "mosaic", "workers"),
    shares=("overlap", "keep_empty", "mosaic", "conf", "nms_iou"),
    choices={"optimizer": ("SGD", "AdamW"), "clock": ("wall", "cpu")},
    sides_px={"tile_px": (32, 64, 4096)},
)
_OWNED = "data", "model", "project", "name", "save_dir", "resume", "device", "imgsz", "pretrained"


@dataclass(frozen=True)
class Protocol:
    """The defaults are the first paper's. docs/outside-trainers.md explains each setting."""

    gsd_m: float = 0.3
    tile_px: int = 640
    overlap: float = 0.2
    keep_empty: float = 0.2
    epochs: int = 250
    patience: int = 30
    minutes: float | None = None
    clock: str = "wall"
    batch: int = 16
    optimizer: str = "SGD"
    lr: float = 0.01
    lr_drops: tuple = ()
    """Epochs at which the rate falls tenfold. With none, it follows a cosine."""
    weight_decay: float = 0.0005
    mosaic: float = 1.0
    seed: int = 42
    workers: int | None = None
    conf: float = 0.25
    nms_iou: float = 0.45
    backbone: str | None = None
    extra: Mapping[str, Any] = field(default_factory=dict)
    """Settings in the trainer's own terms."""


_SECOND_PAPER = Protocol(patience=0, weight_decay=0.0001, mosaic=0.0)
MMDETECTION = {
    "tood": replace(_SECOND_PAPER, epochs=24, lr_drops=(9, 16, 22)),
    "dino-swin-l": replace(
        _SECOND_PAPER, epochs=36, batch=2, optimizer="AdamW", lr=0.0001, lr_drops=(27, 33)
    ),
    "cascade-rcnn": Protocol(batch=8),
    "swin-t": Protocol(batch=8),
}
ARCHITECTURES = (*SIZES, *MMDETECTION)


@dataclass(frozen=True)
class Design:
    """An Ultralytics architecture. `size` is empty where it was left open."""

    family: str
    size: str
    oriented: bool

    @classmethod
    def named(cls, name: str) -> Design | None:
        match = re.fullmatch(rf"({'|'.join(SIZES)})-?([a-z]?)(-obb)?", name)
        if not match or match[2] not in SIZES[match[1]]:
            return None
        is_known = not match[3] or match[1] in _ORIENTED_FAMILIES
        return cls(match[1], match[2], bool(match[3])) if is_known else None

    @property
    def yaml(self) -> str:
        size = ("-" if self.family == "rtdetr" else "") + (self.size or SIZES[self.family][0])
        return f"{self.family}{size}{'-obb' if self.oriented else ''}.yaml"


def is_outside(arch: str) -> bool:
    """Whether it is one of `ARCHITECTURES`, or a variant such as `yolo11n` or `yolo26m-obb`."""
    return arch in MMDETECTION or Design.named(arch) is not None


def protocol_for(arch: str, given: Mapping[str, Any], *, fine_tuning: bool) -> Protocol:
    """The paper's protocol for an architecture, with the given settings checked and applied."""
    if not is_outside(arch):
        raise InputError(f"{arch!r} is not an outside architecture: {', '.join(ARCHITECTURES)}.")
    protocol = MMDETECTION.get(arch) or Protocol(batch=8 if arch.startswith("rtdetr") else 16)
    if fine_tuning and not protocol.lr_drops:
        protocol = replace(protocol, lr=FINE_TUNING_LR)
    kinds = get_type_hints(Protocol)
    own = {key: given[key] for key in given if key in kinds and key != "extra"}
    if isinstance(own.get("lr_drops"), list):
        own["lr_drops"] = tuple(own["lr_drops"])
    elif "epochs" in own and isinstance(own["epochs"], int):
        shortened = (drop * own["epochs"] / protocol.epochs for drop in protocol.lr_drops)
        own.setdefault("lr_drops", tuple(shortened))
    for key, value in own.items():
        _RULES.check(key, value, kinds[key])
    extra = {key: value for key, value in given.items() if key not in own}
    protocol = replace(protocol, **own, extra=extra)
    if arch not in MMDETECTION and (protocol.lr_drops or protocol.backbone):
        raise InputError(f"lr_drops and backbone are for MMDetection's architectures, not {arch}.")
    if arch not in MMDETECTION and (taken := extra.keys() & _OWNED):
        raise InputError(f"skytally sets {min(taken)} itself. See docs/outside-trainers.md.")
    return protocol
