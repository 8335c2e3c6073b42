"""Count vehicles per car park in satellite and aerial imagery.

Each name is imported when it is first used, so that `import skytally` costs nothing.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from skytally.boxes import Detections as Detections
    from skytally.datasets import Dataset as Dataset
    from skytally.datasets import read_dataset as read_dataset
    from skytally.detectors import Detector as Detector
    from skytally.detectors import DetectorSpec as DetectorSpec
    from skytally.detectors.load import load_detector as load_detector
    from skytally.errors import SkytallyError as SkytallyError
    from skytally.evaluation.intervals import Calibration as Calibration
    from skytally.imagery import open_scene as open_scene
    from skytally.imagery.stac_api import search_stac as search_stac
    from skytally.workflows.calibrate import calibrate as calibrate
    from skytally.workflows.compare import compare as compare
    from skytally.workflows.count import count as count
    from skytally.workflows.counts import Counts as Counts
    from skytally.workflows.dataset_audit import audit_labels as audit_labels
    from skytally.workflows.dataset_audit import draw_audit_sample as draw_audit_sample
    from skytally.workflows.dataset_embed import embed_datasets as embed_datasets
    from skytally.workflows.dataset_files import build_cdsi as build_cdsi
    from skytally.workflows.dataset_files import convert_dataset as convert_dataset
    from skytally.workflows.dataset_files import make_tiles as make_tiles
    from skytally.workflows.dataset_sample import sample_chips as sample_chips
    from skytally.workflows.dataset_stats import dataset_stats as dataset_stats
    from skytally.workflows.demo import demo as demo
    from skytally.workflows.detect import Vehicles as Vehicles
    from skytally.workflows.detect import detect as detect
    from skytally.workflows.evaluate_boxes import evaluate_boxes as evaluate_boxes
    from skytally.workflows.evaluate_counts import evaluate_counts as evaluate_counts
    from skytally.workflows.fuse import fuse as fuse
    from skytally.workflows.pansharpen import pansharpen as pansharpen
    from skytally.workflows.scanning import ScanOptions as ScanOptions
    from skytally.workflows.study import study as study
    from skytally.workflows.train import train as train
    from skytally.zones import read_zones as read_zones

__version__ = "0.2.0"

_HOMES = {
    "Calibration": "evaluation.intervals",
    "Counts": "workflows.counts",
    "Dataset": "datasets",
    "Detections": "boxes",
    "Detector": "detectors",
    "DetectorSpec": "detectors",
    "ScanOptions": "workflows.scanning",
    "SkytallyError": "errors",
    "Vehicles": "workflows.detect",
    "audit_labels": "workflows.dataset_audit",
    "build_cdsi": "workflows.dataset_files",
    "calibrate": "workflows.calibrate",
    "compare": "workflows.compare",
    "convert_dataset": "workflows.dataset_files",
    "count": "workflows.count",
    "dataset_stats": "workflows.dataset_stats",
    "demo": "workflows.demo",
    "detect": "workflows.detect",
    "draw_audit_sample": "workflows.dataset_audit",
    "embed_datasets": "workflows.dataset_embed",
    "evaluate_boxes": "workflows.evaluate_boxes",
    "evaluate_counts": "workflows.evaluate_counts",
    "fuse": "workflows.fuse",
    "load_detector": "detectors.load",
    "make_tiles": "workflows.dataset_files",
    "open_scene": "imagery",
    "pansharpen": "workflows.pansharpen",
    "read_dataset": "datasets",
    "read_zones": "zones",
    "sample_chips": "workflows.dataset_sample",
    "search_stac": "imagery.stac_api",
    "study": "workflows.study",
    "train": "workflows.train",
}
__all__ = list(_HOMES)


def _load(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'skytally' has no attribute {name!r}")
    return getattr(importlib.import_module(f"skytally.{_HOMES[name]}"), name)


if not TYPE_CHECKING:  # else a type checker would accept any name
    __getattr__ = _load


def __dir__() -> list[str]:
    return __all__
