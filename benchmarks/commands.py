"""Every command and public function, on a small input and on one ten times the usual size.

    python benchmarks/commands.py [NAME...] [--sizes small,large] [--no-peers] [--keep DIR]

A command is timed as a whole process, and so is its peer in `peers.py`. Its function is timed after
one call has warmed it, and writes the same files. A function with no command is set against a call
of its peer, warmed alike. Needs `../shared`, every extra, and sahi.
"""

import argparse
import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

from timing import SHARED, skytally, table, timed


class Case(NamedTuple):
    """`kind` is a key of what `inputs.py` describes. `job` is one of `peers.py`, or a call."""

    command: str
    call: str
    kind: str = ""
    peer: str = ""
    job: str = ""


HERE = Path(__file__).resolve().parent
MODELS = '["builtin", "other.gpkg"]'
CASES = {
    "demo": Case("demo -o out", 's.demo("out")'),
    "detect": Case(
        "detect scene.tif -o out/a.gpkg",
        's.detect("scene.tif").save("out/a.gpkg")',
        *("scene", "SAHI", "detect"),
    ),
    "count": Case(
        "count scene.tif --zones zones.gpkg -o out",
        's.count("scene.tif", "zones.gpkg").save("out")',
        *("zones", "SAHI, geopandas", "count"),
    ),
    "calibrate": Case(
        "calibrate scene.tif --zones zones.gpkg -o out/a.json",
        's.calibrate("scene.tif", "zones.gpkg").save("out/a.json")',
        *("zones", "SAHI, geopandas", "calibrate"),
    ),
    "compare": Case(
        "compare scene.tif --truth labels.gpkg --zones zones.gpkg -o out"
        " --model builtin --model other.gpkg",
        f's.compare("scene.tif", {MODELS}, truth="labels.gpkg", zones="zones.gpkg").save("out")',
        *("zones", "SAHI, hotcoco", "compare"),
    ),
    "fuse": Case(
        "fuse labels.gpkg other.gpkg -o out/a.gpkg",
        's.fuse(["labels.gpkg", "other.gpkg"], "out/a.gpkg")',
        *("vehicles", "SAHI's NMS", "fuse"),
    ),
    "evaluate boxes, COCO": Case(
        "evaluate boxes truth.json results.json --json",
        's.evaluate_boxes("truth.json", "results.json").to_dict()',
        *("coco", "hotcoco", "evaluate_coco"),
    ),
    "evaluate boxes, GIS": Case(
        "evaluate boxes labels.gpkg other.gpkg --json",
        's.evaluate_boxes("labels.gpkg", "other.gpkg").to_dict()',
        *("vehicles", "geopandas, hotcoco", "evaluate_gis"),
    ),
    "evaluate counts": Case(
        "evaluate counts counts.csv",
        's.evaluate_counts("counts.csv").summary',
        *("rows", "pandas, scipy", "evaluate_counts"),
    ),
    "pansharpen": Case(
        "pansharpen pan.tif ms.tif -o out/a.tif",
        's.pansharpen("pan.tif", "ms.tif", "out/a.tif")',
        *("scene", "GDAL's Brovey", "pansharpen"),
    ),
    "dataset convert": Case(
        "dataset convert truth.json --to yolo -o out",
        's.convert_dataset("truth.json", "out", "yolo")',
        *("coco", "hotcoco", "convert"),
    ),
    "dataset consolidate": Case(
        "dataset consolidate vme -o out",
        's.build_cdsi(["vme"], "out")',
        *("vme", "A script", "consolidate"),
    ),
    "dataset tile": Case(
        "dataset tile scene.tif --labels labels.gpkg -o out",
        's.make_tiles("scene.tif", "out", labels="labels.gpkg")',
        *("scene", "SAHI", "tile"),
    ),
    "dataset sample": Case(
        "dataset sample scene.tif --count {chips} --model builtin -o out",
        's.sample_chips("scene.tif", "out", count={chips}, model="builtin")',
        *("chips", "rasterio, YOLO11n", "sample {chips}"),
    ),
    "dataset stats": Case(
        "dataset stats truth.json",
        's.dataset_stats("truth.json").overview',
        *("coco", "hotcoco", "stats"),
    ),
    "dataset audit": Case(
        "dataset audit truth.json --reference truth.json",
        's.audit_labels("truth.json", "truth.json")',
        *("coco", "hotcoco", "audit"),
    ),
    "dataset embed": Case(
        "dataset embed tiles --encoder encoder --per-dataset 5000 -o out",
        's.embed_datasets(["tiles"], "encoder", per_dataset=5000).save("out")',
        *("tiles", "timm, scikit-learn", "embed"),
    ),
    "train": Case(
        "train few --epochs 1 -o out",
        's.train("few", "out", epochs=1)',
        *("few", "YOLO11n", "train"),
    ),
    "study": Case("study study.toml -o out", 's.study("study.toml", "out")', "few"),
    "draw_audit_sample": Case(
        "",
        's.draw_audit_sample("truth.json", "out")',
        *("coco", "hotcoco", 'hotcoco.COCO("truth.json").sample(frac=0.05).save("drawn.json")'),
    ),
    "read_dataset": Case(
        "", 's.read_dataset("truth.json")', "coco", "hotcoco", 'hotcoco.COCO("truth.json")'
    ),
    "read_zones": Case(
        "", 's.read_zones("zones.gpkg")', "outlines", "geopandas", 'gpd.read_file("zones.gpkg")'
    ),
    "open_scene": Case(
        "", 's.open_scene("scene.tif")', "scene", "rasterio", 'rasterio.open("scene.tif")'
    ),
    "load_detector": Case("", "s.load_detector()"),
}
WARM = """
import os, shutil, sys, time, geopandas as gpd, hotcoco, rasterio, skytally as s
for folder, call in zip(sys.argv[1::2], sys.argv[2::2]):
    os.chdir(folder)
    shutil.rmtree("out", ignore_errors=True)
    start = time.perf_counter()
    eval(call)
print("\\n", time.perf_counter() - start)
"""
QUICK_S = 3
PEER_TOO_SLOW = {("dataset tile", "large")}
"""SAHI tests every label against every tile."""


