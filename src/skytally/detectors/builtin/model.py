"""What a built-in model file says about itself."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from skytally.errors import ModelError

FORMAT_VERSION = 2
"""Version 1 had no `licence` or `lone_penalty`, and its networks no output for legibility."""
METADATA_KEY = "skytally"
SHIPPED = {name: Path(__file__).parent / f"weights/{name}.onnx" for name in ("builtin", "open")}
"""The shipped INT8 exports. Beside each lie its float weights and its answer for a test image."""


@dataclass(frozen=True)
class ModelInfo:
    """The metadata of both the ONNX export and the float weights.

    Attributes:
        name: Shown in the `model` column.
        gsd_m: The pixel size that the network works at.
        conf: The score above which a peak is a vehicle.
        classes: The class names.
        coarsest_gsd_m: The coarsest imagery that it was trained on.
        licence: The terms of the weights in a few words. Fine-tuning keeps them.
        lone_penalty: What is taken from the logit of a peak with no sure vehicle near it.
    """

    name: str = "builtin"
    gsd_m: float = 0.3
    conf: float = 0.48
    classes: tuple[str, ...] = ("car", "large")
    coarsest_gsd_m: float = 0.7
    licence: str | None = None
    lone_penalty: float = 0.0

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)})

    @classmethod
    def from_json(cls, text: str) -> ModelInfo:
        fields = json.loads(text)
        if (version := fields.pop("format_version")) > FORMAT_VERSION:
            raise ModelError(
                f"The model has format version {version}, and this skytally reads up to "
                f"{FORMAT_VERSION}. Upgrade skytally."
            )
        return cls(**{**fields, "classes": tuple(fields["classes"])})
