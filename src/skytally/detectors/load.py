"""From `--model` to a detector. Only the back end that the model needs is imported."""

from __future__ import annotations

import mmap
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from skytally.boxes import Detections
from skytally.detectors.builtin.model import SHIPPED
from skytally.detectors.classes import counted_classes, vehicles_among
from skytally.detectors.own import check_detector
from skytally.detectors.protocol import Detector, DetectorSpec, Image, Inspector
from skytally.errors import ModelError
from skytally.files.inputs import sha256_of
from skytally.options import ModelOptions
from skytally.runtime import check_device

Model = str | os.PathLike[str] | Detector | None


def load_detector(
    model: Model = None,
    *,
    gsd_m: float | str | None = None,
    conf: float | None = None,
    classes: str | Sequence[str] | None = None,
    tile_px: int | None = None,
    overlap: float | None = None,
    device: str = "cpu",
    quality: str = "fast",
) -> Detector:
    """Load a model. Each setting left at None is the model's own.

    Args:
        model: None, `builtin` or `open`; an `.onnx`, `.pt` or `.pth` file;
            `CONFIG.py,CHECKPOINT.pth`; a folder that `train` filled; or any `Detector`.
        gsd_m: The pixel size that the model works at, or `scene` for each scene's own. If a file
            records none, it is found by trying the model on a drawn car park.
        conf: The lowest score that counts.
        classes: Names or numbers of the classes to count, or `all`. By default, road vehicles.
        tile_px: The side of a window.
        overlap: The share of a window's side that it has in common with the next.
        device: `cpu`, `cuda` or `cuda:N`.
        quality: `fast`, or `best` to trade speed for accuracy.

    >>> spec = skytally.load_detector(conf=0.6, classes="car").spec
    >>> spec.conf, spec.classes
    (0.6, ('car',))
    """
    options = ModelOptions(
        model_gsd_m=gsd_m,
        conf=conf,
        classes=classes,
        tile_px=tile_px,
        overlap=overlap,
        device=device,
        quality=quality,
    )
    if model is None or isinstance(model, str | os.PathLike):
        path, config = model_files(model)
        if not _is_builtin(path):
            return _load_outside(path, config, options)
        from skytally.detectors.builtin.detector import BuiltinDetector

        detector: Detector = BuiltinDetector(path, conf=conf, device=device, quality=quality)
        options = replace(options, conf=None)  # it has applied that already
    else:
        detector = check_detector(model)
        if classes is None and detector is not model:
            classes = vehicles_among(detector.spec.classes)
    spec = detector.spec.with_options(options)
    if classes:
        spec = replace(spec, classes=counted_classes(spec.classes, classes, spec.name))
    return detector if spec == detector.spec else ConfiguredDetector(detector, spec)


@dataclass(frozen=True)
class ConfiguredDetector:
    """A detector with the user's settings in place of its own."""

    detector: Detector
    spec: DetectorSpec

    def __call__(self, windows: Sequence[Image]) -> list[Detections]:
        spec, results = self.spec, self.detector(windows)
        if spec.conf > self.detector.spec.conf:
            results = [found[found.score >= spec.conf] for found in results]
        return [f if spec.is_full(len(f)) else f.with_classes(spec.classes) for f in results]


def find_inspector(detector: Detector | None) -> Inspector | None:
    """The built-in network behind a detector, if that is what it is."""
    while isinstance(detector, ConfiguredDetector):
        detector = detector.detector
    return getattr(detector, "inspector", None)


def named_paths(model: str | os.PathLike[str]) -> list[Path]:
    """One path, or several with commas between them."""
    text = os.fspath(model)
    return [Path(text)] if Path(text).exists() else [Path(p.strip()) for p in text.split(",")]


def model_files(model: str | os.PathLike[str] | None) -> tuple[Path, Path | None]:
    """The weights that `--model` names, and the MMDetection config if it names one."""
    if model is None or model in SHIPPED:
        return SHIPPED[str(model or "builtin")], None
    paths = named_paths(model)
    for path in paths:
        if not path.exists():
            raise ModelError(f"The model {path} does not exist. Give a file, `builtin` or `open`.")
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
    if config and weights[0].suffix.lower() != ".pth":
        raise ModelError(f"{config.name} is a config for a .pth file. Give {weights[0]} alone.")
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


def _load_outside(path: Path, config: Path | None, options: ModelOptions) -> Detector:
    """On a CPU, YOLO runs as ONNX through OpenVINO. On a GPU, its checkpoint runs in torch."""
    from skytally.detectors.outside import ModelFile

    if (suffix := path.suffix.lower()) not in {".onnx", ".pt", ".pth"}:
        raise ModelError(f"A {suffix or 'nameless'} file is not a model. Give .onnx, .pt or .pth.")
    if suffix == ".pth":
        from skytally.detectors.mmdet import MMDetDetector, find_config

        return MMDetDetector(ModelFile(path, sha256_of(path), config or find_config(path)), options)
    if options.device == "cpu":
        from skytally.detectors.yolo.onnx import OnnxYolo

        return OnnxYolo(ModelFile(path, sha256_of(path)), options)
    if suffix == ".onnx":
        raise ModelError(f"{path} runs on the CPU only. Give its .pt, or --device cpu.")
    check_device(options.device)
    from skytally.detectors.yolo.checkpoint import TorchYolo

    return TorchYolo(ModelFile(path, sha256_of(path)), options)
