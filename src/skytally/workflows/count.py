"""`count`: each zone's vehicles, density and occupancy."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Unpack

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from skytally.errors import DataWarning, ImageryError, InputError
from skytally.evaluation.intervals import Calibration, with_intervals
from skytally.files.output import PathLike
from skytally.files.vehicles import least_counted
from skytally.imagery import Scene
from skytally.imagery.ground import Ground
from skytally.pipeline import Input
from skytally.report.counts import Atlas
from skytally.workflows.calibrated import Calibrated
from skytally.workflows.calibrations import calibrated
from skytally.workflows.counts import Counts
from skytally.workflows.detect import Vehicles
from skytally.workflows.inputs import Scenes, scene_inputs
from skytally.workflows.saved import as_file, zone_digests
from skytally.workflows.scanning import (
    Scanner,
    ScanOptions,
    common_crs,
    load_models,
)
from skytally.zones import Zones, read_zones
from skytally.zones.assignment import check_rule
from skytally.zones.capacity import CapacitySource
from skytally.zones.coverage import FULL
from skytally.zones.figures import Look, Rule, count_table, tally, with_own_columns
from skytally.zones.reading import ZoneSource
from skytally.zones.series import with_series
from skytally.zones.shapes import Shapes, reprojected

_SMALLEST_ZONE_M2 = 2.0


def count(
    scenes: Scenes = None,
    zones: ZoneSource | None = None,
    *,
    assign: str = "centroid",
    ratio: float = 0.5,
    buffer_m: float = 0.0,
    capacity: CapacitySource | None = None,
    zone_field: str | None = None,
    zones_crs: str | None = None,
    layer: str | None = None,
    split: bool = False,
    road_width_m: float | None = None,
    detections: PathLike | Vehicles | gpd.GeoDataFrame | None = None,
    calibration: PathLike | Calibration | Calibrated | None = None,
    **options: Unpack[ScanOptions],
) -> Counts:
    """Count the vehicles in each zone of each scene.

    Args:
        scenes: Paths, folders, globs, URLs, STAC items or open rasterio datasets.
        zones: A vector file or GeoDataFrame, or a list of them. Without any, each scene is a zone.
        assign: `centroid`, `intersects`, or `overlap` by at least `ratio` of the vehicle.
        buffer_m: Widens the zones, for a scene that sits off its outlines.
        capacity: A table with the columns `zone` and `capacity`, or a mapping by zone.
        zone_field: The column that names each zone.
        zones_crs: The zones' CRS, where their file lacks one.
        layer: The zones' layer, where their file has several.
        split: Make each part of a MultiPolygon a zone.
        road_width_m: The width of zones that are lines.
        detections: Saved vehicles to count, in place of running a model.
        calibration: What `calibrate` fitted to this imagery, in place of the model's own.
        options: `model`, `conf`, `gsd_m`, `bands` and the rest of `ScanOptions`.
    """
    check_rule(assign, ratio, buffer_m)
    rule = Rule(assign, ratio, buffer_m)
    if zones is None and (capacity is not None or zone_field or zones_crs or layer or split):
        raise InputError("A setting for zones was given without any. Add --zones FILE.")
    if detections is not None and options.get("model"):
        raise InputError("--detections takes the place of --model. Give one of them.")
    with nullcontext() if detections is None else as_file(detections) as saved:
        if saved is not None:
            options = {
                **options,
                "model": saved,
                "conf": options.get("conf") or least_counted(saved),
            }
        options, calibration = calibrated(options, calibration)
        models = load_models(options)
    lots = searched = None
    if zones is not None:
        in_pixels = options.get("gsd_m") is not None and _is_plain(scene_inputs(scenes, options)[0])
        lots = read_zones(
            zones,
            field=zone_field,
            capacity=capacity,
            crs=zones_crs,
            layer=layer,
            split=split,
            width_m=road_width_m,
            in_pixels=in_pixels,
        )
        searched = gpd.GeoSeries(lots.shapes, crs=lots.crs)
    inputs = scene_inputs(scenes, options, searched)
    digests = (
        None if lots is None else zone_digests(lots.shapes, (assign, float(ratio), float(buffer_m)))
    )
    area = None if lots is None else partial(_area, lots, buffer_m)
    atlas = Atlas()
    scanner = Scanner(
        inputs, models, options, area=area, survey=True, pictures=atlas.spool, zones=digests
    )
    looks, grounds = [], []
    for scan, found in scanner:
        ground = scan.ground
        own = lots or Zones.bare([scan.name], [_outline(ground)], ground.crs)
        rows = tally(own, found, ground, rule, whole_scene=lots is None)
        looks.append(Look(scan.name, scan.date, scan.gsd_m, rows))
        grounds.append(ground)
        if len(rows.zone):
            atlas.add(scan.name, scan.date, ground, scan.pictures, rows.vehicles)
    if lots is None:
        lots, looks = _scenes_as_zones(looks, grounds)
    else:
        _check_placed(lots, looks, grounds)
    looks.sort(key=lambda look: look.date or "")
    table, position = count_table(lots, looks, models.name)
    table = with_series(with_intervals(table, calibration))
    _suggest_mosaic(table)
    table = with_own_columns(table, lots.columns.iloc[position])
    parts, names = [look.tally.vehicles for look in looks], [look.scene for look in looks]
    return Counts(
        table, Vehicles.joined(parts, names, scanner.failures, digests), lots, position, rule, atlas
    )


def _suggest_mosaic(table: pd.DataFrame) -> None:
    views = table.groupby(["zone", "date"])["coverage"]
    cut = (views.max() < FULL) & (views.sum() >= FULL)
    if cut.any():
        warnings.warn(
            f"Zones that lie across tiles of one date: {cut.sum():,}, such as {cut.idxmax()[0]!r}. "
            "Each has a partial row per tile; --mosaic counts them whole.",
            DataWarning,
            stacklevel=3,
        )


def _is_plain(source: Input) -> bool:
    try:
        with source.open() as scene:
            return scene.crs is None
    except ImageryError:
        return True


def _area(zones: Zones, buffer_m: float, scene: Scene) -> Shapes:
    _, shapes = zones.over(scene.footprint, scene.crs)
    if not buffer_m:
        return shapes
    least_unit_m = np.linalg.norm(scene.to_metres, -2)
    return shapely.buffer(shapes, buffer_m / least_unit_m)


def _outline(ground: Ground) -> shapely.Geometry:
    """The footprint, with points enough to stay true in another CRS."""
    return shapely.segmentize(ground.footprint, ground.footprint.length / 16)


def _scenes_as_zones(looks: Sequence[Look], grounds: Sequence[Ground]) -> tuple[Zones, list[Look]]:
    crs = common_crs(ground.crs for ground in grounds)
    shapes = np.array([_outline(ground) for ground in grounds])
    for row, ground in enumerate(grounds):
        if crs and ground.crs:
            shapes[row : row + 1] = reprojected(shapes[row : row + 1], ground.crs, crs)
    zones = Zones.bare([look.scene for look in looks], shapes, crs)
    renumbered = (look.tally._replace(zone=look.tally.zone + row) for row, look in enumerate(looks))
    return zones, [look._replace(tally=rows) for look, rows in zip(looks, renumbered, strict=True)]


def _check_placed(zones: Zones, looks: Sequence[Look], grounds: Sequence[Ground]) -> None:
    """Zones that miss every scene are a mistake, not a count of zero."""
    ground = grounds[0]
    if zones.crs is None or ground.crs is None:
        if not any((look.tally.area_m2 > _SMALLEST_ZONE_M2).any() for look in looks):
            raise InputError(
                f"{looks[0].scene} is not on the map, and no zone fits it. Draw the zones in its "
                "pixels, with y down, or georeference it."
            )
        return
    if any(len(zones.over(each.footprint, each.crs)[0]) for each in grounds):
        return
    scene = reprojected(np.array([ground.footprint.centroid]), ground.crs, zones.crs)[0]
    zone = zones.shapes[0].centroid
    raise InputError(
        f"No zone touches any scene: {looks[0].scene} is at ({scene.x:.7g}, {scene.y:.7g}) and "
        f"zone {zones.names[0]} at ({zone.x:.7g}, {zone.y:.7g}). Check the zones' CRS, and that x "
        "and y are not swapped."
    )
