"""YOLO11n from random weights on a CPU budget: `python benchmarks/yolo_baseline.py [MINUTES]`.

This is the peer for the built-in network's training. It uses Ultralytics alone, on one thread,
with the learning-rate schedule fitted to MINUTES (default 30) of process CPU time. The settings
favour a short run: small tiles, few empty ones, AdamW, and no validation on the way. It is then
scored on `val` at the threshold that is best there. Needs `../shared`.
"""

import json
import os
import runpy
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import cv2
import geopandas as gpd
import numpy as np

SHARED = Path(__file__).resolve().parents[2] / "shared"
VEHICLES = SHARED / "data/vehicles"
GSD_M, TILE_PX, EMPTY_SHARE = 0.3, 320, 0.15


def write_tiles(folder):
    coco = json.loads((VEHICLES / "train.json").read_text())
    random = np.random.default_rng(42)
    for kind in ("images", "labels"):
        (folder / kind).mkdir(parents=True)
    for image in coco["images"]:
        scale = image["gsd"] / GSD_M
        method = cv2.INTER_CUBIC if scale > 1 else cv2.INTER_AREA
        path = next(VEHICLES.glob(f"train/{Path(image['file_name']).name}"))
        pixels = cv2.resize(cv2.imread(str(path)), None, fx=scale, fy=scale, interpolation=method)
        outlines = [
            np.reshape(label["segmentation"], (-1, 2))
            if label.get("segmentation")
            else np.cumsum(np.reshape(label["bbox"], (2, 2)), axis=0)
            for label in coco["annotations"]
            if label["image_id"] == image["id"]
        ]
        boxes = np.reshape([[o.min(0), o.max(0)] for o in outlines], (-1, 2, 2)) * scale
        rows, columns = (
            np.linspace(0, max(side - TILE_PX, 0), -(-side // TILE_PX)).astype(int)
            for side in pixels.shape[:2]
        )
        for y, x in ((y, x) for y in rows for x in columns):
            moved = boxes - (x, y)
            inside = moved[((moved.mean(1) >= 0) & (moved.mean(1) < TILE_PX)).all(1)]
            if not len(inside) and random.random() > EMPTY_SHARE:
                continue
            tile, crop = (
                np.zeros((TILE_PX, TILE_PX, 3), np.uint8),
                pixels[y:, x:][:TILE_PX, :TILE_PX],
            )
            tile[: crop.shape[0], : crop.shape[1]] = crop
            cv2.imwrite(str(folder / f"images/{image['id']}_{x}_{y}.png"), tile)
            unit = inside.clip(0, TILE_PX) / TILE_PX
            lines = np.column_stack([np.zeros(len(unit)), unit.mean(1), unit[:, 1] - unit[:, 0]])
            np.savetxt(folder / f"labels/{image['id']}_{x}_{y}.txt", lines, "%g")
    (folder / "data.yaml").write_text(f"path: {folder}\ntrain: images\nval: images\nnames: [car]\n")
    return folder / "data.yaml"


def train(folder, minutes):
    os.environ.update(OMP_NUM_THREADS="1", YOLO_OFFLINE="true", YOLO_CONFIG_DIR=str(folder))
    (folder / "Ultralytics").mkdir()
    (folder / "Ultralytics/Arial.ttf").touch()  # or it is downloaded
    import torch
    from ultralytics.engine import trainer
    from ultralytics.models.yolo.detect import DetectionTrainer

    class Trainer(DetectionTrainer):
        def validate(self):
            return {}, 1.0

        def final_eval(self):
            pass

    trainer.time = SimpleNamespace(time=time.process_time, sleep=time.sleep)
    settings = {
        "model": "yolo11n.yaml", "data": str(write_tiles(folder / "tiles")), "pretrained": False,
        "time": minutes / 60, "imgsz": TILE_PX, "batch": 8, "nbs": 8, "optimizer": "AdamW",
        "lr0": 0.002, "momentum": 0.9, "warmup_bias_lr": 0.0, "warmup_epochs": 1, "cos_lr": True,
        "scale": 0.2, "flipud": 0.5, "close_mosaic": 3, "seed": 42, "device": "cpu", "val": False,
        "plots": False, "cache": True, "project": str(folder), "name": "run",
    }  # fmt: skip
    run = Trainer(overrides=settings)
    torch.set_num_threads(1)
    run.train()
    return run.last, run.epoch + 1


def report(weights, epochs, minutes):
    from skytally.cli.app import build_app

    found = weights.with_name("found.gpkg")
    scenes = map(str, sorted(VEHICLES.glob("val/scenes/*.tif")))
    flags = ["--model", str(weights), "--model-gsd", str(GSD_M), "--conf", "0.05"]
    build_app()(["detect", *scenes, *flags, "-o", str(found), "--overwrite"], standalone_mode=False)
    vehicles, score = gpd.read_file(found), runpy.run_path(str(SHARED / "tools/score.py"))["score"]
    scores = {
        conf: score(VEHICLES / "val", vehicles[vehicles["score"] >= conf])
        for conf in np.arange(0.06, 0.7, 0.02)
    }
    conf = max(scores, key=lambda conf: scores[conf]["satellite"]["f1"])
    satellite, aerial = (scores[conf][group]["f1"] for group in ("satellite", "aerial"))
    print("| Model | CPU minutes | Epochs | Threshold | Satellite F1 | Aerial F1 |")
    print("|---|---|---|---|---|---|")
    print(f"| YOLO11n | {minutes:g} | {epochs} | {conf:.2f} | {satellite} | {aerial} |")


if __name__ == "__main__":
    budget = float(sys.argv[1]) if len(sys.argv) > 1 else 30
    with tempfile.TemporaryDirectory() as scratch:
        report(*train(Path(scratch), budget), budget)
