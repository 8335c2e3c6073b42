"""The detector that talks to an MMDetection worker."""

from __future__ import annotations

import json
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from skytally.boxes import Detections
from skytally.detectors.mmdet.environment import mmdet_python, worker_environment, worker_failure
from skytally.detectors.outside import OutsideDetector, OutsideModelInfo, Request
from skytally.detectors.protocol import Image
from skytally.errors import ModelError

_WORKER = Path(__file__).with_name("worker.py")


class MMDetDetector(OutsideDetector):
    """Each message, either way, is a line of JSON. A batch's pixels follow its line."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        config = request.config or _config_beside(request.path)
        self._log, self._lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        self._worker: Any = subprocess.Popen(
            [mmdet_python(), _WORKER],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=worker_environment(),
        )
        weakref.finalize(self, _stop, self._worker, self._log)
        settings = {"conf": request.conf, "tile_px": request.tile_px, "device": request.device}
        model = self._ask({"config": str(config), "checkpoint": str(request.path), **settings})
        notes, batch_size = (
            OutsideModelInfo.from_json(model["notes"]),
            1 if request.device == "cpu" else 8,
        )
        self._declare(
            model["classes"], notes, model["tile_px"], model["cap"], batch_size=batch_size
        )

    def __call__(self, windows: Sequence[Image]) -> list[Detections]:
        results = self._ask([window.shape for window in windows], windows)
        rows = np.reshape([row for result in results for row in result], (-1, 6))
        candidates = Detections.from_xyxy(rows[:, :4], rows[:, 4], rows[:, 5], self.names)
        return self._settled(candidates, list(map(len, results)), windows)

    def _ask(self, message: object, windows: Sequence[Image] = ()) -> Any:
        with self._lock, suppress(OSError):  # the pipe of a dead worker
            self._worker.stdin.write(json.dumps(message).encode() + b"\n")
            for window in windows:
                self._worker.stdin.write(window.tobytes())
            self._worker.stdin.flush()
            if (line := self._worker.stdout.readline()).endswith(b"\n"):
                return json.loads(line)
        self._worker.wait()
        self._log.seek(0)
        task = f"run {self.request.path}"
        raise worker_failure("MMDetection", task, self._log.read(), self._worker.returncode)


def _config_beside(checkpoint: Path) -> Path:
    twin = checkpoint.with_suffix(".py")
    configs = [twin] if twin.exists() else sorted(checkpoint.parent.glob("*.py"))
    if len(configs) != 1:
        raise ModelError(
            f"{checkpoint} has {len(configs) or 'no'} configs beside it. "
            f"Give --model CONFIG.py,{checkpoint.name}."
        )
    return configs[0]


def _stop(worker: subprocess.Popen[bytes], log: IO[bytes]) -> None:
    worker.kill()
    worker.communicate()
    log.close()
