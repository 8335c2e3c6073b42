"""What a detector is. Any class with this shape can be passed as a model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from skytally.boxes import Detections
from skytally.errors import ModelError

Image = NDArray[np.uint8]
"""(rows, columns, 3): red, green, blue."""


@dataclass(frozen=True, slots=True)
class DetectorSpec:
    """How a detector wants its imagery.

    Attributes:
        name: Shown in the `model` column.
        classes: The names that its class ids stand for.
        gsd_m: The pixel size that scenes are resampled to. None takes pixels as they are.
        window_px: The side of a window, margins included. At a scene's edge it is smaller.
        margin_px: Context round the window's core; neighbours overlap by twice this.
        max_detections: The most boxes that it can return for a window. A window that fills the
            cap is split and run again.
        conf: The least score that counts. Boxes under it are dropped.
        batch_size: Windows per call.
        concurrent: Whether to call it from a thread per core. If not, the threads take turns.
        context_px: For a fully convolutional network, how far a pixel can affect a detection.
            A window is then cut down to what the zones need, on multiples of 64 px.
        coarsest_gsd_m: Scenes coarser than this are outside its training, and get a warning.
    """

    name: str
    classes: tuple[str, ...] = ("vehicle",)
    gsd_m: float | None = None
    window_px: int = 640
    margin_px: int = 64
    max_detections: int | None = None
    conf: float = 0.25
    batch_size: int = 1
    concurrent: bool = False
    context_px: int | None = None
    coarsest_gsd_m: float | None = None

    def __post_init__(self) -> None:
        names = self.classes
        object.__setattr__(self, "classes", (names,) if isinstance(names, str) else tuple(names))
        for name in ("window_px", "margin_px", "batch_size"):
            self._demand(name, isinstance(getattr(self, name), Integral), "a whole number")
        self._demand("gsd_m", self.gsd_m is None or 0 < self.gsd_m <= 1, "metres, up to 1")
        self._demand("window_px", self.window_px > 2 * self.margin_px >= 0, "over twice margin_px")
        self._demand("batch_size", self.batch_size >= 1, "1 or more")
        self._demand("conf", 0 <= self.conf <= 1, "from 0 to 1")
        self._demand("classes", bool(self.classes), "one name or more")

    def _demand(self, name: str, met: bool, wanted: str) -> None:
        if not met:
            raise ModelError(f"{self.name}: {name} must be {wanted}, not {getattr(self, name)!r}.")


@runtime_checkable
class Detector(Protocol):
    """Finds vehicles in windows of imagery."""

    @property
    def spec(self) -> DetectorSpec: ...

    def __call__(self, windows: Sequence[Image], /) -> list[Detections]:
        """The boxes of each window, in that window's pixels. Windows can differ in size."""
        ...
