"""The papers' tables, from trained models."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely

from skytally.boxes import Detections
from skytally.boxes.fusion import fuse_detections
from skytally.boxes.groups import rows_by_value
from skytally.datasets import Dataset
from skytally.datasets.cdsi import car_classes
from skytally.datasets.headers import pixel_sides_m
from skytally.datasets.units import in_metres
from skytally.errors import InputError
from skytally.evaluation.box_metrics import BoxScores
from skytally.evaluation.contest import BOX_KEYS, COUNT_KEYS
from skytally.evaluation.count_metrics import score_counts
from skytally.evaluation.ground_truth import labelled_pixels
from skytally.studies.file import STRATEGIES, Study
from skytally.studies.predictions import placed, predictions
from skytally.studies.runs import Trained
from skytally.zones.assignment import assign_vehicles
from skytally.zones.read import read_zones

_THRESHOLDS = np.arange(2, 91) / 100


class Judge:
    """Scores boxes in a dataset's pixels. Without `zones`, each image is a zone."""

    def __init__(self, dataset: Dataset, zones: Path | None = None) -> None:
        self.dataset, self._zones_file = dataset, zones
        self._images = placed(dataset)
        self._sides_m = {image.name: pixel_sides_m(image) for image in self._images}

    def boxes(self, found: Detections, *, one_class: bool = True) -> BoxScores:
        truth = self.dataset.horizontal().labels
        return BoxScores(truth, found, match="horizontal", one_class=one_class)

    def centres(self, found: Detections) -> BoxScores:
        sides = (in_metres(side, self._images) for side in (self.dataset.labels, found))
        return BoxScores(*sides, match="distance", one_class=True, in_metres=True)

    def best_threshold(self, found: Detections) -> float:
        scores = self.centres(found)
        return float(_THRESHOLDS[np.nan_to_num([scores.at(t).f1 for t in _THRESHOLDS]).argmax()])

    def row(self, found: Detections, confident: Detections) -> dict[str, Any]:
        """AP takes in all that was `found`; the other figures, only the `confident` boxes."""
        ranked = {k: v for k, v in asdict(self.boxes(found).overall).items() if k.startswith("map")}
        boxes = asdict(self.boxes(confident).overall) | ranked
        labels = self.dataset.labels
        areas_m2 = [shapely.area(z) * self._sides_m[name].prod() for name, z in self._zones.items()]
        reference = self._counts(labels[~labels.columns["ignore"]])
        counts = asdict(score_counts(reference, self._counts(confident), np.concatenate(areas_m2)))
        return {
            **{key: boxes[key] for key in BOX_KEYS},
            "centre_f1": self.centres(confident).overall.f1,
            **{key: counts[key] for key in ("zones", *COUNT_KEYS)},
        }

    def _counts(self, boxes: Detections) -> Any:
        rows = rows_by_value(boxes.columns["image"])
        return np.concatenate(
            [
                np.bincount(
                    assign_vehicles(boxes[rows.get(name, slice(0))], zones).zone,
                    minlength=len(zones),
                )
                for name, zones in self._zones.items()
            ]
        )

    @cached_property
    def _zones(self) -> dict[str, Any]:
        """For each image, the labelled parts of the zones that it shows, in its pixels."""
        if self._zones_file is None:
            return {image.name: np.array([labelled_pixels(image)]) for image in self._images}
        zones, result = read_zones(self._zones_file), {}
        for image in self._images:
            if image.crs and image.transform:
                ground = shapely.transform(labelled_pixels(image), image.on_map)
                shapes = shapely.intersection(zones.over(ground, image.crs)[1], ground)
                result[image.name] = shapely.transform(shapes, image.in_pixels)
        if not any(map(len, result.values())):
            raise InputError(
                f"No zone of {self._zones_file} is on an image of {self.dataset.name}."
            )
        return result


@dataclass(frozen=True)
class Scorer:
    study: Study
    trained: Sequence[Trained]
    device: str

    def _found(self, trained: Trained, dataset: Dataset) -> Detections:
        return predictions(trained.model, dataset, self.study.merge, self.device)

    def _conf(self, trained: Trained) -> float:
        val = trained.run.material.val
        return self.study.conf or Judge(val).best_threshold(self._found(trained, val))

    def strategies(self) -> pd.DataFrame:
        """A row per strategy, test set, and model or fused pair."""
        rows: list[dict[str, Any]] = []
        for strategy in STRATEGIES if self.study.strategies else ():
            models = {t.run.model.name: t for t in self.trained if t.run.case == strategy}
            conf = {name: self._conf(trained) for name, trained in models.items()}
            for test, material in next(iter(models.values())).run.tests.items():
                judge = Judge(material.test, material.zones)
                found = {name: self._found(t, material.test) for name, t in models.items()}
                sure = {name: boxes[boxes.score >= conf[name]] for name, boxes in found.items()}
                head = {"strategy": strategy, "test": test}
                for name in models:
                    figures = judge.row(found[name], sure[name])
                    rows.append({**head, "model": name, "conf": conf[name], **figures})
                for pair in self.study.strategies.pairs if self.study.strategies else ():
                    fused = (
                        fuse_detections([boxes[name] for name in pair]) for boxes in (found, sure)
                    )
                    rows.append({**head, "model": " + ".join(pair), **judge.row(*fused)})
        return pd.DataFrame(rows)

    def matrix(self) -> pd.DataFrame:
        """A row per model, training set, setup and car-only test set."""
        rows = []
        for trained in self.trained:
            run = trained.run
            if not self.study.matrix or run.case not in self.study.matrix.setups:
                continue
            cars = car_classes(run.trained_on) if run.case == "original" else ("car",)
            for test, material in run.tests.items():
                found = self._found(trained, material.test)
                names = [name for name in found.classes if name.lower() in map(str.lower, cars)]
                boxes = Judge(material.test).boxes(found.with_classes(names or ["car"])).overall
                head = {"model": run.model.name, "trained_on": run.trained_on, "setup": run.case}
                rows.append({**head, "test": test, **{k: getattr(boxes, k) for k in BOX_KEYS[:3]}})
        return pd.DataFrame(rows)

    def baseline(self) -> pd.DataFrame:
        """A row per model and class of the baseline dataset, with all its own classes."""
        rows, wanted = [], self.study.matrix and self.study.matrix.baseline
        for trained in self.trained:
            run = trained.run
            if (run.trained_on, run.case) == (wanted, "original"):
                test = run.material.test
                scores = Judge(test).boxes(self._found(trained, test), one_class=False)
                for name, boxes in {**scores.per_class, "all": scores.overall}.items():
                    figures = {key: getattr(boxes, key) for key in ("labels", *BOX_KEYS[:3])}
                    rows.append({"model": run.model.name, "class": name, **figures})
        return pd.DataFrame(rows)

    def runs(self) -> pd.DataFrame:
        return pd.DataFrame(
            {
                "run": trained.run.name,
                "arch": trained.run.model.arch,
                "images": len(trained.run.material.train.images),
                "labels": len(trained.run.material.train.labels),
                "val_labels": len(trained.run.material.val.labels),
                "device": trained.device,
                "minutes": trained.minutes,
                "settings": ", ".join(f"{k}={v}" for k, v in trained.run.settings.items()),
            }
            for trained in self.trained
        )
