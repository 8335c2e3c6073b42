"""Images that are copies of one another, which must stay in one split."""

from __future__ import annotations

import os
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from io import FileIO
from pathlib import Path

import numpy as np

from skytally.boxes.groups import Indices, number_items
from skytally.datasets.dataset import Dataset, ImageInfo
from skytally.datasets.tiling import origin_of
from skytally.errors import DataWarning
from skytally.files.inputs import sha256_of

_ROBOFLOW_MARK = re.compile(r"(?i)(?:_(?:jpe?g|png|tiff?|bmp|webp))?\.rf\.([0-9a-z]{20,32})")


def _original_stem(image: ImageInfo) -> str:
    """Roboflow exports `lot.png`, and each flipped or recoloured copy, as `lot_png.rf.HASH.jpg`."""
    return _ROBOFLOW_MARK.split(image.stem)[0]


def name_as_original(image: ImageInfo) -> ImageInfo:
    """A tile that went through Roboflow, under the name that says where in its scene it lies."""
    if ".rf." not in image.name:
        return image
    original = replace(image, name=f"{_original_stem(image)}.png")
    return original if _is_tile(original) else image


def number_copies(images: Sequence[ImageInfo], label_counts: Indices) -> Indices:
    """For each image, a number from 0 that only its copies share."""
    groups = [*_group_by_original(images), *_group_by_content(images, label_counts)]
    links = [(group[0], other) for group in groups for other in group[1:]]
    if not links:
        return np.arange(len(images))
    return number_connected(len(images), np.array(links).T)


def number_connected(count: int, pairs: Indices) -> Indices:
    """For each of `count` items, the number of the group that (2, M) `pairs` join it to."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), shape=(count, count))
    return np.asarray(connected_components(graph, directed=False)[1])


def name_scenes(dataset: Dataset) -> dict[str, str]:
    """By each image's name, the scene that it shows. A copy has the scene of the first."""
    first: dict[int, str] = {}
    numbers = number_copies(dataset.images, dataset.label_counts).tolist()
    return {
        image.name: first.setdefault(number, f"{image.source}/{origin_of(image).scene}")
        for number, image in zip(numbers, dataset.images, strict=True)
    }


def warn_shared_copies(dataset: Dataset) -> None:
    """The splits that a dataset came with are kept, even where they leak."""
    if len(dataset.splits) < 2:
        return
    first: dict[int, ImageInfo] = {}
    numbers = number_copies(dataset.images, dataset.label_counts).tolist()
    pairs = [(first.setdefault(n, i), i) for n, i in zip(numbers, dataset.images, strict=True)]
    if leaks := [(one, other) for one, other in pairs if one.split != other.split]:
        warnings.warn(
            f"{len(leaks):,} images of {dataset.name} have a copy in another split (first: "
            f"{leaks[0][1].name} and {leaks[0][0].name}), so scores will be too high. "
            "Split it anew with `skytally dataset convert --split`.",
            DataWarning,
            stacklevel=3,
        )


def _group_by_original(images: Sequence[ImageInfo]) -> list[list[int]]:
    """A copy may be flipped or turned, so any of its tiles may show the ground of any other's."""
    marks = [_ROBOFLOW_MARK.search(image.name) for image in images]
    if not any(marks):
        return []
    groups = _subdivide([list(range(len(images)))], lambda n: _original_stem(images[n]))
    hashes = [mark and mark[1] for mark in marks]
    return [group for group in groups if len({hashes[n] for n in group}) > 1]


def _group_by_content(images: Sequence[ImageInfo], label_counts: Indices) -> list[list[int]]:
    """A file is read only if another has its size, and read whole only if their middles agree."""
    present = [
        n
        for n, image in enumerate(images)
        # The blank tiles of unrelated scenes are alike too, and would tie those together.
        if image.path and (label_counts[n] or not _is_tile(ImageInfo(image.path.name)))
    ]
    paths, file_of = number_items([str(images[n].path) for n in present])
    sizes = list(map(_find_size, paths))
    groups = _subdivide([[n for n, size in enumerate(sizes) if size >= 0]], sizes.__getitem__)
    groups = _subdivide(groups, lambda n: _read_middle(paths[n], sizes[n]))
    groups = _subdivide(groups, lambda n: sha256_of(Path(paths[n])))
    same_as = {n: group[0] for group in groups for n in group}
    content = {n: same_as.get(f, f) for n, f in zip(present, file_of.tolist(), strict=True)}
    return _subdivide([present], lambda n: (content[n], images[n].crop))


def _is_tile(image: ImageInfo) -> bool:
    return origin_of(image).scene != image.name.rpartition(".")[0]


def _find_size(path: str) -> int:
    """-1 if there is no such file."""
    try:
        return os.stat(path).st_size  # noqa: PTH116
    except OSError:
        return -1


def _read_middle(path: str, size: int) -> int:
    with FileIO(path) as file:
        file.seek(size // 2)
        return hash(file.read(4096))


def _subdivide(groups: list[list[int]], key: Callable[[int], Hashable]) -> list[list[int]]:
    """The parts of each group that share a key, where those have several members."""
    parts = defaultdict(list)
    for number, group in enumerate(groups):
        for member in group:
            parts[number, key(member)].append(member)
    return [part for part in parts.values() if len(part) > 1]
