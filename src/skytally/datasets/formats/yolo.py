"""YOLO text files, horizontal (`class cx cy w h`) or oriented (`class x1 y1 ... x4 y4`).

Coordinates are shares of the image's width and height.
"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from skytally.datasets.dataset import SPLITS, Dataset, horizontal_boxes
from skytally.datasets.formats.collector import Collector, as_four_corners, box_corners
from skytally.datasets.formats.records import Sidecar, write_label_files, write_sidecar
from skytally.datasets.source import (
    NUMBER,
    DatasetFiles,
    ending_in,
    leaves_dataset,
    list_files,
    read_class_list,
    read_text,
    split_label_lines,
    split_lines,
)
from skytally.errors import InputError
from skytally.files.inputs import IMAGE_SUFFIXES

_NAME_FILES = ("classes.txt", "obj.names", "classes.names", "labels.txt")
_LARGEST_SHARE = 2


def read(source: DatasetFiles) -> Dataset:
    configs = _find_configs(source)
    config_file = next(iter(configs), None)
    config = _read_config(config_file) if config_file else {}
    if config_file and source.path.is_file():
        source = replace(source, path=_dataset_root(config_file, config))
    names = _class_names(source, config)
    if apart := [path for path in configs if configs[0].parent not in path.parents]:
        others = {path: _class_names(source, _read_config(path)) for path in apart}
        names = _unite_names({configs[0]: names} | others)
    splits = _read_splits(source, config, config_file) if config_file else {}
    collector = Collector(source, "yolo", list(names.values()))
    claimed = set()
    for label_file in _label_files(source, collector):
        path = source.find_image(label_file.stem, label_file)
        claimed.add(path)
        collector.add_image(label_file, label_file.stem, ".jpg", path, splits.get(path))
        _read_labels(label_file, names, collector)
    # An image with no label file is background, if it lies among those that have one.
    folders = {path.parent for path in claimed if path}
    for path in source.image_files:
        if path not in claimed and (path in splits or path.parent in folders):
            collector.add_image(path, path.stem, "", path, splits.get(path))
    dataset = Sidecar(source.root).restore(collector.finish())
    return _scale_to_pixels(dataset, source)


def _find_configs(source: DatasetFiles) -> list[Path]:
    """The YAML files that name classes, `data.yaml` first."""
    folder = [] if source.path.is_file() else sorted(source.root.glob("*.y*ml"))
    found = [path for path in folder or source.files(".yaml", ".yml") if path.name[0] != "."]
    if source.path.is_dir():
        found = [path for path in found if "names" in read_text(path).lower()]
    return sorted(found, key=lambda path: (len(path.parts), path.stem != "data"))


def _read_config(path: Path) -> dict[str, Any]:
    import yaml

    try:
        # The base loader keeps a class called `no` or `1` as text.
        config = yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}.") from error
    if not isinstance(config, dict):
        raise InputError(f"{path} is not a YOLO data file: it needs `train` and `names`.")
    return {key.lower(): value for key, value in config.items()}


def _dataset_root(config_file: Path, config: dict[str, Any]) -> Path:
    """The YAML file's folder, unless its `path` names another that holds a YOLO dataset."""
    for folder in (config_file.parent, config_file.parent / _text(config.get("path"))):
        if any(folder.glob("labels")) or any(folder.glob("*/labels")):
            return folder.resolve()
    return config_file.parent


def _text(value: Any) -> str:
    return value.strip() if isinstance(value, str) and value not in ("null", "~") else ""


def _lists_names(path: Path) -> bool:
    """Whether a file such as `classes.txt` is that, and not the labels of an image so called."""
    return any(
        len(row) < 5 or not NUMBER.fullmatch(row[0]) for _, row in split_lines(read_text(path))
    )


def _class_names(source: DatasetFiles, config: dict[str, Any]) -> dict[int, str]:
    names = config.get("names")
    if names is None:
        files = [
            path for path in source.files(".txt", ".names") if path.name.lower() in _NAME_FILES
        ]
        files += [source.root / name for name in _NAME_FILES if (source.root / name).is_file()]
        lists = {path: read_class_list(path) for path in filter(_lists_names, files)}
        # Where a folder has two such files, the first is its list.
        firsts = {path.parent: path for path in reversed(lists)}.values()
        names = _unite_names({path: dict(enumerate(lists[path])) for path in firsts})
    try:
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        return dict(sorted((int(number), name.strip()) for number, name in pairs))
    except (AttributeError, ValueError) as error:
        raise InputError(f"{source.path}: `names` must list one name per class.") from error


def _unite_names(names_in: dict[Path, dict[int, str]]) -> dict[int, str]:
    """A folder may hold several exports. They are refused if they number a class differently."""
    first: dict[int, tuple[Path, str]] = {}
    for path, names in names_in.items():
        for number, name in names.items():
            other, known = first.setdefault(number, (path, name))
            if known.casefold() != name.casefold():
                raise InputError(
                    f"Class {number} is {known!r} in {other} and {name!r} in {path}. Name one "
                    "dataset at a time."
                )
    return {number: name for number, (_, name) in sorted(first.items())}


def _read_splits(
    source: DatasetFiles, config: dict[str, Any], config_file: Path
) -> dict[Path | None, str]:
    """The split of each image that the YAML file lists, by folder or in a text file."""
    splits: dict[Path | None, str] = {}
    for split in SPLITS:
        entries = config.get(split) or []
        for entry in filter(None, map(_text, entries if isinstance(entries, list) else [entries])):
            place = _find_in_dataset(source.root, entry, config_file)
            if place.is_file():
                lines = filter(None, map(str.strip, read_text(place).splitlines()))
                listed = [_find_in_dataset(source.root, line, place) for line in lines]
            else:
                listed = ending_in(list_files(place), IMAGE_SUFFIXES)
            splits = {**dict.fromkeys(listed, split), **splits}
    # With `train` alone, the file lists the images but does not split them.
    return splits if _text(config.get("val")) or config.get("val") else dict.fromkeys(splits, "")


