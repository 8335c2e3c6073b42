"""How a model did on the validation ground."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Validation:
    """A threshold, and the scores at it on the validation ground."""

    conf: float
    f1: float
    precision: float
    recall: float
    vehicles: int

    def __str__(self) -> str:
        return (
            f"F1 {self.f1:.3f} (precision {self.precision:.3f}, recall {self.recall:.3f}) "
            f"at a threshold of {self.conf:g}"
        )
