"""One set of vehicles from the boxes of several models."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from skytally.boxes.detections import Detections, Floats
from skytally.boxes.groups import Indices, Pairs, extents, number_values
from skytally.boxes.neighbours import Sweep
from skytally.boxes.overlap import (
    PICTURE_COLUMNS,
    Criterion,
    Shapes,
    overlaps_between,
    paired_overlap,
    picture_groups,
)
from skytally.boxes.suppression import find_suppressors, nms, order_best_first, soft_nms
from skytally.boxes.weighted import find_weighted_clusters
from skytally.errors import InputError

METHODS = ("nms", "soft-nms", "wbf", "vote")
_GRID_TURN = np.tan(np.radians(5))
_PARALLEL = np.sin(np.radians(0.5))
_FIRST_LOOK = 20
_MEASUREMENTS = ("length_m", "width_m", "heading_deg")


def fuse_detections(
    parts: Sequence[Detections],
    method: str = "nms",
    iou: float = 0.5,
    votes: int | None = None,
    *,
    by_class: bool = False,
    sigma: float | None = None,
    min_score: float | None = None,
) -> Detections:
    """Fuse one `Detections` per model. The result is best first, in the first part's frame.

    Args:
        parts: Oriented or horizontal boxes. A `scene` or `image` column keeps pictures apart.
        method: `nms` keeps the best of boxes that overlap. `soft-nms` lowers the others' scores
            instead. `wbf` averages them. `vote` is `nms` without the boxes of too few models.
        iou: Boxes that overlap by more than this are one vehicle.
        votes: How many models must agree: by default a majority for `vote`, and 1 for `wbf`.
            Both add a `votes` column.
        by_class: Never fuse boxes of different classes.
        sigma: For `soft-nms`, a Gaussian decay of this width instead of the linear one.
        min_score: Drop fused boxes under this score. For `soft-nms` the default is the lowest
            score among the parts, which is where the models themselves stopped.
    """
    check_fusion(len(parts), method, iou, votes, sigma, min_score)
    pool = _pool_boxes(parts, iou, by_class)
    if method == "nms":
        fused = nms(pool, iou, by_class=by_class)
    elif method == "soft-nms":
        least = pool.score.min(initial=1) if min_score is None else min_score
        fused = soft_nms(pool, iou, sigma=sigma, min_score=least, by_class=by_class)
    else:
        order = order_best_first(pool.score)
        pool, model = pool[order], np.repeat(np.arange(len(parts)), list(map(len, parts)))[order]
        shapes = Shapes.of(pool, picture_groups(pool, by_class))
        if method == "vote":
            leader = find_suppressors(shapes, Criterion(iou))
            fused = pool.with_columns(votes=_count_voters(leader, model, len(pool)))
        else:
            fused = _average_clusters(pool, shapes, model, len(parts), iou)
        needed = votes or (len(parts) // 2 + 1 if method == "vote" else 1)
        fused = fused[fused.columns["votes"] >= needed]
    return fused[fused.score >= min_score] if min_score else fused


def check_fusion(
    models: int,
    method: str,
    iou: float = 0.5,
    votes: int | None = None,
    sigma: float | None = None,
    min_score: float | None = None,
) -> None:
    """Refuse settings that cannot work. Call it before the models run."""
    if method not in METHODS:
        raise InputError(f"{method!r} is not a fusion method. Choose from {', '.join(METHODS)}.")
    for what, share in (("An overlap", iou), ("A lowest score", min_score or 0)):
        if not 0 <= share <= 1:
            raise InputError(f"{what} of {share} is impossible. Give one from 0 to 1.")
    if sigma is not None and method != "soft-nms":
        raise InputError(f"A sigma means nothing to {method}. Use it with soft-nms.")
    if sigma is not None and not 0 < sigma <= 1:
        raise InputError(f"A sigma of {sigma} is out of range. Give one above 0, up to 1.")
    if votes is not None and method not in ("vote", "wbf"):
        raise InputError(f"Votes mean nothing to {method}. Use them with vote or wbf.")
    if votes is not None and not 1 <= votes <= models:
        raise InputError(f"{votes} votes cannot come from {models} models. Give 1 to {models}.")


def _pool_boxes(parts: Sequence[Detections], iou: float, by_class: bool) -> Detections:
    filled = [part for part in parts if len(part)]
    if not filled:
        return Detections.concat(parts[:1])
    for name in PICTURE_COLUMNS:
        named = [part for part in filled if name in part.columns]
        if len(named) < len(filled) and any(_pictures_share_ground(p, name) for p in named):
            raise InputError(
                f"Only some of the boxes have a `{name}` column, and theirs names several pictures "
                "of the same ground. Give every input that column, or fuse one picture at a time."
            )
    crs = filled[0].crs
    pool = Detections.concat([p.to_crs(crs) if len(p) else replace(p, crs=crs) for p in parts])
    sizes = list(map(len, filled))
    level, ends = pool, np.cumsum(sizes)[:-1]
    kinds = list(map(_is_horizontal, np.split(pool.corners, ends)))
    for rows in () if any(kinds) else np.split(np.arange(len(pool)), ends):
        if _are_parallel(pool[rows[:_FIRST_LOOK]]) and _are_parallel(pool[rows]):
            level = _turn_to_axes_of(pool, rows)
            kinds = list(map(_is_horizontal, np.split(level.corners, ends)))
            break
    if len(set(kinds)) == 1:
        return pool
    corners = pool.corners.copy()
    borrowers, lenders = _pair_with_outlines(level, np.repeat(kinds, sizes), iou, by_class)
    corners[borrowers] = corners[lenders]
    return _replace_corners(pool, corners)


def _are_parallel(found: Detections) -> bool:
    """Whether each picture's boxes are all turned alike, as horizontal boxes are on the map if the
    raster is not north up."""
    heading, picture = np.arctan2(*found.sides[0].T), picture_groups(found)
    first = np.unique(picture, return_index=True)[1][picture]
    turn = np.abs(np.sin(heading - heading[first]))
    return bool(len(found) > 1 and turn.max() < _PARALLEL and found.area.all())


def _turn_to_axes_of(pool: Detections, rows: Indices) -> Detections:
    """Each picture's boxes in the frame in which those at `rows` lie along the axes."""
    picture = picture_groups(pool)
    example = np.full(picture.max() + 1, rows[0])
    example[picture[rows]] = rows
    to_axes = np.linalg.inv(np.stack(pool[example].sides, 1))
    return replace(pool, corners=pool.corners @ to_axes[picture])


