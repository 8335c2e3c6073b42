"""The tiles of one capture as one image: which scenes are such tiles, and their joined pixels."""

from __future__ import annotations

import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from enum import Enum, auto
from math import isclose, log
from pathlib import PurePath
from typing import Any

import cv2
import numpy as np
import shapely
from affine import Affine
from numpy.typing import NDArray

from skytally.boxes.geodesy import WGS84, is_local, reproject
from skytally.errors import ImageryError, ImageryWarning, TileError, list_some
from skytally.imagery.dates import day_of, middle_of_date
from skytally.imagery.grid import (
    Grid,
    PixelBlock,
    Rect,
    Regridded,
    check_scene_size,
    convert_pixels,
    outside_collar,
    read_without_collar,
    sample_rects,
)
from skytally.imagery.masks import TileMasks
from skytally.imagery.raster import OpenFiles
from skytally.imagery.scene import Scene

_NO_DATA, _BLANK, _DATA = 0, 1, 2
"""What a tile has at a pixel. Blank is a wide white or black area: a collar, or else a roof."""
_SAME_PIXEL_SIZE = 0.02
_ONE_PASS = timedelta(minutes=10)
_CELL_M, _SAME_TONE = 0.6, 0.1
"""Pixels are compared in cells of this side, which differ by over this share of full brightness."""
_LEAST_VEHICLE_M2 = 2.0
"""A smaller patch that differs is put down to resampling."""
_EDGE_SHARE, _EDGE_DIFFERENCE = 1 / 3, 0.04
"""An overlap of up to this share of a tile is an edge. Tiles flown minutes apart differ there, by
moved cars and leaning buildings, on up to this share of it."""
_MOST_CONFLICTS = 4
_TOP_OF_STACK = 4
"""Of the tiles with nearly one outline, this many stand for the rest, which lie deep."""
_COPY_SHARE = 0.9


class _Relation(Enum):
    SAME_PIXELS = auto()
    NEIGHBOURS = auto()
    UNRELATED = auto()
    CONFLICT = auto()
    UNSURE = auto()
    """They fit, but one may differ from other tiles that it was never set beside."""


Pair = tuple[int, int]


def group_tiles(scenes: Sequence[Scene]) -> list[list[int]]:
    """The positions of the scenes that make each mosaic. No mosaic holds two that disagree."""
    alike = defaultdict(list)
    for n, scene in sorted(enumerate(scenes), key=lambda pair: _rank_tile(pair[1])):
        if scene.crs is not None:
            frame = scene.crs if is_local(scene.crs) else WGS84
            alike[day_of(scene.date), scene.pixels.dtype, scene.is_colour, frame].append(n)
    groups, disputed = [], []
    for (day, *_), members in alike.items():
        tiles = [scenes[n] for n in members]
        pairs = _relate_tiles(tiles, vouched=False)
        groups += [sorted(members[n] for n in group) for group in _form_groups(tiles, pairs)]
        disputed += [
            f"{tiles[a].name} and {tiles[b].name}"
            for (a, b), relation in pairs.items()
            if day and relation is _Relation.CONFLICT and not _are_other_times(tiles[a], tiles[b])
        ]
    if disputed:
        warnings.warn(
            f"Scenes of one date differ where they overlap, so each keeps its own rows and "
            f"vehicles: {list_some(disputed)}. Keep one of each, or date them more exactly.",
            ImageryWarning,
            stacklevel=2,
        )
    return sorted(groups)


def check_tiles_agree(name: str, scenes: Sequence[Scene]) -> None:
    """Refuse scenes that the user asks to join, if they cannot be one capture."""
    if len({(scene.pixels.dtype, scene.is_colour, scene.crs is None) for scene in scenes}) > 1:
        raise ImageryError(
            f"The files of {name} differ in bands, bit depth or in being on the map, so they are "
            "not one capture. Leave out --mosaic."
        )
    tiles = sorted(scenes, key=_rank_tile)
    for (a, b), relation in _relate_tiles(tiles, vouched=True).items():
        if relation is _Relation.CONFLICT:
            raise ImageryError(
                f"{tiles[a].name} and {tiles[b].name} show the same ground and differ, so a mosaic "
                "would lose one. Put each one's own date in its name, or leave out --mosaic."
            )


