"""Whole-process `detect`: `python benchmarks/detect.py [peers] [copies] [large]`.

`peers` times SAHI beside it, `copies` the same ground in other forms, and `large` a scene of
26,000 px. With no argument, all three. Needs `../shared`; `peers` needs sahi and the `yolo` extra.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from timing import SHARED, big_scene, skytally, table, timed

SIDE_PX, LARGE_PX = 8192, 26_000

# In a process of its own: a child's peak memory would include this one's.
COPY = """
import sys, numpy as np, rasterio
from rasterio.enums import Resampling
from rasterio.vrt import WarpedVRT

source, target, kind = sys.argv[1:]
with rasterio.open(source) as scene:
    if kind == "degrees":
        view = WarpedVRT(scene, crs="EPSG:4326", resampling=Resampling.bilinear)
        pixels, crs, transform = view.read(), view.crs, view.transform
    else:
        side = round(scene.width * 0.3 / 0.5)
        pixels = scene.read(out_shape=(side, side), resampling=Resampling.average)
        noise = np.random.default_rng(0).integers(0, 8, pixels.shape, "uint16")
        pixels = pixels * np.uint16(8) + noise
        crs, transform = scene.crs, scene.transform @ scene.transform.scale(scene.width / side)
    size = dict(zip(("count", "height", "width"), pixels.shape))
    profile = {**scene.profile, **size, "crs": crs, "transform": transform, "dtype": pixels.dtype}
with rasterio.open(target, "w", **profile, zlevel=1, num_threads="all_cpus") as copy:
    copy.write(pixels)
"""
EXPORT = """
import sys
from skytally.runtime import import_without
import_without("openvino", "openvino_telemetry")
from ultralytics import YOLO
YOLO(sys.argv[1]).export(format="openvino", imgsz=640)
"""


def detect(scene, repeats=3):
    return skytally(
        "detect", scene, "-o", scene.with_suffix(".gpkg"), "--overwrite", repeats=repeats
    )


def against_peers(scene, ours):
    folder, peers = scene.parent, SHARED / "peers"
    # CI keeps the peer's copy of OpenVINO from reporting its use.
    quiet = {"CI": "true", "YOLO_OFFLINE": "true", "YOLO_CONFIG_DIR": str(folder)}
    environment = {**os.environ, **quiet}
    timed(
        "-c",
        EXPORT,
        shutil.copyfile(peers / "yolo11n.pt", folder / "yolo11n.pt"),
        environment=environment,
    )
    runs = {"skytally": ours}
    for name, repeats, models in [
        ("SAHI, YOLO11n exported to OpenVINO", 2, [folder / "yolo11n_openvino_model"]),
        ("SAHI, YOLO11n", 1, [peers / "yolo11n.pt"]),
        ("SAHI, YOLOv9s + YOLO12s", 1, [peers / "yolov9s.pt", peers / "yolo12s.pt"]),
    ]:
        sahi = SHARED / "tools/sahi_baseline.py"
        runs[name] = timed(sahi, scene, *models, repeats=repeats, environment=environment)
    table(
        [f"{SIDE_PX:,} px", "Seconds", "Peak MB", "skytally's lead"],
        [
            (n, f"{r.seconds:.2f}", f"{r.peak_mb:.0f}", f"{r.seconds / ours.seconds:.1f}x")
            for n, r in runs.items()
        ],
    )


def main(parts):
    with tempfile.TemporaryDirectory() as scratch:
        scene = big_scene(SIDE_PX, Path(scratch, "scene.tif"))
        ours = detect(scene, 5)
        rows = [("0.3 m, 8-bit, UTM", SIDE_PX, ours)]
        if "peers" in parts:
            against_peers(scene, ours)
        for name, kind in [("0.5 m, uint16", "deep"), ("EPSG:4326", "degrees")] * (
            "copies" in parts
        ):
            timed("-c", COPY, scene, copy := Path(scratch, f"{kind}.tif"), kind)
            rows.append((name, SIDE_PX, detect(copy)))
        if "large" in parts:
            large = big_scene(LARGE_PX, Path(scratch, "large.tif"))
            rows.append((f"{LARGE_PX:,} px a side", LARGE_PX, detect(large, 1)))
    table(
        ["Scene", "Seconds", "CPU seconds", "Peak MB", "Time per km², against the first"],
        [
            (
                name,
                f"{r.seconds:.2f}",
                f"{r.cpu_seconds:.2f}",
                f"{r.peak_mb:.0f}",
                f"{r.seconds / ours.seconds * (SIDE_PX / side) ** 2:.2f}x",
            )
            for name, side, r in rows
        ],
    )
    print(f"\n`skytally --help`: {skytally('--help', repeats=5).seconds:.2f} s")


if __name__ == "__main__":
    main(sys.argv[1:] or ["peers", "copies", "large"])
