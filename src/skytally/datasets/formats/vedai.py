"""VEDAI: a text file per image, or one for all, whose fields are in another order."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from skytally.datasets.dataset import Crop, Dataset
from skytally.datasets.formats.collector import Collector
from skytally.datasets.source import DatasetFiles, read_text, split_label_lines

CLASSES = {
    **{1: "car", 2: "truck", 4: "tractor", 5: "camping car", 7: "motorcycle", 8: "bus"},
    **{9: "van", 10: "other", 11: "pickup", 23: "boat", 31: "plane"},
}
_LAYOUT = "14 numbers"
_GROUND_M = 128
_COMBINED = re.compile(r"(?i)annotation.*")

Line = tuple[Path, int, list[str]]


def read(source: DatasetFiles, side_px: int | None = None) -> Dataset:
    """The colour images of one set: `side_px`, else 512 where both are present.

    Labels of the other set are scaled to fit, as both show the same ground.
    """
    files = [p for p in source.files(".txt") if p.stem.isdigit() or _COMBINED.match(p.stem)]
    pictures = [path for path in source.image_files if path.stem.lower().endswith("_co")]
    label_sides = {_side_in_name(path) for path in files}
    picture_sides = {_side_in_name(path) for path in pictures}
    wanted = side_px or min((picture_sides & label_sides or picture_sides or label_sides) or {0})
    label_side = wanted if wanted in label_sides else max(label_sides, default=0)
    files = [path for path in files if _side_in_name(path) == label_side]
    picture_side = wanted if wanted in picture_sides else max(picture_sides, default=0)
    paths = {p.stem[:-3]: p for p in pictures if _side_in_name(p) == picture_side}

    collector = Collector(source, "vedai", list(CLASSES.values()))
    side = label_side or (source.image_size or (0,))[0]
    for stem, (file, lines) in sorted(_group_lines_by_image(files, collector).items()):
        path = paths.get(stem)
        collector.add_image(file, f"{stem}_co", ".png", path=path, width=side, height=side)
        for file, number, fields in lines:
            try:
                name = CLASSES.get(int(fields[0]))
                if name is None:
                    collector.drop("labels", "its id is not a VEDAI class", file, number)
                    continue
                pairs = zip(fields[1:5], fields[5:], strict=True)
                collector.add_label([value for pair in pairs for value in pair], name)
            except ValueError:
                collector.drop_line(file, number, _LAYOUT)
    ids = {name: number for number, name in CLASSES.items()}
    dataset = replace(collector.finish(paths.values()), category_ids=ids)
    return _scale_to_side(dataset, label_side, wanted)


def _side_in_name(path: Path) -> int:
    """512 or 1024, as the file's or its folder's name says; 0 if neither does."""
    name = path.stem if _COMBINED.match(path.stem) else ""
    found = re.findall(r"512|1024", f"{path.parent.name}/{name}")
    return int(found[-1]) if found else 0


def _group_lines_by_image(
    files: list[Path], collector: Collector
) -> dict[str, tuple[Path, list[Line]]]:
    """Each image's label file, and its records as class, four x and four y. The combined file
    serves for the images that have no file of their own."""
    found: dict[str, tuple[Path, list[Line]]] = {}
    for file in sorted(files, key=lambda path: path.stem.isdigit()):
        own = file.stem.isdigit()
        lines: dict[str, list[Line]] = defaultdict(list, {file.stem: []} if own else {})
        for number, fields in split_label_lines(read_text(file)):
            if own and len(fields) == 14:
                lines[file.stem].append((file, number, [fields[3], *fields[6:]]))
            elif not own and len(fields) == 15 and fields[0].isdigit():
                lines[fields[0].zfill(8)].append((file, number, [fields[12], *fields[4:12]]))
            elif own:
                lines[file.stem].append((file, number, [""]))
            else:
                collector.drop("labels", "unreadable line", file, number)
        found.update({stem: (file, entries) for stem, entries in lines.items()})
    return found


def _scale_to_side(dataset: Dataset, label_side: int, side: int) -> Dataset:
    images = []
    for image in dataset.images:
        width = side or image.width
        resized = image.path is not None and image.width != width
        crop = Crop(0, 0, width, width) if resized else None
        gsd_m = _GROUND_M / width if width else None
        images.append(replace(image, width=width, height=width, gsd_m=gsd_m, crop=crop))
    labels = dataset.labels
    if side and label_side and side != label_side:
        # Whole pixels with halves rounded up pick just the images that CDSI took from the 512 set.
        labels = replace(labels, corners=np.floor(labels.corners * side / label_side + 0.5))
    return replace(dataset, images=tuple(images), labels=labels)
