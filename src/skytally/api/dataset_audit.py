"""`dataset audit`: draw a sample, have it labelled again, and score one labelling by the other."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from skytally.datasets import Dataset, audit, read_dataset, write_dataset
from skytally.datasets.audit import Agreement
from skytally.datasets.read import read_source
from skytally.datasets.write import check_output
from skytally.errors import InputError
from skytally.evaluation.box_metrics import BoxScores
from skytally.options import (
    AuditOptions,
    DatasetOptions,
    PathLike,
    check_keywords,
    document_options,
)

if TYPE_CHECKING:
    import pandas as pd


@document_options(DatasetOptions)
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
    **options: Any,
) -> Dataset:
    """Write a seeded sample of the images without their labels, to be labelled afresh.

    >>> skytally.draw_audit_sample("demo/synthetic_truth.gpkg", "sample")
    <Dataset synthetic_truth: 1 images, 0 labels>

    Args:
        by: The fields to stratify by: `source`, `split`, `gsd_m`, `scene` or the images' own.
        fields: A table with an `image` column, whose other columns become fields, such as `city`.
    """
    check_keywords(options, DatasetOptions)
    check_output(output, to, overwrite, inputs=[source, fields, options])
    dataset = audit.join_fields(read_source(source, DatasetOptions.pick(options)), fields)
    sample = audit.draw_stratified_sample(dataset, share, _split_names(by), seed)
    return write_dataset(audit.remove_labels(sample), output, to, overwrite=overwrite)


@document_options(AuditOptions, DatasetOptions)
def audit_labels(
    source: PathLike | Dataset,
    reference: PathLike | Dataset,
    *,
    by: str | Sequence[str] = (),
    fields: PathLike | None = None,
    **options: Any,
) -> Audit:
    """Score a labelling against a reference, on the images and the ground that both cover.

    >>> skytally.audit_labels("demo/synthetic_truth.gpkg", "demo/synthetic_truth.gpkg").overall.f1
    1.0

    Args:
        by, fields: As for `draw_audit_sample`. Each stratum gets its own scores.
    """
    check_keywords(options, AuditOptions, DatasetOptions)
    rule = AuditOptions.pick(options)
    checked = audit.join_fields(read_source(source, DatasetOptions.pick(options)), fields)
    checked.warn_dropped()
    sizes = {(image.width, image.height) for image in checked.images}
    size = sizes.pop() if len(sizes) == 1 and checked.images[0].width else None
    truth = (
        reference if isinstance(reference, Dataset) else read_dataset(reference, image_size=size)
    )
    checked, truth = audit.keep_common_ground(checked, truth)
    own, true, in_metres = audit.make_comparable(checked, truth, rule.match == "horizontal")
    if rule.match == "auto" and any(side.columns["point_only"].any() for side in (own, true)):
        rule = replace(rule, match="distance")
    if rule.match == "distance" and not in_metres:
        raise InputError("Matching points needs the pixel size. Give it with --source-gsd M.")
    scores = BoxScores(
        true,
        own,
        match=rule.match,
        iou=rule.iou,
        distance=rule.distance_m,
        one_class=rule.one_class,
        in_metres=in_metres,
    )
    images, by_class = len(checked.images), len(scores.classes) > 1
    verdicts = ((checked, scores.true), (checked, scores.false), (truth, scores.missed))
    counts = np.array([np.bincount(d.image_index[rows], minlength=images) for d, rows in verdicts])
    classes = [
        Agreement(f"class {name}", images, m.true_positives, m.false_positives, m.false_negatives)
        for name, m in scores.per_class.items()
        if by_class
    ]
    return Audit(
        Agreement("all", images, *counts.sum(axis=1).tolist()),
        (*classes, *audit.total_by_stratum(checked, counts, _split_names(by))),
        f"{scores.rule}, {'of the same class' if by_class else 'as one class'}.",
    )


def _split_names(by: str | Sequence[str]) -> list[str]:
    return [name.strip() for name in (by.split(",") if isinstance(by, str) else by) if name.strip()]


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
