"""Saved vehicles in the place of a model. Where they did not look must not count as empty."""

from __future__ import annotations

import hashlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from skytally.boxes import Detections
from skytally.boxes.ground import measured
from skytally.datasets.formats.results import is_in_pixels
from skytally.datasets.names import owners
from skytally.errors import InputError
from skytally.files.output import PathLike
from skytally.files.vehicles import as_detections, write_detections
from skytally.pipeline import Scan
from skytally.workflows.saved_predictions import SavedPredictions

_LONGEST_VEHICLE_M = 40


class SavedVehicles:
    def __init__(self, model: PathLike, conf: float | None, classes: Any) -> None:
        self._saved = SavedPredictions(model, conf=conf, classes=classes)
        self._path, self.name = self._saved.path, self._saved.name
        self.conf = self._saved.conf
        self._scope = self._saved.scope
        self._is_vector = not is_in_pixels(self._path)
        self._scenes: list[str] = []
        self._sought: set[str] = set()
        self._used = False

    def check(self, scenes: Sequence[str], zones: Sequence[str] | None) -> None:
        """Before the run. `zones` are the `zone_digests` of what will be counted."""
        self._saved.check(scenes)
        if self._scope is not None:
            own = owners(self._scope.scenes, scenes, self._path)
            self._sought = {scenes[position] for position in own if position is not None}
        counted = self._scope.zones if self._scope else None
        if counted is not None and (zones is None or set(zones) - set(counted)):
            raise InputError(
                f"{self._path} holds only the vehicles of the zones and rule that it was counted "
                "with. For others, use a file from `skytally detect`."
            )

    def on(self, scan: Scan) -> Detections:
        """The vehicles in the scene's frame, on the ground that it shows."""
        grid = scan.grid
        if self._scope is not None and scan.windows and scan.name not in self._sought:
            raise InputError(f"{self._path} is not about the scene {scan.name}. Detect on it too.")
        found = self._saved.for_scene(scan.name, grid.width, grid.height)
        if found.crs is None:
            found = found.transformed(grid.transform, grid.crs)
        elif grid.crs is None:
            raise InputError(
                f"{self._path} is on the map, and {scan.name} is not. Georeference it."
            )
        found = found.to_crs(grid.crs)
        here = shapely.intersects_xy(scan.ground.footprint, *found.centres.T)
        self._used |= bool(here.any())
        if self._scope is None and self._is_vector and scan.windows and not len(found):
            self._scenes.append(scan.name)
        found = found[scan.ground.shows(found.centres)]
        if (
            len(found)
            and grid.crs
            and np.median(measured(found[:99]).columns["length_m"]) > _LONGEST_VEHICLE_M
        ):
            raise InputError(
                f"{self._path} holds shapes far larger than vehicles. Is it the zones?"
            )
        return found

    def check_after(self) -> None:
        """A file that does not list its scenes must have vehicles on those that it is used for."""
        if self._scope is not None or not self._is_vector or self._saved.is_empty:
            return
        if self._scenes or not self._used:
            where = self._scenes[0] if self._scenes else "any scene"
            raise InputError(
                f"{self._path} has no vehicle on {where}, and may not be about it. Leave that "
                "scene out, or save detections as .gpkg, which records where they were sought."
            )


def zone_digests(shapes: NDArray[np.object_], rule: object) -> list[str]:
    salt = repr(rule).encode()
    return [hashlib.sha256(salt + wkb).hexdigest()[:12] for wkb in shapely.to_wkb(shapes)]


@contextmanager
def as_file(detections: Any) -> Iterator[PathLike]:
    """A file, a result of `detect`, `Detections` or a GeoDataFrame, as a file."""
    if isinstance(detections, str | os.PathLike):
        if (
            not all(Path(p).exists() for p in str(detections).split(","))
            and not Path(detections).exists()
        ):
            raise InputError(f"{detections} does not exist.")
        yield detections
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "detections.gpkg")
        if hasattr(detections, "save"):
            detections.save(path)
        else:
            write_detections(as_detections(detections), path)
        yield path