def join_tiles(name: str, scenes: Sequence[Scene]) -> Scene:
    """The tiles as one scene, with one stretch and the masks of all."""
    tiles = sorted(scenes, key=_rank_tile)
    pixels, first = Mosaic(tiles), min(tiles, key=lambda tile: tile.date or "")
    check_scene_size(pixels.grid, name)
    masks = list(dict.fromkeys(mask for scene in scenes for mask in scene.masks))
    return Scene(
        name,
        pixels,
        tiles[0].pixel_m,
        first.date,
        (TileMasks(masks, pixels.grid),) if masks else (),
        date_source=first.date_source and first.date_source.replace("its ", "its first tile's "),
        tile_names=tuple(scene.name for scene in scenes),
        tile_rects=tuple(Rect(*rect) for rect in pixels.rects.tolist()),
        is_colour=first.is_colour,
        resolution_m=max(tile.resolution_m or 0 for tile in tiles) or None,
    )


def _rank_tile(scene: Scene) -> tuple[float, ...]:
    """The finest first, then from the top left, so that names and order decide nothing."""
    return round(scene.gsd_m, 2), -scene.transform.f, scene.transform.c, -scene.width, -scene.height


def _form_groups(tiles: Sequence[Scene], pairs: dict[Pair, _Relation]) -> list[set[int]]:
    """Join neighbours. Where that would take in a conflict, join only those that are surer: the
    tiles of one folder, then those that match exactly, then those that conflict with none."""
    groups = _join_links(_list_links(pairs), pairs)
    disputed = {n for pair in pairs if pairs[pair] is _Relation.CONFLICT for n in pair}
    if not disputed:
        return groups
    folders = defaultdict(list)
    for n in sorted(set(range(len(tiles))).difference(*groups)):
        folders[PurePath(*tiles[n].pixels.files[:1]).parent].append(n)
    for members in folders.values() if len(folders) > 1 else ():
        own = _relate_tiles([tiles[n] for n in members], vouched=False)
        groups += [{members[n] for n in group} for group in _join_links(_list_links(own), own)]
    for links in (
        [pair for pair in pairs if pairs[pair] is _Relation.SAME_PIXELS],
        [pair for pair in _list_links(pairs) if disputed.isdisjoint(pair)],
    ):
        taken = set().union(*groups)
        groups += _join_links(filter(taken.isdisjoint, links), pairs)
    return groups


def _list_links(pairs: dict[Pair, _Relation]) -> list[Pair]:
    return [p for p in pairs if pairs[p] not in (_Relation.CONFLICT, _Relation.UNRELATED)]


def _join_links(links: Iterable[Pair], pairs: dict[Pair, _Relation]) -> list[set[int]]:
    """The groups that links make, but for those in which two tiles may differ."""
    group_of: dict[int, set[int]] = {}
    for link in links:
        _merge_groups(group_of, *link)
    groups = {id(group): group for group in group_of.values()}
    for (a, b), relation in pairs.items():
        if relation in (_Relation.CONFLICT, _Relation.UNSURE) and b in group_of.get(a, ()):
            groups.pop(id(group_of[a]), None)
    return list(groups.values())


def _merge_groups(group_of: dict[int, set[int]], a: int, b: int) -> None:
    """Make the groups of two tiles one set, which all its members share."""
    smaller, larger = sorted((group_of.setdefault(n, {n}) for n in (a, b)), key=len)
    for n in () if smaller is larger else smaller:
        larger.add(n)
        group_of[n] = larger


