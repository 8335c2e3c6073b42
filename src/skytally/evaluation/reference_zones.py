"""The zones of each scene whose true count is known, against which any model is scored."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import shapely

from skytally.boxes import Detections
from skytally.boxes.detections import Floats
from skytally.evaluation.ground_truth import GroundTruth
from skytally.evaluation.labelled_ground import outline_shown
from skytally.files.tables import column_key
from skytally.options import ZoneOptions
from skytally.results.scene import SceneResult, Shapes
from skytally.zones.assignment import assign_vehicles
from skytally.zones.references import (
    NO_REFERENCE,
    explain_unusable,
    read_zone_references,
    split_unscored,
)
from skytally.zones.table import FULL_COVERAGE, append_zone_columns, build_table, count_scenes
from skytally.zones.zones import Zones

PerScene = Sequence[Detections]
"""Boxes for each scene, in its own CRS."""


@dataclass(frozen=True)
class ReferenceZones:
    """Make it with `find_reference_zones`.

    Attributes:
        table: A row for each scene and zone that can be scored. `area_m2` is the area seen, and
            `reference` is NaN where the labels are counted instead.
        unscored: The other rows, with the `reason`.
        shapes: For each scene, the outlines of its rows.
        labels: For each scene; empty without labels.
        ratio: As in `ZoneOptions`.
    """

    table: pd.DataFrame
    unscored: pd.DataFrame
    shapes: Sequence[Shapes]
    labels: PerScene
    ratio: float

    def reference(self, rule: str) -> Floats:
        """The zone file's references, or else the labels, counted as the model's vehicles are."""
        stated = self.table["reference"].to_numpy(float)
        if not np.isnan(stated).any():
            return stated
        return np.where(np.isnan(stated), self.count(self.labels, rule)[0], stated)

    def count(self, found: PerScene, rule: str, confs: Sequence[float] = (0,)) -> Floats:
        return count_in_shapes(found, self.shapes, confs, rule, self.ratio)


def count_in_shapes(
    found: PerScene,
    shapes: Sequence[Shapes],
    confs: Sequence[float] = (0,),
    rule: str = ZoneOptions.assign,
    ratio: float = ZoneOptions.ratio,
) -> Floats:
    """(confs, shapes of all the scenes) vehicles with at least each score."""
    parts = []
    for outlines, boxes in zip(shapes, found, strict=True):
        boxes = boxes[boxes.score >= min(confs)]
        vehicle, zone = assign_vehicles(boxes, outlines, rule, ratio=ratio)
        score = boxes.score[vehicle]
        parts.append([np.bincount(zone[score >= conf], minlength=len(outlines)) for conf in confs])
    return np.hstack(parts).astype(float)


def find_reference_zones(
    scenes: Sequence[SceneResult],
    zones: Zones | None,
    truth: GroundTruth | None = None,
    ratio: float = ZoneOptions.ratio,
) -> ReferenceZones:
    """Without `zones`, the labelled ground of each scene is one. `truth` is laid on the scenes."""
    labelled = outline_scored(truth) if truth else []
    if zones is None:
        table = pd.DataFrame({"scene": [scene.name for scene in scenes], "shape": labelled})
        area_m2 = shapely.area(labelled) * [scene.ground.unit_m2 for scene in scenes]
        table = table.assign(
            zone=table["scene"], area_m2=area_m2, capacity=np.nan, reference=np.nan
        )
        reason = pd.Series(np.where(area_m2 > 0, "", "not labelled"))
    else:
        table, reason = _tabulate_zones(scenes, zones, labelled)
    table, unscored = split_unscored(table, reason)
    rows, shapes = table.groupby("scene").indices, table["shape"].to_numpy()
    return ReferenceZones(
        table.drop(columns="shape").reset_index(drop=True),
        unscored[["scene", "zone", "reason"]],
        [shapes[rows.get(scene.name, [])] for scene in scenes],
        list(map(truth.labels_on_map, truth.images)) if truth else (),
        ratio,
    )


def outline_scored(truth: GroundTruth) -> list[shapely.Geometry]:
    """The ground of each scene that is seen and labelled, in its CRS."""
    return [shapely.transform(truth.scored_pixels[i.name], i.on_map) for i in truth.images]


def _tabulate_zones(
    scenes: Sequence[SceneResult], zones: Zones, labelled: Sequence[shapely.Geometry]
) -> tuple[pd.DataFrame, pd.Series]:
    """`count`'s table with references and outlines, and why each row cannot be scored."""
    by_name = {each.result.name: each for each in count_scenes(zones, scenes, ZoneOptions())[1]}
    counts = [by_name[scene.name] for scene in scenes]
    table, position = build_table(zones, counts)
    table = append_zone_columns(table, zones.columns.iloc[position]).rename(columns=column_key)
    table["reference"] = read_zone_references(zones).to_numpy()[position]
    reason = explain_unusable(table.assign(model=""), [scene.record for scene in scenes])
    table["reference"] = table["reference"].where(reason == "")
    is_labelled = []
    for each, ground in zip(counts, labelled, strict=False):
        both, shown = (shapely.area(each.shapes & g) for g in (ground, outline_shown(each.result)))
        is_labelled += list((both >= FULL_COVERAGE * shown) & (shown > 0))
    reason = reason.replace(NO_REFERENCE, f"{NO_REFERENCE}, and not labelled")
    reason[np.flatnonzero(is_labelled)] = ""
    reason = reason.mask(table["count"].isna(), table["status"].str.replace("_", " "))
    table = table[["scene", "date", "zone", "reference", "gsd_m"]].assign(
        area_m2=(table["area_m2"] * table["coverage"]).round(2),
        capacity=table["capacity"].astype(float).where(table["coverage"] >= FULL_COVERAGE),
        shape=pd.Series(np.concatenate([each.shapes for each in counts])),
    )
    return table, reason
