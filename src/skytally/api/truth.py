"""Reading the labels to score against, from a dataset or a vector file."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from skytally.boxes import Detections
from skytally.datasets import Dataset, read_dataset
from skytally.datasets.read import open_source
from skytally.datasets.recognise import recognise_format
from skytally.errors import InputError
from skytally.options import PathLike

if TYPE_CHECKING:
    import geopandas as gpd

    from skytally.evaluation.ground_truth import VectorLabels
    from skytally.zones.read import ZoneSource

    Truth: TypeAlias = PathLike | Dataset | Detections | gpd.GeoDataFrame

_DATASET_SUFFIXES = {".json", ".geojson", ".yaml", ".yml", ".txt", ".xml"}


def read_truth(
    source: Truth,
    within: ZoneSource | None = None,
    *,
    images: PathLike | None = None,
    image_size: tuple[int, int] | None = None,
    gsd_m: float | None = None,
) -> Dataset | VectorLabels:
    """COCO, YOLO and the like, or vector labels that are complete `within` some polygons."""
    if isinstance(source, str | os.PathLike) and _is_dataset(Path(source)):
        source = read_dataset(
            source, images=images, image_size=image_size, gsd_m=gsd_m, clean=False
        )
    if not isinstance(source, Dataset):
        return _vector_labels(source, within)
    if within is not None:
        raise InputError("--within is for vector labels. A dataset's images are scored whole.")
    return source


def _is_dataset(path: Path) -> bool:
    doubtful = path.suffix.lower() in _DATASET_SUFFIXES
    return path.is_dir() or (doubtful and recognise_format(open_source(path)) != "gis")


def _vector_labels(
    source: PathLike | Detections | gpd.GeoDataFrame, within: ZoneSource | None
) -> VectorLabels:
    from skytally.evaluation.ground_truth import VectorLabels
    from skytally.zones.read import read_zones
    from skytally.zones.zones import reproject_shapes

    source = getattr(source, "detections", source)  # what `detect` gave
    labels = VectorLabels(source) if isinstance(source, Detections) else _drawn_in_a_gis(source)
    if within is None:
        return labels
    crs = labels.boxes.crs
    area = read_zones(within, in_pixels=crs is None)
    shapes = reproject_shapes(area.shapes, area.crs, crs) if crs and area.crs else area.shapes
    return replace(labels, areas=np.append(labels.areas, shapes))


def _drawn_in_a_gis(source: PathLike | gpd.GeoDataFrame) -> VectorLabels:
    """As in a dataset, features of the classes `area` and `ignore` are ground, not vehicles."""
    from skytally.datasets.formats.gis import AREA_CLASSES, MASK_CLASSES, TRUE_WORDS
    from skytally.evaluation.ground_truth import VectorLabels
    from skytally.files.tables import column_key
    from skytally.files.vectors import ensure_crs, read_vector
    from skytally.files.vehicles import from_geodataframe

    if isinstance(source, str | os.PathLike):
        frame, name = read_vector(source), str(source)
    else:
        frame, name = source, "The labels"
    if frame.crs is not None and frame.crs.is_geographic:
        frame = ensure_crs(frame, name)
    frame = frame[~(frame.geometry.isna() | frame.geometry.is_empty)].explode(ignore_index=True)
    boxes, shapes = from_geodataframe(frame, name), frame.geometry.force_2d().to_numpy()
    for flag in boxes.columns.keys() & {"ignore", "point_only"}:
        typed = np.char.lower(boxes.columns[flag].astype(str))
        boxes = boxes.with_columns(**{flag: np.isin(typed, TRUE_WORDS)})
    kinds = np.array([column_key(kind) for kind in boxes.classes])
    is_area, is_mask = np.isin(kinds, AREA_CLASSES), np.isin(kinds, MASK_CLASSES)
    vehicles = boxes.with_classes(np.array(boxes.classes)[~(is_area | is_mask)].tolist())
    return VectorLabels(vehicles, shapes[is_area[boxes.class_id]], shapes[is_mask[boxes.class_id]])