def _is_horizontal(corners: Floats) -> bool:
    """Whether every box lies along the axes, give or take what a reprojection turns it by."""
    sides = np.abs(corners[:, 1] - corners[:, 0])
    return bool((np.minimum(*sides.T) <= _GRID_TURN * np.maximum(*sides.T)).all())


def _pair_with_outlines(
    pool: Detections, horizontal: NDArray[np.bool_], iou: float, by_class: bool
) -> Pairs:
    """The positions of horizontal boxes, and of the oriented boxes whose bounds they are.

    A car at 45° overlaps its own bounds by an IoU of only 0.4, and would be counted twice.
    """
    numbered = pool.with_columns(position=np.arange(len(pool)))
    rows, outlines = np.flatnonzero(horizontal), nms(numbered[~horizontal], iou, by_class=by_class)
    i, j, on_bounds = overlaps_between(pool[rows], outlines.horizontal(), iou)
    fits = on_bounds > paired_overlap(pool[rows[i]], outlines[j])
    if by_class:
        fits &= pool.class_id[rows[i]] == outlines.class_id[j]
    ranked = np.flatnonzero(fits)[order_best_first(on_bounds[fits])]
    best = ranked[np.unique(i[ranked], return_index=True)[1]]
    return rows[i[best]], outlines.columns["position"][j[best]]


def _replace_corners(found: Detections, corners: Floats) -> Detections:
    columns = {name: values for name, values in found.columns.items() if name not in _MEASUREMENTS}
    return replace(found, corners=corners, columns=columns)


def _pictures_share_ground(found: Detections, column: str) -> bool:
    picture = number_values(found.columns[column])
    if found.crs is None:
        return bool(picture.any())
    return any(len(i) for i, _ in Sweep(extents(found.centres, picture)))


def _count_voters(cluster: Indices, model: Indices, clusters: int) -> Indices:
    """How many different models have a box in each cluster."""
    voters = np.zeros(clusters, np.intp)
    for number in range(model.max(initial=-1) + 1):
        voters[cluster[model == number]] += 1  # once, however often a cluster is listed
    return voters


def _average_clusters(
    ranked: Detections, shapes: Shapes, model: Indices, models: int, iou: float
) -> Detections:
    cluster, corners = find_weighted_clusters(shapes, ranked.score, iou)
    voters = _count_voters(cluster, model, len(corners))
    score = np.bincount(cluster, ranked.score) / np.bincount(cluster) * voters / models
    best = ranked[np.unique(cluster, return_index=True)[1]]
    fused = replace(_replace_corners(best, corners), score=score).with_columns(votes=voters)
    return fused[order_best_first(score)]


def check_image_names(parts: Sequence[Detections]) -> None:
    """Two names for one picture would leave every vehicle in it counted twice."""
    for column in PICTURE_COLUMNS:
        named = [part for part in parts if column in part.columns and len(part)]
        names = [set(part.columns[column].tolist()) for part in named]
        for index, (part, own) in enumerate(zip(named, names, strict=True)):
            others = named[:index] + named[index + 1 :]
            shared = any(own & other for other in names[:index] + names[index + 1 :])
            if not shared and (other := next((o for o in others if _bounds_meet(part, o)), None)):
                a, b = part.columns[column][0], other.columns[column][0]
                raise InputError(
                    f"The inputs cover the same ground but share no {column}: one has {a!r}, "
                    f"another {b!r}. If these are one picture, give it one name in both."
                )


def _bounds_meet(first: Detections, second: Detections) -> bool:
    a, b = first.corners, second.to_crs(first.crs).corners
    return bool(np.all((a.min((0, 1)) <= b.max((0, 1))) & (b.min((0, 1)) <= a.max((0, 1)))))
