"""Ultralytics checkpoints, and ONNX exports of YOLO and RT-DETR models."""

from skytally.detectors.outside import Request
from skytally.detectors.protocol import Detector
from skytally.errors import ModelError
from skytally.runtime import check_device


def load_yolo(request: Request) -> Detector:
    """On a CPU everything runs as ONNX through OpenVINO; on a GPU a checkpoint runs in torch."""
    if request.device == "cpu":
        from skytally.detectors.yolo.onnx import OnnxYolo

        return OnnxYolo(request)
    if request.path.suffix.lower() == ".onnx":
        raise ModelError(f"{request.path} runs on the CPU only. Give its .pt, or --device cpu.")
    check_device(request.device)
    from skytally.detectors.yolo.gpu import TorchYolo

    return TorchYolo(request)
