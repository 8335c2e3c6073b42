"""The held-out imagery as scenes on a map, to fit the threshold and the intervals on.

The checked squares of each source are joined into a sheet, so that all of it is labelled, and
each sheet is seen through a random sensor at each of several pixel sizes. The scenes whose names
start with `hard` are coarser still, or in deep shadow, and serve only to fit the intervals.
"""

import math
from itertools import count, groupby
from pathlib import Path
from typing import Any

import cv2
import geopandas as gpd
import numpy as np
import rasterio
import shapely
from numpy.typing import NDArray
from rasterio.transform import from_origin
from training_data import Labelled, centres, held_out, read_rgb

CRS = "EPSG:32631"
PIXELS_M = 0.3, 0.4, 0.5, 0.6, 0.7
HARD = (0.9, 1), (1.0, 1), (0.55, 0.12)
"""Pixel sizes, each with the share of the light that is left on every other square."""
SEAM_M = 2.0
"""A vehicle this near to a square's edge is cut by it, so its label is unsure."""
SQUARE_M, FINE_M = 66.0, 0.2


def write_scenes(folder: Path) -> tuple[gpd.GeoDataFrame, gpd.GeoDataFrame]:
    """Returns the lots, each with its `reference`, and the labels, each `unsure` or not."""
    folder.mkdir(exist_ok=True)
    rng, eastings = np.random.default_rng(0), count(400_000, 2000)
    lots, points, unsure, classes = [], [], [], []
    for source, images in groupby(held_out(), lambda entry: entry[0]["source"]):
        if source == "ucmerced":
            for n, (image, _) in enumerate(images):
                write_scene(
                    folder / f"empty_{n}.tif", read_rgb(image), image["gsd"], next(eastings)
                )
            continue
        sheet, corners_m, labels = join_squares(list(images))
        odd = (np.indices(sheet.shape[:2]) // round(SQUARE_M / FINE_M)).sum(0) % 2
        for gsd_m, light in [*((gsd_m, 1) for gsd_m in PIXELS_M), *HARD]:
            name, x0 = f"{'' if gsd_m in PIXELS_M else 'hard_'}{source}_{gsd_m}.tif", next(eastings)
            lit = sheet * np.where(odd, light, 1)[..., None]
            write_scene(folder / name, coarsen(lit, gsd_m, rng), gsd_m, x0)
            lots += [
                shapely.box(x0 + x, -y - SQUARE_M, x0 + x + SQUARE_M, -y) for x, y in corners_m
            ]
            points += list(shapely.points(x0 + labels[:, 0], -labels[:, 1]))
            unsure += list(labels[:, 2] > 0)
            classes += list(np.where(labels[:, 3], "large", "car"))
    vehicles = gpd.GeoDataFrame({"unsure": unsure, "class": classes}, geometry=points, crs=CRS)
    outlines = gpd.GeoSeries(lots, crs=CRS).difference(vehicles[unsure].buffer(2).union_all())
    sure = vehicles[~vehicles["unsure"]]
    zones = gpd.GeoDataFrame(
        {"reference": [sure.within(o).sum() for o in outlines]}, geometry=outlines
    )
    return zones[zones["reference"] >= 10], vehicles


def join_squares(images: Labelled) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """A sheet, each square's corner, and each label's x and y in metres, and whether it is
    unsure and large."""
    side, squares = round(SQUARE_M / FINE_M), []
    for image, labels in images:
        rgb, places = read_rgb(image), centres(labels)
        crowd = np.array([label["iscrowd"] for label in labels], bool)
        large = np.array([label["category_id"] == 2 for label in labels])
        for ring in image["labelled_area"]:
            low, high = np.min(ring, 0), np.max(ring, 0)
            inside = ((low <= places) & (places < high)).all(1)
            pixels = rgb[low[1] : high[1], low[0] : high[0]]
            places_m = (places - low) / (high - low) * SQUARE_M
            cut = np.minimum(places_m, SQUARE_M - places_m).min(1) < SEAM_M
            marks = np.c_[places_m, crowd | cut, large][inside]
            squares.append((cv2.resize(pixels, (side, side), interpolation=cv2.INTER_AREA), marks))
    columns = math.isqrt(len(squares))
    rows = len(squares) // columns
    pixels, marks = zip(*squares[: rows * columns], strict=True)
    sheet = np.vstack([np.hstack(pixels[row * columns :][:columns]) for row in range(rows)])
    corners_m = np.mgrid[:rows, :columns].reshape(2, -1)[::-1].T * SQUARE_M
    moved = [own + np.r_[corner, 0, 0] for own, corner in zip(marks, corners_m, strict=True)]
    return sheet, corners_m, np.vstack(moved)


def coarsen(rgb: NDArray[Any], gsd_m: float, rng: np.random.Generator) -> NDArray[Any]:
    """Blur, sampling, haze and noise; at times coarser colour, and at times JPEG."""
    scale = FINE_M / gsd_m
    seen = cv2.GaussianBlur(rgb.astype(np.float32), (0, 0), rng.uniform(0.15, 0.45) / scale)
    seen = cv2.resize(seen, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    grey = seen.mean(2, keepdims=True)
    if rng.random() < 0.6:
        seen = grey + cv2.GaussianBlur(seen - grey, (0, 0), rng.uniform(0.8, 2))
    seen = seen * rng.uniform(0.7, 1.05) + rng.normal(
        rng.uniform(0, 25), rng.uniform(0.5, 3), grey.shape
    )
    pixels: Any = seen.round().clip(1, 255).astype(np.uint8)
    if rng.random() < 0.3:
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(75, 96))]
        pixels = cv2.imdecode(
            cv2.imencode(".jpg", pixels[..., ::-1], quality)[1], cv2.IMREAD_COLOR_RGB
        )
    return pixels


def write_scene(path: Path, rgb: NDArray[Any], gsd_m: float, easting: float) -> None:
    transform = from_origin(easting, 0, gsd_m, gsd_m)
    with rasterio.open(path, "w", "GTiff", *rgb.shape[1::-1], 3, CRS, transform, "uint8") as scene:
        scene.write(rgb.transpose(2, 0, 1))
