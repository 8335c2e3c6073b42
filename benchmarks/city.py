"""Many lots, scenes and dates: `python benchmarks/city.py [fetch] [assign] [scenes]`.

With no argument, all three. Needs `../shared`.
"""

import sys
import tempfile
import time
from pathlib import Path

import geopandas as gpd
import numpy as np
import rasterio
import rasterio.shutil
import shapely
from timing import big_scene, skytally, table

from skytally import Detections
from skytally.zones.assignment import assign_vehicles

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from servers import FileServer

RANDOM = np.random.default_rng(7)


def lots_on(scene, path, number, sides_m):
    """Rectangles at random places, each in a cell of its own."""
    with rasterio.open(scene) as raster:
        (left, bottom, right, _), crs = raster.bounds, raster.crs
    across = int((right - left) // sides_m[1])
    cells = np.divmod(RANDOM.choice(across**2, number, replace=False), across)
    corner = np.transpose(cells) * sides_m[1] + [left, bottom]
    shapes = shapely.box(*corner.T, *(corner + RANDOM.uniform(*sides_m, (number, 2))).T)
    gpd.GeoSeries(shapes, crs=crs).to_file(path)
    return path


def fetch(folder):
    scene, cog = big_scene(26_000, folder / "large.tif"), folder / "cog.tif"
    options = {"compress": "deflate", "level": 1, "overviews": "none", "num_threads": "all_cpus"}
    rasterio.shutil.copy(scene, cog, driver="COG", **options)
    lots = lots_on(cog, folder / "lots.gpkg", 20, (50, 120))
    with FileServer(folder) as server:
        run = skytally("count", server.url("cog.tif"), "--zones", lots, "-o", folder / "out")
        share = server.bytes_sent / cog.stat().st_size
    yield (
        "20 lots of 50 to 120 m in a 26,000 px COG over HTTP",
        f"{share:.1%} of the file, {run.seconds:.1f} s",
    )


def assignment(_):
    cells = np.transpose(np.divmod(np.arange(50_000), 224)) * 100.0
    zones = shapely.buffer(shapely.points(cells + 50), RANDOM.uniform(30, 49, 50_000), quad_segs=3)
    found = Detections.from_xywhr(
        RANDOM.uniform([0, 0, 4, 1.7, 0], [22_400, 22_400, 5, 2, 3], (10**6, 5))
    )
    boxes, frame = gpd.GeoDataFrame(geometry=found.polygons()), gpd.GeoDataFrame(geometry=zones)
    for rule in ("centroid", "intersects"):
        fresh = shapely.from_wkb(shapely.to_wkb(zones))
        start = time.perf_counter()
        ours = assign_vehicles(found, fresh, rule)
        middle = time.perf_counter()
        theirs = gpd.sjoin(
            boxes.set_geometry(boxes.centroid) if rule == "centroid" else boxes, frame.copy()
        )
        seconds, peer = middle - start, time.perf_counter() - middle
        assert len(ours.zone) == len(theirs)
        yield (
            f"1M vehicles into 50,000 zones, by `{rule}`",
            f"{seconds:.2f} s; `geopandas.sjoin` {peer:.2f} s ({peer / seconds:.1f}x)",
        )


def scenes(folder):
    scene = big_scene(512 * 23, folder / "whole.tif")
    (folder / "tiles").mkdir()
    with rasterio.open(scene) as raster:
        for (row, column), window in raster.block_windows(1):
            place = {"width": 512, "height": 512, "transform": raster.window_transform(window)}
            with rasterio.open(
                folder / f"tiles/r{row}c{column}.tif", "w", **{**raster.profile, **place}, zlevel=1
            ) as tile:
                tile.write(raster.read(window=window))
    for command, output in (("detect", "found.gpkg"), ("count", "out")):
        one, many = (
            skytally(
                command, source, "--no-mosaic", "-o", folder / output, "--overwrite", repeats=2
            ).seconds
            for source in (scene, folder / "tiles")
        )
        yield (
            f"`{command}` on 529 scenes of 512 px",
            f"{many:.1f} s; one scene of that area {one:.1f} s ({many / one:.2f}x)",
        )


def main(names):
    parts, rows = {"scenes": scenes, "fetch": fetch, "assign": assignment}, []
    for name in names or parts:
        with tempfile.TemporaryDirectory() as scratch:
            rows += parts[name](Path(scratch))
    table(["Job", "Result"], rows)


if __name__ == "__main__":
    main(sys.argv[1:])
