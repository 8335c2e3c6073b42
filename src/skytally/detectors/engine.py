"""Running an ONNX network on the CPU, through OpenVINO."""

from __future__ import annotations

import threading
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skytally.errors import ModelError
from skytally.runtime import import_without, usable_cores

# Without its telemetry package, OpenVINO reports nothing and writes no settings file.
ov = import_without("openvino", "openvino_telemetry")
_ = ov.Tensor(np.zeros(1, np.uint8)).data  # see `Engine.__call__`


class Engine:
    """A network that any number of threads can call at once, each call on one core.

    Attributes:
        model: The `openvino.Model`, which may be reshaped until the first call.
        metadata: The ONNX file's metadata.
    """

    def __init__(self, source: Path | bytes, *, precision: str | None = "f32") -> None:
        self._core = ov.Core()
        self._precision = precision
        try:
            self.model = self._core.read_model(source)
        except RuntimeError as error:
            name = source if isinstance(source, Path) else "The model"
            raise ModelError(f"{name} is not an ONNX model that OpenVINO can read.") from error
        noted = self.model.has_rt_info(["framework"])
        self.metadata: dict[str, str] = self.model.get_rt_info(["framework"]).value if noted else {}
        self._compiled: Any = None
        self._idle: list[Any] = []
        self._lock = threading.Lock()

    def __call__(self, batch: NDArray[Any]) -> list[NDArray[Any]]:
        """The network's outputs for its one input."""
        with self._lock:
            if self._compiled is None:
                self._compiled = self._core.compile_model(self.model, "CPU", self._settings())
                # The bindings set themselves up on first use, and deadlock if two threads race.
                return self._run(self._compiled.create_infer_request(), batch)
            request = self._idle.pop() if self._idle else self._compiled.create_infer_request()
        return self._run(request, batch)

    def _run(self, request: Any, batch: NDArray[Any]) -> list[NDArray[Any]]:
        request.start_async(batch, share_inputs=True)
        request.wait()
        outputs = [tensor.data.copy() for tensor in request.output_tensors]
        self._idle.append(request)
        return outputs

    def _settings(self) -> dict[str, Any]:
        settings = {
            "NUM_STREAMS": usable_cores(),
            "INFERENCE_NUM_THREADS": usable_cores(),
            "ENABLE_CPU_PINNING": False,
        }
        hint = {"INFERENCE_PRECISION_HINT": self._precision} if self._precision else {}
        return {**settings, **hint}