def best_of_a_few(run):
    """A short run is repeated, each time into a fresh `out`."""
    runs = []
    while len(runs) < 3 and (not runs or runs[0].seconds < QUICK_S):
        shutil.rmtree("out", ignore_errors=True)
        runs.append(run())
    return min(runs)


def filled(text, folder):
    return text.format(chips=json.loads((folder / "inputs.json").read_text())["chips"])


def warm(call, folder):
    folders = folder.with_name("small"), folder
    run = timed("-c", WARM, *(word for each in folders for word in (each, filled(call, each))))
    return run._replace(seconds=float(run.output.split()[-1]))


def row(name, folder, peers):
    case = CASES[name]
    os.chdir(folder)
    ours = function = warm(case.call, folder)
    if case.command:
        ours = best_of_a_few(lambda: skytally(*filled(case.command, folder).split()))
    cells = [
        name,
        json.loads(Path("inputs.json").read_text())["described"][case.kind],
        f"{ours.seconds:.2f}" if case.command else "",
        f"{function.seconds:.3g}",
        f"{ours.peak_mb:.0f}",
    ]
    if not (peers and case.peer) or (name, folder.name) in PEER_TOO_SLOW:
        return [*cells, "", "", "", ""]
    if case.command:
        peer = best_of_a_few(lambda: timed(HERE / "peers.py", *filled(case.job, folder).split()))
    else:
        peer = warm(case.job, folder)
    lead = f"{peer.seconds / ours.seconds:.2g}×"
    return [*cells, case.peer, f"{peer.seconds:.3g}", f"{peer.peak_mb:.0f}", lead]


def rows(root, names, sizes, peers):
    for size in dict.fromkeys(["small", *sizes]):
        if not (root / size / "inputs.json").exists():
            (root / size).mkdir(parents=True)
            os.chdir(root / size)
            # Apart, since a child's peak memory starts at its parent's.
            timed(HERE / "inputs.py", size)
    if peers and not (root / "yolo11n_openvino_model").exists():
        os.chdir(root / "small")
        timed(HERE / "peers.py", "export", SHARED / "peers/yolo11n.pt")
    for name in names:
        for size in sizes if CASES[name].kind else sizes[:1]:
            yield row(name, root / size, peers)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[""], help="Parts of the cases' names.")
    parser.add_argument("--sizes", default="small,large", help="Of small, usual and large.")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--keep", type=Path, help="A folder in which inputs stay for another run.")
    asked = parser.parse_args()
    chosen = [name for name in CASES if any(word in name for word in asked.names)]
    with tempfile.TemporaryDirectory() as scratch:
        heading = "Job", "Input", "Command, s", "Function, s", "MB", "Peer", "s", "MB", "Lead"
        root = Path(asked.keep or scratch).resolve()
        table(heading, rows(root, chosen, asked.sizes.split(","), not asked.no_peers))
