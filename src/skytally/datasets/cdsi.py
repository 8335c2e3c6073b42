"""CDSI, the benchmark of cars in satellite imagery that joins six public datasets."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from skytally.datasets.classes import relabel
from skytally.datasets.dataset import SPLITS, Dataset, ImageInfo, drop_all, with_boxes
from skytally.datasets.read import drop_empty_labels, open_source, read_format, recognise_format
from skytally.datasets.source import DatasetFiles, read_text
from skytally.datasets.splits import split_dataset
from skytally.errors import InputError
from skytally.options import PathLike, as_list
from skytally.runtime import pause_garbage_collector

SMALL_PX2 = 400
RATIOS = (5, 1, 2)
SETUPS = {"original": "original", "car-other": "CDSI_other", "car": "CDSI"}
"""Each setup, and how the names of its published split lists begin."""

Sources = Mapping[str, PathLike] | Sequence[PathLike] | PathLike


@dataclass(frozen=True)
class _SourceRules:
    """One source's part in CDSI.

    Attributes:
        folder: Its name in the split lists.
        cars: The classes of its `original` setup that the other setups take for cars.
        options: What its reader is told.
        keeps_empty_boxes: Whether the published car setups hold its boxes of no area.
    """

    folder: str
    cars: tuple[str, ...]
    options: Mapping[str, object] = field(default_factory=dict)
    keeps_empty_boxes: bool = False


RULES = {
    "xview": _SourceRules("xview", ("Small Car",), keeps_empty_boxes=True),
    "dota": _SourceRules("DOTA-v2.0", ("small-vehicle",)),
    "vedai": _SourceRules("vedai", ("car", "van", "pickup"), {"side_px": 512}, True),
    "dior": _SourceRules("DIOR", ("vehicle",), {"oriented": False}),
    "fair1m": _SourceRules("fair1m", ("Small Car", "Van")),
    "vme": _SourceRules("VME", ("Car",)),
}
# The published scripts misname VEDAI's ids, lose its buses, and so take other vehicles for cars.
_PUBLISHED_VEDAI_NAMES = {
    **{"van": "bus", "other": "van", "pickup": "other", "bus": ""},
    **{"camping car": "camping", "boat": "board"},
}
_ABSENT = "in the published lists, but absent"


@pause_garbage_collector()
def consolidate(
    sources: Sources,
    setup: str = "car-other",
    *,
    split_lists: PathLike | None = None,
    seed: int = 0,
    without_vme: bool = False,
) -> Dataset:
    """Build CDSI from the sources at hand. Each image's `source` names the one it is from.

    Args:
        sources: Their folders, or a mapping to those from the keys of `RULES`.
        setup: `original` keeps every box and class; `car-other` keeps the boxes under 400 px², as
            `car` or `other`; `car` keeps only those cars.
        split_lists: The folder of the published lists, to reproduce the published benchmark with
            its quirks. Otherwise each source is split 5:1:2 by `seed`, alike in every setup.
        without_vme: Leave VME out, which makes CDSI*.
    """
    if setup not in SETUPS:
        raise InputError(f"{setup!r} is not a setup. Choose from {', '.join(SETUPS)}.")
    found = _identify_sources(sources)
    if without_vme:
        found.pop("vme", None)
    if not found:
        raise InputError(f"There is no source to use. Give any of {', '.join(RULES)}.")
    listed = None if split_lists is None else _read_lists(Path(split_lists), setup)
    parts = [_read_part(key, found[key], setup, listed, seed) for key in RULES if key in found]
    if setup == "original" and len(parts) > 1:
        parts = [_prefix_classes(part) for part in parts]
    name = "CDSI" if "vme" in found else "CDSI*"
    dataset = Dataset.concat(parts, name)
    return replace(
        dataset,
        format="cdsi",
        category_ids={name: number for number, name in enumerate(dataset.classes)},
        description=_describe(dataset, setup, list(found), listed is not None, seed),
    )


def _identify_sources(sources: Sources) -> dict[str, DatasetFiles]:
    if isinstance(sources, Mapping):
        pairs = [(key.lower(), open_source(path)) for key, path in sources.items()]
    else:
        pairs = [(recognise_format(each), each) for each in map(open_source, as_list(sources))]
    found: dict[str, DatasetFiles] = {}
    for key, source in pairs:
        if key not in RULES:
            raise InputError(f"{source.path} is {key}. CDSI is made of {', '.join(RULES)}.")
        if found.setdefault(key, source) is not source:
            raise InputError(
                f"{found[key].path} and {source.path} are both {key}. Name one folder with both."
            )
    return found


def _read_lists(folder: Path, setup: str) -> list[tuple[str, str, str]]:
    """The source's folder, the image's stem and the split of each line."""
    entries = []
    for split in SPLITS:
        name = f"{SETUPS[setup]}_{split}.txt"
        if (file := next(folder.rglob(name), None) if folder.is_dir() else None) is None:
            raise InputError(f"{folder} does not hold {name}. Name the unpacked folder of lists.")
        for line in read_text(file).replace("\\", "/").split():
            entries.append((line.partition("/")[0].lower(), Path(line).stem, split))
    return entries


def _read_part(
    key: str, source: DatasetFiles, setup: str, listed: list[tuple[str, str, str]] | None, seed: int
) -> Dataset:
    rules = RULES[key]
    dataset = read_format(source, key, **rules.options).horizontal()
    dataset = dataset.with_images(source=key, id=None)
    if listed is None:
        dataset = drop_empty_labels(dataset)
        dataset = dataset.keep_images(dataset.label_counts > 0, "no objects")
        dataset = split_dataset(dataset, RATIOS, seed, allow_empty=True)
    else:
        dataset = _apply_published_quirks(_apply_lists(dataset, key, listed), key, setup)
    if setup != "original":
        dataset = _keep_small_objects(dataset, rules.cars, setup)
    if listed is None:
        dataset = dataset.keep_images(dataset.label_counts > 0, "no objects of this setup")
    dataset = dataset.rename_images([f"{rules.folder}/{image.name}" for image in dataset.images])
    drops = tuple(replace(drop, cause=f"{key}: {drop.cause}") for drop in dataset.dropped)
    return replace(dataset, name=key, dropped=drops, category_ids={}, supercategories={})


def _apply_lists(dataset: Dataset, key: str, listed: list[tuple[str, str, str]]) -> Dataset:
    """The listed images, in their listed splits. FAIR1M's names repeat: its test images are from
    its `validation` folder, and the others from `train`."""
    if key == "fair1m" and not all(image.split for image in dataset.images):
        raise InputError(
            f"{dataset.name}: FAIR1M's names repeat, so the published lists need its folders. "
            "Name the folder that holds `train` and `validation`."
        )

    def identity(image: ImageInfo) -> tuple[str, bool]:
        return image.stem, key == "fair1m" and image.split == "val"

    splits = {
        (stem, key == "fair1m" and split == "test"): split
        for folder, stem, split in listed
        if folder == RULES[key].folder.lower()
    }
    absent = sorted(splits.keys() - set(map(identity, dataset.images)))
    chosen = [splits.get(identity(image), "") for image in dataset.images]
    dataset = dataset.with_images(split=chosen)
    dataset = dataset.keep_images(list(map(bool, chosen)), "not in the published lists")
    return dataset.add_drops(drop_all("images", _ABSENT, [stem for stem, _ in absent]))


def _apply_published_quirks(dataset: Dataset, key: str, setup: str) -> Dataset:
    if key == "dota":
        labels = replace(dataset.labels, corners=np.trunc(dataset.labels.corners))
        dataset = replace(dataset, labels=with_boxes(labels, labels.xyxy))
    if key == "vedai":
        names = [_PUBLISHED_VEDAI_NAMES.get(name, name) for name in dataset.classes]
        cause = "a bus, which the published benchmark lacks"
        dataset = relabel(dataset, names, [name for name in names if name], cause)
    if setup != "original" and RULES[key].keeps_empty_boxes:
        return dataset
    return dataset.keep_labels(dataset.labels.area >= 1, "an area under 1 px²")


def _keep_small_objects(dataset: Dataset, cars: tuple[str, ...], setup: str) -> Dataset:
    dataset = dataset.keep_labels(dataset.labels.area < SMALL_PX2, f"{SMALL_PX2} px² or larger")
    car_names = {name.lower() for name in cars}
    targets = ["car" if name.lower() in car_names else "other" for name in dataset.classes]
    return relabel(dataset, targets, ["car"] if setup == "car" else ["other", "car"], "not a car")


def _prefix_classes(part: Dataset) -> Dataset:
    """Sources use one name for different things, so each keeps its own classes."""
    classes = tuple(f"{part.name}/{name}" for name in part.classes)
    return replace(part, labels=replace(part.labels, classes=classes))


def _describe(dataset: Dataset, setup: str, keys: list[str], published: bool, seed: int) -> str:
    start = f"{dataset.name}, setup {setup}, from {', '.join(key for key in RULES if key in keys)}."
    if not published:
        return (
            f"{start} Split 5:1:2 with seed {seed}. Not the published benchmark: its splits differ"
            + (", and VEDAI's classes are corrected." if "vedai" in keys else ".")
        )
    absent = sum(drop.count for drop in dataset.dropped if drop.cause.endswith(_ABSENT))
    claim = "Reproduces the published benchmark for these sources, quirks included"
    if absent:
        claim = f"Follows the published benchmark, quirks included, but lacks {absent:,} images"
    leak = " Its DIOR and VEDAI splits differ between setups, so testing across setups leaks."
    return f"{start} {claim}.{leak if {'dior', 'vedai'} & set(keys) else ''}"
