"""The result of `compare`, and its files."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from skytally.api.evaluate_counts import scored_zones
from skytally.boxes import Detections
from skytally.boxes.groups import rows_by_value
from skytally.evaluation.contest import BOX_KEYS, COUNT_KEYS, Contest
from skytally.files.output import staged_folder
from skytally.files.tables import write_csv
from skytally.imagery import Rect, open_scene
from skytally.imagery.source import SceneSource
from skytally.options import PathLike
from skytally.results.vehicles import Vehicles, write_detections

if TYPE_CHECKING:
    from skytally.detectors import Image
    from skytally.report.scores.overlays import MarkedImage

TABLES = ["models", "pairs", "choices", "zone_errors", "rules", "density", "confidence", "tiling"]
TABLES += ["correlations", "breakdown"]


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` found. `tables` holds each CSV file of `save`, by its stem."""

    contest: Contest
    _inputs: Sequence[SceneSource]
    split: str = ""
    """The split of the dataset that was scored, if just one was."""

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Those of `TABLES` that have rows."""
        contest = self.contest
        own = {
            "zone_errors": scored_zones(contest.zones, contest.bench.unscored).zones,
            "breakdown": pd.DataFrame(
                {"model": name, **scores.breakdown.ap}
                for name, scores in contest.box_scores.items()
                if scores.breakdown
            ),
        }
        tables = {name: own[name] if name in own else getattr(contest, name) for name in TABLES}
        return {name: table for name, table in tables.items() if len(table)}

    def brief(self) -> pd.DataFrame:
        """The main figures of each model and of the best pair."""
        rows = pd.concat([self.contest.models, self.contest.pairs.head(1)], ignore_index=True)
        wanted = ["model", "conf", *COUNT_KEYS[:3], *BOX_KEYS[:1], *BOX_KEYS[2:6], "centre_f1"]
        return rows.reindex(columns=wanted).dropna(axis=1, how="all")

    def findings(self) -> list[str]:
        """The answer, in a few sentences."""
        choices = self.contest.choices.set_index("choice")
        lines = []
        for question, what in (("model", "single model"), ("pair", "pair")):
            if question in choices.index:
                best = choices.loc[question]
                lines.append(f"The {what} that counts best is {best['best']}: {_errors(best)}")
        if "model or pair" in choices.index:
            key = "held_out_" + _key(choices.loc["model"])
            single, pair, either = choices.loc[["model", "pair", "model or pair"], key]
            if not math.isnan(single):
                # A gain that choosing between the two kinds cannot keep is luck.
                gains = max(pair, either) < single
                better = "a pair did better than" if gains else "no sure gain came from a pair over"
                lines.append(f"On held-out zones, {better} a single model.")
        else:
            best = choices.iloc[0]
            lines.append(f"The {best.name} that counts best is {best['best']}: {_errors(best)}")
        if (correlation := self.contest.correlation) and not math.isnan(correlation.rho):
            lines.append(correlation.in_words())
        return [*lines, f"These figures are for the {self.split} split."] if self.split else lines

    def save(self, folder: PathLike, *, overwrite: bool = False, overlays: int = 4) -> Path:
        """Write `report.html`, its tables and figures, and each model's boxes. Those can stand in
        for the model in a later comparison."""
        from skytally.report.latex import write_latex
        from skytally.report.scores.contest_figures import contest_figures
        from skytally.report.scores.pages import write_page

        with staged_folder(folder, overwrite, [f"{name}.csv" for name in TABLES]) as scratch:
            for name, table in self.tables.items():
                write_csv(table, scratch / f"{name}.csv")
            short = {k: v for k, v in self.tables.items() if k in ("choices", "rules", "breakdown")}
            write_latex({"models": self.brief(), **short}, scratch)
            for name, run in self.contest.runs.items():
                path = scratch / f"boxes_{re.sub(r'[^A-Za-z0-9_-]+', '_', name)[:80]}.gpkg"
                while path.exists():
                    path = path.with_stem(f"{path.stem}_")
                pairs = zip(self.contest.bench.sites, run.found, strict=True)
                results = [replace(site.result, vehicles=found) for site, found in pairs]
                vehicles = Vehicles.from_results(results, conf=run.conf)
                write_detections(vehicles.detections, path, vehicles.record)
            charts = contest_figures(self.contest, self.tables["zone_errors"])
            write_page(scratch, "comparison.html", self, charts, self._marked(), overlays)
        return Path(folder, "report.html")

    def _marked(self) -> Iterator[MarkedImage]:
        from skytally.report.scores.overlays import MarkedImage, Marks

        contest = self.contest
        if not contest.bench.has_labels:
            return
        sites, labels = contest.bench.sites, contest.bench.labels

        def by_site(boxes: Detections) -> list[Detections]:
            rows = rows_by_value(boxes.columns["image"])
            parts = (boxes[rows.get(site.name, np.empty(0, int))] for site in sites)
            return [
                replace(p, corners=p.corners / s.pixel_m) for p, s in zip(parts, sites, strict=True)
            ]

        marks = {}
        for name, part in contest.scored_parts.items():
            scores = contest.box_scores[name]
            kinds = part[scores.true], part[scores.false], labels[scores.missed]
            marks[name] = [Marks(*row) for row in zip(*map(by_site, kinds), strict=True)]
        for number, (site, source) in enumerate(zip(sites, self._inputs, strict=True)):
            own = {name: each[number] for name, each in marks.items()}
            yield MarkedImage(
                site.name, site.grid.width, site.grid.height, partial(_read, source), own
            )

    def __repr__(self) -> str:
        return "\n".join(
            [self.brief().round(3).to_string(index=False, na_rep=""), *self.findings()]
        )

    def _repr_html_(self) -> str:
        lines = "".join(f"<p>{escape(line)}</p>" for line in self.findings())
        return self.brief().round(3).to_html(index=False, na_rep="") + lines


def _key(choice: pd.Series) -> str:
    return COUNT_KEYS[1] if math.isnan(choice[COUNT_KEYS[0]]) else COUNT_KEYS[0]


def _errors(choice: pd.Series) -> str:
    key = _key(choice)
    shown = "{:.1%}".format if key == COUNT_KEYS[0] else "{:.1f} vehicles".format
    held_out = choice[f"held_out_{key}"]
    if math.isnan(held_out):
        return f"a mean error of {shown(choice[key])}, with no other zone to check the choice on."
    return (
        f"a mean error of {shown(choice[key])} per zone, and {shown(held_out)} when each zone is "
        "kept out of the choice."
    )


def _read(source: SceneSource, rect: Rect) -> Image:
    with open_scene(source) as scene:
        return scene.read(scene.grid(), rect).rgb
