"""`calibrate`: a threshold and an interval for the user's own imagery and detector."""

from __future__ import annotations

from collections.abc import Iterator
from copy import copy
from typing import Any, Unpack

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from skytally.api.calibrated import Calibrated
from skytally.api.count import count
from skytally.boxes import Detections
from skytally.boxes.detections import Floats
from skytally.boxes.geodesy import metric_crs
from skytally.errors import ImageryError, InputError
from skytally.evaluation import interval_fits as fits
from skytally.evaluation.calibration import Calibration, Counted, Interval
from skytally.evaluation.count_metrics import score_counts
from skytally.evaluation.cut_zones import cut_zones
from skytally.evaluation.interval_fits import Check, Sample
from skytally.files.tables import column_key, parse_numbers
from skytally.imagery.sources import Scenes
from skytally.options import ModelOptions, PathLike, ScanOptions, as_list
from skytally.pipeline.models import SAVED_IDENTITY, describe_setup, load_models
from skytally.results.vehicles import load_vehicles
from skytally.zones.assignment import assign_vehicles
from skytally.zones.read import ZoneSource
from skytally.zones.references import NONE_FITS, own_view_in_table
from skytally.zones.table import score_uncertainty

LEAST_ZONES = 5
LEAST_SCENES = 3

_THRESHOLDS = np.arange(5, 96) / 100
_ZONES_PER_SCENE, _MOST_CUT_ZONES = 1000, 20_000
_SIZES = {"0": (0, 0), "1 to 14": (1, 14), "15 to 99": (15, 99), "100 or more": (100, np.inf)}


def calibrate(
    scenes: Scenes,
    zones: ZoneSource | None = None,
    *,
    truth: PathLike | Detections | gpd.GeoDataFrame | None = None,
    zone_field: str | None = None,
    zones_crs: str | None = None,
    layer: str | None = None,
    seed: int = 0,
    **options: Unpack[ScanOptions],
) -> Calibrated:
    """Fit a detector's threshold and 90% interval to counts that are known.

    Args:
        scenes: As `count` takes them.
        zones: Five or more, with the true counts in a `reference` column.
        truth: Every vehicle of three or more scenes. The interval is then fitted to zones cut
            from them at random, by `seed`; the threshold stays, and `zones` only check the result.
        options: `model` and the rest of `ScanOptions`. With `conf`, only the interval is fitted.
    """
    if zones is None and truth is None:
        raise InputError("There is nothing to fit to. Give --zones with a `reference` column.")
    reading: dict[str, Any] = {"zone_field": zone_field, "zones_crs": zones_crs, "layer": layer}
    labels = None if truth is None else load_vehicles(truth).detections
    scenes = list(scenes) if isinstance(scenes, Iterator) else scenes  # they may be read twice

    def run(**changes: Any) -> _Run:
        return _Run(scenes, zones, reading, {**options, **changes})  # type: ignore[typeddict-item]

    if labels is not None:
        whole = _Run(scenes, None, {}, options)
        return _from_labels(whole, labels, None if zones is None else run(), seed, options)
    conf, errors = options.get("conf"), None
    # Other fusions change the scores, so a threshold after them is not the models' own.
    plain = len(as_list(options.get("model"))) <= 1 or options.get("fuse", "nms") == "nms"
    eager = run(conf=float(_THRESHOLDS[0])) if conf is None and plain else None
    own = eager and load_models(ModelOptions.pick(options)).conf
    lots = eager.above(own) if eager and own and own >= _THRESHOLDS[0] else run()
    sample = lots.sample()
    if len(sample) < LEAST_ZONES:
        raise InputError(
            f"Calibrating needs at least {LEAST_ZONES} zones that are imaged and have a "
            f"`reference`, and there are {len(sample)}. Count {LEAST_ZONES - len(sample)} more."
        )
    if eager:
        moved = np.abs(_THRESHOLDS - (own or lots.found.score.min(initial=1)))
        best, left_out = fits.best_threshold(eager.counts_by_threshold(), sample.reference, moved)
        refitted = sample.recounted(left_out)
        errors = pd.DataFrame([_errors("before", sample), _errors("after", refitted)])
        if refitted.loss < sample.loss:
            sample, conf = refitted, float(_THRESHOLDS[best])
    interval, check = fits.fit_to_few(sample)
    calibration = fitted_to(options, interval, lots.model, conf)
    return Calibrated(calibration, errors, _checks({"each zone": check}))


