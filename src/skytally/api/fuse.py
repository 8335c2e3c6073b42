"""Fuse the saved vehicles of several models."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from skytally.boxes import Detections
from skytally.boxes.detections import add_ground_sizes
from skytally.boxes.fusion import check_fusion, fuse_detections
from skytally.boxes.overlap import PICTURE_COLUMNS
from skytally.errors import InputError
from skytally.files.output import check_free, driver_for, input_paths
from skytally.options import PathLike
from skytally.results.record import combine_records
from skytally.results.vehicles import Vehicles, load_vehicles

if TYPE_CHECKING:
    import geopandas as gpd

    Found: TypeAlias = PathLike | Vehicles | Detections | gpd.GeoDataFrame


def fuse(
    sources: Sequence[Found],
    output: PathLike | None = None,
    *,
    method: str = "nms",
    iou: float = 0.5,
    votes: int | None = None,
    by_class: bool = False,
    sigma: float | None = None,
    min_score: float | None = None,
    overwrite: bool = False,
) -> Vehicles:
    """One set of vehicles from those of several models, in the first one's CRS.

    Args:
        sources: For each model, a vector file, what `detect` gave, a GeoDataFrame or `Detections`.
        output: A file to write too, in the format that its extension names.
        method: `nms`, `soft-nms`, `wbf` or `vote`. `fuse_detections` explains these and the
            other settings.
    """
    if not isinstance(sources, Sequence) or isinstance(sources, str):
        sources = [sources]
    if not sources:
        raise InputError("There is nothing to fuse. Give a file of vehicles for each model.")
    check_fusion(len(sources), method, iou, votes)
    if output is not None:
        driver_for(output)
        check_free([output], overwrite, sources)
    given = [_read(source, number) for number, source in enumerate(sources, 1)]
    record = combine_records([each.record for each in given if each.record])
    parts = [each.detections for each in given]
    _check_pictures(parts)
    fused = fuse_detections(
        parts, method, iou, votes, by_class=by_class, sigma=sigma, min_score=min_score
    )
    vehicles = Vehicles(add_ground_sizes(fused), record, inputs=input_paths(sources))
    if output is not None:
        vehicles.save(output, overwrite=overwrite)
    return vehicles


def _read(source: Found, number: int) -> Vehicles:
    vehicles = load_vehicles(source)
    name = source if isinstance(source, str | os.PathLike) else f"Input {number}"
    if len(vehicles) and not vehicles.detections.area.any():
        raise InputError(f"{name} holds points, which cannot overlap. Fuse boxes or outlines.")
    return vehicles


def _check_pictures(parts: Sequence[Detections]) -> None:
    """Two names for one picture would leave every vehicle in it counted twice."""
    for column in PICTURE_COLUMNS:
        named = [part for part in parts if column in part.columns and len(part)]
        names = [set(part.columns[column].tolist()) for part in named]
        for index, (part, own) in enumerate(zip(named, names, strict=True)):
            others = named[:index] + named[index + 1 :]
            shared = any(own & other for other in names[:index] + names[index + 1 :])
            if not shared and (other := next((o for o in others if _meet(part, o)), None)):
                a, b = part.columns[column][0], other.columns[column][0]
                raise InputError(
                    f"The inputs cover the same ground but share no {column}: one has {a!r}, "
                    f"another {b!r}. If these are one picture, give it one name in both."
                )


def _meet(first: Detections, second: Detections) -> bool:
    a, b = first.corners, second.to_crs(first.crs).corners
    return bool(np.all((a.min((0, 1)) <= b.max((0, 1))) & (b.min((0, 1)) <= a.max((0, 1)))))
