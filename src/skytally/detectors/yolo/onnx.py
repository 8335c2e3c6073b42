"""YOLO and RT-DETR on the CPU, from an ONNX export or from a checkpoint converted once."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skytally.boxes import Detections
from skytally.detectors.engine import Engine, ov
from skytally.detectors.outside import OutsideDetector, OutsideModelInfo, Request
from skytally.detectors.protocol import Image
from skytally.detectors.yolo.converted import NOTES_FIELD, converted, window_for
from skytally.detectors.yolo.layouts import class_names, is_detr, padded_batch, recognise
from skytally.errors import ModelError

_MOST_UNNAMED_CLASSES = 2000


class OnnxYolo(OutsideDetector):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        is_export = request.path.suffix.lower() == ".onnx"
        source: Path | bytes = request.path if is_export else converted(request)
        self._engine = Engine(source, precision=None if request.quality == "fast" else "f32")
        metadata = self._engine.metadata
        if request.quality == "fast" and (is_detr(metadata) or "task" not in metadata):
            # bfloat16, where the CPU has it, is known to be harmless only to Ultralytics' YOLOs.
            self._engine = Engine(source, precision="f32")
        try:
            self._shape = self._fix_input()
            sample = self._run([])[0]
        except RuntimeError as error:
            cause = str(error).strip().splitlines()[-1]
            raise ModelError(f"{request.path} cannot be run as a detector: {cause}") from error
        batch, height, width, _ = self._shape
        self._layout = recognise(sample, metadata, (width, height), request.name)
        self._declare(
            class_names(metadata) or self._numbered_classes(),
            OutsideModelInfo.from_json(metadata.get(NOTES_FIELD)),
            min(height, width, request.tile_px or width),
            self._layout.cap,
            batch_size=batch,
            concurrent=True,
        )

    def __call__(self, windows: Sequence[Image]) -> list[Detections]:
        size, conf = self._shape[0], self.spec.conf
        outputs = (
            output
            for start in range(0, len(windows), size)
            for output in self._run(windows[start : start + size])
        )
        parts = [
            self._layout.decode(each, self.names, conf) for each in islice(outputs, len(windows))
        ]
        return self._settled(Detections.concat(parts), list(map(len, parts)), windows)

    def _run(self, windows: Sequence[Image]) -> NDArray[Any]:
        return self._engine(padded_batch(windows, self._shape))[0]

    def _fix_input(self) -> tuple[int, int, int, int]:
        """Give the network a static uint8 input, (N, H, W, 3), and return its shape."""
        model, request = self._engine.model, self.request
        sizes = [
            size.get_length() if size.is_static else 0 for size in model.input(0).partial_shape
        ]
        if len(model.inputs) != 1 or len(sizes) != 4 or sizes[1] not in {0, 3}:
            raise ModelError(f"{request.path} must take one RGB input of the shape (N, 3, H, W).")
        own_px = int(np.max(ast.literal_eval(self._engine.metadata.get("imgsz", "640"))))
        side = window_for(request.tile_px, own_px, is_detr(self._engine.metadata))
        batch, height, width = sizes[0] or 1, sizes[2] or side, sizes[3] or side
        if (request.tile_px or 0) > min(height, width):
            raise ModelError(
                f"{request.path} takes {width} × {height} px, less than a tile of "
                f"{request.tile_px}. Use a smaller tile, or export it with dynamic=True."
            )
        if 0 in sizes:
            model.reshape([batch, 3, height, width])
        _keep_slices(model)
        steps = ov.preprocess.PrePostProcessor(model)
        steps.input().tensor().set_element_type(ov.Type.u8).set_layout(ov.Layout("NHWC"))
        steps.input().preprocess().convert_element_type(ov.Type.f32).scale(255.0)
        steps.input().model().set_layout(ov.Layout("NCHW"))
        steps.output(0).tensor().set_element_type(ov.Type.f32)
        self._engine.model = steps.build()
        return batch, height, width, 3

    def _numbered_classes(self) -> tuple[str, ...]:
        wanted = self.request.classes
        if self._layout.scoring == "best" and wanted and wanted not in ("all", ("all",)):
            # Finished boxes do not show how many classes there are; the rest are left out.
            self._layout = replace(self._layout, class_count=_MOST_UNNAMED_CLASSES)
        if self._layout.class_count == 1 and not wanted:
            return ("vehicle",)
        return tuple(map(str, range(self._layout.class_count)))


def _keep_slices(model: Any) -> None:
    """OpenVINO drops a slice that feeds a gather, and then rejects YOLO26's oriented head."""
    for node in model.get_ops():
        if node.get_type_name() == "GatherElements":
            source = node.input_value(0)
            if source.get_node().get_type_name() == "Slice" and source.get_element_type().is_real():
                node.input(0).replace_source_output(ov.opset13.clamp(source, -1e30, 1e30).output(0))
