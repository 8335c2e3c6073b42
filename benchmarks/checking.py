"""What checking gains, with answers taken from the labels: `python benchmarks/checking.py`.

It prints the table of docs/checking.md, and draws its curve with `--curve docs/checking.png`.
Needs `../shared`.

The checker makes no mistakes. In each square it leaves the boxes that have a label within 2 m,
removes the others, and adds a point for each label that has no box. With `--labels-only` it gives
the labels themselves, as a file drawn in a GIS would. Ranked squares go through `count`; random
ones are added up square by square, over many orders. The model runs once on each scene.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from matplotlib.figure import Figure
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import skytally
from skytally.pipeline.run import find_vehicles

SHARED = Path(__file__).resolve().parents[2] / "shared"
VAL = SHARED / "data/vehicles/val"
SHARES = [0, 0.1, 0.25, 0.5, 0.75, 1]
MATCH_M = 2.0
RANDOM_ORDERS = 200


class Simulation:
    """Some scenes with their lots and labels, counted once."""

    def __init__(self, scenes, lots, labels, labels_only=False, **options):
        lots = gpd.GeoDataFrame(geometry=lots.geometry.to_numpy(), crs=lots.crs)
        labels = labels.set_geometry(labels.to_crs(lots.crs).centroid)
        labels = labels.assign(**{"class": labels.get("class", "car")})[["class", "geometry"]]
        lots["reference"] = [labels.within(lot).sum() for lot in lots.geometry]
        self.scenes, self.lots, self.options, self.run = scenes, lots, options, None
        self.first = self.count()
        self.squares = self.first.to_check()
        found = self.first.vehicles.to_geodataframe().to_crs(lots.crs)
        self.answers = labels if labels_only else keep_right_boxes(found, labels, lots)
        self.gained = count_within(self.answers, self.squares) - count_within(found, self.squares)

    def count(self, corrections=None):
        def find_once(*arguments, **keywords):
            self.run = self.run or find_vehicles(*arguments, **keywords)
            return self.run

        with patch("skytally.api.count.find_vehicles", find_once):
            return skytally.count(self.scenes, self.lots, corrections=corrections, **self.options)

    def check(self, first):
        """The lots' error, and the share inside their interval, after the first squares."""
        areas = self.squares[:first].assign(**{"class": "area"})[["class", "scene", "geometry"]]
        answer, square = areas.sindex.query(self.answers.centroid, "intersects")
        vehicles = self.answers.iloc[answer].assign(scene=areas["scene"].to_numpy()[square])
        table = (self.count(pd.concat([areas, vehicles])) if first else self.first).table
        table = table[table["status"] != "not_imaged"]
        assert table["count"].notna().all(), "a lot with no count would flatter the error"
        columns = table[["reference", "count", "count_low", "count_high"]].astype(float)
        true, count, low, high = columns.to_numpy().T
        return np.mean(np.abs(count - true) / true), np.mean((low <= true) & (true <= high))

    def count_squares(self, share, order=slice(None)):
        """How many squares, taken in this order, come nearest to a share of the lots' area."""
        area = np.cumsum([0, *self.squares.area.to_numpy()[order]])
        return int(np.abs(area - share * area[-1]).argmin())

    def check_at_random(self, share):
        table = self.first.table.dropna(subset="count").set_index("zone")
        lot = table.index.get_indexer(self.squares["zone"])
        true, count = table[["reference", "count"]].astype(float).to_numpy().T
        rng, errors = np.random.default_rng(0), []
        for _ in range(RANDOM_ORDERS):
            order = rng.permutation(len(lot))
            taken = order[: self.count_squares(share, order)]
            corrected = count + np.bincount(lot[taken], self.gained[taken], len(count))
            errors.append(np.mean(np.abs(corrected - true) / true))
        return np.mean(errors)


