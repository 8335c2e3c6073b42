"""Predictions that another program saved: COCO results, YOLO text, or a vector file."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from skytally.boxes import Detections
from skytally.datasets.source import read_text, records
from skytally.detectors.classes import counted_classes
from skytally.detectors.load import named_paths
from skytally.errors import InputError
from skytally.files.limits import check_file
from skytally.files.output import PathLike
from skytally.files.suffixes import IMAGE_SUFFIXES

_MOST_MB = 2000
_MODEL_SUFFIXES = {".pt", ".pth", ".onnx", ".py", ".safetensors"}
_TEXT_FILES = "*.[tT][xX][tT]"
_NAME_FILES = {"classes.txt", "labels.txt"}


@dataclass(frozen=True)
class Picture:
    """An image that predictions can refer to, by its name or its COCO id."""

    name: str
    width: int
    height: int
    id: int | str | None = None


def is_saved(model: object) -> bool:
    """Whether `--model` names saved predictions, and not a network."""
    if not isinstance(model, str | os.PathLike) or model == "builtin":
        return False
    path = named_paths(model)[0]
    if path.is_dir():
        has_weights = any(entry.suffix in _MODEL_SUFFIXES for entry in path.iterdir())
        return not has_weights and not (path / "weights").is_dir()
    return path.is_file() and path.suffix.lower() not in _MODEL_SUFFIXES


def is_in_pixels(path: PathLike) -> bool:
    """Whether it is COCO or YOLO predictions, and not a vector file."""
    file = Path(path)
    if file.is_dir():
        return file.suffix.lower() != ".gdb" and not any(file.glob("*.shp"))
    if file.suffix.lower() != ".json":
        return file.suffix.lower() == ".txt"
    with file.open("rb") as stream:
        return b'"Feature' not in stream.read(65536).replace(b"\0", b"")


def read_predictions(
    path: PathLike, pictures: Sequence[Picture], categories: Mapping[int, str] | None = None
) -> Detections:
    """COCO results or YOLO text as boxes in pixels, in file order, with an `image` column.

    Args:
        path: A COCO results list or whole COCO file; or a YOLO text file, or a folder of them.
        pictures: The images. A prediction for any other is an error.
        categories: Class names by COCO id. YOLO's class numbers count through them in order.
    """
    saved = _read(Path(path), categories)
    known = {str(picture.id): picture for picture in pictures if picture.id is not None}
    named = {_key(picture.name): picture for picture in pictures}
    parts = []
    for image in saved.images:
        by_id = known.get(image) if saved.by_id else None
        if not (picture := by_id or named.get(_key(image))):
            raise InputError(f"{path} has predictions for the image {image}, which is not known.")
        parts.append(picture)
    names = np.array([picture.name for picture in parts], object)
    sizes = np.reshape([(picture.width, picture.height) for picture in parts], (-1, 2))
    return saved.in_pixels(slice(None), sizes[saved.image]).with_columns(image=names[saved.image])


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
        self.name, self.conf = self.path.stem, 0.25 if conf is None else conf
        self._saved: _Saved | None = None
        if is_in_pixels(self.path):
            self._saved = _read(self.path, None, index[0] if index else None)
            self._found = self._saved.found
        else:
            from skytally.files.vehicles import read_detections

            self._found = read_detections(self.path)
        self.classes = counted_classes(self._found.classes, classes, self.name)

    @property
    def is_empty(self) -> bool:
        """Whether the file holds no boxes at all."""
        return not len(self._found)

    def check(self, scene_names: Sequence[str]) -> None:
        """Refuse scenes that the file cannot be about, which would count as empty."""
        keys, saved = set(map(_key, scene_names)), self._saved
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
        rows = self._rows.get(_key(name), np.zeros(0, int)) if self._rows else slice(None)
        size = np.array([[width, height]])
        found = self._saved.in_pixels(rows, size) if self._saved else self._found[rows]
        return replace(found[found.score >= self.conf].with_classes(self.classes), columns={})

    @cached_property
    def _rows(self) -> dict[str, Any]:
        """Row numbers by scene, or nothing where the file names no scenes."""
        if self._saved:
            images, image = self._saved.images, self._saved.image
        elif column := next((c for c in ("scene", "image") if c in self._found.columns), None):
            images, image = _numbered(self._found.columns[column].tolist())
        else:
            return {}
        keys, key = _numbered([_key(name) for name in images])
        order = np.argsort(key[image], kind="stable")
        starts = np.searchsorted(key[image][order], np.arange(1, len(keys)))
        return dict(zip(keys, np.split(order, starts), strict=False))


@dataclass(frozen=True)
class _Saved:
    found: Detections
    images: list[str]
    image: Any
    """Each box's position in `images`."""
    normalised: bool = False
    by_id: bool = False
    listed: frozenset[str] = frozenset()
    """The images that were looked at, where the file says so."""

    def in_pixels(self, rows: Any, sizes: Any) -> Detections:
        found = self.found[rows]
        return replace(found, corners=found.corners * sizes[:, None]) if self.normalised else found


def _key(name: str) -> str:
    path = PurePosixPath(str(name).replace("\\", "/").lower())
    return path.stem if path.suffix in {*IMAGE_SUFFIXES, ".txt"} else path.name


