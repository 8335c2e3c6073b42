"""COCO's JSON as typed records, which parse several times as fast as dicts."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from skytally.boxes.detections import Floats
from skytally.boxes.groups import Indices, number_runs

_NO_BOX = (np.nan,) * 4


class Entry(msgspec.Struct, gc=False):
    """A label or a prediction."""

    image_id: Any = None
    category_id: Any = None
    bbox: tuple[float | None, ...] | None = None
    score: float | None = None
    area: float | None = None
    iscrowd: Any = None
    segmentation: Any = None
    id: Any = None
    poly: Any = None
    oriented: Any = None
    point_only: Any = None
    difficult: Any = None
    labelled_by: Any = None
    outline: Any = None


class Document(msgspec.Struct):
    images: Any = None
    categories: Any = None
    annotations: list[Entry] | None = None


def mended(plain: dict[str, Any]) -> Document:
    """For a file that does not fit the types: a value that is no number costs only itself."""
    for entry in plain.get("annotations") or ():
        box = entry.get("bbox")
        entry["bbox"] = list(map(_number, box)) if isinstance(box, list) else None
        entry.update(area=_number(entry.get("area")), score=_number(entry.get("score")))
    return msgspec.convert(plain, Document)


def _number(value: Any) -> float | None:
    with suppress(TypeError, ValueError):
        return float(value)
    return None


def column(entries: Sequence[Entry], name: str) -> list[Any]:
    return list(map(attrgetter(name), entries))


def is_given(entries: Sequence[Entry], name: str) -> bool:
    """Whether any entry has a value there that is not empty, false or 0."""
    return any(map(attrgetter(name), entries))


def amounts(entries: Sequence[Entry], name: str) -> Floats:
    """NaN where there is none."""
    values = column(entries, name)
    if values.count(None) == len(values):
        return np.full(len(values), np.nan)
    return np.array(values, float)


def flags(entries: Sequence[Entry], name: str) -> NDArray[np.bool_]:
    if not is_given(entries, name):
        return np.zeros(len(entries), bool)
    values, position = ids(entries, name)
    is_set = [value.lower() in ("true", "yes") or (_number(value) or 0) > 0 for value in values]
    return np.array(is_set)[position]


def ids(entries: Sequence[Entry], name: str) -> tuple[list[str], Indices]:
    """The distinct ids as `id_key` spells them, and each entry's position among those."""
    values, position = number_runs(
        np.fromiter(map(attrgetter(name), entries), object, len(entries))
    )
    return list(map(id_key, values)), position


def id_key(number: object) -> str:
    """An id, which is the same as 1, 1.0 or "1"."""
    return str(number).removesuffix(".0")


def boxes(entries: Sequence[Entry]) -> Floats:
    """(N, 4) x min, y min, x max, y max; NaN where `bbox` is not four numbers."""
    rows = column(entries, "bbox")
    if None in rows or set(map(len, rows)) != {4}:
        rows = [row if row and len(row) == 4 else _NO_BOX for row in rows]
    xyxy = np.fromiter(chain.from_iterable(rows), float, 4 * len(rows)).reshape(-1, 4)
    xyxy[:, 2:] += xyxy[:, :2]
    return xyxy
