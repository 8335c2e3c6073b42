"""`evaluate boxes`: saved predictions against labels."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from skytally.boxes import Detections
from skytally.datasets import ImageInfo
from skytally.errors import InputError
from skytally.evaluation.box_metrics import BoxMetrics, BoxScores
from skytally.evaluation.ground_truth import Truth, read_ground_truth
from skytally.evaluation.predictions import limit_truth, name_models, score_predictions
from skytally.files.output import input_paths, staged_folder
from skytally.options import BoxOptions, PathLike, check_keywords, document_options
from skytally.runtime import pause_garbage_collector

if TYPE_CHECKING:
    import pandas as pd

FILES = ("report.html", "metrics.csv", "mistakes.gpkg", "tables.tex")
_TALLIES = ["true_positives", "false_positives", "false_negatives"]
_WHOLE_CURVE_SCORE = 0.15


@pause_garbage_collector()
@document_options(BoxOptions)
def evaluate_boxes(truth: Truth, predictions: Any, **options: Any) -> BoxEvaluation:
    """Score one or more models' predictions against labels.

    >>> result = skytally.evaluate_boxes(
    ...     "demo/synthetic_truth.gpkg", "demo/vehicles.gpkg", within="demo/synthetic_lots.geojson"
    ... )
    >>> result.metrics["vehicles"].true_positives
    192

    Args:
        truth: COCO, YOLO or any other dataset that `read_dataset` takes, or vector labels.
        predictions: COCO results, YOLO text, a vector file or what `detect` gave; or several,
            as a list or by name.
    """
    check_keywords(options, BoxOptions)
    settings, sources = BoxOptions.pick(options), name_models(predictions, "predictions")
    if not sources:
        raise InputError("There are no predictions to score. Give at least one set.")
    reading = {key: getattr(settings, key) for key in ("images", "image_size", "gsd_m")}
    labels, images = limit_truth(read_ground_truth(truth, settings.within, **reading), settings)
    scored = score_predictions(labels, sources, images, settings)
    return BoxEvaluation(*scored, images, input_paths(truth, sources, options))


@dataclass(frozen=True, repr=False)
class BoxEvaluation:
    """Box metrics for each model.

    Attributes:
        truth: The labels that were scored.
        found: The predictions that were scored, by model.
        scores: By model. Their masks `true`, `false` and `missed` index those two.
        images: Those that the labels are of, where they are known.
        inputs: The files that were read, which `save` never replaces.
    """

    truth: Detections
    found: Mapping[str, Detections]
    scores: Mapping[str, BoxScores]
    images: Sequence[ImageInfo]
    inputs: Sequence[Path]

    @property
    def metrics(self) -> dict[str, BoxMetrics]:
        """Over all classes and sizes, by model."""
        return {name: scores.overall for name, scores in self.scores.items()}

    @property
    def method(self) -> str:
        """How the boxes were matched, in words."""
        method = " ".join(dict.fromkeys(scores.method for scores in self.scores.values()))
        least = max((part.score.min() for part in self.found.values() if len(part)), default=0)
        if _WHOLE_CURVE_SCORE < least < 1:
            method += (
                f" Predictions stop at a score of {least:.2f}, and so does AP: for the whole "
                "curve, detect with --conf 0.05."
            )
        return method

    @property
    def summary(self) -> pd.DataFrame:
        """For each model, a row for all boxes, then for each class and size."""
        import pandas as pd

        return pd.DataFrame(
            {"model": name, "boxes": group, **asdict(metrics)}
            for name, scores in self.scores.items()
            for group, metrics in _list_groups(scores)
        )

    @property
    def breakdown(self) -> pd.DataFrame:
        """AP at each stage of the error analysis, for each model and class."""
        import pandas as pd

        return pd.DataFrame(
            {"model": name, "class": kind, **breakdown.ap}
            for name, scores in self.scores.items()
            for kind, breakdown in scores.breakdowns.items()
        )

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints: a single model's figures, or several under `models`."""
        models = {name: _as_dict(scores) for name, scores in self.scores.items()}
        return {"models": models} if len(models) > 1 else next(iter(models.values()))

    def save(self, folder: PathLike, *, overwrite: bool = False, overlays: int = 6) -> Path:
        """Write `report.html` with its tables and figures, and `mistakes.gpkg` for a GIS."""
        from skytally.files.tables import write_csv
        from skytally.report.latex import write_latex
        from skytally.report.overlays import mark_images
        from skytally.report.scores import draw_breakdown, write_page
        from skytally.results.vehicles import write_detections

        panels = {
            f"{name}: {kind}" if len(self.scores) > 1 else kind: breakdown
            for name, scores in self.scores.items()
            for kind, breakdown in scores.breakdowns.items()
        }
        with staged_folder(folder, overwrite, self.inputs, ["breakdown.csv"]) as scratch:
            write_csv(self.summary, scratch / "metrics.csv")
            write_detections(self.mistakes(), scratch / "mistakes.gpkg")
            write_latex({"metrics": self.summary.drop(columns=_TALLIES)}, scratch)
            if panels:
                write_csv(self.breakdown, scratch / "breakdown.csv")
            charts = {"breakdown": draw_breakdown(panels)} if panels else {}
            marked = mark_images(
                self.truth, self.found, self.scores, [i for i in self.images if i.path]
            )
            write_page(scratch, "box_errors.html", self, charts, marked, overlays)
        return Path(folder, "report.html")

    def mistakes(self) -> Detections:
        """The false predictions and missed labels, with the columns `model` and `mistake`."""
        parts = []
        for name, scores in self.scores.items():
            kinds = {"false": self.found[name][scores.false], "missed": self.truth[scores.missed]}
            for kind, part in kinds.items():
                kept = {key: part.columns[key] for key in ("image", "scene") if key in part.columns}
                part = replace(part, columns=kept).to_crs(self.truth.crs)
                parts.append(part.with_columns(model=name, mistake=kind))
        return Detections.concat(parts)

    def __repr__(self) -> str:
        return f"{self.method}\n{self.summary.round(4).to_string(index=False, na_rep='')}"

    def _repr_html_(self) -> str:
        return f"<p>{self.method}</p>{self.summary.round(4).to_html(index=False, na_rep='')}"


def _list_groups(scores: BoxScores) -> Iterator[tuple[str, BoxMetrics]]:
    yield "all", scores.overall
    if len(classes := scores.per_class) > 1:
        yield from ((f"class {name}", metrics) for name, metrics in classes.items())
    if len(scores.per_size) > 1:
        yield from ((f"size {name}", metrics) for name, metrics in scores.per_size.items())


def _as_dict(scores: BoxScores) -> dict[str, Any]:
    breakdown, breakdowns = scores.breakdown, scores.breakdowns
    return {
        **asdict(scores.overall),
        "match": scores.match,
        "breakdown": breakdown and breakdown.ap,
        "per_class": {
            name: {**asdict(m), "breakdown": breakdowns[name].ap if name in breakdowns else None}
            for name, m in scores.per_class.items()
        },
        "per_size": {name: asdict(metrics) for name, metrics in scores.per_size.items()},
    }
