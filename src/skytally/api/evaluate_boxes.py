"""`evaluate boxes`: saved predictions against labels."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from skytally.api.naming import named
from skytally.api.predictions import beside_vectors, in_dataset
from skytally.api.truth import read_truth
from skytally.boxes import Detections
from skytally.datasets import Dataset, ImageInfo, load_image, map_classes
from skytally.datasets.classes import ClassMap
from skytally.datasets.units import in_metres
from skytally.errors import DataWarning, InputError
from skytally.evaluation.box_metrics import BoxMetrics, BoxScores
from skytally.evaluation.frames import Match, common_match, repeated_ground
from skytally.files.output import staged_folder
from skytally.options import PathLike
from skytally.runtime import pause_garbage_collector

if TYPE_CHECKING:
    import pandas as pd

    from skytally.api.predictions import Predictions
    from skytally.api.truth import Truth
    from skytally.detectors import Image
    from skytally.evaluation.ground_truth import VectorLabels
    from skytally.imagery import Rect
    from skytally.report.scores.overlays import MarkedImage
    from skytally.zones.read import ZoneSource


_TALLIES = ["true_positives", "false_positives", "false_negatives"]
_WHOLE_CURVE_SCORE = 0.15
_MISTAKES = "mistakes.gpkg"


@dataclass(frozen=True, repr=False)
class BoxEvaluation:
    """Box metrics for each model.

    Attributes:
        truth: The labels that were scored.
        found: The predictions that were scored, by model.
        scores: By model. Their masks `true`, `false` and `missed` index those two.
    """

    truth: Detections
    found: Mapping[str, Detections]
    scores: Mapping[str, BoxScores]
    images: Sequence[ImageInfo] = ()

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
            for group, metrics in _groups(scores)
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
        from skytally.report.scores.box_figures import breakdown_figure
        from skytally.report.scores.pages import write_page
        from skytally.results.vehicles import write_detections

        panels = {
            f"{name}: {kind}" if len(self.scores) > 1 else kind: breakdown
            for name, scores in self.scores.items()
            for kind, breakdown in scores.breakdowns.items()
        }
        with staged_folder(folder, overwrite, ["breakdown.csv"]) as scratch:
            write_csv(self.summary, scratch / "metrics.csv")
            write_detections(self.mistakes(), scratch / _MISTAKES)
            write_latex({"metrics": self.summary.drop(columns=_TALLIES)}, scratch)
            if panels:
                write_csv(self.breakdown, scratch / "breakdown.csv")
            charts = {"breakdown": breakdown_figure(panels)} if panels else {}
            write_page(scratch, "box_errors.html", self, charts, self._marked(), overlays)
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

    def _marked(self) -> Iterator[MarkedImage]:
        from skytally.evaluation.placing import group_by_image
        from skytally.report.scores.overlays import MarkedImage, Marks

        images = [image for image in self.images if image.path]
        if not images:
            return
        sides = [group_by_image(side, images) for side in (self.truth, *self.found.values())]
        for image, (label_rows, labels), *models in zip(images, *sides, strict=True):
            marks = {
                name: Marks(part[s.true[rows]], part[s.false[rows]], labels[s.missed[label_rows]])
                for (name, s), (rows, part) in zip(self.scores.items(), models, strict=True)
            }
            yield MarkedImage(image.name, image.width, image.height, partial(_read, image), marks)

    def __repr__(self) -> str:
        return f"{self.method}\n{self.summary.round(4).to_string(index=False, na_rep='')}"

    def _repr_html_(self) -> str:
        return f"<p>{self.method}</p>{self.summary.round(4).to_html(index=False, na_rep='')}"


def _groups(scores: BoxScores) -> Iterator[tuple[str, BoxMetrics]]:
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


def _read(image: ImageInfo, rect: Rect) -> Image:
    return load_image(image.window(rect.x0, rect.y0, rect.width, rect.height)).rgb


_MOST_OUTSIDE = 0.25


@pause_garbage_collector()
def evaluate_boxes(
    truth: Truth,
    predictions: Predictions | Sequence[Predictions] | Mapping[str, Predictions],
    *,
    match: Match = "auto",
    iou: float = 0.5,
    distance_m: float = 2.0,
    conf: float | None = None,
    class_map: ClassMap | None = None,
    one_class: bool | None = None,
    size_edges: Sequence[float] | None = None,
    images: PathLike | None = None,
    image_size: tuple[int, int] | None = None,
    gsd_m: float | None = None,
    split: str | None = None,
    within: ZoneSource | None = None,
) -> BoxEvaluation:
    """Score one or more models' predictions against labels.

    Args:
        truth: COCO, YOLO or any other dataset that `read_dataset` takes, or vector labels.
        predictions: COCO results, YOLO text, a vector file or what `detect` gave; or several,
            as a list or by name.
        match: `horizontal`, `oriented` or `distance`; see `BoxScores`, also for `iou`,
            `one_class` and `size_edges`.
        distance_m: How far apart the centres of a true prediction and its label may be.
        conf: By default every score, or the threshold that `compare` saved the boxes with.
        class_map: Renames a dataset's classes, as `convert_dataset` does.
        images: Where the images are, for overlays. With vector labels, a raster or a folder of
            them; only the ground that they cover is scored.
        image_size: The width and height of a dataset's images, where they are absent.
        gsd_m: The pixel size of images that are not on the map, for matching by distance.
        split: The dataset's split. By default, the splits that hold predictions.
        within: Polygons round the ground that was labelled, for vector labels.
    """
    labels = read_truth(truth, within, images=images, image_size=image_size, gsd_m=gsd_m)
    if not (sources := named(predictions, "predictions")):
        raise InputError("There are no predictions to score. Give at least one set.")
    settings: dict[str, Any] = {"iou": iou, "distance": distance_m}
    settings["conf"] = {k: _least(each) if conf is None else conf for k, each in sources.items()}
    settings |= {"one_class": one_class, "size_edges": size_edges}
    if not isinstance(labels, Dataset):
        if split or class_map:
            raise InputError("--split and --class-map are for datasets, not for vector labels.")
        return _against_vectors(labels, sources, images, gsd_m, match, settings)
    labels = labels if class_map is None else map_classes(labels, class_map)
    return _against_dataset(labels, sources, split, match, settings)


def _least(source: Predictions) -> float:
    if not str(source if isinstance(source, str | os.PathLike) else "").lower().endswith(".gpkg"):
        return 0.0
    from skytally.results.vehicles import read_record

    record = read_record(source) if isinstance(source, str | os.PathLike) else None
    return (record and record.conf) or 0.0


def _against_dataset(
    dataset: Dataset,
    sources: Mapping[str, Predictions],
    split: str | None,
    match: Match,
    settings: dict[str, Any],
) -> BoxEvaluation:
    if split is not None:
        dataset = replace(dataset.asked_split(split), name=f"the {split} split of {dataset.name}")
    found = {name: in_dataset(name, source, dataset) for name, source in sources.items()}
    if len(dataset.splits) > 1 and any(map(len, found.values())):
        seen = {name for part in found.values() for name in set(part.columns["image"])}
        splits = {image.split for image in dataset.images if image.name in seen}
        dataset = dataset.keep_images([image.split in splits for image in dataset.images])
    if match == "auto":
        match = common_match([dataset.labels, *found.values()])
    labels = (dataset.horizontal() if match == "horizontal" else dataset).labels

    unknown = [image.name for image in dataset.images if not (image.gsd_m or image.crs)]
    if unknown and match == "distance":
        raise _no_pixel_size(unknown[0])

    def measured(boxes: Detections) -> Detections:
        return in_metres(boxes, dataset.images) if match == "distance" else boxes

    settings |= {"in_metres": match == "distance", "supercategories": dataset.supercategories}
    parts = {name: measured(part) for name, part in found.items()}
    scores = _scored_alike(measured(labels), parts, {**settings, "match": match})
    return BoxEvaluation(labels, found, scores, dataset.images)


def _against_vectors(
    truth: VectorLabels,
    sources: Mapping[str, Predictions],
    scenes: PathLike | None,
    gsd_m: float | None,
    match: Match,
    settings: dict[str, Any],
) -> BoxEvaluation:
    labels, images = truth.boxes, _scene_images(scenes) if scenes else []
    found = {name: beside_vectors(source, labels, images) for name, source in sources.items()}
    sides = [truth.on_labelled_ground(side) for side in (labels, *found.values())]
    if images:
        from skytally.evaluation.placing import group_by_image

        rows = ([rows for rows, _ in group_by_image(side, images)] for side in sides)
        sides = [side[np.unique(np.concatenate(r))] for side, r in zip(sides, rows, strict=True)]
    if len(labels) and not len(sides[0]):
        raise InputError(f"No label lies on {scenes or 'the area of --within'}. Check their CRS.")
    labels, found = sides[0], dict(zip(found, sides[1:], strict=True))
    if labels.crs is None and gsd_m is not None:
        if not gsd_m > 0:
            raise InputError(f"A pixel size of {gsd_m} m is impossible. Give one such as 0.3.")
        sides = [replace(side, corners=side.corners * gsd_m) for side in sides]
        settings["in_metres"] = True
    parts = dict(zip(found, sides[1:], strict=True))
    scores = _scored_alike(sides[0], parts, {**settings, "match": match})
    for name, each in scores.items():
        if each.match == "distance" and each.unit == "px":
            raise _no_pixel_size("the labels")
        if repeated := repeated_ground(labels, found[name]):
            raise InputError(
                f"{name} holds {' and '.join(repeated)}, which show the same ground. Score one "
                "scene at a time, or give the labels a `scene` column."
            )
        if each.apart:
            raise InputError(
                f"The boxes of {name} lie nowhere near the labels. Check that both are of the "
                "same scenes, and their CRS."
            )
        if not images and not len(truth.areas):
            _check_extents(name, labels, found[name])
    return BoxEvaluation(labels, found, scores, images)


def _scored_alike(
    labels: Detections, found: Mapping[str, Detections], settings: dict[str, Any]
) -> dict[str, BoxScores]:
    """Where one model needs a looser way of matching, or has no classes, that goes for all."""
    scores = {
        name: BoxScores(labels, part, **settings | {"conf": settings["conf"][name]})
        for name, part in found.items()
    }
    looser: dict[str, Any] = {}
    if len(matches := {each.match for each in scores.values()}) > 1:
        looser["match"] = "distance" if "distance" in matches else "horizontal"
    if len({len(each.classes) == 1 for each in scores.values()}) > 1:
        looser["one_class"] = True
    if looser:
        return _scored_alike(labels, found, settings | looser)
    for name, each in scores.items():
        _check_classes(name, labels, found[name], each)
    return scores


def _check_classes(name: str, labels: Detections, found: Detections, scores: BoxScores) -> None:
    """`large` against `Bus` and `Truck` is all false and missed, through no fault of the model."""
    if len(scores.classes) < 2:
        return
    known, given = ({kind.casefold() for kind in side.classes} for side in (labels, found))
    if known - given and given - known:
        warnings.warn(
            f"{name} has the classes {', '.join(sorted(given - known))}, which cannot match the "
            f"labels' {', '.join(sorted(known - given)[:9])}. Use --class-map or --one-class.",
            DataWarning,
            stacklevel=5,
        )


def _check_extents(name: str, labels: Detections, found: Detections) -> None:
    """Vector files do not say what ground they are for, so only a doubt can be raised."""
    if min(len(labels), len(found)) < 20:
        return
    a, b = labels.centres, found.to_crs(labels.crs).centres
    for own, other, what, remedy in (
        (a, b, f"labels lie outside the extent of {name}", "name its scenes with --images"),
        (b, a, f"boxes of {name} lie outside the labels' extent", "outline it with --within"),
    ):
        margin = np.ptp(other, axis=0) / 10
        outside = ((own < other.min(0) - margin) | (own > other.max(0) + margin)).any(1).mean()
        if outside > _MOST_OUTSIDE:
            message = f"{outside:.0%} of the {what}. If it covers less ground, {remedy}."
            warnings.warn(message, DataWarning, stacklevel=5)


def _scene_images(scenes: PathLike) -> list[ImageInfo]:
    from skytally.datasets.headers import read_header
    from skytally.datasets.read import open_source
    from skytally.files.inputs import IMAGE_SUFFIXES

    files = open_source(scenes).files(*IMAGE_SUFFIXES)
    images = [read_header(ImageInfo(file.name, path=file), on_map=True) for file in files]
    unread = [image.name for image in images if image.path is None]
    if unread or not images:
        raise InputError(f"{unread[0] if unread else scenes} is not imagery. Check --images.")
    return images


def _no_pixel_size(name: str) -> InputError:
    return InputError(
        f"The pixel size of {name} is unknown, so distances cannot be measured. "
        "Give it with --gsd, or --gsd 1 for a distance in pixels."
    )
