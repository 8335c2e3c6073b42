"""Tells a dataset's format from its files' content."""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path

from skytally.datasets.formats.records import SIDECAR, Sidecar
from skytally.datasets.source import NUMBER, DatasetFiles, read_start, split_lines
from skytally.errors import InputError
from skytally.files.inputs import GEO_SUFFIXES, IMAGE_SUFFIXES, VECTOR_SUFFIXES

FORMATS = ("xview", "dota", "vedai", "dior", "fair1m", "vme", "coco", "yolo", "gis")
_FILES_LOOKED_AT = 200
_COCO_KEYS = re.compile(r'"(images|annotations|categories|info|licenses)"\s*:')


def recognise_format(source: DatasetFiles) -> str:
    if source.labels is not None or source.files(*IMAGE_SUFFIXES) == [source.path.absolute()]:
        return "gis"
    if source.path.is_dir() and (written := Sidecar(source.root).format) in FORMATS:
        return written
    json_files = [path for path in source.files(".geojson", ".json") if path.name != SIDECAR]
    starts = [read_start(path) for path in _pick_evenly(json_files)]
    if any("bounds_imcoords" in start for start in starts):
        return "xview"
    if source.path.is_file() and source.files(".yaml", ".yml"):
        return "yolo"
    votes = Counter(_xml_format(path) for path in _pick_evenly(source.files(".xml")))
    votes.update(_text_format(path) for path in _pick_evenly(source.files(".txt")))
    if found := [name for name, _ in votes.most_common() if name]:
        return found[0]
    features = [bool(re.search(r'"Feature(Collection)?"', start)) for start in starts]
    if any(_COCO_KEYS.search(s) and not f for s, f in zip(starts, features, strict=True)):
        return "coco"
    if source.files(*VECTOR_SUFFIXES) or any(features):
        return "gis"
    if source.path.is_file() and source.files(".json"):
        return "coco"
    if any("names" in read_start(path) for path in source.files(".yaml", ".yml")):
        return "yolo"
    if source.files(".zip", ".tar", ".gz", ".tgz", ".7z", ".rar"):
        raise InputError(f"{source.path} is, or holds only, an archive. Unpack it first.")
    remedy = "Name the format with --from"
    if source.files(*GEO_SUFFIXES):
        remedy = "Name the GIS file of labels with --labels"
    raise InputError(f"{source.path} holds no labels that skytally recognises. {remedy}.")


def _pick_evenly(paths: list[Path]) -> list[Path]:
    return paths[:: len(paths) // _FILES_LOOKED_AT + 1]


def _xml_format(path: Path) -> str:
    start = read_start(path)
    if "<objects" in start or "<possibleresult" in start:
        return "fair1m"
    return "dior" if "<annotation" in start else ""


def _text_format(path: Path) -> str:
    """The format of a file's first line that looks like a label."""
    for _, fields in split_lines(read_start(path)):
        numeric = [bool(NUMBER.fullmatch(field)) for field in fields]
        if len(fields) > 8 and all(numeric[:8]) and not numeric[8]:
            return "dota"
        if len(fields) < 5 or not all(numeric):
            continue
        if float(fields[0]).is_integer() and all(abs(float(value)) < 2 for value in fields[1:]):
            return "yolo"
        if found := {5: "yolo", 9: "vme", 10: "dota", 14: "vedai", 15: "vedai"}.get(len(fields)):
            return found
    return ""
