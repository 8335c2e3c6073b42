"""Seeded splits that share no ground."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

import numpy as np

from skytally.boxes.detections import Floats
from skytally.boxes.groups import Indices, rows_of_groups
from skytally.datasets.copies import name_as_original, number_connected, number_copies
from skytally.datasets.dataset import SPLITS, Dataset, ImageInfo
from skytally.datasets.tiling import origin_of
from skytally.errors import InputError

Ratios = str | Sequence[float]

_NOWHERE = -1
# Scenes are dealt whole if that brings each split within these factors of its share.
_IMAGES_FACTOR, _LABELS_FACTOR = 1.5, 3
_TRIES = 24
_TOUCH_PX = 0.25


def parse_ratios(ratios: Ratios) -> Floats:
    """Shares of train, val and test from `80/10/10`, `0.8,0.2` or a sequence of numbers."""
    try:
        parts = re.split(r"[/:,\s]+", ratios.strip()) if isinstance(ratios, str) else ratios
        values = np.array([float(str(part).rstrip("%")) for part in parts])
        if len(values) not in (2, 3) or not (values >= 0).all() or not 0 < values.sum() < np.inf:
            raise ValueError
    except ValueError:
        raise InputError(f"{ratios!r} is no split. Give train/val/test, as in 80/10/10.") from None
    return np.append(values, [0] * (3 - len(values))) / values.sum()


def split_dataset(
    dataset: Dataset, ratios: Ratios = (80, 10, 10), seed: int = 0, *, allow_empty: bool = False
) -> Dataset:
    """Deal the images to `train`, `val` and `test`, so that no two splits show the same ground.

    Copies of an image stay together, and so do images that overlap, as tiles of one scene or by
    their place on the map. Where there are too few such groups to meet the ratios, the large ones
    are cut across, and the tiles on the cuts are dropped. A split that stays empty is an error,
    unless `allow_empty`.
    """
    shares = parse_ratios(ratios)
    if not dataset.images:
        return dataset
    order = sorted(range(len(dataset.images)), key=lambda index: dataset.images[index].name)
    images = [dataset.images[index] for index in order]
    dealt = _choose_deal(images, dataset.label_counts[order], shares, np.random.default_rng(seed))
    counts = np.bincount(dealt[dealt >= 0], minlength=3)
    if ((counts == 0) & (shares > 0)).any() and not allow_empty:
        raise InputError(
            f"The {len(images)} images of {dataset.name} hold too little separate ground for "
            f"{np.count_nonzero(shares)} splits. Cut smaller tiles, with less overlap."
        )
    dealt = dealt[np.argsort(order)]
    dataset = dataset.with_images(split=[SPLITS[split] for split in dealt])
    return dataset.keep_images(dealt != _NOWHERE, "it would share ground with another split")


def _choose_deal(
    images: list[ImageInfo], label_counts: Indices, shares: Floats, rng: np.random.Generator
) -> Indices:
    """The first random deal that is near the shares, or else the nearest of all tried."""
    pairs, centres = _find_overlaps(images)
    copies = number_copies(images, label_counts)
    linked = number_connected(copies.max() + 1, copies[pairs])[copies] if pairs.size else copies
    is_apart = linked.max() + 1 == len(images)
    groups = list(np.argsort(linked)[:, None]) if is_apart else rows_of_groups(linked)
    tried = []
    for attempt in range(2 * _TRIES if pairs.size else _TRIES):
        shuffled = [groups[index] for index in rng.permutation(len(groups))]
        if attempt < _TRIES:
            dealt = _deal(shuffled, shares * len(images))
        else:
            dealt = _cut_large(shuffled, pairs, copies, centres, shares, rng)
        miss = _measure_miss(dealt, label_counts, shares)
        if miss <= 1 and attempt < _TRIES:
            return dealt
        tried.append((miss + 2 * np.mean(dealt == _NOWHERE), dealt))
    return min(tried, key=lambda entry: entry[0])[1]


def _measure_miss(dealt: Indices, label_counts: Indices, shares: Floats) -> float:
    """How far a split's images or labels are from its share at worst, where 1 is near enough."""
    kept, misses = dealt != _NOWHERE, [0.0]
    for weights, factor in ((np.ones(len(dealt)), _IMAGES_FACTOR), (label_counts, _LABELS_FACTOR)):
        if weights[kept].any():
            got = np.bincount(dealt[kept], weights[kept], 3)[shares > 0] / weights[kept].sum()
            floor = 1e-12 if factor == _IMAGES_FACTOR else 1e-3  # no images is worse than no labels
            ratios = np.maximum(got / shares[shares > 0], floor)
            misses.append(np.abs(np.log(ratios)).max() / np.log(factor))
    return max(misses)


