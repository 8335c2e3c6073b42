"""Count vehicles per car park in satellite and aerial imagery.

Each name is imported when it is first used, so that `import skytally` costs nothing.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from skytally.api.calibrate import calibrate as calibrate
    from skytally.api.compare import compare as compare
    from skytally.api.count import Counts as Counts
    from skytally.api.count import count as count
    from skytally.api.dataset_audit import audit_labels as audit_labels
    from skytally.api.dataset_audit import draw_audit_sample as draw_audit_sample
    from skytally.api.dataset_embed import embed_datasets as embed_datasets
    from skytally.api.dataset_files import build_cdsi as build_cdsi
    from skytally.api.dataset_files import convert_dataset as convert_dataset
    from skytally.api.dataset_files import make_tiles as make_tiles
    from skytally.api.dataset_sample import sample_chips as sample_chips
    from skytally.api.dataset_stats import dataset_stats as dataset_stats
    from skytally.api.demo import demo as demo
    from skytally.api.detect import detect as detect
    from skytally.api.evaluate_boxes import evaluate_boxes as evaluate_boxes
    from skytally.api.evaluate_counts import evaluate_counts as evaluate_counts
    from skytally.api.fuse import fuse as fuse
    from skytally.api.pansharpen import pansharpen as pansharpen
    from skytally.api.study import study as study
    from skytally.api.train import train as train
    from skytally.boxes import Detections as Detections
    from skytally.datasets import Dataset as Dataset
    from skytally.datasets import read_dataset as read_dataset
    from skytally.detectors import Detector as Detector
    from skytally.detectors import DetectorSpec as DetectorSpec
    from skytally.detectors.load import load_detector as load_detector
    from skytally.errors import SkytallyError as SkytallyError
    from skytally.evaluation.calibration import Calibration as Calibration
    from skytally.imagery import open_scene as open_scene
    from skytally.imagery.stac_api import search_stac as search_stac
    from skytally.options import ScanOptions as ScanOptions
    from skytally.results.vehicles import Vehicles as Vehicles
    from skytally.zones import read_zones as read_zones

__version__ = "0.2.0"

_HOMES = {
    "Calibration": "evaluation.calibration",
    "Counts": "api.count",
    "Dataset": "datasets",
    "Detections": "boxes",
    "Detector": "detectors",
    "DetectorSpec": "detectors",
    "ScanOptions": "options",
    "SkytallyError": "errors",
    "Vehicles": "results.vehicles",
    "audit_labels": "api.dataset_audit",
    "build_cdsi": "api.dataset_files",
    "calibrate": "api.calibrate",
    "compare": "api.compare",
    "convert_dataset": "api.dataset_files",
    "count": "api.count",
    "dataset_stats": "api.dataset_stats",
    "demo": "api.demo",
    "detect": "api.detect",
    "draw_audit_sample": "api.dataset_audit",
    "embed_datasets": "api.dataset_embed",
    "evaluate_boxes": "api.evaluate_boxes",
    "evaluate_counts": "api.evaluate_counts",
    "fuse": "api.fuse",
    "load_detector": "detectors.load",
    "make_tiles": "api.dataset_files",
    "open_scene": "imagery",
    "pansharpen": "api.pansharpen",
    "read_dataset": "datasets",
    "read_zones": "zones",
    "sample_chips": "api.dataset_sample",
    "search_stac": "imagery.stac_api",
    "study": "api.study",
    "train": "api.train",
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
