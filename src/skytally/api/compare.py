"""`compare`: which model, or pair, counts best."""

from __future__ import annotations

import glob
import math
import os
import time
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from skytally.api.comparison import Comparison
from skytally.api.dataset_scenes import is_same_place, scenes_to_test, sole, split_of
from skytally.api.naming import named
from skytally.api.truth import read_truth
from skytally.boxes.fusion import check_fusion
from skytally.datasets import Dataset
from skytally.datasets.read import open_source
from skytally.datasets.recognise import recognise_format
from skytally.detectors.load import Model
from skytally.errors import DataWarning, InputError
from skytally.evaluation.bench import Bench, Site, with_labels
from skytally.evaluation.contest import CONFS, Contest, Run
from skytally.evaluation.frames import Match
from skytally.imagery.source import SceneSource
from skytally.imagery.sources import Scenes, find_scenes, list_scenes
from skytally.options import (
    ImageryOptions,
    ModelOptions,
    RunOptions,
    ZoneOptions,
    check_keywords,
)
from skytally.pipeline.models import ModelSet, load_models
from skytally.pipeline.run import find_vehicles
from skytally.pipeline.scene_run import Search
from skytally.zones.read import read_zones

if TYPE_CHECKING:
    from skytally.api.truth import Truth
    from skytally.zones.read import ZoneSource

MOST_MODELS = 24

PerModel = float | Sequence[float | None] | None


def compare(
    scenes: Scenes,
    models: Sequence[Model] | Mapping[str, Model],
    *,
    truth: Truth | None = None,
    zones: ZoneSource | None = None,
    zone_field: str | None = None,
    within: ZoneSource | None = None,
    split: str | None = None,
    conf: PerModel = None,
    model_gsd_m: PerModel = None,
    least_conf: float = CONFS[0],
    match: Match = "auto",
    assign: str = "centroid",
    ratio: float = 0.5,
    fuse: str = "nms",
    sweep_tiles_px: Sequence[int] = (),
    sweep_overlaps: Sequence[float] = (),
    **options: Any,
) -> Comparison:
    """Run each model once, and score it by its boxes and by its counts.

    Args:
        scenes: As `count` takes them; or a dataset, which is then `truth` too.
        models: Model files, saved predictions or `Detector`s, as a list or by name.
        truth: Labels: a vector file, or a dataset that lists the scenes. Without it there are no
            box metrics, and the zones need a `reference` column.
        zones: Without them, each scene is a zone.
        within: Polygons round the ground that was labelled.
        split: The dataset's split. By default `test`, else `val`, of the scenes given.
        conf: The least score that counts: one for all, or one for each, with None for its own.
        model_gsd_m: The pixel size that the models work at, given in the same way.
        least_conf: Boxes down to this score are kept, for AP and the confidence sweep.
        match: `horizontal`, `oriented` or `distance`; `auto` takes what all sides can bear.
        assign: The rule by which models are ranked. The others are reported too.
        fuse: How pairs are fused.
        sweep_tiles_px: Run each network again at these tile sizes, with each of `sweep_overlaps`.
        options: `gsd_m`, `bands`, `classes`, `device` and the rest of `ScanOptions`.
    """
    entrants = named(models, "builtin")
    if truth is None and zones is None:
        truth = _dataset_in(scenes)
    _check(len(entrants), truth, zones, least_conf, match)
    ZoneOptions(assign=assign, ratio=ratio)
    check_fusion(2, fuse)
    check_keywords(options, ImageryOptions, ModelOptions, RunOptions)
    reading = ImageryOptions.pick(options)
    labels = None if truth is None else read_truth(truth, within, gsd_m=options.get("gsd_m"))
    if isinstance(labels, Dataset):
        given = None if scenes is None or is_same_place(scenes, truth) else scenes
        scenes = scenes_to_test(
            None if given is None else find_scenes(given, asset=reading.asset), labels, split
        )
        split = split_of(scenes, labels)
    elif split:
        raise InputError("Only a dataset has splits. Leave out --split.")
    inputs = list_scenes(scenes, reading)
    confs = _per_model(conf, len(entrants), "--conf")
    sizes = _per_model(model_gsd_m, len(entrants), "--model-gsd")
    loaded = {
        name: _Entrant.load({**options, "model": model, "model_gsd_m": size}, own, least_conf)
        for (name, model), own, size in zip(entrants.items(), confs, sizes, strict=True)
    }
    swept = {name: each for name, each in loaded.items() if each.models.only_detector}
    if (sweep_tiles_px or sweep_overlaps) and not swept:
        raise InputError("Saved predictions cannot be tiled again. Leave out the sweep.")
    tiles: list[int | None] = [*sweep_tiles_px] or [None]
    overlaps: list[float | None] = [*sweep_overlaps] or [None]
    grid = list(product(tiles, overlaps)) if sweep_tiles_px or sweep_overlaps else []
    for setting in grid:
        next(iter(swept.values())).tiled(*setting)  # refuses a bad value now

    sites = _surveyed(inputs)
    plain = sites[0].grid.crs is None
    lots = None if zones is None else read_zones(zones, field=zone_field, in_pixels=plain)
    bench = Bench(sites if labels is None else with_labels(sites, labels), lots, ratio)
    for reason, left in bench.unscored.groupby("reason"):
        message = f"Zones not scored ({reason}): {len(left)}, such as {left['zone'].iloc[0]!r}."
        warnings.warn(message, DataWarning, stacklevel=2)

    runs = {name: entrant.run(inputs) for name, entrant in loaded.items()}
    tilings = {}
    for (name, entrant), (tile_px, overlap) in product(swept.items(), grid):
        tiled = entrant.tiled(tile_px, overlap)
        spec = tiled.models.detectors[0].spec
        if overlap is None:
            overlap = round(2 * spec.margin_px / spec.window_px, 3)
        tilings[name, spec.window_px, overlap] = tiled.run(inputs)
    return Comparison(Contest(bench, runs, assign, fuse, match, tilings), inputs, split or "")


