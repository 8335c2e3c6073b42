"""The models of one run, and how their boxes become one set."""

from __future__ import annotations

import os
import uuid
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from skytally.boxes import Detections
from skytally.detectors import Detector, DetectorSpec, Image
from skytally.detectors.builtin.model import SHIPPED
from skytally.detectors.load import Model, load_detector, model_files
from skytally.imagery.stamps import stamp
from skytally.pipeline import Scan

if TYPE_CHECKING:
    from skytally.workflows.saved import SavedVehicles


class _Survey:
    """Finds nothing. With only saved vehicles, it has the scene read for what it shows."""

    spec = DetectorSpec(
        "none", gsd_m=0.3, window_px=1088, margin_px=32, concurrent=True, context_px=64
    )

    def __call__(self, windows: Sequence[Image]) -> list[Detections]:
        return [Detections.empty() for _ in windows]


class Ensemble:
    """Detectors and saved predictions, fused if there are several.

    Args:
        settings: As `load_detector` takes them.
    """

    def __init__(self, models: Sequence[Model], fusion: str, **settings: Any) -> None:
        self._fusion, self._settings = fusion, settings
        self._saved: list[SavedVehicles] = []
        self._networks: list[Model] = []
        for model in models:
            if saved := _as_saved(model, settings):
                self._saved.append(saved)
            else:
                self._networks.append(model)
        loaded = [load_detector(model, **settings) for model in self._networks]
        self.detectors: list[Detector] = loaded or [_Survey()]
        self.name = "+".join([*(each.spec.name for each in loaded), *(s.name for s in self._saved)])
        self.sole = loaded[0] if len(models) == len(loaded) == 1 else None
        """The detector, where a single one gives all the vehicles."""
        self.conf = (
            (loaded[0].spec if loaded else self._saved[0]).conf if len(models) == 1 else None
        )
        """The threshold, where there is a single model."""
        if len(models) > 1:
            from skytally.boxes.fusion import check_fusion

            check_fusion(len(models), fusion, 0.5, None)

    def check(self, scenes: Sequence[str], zones: Sequence[str] | None = None) -> None:
        for saved in self._saved:
            saved.check(scenes, zones)

    def check_after(self) -> None:
        for saved in self._saved:
            saved.check_after()

    def identities(self) -> list[str]:
        """For each detector, text that changes with its files, its settings or this package."""
        from skytally import __version__

        def identity(model: Model) -> object:
            if model is None or model == "builtin":
                return [stamp(str(SHIPPED))]
            if isinstance(model, str | os.PathLike):
                return [stamp(str(path)) for path in model_files(model) if path]
            return uuid.uuid4()  # nothing shows whether an object has changed

        networks = self._networks or [None]
        return [repr((__version__, identity(model), self._settings)) for model in networks]

    def vehicles(self, scan: Scan) -> Detections:
        parts = [*scan.found[: len(self._networks)], *(s.on(scan) for s in self._saved)]
        return parts[0] if len(parts) == 1 else self._fused(parts)

    def _fused(self, parts: Sequence[Detections]) -> Detections:
        from skytally.boxes.fusion import fuse_detections

        return fuse_detections(parts, self._fusion)


def _as_saved(model: Model, settings: dict[str, Any]) -> SavedVehicles | None:
    if not isinstance(model, str | os.PathLike) or model == "builtin":
        return None
    from skytally.workflows.saved import SavedVehicles
    from skytally.workflows.saved_predictions import is_saved

    if not is_saved(model):
        return None
    return SavedVehicles(model, settings.get("conf"), settings.get("classes"))
