# The public names. `__init__.py` reads this list, and imports each when it is first used.

from .api.calibrate import calibrate as calibrate
from .api.compare import compare as compare
from .api.count import Counts as Counts
from .api.count import count as count
from .api.dataset_audit import audit_labels as audit_labels
from .api.dataset_audit import draw_audit_sample as draw_audit_sample
from .api.dataset_files import build_cdsi as build_cdsi
from .api.dataset_files import convert_dataset as convert_dataset
from .api.dataset_files import make_tiles as make_tiles
from .api.dataset_files import sample_chips as sample_chips
from .api.dataset_stats import dataset_stats as dataset_stats
from .api.dataset_stats import embed_datasets as embed_datasets
from .api.demo import demo as demo
from .api.detect import detect as detect
from .api.evaluate_boxes import evaluate_boxes as evaluate_boxes
from .api.evaluate_counts import evaluate_counts as evaluate_counts
from .api.fuse import fuse as fuse
from .api.pansharpen import pansharpen as pansharpen
from .api.study import study as study
from .api.train import train as train
from .boxes import Detections as Detections
from .datasets import Dataset as Dataset
from .datasets import read_dataset as read_dataset
from .detectors import Detector as Detector
from .detectors import DetectorSpec as DetectorSpec
from .detectors.load import load_detector as load_detector
from .errors import SkytallyError as SkytallyError
from .evaluation.calibration import Calibration as Calibration
from .imagery import open_scene as open_scene
from .imagery.stac_api import search_stac as search_stac
from .options import ScanOptions as ScanOptions
from .results.vehicles import Vehicles as Vehicles
from .zones.read import read_zones as read_zones

__version__: str
