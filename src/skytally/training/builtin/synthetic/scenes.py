"""Whole scenes: rows, queues and strays, on real paving or on a drawn yard."""

from __future__ import annotations

import multiprocessing
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace

import cv2
import numpy as np

from skytally.runtime import usable_cores
from skytally.training.builtin.pictures import Picture, cut, paint
from skytally.training.builtin.synthetic import decoys, scenery
from skytally.training.builtin.synthetic.canvas import Canvas, Point, rectangle, rotation
from skytally.training.builtin.synthetic.vehicles import (
    LARGE,
    SMALL,
    Cutouts,
    Model,
    draw,
    paintwork,
    random_model,
)

_SIDE_PX = 320


def synthesise(
    labelled: Sequence[Picture], pool: Sequence[Picture], count: int, gsd_m: float, seed: int
) -> Iterator[Picture]:
    """`count` scenes on the ground of both groups. Only `labelled` gives cut-out vehicles."""
    if not count:
        return
    painter = _Painter(labelled, pool, gsd_m, seed)
    if sys.platform != "linux" or count < 200:
        yield from map(painter, range(count))
        return
    # Forked workers share the pictures, which are too large to send to them.
    threads = cv2.getNumThreads()
    cv2.setNumThreads(0)  # its threads do not survive a fork
    try:
        with multiprocessing.get_context("fork").Pool(usable_cores(), _adopt, [painter]) as workers:
            yield from workers.imap(_paint, range(count), chunksize=8)
    finally:
        cv2.setNumThreads(threads)


