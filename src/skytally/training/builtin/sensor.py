"""Makes crops look as other sensors, in other light, would have seen them."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from skytally.training.builtin.crops import upload

_TO_LUMA_CHROMA = np.array([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]])
_TO_RGB = np.linalg.inv(_TO_LUMA_CHROMA)
_KINDS = 64
_COARSEST = 2.5
"""The coarsest sensor imitated, in the network's pixels."""


class SensorSimulator:
    """Optics, sampling, sharpening and the resampling back to the network's pixels are linear
    and separable. So a sensor is one matrix for brightness and one for colour, which
    pansharpening leaves coarser, and each crop can have its own."""

    def __init__(self, side_px: int, gsd_m: float, device: torch.device) -> None:
        rng = np.random.default_rng(0)
        self._device, self._gsd_m = device, gsd_m
        self._dtype = torch.float16 if device.type == "cuda" else torch.float32
        self._coarseness = np.r_[np.ones(_KINDS), rng.uniform(1.25, _COARSEST, _KINDS)]
        filters = np.stack([_filters(side_px, coarseness, rng) for coarseness in self._coarseness])
        filters[np.abs(filters) < 1e-4] = 0  # denormal numbers are slow on a CPU
        self._filters = self._upload(filters)
        noise = rng.standard_normal((_KINDS, 3, side_px, side_px), np.float32)
        self._noise = self._upload(noise * np.array([1, 0.4, 0.4])[:, None, None])
        self._shadows = self._upload(np.stack([_shadow(side_px, rng) for _ in range(4 * _KINDS)]))

    def __call__(
        self, rgb: Tensor, source_gsd_m: NDArray[np.float64], rng: np.random.Generator
    ) -> Tensor:
        """(N, 3, side, side) from 0 to 1, in and out. The first quarter stay as they are."""
        plain, rgb = len(rgb) // 4, rgb.to(self._dtype)
        return torch.cat([rgb[:plain], self._seen(rgb[plain:], source_gsd_m[plain:], rng)])

    def _seen(
        self, rgb: Tensor, source_gsd_m: NDArray[np.float64], rng: np.random.Generator
    ) -> Tensor:
        n = len(rgb)
        sharp = source_gsd_m < 1.3 * self._gsd_m
        kind = rng.integers(_KINDS, size=n) + _KINDS * (rng.random(n) < np.where(sharp, 0.7, 0.08))
        light = self._lit(rgb, rng)
        planes = (self._upload(_bands(n, rng)) @ light.flatten(2)).view(rgb.shape)
        level = 0.016 * rng.random(n) ** 2 * self._coarseness[kind]
        planes.addcmul_(self._some(self._noise, n, rng), self._upload(level[:, None, None, None]))
        filters = self._filters[upload(kind, self._device)]
        planes = filters @ planes @ filters.mT
        colours, haze = map(self._upload, _display(n, rng))
        return torch.baddbmm(haze, colours, planes.flatten(2)).clamp_(0, 1).view(rgb.shape)

    def _lit(self, rgb: Tensor, rng: np.random.Generator) -> Tensor:
        """Cast shadows, and a tone curve that moves the crop towards a plausible brightness."""
        n = len(rgb)
        mean = rgb[:, 1:2, ::8, ::8].mean((2, 3), keepdim=True).clamp(0.08, 0.8)
        draws = np.log(rng.uniform(0.14, 0.62, n)), rng.random(n) * (rng.random(n) < 0.8)
        log_wanted, pull = self._upload(np.reshape(draws, (2, n, 1, 1, 1)))
        gamma = ((log_wanted / mean.log()) ** pull).clamp(0.55, 1.9)
        depth = rng.uniform(0.3, 0.7, (n, 1)) * (rng.random((n, 1)) < 0.25) * [1.05, 1, 0.9]
        light = rgb.clamp(min=1e-3).log_().mul_(gamma).exp_()
        # Less on dark crops, where it would leave labels on vehicles that cannot be seen.
        dimming = self._upload(depth[..., None, None]) * (2.8 * mean**gamma).clamp(max=1)
        return light.addcmul_(light, self._some(self._shadows, n, rng) * dimming, value=-1)

    def _some(self, bank: Tensor, count: int, rng: np.random.Generator) -> Tensor:
        return bank[upload(rng.integers(len(bank), size=count), self._device)]

    def _upload(self, values: NDArray[np.floating]) -> Tensor:
        return upload(values, self._device).to(self._dtype)


