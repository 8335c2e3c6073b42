"""Labelled scenes and zones, against which any model's vehicles are scored."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import shapely

from skytally.boxes import Detections
from skytally.boxes.detections import Floats
from skytally.datasets import Dataset, ImageInfo
from skytally.datasets.labels import BOX_COLUMNS, as_horizontal
from skytally.datasets.rings import contains_points
from skytally.errors import InputError
from skytally.evaluation.box_metrics import BoxScores
from skytally.evaluation.frames import Match
from skytally.evaluation.ground_truth import VectorLabels, labelled_pixels
from skytally.evaluation.placing import group_by_image
from skytally.files.image_names import match_image_names
from skytally.files.tables import column_key, parse_numbers
from skytally.imagery.grid import Grid
from skytally.options import ZoneOptions
from skytally.results.scene import SceneResult, SeenGround
from skytally.zones.assignment import assign_vehicles
from skytally.zones.references import NONE_FITS, own_view
from skytally.zones.table import FULL_COVERAGE, count_scene
from skytally.zones.zones import Shapes, Zones

PerScene = Sequence[Detections]
"""Boxes for each scene, in its own CRS."""


@dataclass(frozen=True)
class Site:
    """A scene, with geometry in its own CRS.

    Attributes:
        labelled: The ground that it shows and for which `labels` are complete.
        states_boxes: Whether `labels` have a dataset's `BOX_COLUMNS`.
    """

    name: str
    grid: Grid
    ground: SeenGround
    result: SceneResult
    labels: Detections | None = None
    labelled: shapely.Geometry | None = None
    states_boxes: bool = False
    date: str | None = None

    @cached_property
    def shown(self) -> shapely.Geometry:
        unseen = shapely.union_all([*self.ground.nodata, *self.ground.masked])
        return self.ground.footprint.difference(unseen)

    @property
    def pixel_m(self) -> Floats:
        """A pixel's width and height."""
        steps = np.array(self.grid.transform.column_vectors[:2]) @ self.ground.to_metres
        return np.hypot(*steps.T)

    @property
    def vehicles(self) -> Detections:
        """The labels that a count could include."""
        assert self.labels is not None
        crowd = np.asarray(self.labels.columns.get("ignore", False), bool)
        return self.labels[contains_points(self.shown, self.labels.centres) & ~crowd]

    def scored_part(self, boxes: Detections, stated: bool = False) -> Detections:
        """The boxes on labelled ground, in metres along the scene's rows and columns."""
        boxes = boxes[contains_points(self.labelled, boxes.centres)]
        kept = {key: boxes.columns[key] for key in ("ignore", "point_only") if key in boxes.columns}
        corners = self.grid.to_pixels(boxes.corners) * self.pixel_m
        if stated:  # a dataset's horizontal boxes, which are still in its pixels
            sides_m = zip(BOX_COLUMNS, np.tile(self.pixel_m, 2), strict=True)
            kept |= {key: boxes.columns[key] * side_m for key, side_m in sides_m}
        return replace(boxes, corners=corners, crs=None, columns=kept).with_columns(image=self.name)


def with_labels(sites: Sequence[Site], truth: Dataset | VectorLabels) -> list[Site]:
    if isinstance(truth, Dataset):
        known = [image.name for image in truth.images]
        positions = match_image_names([site.name for site in sites], known, "the scenes")
        return [_with_image(site, truth, n) for site, n in zip(sites, positions, strict=True)]
    if len(truth.boxes) and (truth.boxes.crs is None) != (sites[0].grid.crs is None):
        raise InputError(
            f"Either the labels or {sites[0].name} are not on the map. Give both alike."
        )
    grids = [(site.name, site.grid) for site in sites]
    images = [
        ImageInfo(n, g.width, g.height, crs=g.crs, transform=g.transform[:6]) for n, g in grids
    ]
    result = []
    for site, (rows, _) in zip(sites, group_by_image(truth.boxes, images), strict=True):
        crs = site.grid.crs
        labels = truth.boxes[rows].to_crs(crs) if len(rows) else Detections.empty(crs=crs)
        result.append(replace(site, labels=labels, labelled=truth.labelled_part(site.shown, crs)))
    if len(truth.boxes) and not any(len(site.labels or ()) for site in result):
        raise InputError(
            "No label lies on any scene. Check that they are of one place, and the CRS."
        )
    return result


def _with_image(site: Site, truth: Dataset, position: int | None) -> Site:
    if position is None:
        raise InputError(f"{truth.name} does not list the scene {site.name}. Leave that scene out.")
    grid, image = site.grid, truth.images[position]
    if image.width and (image.width, image.height) != (grid.width, grid.height):
        raise InputError(
            f"{site.name} is {grid.width} × {grid.height} px, but its labels are for "
            f"{image.width} × {image.height}. Use the image that was labelled."
        )
    outline = labelled_pixels(replace(image, width=grid.width, height=grid.height))
    labelled = shapely.transform(outline, grid.to_map).intersection(site.shown)
    labels = truth.labels_of(image).transformed(grid.transform[:6], grid.crs)
    return replace(site, labels=labels, labelled=labelled, states_boxes=True)