def _relate_tiles(tiles: Sequence[Scene], vouched: bool) -> dict[Pair, _Relation]:
    """How tiles that touch are related. `vouched` is the user's word that all are one capture, and
    then the first conflict is the last.

    The work grows with the tiles, not their pairs: two that lie deep in stacks are not paired. Two
    that each match a third are not compared, nor are two that each differ from several others.
    """
    if len(tiles) < 2:
        return {}
    pairs: dict[Pair, _Relation] = {}
    matching: dict[int, set[int]] = {}
    conflicts: Counter[int] = Counter()
    opened: OpenFiles[Scene] = OpenFiles()
    touching, deep = _find_touching(tiles)
    for (a, b), share in touching.items():
        if not vouched and not isclose(tiles[a].gsd_m, tiles[b].gsd_m, rel_tol=_SAME_PIXEL_SIZE):
            continue
        if not vouched and share > _EDGE_SHARE and _are_other_times(tiles[a], tiles[b]):
            relation = _Relation.CONFLICT
        elif b in matching.get(a, ()):
            relation = _Relation.SAME_PIXELS
        elif share and min(conflicts[a], conflicts[b]) >= _MOST_CONFLICTS:
            relation = _Relation.CONFLICT
        else:
            first, second = (opened.use(tiles[n]) if share else tiles[n] for n in (a, b))
            relation = _compare_tiles(first, second, share, vouched or bool(first.date))
        pairs[a, b] = relation
        if relation is _Relation.SAME_PIXELS:
            _merge_groups(matching, a, b)
        elif relation is _Relation.CONFLICT:
            conflicts.update((a, b))
            if vouched:
                break
    opened.close()
    unsure = deep & conflicts.keys()
    for pair in _list_links(pairs):
        if touching[pair] < _COPY_SHARE and not unsure.isdisjoint(pair):
            pairs[pair] = _Relation.UNSURE
    return pairs


def _find_touching(tiles: Sequence[Scene]) -> tuple[dict[Pair, float], set[int]]:
    """Each two that overlap or share an edge, with the share of the smaller that is in both, the
    largest first; and the deep tiles, of which no two are a pair. A corner is not an edge."""
    is_mixed = len({tile.crs for tile in tiles}) > 1

    def outline(tile: Scene, margin_px: float) -> NDArray[np.float64]:
        corners = tile.grid().rect.corners + Rect(-1, -1, 1, 1).corners * margin_px
        corners = tile.grid().to_map(corners)
        return reproject(corners, str(tile.crs), WGS84) if is_mixed else corners

    outer, inner = (np.array([outline(tile, px) for tile in tiles]) for px in (0.75, -1.5))
    wide, narrow = shapely.polygons(outer), shapely.make_valid(shapely.polygons(inner))
    is_deep = _count_above(tiles, outer) >= _TOP_OF_STACK
    tops = np.flatnonzero(~is_deep)
    top, other = shapely.STRtree(wide).query(wide[tops], "intersects")
    once = (tops[top] < other) | is_deep[other]
    a, b = np.sort([tops[top][once], other[once]], axis=0)
    pixels = np.array([tile.width * tile.height for tile in tiles])
    area = shapely.area(wide)
    touch = shapely.area(shapely.intersection(wide[a], wide[b])) > 8 * area[a] / pixels[a]
    a, b = a[touch], b[touch]
    share = shapely.area(shapely.intersection(narrow[a], narrow[b])) / np.minimum(area[a], area[b])
    order = np.lexsort((b, a, -share.round(2)))
    found = zip(a[order].tolist(), b[order].tolist(), share[order].tolist(), strict=True)
    return {(a, b): share for a, b, share in found}, set(np.flatnonzero(is_deep).tolist())


