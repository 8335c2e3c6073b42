"""Counts on spoilt copies of `val`'s satellite scenes: `python benchmarks/hard_imagery.py [MODEL]`.

Needs `../shared`.
"""

import sys
import tempfile
from pathlib import Path

import cv2
import geopandas as gpd
import numpy as np
import rasterio
from accuracy import VAL
from rasterio.features import geometry_mask

import skytally

LOTS = gpd.read_file(VAL / "lots.geojson")


def as_jpeg(rgb, quality):
    data = cv2.imencode(".jpg", rgb[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return cv2.imdecode(data, cv2.IMREAD_COLOR_RGB)


def coarsen(rgb, scene, gsd_m, way=cv2.INTER_CUBIC):
    scale = scene.res[0] / gsd_m
    small = cv2.resize(rgb, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return cv2.resize(small, rgb.shape[1::-1], interpolation=way)


def paint_lots(rgb, scene, pixels):
    outlines = LOTS.to_crs(scene.crs).buffer(3)
    return np.where(geometry_mask(outlines, scene.shape, scene.transform)[..., None], rgb, pixels)


def draw_noise(rgb, blur_px=0):
    noise = np.random.default_rng(0).normal(size=rgb.shape[:2])
    noise = cv2.GaussianBlur(noise, (0, 0), blur_px) if blur_px else noise
    return np.repeat((noise / noise.std())[..., None], 3, 2)


COPIES = {
    "Clean": lambda rgb, _: rgb,
    "JPEG of quality 75": lambda rgb, _: as_jpeg(rgb, 75),
    "JPEG of quality 50": lambda rgb, _: as_jpeg(rgb, 50),
    "Values × 0.15": lambda rgb, _: rgb * 0.15,
    "Contrast × 0.15": lambda rgb, _: (rgb - rgb.mean()) * 0.15 + rgb.mean(),
    "Deep shadow on the lots, × 0.15": lambda rgb, scene: paint_lots(rgb, scene, rgb * 0.15),
    "Black shadow on the lots, × 0.02": lambda rgb, scene: paint_lots(rgb, scene, rgb * 0.02 + 6),
    "1 m, enlarged": lambda rgb, scene: coarsen(rgb, scene, 1),
    "1.5 m, enlarged": lambda rgb, scene: coarsen(rgb, scene, 1.5),
    "1.5 m, in blocks": lambda rgb, scene: coarsen(rgb, scene, 1.5, cv2.INTER_NEAREST),
    "3 m, enlarged": lambda rgb, scene: coarsen(rgb, scene, 3),
    "Flat grey": lambda rgb, _: np.full_like(rgb, 128),
    "Textured cloud": lambda rgb, _: 180 + 18 * draw_noise(rgb, 25) + 6 * draw_noise(rgb, 5),
    "Lots of bare asphalt": lambda rgb, scene: paint_lots(rgb, scene, 90 + 2 * draw_noise(rgb)),
}


def write_copies(spoil, folder):
    for path in VAL.glob("scenes/satellite*.tif"):
        with rasterio.open(path) as scene:
            rgb = spoil(scene.read().transpose(1, 2, 0).copy(), scene)
            with rasterio.open(folder / path.name, "w", **scene.meta) as copy:
                copy.write(np.round(rgb).clip(1, 255).astype(np.uint8).transpose(2, 0, 1))


if __name__ == "__main__":
    print("| Copy | Lots with a count | Their vehicles | Counted | Inside their interval |")
    print("|---|--:|--:|--:|--:|")
    for name, spoil in COPIES.items():
        with tempfile.TemporaryDirectory() as folder:
            write_copies(spoil, Path(folder))
            table = skytally.count(folder, LOTS, model=sys.argv[1:]).table.dropna(subset="count")
        true = table["reference"] * ("asphalt" not in name)
        inside = true.between(table["count_low"], table["count_high"])
        print(f"| {name} | {len(table)} | {true.sum()} | {table['count'].sum()} | {inside.sum()} |")
