"""Pansharpening's time and memory at one and ten times the area, beside GDAL's own.

    python benchmarks/pansharpen.py [--side 4096]

GDAL's is weighted Brovey, as `gdal_pansharpen` runs it, with the same COG settings.
"""

import argparse
import tempfile
from pathlib import Path

from timing import skytally, table, timed

PAIR = """
import sys, cv2, numpy as np, rasterio
from affine import Affine
folder, side = sys.argv[1], int(sys.argv[2])
rng = np.random.default_rng(0)
shared = cv2.GaussianBlur(rng.normal(0, 400, (1024, 1024)), (0, 0), 1.5)
bands = shared + [cv2.resize(rng.uniform(400, 1100, (32, 32)), (1024, 1024)) for _ in "bgrn"]
pair = {"pan": (bands.mean(0)[None], 1), "ms": (bands.reshape(4, 256, 4, 256, 4).mean((2, 4)), 4)}
for name, (block, ratio) in pair.items():
    size, step = side // ratio, 1024 // ratio
    place = "EPSG:32631", Affine(0.5 * ratio, 0, 500000, 0, -0.5 * ratio, 5000000)
    with rasterio.open(f"{folder}/{name}.tif", "w", "GTiff", size, size, len(block), *place,
                       dtype="uint16", tiled=True) as out:
        for y in range(0, size, step):
            row = np.tile(block.clip(1).astype("uint16"), -(-size // step))[:, : size - y, :size]
            out.write(row, window=((y, y + row.shape[1]), (0, size)))
"""
GDAL = """
import sys, rasterio.shutil
source = lambda name, band: (f"<SourceFilename>{sys.argv[1]}/{name}.tif</SourceFilename>"
                             f"<SourceBand>{band}</SourceBand>")
bands = "".join(f'<SpectralBand dstBand="{n}">{source("ms", n)}</SpectralBand>' for n in "1234")
vrt = ('<VRTDataset subClass="VRTPansharpenedDataset"><PansharpeningOptions><NumThreads>ALL_CPUS'
       f'</NumThreads><PanchroBand>{source("pan", 1)}</PanchroBand>{bands}'
       '</PansharpeningOptions></VRTDataset>')
rasterio.shutil.copy(vrt, f"{sys.argv[1]}/gdal.tif", driver="COG", compress="DEFLATE", level=1,
                     predictor="YES", overview_resampling="AVERAGE", num_threads="ALL_CPUS")
"""


def rows(side_px):
    for side in (side_px, round(side_px * 10**0.5 / 4) * 4):
        with tempfile.TemporaryDirectory() as scratch:
            timed("-c", PAIR, scratch, side)
            pair = Path(scratch, "pan.tif"), Path(scratch, "ms.tif")
            runs = {
                "skytally": skytally("pansharpen", *pair, "-o", Path(scratch, "sharp.tif")),
                "GDAL": timed("-c", GDAL, scratch),
            }
        for name, run in runs.items():
            figures = f"{run.seconds:.1f}", f"{run.cpu_seconds:.1f}", f"{run.peak_mb:.0f}"
            yield f"{side**2 / 1e6:.0f}", name, *figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=4096, help="Of the smaller pan image, in px.")
    table(["Mpx, 4 bands", "Tool", "Wall s", "CPU s", "Peak MB"], rows(parser.parse_args().side))
