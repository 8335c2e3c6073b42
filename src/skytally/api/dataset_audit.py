"""Checks a labelling: draw a sample, have it labelled again, and score one against the other."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Unpack

import numpy as np

from skytally.api.dataset_files import ReadOptions, read_source
from skytally.boxes.detections import Floats
from skytally.datasets import Dataset, read_dataset, write_dataset
from skytally.datasets.headers import pixel_sides_m
from skytally.datasets.labels import move_labels
from skytally.datasets.pairing import on_common_ground, with_fields
from skytally.datasets.sampling import strata, stratified_sample
from skytally.datasets.write import check_output
from skytally.errors import InputError
from skytally.evaluation.box_metrics import BoxScores
from skytally.evaluation.frames import Match
from skytally.options import PathLike

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Agreement:
    """How far a labelling agrees with the reference on some images. NaN where undefined."""

    group: str
    images: int
    true_positives: int
    false_positives: int
    false_negatives: int

    @property
    def precision(self) -> float:
        return _share(self.true_positives, self.false_positives)

    @property
    def recall(self) -> float:
        return _share(self.true_positives, self.false_negatives)

    @property
    def f1(self) -> float:
        return _share(2 * self.true_positives, self.false_positives + self.false_negatives)


def _share(part: int, rest: int) -> float:
    return part / (part + rest) if part + rest else float("nan")


@dataclass(frozen=True)
class Audit:
    """Agreement overall, then per class and per stratum; `rule` says what counts as a match."""

    overall: Agreement
    groups: tuple[Agreement, ...]
    rule: str

    @property
    def rows(self) -> list[dict[str, object]]:
        return [
            {**vars(row), "precision": row.precision, "recall": row.recall, "f1": row.f1}
            for row in (self.overall, *self.groups)
        ]

    @property
    def table(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self.rows)

    def _repr_html_(self) -> str:
        return f"<p>{self.rule}</p>{self.table.round(3).to_html(index=False)}"


def draw_audit_sample(
    source: PathLike | Dataset,
    output: PathLike,
    to: str = "coco",
    *,
    share: float = 0.05,
    by: str | Sequence[str] = (),
    fields: PathLike | None = None,
    seed: int = 0,
    overwrite: bool = False,
    **options: Unpack[ReadOptions],
) -> Dataset:
    """Write a seeded sample of the images without their labels, to be labelled afresh.

    Args:
        by: The fields to stratify by: `source`, `split`, `gsd_m`, `scene` or the images' own.
        fields: A table with an `image` column, whose other columns become fields, such as `city`.
    """
    check_output(output, to, overwrite, reading=[source])
    dataset = with_fields(read_source(source, options), fields)
    sample = stratified_sample(dataset, share, _names(by), seed)
    blind = replace(sample, images=tuple(replace(i, split="") for i in sample.images))
    blind = blind.keep_labels(np.zeros(len(blind.labels), bool))
    return write_dataset(blind, output, to, overwrite=overwrite)


def audit_labels(
    source: PathLike | Dataset,
    reference: PathLike | Dataset,
    *,
    by: str | Sequence[str] = (),
    fields: PathLike | None = None,
    match: Match = "auto",
    iou: float = 0.5,
    distance_m: float = 2.0,
    one_class: bool | None = None,
    **options: Unpack[ReadOptions],
) -> Audit:
    """Score a labelling against a reference, on the images and the ground that both cover.

    Args:
        match, iou, one_class: As for `BoxScores`. Points match within `distance_m`.
    """
    checked = with_fields(read_source(source, options), fields)
    checked.warn_dropped()
    truth = read_dataset(reference, image_size=options.get("image_size") or _one_size(checked))
    checked, truth = on_common_ground(checked, truth)
    if match == "horizontal" or not all(
        d.labels.columns["oriented"].any() for d in (checked, truth)
    ):
        checked, truth = checked.horizontal(), truth.horizontal()
    sides_m, images = _pixel_sides_m(checked, truth), len(checked.images)
    in_metres = sides_m is not None
    sides = [
        d.labels if sides_m is None else move_labels(d.labels, sides_m[d.image_index], np.zeros(2))
        for d in (truth, checked)
    ]
    points = any(side.columns["point_only"].any() for side in sides)
    match = "distance" if match == "auto" and points else match
    if match == "distance" and not in_metres:
        raise InputError("Matching points needs the pixel size. Give it with --source-gsd M.")
    scores = BoxScores(
        *sides, match=match, iou=iou, distance=distance_m, one_class=one_class, in_metres=in_metres
    )
    verdicts = ((checked, scores.true), (checked, scores.false), (truth, scores.missed))
    counts = np.array([np.bincount(d.image_index[rows], minlength=images) for d, rows in verdicts])
    groups = [
        Agreement(f"class {name}", images, m.true_positives, m.false_positives, m.false_negatives)
        for name, m in scores.per_class.items()
        if len(scores.classes) > 1
    ]
    if names := _names(by):
        stratum = np.array(strata(checked, names))
        groups += [
            Agreement(str(value), int(rows.sum()), *counts[:, rows].sum(axis=1).tolist())
            for value in np.unique(stratum)
            for rows in [stratum == value]
        ]
    overall = Agreement("all", images, *counts.sum(axis=1).tolist())
    classes = "of the same class" if len(scores.classes) > 1 else "as one class"
    return Audit(overall, tuple(groups), f"{scores.rule}, {classes}.")


def _names(by: str | Sequence[str]) -> list[str]:
    return [name.strip() for name in (by.split(",") if isinstance(by, str) else by) if name.strip()]


def _one_size(dataset: Dataset) -> tuple[int, int] | None:
    sizes = {(image.width, image.height) for image in dataset.images}
    return sizes.pop() if len(sizes) == 1 and dataset.images[0].width else None


def _pixel_sides_m(checked: Dataset, truth: Dataset) -> Floats | None:
    """(images, 2), from whichever labelling knows; None unless it is known of every image."""
    known = [a if a.gsd_m else b for a, b in zip(checked.images, truth.images, strict=True)]
    return np.array(list(map(pixel_sides_m, known))) if all(i.gsd_m for i in known) else None
