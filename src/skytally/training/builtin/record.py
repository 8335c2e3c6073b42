"""A run's record: `run.json`, which also says whether it can resume, and its loss curves."""

from __future__ import annotations

import csv
import hashlib
import json
import platform
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from skytally.datasets import Dataset
from skytally.errors import OutputError
from skytally.files.output import check_free, working_file
from skytally.training.builtin.loop import LossPoint
from skytally.training.builtin.recipe import TrainingRecipe

_FORMAT_VERSION = 2
"""The checkpoints of version 1 are of a network with no output for legibility."""
_LIBRARIES = "skytally", "torch", "timm", "onnx", "numpy"
_RESULTS = "model.onnx", "model.safetensors", "curves.csv", "curves.png"
CHECKPOINT = "checkpoint.pt"
_PROGRESS = (
    CHECKPOINT,
    *(f"stage-{s}{end}" for s in ("teacher", "scout") for end in (".pt", ".npz", "-curves.csv")),
)


class TrainingRecord:
    """`run.json`: the settings, data and starting weights of a run, and then its outcome."""

    def __init__(
        self,
        folder: Path,
        recipe: TrainingRecipe,
        init: Path | None,
        datasets: Mapping[str, Dataset],
    ) -> None:
        self._path = folder / "run.json"
        start = (
            "scratch" if init is None else {"name": init.name, "sha256": _hash(init.read_bytes())}
        )
        self._given: dict[str, Any] = {
            "format_version": _FORMAT_VERSION,
            "arch": "builtin",
            "init": start,
            "settings": asdict(recipe),
            "data": {role: _describe(dataset) for role, dataset in datasets.items()},
        }

    def resumes(self, overwrite: bool) -> bool:
        """Whether the folder holds this same run, unfinished. Any other work is refused."""
        if overwrite:
            return False
        folder = self._path.parent
        try:
            earlier = json.loads(self._path.read_text())
            unfinished = earlier["outcome"] is None
        except (OSError, ValueError, KeyError, TypeError):
            unfinished = False
        if not unfinished:
            check_free(
                [*(folder / name for name in _RESULTS), self._path, *self._progress()], False
            )
            return False
        if earlier.get("format_version") == 1:
            earlier = self._upgrade(earlier)
        if changed := [key for key, value in self._given.items() if earlier.get(key) != value]:
            settings, before = self._given["settings"], earlier.get("settings") or {}
            keys = ", ".join(key for key in settings if before.get(key) != settings[key])
            what = f"settings ({keys})" if changed[0] == "settings" else changed[0]
            raise OutputError(
                f"{folder} holds an unfinished run with other {what}. Repeat its command to "
                "resume it, choose another folder, or pass --overwrite."
            )
        return True

    def start(self) -> None:
        """Forget earlier progress. An earlier model stays until the new one is whole."""
        for path in self._progress():
            path.unlink()
        self._write(None)

    def finish(self, outcome: Mapping[str, Any]) -> None:
        self._write(outcome)
        (self._path.parent / CHECKPOINT).unlink()

    def _upgrade(self, earlier: dict[str, Any]) -> dict[str, Any]:
        """A record of version 1 as it would be written now. The shipped weights have changed
        since, which is no matter to a run that goes on from its checkpoint."""
        settings = asdict(TrainingRecipe()) | earlier.get("settings", {})
        starts = [each.get("init") for each in (earlier, self._given)]
        if all(isinstance(s, dict) and s.get("name") == "builtin.safetensors" for s in starts):
            earlier = earlier | {"init": self._given["init"]}
        return earlier | {"format_version": _FORMAT_VERSION, "settings": settings}

    def _progress(self) -> list[Path]:
        return [path for name in _PROGRESS if (path := self._path.parent / name).exists()]

    def _write(self, outcome: Mapping[str, Any] | None) -> None:
        versions = {
            found.name: found.version
            for name in _LIBRARIES
            for found in metadata.distributions(name=name)
        }
        versions["python"] = platform.python_version()
        with working_file(self._path) as path:
            content = {**self._given, "versions": versions, "outcome": outcome}
            path.write_text(json.dumps(content, indent=1) + "\n")


def _describe(dataset: Dataset) -> dict[str, Any]:
    images = [(i.name, i.width, i.height, i.gsd_m, i.labelled_area) for i in dataset.images]
    labels = dataset.labels
    content = repr(images).encode() + labels.corners.round(2).tobytes() + labels.class_id.tobytes()
    return {
        "name": dataset.name,
        "images": len(dataset.images),
        "labels": len(labels),
        "sources": sorted({image.source for image in dataset.images} - {""}),
        "sha256": _hash(content),
    }


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def write_curve(curve: Sequence[LossPoint], path: Path) -> None:
    with working_file(path) as scratch, scratch.open("w", newline="") as file:
        rows = [[round(value, 4) for value in point] for point in curve]
        csv.writer(file).writerows([LossPoint._fields, *rows])


def draw_curve(curve: Sequence[LossPoint], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 2.8), layout="constrained")
    steps = [point.step for point in curve]
    for axes, name in zip(
        figure.subplots(1, 4), ("heat", "box", "class", "legibility"), strict=True
    ):
        axes.plot(steps, [getattr(point, f"{name}_loss") for point in curve])
        axes.set(title=f"{name} loss", xlabel="step", ylim=(0, None))
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