def _count_above(tiles: Sequence[Scene], corners: NDArray[np.float64]) -> NDArray[np.int_]:
    """For each tile, how many before it have its pixel size, and its corners to within a quarter
    of its shorter side."""
    sides = np.linalg.norm(corners[:, 1:3] - corners[:, :2], axis=2).min(1)
    steps = 2 ** np.floor(np.log2(sides / 4))
    places = (corners // steps[:, None, None]).reshape(-1, 8).tolist()
    depths: Counter[tuple[float, ...]] = Counter()
    above = []
    for tile, step, place in zip(tiles, steps.tolist(), places, strict=True):
        stack = (log(tile.gsd_m) // _SAME_PIXEL_SIZE, step, *place)
        above.append(depths[stack])
        depths[stack] += 1
    return np.array(above)


def _are_other_times(first: Scene, second: Scene) -> bool:
    times = [middle_of_date(s.date) for s in (first, second) if s.date and "T" in s.date]
    return len(times) == 2 and abs(times[0] - times[1]) >= _ONE_PASS


def _compare_tiles(first: Scene, second: Scene, share: float, one_date: bool) -> _Relation:
    if one_date and not share:
        return _Relation.NEIGHBOURS
    grid = first.grid()
    corners = convert_pixels(second.grid().rect.corners, second.grid(), grid)
    overlap = Rect.around(corners).clipped(grid.rect)
    cell_px = round(max(_CELL_M, 2 * second.gsd_m) / first.gsd_m)
    least_cells = _LEAST_VEHICLE_M2 / (cell_px * first.gsd_m) ** 2
    differing = compared = sampled = 0
    for rect in sample_rects(overlap) if share else ():
        try:
            (one, has_one), (other, has_other) = (
                _read_tile(t, grid, rect) for t in (first, second)
            )
        except TileError:  # it fails alone, at its turn
            return _Relation.UNRELATED
        counts = _compare_cells(
            one, other, np.minimum(has_one, has_other) == _DATA, cell_px, least_cells
        )
        differing, compared, sampled = np.add([differing, compared, sampled], counts).tolist()
        if differing and not one_date:
            return _Relation.CONFLICT
    if not compared:  # they only touch; undated ones must have been cut from one grid
        is_cut = first.crs == second.crs and np.abs(corners - corners.round()).max() < 0.01
        return _Relation.NEIGHBOURS if one_date or is_cut else _Relation.UNRELATED
    if not differing:
        return _Relation.SAME_PIXELS
    is_edge = share * compared / sampled <= _EDGE_SHARE
    agree = is_edge and differing <= _EDGE_DIFFERENCE * compared
    return _Relation.NEIGHBOURS if agree else _Relation.CONFLICT


def _compare_cells(
    one: NDArray[Any],
    other: NDArray[Any],
    shown: NDArray[np.bool_],
    cell_px: int,
    least_cells: float,
) -> tuple[int, int, int]:
    """How many cells differ, how many both images show, and how many there are. A change of tone,
    compression, or a shift of up to a cell is no difference."""
    rows, columns = (side // cell_px for side in shown.shape)
    if not rows * columns:
        return 0, 0, 0

    def to_cells(image: NDArray[Any]) -> NDArray[Any]:
        image = np.nan_to_num(image[: rows * cell_px, : columns * cell_px].astype(np.float32))
        cells = cv2.resize(image, (columns, rows), interpolation=cv2.INTER_AREA)
        return cells.reshape(rows, columns, -1)

    both = to_cells(shown)[..., 0] > 0.999
    if not both.any() or np.array_equal(one, other):
        return 0, int(both.sum()), both.size
    a, b = to_cells(one), to_cells(other)
    gain = np.clip((a[both].std(0) + 1e-9) / (b[both].std(0) + 1e-9), 2 / 3, 3 / 2)
    b = (b * gain + np.median(a[both] - b[both] * gain, axis=0)).astype(np.float32)
    brightest = 255 if one.dtype == np.uint8 else np.abs([a[both], b[both]]).max()
    near = np.ones((3, 3), np.uint8)
    gaps = [np.atleast_3d(cv2.erode(x, near)) - y for x, y in ((a, b), (b, a))]
    gaps += [y - np.atleast_3d(cv2.dilate(x, near)) for x, y in ((a, b), (b, a))]
    differs = np.maximum.reduce(gaps).max(2) > _SAME_TONE * brightest
    patches = cv2.connectedComponentsWithStats((differs & both).view(np.uint8))[2][1:, -1]
    return int(patches[patches >= least_cells].sum()), int(both.sum()), both.size


class Mosaic:
    """Tiles on the grid of the first. Where they overlap, the first that holds data is used."""

    def __init__(self, tiles: Sequence[Scene]) -> None:
        self._tiles = tiles
        self._opened: OpenFiles[Scene] = OpenFiles()
        self.dtype, base = tiles[0].pixels.dtype, tiles[0].grid()
        self.files: Sequence[str] = [file for tile in tiles for file in tile.pixels.files]
        grids = (tile.grid() for tile in tiles)
        rects = np.array([Rect.around(convert_pixels(g.rect.corners, g, base)) for g in grids])
        x0, y0 = rects[:, :2].min(0).tolist()
        self.rects = rects - [x0, y0, x0, y0]
        width, height = self.rects[:, 2:].max(0).tolist()
        self.grid = Grid(width, height, base.transform @ Affine.translation(x0, y0), base.crs)

    def __reduce__(self) -> tuple[Any, ...]:
        return Mosaic, (self._tiles,)

    def close(self) -> None:
        self._opened.close()

    def read(self, rect: Rect) -> PixelBlock:
        values = np.zeros(
            (rect.height, rect.width, 3 if self._tiles[0].is_colour else 1), self.dtype
        )
        filled = np.full((rect.height, rect.width), _NO_DATA, np.uint8)
        touched = (self.rects[:, :2] < rect[2:]).all(1) & (self.rects[:, 2:] > rect[:2]).all(1)
        parts = {n: rect.clipped(Rect(*self.rects[n].tolist())) for n in np.flatnonzero(touched)}
        for n, part in parts.items():
            there = part.within(rect)
            if filled[there].min() == _DATA:
                continue
            has_rival = any(m != n and not part.clipped(p).is_empty for m, p in parts.items())
            new, has = _read_tile(self._opened.use(self._tiles[int(n)]), self.grid, part, has_rival)
            take = has > filled[there]
            np.copyto(values[there], new, "unsafe", bool(take.all()) or take[..., None])
            np.maximum(filled[there], has, out=filled[there])
        return PixelBlock(values, None if filled.all() else filled != _NO_DATA)


def _read_tile(
    tile: Scene, grid: Grid, rect: Rect, find_blanks: bool = True
) -> tuple[NDArray[Any], NDArray[np.uint8]]:
    """A tile's values on another grid, and what it has at each pixel."""
    try:
        values, valid = Regridded(_WithoutCollar(tile), grid).read(rect)
    except ImageryError as error:
        failure = TileError(error)
        failure.tile = tile.name
        raise failure from None
    has = np.full(values.shape[:2], _DATA, np.uint8)
    if find_blanks and values.dtype == np.uint8:
        # JPEG leaves a collar a few levels off, and blurs it into the 8 pixels beside it.
        bands = values.shape[2]
        ends = [cv2.inRange(values, (low,) * bands, (low + 8,) * bands) for low in (0, 247)]
        if (outside := outside_collar(np.maximum(*ends)[..., None], [255], tile.gsd_m)) is not None:
            has[cv2.erode(outside.view(np.uint8), np.ones((17, 17), np.uint8)) == 0] = _BLANK
    return values, has if valid is None else has * valid


@dataclass(frozen=True)
class _WithoutCollar:
    """A tile's pixels with its collar not valid, however little of that a window takes in."""

    tile: Scene

    def __getattr__(self, name: str) -> Any:
        return getattr(self.tile.pixels, name)

    def read(self, rect: Rect) -> PixelBlock:
        return read_without_collar(self.tile.pixels, rect, self.tile.blanks, self.tile.gsd_m)
