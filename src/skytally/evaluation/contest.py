"""Several models on one bench: alone, in pairs, and at other settings."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import combinations, product

import numpy as np
import pandas as pd

from skytally.boxes import Detections
from skytally.boxes.detections import Floats
from skytally.boxes.fusion import fuse_detections
from skytally.evaluation.bench import Bench, PerScene
from skytally.evaluation.box_metrics import BoxScores
from skytally.evaluation.choice import Correlation, choose, rank_correlation
from skytally.evaluation.count_metrics import score_counts
from skytally.evaluation.frames import Match, common_match
from skytally.options import ASSIGNMENT_RULES

CONFS = tuple((np.arange(1, 19) / 20).tolist())
BOX_KEYS = ("map50", "map75", "map", "precision", "recall", "f1", "mean_iou")
COUNT_KEYS = (
    "mean_abs_rel_error",
    "mean_abs_count_error",
    "global_rel_error",
    "mean_density_error",
)
_RANK = list(COUNT_KEYS[:2])
_DENSITY_BANDS = 3

Row = dict[str, object]


@dataclass(frozen=True)
class Run:
    """One pass of a model over the scenes.

    Attributes:
        found: Every box down to `least_conf`, for AP and the confidence sweep.
        conf: The least score that counts.
        seconds: How long it took; NaN for saved predictions.
        gsd_m: The pixel size that the model worked at; NaN for each scene's own.
    """

    found: PerScene
    conf: float
    least_conf: float
    seconds: float = np.nan
    gsd_m: float = np.nan

    @cached_property
    def counted(self) -> PerScene:
        return [boxes[boxes.score >= self.conf] for boxes in self.found]


@dataclass(frozen=True)
class Contest:
    """Each table is worked out when it is first read.

    Attributes:
        rule: The assignment rule of every table but `rules`.
        fusion: How pairs are fused.
        tilings: Further runs, by model, tile size in pixels and overlap.
    """

    bench: Bench
    runs: Mapping[str, Run]
    rule: str = "centroid"
    fusion: str = "nms"
    asked_match: Match = "auto"
    tilings: Mapping[tuple[str, int, float], Run] = field(default_factory=dict)

    @cached_property
    def scored_parts(self) -> dict[str, Detections]:
        """Each model's boxes in the frame of `bench.labels`; none without labels."""
        runs = self.runs.items() if self.bench.has_labels else ()
        return {name: self.bench.scored_part(run.found) for name, run in runs}

    @cached_property
    def match(self) -> Match:
        """One way of matching for all, so that their figures can be compared."""
        if self.asked_match != "auto" or not self.bench.has_labels:
            return self.asked_match
        return common_match([self.bench.labels, *self.scored_parts.values()])

    @cached_property
    def box_scores(self) -> dict[str, BoxScores]:
        return {
            name: self.bench.box_scores(part, self.match, self.runs[name].conf)
            for name, part in self.scored_parts.items()
        }

    @cached_property
    def models(self) -> pd.DataFrame:
        """Both kinds of metric for each model, the best counter first."""
        rows = []
        for name, run in self.runs.items():
            row: Row = {"model": name, "conf": run.conf, "seconds": round(run.seconds, 2)}
            row["model_gsd_m"] = run.gsd_m
            if name in self.box_scores:
                by_centre = self.bench.box_scores(self.scored_parts[name], "distance", run.conf)
                row |= _picked(self.box_scores[name].overall, BOX_KEYS)
                row["centre_f1"] = by_centre.overall.f1
            known = self.bench.zones["area_m2"], self.bench.zones["capacity"]
            rows.append(row | asdict(score_counts(self._reference, self._singles[name], *known)))
        return _ranked(rows)

    @cached_property
    def zones(self) -> pd.DataFrame:
        """Each model's count of each zone, and the best pair's."""
        counts = dict(self._singles)
        if self._fused:
            best = self.pairs["model"].iloc[0]
            counts[best] = self._pair_counts[best]
        each = self.bench.zones.assign(reference=self._reference)
        table = pd.concat([each.assign(model=name, count=row) for name, row in counts.items()])
        return table[["model", "scene", "zone", "reference", "count", "area_m2", "capacity"]]

    @cached_property
    def rules(self) -> pd.DataFrame:
        """Counting error under each assignment rule."""
        references = {rule: self.bench.reference(rule) for rule in ASSIGNMENT_RULES}
        return pd.DataFrame(
            {"model": name, "rule": rule}
            | self._errors(self.bench.counts(run.found, rule, [run.conf])[0], references[rule])
            for (name, run), rule in product(self.runs.items(), ASSIGNMENT_RULES)
        )

    @cached_property
    def density(self) -> pd.DataFrame:
        """Counting error in the sparsest, middle and densest third of the zones."""
        per_ha = self._reference / self.bench.zones["area_m2"].to_numpy(float) * 1e4
        edges = np.quantile(per_ha, np.arange(1, _DENSITY_BANDS) / _DENSITY_BANDS)
        band = np.searchsorted(edges, per_ha)
        return pd.DataFrame(
            {"model": name, "per_ha_from": per_ha[rows].min(), "per_ha_to": per_ha[rows].max()}
            | {"zones": int(rows.sum())}
            | _picked(score_counts(self._reference[rows], counts[rows]), COUNT_KEYS[:3])
            for name, counts in self._singles.items()
            for rows in (band == number for number in np.unique(band))
        )

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """Every pair fused, the best counter first."""
        rows = []
        for name, (first, second, counted) in self._fused.items():
            row: Row = {"model": name}
            if self.bench.has_labels:
                every = self._boxes(self._fuse(first.found, second.found))
                row |= self._boxes(counted) | {key: every[key] for key in BOX_KEYS[:3]}
            rows.append(row | self._errors(self._pair_counts[name]))
        return _ranked(rows)

    @cached_property
    def confidence(self) -> pd.DataFrame:
        """Both kinds of metric at each least score."""
        rows = []
        for name, sweep in self._sweeps.items():
            for conf, counts in sweep.items():
                row: Row = {"model": name, "conf": conf}
                if name in self.box_scores:
                    row |= _picked(self.box_scores[name].at(conf), BOX_KEYS[3:6])
                rows.append(row | self._errors(counts))
        return pd.DataFrame(rows)

    @cached_property
    def tiling(self) -> pd.DataFrame:
        """Both kinds of metric at each tile size and overlap."""
        return pd.DataFrame(
            dict(zip(("model", "tile_px", "overlap"), key, strict=True))
            | {"seconds": round(run.seconds, 2)}
            | (self._boxes(run.found, run.conf) if self.bench.has_labels else {})
            | self._errors(self._tiled_counts[key])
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
        return pd.DataFrame(self._choice(*question) for question in questions.items())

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
        if not self.bench.has_labels:
            return None
        return rank_correlation(self.models[self.map_key], self.models["mean_abs_count_error"])

    @cached_property
    def _reference(self) -> Floats:
        return self.bench.reference(self.rule)

    @cached_property
    def _sweeps(self) -> dict[str, dict[float, Floats]]:
        sweeps = {}
        for name, run in self.runs.items():
            confs = sorted({run.conf, *(conf for conf in CONFS if conf >= run.least_conf)})
            counts = self.bench.counts(run.found, self.rule, confs)
            sweeps[name] = dict(zip(confs, counts, strict=True))
        return sweeps

    @cached_property
    def _singles(self) -> dict[str, Floats]:
        return {name: self._sweeps[name][run.conf] for name, run in self.runs.items()}

    @cached_property
    def _fused(self) -> dict[str, tuple[Run, Run, PerScene]]:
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

    def _count(self, found: PerScene) -> Floats:
        return self.bench.counts(found, self.rule, [0])[0]

    def _fuse(self, first: PerScene, second: PerScene) -> PerScene:
        return [fuse_detections(parts, self.fusion) for parts in zip(first, second, strict=True)]

    def _boxes(self, found: PerScene, conf: float = 0.0) -> Row:
        scores = self.bench.box_scores(self.bench.scored_part(found), self.match, conf)
        return _picked(scores.overall, BOX_KEYS)

    def _errors(self, counts: Floats, reference: Floats | None = None) -> Row:
        reference = self._reference if reference is None else reference
        return _picked(score_counts(reference, counts, self.bench.zones["area_m2"]), COUNT_KEYS)

    def _choice(self, question: str, options: Mapping[str, Floats]) -> Row:
        choice = choose(self._reference, list(options.values()), self.bench.zones["zone"])
        row: Row = {"choice": question, "best": list(options)[choice.best]}
        for key in _RANK:
            row[key] = getattr(choice.in_sample, key)
            row[f"held_out_{key}"] = getattr(choice.held_out, key, np.nan)
        return row | {"agreement": choice.agreement}


def _picked(metrics: object, keys: Iterable[str]) -> Row:
    return {key: getattr(metrics, key) for key in keys}


def _ranked(rows: Sequence[Row]) -> pd.DataFrame:
    table = pd.DataFrame(rows)
    if table.empty:
        return table
    return table.sort_values(_RANK, key=lambda errors: errors.round(9), ignore_index=True)
