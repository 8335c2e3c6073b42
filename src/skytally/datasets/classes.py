"""Renames, merges and drops classes."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from skytally.datasets.dataset import Dataset
from skytally.datasets.source import load_json
from skytally.errors import InputError
from skytally.options import PathLike

ClassMap = PathLike | Mapping[str, str]

OTHERS = "*"
PRESETS: dict[str, dict[str, str]] = {
    "xview-vehicle": dict.fromkeys(
        (
            *("Small Car", "Bus", "Pickup Truck", "Utility Truck", "Truck", "Cargo Truck"),
            *("Truck Tractor", "Trailer", "Truck w/Box", "Truck w/Flatbed", "Truck w/Liquid"),
        ),
        "vehicle",
    ),
    "dota-vehicle": {"small-vehicle": "vehicle", "large-vehicle": "vehicle"},
}


def map_classes(dataset: Dataset, class_map: ClassMap) -> Dataset:
    """Give each class its new name, and drop those that get none.

    Args:
        class_map: A preset's name; a mapping; text such as `Car=car,Bus=large,Truck=large`; a JSON
            object in a file; or a table with the columns `from` and `to`. A class is named in any
            letter case or by its id, and `*` stands for all the others.
    """
    is_preset = isinstance(class_map, str) and class_map in PRESETS
    entries = _read_class_map(class_map)
    by_key = {str(number): name for name, number in dataset.category_ids.items()}
    by_key |= {name.casefold(): name for name in dataset.classes}
    unknown = [key for key in entries if key != OTHERS and key.casefold() not in by_key]
    if unknown and (not is_preset or len(unknown) == len(entries)):
        raise InputError(
            f"The class map names {unknown[0]!r}, which {dataset.name} lacks. "
            f"Its classes are: {', '.join(dataset.classes)}."
        )
    new = {by_key[key.casefold()]: to for key, to in entries.items() if key.casefold() in by_key}
    targets = [new.get(name, entries.get(OTHERS, "")) for name in dataset.classes]
    classes = [name for name in dict.fromkeys(entries.values()) if name]
    if not classes:
        raise InputError("The class map keeps no class. Write it as in Car=vehicle,Bus=vehicle.")
    target_of = dict(zip(dataset.classes, targets, strict=True))
    mapped_ids = {number: target_of.get(name, "") for number, name in dataset.categories.items()}
    mapped = relabel(dataset, targets, classes, "its class is not in the class map")
    return replace(mapped, mapped_ids=mapped_ids)


def relabel(dataset: Dataset, targets: list[str], classes: list[str], cause: str) -> Dataset:
    """With each class changed to its entry in `targets`, or dropped if that is not in `classes`."""
    ids = np.array([classes.index(name) if name in classes else -1 for name in targets], int)
    dataset = dataset.keep_labels(ids[dataset.labels.class_id] >= 0, cause)
    labels = replace(dataset.labels, class_id=ids[dataset.labels.class_id], classes=tuple(classes))
    return replace(dataset, labels=labels, category_ids={}, supercategories={})


def use_class_list(dataset: Dataset, classes: Sequence[str]) -> Dataset:
    """Take on a format's own list of classes, if it holds all of these in some letter case."""
    spelled = {name.lower(): name for name in classes}
    targets = [spelled.get(name.lower(), "") for name in dataset.classes]
    return relabel(dataset, targets, list(classes), "") if all(targets) else dataset


def _read_class_map(class_map: ClassMap) -> dict[str, str]:
    pairs: list[tuple[object, object]]
    if isinstance(class_map, Mapping):
        pairs = list(class_map.items())
    elif (text := os.fspath(class_map)) in PRESETS:
        pairs = list(PRESETS[text].items())
    elif "=" in text and not Path(text[:255]).is_file():
        parts = [part.partition("=") for part in text.split(",") if part.strip()]
        pairs = [(old, new if mark else old) for old, mark, new in parts]
    elif not Path(text[:255]).is_file():
        raise InputError(
            f"The class map {text!r} is not a file, a preset ({', '.join(PRESETS)}) "
            "or pairs such as Car=vehicle,Bus=vehicle."
        )
    elif text.lower().endswith(".json"):
        if not isinstance(content := load_json(Path(text)), dict):
            raise InputError(f'{text} must be a JSON object, such as {{"Car": "vehicle"}}.')
        pairs = list(content.items())
    else:
        from skytally.files.tables import read_table

        table = read_table(text, ["from", "to"])
        pairs = list(zip(table["from"], table["to"], strict=True))
    entries: dict[str, str] = {}
    spelled: dict[str, str] = {}
    for old, new in pairs:
        key, name = str(old).strip(), "" if new is None else str(new).strip()
        name = spelled.setdefault(name.casefold(), name)
        if entries.setdefault(key, name) != name:
            raise InputError(f"The class map sends {key!r} to both {entries[key]!r} and {name!r}.")
    return entries
