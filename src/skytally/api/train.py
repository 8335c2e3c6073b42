"""`train`: train or fine-tune a detector."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from html import escape
from pathlib import Path
from typing import Any

import numpy as np

from skytally.boxes import Detections
from skytally.datasets import Dataset, ImageInfo, read_dataset
from skytally.datasets.headers import read_header
from skytally.datasets.source import Listing
from skytally.detectors.classes import counted_classes
from skytally.errors import DataWarning, InputError, require
from skytally.files.inputs import IMAGE_SUFFIXES
from skytally.files.output import check_free
from skytally.options import PathLike
from skytally.runtime import check_device
from skytally.training.checks import check_trainable
from skytally.training.validation import Validation


@dataclass(frozen=True)
class TrainingResult:
    """A trained model.

    Attributes:
        model: What `--model`, `model=` and `init=` take.
        folder: Where the curves and `run.json` are.
        before, after: For the built-in network, how the starting and the trained model did.
    """

    model: Path
    folder: Path
    before: Validation | None = None
    after: Validation | None = None

    def __str__(self) -> str:
        lines = []
        if self.after:
            lines.append(f"On {self.after.vehicles:,} validation vehicles:")
            lines += [f"  before: {self.before}"] if self.before else []
            lines.append(f"  after:  {self.after}")
        return "\n".join([*lines, f"Model: {self.model}"])

    def _repr_html_(self) -> str:
        from skytally.report.page import data_uri

        html, curves = f"<pre>{escape(str(self))}</pre>", self.folder / "curves.png"
        if curves.exists():
            html += f'<img alt="Losses" src="{data_uri(curves.read_bytes(), "image/png")}">'
        return html


Data = PathLike | Dataset


def train(
    dataset: Data,
    output: PathLike,
    *,
    arch: str = "builtin",
    init: PathLike | None = None,
    val: Data | None = None,
    pool: Data | None = None,
    images: PathLike | None = None,
    labels: PathLike | None = None,
    area: PathLike | None = None,
    gsd_m: float | None = None,
    bands: str | Sequence[int] | None = None,
    classes: str | Sequence[str] | None = None,
    device: str = "cpu",
    minutes: float | None = None,
    epochs: int | None = None,
    batch: int | None = None,
    lr: float | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> TrainingResult:
    """Train a detector into the folder `output`. Called again after a kill, it resumes.

    Args:
        dataset: Anything that `read_dataset` reads. Its `test` split is never used.
        output: The folder for the model, its curves and `run.json`.
        arch: `builtin`, or an architecture of Ultralytics or MMDetection.
        init: A model to start from, or `scratch`. The built-in network starts from the shipped
            model.
        val: What the threshold is chosen on. By default the dataset's `val` split, or else a
            part that is set aside.
        pool: More imagery for the built-in network to self-train on: a dataset that a model
            labelled, or a scene or folder of scenes for a teacher to label.
        images, labels, area, gsd_m, bands: As for `read_dataset`.
        classes: The classes to train on; by default, the road vehicles.
        device: `cpu` or `cuda`.
        minutes, epochs, batch, lr, seed: None leaves each at the architecture's default.
        settings: Any other setting of the architecture; see docs/training.md.
        overwrite: Start again in a folder that holds another run.
    """
    folder = Path(output)
    if folder.is_file():
        raise InputError(f"{folder} is a file. Give a folder for the model.")
    whole = read_dataset(dataset, images=images, labels=labels, area=area, gsd_m=gsd_m, bands=bands)
    training = _vehicles(_to_train_on(whole), classes)
    if not training.images:
        raise InputError(
            f"{whole.name} holds only the {whole.splits[0]} split. Give a train split."
        )
    check_trainable(training)
    validation = None
    if val is not None or "val" in whole.splits:
        given = whole.split("val") if val is None else read_dataset(val, gsd_m=gsd_m, bands=bands)
        validation = _vehicles(given, classes)
        check_trainable(validation)

    named = {"minutes": minutes, "epochs": epochs, "batch": batch, "lr": lr, "seed": seed}
    chosen: dict[str, Any] = {key: value for key, value in named.items() if value is not None}
    chosen |= settings or {}
    if arch != "builtin":
        if pool is not None:
            raise InputError(f"--pool is for the built-in network, not {arch}. Leave it out.")
        return _train_outside(training, validation, arch, folder, init, device, chosen, overwrite)

    extra = None if pool is None else _pool(pool, gsd_m, bands)
    for module in ("torch", "onnx", "safetensors"):
        require(module, "train")
    check_device(device)
    from skytally.training.builtin.job import MODEL, train_builtin

    outcome = train_builtin(
        training,
        validation,
        extra,
        folder,
        init=init,
        device=device,
        settings=chosen,
        overwrite=overwrite,
    )
    return TrainingResult(folder / MODEL, folder, outcome.before, outcome.after)


def _to_train_on(whole: Dataset) -> Dataset:
    """Beside a `train` split, labelled images in none may be a test set that lost its name."""
    split = np.array([image.split for image in whole.images])
    doubtful = (split != "train") & (whole.label_counts > 0) & ("train" in whole.splits)
    held_out = np.isin(split, ["val", "test"])
    if strays := int((doubtful & ~held_out).sum()):
        message = f"{strays:,} labelled images of {whole.name} are in no split, and not trained on."
        warnings.warn(message, DataWarning, stacklevel=3)
    return whole.keep_images(~held_out & ~doubtful)


def _vehicles(dataset: Dataset, classes: str | Sequence[str] | None) -> Dataset:
    if not len(dataset.labels):
        return dataset
    kept = counted_classes(dataset.classes, classes, dataset.name)
    return replace(dataset, labels=dataset.labels.with_classes(kept))


def _pool(source: Data, gsd_m: float | None, bands: str | Sequence[int] | None) -> Dataset:
    """A label file is read as a dataset; a scene or a folder is imagery with no labels."""
    if isinstance(source, Dataset) or not _is_imagery(Path(source)):
        pool = _vehicles(read_dataset(source, gsd_m=gsd_m, bands=bands), None)
    else:
        from skytally.imagery.opening import parse_bands

        top, order = Path(source), None if bands is None else parse_bands(bands)
        paths = Listing.of(top).ending(*IMAGE_SUFFIXES) if top.is_dir() else [top]
        found = [
            read_header(ImageInfo(str(path), path=path, bands=order), on_map=True) for path in paths
        ]
        if not found:
            raise InputError(f"{top} holds no images. Give a folder of scenes for --pool.")
        sized = tuple(replace(image, gsd_m=image.gsd_m or gsd_m) for image in found)
        pool = Dataset(sized, Detections.empty(), top.stem)
    check_trainable(pool, labelled=False)
    return pool


def _is_imagery(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in IMAGE_SUFFIXES


def _train_outside(
    training: Dataset,
    validation: Dataset | None,
    arch: str,
    folder: Path,
    init: PathLike | None,
    device: str,
    settings: dict[str, Any],
    overwrite: bool,
) -> TrainingResult:
    from skytally.training.outside import ARCHITECTURES, OUTPUTS, is_outside, train_outside

    if not is_outside(arch):
        raise InputError(
            f"{arch!r} is not an architecture. Use builtin, {', '.join(ARCHITECTURES)}."
        )
    check_free([folder / name for name in OUTPUTS], overwrite)
    start = None if init in (None, "scratch") else Path(init or "")
    model = train_outside(
        training, validation, arch, folder, init=start, device=device, settings=settings
    )
    return TrainingResult(model, folder)