def _find_overlaps(images: list[ImageInfo]) -> tuple[Indices, Floats]:
    """(2, M) pairs of images that share ground, each both ways round, and every image's centre."""
    images = list(map(name_as_original, images))
    origins = [origin_of(image) for image in images]
    # A scene's tiles can lie in several folders, so only the last part of its name counts.
    is_tile = [o.scene != i.name.rpartition(".")[0] for o, i in zip(origins, images, strict=True)]
    names = [
        f"{image.source}/{PurePosixPath(origin.scene).name}" if tile else image.name
        for image, origin, tile in zip(images, origins, is_tile, strict=True)
    ]
    windows = np.array([origin.window for origin in origins], float).reshape(-1, 4)
    on_map = np.flatnonzero([image.crs is not None for image in images])
    centres = (windows[:, :2] + windows[:, 2:]) / 2
    if not any(is_tile) and not len(on_map):
        return np.empty((2, 0), np.intp), centres
    import shapely

    # Scenes are laid side by side, so that one query serves them all.
    lanes = np.unique(names, return_inverse=True)[1] * (windows.max() + 1)
    inset = np.array([1, 1, -1, -1]) * _TOUCH_PX
    shapes = shapely.box(*(windows + inset + np.outer(lanes, [1, 0, 1, 0])).T)
    pairs = [shapely.STRtree(shapes).query(shapes)]
    if len(on_map):
        corners = footprints([images[index] for index in on_map], _TOUCH_PX)
        shapes = shapely.polygons(corners)
        pairs.append(on_map[shapely.STRtree(shapes).query(shapes, "intersects")])
        centres[on_map] = corners.mean(axis=1)
        centres[on_map, 0] *= np.cos(np.radians(np.median(centres[on_map, 1])))
    return np.hstack(pairs), centres


def footprints(images: Sequence[ImageInfo], inset_px: float = 0) -> Floats:
    """(N, 4, 2) longitude and latitude of the corners of images that are on the map."""
    from pyproj.exceptions import ProjError

    from skytally.boxes.geodesy import WGS84, reproject

    unit = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    corners = np.array(
        [i.on_map(unit * (np.array([i.width, i.height]) - 2 * inset_px) + inset_px) for i in images]
    )
    frames = np.array([image.crs for image in images], object)
    for crs in set(frames):
        try:
            corners[frames == crs] = reproject(corners[frames == crs], crs, WGS84)
        except ProjError:  # a site's own grid: its images can only be compared with one another
            continue
    return corners


def _deal(groups: list[Indices], targets: Floats) -> Indices:
    """Fill the smaller splits with the groups that bring them nearer their targets; the largest
    split takes the rest."""
    dealt = np.full(sum(map(len, groups)), _NOWHERE)
    *smaller, largest = (s for s in np.argsort(targets, kind="stable") if targets[s] > 0)
    for split in smaller:
        held, rest = 0, []
        for group in groups:
            if held + len(group) / 2 < targets[split]:
                dealt[group], held = split, held + len(group)
            else:
                rest.append(group)
        if not held and len(rest) > 1:
            dealt[rest.pop(int(np.argmin([len(group) for group in rest])))] = split
        groups = rest
    for group in groups:
        dealt[group] = largest
    return dealt


def _cut_large(
    groups: list[Indices],
    pairs: Indices,
    copies: Indices,
    centres: Floats,
    shares: Floats,
    rng: np.random.Generator,
) -> Indices:
    """Give each smaller split a corner of a large group, and drop what shows any of its ground."""
    from scipy.sparse import csr_array

    count = len(centres)
    graph = csr_array((np.ones(pairs.shape[1], bool), tuple(pairs)), shape=(count, count))
    dealt, free = np.full(count, _NOWHERE), np.ones(count, bool)
    *smaller, largest = (s for s in np.argsort(shares, kind="stable") if shares[s] > 0)
    for split in smaller:
        for group in groups:
            group = group[free[group]]
            if not len(group):
                continue
            # Dropped tiles shrink the total that the shares are of.
            wanted = round(shares[split] * (free | (dealt >= 0)).sum()) or 1
            if (needed := wanted - (dealt == split).sum()) <= 0:
                break
            offsets = centres[group] * rng.choice([-1, 1], 2)
            from_corner = (offsets - offsets.min(axis=0)).max(axis=1)
            taken = group[np.argsort(from_corner, kind="stable")[:needed]]
            dealt[taken] = split
            near = graph[np.flatnonzero(np.isin(copies, copies[taken]))].indices
            free[np.isin(copies, copies[np.append(taken, near)])] = False
    dealt[free] = largest
    return dealt
