"""YOLO and RT-DETR on the CPU, from an ONNX export or from a checkpoint converted once."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Annotated, Any

import cv2
import msgspec
import numpy as np
from numpy.typing import NDArray

from skytally.boxes import Detections
from skytally.detectors.engine import Engine, draw_patch, ov
from skytally.detectors.outside import ModelFile, OutsideDetector, OutsideModelInfo, write_cache
from skytally.detectors.protocol import Image
from skytally.detectors.yolo import layouts
from skytally.errors import ModelError
from skytally.options import ModelOptions, as_list

_EXPORT_VERSION = 1  # raise it when the conversion of checkpoints changes
_MOST_UNNAMED_CLASSES = 2000
_CHECKED_SCORES = 20
_TopLogits = Annotated[list[float], msgspec.Meta(min_length=_CHECKED_SCORES)]


class OnnxYolo(OutsideDetector):
    def __init__(self, file: ModelFile, options: ModelOptions) -> None:
        super().__init__(file, options)
        is_export = file.path.suffix.lower() == ".onnx"
        self._engine = Engine(file.path) if is_export else _open_converted(file, options.tile_px)
        try:
            self._shape = batch, height, width, _ = self._fix_input()
        except RuntimeError as error:
            cause = str(error).strip().splitlines()[-1]
            raise ModelError(f"{file.path} cannot be run as a detector: {cause}") from error
        self._layout, metadata = self._compile(), self._engine.metadata
        self._set_spec(
            layouts.class_names(metadata) or self._number_classes(),
            OutsideModelInfo.from_json(metadata.get(layouts.NOTES_FIELD)),
            min(height, width, options.tile_px or width),
            self._layout.cap,
            batch_size=batch,
            concurrent=True,
        )

    def __call__(self, windows: Sequence[Image]) -> list[Detections]:
        size, conf = self._shape[0], self.spec.conf
        outputs = (
            output
            for start in range(0, len(windows), size)
            for output in self._engine(
                layouts.pad_windows(windows[start : start + size], self._shape)
            )[0]
        )
        parts = [
            self._layout.decode(each, self.names, conf) for each in islice(outputs, len(windows))
        ]
        return self._select_vehicles(Detections.concat(parts), list(map(len, parts)), windows)

    def _compile(self) -> layouts.Layout:
        """Compile the network, checking its top scores on a drawn patch, and return its layout."""
        engine, patch, (_, height, width, _) = self._engine, draw_patch(self._shape), self._shape

        def recognise(output: NDArray[Any]) -> layouts.Layout:
            return layouts.recognise_layout(
                output[0], engine.metadata, (width, height), self.file.name
            )

        def top_logits(output: NDArray[Any]) -> NDArray[Any]:
            scores = np.append(recognise(output).scores(output[0]), np.zeros(_CHECKED_SCORES))
            top = np.sort(scores)[-_CHECKED_SCORES:].clip(1e-6, 0.99)
            return np.log(top / (1 - top))

        def ask_opencv() -> list[float] | None:
            output = engine.run_in_opencv(patch.transpose(0, 3, 1, 2) / np.float32(255))
            return None if output is None else top_logits(output).tolist()

        key = "scores", self._shape, cv2.__version__
        expected = self.file.compute_once(key, _TopLogits | None, ask_opencv)
        # 16-bit floats are known to be harmless only to Ultralytics' own YOLOs.
        is_yolo = "task" in engine.metadata and not layouts.is_detr(engine.metadata)
        half = is_yolo and self.options.quality == "fast"
        return recognise(engine.compile(patch, expected, top_logits, half))

    def _fix_input(self) -> tuple[int, int, int, int]:
        """Give the network a static uint8 input, (N, H, W, 3), and return its shape."""
        model, path, tile_px = self._engine.model, self.file.path, self.options.tile_px
        sizes = [
            size.get_length() if size.is_static else 0 for size in model.input(0).partial_shape
        ]
        if len(model.inputs) != 1 or len(sizes) != 4 or sizes[1] not in {0, 3}:
            raise ModelError(f"{path} must take one RGB input of the shape (N, 3, H, W).")
        own_px = int(np.max(ast.literal_eval(self._engine.metadata.get("imgsz", "640"))))
        side = layouts.choose_input_px(tile_px, own_px, self._engine.metadata)
        batch, height, width = sizes[0] or 1, sizes[2] or side, sizes[3] or side
        if (tile_px or 0) > min(height, width):
            raise ModelError(
                f"{path} takes {width} × {height} px, less than a tile of "
                f"{tile_px}. Use a smaller tile, or export it with dynamic=True."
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

    def _number_classes(self) -> tuple[str, ...]:
        wanted = self.options.classes
        if self._layout.scoring == "best" and wanted and as_list(wanted) != ["all"]:
            # Finished boxes do not show how many classes there are; the rest are left out.
            self._layout = replace(self._layout, class_count=_MOST_UNNAMED_CLASSES)
        if self._layout.class_count == 1 and not wanted:
            return ("vehicle",)
        return tuple(map(str, range(self._layout.class_count)))


def _open_converted(file: ModelFile, tile_px: int | None) -> Engine:
    """A checkpoint as ONNX. The export is cached, so that later runs need not import torch."""
    cached = file.cache_path(f"{tile_px}-{_EXPORT_VERSION}.onnx")
    with suppress(ModelError):  # it is missing or damaged
        return Engine(cached, file.path)
    from skytally.detectors.yolo.checkpoint import Checkpoint

    write_cache(cached, content := Checkpoint.load(file.path).to_onnx(tile_px))
    return Engine(content, file.path)


def _keep_slices(model: Any) -> None:
    """OpenVINO drops a slice that feeds a gather, and then rejects YOLO26's oriented head."""
    for node in model.get_ops():
        if node.get_type_name() == "GatherElements":
            source = node.input_value(0)
            if source.get_node().get_type_name() == "Slice" and source.get_element_type().is_real():
                node.input(0).replace_source_output(ov.opset13.clamp(source, -1e30, 1e30).output(0))
