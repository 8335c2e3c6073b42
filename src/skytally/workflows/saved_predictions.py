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
from skytally.datasets.names import owners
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
        self._rows: dict[str, Any] = {}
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
        """Share out the boxes among these scenes. Refuse scenes that the file cannot be about,
        which would count as empty."""
        self._rows = self._rows_of(scene_names)
        if self.scope is not None:
            return
        if self._saved and self._saved.listed:
            listed = set(owners(self._saved.listed, scene_names, self.path))
            if missing := [name for n, name in enumerate(scene_names) if n not in listed]:
                raise InputError(f"{self.path} does not list the scene {missing[0]} as an image.")
        elif (images := self._images[0]) and not any(map(len, self._rows.values())):
            raise InputError(
                f"{self.path} is about images such as {images[0]}, and no scene has "
                "such a name. For numbered COCO images, give RESULTS.json,ANNOTATIONS.json."
            )

    def for_scene(self, name: str, width: int, height: int) -> Detections:
        """The vehicles in that scene's own pixels, or on the map if the file is.

        Boxes on the map that name no scene are all returned; keep those that the scene shows.
        """
        by_scene = self._rows if name in self._rows else self._rows_of([name])
        rows = by_scene[name] if self._images[0] else slice(None)
        size = np.array([[width, height]])
        found = self._saved.in_pixels(rows, size) if self._saved else self._found[rows]
        return replace(found[found.score >= self.conf].with_classes(self.classes), columns={})

    def _rows_of(self, scenes: Sequence[str]) -> dict[str, Any]:
        images, image = self._images
        owner = [len(scenes) if n is None else n for n in owners(images, scenes, self.path)]
        groups = rows_of_groups(np.array(owner, int)[image], len(scenes) + 1)
        return dict(zip(scenes, groups, strict=False))

    @cached_property
    def _images(self) -> tuple[list[str], Any]:
        """The scenes that the file names, if any, and each box's position among them."""
        if self._saved:
            return self._saved.images, self._saved.image
        if column := next((c for c in PICTURE_COLUMNS if c in self._found.columns), None):
            return numbered(self._found.columns[column].tolist())
        return [], np.zeros(0, int)
