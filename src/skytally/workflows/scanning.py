"""What `detect` and `count` share: from scenes and models to each scene's vehicles."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from skytally.boxes import Detections
from skytally.boxes.ground import measured, with_sides
from skytally.detectors.load import Model
from skytally.errors import ImageryError, ImageryWarning, InputError
from skytally.files.output import PathLike
from skytally.files.spool import Spool
from skytally.imagery import Scene
from skytally.imagery.clouds import MaskSource
from skytally.pipeline import Failure, Input, Plan, Scan, scan_scenes
from skytally.pipeline.journal import Journal
from skytally.workflows.ensemble import Ensemble


class ScanOptions(TypedDict, total=False):
    """The keyword arguments that `detect` and `count` share. Each has the flag of its name.

    Keys:
        model: None for the built-in one; a model file, saved predictions or a `Detector`; or a
            list of them to fuse.
        fuse: How several models are fused: `nms`, `soft-nms`, `wbf` or `vote`.
        gsd_m: The pixel size of images that are not on the map.
        stac: The address of a STAC API to search for scenes, by the zones if there are any.
        collection: The collections to search.
        dates: A date or range to search, such as `2018/2020-06`.
        max_cloud_percent: The most cloud that a scene found may have.
        asset: The asset to take from STAC items, or three for red, green and blue.
        bands: The numbers of red, green and blue, counted from 1.
        pan: A panchromatic image that sharpens the scene.
        mask: A raster or vector file, or a GeoDataFrame, of cloud or snow; or a list, folder or
            glob of them. One that is named for a scene or a date is for that alone.
        mosaic: Treat the tiles of one date as one image.
        model_gsd_m: The pixel size that the model works at.
        conf: The least score of a vehicle.
        classes: The classes to keep.
        tile_px: The side of a window.
        overlap: The share of a window that it has in common with the next.
        merge: How windows are joined: `core`, `nms` or `sahi`.
        quality: `fast` or `best`.
        device: `cpu` or `cuda`.
        scheduler: The address of a Dask scheduler, or a `distributed.Client`.
        resume: A file in which progress is kept, and from which a killed run goes on.
    """

    model: Model | Sequence[Model]
    fuse: str
    gsd_m: float | None
    stac: str | None
    collection: str | Sequence[str] | None
    dates: str | None
    max_cloud_percent: float | None
    asset: str | None
    bands: str | Sequence[int] | None
    pan: PathLike | None
    mask: MaskSource
    mosaic: bool
    model_gsd_m: float | None
    conf: float | None
    classes: str | Sequence[str] | None
    tile_px: int | None
    overlap: float | None
    merge: str
    quality: str
    device: str
    scheduler: Any
    resume: PathLike | None


def listed_models(options: ScanOptions) -> list[Model]:
    models: Any = options.get("model")
    return list(models) or [None] if isinstance(models, list | tuple) else [models]


def load_models(options: ScanOptions) -> Ensemble:
    if unknown := options.keys() - ScanOptions.__optional_keys__:
        known = ", ".join(ScanOptions.__annotations__)
        raise TypeError(f"Unknown argument {min(unknown)!r}. The options are: {known}.")
    given: Any = options
    names = "conf", "classes", "tile_px", "overlap", "device", "quality"
    settings = {name: given[name] for name in names if name in given}
    return Ensemble(
        listed_models(options),
        options.get("fuse", "nms"),
        gsd_m=options.get("model_gsd_m"),
        **settings,
    )


class Scanner:
    """Iterates over finished scenes with their vehicles, and collects those that failed.

    Args:
        area: Gives the shapes of a scene to look at. None looks everywhere.
        survey: Also outline unseen ground.
        pictures: Where to keep pictures, if any are wanted.
        zones: The `zone_digests` of the zones, if only their vehicles matter.
    """

    def __init__(
        self,
        inputs: Sequence[Input],
        models: Ensemble,
        options: ScanOptions,
        *,
        area: Callable[[Scene], NDArray[np.object_]] | None = None,
        survey: bool = False,
        pictures: Spool | None = None,
        zones: Sequence[str] | None = None,
    ) -> None:
        models.check([source.name for source in inputs], zones)
        self.failures: list[Failure] = []
        self._inputs, self._models, self._scheduler = inputs, models, options.get("scheduler")
        self._plan = Plan(models.detectors, options.get("merge", "core"), area, survey, pictures)
        if isinstance(path := options.get("resume"), bool) and path:
            raise InputError("resume=True names no file. Give one in which to keep the progress.")
        self._journal = Journal(Path(path), models.identities()) if path else None

    def __iter__(self) -> Iterator[tuple[Scan, Detections]]:
        on_map = set()
        try:
            for result in scan_scenes(
                self._inputs, self._plan, scheduler=self._scheduler, journal=self._journal
            ):
                if isinstance(result, Failure):
                    self.failures.append(result)
                    continue
                on_map.add(result.ground.crs is not None)
                if len(on_map) > 1:
                    raise InputError(
                        f"Of {result.name} and the scenes before it, only some are on the map. "
                        "Run plain images on their own."
                    )
                yield result, _described(self._models.vehicles(result), result)
        except KeyboardInterrupt:
            self._keep_progress()
            raise
        if len(self.failures) == len(self._inputs):
            others = len(self.failures) - 1
            first = self.failures[0].error
            raise ImageryError(f"{first} All {others + 1} scenes failed.") if others else first
        self._models.check_after()
        for failure in self.failures:
            warnings.warn(f"{failure.name} was left out: {failure.error}", ImageryWarning, 3)
        if self.failures:
            self._keep_progress()

    def _keep_progress(self) -> None:
        if self._journal is not None:
            self._journal.save()


def _described(found: Detections, scan: Scan) -> Detections:
    found = found[np.argsort(-found.score, kind="stable")].with_columns(scene=scan.name)
    if found.crs is not None:
        return measured(found)
    first, second = found.sides
    return with_sides(found, first @ scan.ground.to_metres, second @ scan.ground.to_metres)


def common_crs(frames: Iterable[str | None]) -> str | None:
    """The scenes' own CRS, or longitude and latitude where they differ."""
    first, *others = dict.fromkeys(frames)
    if not others:
        return first
    from pyproj import CRS

    return first if all(CRS(first).equals(other) for other in others) else "EPSG:4326"