class _Run:
    """One count, less its rows without a count or, given zones, without a reference."""

    def __init__(
        self,
        scenes: Scenes,
        zones: ZoneSource | None,
        reading: dict[str, Any],
        options: ScanOptions,
    ) -> None:
        counts = count(scenes, zones, **reading, **options)
        if counts.failures:
            raise ImageryError(f"{counts.failures[0].error} Mend it, or leave it out.")
        rows = counts.to_geodataframe()
        self.rows: gpd.GeoDataFrame = rows[rows["count"].notna()]
        if zones is not None:
            self.rows = _with_references(self.rows)
        self.rows = self.rows.sort_values(["scene", "zone"], ignore_index=True)
        self.found = counts.vehicles.detections
        self.model = ", ".join(rows["model"].dropna().unique())
        self.crs = None if rows.crs is None else rows.crs.to_wkt()

    def above(self, conf: float) -> _Run:
        """As if it had been counted at a higher threshold."""
        run = copy(self)
        run.found = self.found[self.found.score >= conf]
        return run

    def scenes(self) -> Iterator[tuple[gpd.GeoDataFrame, Detections]]:
        names = self.found.columns["scene"]
        for name, rows in self.rows.groupby("scene"):
            yield rows, self.found[names == name].to_crs(self.crs)

    def sample(self) -> Sample:
        parts = [
            _counted(found, rows.geometry.to_numpy(), rows["area_m2"] * rows["coverage"], rows)
            for rows, found in self.scenes()
        ]
        reference, scene = self.rows["reference"].to_numpy(float), self.rows["scene"].to_numpy()
        return Sample(Counted.joined(parts), reference, scene)

    def counts_by_threshold(self) -> Floats:
        passed = np.zeros((len(self.rows), len(_THRESHOLDS) + 1))
        for rows, found in self.scenes():
            vehicle, zone = assign_vehicles(found, rows.geometry.to_numpy())
            steps = np.searchsorted(_THRESHOLDS, found.score[vehicle], "right")
            np.add.at(passed, (rows.index.to_numpy()[zone], steps), 1)
        return np.cumsum(passed[:, :0:-1], axis=1)[:, ::-1]


