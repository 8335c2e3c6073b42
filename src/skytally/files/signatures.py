"""Telling skytally's own output by what it holds, where no manifest vouches for it.

That is a single output file, a GeoPackage that a GIS has opened, and whatever release 0.2 wrote.
New kinds of files in an output folder need nothing here.
"""

import base64
import json
import mmap
import re
import sqlite3
from collections.abc import Collection
from contextlib import closing
from functools import cached_property
from pathlib import Path, PurePosixPath

_LAYER = rb"(?s)written_by\W+skytally|score.{1,99}length_m.{1,99}width_m.{1,99}heading_deg"
_DATASET = rb'\A.{1,40}"skytally_format_version"'
_CONTENT = {
    r".*\.(geo)?(json|parquet)": _LAYER,
    r".*\.fgb": _LAYER + rb"|heading_deg.{1,99}width_m.{1,99}length_m.{1,99}score",
    r".*\.(geo)?json": rb'\A\{\n"type": "FeatureCollection",[^[]*"features": \[\s*\]\s*\}\s*\Z',
    r".*\.json": _DATASET,
    r".*\.coco\.json": rb'\A\[(\]|\{"image_id":.{1,999}"category_name":)',
    r".*\.zip": rb"written by skytally\Z",
    r".*": rb'(?s)\A\{\s*"format_version": ?\d+,.{0,2000}"(interval|arch|job|identity)":',
    r"report\.html": "(?s)\\A.{1,400} · skytally</title>".encode(),
    r"zones\.csv": rb"\A(\xef\xbb\xbf)?scene,date,zone,count,.*,status,(reason,)?gsd_m,model",
    r"zones\.xlsx": rb"written_by skytally\Z",
    r"totals\.csv": rb"\Adate,count,count_low,count_high,change,zones,index\n",
    r"tables\.tex": rb"\A% These need \\usepackage\{booktabs,graphicx\}",
    r"synthetic\.tif": rb"Synthetic: drawn by skytally demo",
    r"synthetic_lots\.geojson": rb'\A.{1,99}"name": "North", "capacity": 156, "reference": 130\}',
}
"""By the pattern of a file's name, what it holds if it is skytally's."""
_COMPANIONS = {
    r"model\.(onnx|safetensors|pt|pth|py)|curves\.(csv|png)|checkpoint\.pt|stage-.*": "run.json",
    r"features\.npy": "embedding.csv",
    r"data\.yaml": "skytally.json",
}
"""Files with no mark of their own, and the file of skytally's that they are written with."""
_SCORE_TABLE = rb"\A(\xef\xbb\xbf)?(model|choice|dataset|strategy|run|box_metric),"
_OTHER_LAYERS = (
    rb'"zones".*"coverage".*"density_per_m2".*"status".*"gsd_m"|"mistakes".*"score".*"mistake"'
    rb'|"synthetic_truth".*"class" TEXT, "score" REAL\)|"labels".*"score".*"labelled_by"'
)
_USER_TABLES = """SELECT sql FROM sqlite_master WHERE type IN ('table', 'view')
    AND name NOT GLOB 'gpkg_*' AND name NOT GLOB 'rtree_*' AND name NOT GLOB 'sqlite_*'
    AND name != 'layer_styles'"""


class Signatures:
    """Recognises the files of one folder. Those in its `manifest` vouch for no dataset's files."""

    def __init__(self, folder: Path, manifest: Collection[str]) -> None:
        self._folder, self._manifest = folder, manifest

    def is_own(self, name: str) -> bool:
        """Whether skytally wrote the file, whose `name` is its path within the folder."""
        try:
            return self._recognise(name, self._folder / name)
        except (OSError, ValueError, KeyError, sqlite3.Error):  # what cannot be read is not ours
            return False

    def _recognise(self, name: str, path: Path) -> bool:
        if name.startswith("report_files/"):
            return f'"{name}"'.encode() in self._report
        if name.startswith("report_figures/"):  # the report holds each picture, but no PDF
            picture = path.with_suffix(".png") if path.suffix == ".pdf" else path
            return picture.is_file() and base64.b64encode(picture.read_bytes()) in self._report
        if "/" in name:
            return path.name in self._dataset_files or is_dataset_file(path)
        if path.suffix.lower() == ".gpkg":
            return _is_own_geopackage(path)
        return (
            any(re.fullmatch(n, name) and self.is_own(other) for n, other in _COMPANIONS.items())
            or any(re.fullmatch(n, name.lower()) and _holds(path, c) for n, c in _CONTENT.items())
            or (path.suffix == ".csv" and bool(self._report) and _holds(path, _SCORE_TABLE))
            or (path.suffix.lower() in {".tif", ".tiff"} and _is_pansharpened(path))
        )

    @cached_property
    def _report(self) -> bytes:
        """The page beside the pictures and score tables, if skytally wrote it."""
        return (self._folder / "report.html").read_bytes() if self.is_own("report.html") else b""

    @cached_property
    def _dataset_files(self) -> set[str]:
        """The names of the images that a dataset lists, and of their labels and places."""
        lists = [path for path in self._folder.glob("*.json") if path.name not in self._manifest]
        return {
            name
            for path in filter(is_dataset_file, lists)
            for image in json.loads(path.read_bytes())["images"]
            for file in [PurePosixPath(image["file_name"])]
            for name in (file.name, f"{file.stem}.txt", f"{file.name}.aux.xml")
        }


def is_dataset_file(path: Path) -> bool:
    """Whether it is a COCO file or a `skytally.json` that skytally wrote."""
    return path.suffix == ".json" and _holds(path, _DATASET)


def _holds(path: Path, pattern: bytes) -> bool:
    if not (path.is_file() and path.stat().st_size):
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return bool(re.search(pattern, content))


def _is_own_geopackage(path: Path) -> bool:
    """It has one layer, which is ours. QGIS may have added styles."""
    with closing(sqlite3.connect(path)) as database:
        layers = [sql.encode() for (sql,) in database.execute(_USER_TABLES)]
        if len(layers) != 1:
            return False
        if re.search(_LAYER + b"|" + _OTHER_LAYERS, layers[0]):
            return True
        notes = database.execute("SELECT metadata FROM gpkg_metadata")
        return any(re.search(_LAYER, note.encode()) for (note,) in notes)


def _is_pansharpened(path: Path) -> bool:
    """A Cloud Optimized GeoTIFF with `pansharpen`'s unusual settings, down to DEFLATE level 1."""
    if not _holds(path, rb"(?s)\A.{1,80}LAYOUT=IFDS_BEFORE_DATA"):
        return False
    import rasterio

    with rasterio.open(path) as raster:
        start = int(raster.get_tag_item("BLOCK_OFFSET_0_0", "TIFF", bidx=1) or 0)
        is_alike = raster.nodata == 0 and "PREDICTOR" in raster.tags(ns="IMAGE_STRUCTURE")
    return is_alike and _holds(path, rb"(?s)\A.{%d}\x78\x01" % start)