class _Painter:
    def __init__(
        self, labelled: Sequence[Picture], pool: Sequence[Picture], gsd_m: float, seed: int
    ) -> None:
        self._gsd_m, self._seed = gsd_m, seed
        self._cutouts = Cutouts(labelled, gsd_m, np.random.default_rng(seed))
        self._grounds = [*labelled, *pool]
        odds = [
            np.sqrt([(picture.labels["strength"] == 1).sum() for picture in group])
            for group in (labelled, pool)
        ]
        self._odds = np.hstack([group / max(group.sum(), 1) for group in odds])

    def __call__(self, index: int) -> Picture:
        rng = np.random.default_rng([self._seed, index, 1])
        ground = self._grounds[rng.choice(len(self._odds), p=self._odds / self._odds.sum())]
        anchor = rng.choice(ground.labels[ground.labels["strength"] == 1])
        corner = np.array([anchor["x"], anchor["y"]]) - rng.uniform(0.2, 0.8, 2) * _SIDE_PX
        last = np.maximum(np.array(ground.pixels.shape[1::-1]) - _SIDE_PX, 0)
        canvas = Canvas(
            cut(ground, np.clip(corner, 0, last).astype(int), _SIDE_PX), self._gsd_m, rng
        )
        angle = float(anchor["angle"])
        scenery.find_paving(canvas)
        real = cv2.erode(canvas.free, np.ones((25, 25), np.uint8)).mean() > 0.07
        real &= rng.random() < 0.85
        if not real:
            scenery.pave(canvas, angle)
        for _ in range(rng.choice(3, p=[0.85, 0.15, 0] if real else [0.45, 0.35, 0.2])):
            scenery.build(canvas, angle + rng.integers(2) * np.pi / 2)
        for decoy, chance in ((decoys.flood, 0.12), (decoys.stack, 0.2), (decoys.litter, 0.5)):
            if rng.random() < chance:
                decoy(canvas, angle)
        large_share = rng.choice([0.1, 0.4, 0.85])
        for _ in range(rng.integers(2, 9)):
            heading = (
                angle + rng.integers(4) * np.pi / 2 + rng.normal(0, 0.6) * (rng.random() < 0.3)
            )
            self._rows(canvas, heading, rng.random() < large_share, marked=not real)
        for _ in range(rng.integers(8)):
            model = _any_model(rng.random() < large_share, rng)
            heading = angle + rng.integers(4) * np.pi / 2 + rng.normal(0, 0.4)
            self._park(canvas, model, canvas.free_spot(), heading, rng.random() < 0.4)
        if rng.random() < 0.35:
            scenery.plant(canvas)
        return canvas.finish()

    def _rows(self, canvas: Canvas, angle: float, large: bool, marked: bool) -> None:
        """A block of stalls: side by side, or nose to tail."""
        rng, turn, origin = canvas.rng, rotation(angle), canvas.free_spot()
        usual = _any_model(large, rng)
        same_kind = rng.choice([0.5, 0.9, 1]) if large else rng.choice([0, 0, 0.9])
        same_colour, real_share = rng.choice([0, 0, 0.6, 0.95]), rng.choice([0, 0.5, 1])
        filled, tidy = rng.choice([0.1, 0.5, 0.8, 0.95, 1]), rng.uniform(0.2, 1.5)
        pitch_m = 2.7 + rng.triangular(0, 0.3, 1.8) if large else rng.triangular(2.1, 2.6, 3.1)
        depth_m = (usual.length_m if large else 5) + rng.uniform(0.4, 2)
        queue = rng.random() < 0.2
        rows, stalls = rng.integers([3, 1], [9, 4]) if queue else rng.integers([1, 4], [5, 20])
        aisle_m = 0 if queue or rng.random() < 0.2 else rng.uniform(5.5, 8)
        skew_m = pitch_m * rng.choice([0, 0, 0, 0.3, 0.6, 1]) * rng.choice([-1, 1])
        places = [
            np.array([row * depth_m + row // 2 * aisle_m + stall * skew_m, stall * pitch_m])
            for row in range(min(rows, 3) if large else rows)
            for stall in range(stalls)
        ]
        centres = (places - np.mean(places, 0)) @ turn + origin
        centres = centres[(np.abs(centres / canvas.side_m - 0.5) < 0.55).all(1)]
        if marked and rng.random() < 0.7:
            _mark(canvas, centres + turn[1] * pitch_m / 2, depth_m - 0.4, angle)
        for centre in centres[rng.random(len(centres)) < filled]:
            model = usual if rng.random() < same_kind else _any_model(large, rng)
            if model is usual and rng.random() >= same_colour:
                length_m = usual.length_m * rng.choice([1, rng.uniform(0.85, 1.05)])
                model = replace(usual, colour=paintwork(rng, 0.45, 0.15), length_m=length_m)
            slip = rng.normal(0, tidy, 2) * [0.7 if large else 0.25, 0.1]
            heading = angle + rng.normal(0, 0.025 * tidy) + np.pi * (rng.random() < 0.25)
            self._park(canvas, model, centre + slip @ turn, heading, rng.random() < real_share)

    def _park(self, canvas: Canvas, model: Model, centre: Point, angle: float, real: bool) -> None:
        large = model.kind in LARGE
        real = real and (not large or canvas.rng.random() < 0.6)
        sprite = self._cutouts.like(model, canvas.rng) if real else None
        canvas.park(sprite or draw(model, canvas.rng), centre, angle, large)


def _any_model(large: bool, rng: np.random.Generator) -> Model:
    if large:
        return random_model(LARGE[rng.choice(4, p=[0.27, 0.15, 0.3, 0.28])], rng)
    return random_model(SMALL[rng.choice(3, p=[0.72, 0.13, 0.15])], rng)


def _mark(canvas: Canvas, centres: Point, length_m: float, angle: float) -> None:
    """Paint the lines between stalls."""
    lines = np.zeros_like(canvas.free)
    for centre in centres:
        paint(lines, rectangle(centre, (length_m, 0.02), angle), 1)
    there = (lines & canvas.free) > 0
    opacity = canvas.rng.uniform(0.1, 0.6)
    canvas.colours[there] += opacity * (canvas.light - canvas.colours[there])


_painters: list[_Painter] = []


def _adopt(painter: _Painter) -> None:
    _painters.append(painter)


def _paint(index: int) -> Picture:
    return _painters[0](index)