def _with_references(rows: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    keys = {column_key(name): name for name in rows.columns}
    if "reference" not in keys:
        raise InputError(
            f"The zones have no `reference` column. Put your own counts of at least {LEAST_ZONES} "
            "zones in one."
        )
    if len(rows) and (rows := rows[own_view_in_table(rows)]).empty:
        raise InputError(NONE_FITS)
    given = rows[keys["reference"]]
    reference = parse_numbers(given, whole=True)
    blank = given.isna() | (given.astype(str).str.strip() == "")
    if (wrong := ~blank & ~((reference >= 0) & (reference % 1 == 0))).any():
        raise InputError(
            f"Zone {rows['zone'][wrong].iloc[0]} has the reference {given[wrong].iloc[0]}, which "
            "is not a count. Give a whole number, or leave it empty."
        )
    rows = rows.assign(reference=reference)[~blank]
    if len(twice := rows[rows["zone"].duplicated()]):
        raise InputError(
            f"Zone {twice['zone'].iloc[0]} is in several scenes, and its reference can be for only "
            "one. Name that scene in a `scene` column, give just that scene, or use --mosaic."
        )
    return rows


def _counted(
    found: Detections, shapes: NDArray[np.object_], seen_m2: Any, rows: pd.DataFrame
) -> Counted:
    vehicle, zone = assign_vehicles(found, shapes)
    zones, large = len(shapes), (found.class_name == "large")[vehicle]
    return Counted(
        np.bincount(zone, minlength=zones).astype(float),
        score_uncertainty(zone, found.score[vehicle], zones),
        np.bincount(zone[large], minlength=zones).astype(float),
        np.asarray(seen_m2, float),
        np.full(zones, rows["gsd_m"].iloc[0]),
    )


def _from_labels(
    run: _Run, labels: Detections, lots: _Run | None, seed: int, options: ScanOptions
) -> Calibrated:
    if len(run.rows) < LEAST_SCENES:
        raise InputError(
            f"--truth needs at least {LEAST_SCENES} scenes, so that each can be left out in turn, "
            f"and there are {len(run.rows)}. Add scenes, or use --zones with a `reference` alone."
        )
    if run.crs is None or labels.crs is None:
        raise InputError("--truth needs scenes and labels on the map. Use --zones alone.")
    random, each = (
        np.random.default_rng(seed),
        min(_ZONES_PER_SCENE, _MOST_CUT_ZONES // len(run.rows) + 1),
    )
    labels, parts, references = labels.to_crs(run.crs), [], []
    for row, found in run.scenes():
        outline = row.geometry.iloc[0]
        crs = metric_crs(np.array(outline.centroid.coords[0]), run.crs)
        own = labels[shapely.intersects_xy(outline, *labels.centres.T)].to_crs(crs)
        if "scene" in own.columns and set(own.columns["scene"]) & set(run.rows["scene"]):
            own = own[own.columns["scene"] == row["scene"].iloc[0]]
        shapes = cut_zones(row.to_crs(crs).geometry.iloc[0], own.centres, each, random)
        parts.append(_counted(found.to_crs(crs), shapes, shapely.area(shapes), row))
        references.append(np.bincount(assign_vehicles(own, shapes).zone, minlength=len(shapes)))
    scene = np.repeat(run.rows["scene"].to_numpy(), list(map(len, references)))
    cut = Sample(Counted.joined(parts), np.concatenate(references).astype(float), scene)
    if not cut.reference.any():
        raise InputError("No labelled vehicle lies in any scene. Check the CRS of --truth.")
    tests = {"cut zones": cut}
    for name, (least, most) in _SIZES.items():
        sized = (least <= cut.counted.vehicles) & (cut.counted.vehicles <= most)
        tests[f"cut zones that count {name}"] = cut[sized]
    if lots is not None:
        tests["the zones given"] = lots.sample()
    unit = float(
        f"{score_uncertainty(np.array([0]), run.found.score.min(initial=1)[None], 1)[0]:.3g}"
    )
    checks = dict(zip(tests, fits.check_by_scene(cut, unit, list(tests.values())), strict=True))
    interval = fits.fit_to_many(cut, unit)
    calibration = fitted_to(options, interval, run.model, options.get("conf"))
    return Calibrated(calibration, None, _checks(checks))


def _errors(stage: str, sample: Sample) -> dict[str, object]:
    scores = score_counts(sample.reference, sample.counted.vehicles)
    names = "mean_abs_rel_error", "mean_abs_count_error", "global_rel_error"
    return {"threshold": stage, **{name: round(getattr(scores, name), 4) for name in names}}


def _checks(checks: dict[str, Check]) -> pd.DataFrame:
    rows = [
        (name, zones, inside, round(inside / zones, 3), round(half_width, 3))
        for name, (zones, inside, half_width) in checks.items()
        if zones
    ]
    return pd.DataFrame(rows, columns=["left_out", "zones", "inside", "share", "median_half_width"])


def fitted_to(
    options: ScanOptions, interval: Interval, name: str, conf: float | None
) -> Calibration:
    """A calibration for runs like this one."""
    models = ModelOptions.pick(options)
    setup = describe_setup(models)
    if conf is None and setup["model"] == SAVED_IDENTITY:
        conf = load_models(models).conf  # `--detections` would count every score
    return Calibration(interval, name, setup, conf)
