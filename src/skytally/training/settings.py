"""Checking a setting that a user gave against the type of its field."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from skytally.errors import InputError


@dataclass(frozen=True)
class Rules:
    """A number must be above 0, and what these say of its key.

    Attributes:
        may_be_zero: Keys that take 0 too.
        shares: Keys that take up to 1.
        below_one: Keys that take less than 1.
        choices: The texts that a key takes.
        sides_px: The step and the range of a key that is the side of an image.
    """

    may_be_zero: Collection[str] = ()
    shares: Collection[str] = ()
    below_one: Collection[str] = ()
    choices: dict[str, tuple[str, ...]] = field(default_factory=dict)
    sides_px: dict[str, tuple[int, int, int]] = field(default_factory=dict)

    def check(self, key: str, value: Any, kind: Any) -> None:
        if remedy := self._remedy(key, value, kind):
            raise InputError(f"{key} cannot be {value!r}. Give {remedy}.")

    def _remedy(self, key: str, value: Any, kind: Any) -> str | None:
        if key in self.choices:
            return None if value in self.choices[key] else " or ".join(self.choices[key])
        if kind is tuple:
            is_list = isinstance(value, tuple) and all(map(_is_number, value))
            return None if is_list else "a list of numbers, such as [9, 16]"
        if kind is bool or isinstance("", kind):
            return None if isinstance(value, kind) else "true or false" if kind is bool else "text"
        if value is None and isinstance(None, kind):
            return None
        if not _is_number(value) or not (isinstance(value, kind) or isinstance(0.0, kind)):
            return "a number" if isinstance(0.0, kind) else "a whole number"
        if not (0 < value < math.inf or (value == 0 and key in self.may_be_zero)):
            return "a number above 0"
        if key in self.shares and value > 1:
            return "a number up to 1"
        if key in self.below_one and value >= 1:
            return "a number below 1"
        step, least, most = self.sides_px.get(key, (0, 0, 0))
        if step and (value % step or not least <= value <= most):
            return f"a multiple of {step} from {least} to {most}"
        return None


def _is_number(value: object) -> bool:
    return type(value) in (int, float)
