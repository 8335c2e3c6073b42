"""MMDetection models, run by a worker process in MMDetection's own environment."""

from __future__ import annotations

import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from skytally.boxes import Detections
from skytally.detectors.outside import ModelFile, OutsideDetector, OutsideModelInfo
from skytally.detectors.protocol import Image
from skytally.errors import MissingBackendError, ModelError
from skytally.options import ModelOptions

_WORKER = Path(__file__).with_name("worker.py")
PYTHON_VARIABLE = "SKYTALLY_MMDET_PYTHON"
DEFAULT_PREFIX = "~/.local/share/skytally/mmdet"
INSTALL = (
    f"Install it with: micromamba create -p {DEFAULT_PREFIX} -c conda-forge python=3.10 "
    "'mmcv=2.1.0=cpu*' 'torchvision=*=cpu*' mmdet 'numpy<2' 'setuptools<80' "
    f"(or set {PYTHON_VARIABLE} to the python of an environment that has it)."
)


class MMDetDetector(OutsideDetector):
    """Talks to the worker in lines of JSON. A batch's pixels follow the line with their shapes."""

    def __init__(self, file: ModelFile, options: ModelOptions) -> None:
        super().__init__(file, options)
        self._log, self._lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        self._worker: Any = subprocess.Popen(
            [mmdet_python(), _WORKER],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=worker_environment(),
        )
        weakref.finalize(self, _stop, self._worker, self._log)
        paths = {"config": str(file.config), "checkpoint": str(file.path)}
        settings = {"conf": options.conf, "tile_px": options.tile_px, "device": options.device}
        model = self._ask(paths | settings)
        info = OutsideModelInfo.from_json(model["notes"])
        batch = 1 if options.device == "cpu" else 8
        self._set_spec(model["classes"], info, model["tile_px"], model["cap"], batch_size=batch)

    def __call__(self, windows: Sequence[Image]) -> list[Detections]:
        results = self._ask([window.shape for window in windows], windows)
        rows = np.reshape([row for result in results for row in result], (-1, 6))
        candidates = Detections.from_xyxy(rows[:, :4], rows[:, 4], rows[:, 5], self.names)
        return self._select_vehicles(candidates, list(map(len, results)), windows)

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
        task = f"run {self.file.path}"
        raise worker_failure("MMDetection", task, self._log.read(), self._worker.returncode)


def find_config(checkpoint: Path) -> Path:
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


def mmdet_python() -> str:
    """The interpreter that the variable names, else the default environment's, else this one."""
    named = os.environ.get(PYTHON_VARIABLE)
    place = Path(named or DEFAULT_PREFIX).expanduser()
    inside = os.pathsep.join(str(place / folder) for folder in ("bin", "Scripts", ""))
    if found := shutil.which("python", path=inside) if place.is_dir() else shutil.which(place):
        return str(Path(found).absolute())
    if named:
        raise MissingBackendError(f"{PYTHON_VARIABLE} is {named}, which is no Python. {INSTALL}")
    if importlib.util.find_spec("mmdet"):
        return sys.executable
    raise MissingBackendError(f"MMDetection was not found. {INSTALL}")


def worker_environment() -> dict[str, str]:
    """This process's variables, less those that would lend the worker our packages."""
    kept = {k: v for k, v in os.environ.items() if k not in {"PYTHONPATH", "PYTHONHOME"}}
    # With more threads, Swin stalls in conda-forge's build.
    return {"OMP_NUM_THREADS": "1", **kept, "NO_ALBUMENTATIONS_UPDATE": "1"}


def worker_failure(framework: str, task: str, log: bytes, exit_code: int) -> ModelError:
    """The error for a worker process that stopped, from the end of its log."""
    text = re.sub(r"\x1b\[[\d;]*\w", "", log[-4000:].decode(errors="replace"))
    lines = text.strip().splitlines()
    cause = lines[-1].strip() if lines and exit_code > 0 else f"it was stopped ({exit_code})"
    if re.match(r"ModuleNotFoundError: No module named '(mm|torch|numpy)", cause):
        remedy = INSTALL if framework == "MMDetection" else ""
        return MissingBackendError(f"{framework} cannot {task}: {cause}. {remedy}")
    return ModelError(f"{framework} cannot {task}: {cause}")
