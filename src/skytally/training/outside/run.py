"""One run of an outside trainer: tiles in, a model and its record out."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from skytally import __version__
from skytally.datasets import Dataset
from skytally.detectors.load import model_files
from skytally.detectors.mmdet.environment import mmdet_python, worker_environment, worker_failure
from skytally.detectors.outside import OutsideModelInfo
from skytally.detectors.yolo.library import private_environment
from skytally.errors import InputError, require
from skytally.files.output import staged_folder
from skytally.options import check_device_name
from skytally.progress import progress_bar
from skytally.runtime import check_device, usable_cores
from skytally.training.outside.protocols import MMDETECTION, Design, Protocol, protocol_for
from skytally.training.outside.tiles import cut_tiles, write_tiles

OUTPUTS = "run.json", "model.pt", "model.pth", "model.py", "curves.csv"
WORK_FOLDER = ".skytally-work"

# Runs a script, and ends it when the parent dies, however it dies. On Windows, a thread that waits
# on a pipe would block the loading of numpy.
_LAUNCHER = """
import os, runpy, sys, threading
def end_with_parent():
    if os.name == "nt":
        from _winapi import INFINITE, SYNCHRONIZE, OpenProcess, WaitForSingleObject
        WaitForSingleObject(OpenProcess(SYNCHRONIZE, False, int(sys.argv[2])), INFINITE)
    else:
        os.read(0, 1)
    os._exit(1)
threading.Thread(target=end_with_parent, daemon=True).start()
runpy.run_path(sys.argv[1], run_name="__main__")
"""


@dataclass(frozen=True)
class Backend:
    name: str
    python: str
    script: str
    suffix: str
    format: str


def train_outside(
    train: Dataset,
    val: Dataset | None,
    arch: str,
    folder: Path,
    *,
    init: Path | None = None,
    device: str = "cpu",
    settings: Mapping[str, Any] | None = None,
) -> Path:
    """Train, and return the model. A run of the same job that was cut short is resumed.

    Besides the model, `folder` gets `curves.csv`, `train.log`, and `run.json` with the
    settings and versions that the trainer really used.

    Args:
        val: What the best epoch is chosen on. None sets a part of `train` aside.
        init: The model to start from. None starts from random weights.
        settings: Fields of `Protocol`. Any other key goes to the trainer as it is.
    """
    protocol = protocol_for(arch, settings or {}, fine_tuning=init is not None)
    backend = backend_for(arch, device)
    start = init and model_files(init)[0]
    if start and start.suffix != backend.suffix:
        raise InputError(f"{init} is not a {backend.name} model. Give a {backend.suffix} file.")
    if protocol.backbone and not Path(protocol.backbone).is_file():
        raise InputError(f"The backbone {protocol.backbone} does not exist. Download it first.")
    tiles = cut_tiles(train, val, protocol)
    job = {
        **asdict(protocol),
        "arch": arch,
        "init": start and str(start),
        "init_stamp": start and start.stat().st_mtime_ns,
        "backbone": protocol.backbone and str(Path(protocol.backbone).resolve()),
        "device": device,
        "workers": _workers(protocol, device),
        "classes": tiles.classes,
        "tiles": {split: len(tiles.split(split).images) for split in tiles.splits},
        "data": {"train": repr(train), "val": repr(val) if val else "set aside from train"},
        "data_sha256": _digest(tiles),
        "notes": OutsideModelInfo(protocol.gsd_m, protocol.conf, protocol.nms_iou).to_json(),
    }
    work = (folder / WORK_FOLDER).resolve()
    job_file, text = work / "job.json", json.dumps(job, indent=1)
    if not job_file.exists() or job_file.read_text() != text:
        shutil.rmtree(work, ignore_errors=True)
        write_tiles(tiles, work / "tiles", backend.format, protocol.tile_px)
        job_file.write_text(text)
    (work / "result").mkdir(exist_ok=True)
    _run_worker(backend, work, folder / "train.log", protocol, arch, device)

    facts = json.loads((work / "result/run.json").read_text())
    facts["versions"]["skytally"] = __version__
    record = {"format_version": 1, "job": job, **facts}
    (work / "result/run.json").write_text(json.dumps(record, indent=1))
    with staged_folder(folder, overwrite=True) as staging:
        for file in (work / "result").iterdir():
            shutil.copy(file, staging)
    shutil.rmtree(work)
    return folder / f"model{backend.suffix}"


def backend_for(arch: str, device: str) -> Backend:
    """The trainer of an architecture, or an error that says how to install it."""
    check_device_name(device)
    if arch in MMDETECTION:
        return Backend("MMDetection", mmdet_python(), "mmdet_worker.py", ".pth", "coco")
    if not find_spec("ultralytics"):  # imported only to fail with the remedy
        require("ultralytics", "yolo")
    check_device(device)
    layout = "yolo-obb" if (design := Design.named(arch)) and design.oriented else "yolo"
    return Backend("Ultralytics", sys.executable, "ultralytics_worker.py", ".pt", layout)


def _workers(protocol: Protocol, device: str) -> int:
    if protocol.workers is not None:
        return protocol.workers
    return 0 if device == "cpu" else min(usable_cores(), 8)


def _digest(tiles: Dataset) -> str:
    files = sorted({image.path for image in tiles.images if image.path})
    stamps = [(file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    content = tiles.labels.corners.tobytes() + tiles.labels.class_id.tobytes()
    return hashlib.sha256(repr((tiles.images, stamps)).encode() + content).hexdigest()


def _run_worker(
    backend: Backend, work: Path, log: Path, protocol: Protocol, arch: str, device: str
) -> None:
    if backend.name == "MMDetection":
        environment = worker_environment()
        if device != "cuda":  # MMEngine settles on a device as it is imported
            environment["CUDA_VISIBLE_DEVICES"] = device.partition(":")[2] or "-1"
    else:
        threads = {"OMP_NUM_THREADS": str(usable_cores())}
        environment = {**threads, **os.environ, **private_environment(work / "settings")}
        environment["PYTHONPATH"] = os.pathsep.join(str(Path(p).resolve()) for p in sys.path)
    script = Path(__file__).with_name(backend.script)
    command = [backend.python, "-u", "-c", _LAUNCHER, str(script), str(os.getpid())]
    curves, shown = work / "result/curves.csv", 0
    with (
        log.open("ab") as output,
        progress_bar(f"Training {arch}", protocol.epochs) as advance,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=output, stderr=output, cwd=work, env=environment
        ) as worker,
    ):
        while worker.poll() is None:
            with suppress(subprocess.TimeoutExpired):
                worker.wait(2)
            epochs = len(curves.read_bytes().splitlines()[1:]) if curves.exists() else 0
            advance(epochs - shown)
            shown = epochs
    if worker.returncode:
        task = f"train {arch} (see {log})"
        raise worker_failure(backend.name, task, log.read_bytes(), worker.returncode)
