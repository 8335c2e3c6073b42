"""YOLO and RT-DETR models. Ultralytics is kept offline, and away from the user's own settings."""

from __future__ import annotations

import atexit
import contextlib
import io
import os
import shutil
import sys
import tempfile
from pathlib import Path
from types import ModuleType

import numpy as np

from skytally.errors import require


def loads_safely() -> bool:
    """A checkpoint is a pickle. Unless told otherwise, only known classes may come out of it."""
    return os.environ.get("ULTRALYTICS_SAFE_LOAD", "true").lower() not in {"false", "0"}


def private_environment(folder: Path) -> dict[str, str]:
    """The variables under which Ultralytics keeps its settings in `folder`, and stays offline."""
    (folder / "Ultralytics").mkdir(parents=True, exist_ok=True)
    for font in ("Arial.ttf", "Arial.Unicode.ttf"):  # downloaded unless present; nothing is drawn
        (folder / "Ultralytics" / font).touch()
    return {
        "YOLO_CONFIG_DIR": str(folder),
        "YOLO_OFFLINE": "true",
        "YOLO_AUTOINSTALL": "false",
        "NO_ALBUMENTATIONS_UPDATE": "1",
        "ULTRALYTICS_API_KEY": "",
        "ULTRALYTICS_SAFE_LOAD": str(loads_safely()),
    }


def import_ultralytics() -> ModuleType:
    """Import it privately, then undo what it does to the environment, numpy, OpenCV and PIL."""
    if "ultralytics" in sys.modules:
        return sys.modules["ultralytics"]
    import cv2
    from PIL import Image

    require("torch", "yolo")  # first, or Ultralytics limits it to one thread
    folder = Path(tempfile.mkdtemp(prefix="skytally-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    before, threads, opener = dict(os.environ), cv2.getNumThreads(), Image.open
    os.environ.update(private_environment(folder), YOLO_VERBOSE="false")
    try:
        with contextlib.redirect_stdout(io.StringIO()), np.printoptions():
            return require("ultralytics", "yolo")
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
        cv2.setNumThreads(threads)
        Image.open = opener
