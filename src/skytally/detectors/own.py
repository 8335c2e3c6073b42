"""A user's own detector, whose mistakes must be named and not counted."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skytally.boxes import Detections
from skytally.boxes.suppression import nms
from skytally.detectors.caps import SPENT, with_spent
from skytally.detectors.classes import vehicles_among
from skytally.detectors.protocol import Detector, DetectorSpec, Image
from skytally.errors import ModelError

_SAME_IOU = 0.7
"""Above what the horizontal boxes of two slanted buses, side by side, have in common."""
_LONGEST_VEHICLE_M = 40
_NO_NUMBERS = "only boxes or scores that are not numbers."
_TELLING = 5
"""Fewer boxes than this can be odd by chance."""


def check_detector(model: Any) -> None:
    name = getattr(model, "__name__", type(model).__name__)
    if isinstance(model, type):
        raise ModelError(f"{name} is a class. Give an instance of it: {name}().")
    if not isinstance(getattr(model, "spec", None), DetectorSpec) or not callable(model):
        raise ModelError(
            f"{name} is not a model. Give a file, or an object whose `spec` is a DetectorSpec and "
            "whose `__call__` takes a list of windows."
        )


@dataclass(frozen=True)
class OwnDetector:
    """Gives one box per vehicle, in the classes of the spec, and shares no array with the model."""

    detector: Detector
    spec: DetectorSpec

    def __call__(self, windows: Sequence[Image]) -> list[Detections]:
        cap = self.spec.max_detections
        # A window that fills the cap is needed again.
        given = self.detector([window.copy() for window in windows] if cap else windows)
        is_list = isinstance(given, Iterable) and not isinstance(given, np.ndarray)
        results = list(given) if is_list else []
        odd = [each for each in results if not isinstance(each, Detections)]
        if odd or len(results) != len(windows):
            got = f"{len(results)} for {len(windows)}" if is_list else type(given).__name__
            raise ModelError(
                f"{self.spec.name} must return a list with one Detections for each window, and "
                f"gave {type(odd[0]).__name__ + ' items' if odd else got}. Make them with "
                "Detections.from_xyxy, from_xywhr or from_corners."
            )
        return [with_spent(self._vehicles(found), len(found), cap) for found in results]

    def _vehicles(self, found: Detections) -> Detections:
        found = self._in_own_classes(found)
        usable = np.isfinite(found.corners).all((1, 2)) & np.isfinite(found.score)
        if len(found) and (fault := self._fault(found) if usable.any() else _NO_NUMBERS):
            raise ModelError(f"{self.spec.name} gave {fault}")
        return nms(replace(found[usable], columns={}), _SAME_IOU)

    def _in_own_classes(self, found: Detections) -> Detections:
        declared = self.spec.classes
        if found.classes == ("vehicle",) and len(declared) == 1:  # it left its one class unnamed
            return replace(found, classes=declared)
        spelled = {name.casefold(): name for name in declared}
        names = tuple(spelled.get(name.casefold(), name) for name in found.classes)
        strange = {names[number] for number in set(found.class_id.tolist())} - {*declared, SPENT}
        if strange and not set(declared) <= set(names):  # else it declares those to keep
            raise ModelError(
                f"{self.spec.name} declares the classes {declared}, and returned {found.classes}. "
                "Give both the same names."
            )
        return replace(found, classes=names).with_classes(declared)

    def _fault(self, found: Detections) -> str | None:
        spec, score = self.spec, found.score
        if len(wrong := score[(score < 0) | (score > 1 + 1e-3)]):
            return f"a score of {wrong[0]:g}. Give 0 to 1."
        if len(found) > 1 and found.area.any() and np.abs(found.corners).max() <= 1.5:
            return "boxes from 0 to 1. Give them in the window's pixels."
        found = found[score >= spec.conf].with_classes(vehicles_among(spec.classes) or spec.classes)
        if len(found) < _TELLING:
            return None
        if ((found.centres < 0) | (found.centres > spec.window_px)).any(1).all():
            return "only boxes outside the window. Give them in the window's pixels."
        length_px = np.nanmedian(found.xywhr[:, 2])
        if length_px > (_LONGEST_VEHICLE_M / spec.gsd_m if spec.gsd_m else spec.window_px / 2):
            return (
                f"boxes of some {length_px:.0f} px, far larger than vehicles. `from_xyxy` takes "
                "two corners, not a corner and a size."
            )
        return None