class Bench:
    """Scenes with labels, zones with references, or both. Without zones, each scene is one.

    A zone's reference is its own `reference` column, where that can be for just one scene's
    view of it. Otherwise it is the labels, counted by the same rule as the model's vehicles.

    Attributes:
        zones: A row for each scene and zone that can be scored.
        unscored: The others, with the `reason`.
    """

    def __init__(self, sites: Sequence[Site], zones: Zones | None, ratio: float = 0.5) -> None:
        self.sites, self._ratio = sites, ratio
        self.has_labels = sites[0].labels is not None
        views = [_whole(site) if zones is None else _views(site, zones) for site in sites]
        table = pd.concat(views, ignore_index=True)
        if zones is not None:
            if table.empty:
                raise InputError("No zone touches any scene. Check the zones' CRS.")
            zone_file = zones.columns.iloc[table["position"]].set_axis(table.index)
            own = own_view(zone_file, table["scene"], table["date"])
            if not (own.any() or self.has_labels):
                raise InputError(NONE_FITS)
            table["stated"] = table["stated"].where(own)
            unseen = pd.DataFrame({"zone": sorted(set(zones.names) - set(table["zone"]))})
            table = pd.concat([table, unseen.assign(status="not_imaged")], ignore_index=True)
        countable = table["status"].isin(["ok", "partial"])
        claimed = table["zone"].where(countable & table["stated"].notna())
        repeated = claimed.notna() & claimed.duplicated(keep=False)
        by_labels = table["labelled"] >= FULL_COVERAGE
        table.loc[repeated | (by_labels & (table["status"] == "partial")), "stated"] = np.nan
        table["reason"] = np.select(
            [~countable, table["stated"].notna() | by_labels, repeated],
            [table["status"].str.replace("_", " "), "", "in several scenes, with no labels"],
            "no reference, and not labelled",
        )
        scored = table[table["reason"] == ""].reset_index(drop=True)
        self.unscored = table.loc[table["reason"] != "", ["scene", "zone", "reason"]]
        if scored.empty:
            zone, reason = self.unscored.iloc[0][["zone", "reason"]]
            raise InputError(
                f"No zone can be scored ({zone}: {reason}). Give the zones a `reference` column, "
                "or labels with --truth."
            )
        self.zones = scored[["scene", "zone", "area_m2", "capacity"]]
        self._stated = scored["stated"].to_numpy(float)
        rows = scored.groupby("scene").indices
        self._shapes: list[Shapes] = [
            scored["shape"].to_numpy()[rows.get(site.name, [])] for site in sites
        ]

    @property
    def stated_references(self) -> int:
        """How many of `zones` have their reference from the zone file."""
        return int((~np.isnan(self._stated)).sum())

    def reference(self, rule: str) -> Floats:
        if self.stated_references == len(self._stated):
            return self._stated
        labels = [site.vehicles for site in self.sites]
        return np.where(np.isnan(self._stated), self.counts(labels, rule, [0])[0], self._stated)

    def counts(self, found: PerScene, rule: str, confs: Sequence[float]) -> Floats:
        """(confs, zones) vehicles with at least each score."""
        parts = []
        for shapes, boxes in zip(self._shapes, found, strict=True):
            boxes = boxes[boxes.score >= min(confs)]
            vehicle, zone = assign_vehicles(boxes, shapes, rule, ratio=self._ratio)
            score = boxes.score[vehicle]
            parts.append(
                [np.bincount(zone[score >= conf], minlength=len(shapes)) for conf in confs]
            )
        return np.hstack(parts).astype(float)

    @cached_property
    def labels(self) -> Detections:
        labelled = [(site, site.labels) for site in self.sites if site.labels is not None]
        return Detections.concat([s.scored_part(boxes, s.states_boxes) for s, boxes in labelled])

    def scored_part(self, found: PerScene) -> Detections:
        parts = zip(self.sites, found, strict=True)
        return Detections.concat([site.scored_part(boxes) for site, boxes in parts])

    def box_scores(self, scored_part: Detections, match: Match, conf: float = 0.0) -> BoxScores:
        """As one class, since models name their classes differently and a count has none."""
        stated = match == "horizontal" and self.sites[0].states_boxes
        labels = as_horizontal(self.labels) if stated else self.labels
        return BoxScores(
            labels, scored_part, match=match, conf=conf, one_class=True, in_metres=True
        )


def _whole(site: Site) -> pd.DataFrame:
    shape = site.shown if site.labelled is None else site.labelled
    row = {"scene": site.name, "zone": site.name, "shape": shape, "status": "ok"}
    row["area_m2"] = shape.area * abs(np.linalg.det(site.ground.to_metres))
    return pd.DataFrame(
        [{**row, "capacity": np.nan, "stated": np.nan, "labelled": float(shape.area > 0)}]
    )


def _views(site: Site, zones: Zones) -> pd.DataFrame:
    """The zones that a scene images."""
    seen = count_scene(zones, site.result, ZoneOptions())
    shapes = seen.shapes
    labelled = np.zeros(len(shapes))
    if site.labelled is not None:
        parts = (shapely.intersection(shapes, ground) for ground in (site.labelled, site.shown))
        done, shown = map(shapely.area, parts)
        labelled = done / np.where(shown > 0, shown, np.inf)
    column = next((name for name in zones.columns if column_key(name) == "reference"), None)
    stated = np.full(len(zones), np.nan)
    if column is not None:
        stated = parse_numbers(zones.columns[column], whole=True).to_numpy()
    return pd.DataFrame(
        {
            "scene": site.name,
            "date": site.date,
            "zone": zones.names[seen.zone],
            "position": seen.zone,
            "shape": shapes,
            "status": seen.status,
            "area_m2": (seen.area_m2 * seen.coverage).round(2),
            "capacity": np.where(seen.coverage >= FULL_COVERAGE, zones.capacity[seen.zone], np.nan),
            "stated": np.where(stated >= 0, stated, np.nan)[seen.zone],
            "labelled": labelled,
        }
    )
