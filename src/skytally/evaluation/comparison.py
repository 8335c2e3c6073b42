"""Several models on the same scenes: alone, in pairs, and at other settings."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import combinations, product

import numpy as np
import pandas as pd

from skytally.boxes import Detections
from skytally.boxes.detections import Floats
from skytally.boxes.fusion import fuse_detections
from skytally.evaluation.box_metrics import BOX_KEYS, BoxScores
from skytally.evaluation.count_metrics import COUNT_KEYS, score_counts, score_table
from skytally.evaluation.ground_truth import GroundTruth
from skytally.evaluation.reference_zones import PerScene, ReferenceZones
from skytally.evaluation.selection import Correlation, choose_best, rank_correlation
from skytally.options import ASSIGNMENT_RULES, Match
from skytally.results.scene import SceneResult
from skytally.results.vehicles import Vehicles

TABLES = ["models", "pairs", "choices", "zone_errors", "rules", "density", "confidence", "tiling"]
TABLES += ["correlations", "breakdown"]
_CONFS = (np.arange(1, 19) / 20).tolist()
_RANK = list(COUNT_KEYS[:2])
_DENSITY_BANDS = 3

Row = dict[str, object]


@dataclass(frozen=True)
class ModelRun:
    """One pass of a model over the scenes.

    Attributes:
        results: With every box down to `least_conf`, for AP and the confidence sweep.
        conf: The lowest score that counts.
        seconds: How long it took; NaN for saved predictions.
        gsd_m: The pixel size that the model worked at; NaN for each scene's own.
        zones: If it holds only the vehicles in some zones, their digests.
    """

    results: Sequence[SceneResult]
    conf: float
    least_conf: float
    seconds: float = np.nan
    gsd_m: float = np.nan
    zones: Sequence[str] | None = None

    @property
    def found(self) -> PerScene:
        return [result.vehicles for result in self.results]

    @cached_property
    def counted(self) -> PerScene:
        return [boxes[boxes.score >= self.conf] for boxes in self.found]

    def as_vehicles(self) -> Vehicles:
        return Vehicles.from_results(self.results, zones=self.zones, conf=self.conf)

    def keep_seen(self, scenes: Sequence[SceneResult]) -> ModelRun:
        """With only the ground that these scenes show, and the vehicles on it."""
        results = [
            replace(
                own, ground=s.ground, vehicles=own.vehicles[s.ground.shows(own.vehicles.centres)]
            )
            for own, s in zip(self.results, scenes, strict=True)
        ]
        return replace(self, results=results)


def share_masks(scenes: Sequence[SceneResult], runs: Iterable[ModelRun]) -> list[SceneResult]:
    """Ground that was masked for any model is masked for all, so that all meet the same ground."""
    for run in runs:
        pairs = zip(scenes, run.results, strict=True)
        scenes = [replace(s, ground=s.ground.add_masked(own.ground.masked)) for s, own in pairs]
    return list(scenes)


@dataclass(frozen=True, repr=False)
class ComparisonTables:
    """Each of `TABLES` is an attribute, which is worked out when it is first read.

    Attributes:
        truth: The labels, laid on the scenes. Without them there are no box metrics.
        tilings: Further runs, by model, tile size in pixels and overlap.
        rule: The assignment rule of every table but `rules`.
        fusion: How pairs are fused.
    """

    zones: ReferenceZones
    truth: GroundTruth | None
    runs: Mapping[str, ModelRun]
    tilings: Mapping[tuple[str, int, float], ModelRun]
    rule: str
    fusion: str
    asked_match: Match

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Those that have rows, by the stem of their CSV file."""
        return {name: table for name in TABLES if len(table := getattr(self, name))}

    @cached_property
    def scored_boxes(self) -> dict[str, Detections]:
        """Each model's boxes on labelled ground, in the pixels of their scenes."""
        return {name: self._place(run.found) for name, run in self.runs.items() if self.truth}

    @cached_property
    def match(self) -> Match:
        """One way of matching for all, so that their figures can be compared."""
        found = list(self.scored_boxes.values())
        return self.truth.choose_match(self.asked_match, found) if self.truth else self.asked_match

    @cached_property
    def box_scores(self) -> dict[str, BoxScores]:
        return {
            name: self._match_boxes(boxes, self.match, self.runs[name].conf)
            for name, boxes in self.scored_boxes.items()
        }

    @cached_property
    def models(self) -> pd.DataFrame:
        """Both kinds of metric for each model, the best counter first."""
        rows, known = [], (self.zones.table["area_m2"], self.zones.table["capacity"])
        for name, run in self.runs.items():
            row: Row = {"model": name, "conf": run.conf, "seconds": round(run.seconds, 2)}
            row["model_gsd_m"] = run.gsd_m
            if self.truth:
                by_centre = self._match_boxes(self.scored_boxes[name], "distance", run.conf)
                row |= _pick(self.box_scores[name].overall, BOX_KEYS)
                row["centre_f1"] = by_centre.overall.f1
            rows.append(row | asdict(score_counts(self._reference, self._singles[name], *known)))
        return _rank(rows)

    @cached_property
    def zone_errors(self) -> pd.DataFrame:
        """Each model's count of each zone, and the best pair's."""
        counts = dict(self._singles)
        if self._fused:
            best = self.pairs["model"].iloc[0]
            counts[best] = self._pair_counts[best]
        each = self.zones.table.assign(reference=self._reference)
        table = pd.concat([each.assign(model=name, count=row) for name, row in counts.items()])
        columns = ["model", "scene", "zone", "reference", "count", "area_m2", "capacity"]
        return score_table(table[columns])[0]

    @cached_property
    def breakdown(self) -> pd.DataFrame:
        """AP at each stage of the error analysis."""
        stages = {name: scores.breakdown for name, scores in self.box_scores.items()}
        return pd.DataFrame({"model": name, **each.ap} for name, each in stages.items() if each)

    @cached_property
    def rules(self) -> pd.DataFrame:
        """Counting error under each assignment rule."""
        # Vehicles that were kept only in zones cannot be counted again by another rule.
        is_cut = any(run.zones for run in self.runs.values()) or (
            self.truth and self.truth.is_zones_only
        )
        references = {
            rule: self.zones.reference(rule)
            for rule in ([self.rule] if is_cut else ASSIGNMENT_RULES)
        }
        return pd.DataFrame(
            {"model": name, "rule": rule}
            | self._score_counts(self.zones.count(run.found, rule, [run.conf])[0], references[rule])
            for (name, run), rule in product(self.runs.items(), references)
        )

    @cached_property
    def density(self) -> pd.DataFrame:
        """Counting error in the sparsest, middle and densest third of the zones."""
        per_ha = self._reference / self.zones.table["area_m2"].to_numpy(float) * 1e4
        edges = np.quantile(per_ha, np.arange(1, _DENSITY_BANDS) / _DENSITY_BANDS)
        band = np.searchsorted(edges, per_ha)
        return pd.DataFrame(
            {"model": name, "per_ha_from": per_ha[rows].min(), "per_ha_to": per_ha[rows].max()}
            | {"zones": int(rows.sum())}
            | _pick(score_counts(self._reference[rows], counts[rows]), COUNT_KEYS[:3])
            for name, counts in self._singles.items()
            for rows in (band == number for number in np.unique(band))
        )

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """Every pair fused, the best counter first."""
        rows = []
        for name, (first, second, counted) in self._fused.items():
            row: Row = {"model": name}
            if self.truth:
                every = self._score_boxes(self._fuse(first.found, second.found))
                row |= self._score_boxes(counted) | {key: every[key] for key in BOX_KEYS[:3]}
            rows.append(row | self._score_counts(self._pair_counts[name]))
        return _rank(rows)

    @cached_property
    def confidence(self) -> pd.DataFrame:
        """Both kinds of metric at each threshold."""
        rows = []
        for name, sweep in self._sweeps.items():
            for conf, counts in sweep.items():
                row: Row = {"model": name, "conf": conf}
                if name in self.box_scores:
                    row |= _pick(self.box_scores[name].at(conf), BOX_KEYS[3:6])
                rows.append(row | self._score_counts(counts))
        return pd.DataFrame(rows)

    @cached_property
    def tiling(self) -> pd.DataFrame:
        """Both kinds of metric at each tile size and overlap."""
        return pd.DataFrame(
            dict(zip(("model", "tile_px", "overlap"), key, strict=True))
            | {"seconds": round(run.seconds, 2)}
            | (self._score_boxes(run.found, run.conf) if self.truth else {})
            | self._score_counts(self._tiled_counts[key])
            for key, run in self.tilings.items()
        )

    @cached_property
    def choices(self) -> pd.DataFrame:
        """What counts best, with the error on zones that had no part in the choice."""
        questions: dict[str, Mapping[str, Floats]] = {}
        if self._fused:
            questions["model or pair"] = self._singles | self._pair_counts
            questions["model"], questions["pair"] = self._singles, self._pair_counts
        for name, sweep in self._sweeps.items():
            # The nearest to its own threshold comes first, and so wins a tie.
            confs = sorted(sweep, key=lambda conf: abs(conf - self.runs[name].conf))
            questions[f"conf of {name}"] = {f"{conf:g}": sweep[conf] for conf in confs}
        for (name, tile_px, overlap), counts in self._tiled_counts.items():
            question = f"tiling of {name}"
            option = f"{tile_px} px, overlap {overlap:g}"
            questions[question] = {**questions.get(question, {}), option: counts}
        return pd.DataFrame(self._choose(*question) for question in questions.items())

    @cached_property
    def correlations(self) -> pd.DataFrame:
        """Spearman's correlation over the single models, of box metrics with counting errors."""
        keys = [key for key in ("map50", "map", "f1", "centre_f1") if key in self.models]
        return pd.DataFrame(
            {"box_metric": key, "count_metric": error}
            | asdict(rank_correlation(self.models[key], self.models[error]))
            for key, error in product(keys, _RANK[::-1])
        )

    @property
    def map_key(self) -> str:
        """Matching by distance has one AP, and no IoU to name it by."""
        return "map" if self.match == "distance" else "map50"

    @property
    def correlation(self) -> Correlation | None:
        """Of mAP at 0.50 with mean absolute count error."""
        if not self.truth:
            return None
        return rank_correlation(self.models[self.map_key], self.models["mean_abs_count_error"])

    @cached_property
    def _reference(self) -> Floats:
        return self.zones.reference(self.rule)

    @cached_property
    def _sweeps(self) -> dict[str, dict[float, Floats]]:
        sweeps = {}
        for name, run in self.runs.items():
            confs = sorted({run.conf, *(conf for conf in _CONFS if conf >= run.least_conf)})
            counts = self.zones.count(run.found, self.rule, confs)
            sweeps[name] = dict(zip(confs, counts, strict=True))
        return sweeps

    @cached_property
    def _singles(self) -> dict[str, Floats]:
        return {name: self._sweeps[name][run.conf] for name, run in self.runs.items()}

    @cached_property
    def _fused(self) -> dict[str, tuple[ModelRun, ModelRun, PerScene]]:
        """Each model keeps its own threshold, as when `count` is given both."""
        return {
            f"{a} + {b}": (first, second, self._fuse(first.counted, second.counted))
            for (a, first), (b, second) in combinations(self.runs.items(), 2)
        }

    @cached_property
    def _pair_counts(self) -> dict[str, Floats]:
        return {name: self._count(found) for name, (*_, found) in self._fused.items()}

    @cached_property
    def _tiled_counts(self) -> dict[tuple[str, int, float], Floats]:
        return {key: self._count(run.counted) for key, run in self.tilings.items()}

    def _place(self, found: PerScene) -> Detections:
        assert self.truth
        return self.truth.place_vehicles(found)

    def _match_boxes(self, placed: Detections, match: Match, conf: float) -> BoxScores:
        """As one class, since models name their classes differently and a count has none."""
        assert self.truth
        return self.truth.score(placed, match, conf=conf, one_class=True)

    def _count(self, found: PerScene) -> Floats:
        return self.zones.count(found, self.rule)[0]

    def _fuse(self, first: PerScene, second: PerScene) -> PerScene:
        return [fuse_detections(parts, self.fusion) for parts in zip(first, second, strict=True)]

    def _score_boxes(self, found: PerScene, conf: float = 0.0) -> Row:
        return _pick(self._match_boxes(self._place(found), self.match, conf).overall, BOX_KEYS)

    def _score_counts(self, counts: Floats, reference: Floats | None = None) -> Row:
        reference = self._reference if reference is None else reference
        return _pick(score_counts(reference, counts, self.zones.table["area_m2"]), COUNT_KEYS)

    def _choose(self, question: str, options: Mapping[str, Floats]) -> Row:
        choice = choose_best(self._reference, list(options.values()), self.zones.table["zone"])
        best = list(options)[choice.best]
        row: Row = {"choice": question, "best": best}
        in_sample = self._score_counts(options[best])
        held_out = {} if choice.held_out is None else self._score_counts(choice.held_out)
        for key in _RANK:
            row |= {key: in_sample[key], f"held_out_{key}": held_out.get(key, np.nan)}
        return row | {"agreement": choice.agreement}


def _pick(metrics: object, keys: Iterable[str]) -> Row:
    return {key: getattr(metrics, key) for key in keys}


def _rank(rows: Sequence[Row]) -> pd.DataFrame:
    table = pd.DataFrame(rows)
    if table.empty:
        return table
    return table.sort_values(_RANK, key=lambda errors: errors.round(9), ignore_index=True)
