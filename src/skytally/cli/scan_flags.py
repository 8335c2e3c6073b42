"""The flags of every command that runs models over scenes, and how such a command ends."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from skytally.cli.splice import splice
from skytally.errors import ImageryError

Scenes = Annotated[
    list[str] | None,
    Argument(metavar="SCENE", help="Rasters, folders, globs, COG URLs, or STAC items."),
]


def _flag(kind: Any, default: Any, flag: str, metavar: str | None, text: str) -> tuple[Any, Any]:
    return Annotated[kind, Option(flag, metavar=metavar, help=text)], default


_FLAGS = {
    "gsd_m": _flag(
        float | None, None, "--gsd", "M", "Pixel size of images that are not on the map."
    ),
    "bands": _flag(str | None, None, "--bands", "R,G,B", "Band numbers, counted from 1."),
    "stac": _flag(str | None, None, "--stac", "URL", "Search this STAC API for scenes."),
    "collection": _flag(list[str] | None, None, "--collection", "NAME", "A collection to search."),
    "dates": _flag(str | None, None, "--dates", "FROM/TO", "Dates to search, such as 2018/2020."),
    "max_cloud_percent": _flag(float | None, None, "--max-cloud", "PERCENT", "The most cloud."),
    "asset": _flag(str | None, None, "--asset", "NAME", "The asset to take from STAC items."),
    "pan": _flag(str | None, None, "--pan", "FILE", "A panchromatic image to sharpen the scene."),
    "mask": _flag(
        list[str] | None,
        None,
        "--mask",
        "FILE",
        "Cloud or snow, as a raster or polygons. Repeat it, or give a folder, for one per date.",
    ),
    "mosaic": _flag(bool, False, "--mosaic", None, "Treat the tiles of one date as one image."),
    "model": _flag(
        list[str] | None,
        None,
        "--model",
        "MODEL",
        "A model or saved predictions; repeat it to fuse several. [default: builtin]",
    ),
    "fuse": _flag(str, "nms", "--fuse", "METHOD", "nms, soft-nms, wbf or vote."),
    "conf": _flag(
        float | None, None, "--conf", "SCORE", "The least score. [default: the model's own]"
    ),
    "classes": _flag(
        str | None, None, "--classes", "A,B", "Classes to keep. [default: road vehicles]"
    ),
    "quality": _flag(str, "fast", "--quality", "fast|best", "best is more accurate, and slower."),
    "model_gsd_m": _flag(
        float | None, None, "--model-gsd", "M", "The pixel size that the model works at."
    ),
    "tile_px": _flag(int | None, None, "--tile", "PX", "The side of a window."),
    "overlap": _flag(
        float | None, None, "--overlap", "SHARE", "How much windows overlap, such as 0.2."
    ),
    "merge": _flag(str, "core", "--merge", "core|nms|sahi", "How windows are joined."),
    "device": _flag(str, "cpu", "--device", "cpu|cuda", "Where the model runs."),
    "scheduler": _flag(str | None, None, "--scheduler", "ADDRESS", "Run on this Dask cluster."),
}


def with_scan_flags(*without: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Put the flags in the place of a command's `**options`."""
    flags = {name: flag for name, flag in _FLAGS.items() if name not in without}
    return partial(splice, flags=flags)


def finish(progress_file: Path, failed: Sequence[str]) -> None:
    """Once output is written: forget the progress, or keep it and name the scenes that failed."""
    if failed:
        names = ", ".join(failed[:10]) + (", ..." if len(failed) > 10 else "")
        raise ImageryError(f"Failed scenes: {len(failed)} ({names}). The rest were written.")
    progress_file.unlink(missing_ok=True)
