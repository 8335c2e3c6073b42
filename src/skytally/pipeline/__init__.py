"""From scenes to detections. This is the only place that schedules work."""

from skytally.pipeline.results import Failure, Scan
from skytally.pipeline.scene_run import Plan
from skytally.pipeline.schedule import Input, detect_scenes, scan_scenes

__all__ = ["Failure", "Input", "Plan", "Scan", "detect_scenes", "scan_scenes"]
