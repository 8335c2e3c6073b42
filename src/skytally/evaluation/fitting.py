"""Fitting a threshold and an interval to known counts, and checking them on what was left out.

Zones are rows with the columns of `count`'s table that `Interval` reads, and their `reference`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import shapely
from scipy import optimize, special

from skytally.boxes import Detections
from skytally.boxes.detections import Floats
from skytally.boxes.geodesy import metric_crs
from skytally.boxes.groups import Indices
from skytally.errors import InputError
from skytally.evaluation.calibration import SHARPEST_GSD_M, Interval, Margin, select_class
from skytally.evaluation.count_metrics import COUNT_KEYS, score_counts
from skytally.evaluation.ground_truth import GroundTruth
from skytally.evaluation.reference_zones import (
    PerScene,
    ReferenceZones,
    count_in_shapes,
    outline_scored,
)
from skytally.evaluation.selection import choose_best, damped_error
from skytally.options import ZoneOptions
from skytally.results.scene import SceneResult, Shapes
from skytally.zones.assignment import assign_vehicles
from skytally.zones.evidence import (
    measure_legibility,
    tally_near_misses,
    tally_uncertainty,
    weigh_low_score,
)
from skytally.zones.table import name_count_column
from skytally.zones.zones import reproject_shapes

FEWEST_ZONES, FEWEST_SCENES = 5, 3
THRESHOLDS = np.arange(5, 96) / 100

_TAIL = 0.05
"""The share of the zones that may lie beyond each end of an interval."""
_USUAL_ERROR = Margin(constant=1, per_root=1, per_vehicle=0.15, per_illegible=0.5)
"""How errors grow with the count, for when there are too few zones to find out."""
_USUAL_SPREAD = 0.3
"""In those units. It counts as one more zone, so that a few exact counts claim no certainty."""
_MOST_FOLDS = 10
_ZONES_PER_SCENE, _MOST_CUT_ZONES = 1000, 20_000
_SMALLEST_M2, _LONGEST_RATIO, _SQUARE_M = 200, 4, 30
_LOT_SHARE, _LARGEST_LOT_M = 0.7, 150
_SIZES = {"0": (0, 0), "1 to 14": (1, 14), "15 to 99": (15, 99), "100 or more": (100, np.inf)}


def check_enough_zones(zones: int) -> None:
    if zones < FEWEST_ZONES:
        raise InputError(
            f"Calibrating needs at least {FEWEST_ZONES} zones that are imaged and have a "
            f"`reference` or labels, and there are {zones}. Count {FEWEST_ZONES - zones} more."
        )


def tabulate_counts(
    zones: ReferenceZones, scenes: Sequence[SceneResult], found: PerScene
) -> pd.DataFrame:
    """The zones that have a reference, as they are counted with these vehicles."""
    parts = [
        _count_for_interval(replace(scene, vehicles=boxes), shapes, assign_vehicles)
        for scene, boxes, shapes in zip(scenes, found, zones.shapes, strict=True)
    ]
    counts = pd.concat(parts, ignore_index=True)
    return zones.table.assign(**counts, reference=zones.reference(ZoneOptions.assign))


def fit_threshold(
    known: ReferenceZones, found: PerScene, zones: pd.DataFrame, own_conf: float
) -> tuple[float | None, pd.DataFrame, pd.DataFrame]:
    """Pick among `THRESHOLDS`. `found` reach down to the lowest, and `zones` are at `own_conf`.

    Gives the threshold, or None if it does no better on zones left out; the zones, counted as
    that choice would count new ones; and the errors before and after.
    """
    reference = zones["reference"].to_numpy()
    counts = count_in_shapes(found, known.shapes, THRESHOLDS.tolist())
    choice = choose_best(reference, counts, zones["zone"], np.abs(THRESHOLDS - own_conf))
    assert choice.held_out is not None
    stages = {"before": zones["count"].to_numpy(), "after": choice.held_out}
    errors = pd.DataFrame(
        {"threshold": stage, **{key: getattr(metrics, key) for key in COUNT_KEYS[:3]}}
        for stage, each in stages.items()
        for metrics in [score_counts(reference, each)]
    ).round(4)
    before, after = (damped_error(each, reference).sum() for each in stages.values())
    if after < before:
        return float(THRESHOLDS[choice.best]), zones.assign(count=choice.held_out), errors
    return None, zones, errors


def fit_to_few(zones: pd.DataFrame) -> tuple[Interval, pd.DataFrame]:
    """Student's prediction interval for errors in units of the usual one, and how it does when
    each zone in turn is left out."""
    gsd_m = round(max(float(zones["gsd_m"].median()), SHARPEST_GSD_M), 3)
    usual = Interval(_USUAL_ERROR, _USUAL_ERROR, gsd_m, 1.0)
    count, unit = zones["count"].to_numpy(), usual.terms(zones) @ astuple(_USUAL_ERROR)
    errors = (zones["reference"].to_numpy() - count) / unit

    def ends(n: int, total: Floats, squares: Floats) -> tuple[Floats, Floats]:
        mean = total / n
        spread = np.sqrt((squares - n * mean**2 + _USUAL_SPREAD**2) / (n - 1) * (1 + 1 / n))
        half = special.stdtrit(n - 1, 1 - _TAIL) * spread
        return np.maximum(half - mean, 0), np.maximum(half + mean, 0)

    def margin(units: Floats) -> Margin:
        return Margin(*(round(float(units * part), 4) for part in astuple(_USUAL_ERROR)))

    total, squares = errors.sum(), (errors**2).sum()
    below, above = ends(len(zones) - 1, total - errors, squares - errors**2)
    low, high = np.maximum(count - np.round(below * unit), 0), count + np.round(above * unit)
    below, above = ends(len(zones), total, squares)
    checks = _summarise_checks({"each zone": zones.assign(low=low, high=high)})
    return replace(usual, below=margin(below), above=margin(above)), checks


def fit_to_many(zones: pd.DataFrame, unit_uncertainty: float) -> Interval:
    """Quantile regression of each margin. `unit_uncertainty` is 0 for a model without scores."""
    plain = Interval(Margin(), Margin(), SHARPEST_GSD_M, unit_uncertainty or 1)
    # Low scores take the place of the count. With both, the fit follows single scenes.
    by_count = {"constant", "per_root", "per_vehicle"}
    unused = by_count if unit_uncertainty else {"per_root_doubtful", "per_doubtful"}
    terms = plain.terms(zones) * [name not in unused for name in vars(Margin())]
    count, usual = zones["count"].to_numpy(), _USUAL_ERROR
    weight = 1 / (usual.constant + usual.per_root * np.sqrt(count) + usual.per_vehicle * count)
    shortfall = zones["reference"].to_numpy() - count
    below, above = (_fit_upper_quantile(terms, side * shortfall, weight) for side in (-1, 1))
    return replace(plain, below=below, above=above)


def check_by_scene(
    zones: pd.DataFrame, unit_uncertainty: float, tests: Mapping[str, pd.DataFrame]
) -> pd.DataFrame:
    """Fit to `zones` with scenes left out in turn, and try each of `tests` on those scenes."""
    scenes = sorted({name for rows in (zones, *tests.values()) for name in rows["scene"].unique()})
    tests = {name: rows.assign(low=np.nan, high=np.nan) for name, rows in tests.items()}
    for fold in range(min(len(scenes), _MOST_FOLDS)):
        left_out = scenes[fold::_MOST_FOLDS]
        interval = fit_to_many(zones[~zones["scene"].isin(left_out)], unit_uncertainty)
        for rows in tests.values():
            own = rows["scene"].isin(left_out)
            rows.loc[own, ["low", "high"]] = np.transpose(interval.bounds(rows[own]))
    return _summarise_checks(tests)


def fit_to_labels(
    scenes: Sequence[SceneResult], truth: GroundTruth, given: pd.DataFrame | None, seed: int
) -> tuple[Interval, dict[str, Interval], pd.DataFrame]:
    """Fit to zones that are cut from labelled scenes, and check on those and the `given` ones.

    If the model has several classes and the labels have each of them, each gets an interval too.
    """
    if np.count_nonzero(shapely.area(outline_scored(truth))) < FEWEST_SCENES:
        # No scene can be left out, so the zones must not overlap: each is left out in turn.
        squares = _count_cut_zones(scenes, truth, lambda outline, _: cut_by_grid(outline))
        check_enough_zones(len(squares))
        interval, checks = fit_to_few(squares)
        return interval, {}, checks
    random = np.random.default_rng(seed)
    each = min(_ZONES_PER_SCENE, _MOST_CUT_ZONES // len(scenes) + 1)
    cut = _count_cut_zones(scenes, truth, partial(cut_zones, zones=each, random=random))
    tests = {"cut zones": cut}
    tests |= {f"cut zones that count {k}": cut[cut["count"].between(*v)] for k, v in _SIZES.items()}
    tests |= {} if given is None else {"the zones given": given}
    lowest = np.array([min(scene.vehicles.score.min(initial=1) for scene in scenes)])
    unit = float(f"{weigh_low_score(lowest)[0]:.3g}")
    tables, classes, by_class = [check_by_scene(cut, unit, tests)], scenes[0].vehicles.classes, {}
    if len(classes) > 1 and all(cut[f"reference_{name}"].any() for name in classes):
        for name in classes:
            own = select_class(cut, name)
            by_class[name] = fit_to_many(own, unit)
            tables.append(check_by_scene(own, unit, {f"cut zones, {name} alone": own}))
    return fit_to_many(cut, unit), by_class, pd.concat(tables, ignore_index=True)


def cut_zones(
    outline: shapely.Geometry, vehicles: Floats, zones: int, random: np.random.Generator
) -> Shapes:
    """Turned rectangles within `outline`, in metres, with sizes even on a log scale.

    Most lie over one of the (N, 2) vehicles, as car parks do. The rest lie anywhere, and are up
    to the size of the scene.
    """
    lots = round(zones * _LOT_SHARE) if len(vehicles) else 0
    low, high = np.reshape(outline.bounds, (2, 2))
    centres = random.uniform(low, high, (zones, 2))
    largest_m = np.full(zones, 1.5 * np.sqrt(outline.area))
    largest_m[:lots] = np.minimum(largest_m[:lots], _LARGEST_LOT_M)
    side = np.exp(random.uniform(np.log(np.sqrt(_SMALLEST_M2)), np.log(np.maximum(largest_m, 20))))
    if lots:
        near = random.uniform(-0.2, 0.2, (lots, 2)) * side[:lots, None]
        centres[:lots] = vehicles[random.integers(len(vehicles), size=lots)] + near
    stretch = np.sqrt(random.uniform(1, _LONGEST_RATIO, zones))
    angle = random.uniform(0, np.pi, zones)
    xywhr = np.column_stack([centres, side * stretch, side / stretch, angle])
    shapes = shapely.intersection(Detections.from_xywhr(xywhr).polygons(), outline)
    return shapes[shapely.area(shapes) >= _SMALLEST_M2 / 2]


def cut_by_grid(outline: shapely.Geometry) -> Shapes:
    """The pieces into which a grid cuts `outline`, in metres."""
    parts = shapely.get_parts(outline)
    side = max(_SQUARE_M, np.sqrt(outline.area / _ZONES_PER_SCENE))
    cells = {
        (x, y)
        for x0, y0, x1, y1 in (shapely.bounds(parts) // side).astype(int)
        for x, y in product(range(x0, x1 + 1), range(y0, y1 + 1))
    }
    x, y = np.array(sorted(cells)).T * side
    shapes = shapely.intersection(shapely.box(x, y, x + side, y + side), outline)
    return shapes[shapely.area(shapes) >= _SMALLEST_M2 / 2]


def _count_cut_zones(
    scenes: Sequence[SceneResult],
    truth: GroundTruth,
    cut: Callable[[shapely.Geometry, Floats], Shapes],
) -> pd.DataFrame:
    """`cut` makes zones from a scene's labelled ground and its labels' centres, in metres."""
    parts = []
    labelled = zip(scenes, truth.images, outline_scored(truth), strict=True)
    for scene, image, outline in sorted(labelled, key=lambda row: row[0].name):
        if image.crs is None:
            raise InputError("--truth needs scenes and labels on the map. Use --zones alone.")
        outline -= shapely.union_all(scene.ground.unreadable)
        if not outline.area:
            continue
        crs = metric_crs(np.array(outline.centroid.coords[0]), image.crs)
        dense = np.array([shapely.segmentize(outline, outline.length / 16)])
        outline = shapely.make_valid(reproject_shapes(dense, image.crs, crs)[0])
        labels = truth.labels_on_map(image)
        in_metres = cut(outline, labels.to_crs(crs).centres)
        shapes = reproject_shapes(in_metres, crs, image.crs)
        label, zone = _pair_with_every_zone(labels, shapes)
        references = {
            f"reference_{name}": np.bincount(zone, labels.class_name[label] == name, len(shapes))
            for name in scene.vehicles.classes
        }
        rows = _count_for_interval(scene, shapes, _pair_with_every_zone).assign(
            **references,
            reference=np.bincount(zone, minlength=len(shapes)).astype(float),
            scene=scene.name,
            area_m2=shapely.area(in_metres),
            gsd_m=round(scene.gsd_m, 3),
        )
        parts += [rows] if len(rows) else []
    if not any(rows["reference"].any() for rows in parts):
        raise InputError("No labelled vehicle lies in any scene. Check the CRS of --truth.")
    return pd.concat(parts, ignore_index=True)


def _pair_with_every_zone(boxes: Detections, shapes: Shapes) -> tuple[Indices, Indices]:
    """Cut zones are no neighbours of one another, so a vehicle counts in all that hold it."""
    zone, box = shapely.STRtree(shapely.points(boxes.centres)).query(shapes, "intersects")
    return box, zone


def _count_for_interval(
    scene: SceneResult,
    shapes: Shapes,
    assign: Callable[[Detections, Shapes], tuple[Indices, Indices]],
) -> pd.DataFrame:
    (vehicle, zone), (guess, guess_zone) = (assign(b, shapes) for b in (scene.vehicles, scene.weak))
    counted, zones = scene.vehicles[vehicle], len(shapes)
    columns = {
        "count": np.bincount(zone, minlength=zones),
        **{
            name_count_column(name): np.bincount(zone, counted.class_id == n, zones)
            for n, name in enumerate(counted.classes)
        },
        **tally_uncertainty(counted, zone, zones),
        **tally_near_misses(scene.weak[guess], guess_zone, zones),
        "legibility": measure_legibility(scene.legibility, shapes),
    }
    return pd.DataFrame(columns, dtype=float).assign(coverage=1.0, resolution_m=scene.resolution_m)


def _fit_upper_quantile(terms: Floats, errors: Floats, weight: Floats) -> Margin:
    """The margin with the least pinball loss, from the dual linear programme."""
    limits = np.outer(weight, [-_TAIL, 1 - _TAIL])
    result = optimize.linprog(-errors, terms.T, np.zeros(terms.shape[1]), bounds=limits)
    return Margin(*np.abs(result.ineqlin.marginals).round(4).tolist())


def _summarise_checks(tests: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """How often `low` and `high` hold the reference, and their half-width over the count."""
    checks = []
    for name, rows in tests.items():
        inside = rows["reference"].between(rows["low"], rows["high"])
        width = ((rows["high"] - rows["low"]) / 2 / rows["count"])[rows["count"] > 0].median()
        checks += [(name, len(rows), inside.sum(), inside.mean(), width)] if len(rows) else []
    columns = ["left_out", "zones", "inside", "share", "median_half_width"]
    return pd.DataFrame(checks, columns=columns).round(3)
