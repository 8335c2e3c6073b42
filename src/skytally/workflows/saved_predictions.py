"""A file of predictions, scene by scene."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from skytally.boxes import Detections
from skytally.boxes.groups import numbered, rows_of_groups
from skytally.boxes.overlap import PICTURE_COLUMNS
from skytally.datasets.formats.results import Results, is_in_pixels, read_results
from skytally.datasets.names import spellings
from skytally.detectors.classes import counted_classes
from skytally.detectors.load import named_paths
from skytally.errors import InputError
from skytally.files.output import PathLike
from skytally.files.vehicles import read_detections, read_scope

USUAL_CONF = 0.25
_MODEL_SUFFIXES = {".pt", ".pth", ".onnx", ".py", ".safetensors"}


def is_saved(model: object) -> bool:
    """Whether `--model` names saved predictions, and not a network."""
    if not isinstance(model, str | os.PathLike) or model == "builtin":
        return False
    path = named_paths(model)[0]
    if path.is_dir():
        has_weights = any(entry.suffix in _MODEL_SUFFIXES for entry in path.iterdir())
        return not has_weights and not (path / "weights").is_dir()
    return path.is_file() and path.suffix.lower() not in _MODEL_SUFFIXES


class SavedPredictions:
    """Saved predictions in the place of a model, for counting, fusing and comparing.

    COCO results that number their images come as `RESULTS.json,ANNOTATIONS.json`, where the
    second file gives the images and classes their names.
    """

    def __init__(
        self,
        model: PathLike,
        *,
        conf: float | None = None,
        classes: str | Sequence[str] | None = None,
    ) -> None:
        self.path, *index = named_paths(model)
        self.name, self.scope = self.path.stem, read_scope(self.path)
        own_conf = USUAL_CONF if self.scope is None or self.scope.conf is None else self.scope.conf
        self.conf = own_conf if conf is None else conf
        self._saved: Results | None = None
        if is_in_pixels(self.path):
            self._saved = read_results(self.path, None, index[0] if index else None)
            self._found = self._saved.found
        else:
            self._found = read_detections(self.path)
        self.classes = counted_classes(self._found.classes, classes, self.name)

    @property
    def is_empty(self) -> bool:
        """Whether the file holds no boxes at all."""
        return not len(self._found)

    def check(self, scene_names: Sequence[str]) -> None:
        """Refuse scenes that the file cannot be about, which would count as empty."""
        keys, saved = {spellings(name).stem for name in scene_names}, self._saved
        if saved and saved.listed and (missing := keys - saved.listed):
            raise InputError(f"{self.path} does not list the scene {min(missing)} as an image.")
        if self._rows and not (saved and saved.listed) and not keys & self._rows.keys():
            raise InputError(
                f"{self.path} is about images such as {next(iter(self._rows))}, and no scene has "
                "such a name. For numbered COCO images, give RESULTS.json,ANNOTATIONS.json."
            )

    def for_scene(self, name: str, width: int, height: int) -> Detections:
        """The vehicles in that scene's own pixels, or on the map if the file is.

        Boxes on the map that name no scene are all returned; keep those that the scene shows.
        """
        rows = self._rows.get(spellings(name).stem, np.zeros(0, int)) if self._rows else slice(None)
        size = np.array([[width, height]])
        found = self._saved.in_pixels(rows, size) if self._saved else self._found[rows]
        return replace(found[found.score >= self.conf].with_classes(self.classes), columns={})

    @cached_property
    def _rows(self) -> dict[str, Any]:
        """Row numbers by scene, or nothing where the file names no scenes."""
        if self._saved:
            images, image = self._saved.images, self._saved.image
        elif column := next((c for c in PICTURE_COLUMNS if c in self._found.columns), None):
            images, image = numbered(self._found.columns[column].tolist())
        else:
            return {}
        keys, key = numbered([spellings(name).stem for name in images])
        return dict(zip(keys, rows_of_groups(key[image], len(keys)), strict=True))
