"""Ultralytics checkpoints in torch: batched, and in half precision on a GPU."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from skytally.boxes import Detections
from skytally.detectors.gpu import GpuQueue
from skytally.detectors.outside import OutsideDetector, OutsideModelInfo, Request
from skytally.detectors.protocol import Image
from skytally.detectors.yolo.checkpoint import Checkpoint
from skytally.detectors.yolo.converted import NOTES_FIELD
from skytally.detectors.yolo.layouts import class_names, is_detr, padded_batch, recognise

_BATCH_PX = 16 * 640**2


class TorchYolo(OutsideDetector):
    """Threads take turns at the network, and pad and decode meanwhile."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        checkpoint = Checkpoint.load(request.path)
        side, on_gpu = checkpoint.side_px(request.tile_px), request.device != "cpu"
        self._batch_size = max(_BATCH_PX // side**2, 1) if on_gpu else 1
        self._shape = self._batch_size, side, side, 3
        network = checkpoint.network.to(request.device, memory_format=torch.channels_last)
        half = on_gpu and request.quality == "fast"

        def forward(pixels: torch.Tensor) -> torch.Tensor:
            with torch.autocast(pixels.device.type, torch.float16, half, cache_enabled=False):
                output = network(pixels.permute(0, 3, 1, 2) / 255)
            return (output if torch.is_tensor(output) else output[0]).float()

        # RT-DETR makes tensors on the host as it goes, which a CUDA graph cannot replay.
        usual = None if is_detr(checkpoint.metadata) else self._shape
        self._network = GpuQueue(forward, request.device, usual)
        sample = self._run([np.zeros((1, 1, 3), np.uint8)])[0].cpu().numpy()
        self._layout = recognise(sample, checkpoint.metadata, (side, side), request.name)
        self._declare(
            class_names(checkpoint.metadata),
            OutsideModelInfo.from_json(checkpoint.metadata[NOTES_FIELD]),
            request.tile_px or side,
            self._layout.cap,
            batch_size=self._batch_size,
            concurrent=True,
        )

    def __call__(self, windows: Sequence[Image]) -> list[Detections]:
        layout, results = replace(self._layout, transposed=False), []
        for start in range(0, len(windows), self._batch_size):
            batch = windows[start : start + self._batch_size]
            rows, counts = self._passing(self._run(batch))
            results += self._settled(layout.decode(rows, self.names, 0), counts, batch)
        return results

    def _run(self, windows: Sequence[Image]) -> torch.Tensor:
        return self._network(padded_batch(windows, self._shape))[: len(windows)]

    def _passing(self, output: torch.Tensor) -> tuple[Any, list[int]]:
        """The rows that pass the threshold, which alone leave the GPU, and each window's share."""
        layout = self._layout
        rows = output.transpose(1, 2) if layout.transposed else output
        scores = rows[..., 4 : 4 + (layout.class_count if layout.scoring == "classes" else 1)]
        passing = scores.amax(2) >= self.spec.conf
        return rows[passing].cpu().numpy(), passing.sum(1).tolist()
