"""An Ultralytics `.pt` file in torch: loading it, exporting it to ONNX, and running it on a GPU."""

from __future__ import annotations

import io
import sys
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from skytally.boxes import Detections
from skytally.detectors.outside import NOTES_KEY, ModelFile, OutsideDetector, OutsideModelInfo
from skytally.detectors.protocol import Image
from skytally.detectors.yolo import import_ultralytics, layouts, loads_safely
from skytally.errors import ModelError, require
from skytally.options import ModelOptions

_BATCH_PX = 16 * 640**2


@dataclass(frozen=True)
class Checkpoint:
    """A fused torch network, with no output cap if it can do without, and its export's metadata."""

    network: Any
    metadata: dict[str, str]
    trained_px: int

    @classmethod
    def load(cls, path: Path) -> Checkpoint:
        import_ultralytics()
        from ultralytics.nn.tasks import guess_model_task, torch_safe_load

        try:
            content, _ = torch_safe_load(str(path), safe_only=loads_safely())
            network = (content.get("ema") or content["model"]).float().eval()
            head, task = network.model[-1], guess_model_task(network)
        except Exception as error:  # a pickle can fail in any way
            cause = str(error).strip().partition("\n")[0].removeprefix(f"ERROR ❌️ {path} ")
            raise ModelError(
                f"{path} is not a checkpoint that Ultralytics loads: {cause}"
            ) from error
        if task not in {"detect", "obb", "segment", "pose"}:
            raise ModelError(f"{path} is a {task} model. Give one that finds boxes.")
        if network.yaml.get("channels", 3) != 3:
            raise ModelError(f"{path} takes {network.yaml['channels']} bands. Give an RGB model.")
        if getattr(head, "one2one_cv2", None) is not None and head.cv2 is not None:
            head.end2end = False  # as Ultralytics predicts: the dense head, then NMS
        head.export, head.format, head.shape, head.max_det = True, "onnx", None, sys.maxsize
        metadata = {
            "task": task,
            "head": type(head).__name__,
            "names": repr(network.names),
            layouts.NOTES_FIELD: content.get(NOTES_KEY, "{}"),
        }
        network = network.fuse(verbose=False).requires_grad_(False)
        return cls(network, metadata, int(np.max(content.get("train_args", {}).get("imgsz", 640))))

    def to_onnx(self, tile_px: int | None) -> bytes:
        torch, onnx = require("torch", "yolo"), require("onnx", "yolo")
        side = layouts.choose_input_px(tile_px, self.trained_px, self.metadata)
        buffer = io.BytesIO()
        for module in self.network.modules():
            if hasattr(module, "forward_split"):
                module.forward = module.forward_split  # one node, where `chunk` makes a dozen
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            blank = torch.zeros(1, 3, side, side)
            torch.onnx.export(self.network, (blank,), buffer, opset_version=17, dynamo=False)
        model = onnx.load_from_string(buffer.getvalue())
        onnx.helper.set_model_props(model, {**self.metadata, "imgsz": str(side)})
        return model.SerializeToString()


class TorchYolo(OutsideDetector):
    """Batched, and in half precision on a GPU. Threads pad and decode while another has the GPU."""

    def __init__(self, file: ModelFile, options: ModelOptions) -> None:
        import torch

        from skytally.detectors.gpu import GpuQueue

        super().__init__(file, options)
        checkpoint, on_gpu = Checkpoint.load(file.path), options.device != "cpu"
        side = layouts.choose_input_px(options.tile_px, checkpoint.trained_px, checkpoint.metadata)
        self._batch_size = max(_BATCH_PX // side**2, 1) if on_gpu else 1
        self._shape = self._batch_size, side, side, 3
        network = checkpoint.network.to(options.device, memory_format=torch.channels_last)
        half = on_gpu and options.quality == "fast"

        def forward(pixels: torch.Tensor) -> torch.Tensor:
            with torch.autocast(pixels.device.type, torch.float16, half, cache_enabled=False):
                output = network(pixels.permute(0, 3, 1, 2) / 255)
            return (output if torch.is_tensor(output) else output[0]).float()

        # RT-DETR makes tensors on the host as it goes, which a CUDA graph cannot replay.
        usual = None if layouts.is_detr(checkpoint.metadata) else self._shape
        self._network = GpuQueue(forward, options.device, usual)
        sample = self._run([np.zeros((1, 1, 3), np.uint8)])[0].cpu().numpy()
        self._layout = layouts.recognise_layout(
            sample, checkpoint.metadata, (side, side), file.name
        )
        self._set_spec(
            layouts.class_names(checkpoint.metadata),
            OutsideModelInfo.from_json(checkpoint.metadata[layouts.NOTES_FIELD]),
            options.tile_px or side,
            self._layout.cap,
            batch_size=self._batch_size,
            concurrent=True,
        )

    def __call__(self, windows: Sequence[Image]) -> list[Detections]:
        layout, results = replace(self._layout, transposed=False), []
        for start in range(0, len(windows), self._batch_size):
            batch = windows[start : start + self._batch_size]
            rows, counts = self._fetch_rows(self._run(batch))
            results += self._select_vehicles(layout.decode(rows, self.names, 0), counts, batch)
        return results

    def _run(self, windows: Sequence[Image]) -> Any:
        return self._network(layouts.pad_windows(windows, self._shape))[: len(windows)]

    def _fetch_rows(self, output: Any) -> tuple[Any, list[int]]:
        """The rows that pass the threshold, which alone leave the GPU, and each window's share."""
        layout = self._layout
        rows = output.transpose(1, 2) if layout.transposed else output
        scores = rows[..., 4 : 4 + (layout.class_count if layout.scoring == "classes" else 1)]
        passing = scores.amax(2) >= self.spec.conf
        return rows[passing].cpu().numpy(), passing.sum(1).tolist()
