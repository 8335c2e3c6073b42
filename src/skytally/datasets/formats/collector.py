"""Gathers a dataset from label files that are read one at a time."""

from __future__ import annotations

from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from skytally.boxes import Detections
from skytally.datasets.dataset import Dataset, Drop, ImageInfo, Kind
from skytally.datasets.images import read_header
from skytally.datasets.source import DatasetFiles
from skytally.errors import InputError


class Collector:
    """Call `add_image`, then `add_label` for each of its objects, and at last `finish`."""

    def __init__(self, source: DatasetFiles, format: str, classes: Sequence[str] = ()) -> None:
        self._source, self._format = source, format
        self._classes = list(classes)
        self._class_ids = {name.lower(): index for index, name in enumerate(classes)}
        self._images: list[ImageInfo] = []
        self._label_files: list[Path] = []
        self._drops: list[Drop] = []
        self._misread: set[int] = set()
        self._corners, self._scores = array("d"), array("d")
        self._tags = array("i")

    def add_image(
        self,
        label_file: Path,
        stem: str,
        suffix: str,
        path: Path | None = None,
        split: str | None = None,
        **known: Any,
    ) -> None:
        """Begin the image of this stem; `suffix` is its file's usual ending, should it be absent.

        `known` holds attributes of `ImageInfo`. The file's own size wins over a stated one.
        """
        path = path or self._source.find_image(stem, label_file)
        if split is None:
            split = self._source.split_of(label_file) or self._source.split_of(path or label_file)
        name = path.name if path else stem + suffix
        self._images.append(ImageInfo(name, path=path, split=split, **known))
        self._label_files.append(label_file)

    def add_label(
        self,
        corners: Iterable[str | float],
        class_name: str,
        *,
        oriented: bool = True,
        difficult: bool = False,
        score: float | None = None,
    ) -> None:
        """Add x and y of four corners to the latest image. Raises ValueError if they are not."""
        values = list(map(float, corners))
        if len(values) != 8:
            raise ValueError("not four corners")
        if (class_id := self._class_ids.get(class_name.lower())) is None:
            class_id = self._class_ids[class_name.lower()] = len(self._classes)
            self._classes.append(class_name)
        self._corners.extend(values)
        self._scores.append(np.nan if score is None else score)
        self._tags.extend((len(self._images) - 1, class_id, oriented, difficult))

    def add_outlines(self, corners: list[float], class_ids: list[int]) -> None:
        """`add_label` for many at once, by positions in the classes that it was made with."""
        tags = [len(self._images) - 1, 0, True, False] * len(class_ids)
        tags[1::4] = class_ids
        self._corners.fromlist(corners)
        self._scores.fromlist([np.nan] * len(class_ids))
        self._tags.fromlist(tags)

    def drop(self, what: Kind, cause: str, file: Path, line: int | str = "") -> None:
        place = f"{self._source.relative(file)}{f' line {line}' if line else ''}"
        self._drops.append(Drop(what, cause, 1, place))

    def drop_line(self, file: Path, line: int, expected: str) -> None:
        """Drop a line of the latest image that is no label. If all are so, the image goes too, as
        it would teach that its vehicles are background."""
        self._misread.add(len(self._images) - 1)
        self.drop("labels", "unreadable line", file, f"{line}, not {expected}")

    def choose_label_files(self, files: list[Path], rank: Callable[[Path], Any]) -> list[Path]:
        """One file per image, where several label sets were unpacked: that of the highest rank."""
        source = self._source
        best: dict[object, Path] = {}
        repeated = {stem for stem, n in Counter(file.stem for file in files).items() if n > 1}
        for file in sorted(files, key=rank) if repeated else files:
            image = source.find_image(file.stem, file) if file.stem in repeated else None
            if (key := (file.stem, image or source.split_of(file))) in best:
                self.drop("files", "another label file of its image was read", best[key])
            best[key] = file
        return sorted(best.values())

    def finish(self, image_files: Iterable[Path] | None = None) -> Dataset:
        """Those of `image_files`, by default of all, that have no label file count as dropped."""
        names = self._unique_names()
        images = [
            read_header(replace(image, name=name))
            for image, name in zip(self._images, names, strict=True)
        ]
        image, class_id, oriented, difficult = np.asarray(self._tags).reshape(-1, 4).T
        scores = np.asarray(self._scores)
        labels = Detections.from_corners(
            np.reshape(self._corners, (-1, 8)),
            np.nan_to_num(scores, nan=1),
            class_id,
            self._classes,
        ).with_columns(
            image=np.array(names, object)[image],
            oriented=oriented > 0,
            difficult=difficult > 0,
            labelled_by=np.array(["model", ""], object)[np.isnan(scores).astype(int)],
        )
        unlabelled = self._source.count_unlabelled(self._images, "no label file", image_files)
        drops = *self._drops, unlabelled
        dataset = Dataset(tuple(images), labels, self._source.name, self._format, drops)
        lost = np.isin(range(len(images)), list(self._misread)) & (dataset.label_counts == 0)
        return dataset.keep_images(~lost, "no line of its label file is readable")

    def _unique_names(self) -> list[str]:
        """File names, or where any repeats, each under the folder that holds it."""
        names = [image.name for image in self._images]
        if len(set(names)) == len(names):
            return names
        files: dict[str, Path] = {}
        for image, label_file in zip(self._images, self._label_files, strict=True):
            name = str(self._source.relative(image.path or label_file).with_name(image.name))
            if files.setdefault(name, label_file) != label_file:
                raise InputError(
                    f"{files[name]} and {label_file} both label {name}. Name the folder of one."
                )
        return list(files)


def box_corners(left: Any, top: Any, right: Any, bottom: Any) -> tuple[Any, ...]:
    return left, top, right, top, right, bottom, left, bottom
