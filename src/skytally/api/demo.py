"""`demo`: the real pipeline on a drawn car park."""

from __future__ import annotations

import geopandas as gpd
import rasterio
import shapely
from affine import Affine

from skytally.api.count import FILES, Counts, count
from skytally.boxes.detections import apply_affine
from skytally.files.output import check_free, staged_folder
from skytally.imagery.synthetic import draw_car_park
from skytally.options import PathLike
from skytally.results.vehicles import write_detections

_GSD_M = 0.3
_CRS = "EPSG:32631"
_ON_MAP = Affine(1, 0, 500_000, 0, -1, 100_000)
"""Open sea in the Gulf of Guinea, where nobody will take it for a real place."""
_SCENE, _LOTS, _TRUTH = "synthetic.tif", "synthetic_lots.geojson", "synthetic_truth.gpkg"


def demo(folder: PathLike = "skytally-demo", *, overwrite: bool = False) -> Counts:
    """Draw a synthetic scene with its lots and true vehicles, count it, and save it all.

    >>> skytally.demo("another-demo").table["count"].tolist()
    [130, 34, 28]
    """
    check_free((f"{folder}/{name}" for name in (_SCENE, _LOTS, _TRUTH, *FILES)), overwrite)
    park = draw_car_park()
    rgb = park.photograph(_GSD_M)
    lots = gpd.GeoDataFrame(
        [(lot.name, lot.capacity, lot.vehicles) for lot in park.lots],
        columns=["name", "capacity", "reference"],
        geometry=shapely.transform(
            [lot.outline for lot in park.lots], lambda xy: apply_affine(_ON_MAP, xy)
        ),
        crs=_CRS,
    )
    with staged_folder(folder, overwrite) as scratch:
        with rasterio.MemoryFile() as memory:
            transform = _ON_MAP @ Affine.scale(_GSD_M)
            with memory.open(
                driver="GTiff",
                width=rgb.shape[1],
                height=rgb.shape[0],
                count=3,
                dtype="uint8",
                crs=_CRS,
                transform=transform,
            ) as scene:
                scene.write(rgb.transpose(2, 0, 1))
                scene.update_tags(TIFFTAG_IMAGEDESCRIPTION="Synthetic: drawn by skytally demo")
            (scratch / _SCENE).write_bytes(memory.read())
        (scratch / _LOTS).write_text(lots.to_json(to_wgs84=True, drop_id=True))
        write_detections(park.vehicles.transformed(_ON_MAP, _CRS), scratch / _TRUTH)
        counts = count(scratch / _SCENE, scratch / _LOTS)
        counts.write(scratch)
    return counts
