"""Rebuild the shipped model and its calibrations: `python models/rebuild_builtin.py START WORK`.

START is `builtin.onnx` of skytally 0.2.0, with its `builtin.safetensors` beside it. WORK is a
folder for the runs; the same command resumes there. Needs `../shared` and the `train` extra.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import geopandas as gpd
import onnx
import pandas as pd
import torch
from held_out_scenes import write_scenes
from training_data import DATA, write_training_data

import skytally
from skytally.detectors.builtin.model import METADATA_KEY, SHIPPED, ModelInfo
from skytally.detectors.builtin.network import load_network, read_info, save_network

SETTINGS = {
    "name": "builtin",
    "conf": 0.48,
    "batch": 32,
    "gentle": False,
    "keep_norms": True,
    "complete": True,
    "synthetic_scenes": 800,
    "synthetic_share": 0.14,
    "pool_share": 0.4,
}
FIRST_STAGE = {"steps": 3700, "lr": 0.0004, "seed": 2}
SECOND_STAGE = {"steps": 6000, "lr": 0.00025, "seed": 3}
SHARE_OF_START = 0.35


def train_stage(
    folder: Path, finder: Path, init: Path, stage: dict[str, float], device: str
) -> Path:
    """Train from `init`, on labels whose omissions `finder` has marked. Returns the export."""
    files = folder.with_suffix(".train.json"), folder.with_suffix(".pool.json")
    if not files[1].exists():
        write_training_data(finder, *files)
    if not (folder / "model.onnx").exists():
        train, pool = (skytally.read_dataset(path, images=DATA) for path in files)
        settings = {**SETTINGS, "crop_px": 128, **stage}
        skytally.train(train, folder, pool=pool, init=init, device=device, settings=settings)
    return folder / "model.onnx"


def blend_with_start(model: Path, start: Path, path: Path) -> Path:
    """Move weights part of the way back, which restores what the start knew of roofs and boats."""
    weights = model.with_suffix(".safetensors")
    network, old = load_network(weights), load_network(start.with_suffix(".safetensors"))
    with torch.no_grad():
        for values, before in zip(network.parameters(), old.parameters(), strict=True):
            values[: len(before)].lerp_(before, SHARE_OF_START)
    save_network(network, read_info(weights), path)
    return path


def ship(model: Path, scenes: Path) -> None:
    """Fit the threshold and intervals on held-out ground, and put the files in the package."""
    lots, labels = write_scenes(scenes)
    fitted = skytally.calibrate(scenes, lots, model=model)
    print(fitted)
    weights, export = model.with_suffix(".safetensors"), onnx.load(model)
    info: ModelInfo = read_info(weights)
    info = replace(info, conf=fitted.calibration.conf or info.conf)
    onnx.helper.set_model_props(export, {METADATA_KEY: info.to_json()})
    onnx.save(export, SHIPPED)
    save_network(load_network(weights), info, SHIPPED.with_suffix(".safetensors"))

    unsure = labels[labels["unsure"]].buffer(2).union_all()
    for quality in "fast", "best":
        # Where the labels are unsure, what the model says is taken as the truth.
        found = (
            skytally.detect(scenes, quality=quality).to_geodataframe().to_crs(labels.crs).centroid
        )
        points = pd.concat([labels.geometry[~labels["unsure"]], found[found.within(unsure)]])
        truth = gpd.GeoDataFrame(geometry=points.reset_index(drop=True))
        fitted = skytally.calibrate(scenes, lots, truth=truth, quality=quality)
        fitted.save(SHIPPED.parents[1] / f"calibrations/{quality}.json", overwrite=True)
        print(fitted)


def rebuild(start: Path, work: Path, device: str) -> None:
    work.mkdir(parents=True, exist_ok=True)
    first = train_stage(work / "first", start, start, FIRST_STAGE, device)
    blend = blend_with_start(first, start, work / "blend.safetensors")
    ship(train_stage(work / "second", first, blend, SECOND_STAGE, device), work / "held_out")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("start", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--device", default="cpu")
    rebuild(**vars(parser.parse_args()))