def keep_right_boxes(found, labels, lots):
    """The labels, each replaced by the box that matches it in its lot."""
    shapes = labels.geometry.to_numpy().copy()
    centres, boxes = found.centroid.to_numpy(), found.geometry.to_numpy()
    for lot in lots.geometry:
        own, box = (np.flatnonzero(shapely.within(p, lot)) for p in (labels.geometry, centres))
        apart = cdist(*map(shapely.get_coordinates, (labels.geometry.iloc[own], centres[box])))
        i, j = linear_sum_assignment(np.where(apart <= MATCH_M, apart, 1e6))
        near = apart[i, j] <= MATCH_M
        shapes[own[i[near]]] = boxes[box[j[near]]]
    return labels.set_geometry(shapes, crs=labels.crs)


def count_within(vehicles, squares):
    square = squares.sindex.query(vehicles.centroid, "intersects")[1]
    return np.bincount(square, minlength=len(squares))


def simulate_folder(folder, scenes, **options):
    lots = gpd.read_file(folder / "lots.geojson")
    lots = lots.to_crs(lots.estimate_utm_crs())
    if (unsure := folder / "unsure.geojson").exists():
        near = gpd.read_file(unsure).to_crs(lots.crs).buffer(MATCH_M)
        lots.geometry = lots.difference(near.union_all())
    labels = gpd.read_file(folder / "vehicles.geojson")
    return Simulation(str(folder / "scenes" / scenes), lots, labels, **options)


def measure_curve(simulation):
    ranked = [simulation.check(simulation.count_squares(share)) for share in SHARES]
    curve = pd.DataFrame(ranked, SHARES, ["ranked", "inside"])
    return curve.assign(random=list(map(simulation.check_at_random, SHARES)))


def draw_curves(curves, path):
    figure = Figure(figsize=(9, 2.7), layout="constrained")
    panels = figure.subplots(1, len(curves), sharey=True)
    for axes, (name, curve) in zip(panels, curves.items(), strict=True):
        percent = 100 * curve.index
        axes.plot(percent, curve["random"], "--", color="0.5", label="At random")
        axes.plot(percent, curve["ranked"], "o-", markersize=4, label="In order of rank")
        axes.set(title=name, xticks=[0, 25, 50, 75, 100])
        axes.grid(color="0.9")
    panels[0].set(ylabel="Mean lot error", ylim=(0, None))
    panels[0].legend(frameon=False)
    figure.supxlabel("Share of the lots' area that was checked, %", fontsize="medium")
    figure.savefig(path, dpi=110)


def main(curve, **options):
    val = simulate_folder(VAL, "satellite_*.tif", **options)
    curves = {"val, satellite": measure_curve(val)}
    with tempfile.TemporaryDirectory() as top:
        subprocess.run([sys.executable, SHARED / "tools/sharp_val.py", top], check=True)
        for folder in sorted(Path(top).iterdir()):
            simulation = simulate_folder(folder, "*.tif", **options)
            curves[f"sharp_val, {folder.name} m"] = measure_curve(simulation)
    print(
        "| Set | Lot error | After a quarter, by rank | At random | Error removed, times that at "
        "random | Lots inside their interval, at 0, 10, 25, 50, 75 and 100% |"
    )
    print("|---|--:|--:|--:|--:|---|")
    for name, own in curves.items():
        before, ranked, random = own["ranked"][0], own["ranked"][0.25], own["random"][0.25]
        errors = " | ".join(f"{error:.3f}" for error in (before, ranked, random))
        inside = ", ".join(f"{100 * share:.0f}" for share in own["inside"])
        print(f"| {name} | {errors} | {(before - ranked) / (before - random):.1f} | {inside}% |")
    print(
        f"\nOn the satellite scenes of `val`, the first 25 of {len(val.squares)} squares take the "
        f"lot error from {val.check(0)[0]:.3f} to {val.check(25)[0]:.3f}."
    )
    if curve:
        draw_curves(curves, curve)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="builtin")
    parser.add_argument("--curve", type=Path, help="The picture to write.")
    parser.add_argument("--labels-only", action="store_true")
    main(**vars(parser.parse_args()))