def _find_in_dataset(root: Path, entry: str, named_in: Path) -> Path:
    """An entry as a path in the dataset. Exports carry paths of the machine that made them, and
    Roboflow's start with `../`; of those, only the end that exists in the dataset is used."""
    parts = PurePosixPath(entry.replace("\\", "/")).parts
    if not leaves_dataset(entry):
        return root.joinpath(*parts)
    for start in range(1, len(parts)):
        end = "/".join(parts[start:])
        if not leaves_dataset(end) and (root / end).exists():
            return root / end
    if parts[:1] == ("..",) and parts[2:] == ("images",) and parts[1] in ("valid", "test"):
        return root.joinpath(*parts[1:])  # Roboflow lists a split even where it has no images
    raise InputError(
        f"{named_in} names {entry!r}, a path that leaves the dataset. "
        f"Give paths relative to {root}."
    )


def _label_files(source: DatasetFiles, collector: Collector) -> list[Path]:
    files = source.files(".txt")
    files = [
        path for path in files if path.name.lower() not in _NAME_FILES or not _lists_names(path)
    ]
    depth = len(source.root.parts)
    chosen = (
        [path for path in files if "labels" in path.parts[depth:-1]]
        or [path for path in files if source.find_image(path.stem, path)]
        or [path for path in files if path.stem not in SPLITS]
    )
    for path in sorted(set(files) - set(chosen)):
        if not _lists_names(path) and path.stat().st_size:
            collector.drop("files", "its image is missing, or it is outside `labels`", path)
    return chosen


def _read_labels(file: Path, names: dict[int, str], collector: Collector) -> None:
    for number, fields in split_label_lines(read_text(file)):
        try:
            class_id, *values = map(float, fields)
            score = values.pop() if len(values) in (5, 9) else None
            if not class_id.is_integer() or len(values) % 2 or not 0 <= (score or 0) <= 1:
                raise ValueError
            if names and class_id not in names:
                collector.drop("labels", "its class is not in `names`", file, number)
                continue
            if max(values) > _LARGEST_SHARE:
                collector.drop("labels", "coordinates are not shares of the image", file, number)
                continue
            values = as_four_corners(values) or values
            oriented = len(values) == 8
            if len(values) == 4:
                x, y, w, h = values
                values = list(box_corners(x - w / 2, y - h / 2, x + w / 2, y + h / 2))
            elif len(values) > 4 and not oriented:  # a segmentation polygon
                xs, ys = values[::2], values[1::2]
                values = list(box_corners(min(xs), min(ys), max(xs), max(ys)))
            name = names.get(int(class_id), str(int(class_id)))
            collector.add_label(values, name, oriented=oriented, score=score)
        except ValueError:
            collector.drop_line(file, number, "a class number and four or eight coordinates")


def _scale_to_pixels(dataset: Dataset, source: DatasetFiles) -> Dataset:
    sizes = dataset.label_image_sizes
    if source.image_size:
        sizes = np.where(sizes, sizes, source.image_size)
    elif dataset.images and not any(image.width for image in dataset.images):
        raise InputError(
            f"{source.path} has no images, and YOLO labels are shares of an image's size. "
            "Pass --images FOLDER or --image-size WIDTHxHEIGHT."
        )
    labels = replace(dataset.labels, corners=dataset.labels.corners * sizes[:, None])
    if all(name.isdigit() for name in labels.classes):
        labels = labels.with_classes(sorted(labels.classes, key=int))
    ids = {name: number for number, name in enumerate(labels.classes)}
    return replace(dataset, labels=labels, category_ids=ids)


def write(dataset: Dataset, folder: Path, *, oriented: bool = False) -> None:
    """Boxes are clipped to the image, as Ultralytics drops an image whose labels leave it."""
    import yaml

    sizes = dataset.label_image_sizes[:, None]
    if oriented:
        values = _slide_inside(dataset.labels.corners / sizes).reshape(-1, 8)
    else:
        ends = (horizontal_boxes(dataset.labels).reshape(-1, 2, 2) / sizes).clip(0, 1)
        values = np.hstack([ends.mean(axis=1), ends[:, 1] - ends[:, 0]])
    write_label_files(
        dataset,
        "%d" + " %.7f" * values.shape[1],
        [dataset.labels.class_id, *values.T],
        lambda split: folder / "labels" / split,
    )
    splits = {split: f"images/{split}" for split in dataset.splits if split} or {"train": "images"}
    config = {**splits, "names": dict(enumerate(dataset.classes))}
    text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
    (folder / "data.yaml").write_text(text, encoding="utf-8")
    write_sidecar(dataset, folder, "yolo")


def _slide_inside(corners: np.ndarray) -> np.ndarray:
    """Bring corners into the unit square along the long sides, which keeps a box's heading."""
    lengths = np.linalg.norm(corners[:, 1:3] - corners[:, :2], axis=2)
    first_is_long = (lengths[:, :1] >= lengths[:, 1:])[..., None]
    towards = np.where(first_is_long, corners[:, [1, 0, 3, 2]], corners[:, ::-1]) - corners
    with np.errstate(divide="ignore", invalid="ignore"):
        share = np.nan_to_num((corners.clip(0, 1) - corners) / towards).max(axis=2, keepdims=True)
    return np.asarray(
        (corners + np.where((share > 0) & (share < 0.7), share, 0) * towards).clip(0, 1)
    )