def _gaussian(at: NDArray[Any], side: int, sigma: float) -> NDArray[np.float64]:
    """The matrix that samples `side` pixels at positions `at` through a blur."""
    distance = ((np.arange(side) - at[:, None]) / sigma) ** 2
    weights = np.exp((distance.min(1, keepdims=True) - distance) / 2)
    return weights / weights.sum(1, keepdims=True)


def _filters(side: int, coarseness: float, rng: np.random.Generator) -> NDArray[np.float64]:
    """(3, side, side): the filters of brightness and of the two colour differences."""
    samples = round(side / coarseness)
    at = (np.arange(samples) + 0.5) * side / samples - 0.5
    blur = coarseness * (rng.uniform(0.3, 0.6) if coarseness > 1 else rng.triangular(0.1, 0.2, 1))
    amount = rng.uniform(0, 1.5) * (rng.random() < 0.65)
    sharpen = (1 + amount) * np.eye(samples) - amount * _gaussian(np.arange(samples), samples, 0.8)
    back = cv2.resize(np.eye(samples), (samples, side), interpolation=cv2.INTER_CUBIC)
    luma = back @ sharpen @ _gaussian(at, side, blur)
    if rng.random() < 0.5:
        return np.stack([luma] * 3)
    spread = coarseness * rng.uniform(0.8, 2.0)
    shifts = rng.normal(0, 0.4 * coarseness, 2)
    return np.stack([luma, *(_gaussian(np.arange(side) + s, side, spread) for s in shifts)])


def _shadow(side: int, rng: np.random.Generator) -> NDArray[Any]:
    """(1, side, side): the ragged shade of trees, or the straight-edged shade of buildings."""
    shade = np.zeros((side, side), np.float32)
    if rng.random() < 0.5:
        for cell_px, weight in ((40, 1.0), (12, 0.4), (4, 0.25)):
            coarse = rng.standard_normal((side // cell_px + 2,) * 2, np.float32)
            shade += weight * cv2.resize(coarse, (side, side), interpolation=cv2.INTER_CUBIC)
        shade = np.clip((shade - rng.uniform(0.2, 1)) * 5, 0, 1)
    else:
        for _ in range(rng.integers(1, 2 + side // 64)):
            box = tuple(rng.uniform(0, side, 2)), tuple(rng.uniform(15, 140, 2)), rng.uniform(0, 90)
            cv2.fillConvexPoly(shade, cv2.boxPoints(box).astype(np.int32), 1.0)
    return cv2.GaussianBlur(shade, (0, 0), 0.8)[None]


def _bands(count: int, rng: np.random.Generator) -> NDArray[np.float64]:
    """(N, 3, 3) from RGB to brightness and colour. Some are panchromatic, with bright plants."""
    bands = np.tile(_TO_LUMA_CHROMA, (count, 1, 1))
    pan = rng.random(count) < 0.12
    infrared = rng.uniform(0, 1, (pan.sum(), 1)) * [-0.6, 1.2, -0.6]
    bands[pan, 0] = rng.dirichlet([3, 3, 2], pan.sum()) + infrared
    bands[pan, 1:] = 0
    return bands


def _display(count: int, rng: np.random.Generator) -> tuple[NDArray[np.float64], ...]:
    """(N, 3, 3) back to RGB, with a hue, saturation, cast and gain; and (N, 3, 1) of haze."""
    hue, saturation = rng.normal(0, 0.25, count), np.exp(rng.normal(-0.05, 0.3, count))
    cos, sin = saturation * np.cos(hue), saturation * np.sin(hue)
    one, zero = np.ones(count), np.zeros(count)
    turn = np.stack([one, zero, zero, zero, cos, -sin, zero, sin, cos], 1).reshape(-1, 3, 3)
    gain = np.exp(rng.normal(0, 0.18, (count, 1, 1)) + rng.normal(0, 0.04, (count, 3, 1)))
    haze = rng.triangular(-0.06, 0, 0.3, (count, 1, 1)) * (rng.random((count, 1, 1)) < 0.6)
    veiled = rng.random(count) < 0.08
    haze[veiled], gain[veiled] = rng.uniform(0.3, 0.6, (veiled.sum(), 1, 1)), 0.85
    return gain * (1 - haze) * (_TO_RGB @ turn), haze * rng.uniform(0.85, 1.15, (count, 3, 1))
