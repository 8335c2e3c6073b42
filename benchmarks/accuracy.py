"""Accuracy on both test sets: `python benchmarks/accuracy.py [MODEL...]`.

`val` has real sensors and incomplete labels. It is small, and moving its scenes by a few pixels
moves the scores, so they are averaged over copies with a different black border at the top and
left. `sharp_val` has nearly complete, model-made labels on fine imagery that is coarsened to three
pixel sizes. Both are scored by `../shared/tools/score.py`. Needs `../shared`.
"""

import argparse
import runpy
import subprocess
import sys
import tempfile
import warnings
from itertools import product
from pathlib import Path

import geopandas as gpd
import numpy as np
import rasterio
import shapely
from affine import Affine

import skytally

SHARED = Path(__file__).resolve().parents[2] / "shared"
VAL = SHARED / "data/vehicles/val"
SHIFTS_PX = [(0, 0), (3, 1), (1, 6), (6, 4), (4, 7), (7, 2)]
COLUMNS = [
    (group, key) for group in ("satellite", "aerial") for key in ("f1", "lot_error", "lot_bias")
] + [("empty", "false_per_km2"), ("empty", "without_real_cars")]
REAL_CARS_PX = [(2295, 1421), (625, 3135), (143, 3201), (1877, 3257), (551, 1081), (159, 3207)]
REAL_CARS_PX += [(2127, 1377), (1867, 3251), (267, 1269), (2151, 1471), (3051, 2893), (267, 1257)]
"""Vehicles on the sheet that is labelled as empty. They are model-labelled, by eye."""


def write_shifted(folder, dx, dy):
    for path in sorted((VAL / "scenes").glob("*.tif")):
        with rasterio.open(path) as scene:
            pixels = np.pad(scene.read(), ((0, 0), (dy, 0), (dx, 0)))
            meta = scene.meta | {"height": pixels.shape[1], "width": pixels.shape[2]}
            meta["transform"] = scene.transform @ Affine.translation(-dx, -dy)
        with rasterio.open(folder / path.name, "w", **meta) as shifted:
            shifted.write(pixels)
    return sorted(folder.glob("*.tif"))


def score_detections(folder, scenes, **options):
    score = runpy.run_path(str(SHARED / "tools/score.py"))["score"]
    found = skytally.detect(scenes, **options).detections
    boxes = gpd.GeoDataFrame(geometry=found.polygons(), crs=found.crs)
    result = score(folder, boxes)
    if "empty" in result:
        with rasterio.open(VAL / "scenes/empty_ucmerced.tif") as sheet:
            real = shapely.multipoints([sheet.transform @ point for point in REAL_CARS_PX])
        rest = score(folder, boxes[boxes.centroid.distance(real) > 2])
        result["empty"]["without_real_cars"] = rest["empty"]["false_per_km2"]
    labels = gpd.read_file(folder / "vehicles.geojson").to_crs(boxes.crs)
    lorries = labels[labels["class"] == "large"].centroid
    result["lorries"] = lorries.distance(boxes.centroid.union_all()) <= 2
    return result


def score_intervals(folder, **options):
    """The share of lots inside their interval, and its median half-width; NaN if there is none."""
    lots = gpd.read_file(folder / "lots.geojson")
    if (unsure := folder / "unsure.geojson").exists():
        lots.geometry = lots.difference(gpd.read_file(unsure).buffer(2).union_all())
    table = skytally.count(folder / "scenes", lots, **options).to_geodataframe()
    columns = ["reference", "count", "count_low", "count_high"]
    true, count, low, high = table[columns].dropna(subset="count").astype(float).to_numpy().T
    half_width = np.median((high - low) / 2 / np.maximum(count, 1))
    inside = np.nan if np.isnan(half_width) else np.mean((low <= true) & (true <= high))
    return inside, half_width


def print_sharp_table(models, **options):
    print(
        "| Model | Pixels | Precision | Recall | F1 | Lot error | Bias | Inside | Half-width |",
        end="",
    )
    print(" Lorries found |")
    print("|---" * 10 + "|")
    with tempfile.TemporaryDirectory() as top:
        subprocess.run([sys.executable, SHARED / "tools/sharp_val.py", top], check=True)
        for model, folder in product(models, sorted(Path(top).iterdir())):
            result = score_detections(folder, folder / "scenes", model=model, **options)
            row, lorries = result["sharp"], result["lorries"]
            cells = [f"{row[key]:.3f}" for key in ("precision", "recall", "f1", "lot_error")]
            cells += [f"{row['lot_bias']:+.1%}"]
            cells += [f"{share:.0%}" for share in score_intervals(folder, model=model, **options)]
            cells += [f"{lorries.sum()} of {len(lorries)}"]
            print("|", " | ".join([model, f"{folder.name} m", *cells]), "|")


def scores(models, shifts=6, **options):
    """On `val`: (models, shifts, COLUMNS and the recall of lorries)."""
    rows = np.zeros((len(models), shifts, len(COLUMNS) + 1))
    with tempfile.TemporaryDirectory() as folder:
        for shift, (dx, dy) in enumerate(SHIFTS_PX[:shifts]):
            scenes = write_shifted(Path(folder), dx, dy)
            for index, model in enumerate(models):
                result = score_detections(VAL, scenes, model=model, **options)
                rows[index, shift] = [
                    *(result[g][key] for g, key in COLUMNS),
                    result["lorries"].mean(),
                ]
    return rows


def print_table(names, rows):
    print("| Model | Satellite F1 | Lot error | Bias | Aerial F1 | Lot error | Bias |", end="")
    print(" Finds per empty km² | Less real cars | Lorries' recall |")
    print("|---" * 10 + "|")
    for name, means in zip(names, rows.mean(1), strict=True):
        cells = map(format, means, [".3f", ".3f", "+.3f"] * 2 + [".1f", ".1f", ".2f"])
        print("|", " | ".join([name, *cells]), "|")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["builtin"])
    parser.add_argument("--shifts", type=int, default=6, choices=range(1, 7))
    parser.add_argument("--quality", default="fast")
    parser.add_argument("--conf", type=float)
    warnings.filterwarnings("ignore", ".* is unreadable")  # some squares hold black fill
    arguments = vars(parser.parse_args())
    print_table(arguments["models"], scores(**arguments))
    print()
    del arguments["shifts"]
    print_sharp_table(**arguments)
