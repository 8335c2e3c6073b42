"""Fuse the saved vehicles of several models."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, TypeAlias

from skytally.boxes import Detections
from skytally.boxes.detections import add_ground_sizes
from skytally.boxes.fusion import check_fusion, check_image_names, fuse_detections
from skytally.errors import InputError
from skytally.files.output import check_free, driver_for, input_paths
from skytally.options import FuseOptions, PathLike, check_keywords, document_options
from skytally.results.record import combine_records
from skytally.results.vehicles import Vehicles, load_vehicles

if TYPE_CHECKING:
    import geopandas as gpd

    Found: TypeAlias = PathLike | Vehicles | Detections | gpd.GeoDataFrame


@document_options(FuseOptions)
def fuse(
    sources: Sequence[Found],
    output: PathLike | None = None,
    *,
    overwrite: bool = False,
    **options: Any,
) -> Vehicles:
    """Make one set of vehicles from those of several models, in the first one's CRS.

    >>> len(skytally.fuse(["demo/synthetic_truth.gpkg", "demo/vehicles.gpkg"], method="vote"))
    192

    Args:
        sources: For each model, a vector file, what `detect` gave, a GeoDataFrame or `Detections`.
        output: A file to write too, in the format that its extension names.
    """
    check_keywords(options, FuseOptions)
    how = FuseOptions.pick(options)
    if not isinstance(sources, Sequence) or isinstance(sources, str):
        sources = [sources]
    if not sources:
        raise InputError("There is nothing to fuse. Give a file of vehicles for each model.")
    check_fusion(len(sources), how.method, how.iou, how.votes, how.sigma, how.min_score)
    if output is not None:
        driver_for(output)
        check_free([output], overwrite, sources)
    given = [_read(source, number) for number, source in enumerate(sources, 1)]
    record = combine_records([each.record for each in given if each.record])
    parts = [each.detections for each in given]
    check_image_names(parts)
    fused = fuse_detections(parts, **asdict(how))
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