def _dataset_in(scenes: Scenes) -> Truth | None:
    """The one thing given as scenes, if it is labelled."""
    given = sole(scenes)
    if isinstance(given, str | os.PathLike):
        if not (glob.has_magic(str(given)) or "://" in str(given) or Path(given).exists()):
            raise InputError(f"{given} does not exist.")
        with suppress(InputError):
            return given if recognise_format(open_source(given)) != "gis" else None
    return given if isinstance(given, Dataset) else None


def _surveyed(inputs: Sequence[SceneSource]) -> list[Site]:
    """What each scene shows. One that fails stops all: models must meet the same ground."""
    results, _ = find_vehicles(inputs, ModelSet(), search=Search(survey=True))
    return [Site(each.name, each.grid, each.ground, each, date=each.date) for each in results]


@dataclass(frozen=True)
class _Entrant:
    """A model that is loaded to return low scores too, and the score from which they count."""

    models: ModelSet
    options: Any
    conf: float

    @classmethod
    def load(cls, options: Any, conf: float | None, least_conf: float) -> _Entrant:
        if conf is None:
            conf = load_models(ModelOptions.pick(options)).conf or 0.0
        elif not 0 <= conf <= 1:
            raise InputError(f"A confidence of {conf} is out of range. Give 0 to 1.")
        options = {**options, "conf": min(least_conf, conf)}
        models = load_models(ModelOptions.pick(options))
        return cls(
            models,
            options,
            max(conf, models.only_detector.spec.conf) if models.only_detector else conf,
        )

    def tiled(self, tile_px: int | None, overlap: float | None) -> _Entrant:
        changes = {"tile_px": tile_px, "overlap": overlap}
        options = self.options | {key: v for key, v in changes.items() if v is not None}
        return _Entrant(load_models(ModelOptions.pick(options)), options, self.conf)

    def run(self, inputs: Sequence[SceneSource]) -> Run:
        start = time.perf_counter()
        results, _ = find_vehicles(inputs, self.models, RunOptions.pick(self.options))
        found = [result.vehicles for result in results]
        if network := self.models.only_detector:
            seconds, spec = time.perf_counter() - start, network.spec
            return Run(found, self.conf, spec.conf, seconds, spec.gsd_m or math.nan)
        # Saved predictions were cut off at a round figure just under their least score.
        least = min(boxes.score.min(initial=self.conf) for boxes in found)
        return Run(found, self.conf, math.floor(round(least * 100, 6)) / 100)


def _per_model(values: PerModel, models: int, flag: str) -> list[float | None]:
    listed = list(values) if isinstance(values, Sequence) else [values]
    if len(listed) not in (1, models):
        raise InputError(
            f"{flag} has {len(listed)} values for {models} models. Give 1 or {models}."
        )
    return listed * (models // len(listed))


def _check(models: int, truth: object, zones: object, least_conf: float, match: str) -> None:
    if not 1 <= models <= MOST_MODELS:
        raise InputError(f"{models} models cannot be compared. Give 1 to {MOST_MODELS}.")
    if truth is None and zones is None:
        raise InputError("There is nothing to score against. Give --truth, --zones or both.")
    if not 0 <= least_conf <= 1:
        raise InputError(f"A least confidence of {least_conf} is out of range. Give 0 to 1.")
    if match not in get_args(Match):
        raise InputError(f"{match!r} is no way to match. Choose {', '.join(get_args(Match))}.")