def _numbered(values: Sequence[Any]) -> tuple[list[str], Any]:
    position = {value: index for index, value in enumerate(dict.fromkeys(values))}
    return list(map(str, position)), np.fromiter(map(position.__getitem__, values), int)


def _read(path: Path, categories: Mapping[int, str] | None, index: Path | None = None) -> _Saved:
    try:
        if path.suffix.lower() == ".json":
            saved = _read_coco(path, categories, index)
        else:
            saved = _read_yolo(path, [name for _, name in sorted((categories or {}).items())])
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is not a file of COCO or YOLO predictions: {cause}.") from error
    score = saved.found.score
    if not (np.isfinite(saved.found.corners).all() and ((score >= 0) & (score <= 1)).all()):
        raise InputError(f"{path} has a box that is not a number, or a score outside 0 to 1.")
    return saved


def _load_json(path: Path) -> Any:
    return json.loads(check_file(path, _MOST_MB).read_bytes())


def _read_coco(path: Path, categories: Mapping[int, str] | None, index: Path | None) -> _Saved:
    content = _load_json(path)
    rows = content["annotations"] if isinstance(content, dict) else content
    lists = _load_json(index) if index else content if isinstance(content, dict) else {}
    categories = {c["id"]: c["name"] for c in lists.get("categories", ())} or categories
    kinds, kind = _numbered([row["category_id"] for row in rows])
    if categories and (unknown := set(kinds) - set(map(str, categories))):
        raise InputError(
            f"{path} has the category id {min(unknown)}; the known ids are {sorted(categories)}."
        )
    names = {str(key): name for key, name in (categories or {}).items()}
    if not names and len(kinds) == 1:
        names = {kinds[0]: "vehicle"}
    found = _coco_boxes(rows, kind, [names.get(key, key) for key in kinds])
    found = found.with_classes(list(dict.fromkeys(names.values())) or sorted(kinds) or ["vehicle"])
    images, image = _numbered([row["image_id"] for row in rows])
    files = {str(entry["id"]): entry["file_name"] for entry in lists.get("images", ())}
    listed = frozenset(map(_key, files.values()))
    named = [files.get(key, key) for key in images]
    return _Saved(found, named, image, by_id=not files, listed=listed)


def _coco_boxes(rows: list[Any], kind: Any, names: list[str]) -> Detections:
    score = np.array([row.get("score", 1) for row in rows], float)
    if rows and "poly" in rows[0]:  # how Ultralytics and MMRotate save oriented boxes
        return Detections.from_corners([row["poly"] for row in rows], score, kind, names)
    numbers = np.fromiter(chain.from_iterable(row["bbox"] for row in rows), float)
    if len(numbers) != 4 * len(rows):
        raise ValueError("each bbox must be x, y, width, height")
    return Detections.from_xyxy(numbers.reshape(-1, 2, 2).cumsum(1), score, kind, names)


def _read_yolo(path: Path, names: list[str]) -> _Saved:
    nested = sorted(path.glob(f"labels/**/{_TEXT_FILES}"))
    texts = [path] if path.is_file() else nested or sorted(path.glob(_TEXT_FILES))
    files = [f for f in texts if f.name.lower() not in _NAME_FILES and not f.name.startswith("._")]
    if not path.exists() or not texts:
        raise InputError(f"{path} holds no model, and no YOLO .txt predictions.")
    for listing in (file for file in texts if file.name.lower() in _NAME_FILES):
        names = [line for line in map(str.strip, read_text(listing).splitlines()) if line]
    tables = [_yolo_rows(file) for file in files]
    rows = np.concatenate([np.zeros((0, 10)), *tables])
    ids, corners, score = rows[:, 0].astype(int), rows[:, 1:9], rows[:, 9]
    if names and len(ids) and ids.max() >= len(names):
        raise InputError(f"{path} has the class number {ids.max()}, for the classes {names}.")
    if not names:
        seen, ids = np.unique(ids, return_inverse=True)
        names = ["vehicle"] if set(seen) <= {0} else list(map(str, seen))
    image = np.repeat(np.arange(len(files)), list(map(len, tables)))
    found = Detections.from_corners(corners, score, ids, names)
    return _Saved(found, [file.name for file in files], image, normalised=True)


def _yolo_rows(file: Path) -> Any:
    """Rows of class, eight corner values and score."""
    lines = [words for _, words in records(read_text(file))]
    if not lines:
        return np.zeros((0, 10))
    widths = set(map(len, lines))
    if len(widths) > 1 or not widths <= {5, 6, 9, 10}:
        raise InputError(f"{file}: each line must be a class, 4 or 8 box values, then a score.")
    rows = np.array(lines, float)
    score = rows[:, -1] if rows.shape[1] % 2 == 0 else np.ones(len(rows))
    boxes = rows[:, 1 : 5 if rows.shape[1] < 9 else 9]
    if np.abs(boxes).max() > 2:
        raise InputError(f"{file} has boxes in pixels. YOLO text divides them by the image's size.")
    if boxes.shape[1] == 4:
        centre, half = boxes[:, :2], boxes[:, 2:] / 2
        boxes = Detections.from_xyxy(np.hstack([centre - half, centre + half])).corners
    return np.column_stack([rows[:, 0], boxes.reshape(-1, 8), score])
