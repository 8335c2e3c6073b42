"""Random crops at any rotation, drawn mostly from where the vehicles are."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn import functional

from skytally.training.builtin.images import Images, LabelArray, centres

_CELL_PX = 128
_ZOOM = 1.2
_EMPTY_SHARE = 0.25
"""Crops aimed at ground with no vehicle, for each one aimed at vehicles."""
_LARGE_WEIGHT = 3.0
_PADDED_SHARE = 0.25


@dataclass(frozen=True)
class CropBatch:
    """A batch.

    Attributes:
        rgb: (N, 3, side, side) from 0 to 1.
        unlabelled: (N, side / 2, side / 2), 1 where the ground is not labelled.
        labels: The vehicles whose centres are in the crops, each in its crop's pixels.
        crop: Which crop each label is in.
        source_gsd_m: (N,) how coarse each crop's imagery was.
        legibility: (N, side / 2, side / 2), about the share of cars that could still be found.
            It is known only for crops that went through a simulated sensor.
        peak_weight: Likewise, how much more a missed vehicle costs there than a false one.
    """

    rgb: Tensor
    unlabelled: Tensor
    labels: LabelArray
    crop: NDArray[np.intp]
    source_gsd_m: NDArray[np.float64]
    legibility: Tensor | None = None
    peak_weight: Tensor | None = None


ImageMix = Sequence[tuple[Images, float]]
"""Groups of images, each with its share of the crops."""


def upload(values: NDArray[Any], device: torch.device) -> Tensor:
    """To the device without waiting for the work that is queued there."""
    tensor = torch.from_numpy(values.astype(np.float32) if values.dtype.kind == "f" else values)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


class CropSampler:
    """`even_share` of the crops are aimed anywhere on the labelled ground."""

    def __init__(
        self, mix: ImageMix, side_px: int, device: torch.device, even_share: float = 0
    ) -> None:
        mix = [(group, share) for group, share in mix if group and share]
        self._images = [image for group, _ in mix for image in group]
        self._side, self._device = side_px, device
        self._gsd_m = np.array([image.source_gsd_m for image in self._images])
        self._sizes = np.array([image.pixels.shape[1::-1] for image in self._images])

        cells, weights = zip(*(_weigh_cells(group) for group, _ in mix), strict=True)
        weights = tuple((1 - even_share) * w + even_share / len(w) for w in weights)
        firsts = np.cumsum([0, *(len(group) for group, _ in mix)])
        self._cells = np.vstack([c + [n, 0, 0] for c, n in zip(cells, firsts, strict=False)])  # noqa: RUF005
        self._odds = np.cumsum(np.hstack([w * s for w, (_, s) in zip(weights, mix, strict=True)]))

        # The third coordinate keeps the images far apart, so one tree serves them all.
        taught = [image.labels[image.labels["strength"] != 0] for image in self._images]
        self._labels = np.concatenate(taught)
        image = np.repeat(np.arange(len(taught)), [len(labels) for labels in taught])
        self._tree = KDTree(np.column_stack([image * 1e4, centres(self._labels)]))

        size = sum(image.pixels.nbytes for image in self._images)
        fits = device.type == "cuda" and size < torch.cuda.mem_get_info(device)[0] / 3
        self._on_gpu = GpuImageStore(self._images, side_px, device) if fits else None

    def __call__(self, count: int, rng: np.random.Generator) -> CropBatch:
        cell = self._cells[np.searchsorted(self._odds, rng.random(count) * self._odds[-1])]
        image, centre = cell[:, 0], (cell[:, 1:] + rng.random((count, 2))) * _CELL_PX
        middle = self._sizes[image] / 2
        room = np.maximum(middle - self._side * rng.uniform(0.3, 0.5, (count, 1)), 8)
        centre, turn = np.clip(centre, middle - room, middle + room), _random_transforms(count, rng)
        if self._on_gpu is not None:
            pixels = self._on_gpu.warp(image, centre, turn)
        else:
            pixels = warp([self._images[i] for i in image], centre, turn, self._side)
            pixels = pixels.to(self._device).permute(0, 3, 1, 2).contiguous().float().div_(255)
        labels, crop = self._labels_in(image, centre, turn)
        return CropBatch(pixels[:, :3], pixels[:, 3, ::2, ::2], labels, crop, self._gsd_m[image])

    def _labels_in(
        self, image: NDArray[np.intp], centre: NDArray[np.float64], turn: NDArray[np.float64]
    ) -> tuple[LabelArray, NDArray[np.intp]]:
        reach = self._side / 2
        near = KDTree(np.column_stack([image * 1e4, centre])).sparse_distance_matrix(
            self._tree, reach * _ZOOM * math.sqrt(2), output_type="ndarray"
        )
        crop, labels = near["i"], self._labels[near["j"]]
        back = np.linalg.inv(turn)[crop]
        offset = np.einsum("nij,nj->ni", back, centres(labels) - centre[crop])
        inside = np.abs(offset).max(1) < reach
        crop, labels, back = crop[inside], labels[inside], back[inside]
        labels["x"], labels["y"] = offset[inside].T + self._side / 2
        cos, sin = np.cos(labels["angle"]), np.sin(labels["angle"])
        along = back[..., 0] * cos[:, None] + back[..., 1] * sin[:, None]
        across = back[..., 1] * cos[:, None] - back[..., 0] * sin[:, None]
        labels["angle"] = np.arctan2(along[:, 1], along[:, 0])
        labels["length"] *= np.hypot(*along.T)
        labels["width"] *= np.hypot(*across.T)
        return labels, crop


def black_out_edges(crops: CropBatch, rng: np.random.Generator) -> CropBatch:
    """End some crops early at the right and bottom, as padding ends a scene.

    A vehicle whose centre is past the end is not labelled, so two tiles do not both count it.
    """
    count, _, side, _ = crops.rgb.shape
    ends = side - rng.integers(16, size=(count, 2)) * (rng.random((count, 1)) < _PADDED_SHARE)
    x, y = upload(np.arange(side) < ends.T[..., None], crops.rgb.device)
    kept = (centres(crops.labels) < ends[crops.crop]).all(1)
    rgb = crops.rgb * (x[:, None, None, :] & y[:, None, :, None])
    return replace(crops, rgb=rgb, labels=crops.labels[kept], crop=crops.crop[kept])


def warp(
    images: Images,
    centre: NDArray[np.float64],
    turn: NDArray[np.float64],
    side: int,
) -> Tensor:
    """(N, side, side, 4) bytes. A step from a crop's middle is `turn` times that in its image."""
    crops = np.empty((len(images), side, side, 4), np.uint8)
    origin = centre - 0.5 - turn.sum(2) * (side - 1) / 2
    matrices = np.concatenate([turn, origin[..., None]], 2)
    for image, matrix, crop in zip(images, matrices, crops, strict=True):
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        cv2.warpAffine(image.pixels, matrix, (side, side), crop, flags)
    return torch.from_numpy(crops)


