"""From `--model` to a detector. Only the back end that the model needs is imported."""

from __future__ import annotations

import mmap
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from skytally.boxes import Detections
from skytally.detectors.caps import with_spent
from skytally.detectors.classes import counted_classes, vehicles_among
from skytally.detectors.outside import Request
from skytally.detectors.own import OwnDetector, check_detector
from skytally.detectors.protocol import Detector, DetectorSpec, Image
from skytally.errors import InputError, ModelError
from skytally.files.inputs import sha256_of
from skytally.options import check_device_name

Model = str | os.PathLike[str] | Detector | None

TILE_RANGE_PX = 64, 4096


def load_detector(
    model: Model = None,
    *,
    gsd_m: float | None = None,
    conf: float | None = None,
    classes: str | Sequence[str] | None = None,
    tile_px: int | None = None,
    overlap: float | None = None,
    device: str = "cpu",
    quality: str = "fast",
) -> Detector:
    """Load a model. Each setting left at None is the model's own.

    Args:
        model: None or `builtin`; an `.onnx`, `.pt` or `.pth` file; `CONFIG.py,CHECKPOINT.pth`;
            a folder that `train` filled; or any `Detector`.
        gsd_m: The pixel size that the model works at.
        conf: The least score of a vehicle.
        classes: Names or numbers of the classes to count, or `all`. By default, road vehicles.
        tile_px: The side of a window.
        overlap: The share of a window's side that it has in common with the next.
        device: `cpu`, `cuda` or `cuda:N`.
        quality: `fast`, or `best` to trade speed for accuracy.
    """
    _check_settings(gsd_m, conf, tile_px, overlap, quality)
    check_device_name(device)
    detector: Detector
    is_object = not (model is None or isinstance(model, str | os.PathLike))
    if is_object:
        detector = _given(model)
        if classes is None and detector is not model:
            classes = vehicles_among(detector.spec.classes)
    elif model is None or model == "builtin":
        detector = _builtin(None, conf, device, quality)
    else:
        path, config = model_files(str(model))
        if _is_builtin(path):
            detector = _builtin(path, conf, device, quality)
        else:
            wanted = classes if classes is None or isinstance(classes, str) else tuple(classes)
            settings = gsd_m, conf, wanted, tile_px, device, quality
            detector = _outside(path.suffix.lower())(
                Request(path, sha256_of(path), config, *settings)
            )
            classes = tile_px = None
    if not is_object:
        conf = None  # it was loaded with that
    spec = _adjusted(detector.spec, gsd_m, conf, classes, tile_px, overlap)
    return detector if spec == detector.spec else Adjusted(detector, spec)


@dataclass(frozen=True)
class Adjusted:
    """A detector under other settings than its own."""

    detector: Detector
    spec: DetectorSpec

    def __call__(self, windows: Sequence[Image]) -> list[Detections]:
        spec, results = self.spec, self.detector(windows)
        if spec.conf > self.detector.spec.conf:
            results = [found[found.score >= spec.conf] for found in results]
        cap = spec.max_detections
        return [with_spent(found.with_classes(spec.classes), len(found), cap) for found in results]


def _given(model: Any) -> Detector:
    """What this module has loaded needs no checking."""
    check_detector(model)
    is_ours = type(model).__module__.startswith("skytally.detectors.")
    return model if is_ours else OwnDetector(model, model.spec)


def named_paths(model: str | os.PathLike[str]) -> list[Path]:
    """One path, or several with commas between them."""
    text = os.fspath(model)
    return [Path(text)] if Path(text).exists() else [Path(p.strip()) for p in text.split(",")]


def model_files(model: str | os.PathLike[str]) -> tuple[Path, Path | None]:
    """The weights that `--model` names, and the MMDetection config if it names one."""
    paths = named_paths(model)
    for path in paths:
        if not path.exists():
            raise ModelError(f"The model {path} does not exist. Give a file, or `builtin`.")
    paths = [path.resolve() for path in paths]
    config = next((path for path in paths if path.suffix == ".py"), None)
    weights = [path for path in paths if path != config]
    if config and not weights:
        weights = sorted(config.parent.glob("*.pth"))
    if len(weights) == 1 and weights[0].is_dir():
        weights = _weights_in(weights[0])
    if len(weights) != 1:
        raise ModelError(
            f"{model} holds {len(weights) or 'no'} model files. Name one .onnx or .pt file, "
            "or CONFIG.py,CHECKPOINT.pth."
        )
    if weights[0].suffix == ".safetensors" and weights[0].with_suffix(".onnx").exists():
        return weights[0].with_suffix(".onnx"), None
    return weights[0], config


def _weights_in(folder: Path) -> list[Path]:
    """The model of the folder's latest run, or else every model file in it."""
    names = "model.onnx", "model.pt", "model.pth", "weights/best.pt"
    if trained := [folder / name for name in names if (folder / name).is_file()]:
        return [max(trained, key=lambda path: path.stat().st_mtime_ns)]
    return [path for path in folder.iterdir() if path.suffix in {".onnx", ".pt", ".pth"}]


def _is_builtin(path: Path) -> bool:
    if path.suffix.lower() != ".onnx" or not path.stat().st_size:
        return False
    # The metadata key, as protobuf writes it: cheaper than having the graph parsed twice.
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.rfind(b"\x0a\x08skytally\x12") >= 0


def _builtin(path: Path | None, conf: float | None, device: str, quality: str) -> Detector:
    from skytally.detectors.builtin.detector import BuiltinDetector

    return BuiltinDetector(path, conf=conf, device=device, quality=quality)


def _outside(suffix: str) -> Callable[[Request], Detector]:
    if suffix == ".pth":
        from skytally.detectors.mmdet.detector import MMDetDetector

        return MMDetDetector
    if suffix in {".pt", ".onnx"}:
        from skytally.detectors.yolo import load_yolo

        return load_yolo
    raise ModelError(f"A {suffix or 'nameless'} file is not a model. Give .onnx, .pt or .pth.")


def _check_settings(
    gsd_m: float | None,
    conf: float | None,
    tile_px: int | None,
    overlap: float | None,
    quality: str,
) -> None:
    if gsd_m is not None and not 0.01 <= gsd_m <= 1:
        raise InputError(f"A model pixel size of {gsd_m} m is out of range. Give 0.01 to 1.")
    if conf is not None and not 0 <= conf <= 1:
        raise InputError(f"A confidence of {conf} is out of range. Give 0 to 1.")
    low, high = TILE_RANGE_PX
    if tile_px is not None and not low <= tile_px <= high:
        raise InputError(f"A tile of {tile_px} px is out of range. Give {low} to {high}.")
    if overlap is not None and not 0 <= overlap <= 0.75:
        raise InputError(f"An overlap of {overlap} is out of range. Give a share, 0 to 0.75.")
    if quality not in {"fast", "best"}:
        raise InputError(f"{quality!r} is not a quality. Use fast or best.")


def _adjusted(
    spec: DetectorSpec,
    gsd_m: float | None,
    conf: float | None,
    classes: str | Sequence[str] | None,
    tile_px: int | None,
    overlap: float | None,
) -> DetectorSpec:
    window_px = tile_px or spec.window_px
    own_margin_px = min(spec.margin_px, window_px // 4) if tile_px else spec.margin_px
    return replace(
        spec,
        gsd_m=gsd_m or spec.gsd_m,
        conf=spec.conf if conf is None else conf,
        classes=counted_classes(spec.classes, classes, spec.name) if classes else spec.classes,
        window_px=window_px,
        margin_px=own_margin_px if overlap is None else round(window_px * overlap / 2),
    )
