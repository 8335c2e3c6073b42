"""Checking a user's own detector, so that its mistakes give errors and not wrong counts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skytally.boxes import Detections
from skytally.boxes.detections import are_vehicle_sized
from skytally.boxes.suppression import nms
from skytally.detectors.classes import vehicles_among
from skytally.detectors.protocol import Detector, DetectorSpec, Image
from skytally.errors import ModelError

_SAME_IOU = 0.7
"""Above what the horizontal boxes of two slanted buses, side by side, have in common."""
_FEWEST_TO_JUDGE = 5
"""Fewer boxes than this can be odd by chance."""


def check_detector(model: Any) -> Detector:
    """Refuse an object that is no detector, and wrap a user's own so that its boxes are checked."""
    name = getattr(model, "__name__", type(model).__name__)
    if isinstance(model, type):
        raise ModelError(f"{name} is a class. Give an instance of it: {name}().")
    if not isinstance(getattr(model, "spec", None), DetectorSpec) or not callable(model):
        raise ModelError(
            f"{name} is not a model. Give a file, or an object whose `spec` is a DetectorSpec and "
            "whose `__call__` takes a list of windows."
        )
    is_ours = type(model).__module__.startswith("skytally.detectors.")
    return model if is_ours else CheckedDetector(model, model.spec)


@dataclass(frozen=True)
class CheckedDetector:
    """Gives one box per vehicle, in the classes of the spec, and shares no array with the model."""

    detector: Detector
    spec: DetectorSpec

    def __call__(self, windows: Sequence[Image]) -> list[Detections]:
        # It may write into its windows, and one that fills the cap is run again.
        given = self.detector([w.copy() for w in windows] if self.spec.max_detections else windows)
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
        return [self._select_vehicles(found) for found in results]

    def _select_vehicles(self, given: Detections) -> Detections:
        found = self._match_classes(given)
        usable = np.isfinite(found.corners).all((1, 2)) & np.isfinite(found.score)
        if len(found) and not usable.any():
            raise ModelError(f"{self.spec.name} gave only boxes or scores that are not numbers.")
        if fault := self._find_fault(found[usable]):
            raise ModelError(f"{self.spec.name} gave {fault}")
        if self.spec.is_full(len(given)):
            return given
        return nms(replace(found[usable], columns={}), _SAME_IOU)

    def _match_classes(self, found: Detections) -> Detections:
        declared = self.spec.classes
        if found.classes == ("vehicle",) and len(declared) == 1:  # it left its one class unnamed
            return replace(found, classes=declared)
        spelled = {name.casefold(): name for name in declared}
        names = tuple(spelled.get(name.casefold(), name) for name in found.classes)
        strange = {names[number] for number in set(found.class_id.tolist())} - set(declared)
        if strange and not set(declared) <= set(names):  # else it declares those to keep
            raise ModelError(
                f"{self.spec.name} declares the classes {declared}, and returned {found.classes}. "
                "Give both the same names."
            )
        return replace(found, classes=names).with_classes(declared)

    def _find_fault(self, found: Detections) -> str | None:
        spec, score = self.spec, found.score
        if len(wrong := score[(score < 0) | (score > 1 + 1e-3)]):
            return f"a score of {wrong[0]:g}. Give 0 to 1."
        if len(found) > 1 and found.area.any() and np.abs(found.corners).max() <= 1.5:
            return "boxes from 0 to 1. Give them in the window's pixels."
        found = found[score >= spec.conf].with_classes(vehicles_among(spec.classes) or spec.classes)
        if len(found) < _FEWEST_TO_JUDGE:
            return None
        if ((found.centres < 0) | (found.centres > spec.window_px)).any(1).all():
            return "only boxes outside the window. Give them in the window's pixels."
        length_px = np.median(found.xywhr[:, 2])
        gsd_m = spec.gsd_m
        if not are_vehicle_sized(length_px * gsd_m) if gsd_m else length_px > spec.window_px / 2:
            return (
                f"boxes of some {length_px:.0f} px, far larger than vehicles. `from_xyxy` takes "
                "two corners, not a corner and a size."
            )
        return None