class GpuImageStore:
    """All the images in a GPU's memory, which cuts crops as `warp` does."""

    def __init__(self, images: Images, side_px: int, device: torch.device) -> None:
        self._device = device
        self._patch = 2 * math.ceil(side_px * _ZOOM * 1.05 / math.sqrt(2))
        self._shapes = np.array([image.pixels.shape[:2] for image in images])
        pad = self._patch + _CELL_PX
        self._starts = np.cumsum([pad, *self._shapes.prod(1)])
        pixels = torch.zeros(int(self._starts[-1]) + pad, dtype=torch.int32, device=device)
        for image, start in zip(images, self._starts, strict=False):
            packed = np.ascontiguousarray(image.pixels).view(np.int32).ravel()
            pixels[start : start + len(packed)] = torch.from_numpy(packed)
        self._rows = pixels.unfold(0, self._patch, 1)
        steps = (torch.arange(side_px, device=device) + 0.5 - side_px / 2) * 2 / self._patch
        self._x, self._y = steps[None, None, :, None], steps[None, :, None, None]

    def warp(
        self, image: NDArray[np.intp], centre: NDArray[np.float64], turn: NDArray[np.float64]
    ) -> Tensor:
        """(N, 4, side, side) from 0 to 1."""
        corner = np.round(centre).astype(np.int64) - self._patch // 2
        x, y = corner.T[..., None] + np.arange(self._patch)
        rows, columns = self._shapes[image].T[..., None]
        starts = self._starts[image, None] + np.clip(y, 0, rows - 1) * columns + x[:, :1]
        inside = upload(np.stack([(y >= 0) & (y < rows), (x >= 0) & (x < columns)]), self._device)
        patches = self._rows[upload(starts, self._device)]
        patches *= inside[0, :, :, None] & inside[1, :, None, :]
        channels = patches.view(torch.uint8).unflatten(2, (-1, 4)).permute(0, 3, 1, 2)
        rest = (centre - np.round(centre))[..., None] * 2 / self._patch
        affine = upload(np.concatenate([turn, rest], 2), self._device)[:, None, None]
        grid = affine[..., 0] * self._x + affine[..., 2] + affine[..., 1] * self._y
        return functional.grid_sample(channels.float(), grid, align_corners=False).div_(255)


def _random_transforms(count: int, rng: np.random.Generator) -> NDArray[np.float64]:
    """(N, 2, 2) rotations, with a mirror, a zoom and a slight stretch."""
    angle = rng.uniform(0, 2 * np.pi, count)
    cos, sin = np.cos(angle), np.sin(angle)
    scale = _ZOOM ** rng.triangular(-1, 0, 1, (count, 1)) * rng.uniform(0.96, 1.04, (count, 2))
    scale[:, 0] *= rng.choice([-1, 1], count)
    return np.stack([cos, -sin, sin, cos], 1).reshape(-1, 2, 2) * scale[:, None]


def _weigh_cells(images: Images) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """Each labelled cell as image, column and row, and how often to aim at it; the sum is 1."""
    cells, vehicles = [], []
    for index, image in enumerate(images):
        sparse = image.pixels[::16, ::16]
        y, x = np.nonzero((sparse[..., 3] == 0) & sparse[..., :3].any(2))
        count = np.zeros(-(-np.array(image.pixels.shape[:2]) // _CELL_PX))
        usable = np.zeros(count.shape, bool)
        usable[y * 16 // _CELL_PX, x * 16 // _CELL_PX] = True
        labels = image.labels[image.labels["strength"] >= 0]
        # A label of no strength is a hard negative, and draws as many crops as a car.
        weight = 1 + _LARGE_WEIGHT * labels["strength"] * (labels["large"] == 1)
        x, y = np.clip(centres(labels) // _CELL_PX, 0, np.array(count.shape[::-1]) - 1).T
        np.add.at(count, (y.astype(int), x.astype(int)), weight)
        y, x = np.nonzero(usable | (count > 0))
        cells.append(np.column_stack([np.full(len(x), index), x, y]))
        vehicles.append(count[y, x])
    weights = np.sqrt(np.concatenate(vehicles))
    empty = weights == 0
    weights[empty] = min(_EMPTY_SHARE * max(weights.sum(), 1) / max(empty.sum(), 1), 0.5)
    return np.vstack(cells), weights / max(weights.sum(), 1e-9)
