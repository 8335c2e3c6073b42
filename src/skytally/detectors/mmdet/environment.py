"""Finding the Python that has MMDetection, and explaining a worker that stopped."""

from __future__ import annotations

import importlib.util
import os
import re
import shutil
import sys
from pathlib import Path

from skytally.errors import MissingBackendError, ModelError

PYTHON_VARIABLE = "SKYTALLY_MMDET_PYTHON"
DEFAULT_PREFIX = "~/.local/share/skytally/mmdet"
INSTALL = (
    f"Install it with: micromamba create -p {DEFAULT_PREFIX} -c conda-forge python=3.10 "
    "'mmcv=2.1.0=cpu*' 'torchvision=*=cpu*' mmdet 'numpy<2' 'setuptools<80' "
    f"(or set {PYTHON_VARIABLE} to the python of an environment that has it)."
)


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
