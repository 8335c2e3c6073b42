"""The settings of a run of the built-in network."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, get_type_hints

from skytally.errors import InputError
from skytally.training.settings import Rules

_RULES = Rules(
    may_be_zero=("seed", "synthetic_scenes", "pool_share", "synthetic_share"),
    below_one=("conf", "pool_share", "synthetic_share"),
    choices={"size": ("slim", "wide"), "clock": ("wall", "cpu")},
    sides_px={"crop_px": (16, 64, 1024)},
)


@dataclass(frozen=True)
class Recipe:
    """docs/training.md explains each setting."""

    minutes: float | None = None
    steps: int | None = None
    epochs: int | None = None
    clock: str = "wall"
    batch: int = 8
    crop_px: int = 128
    lr: float = 0.002
    seed: int = 42
    size: str = "slim"
    name: str = "trained"
    conf: float | None = None
    gentle: bool = False
    compiled: bool = False
    complete: bool = False
    pool_share: float = 0.35
    synthetic_scenes: int = 0
    synthetic_share: float = 0.25
    scout_steps: int | None = None
    teacher: str | None = None
    teacher_steps: int | None = None
    teacher_batch: int = 2
    teacher_lr: float = 0.005


def make_recipe(given: Mapping[str, Any], *, scratch: bool, cuda: bool) -> Recipe:
    """The defaults for this start and device, with the given settings checked and applied."""
    recipe = Recipe(lr=0.01) if scratch else Recipe(gentle=True)
    if cuda:
        recipe = replace(recipe, batch=128, crop_px=192, teacher_batch=48)
    if not given.keys() & {"minutes", "steps", "epochs"}:
        recipe = replace(recipe, minutes=15 if scratch else 5)
    kinds = get_type_hints(Recipe)
    for key, value in given.items():
        if key not in kinds:
            known = ", ".join(kinds)
            raise InputError(
                f"{key!r} is not a setting of the built-in network. Use one of {known}."
            )
        _RULES.check(key, value, kinds[key])
    return replace(recipe, **given)
