"""What release 0.2.0 stored when it trained on `plain_dataset`. The digests must never change."""

import json
import os
from pathlib import Path

import cv2
import numpy as np

from skytally.boxes import Detections
from skytally.datasets import Dataset, ImageInfo, write_dataset

OUTSIDE_JOB = json.loads(r"""{
"gsd_m": 0.3, "tile_px": 128, "overlap": 0.2, "keep_empty": 0.2, "epochs": 3, "patience": 30,
"minutes": null, "clock": "wall", "batch": 16, "optimizer": "SGD", "lr": 0.01, "lr_drops": [],
"weight_decay": 0.0005, "mosaic": 1, "seed": 42, "workers": 0, "conf": 0.25, "nms_iou": 0.45,
"backbone": null, "extra": {}, "arch": "yolo11n", "init": null, "init_stamp": null,
"device": "cpu", "classes": ["vehicle"], "tiles": {"train": 14, "val": 2},
"data": {"train": "<Dataset plain: 8 images, 16 labels>", "val": "set aside from train"},
"data_sha256": "21421016183acdc73dcb3e4125402df3d565e83fea7a1dcb4fbcf1f8fc3c904e",
"notes": "{\"format_version\": 1, \"gsd_m\": 0.3, \"conf\": 0.25, \"nms_iou\": 0.45}"}""")

_STUDY = """
data.a = { path = "data", gsd_m = 1 }
data.vme = { path = "data", hold_out = ["0.*"] }
strategies = { source = "a", target = "vme" }
models.b = { arch = "builtin", steps = 2, batch = 2, crop_px = 64, complete = true }
"""
_FINISHED = """{"format_version": 1, "identity": {"arch": "builtin",
"settings": {"seed": 42, "steps": 2, "batch": 2, "crop_px": 64, "complete": true}, "start": null,
"data": ["e0a51574096f153f", "4bb1391b84aa8f27"]},
"model": "model.onnx", "minutes": 0.1, "device": "cpu"}"""
_UNFINISHED = """{"format_version": 1, "identity": {"arch": "builtin",
"settings": {"seed": 42, "steps": 2, "batch": 2, "crop_px": 64, "complete": true}, "start": null,
"data": ["7cf4747dcb35a6e3", "623c4954b121527d"]}, "model": null}"""
_UNFINISHED_RUN = """{"format_version": 1, "arch": "builtin", "init": "scratch", "settings": {
"minutes": null, "steps": 2, "epochs": null, "clock": "wall", "batch": 2, "crop_px": 64,
"lr": 0.01, "seed": 42, "size": "slim", "name": "trained", "conf": null, "gentle": false,
"compiled": false, "complete": true, "pool_share": 0.35, "synthetic_scenes": 0,
"synthetic_share": 0.25, "scout_steps": null, "teacher": null, "teacher_steps": null,
"teacher_batch": 2, "teacher_lr": 0.005}, "data": {
"train": {"name": "a train", "images": 6, "labels": 12, "sources": [],
"sha256": "7a60432c29feb6f78c3c4207e8568e251080cdf756fc9c77ad139a2ec787b7ba"},
"val": {"name": "a val", "images": 1, "labels": 2, "sources": [],
"sha256": "4f340a22f34449859bc71c660157073851065a887c24711ea048abfd7b30dcae"}},
"versions": {"skytally": "0.2.0"}, "outcome": null}"""


def plain_dataset():
    """Eight images in the working folder, whose paths, sizes and times are the same anywhere."""
    images, boxes = [], []
    for number in range(8):
        cv2.imwrite(name := f"{number}.bmp", np.full((100, 200, 3), 20 * number, np.uint8))
        os.utime(name, (1e9, 1e9))
        images.append(ImageInfo(name, 200, 100, Path(name), 0.3))
        cars = Detections.from_xyxy([[10 + number, 10, 26 + number, 17], [150, 60, 157, 76]])
        boxes.append(cars.with_columns(image=name))
    return Dataset(tuple(images), Detections.concat(boxes), "plain")


def write_half_finished_study():
    """`study.toml` and `out` in the working folder: `b-I` is finished, and `b-II` was killed."""
    write_dataset(plain_dataset(), "data")
    Path("study.toml").write_text(_STUDY)
    files = {"b-I/study.json": _FINISHED, "b-I/model.onnx": "weights"}
    files |= {"b-II/study.json": _UNFINISHED, "b-II/run.json": _UNFINISHED_RUN}
    for name, text in files.items():
        (path := Path("out/runs", name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
