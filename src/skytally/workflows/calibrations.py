"""Which calibration holds for a run: the user's, a shipped one, or none."""

from __future__ import annotations

import os
from pathlib import Path

from skytally.detectors.builtin.model import SHIPPED
from skytally.detectors.load import Model, load_detector, model_files
from skytally.errors import InputError
from skytally.evaluation.intervals import Calibration, Interval
from skytally.files.digest import sha256_of
from skytally.files.output import PathLike
from skytally.workflows.calibrated import Calibrated
from skytally.workflows.saved_predictions import is_saved
from skytally.workflows.scanning import ScanOptions, listed_models, load_models

SHIPPED_CALIBRATIONS = SHIPPED.parent.parent / "calibrations"

_SAVED = "saved predictions"
_FLAGS = {"model_gsd_m": "--model-gsd"}


def calibrated(
    options: ScanOptions, given: PathLike | Calibration | Calibrated | None = None
) -> tuple[ScanOptions, Calibration | None]:
    """The options with the calibration's threshold, and the calibration.

    With none given, a shipped one is used if it was fitted to these very weights and settings.
    """
    setup, conf = _setup(options), options.get("conf") or None
    given = given.calibration if isinstance(given, Calibrated) else given
    if given is None:
        shipped = map(Calibration.read, sorted(SHIPPED_CALIBRATIONS.glob("*.json")))
        return options, next((c for c in shipped if (c.setup, c.conf) == (setup, conf)), None)
    calibration = given if isinstance(given, Calibration) else Calibration.read(given)
    name = "The calibration" if isinstance(given, Calibration) else os.fspath(given)
    for key in sorted({*setup, *calibration.setup}, key=lambda key: (key != "model", key)):
        if (own := calibration.setup.get(key)) != setup.get(key):
            flag = _FLAGS.get(key, f"--{key}")
            fitted = f"with {flag} {own}" if own else f"without {flag}"
            fitted = f"to other weights ({calibration.model})" if key == "model" else fitted
            raise InputError(f"{name} was fitted {fitted}. Count the same way, or calibrate again.")
    if conf not in (None, calibration.conf):
        raise InputError(f"{name} sets the threshold, and --conf {conf} differs. Leave out --conf.")
    return {**options, "conf": calibration.conf} if calibration.conf else options, calibration


def fitted_to(
    options: ScanOptions, interval: Interval, name: str, conf: float | None
) -> Calibration:
    """A calibration for runs like this one."""
    setup = _setup(options)
    if conf is None and setup["model"] == _SAVED:
        conf = own_conf(options)  # `--detections` would count every score
    return Calibration(interval, name, setup, conf)


def own_conf(options: ScanOptions) -> float | None:
    """The threshold of a sole model; None for several."""
    return load_models(options).conf if len(listed_models(options)) == 1 else None


def _setup(options: ScanOptions) -> dict[str, str]:
    """What decides a run's counts, but for the threshold. Defaults are left out."""
    models, classes = listed_models(options), options.get("classes") or []
    names = classes.split(",") if isinstance(classes, str) else classes
    setup = {
        "model": "+".join(sorted(map(_identity, models))),
        "fuse": options.get("fuse", "nms") if len(models) > 1 else None,
        "quality": None if options.get("quality") == "fast" else options.get("quality"),
        "classes": ",".join(sorted(str(name).strip().lower() for name in names)),
        "model_gsd_m": options.get("model_gsd_m"),
    }
    return {key: str(value) for key, value in setup.items() if value}


def _identity(model: Model) -> str:
    if model is None or model == "builtin":
        return _digest(SHIPPED)
    if not isinstance(model, str | os.PathLike):
        return f"the detector {load_detector(model).spec.name}"
    # Nothing in a file of predictions says which model made them.
    return _SAVED if is_saved(model) else _digest(model_files(model)[0])


def _digest(path: Path) -> str:
    return f"sha256:{sha256_of(path)}"
