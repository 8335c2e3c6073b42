"""Masks of ground that cannot be seen, such as cloud, and which scenes a user's are for.

A feature is for the scene and date in its `scene` and `date` fields. Failing those, a mask is for
the scene and date in its file's name, and failing those for every scene. No mask has a say in what
another is for.
"""

from __future__ import annotations

import copy
import glob
import os
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
import shapely
from affine import Affine
from numpy.typing import NDArray

from skytally.boxes.geodesy import reproject
from skytally.errors import (
    DataWarning,
    ImageryError,
    InputError,
    hide_secrets,
    list_some,
)
from skytally.files.image_names import match_image_names, stem_of
from skytally.files.inputs import SCENE_SUFFIXES, VECTOR_SUFFIXES
from skytally.imagery.addresses import (
    absolute_path,
    file_path,
    is_here,
    is_remote,
    read_sidecar,
    stored_file,
)
from skytally.imagery.dates import (
    Period,
    date_in_folders,
    date_in_name,
    day_of,
    parse_date,
    shared_folders,
)
from skytally.imagery.deliveries import MaskCoding, find_coding
from skytally.imagery.grid import Grid, Mask, Rect, Regridded, convert_pixels
from skytally.imagery.metadata import Metadata
from skytally.imagery.raster import OpenFiles, Raster, allow_plain_images
from skytally.imagery.scene import CloudMask, Scene
from skytally.options import as_list

if TYPE_CHECKING:
    from skytally.imagery.opening import SceneSource

_VECTOR_SUFFIXES = (*VECTOR_SUFFIXES, ".json", ".zip", ".gml", ".csv")
_FOLDER_SUFFIXES = (*SCENE_SUFFIXES, *VECTOR_SUFFIXES, ".gml")
_DOCUMENT_SUFFIXES = (".txt", ".md", ".pdf", ".html", ".xml", ".log", ".qml")


class RasterMask:
    """A value from 0.5 up hides the ground, unless the mask has a vendor's coding. The file stays
    closed until its scene is read."""

    def __init__(self, raster: Raster, coding: MaskCoding | None = None) -> None:
        raster.close()
        href = raster.href
        self._raster, self._coding = raster, coding or find_coding(file_path(href).name)
        bands, count = self._coding.bands if self._coding else (1,), len(raster.bands)
        if count < max(bands) or (not self._coding and count not in (1, 3)):
            raise InputError(
                f"The mask {href} has {count} bands. Keep the one that marks cloud: "
                "gdal_translate -b N IN.tif OUT.tif"
            )
        raster.bands, raster.palette = bands, None
        self.name, self.files, self.crs = hide_secrets(href), raster.files, raster.grid.crs
        self.outlines = [shapely.Polygon(raster.grid.to_map(raster.grid.rect.corners))]

    def lay_on(self, scene: Scene) -> RasterMask:
        """Unless both are on the map, the mask lies on the scene pixel for pixel."""
        if self.crs and scene.crs:
            return self
        if self._raster.grid.rect != scene.grid().rect:
            raise InputError(
                f"The mask {self.name} differs in size from {scene.name}, and they are not both "
                "on the map. Georeference them."
            )
        placed = copy.deepcopy(self)
        placed._raster.grid = scene.grid()
        return placed

    def find_extent(self, grid: Grid) -> NDArray[np.float64]:
        """Its corners in the pixels of a grid."""
        return convert_pixels(self._raster.grid.rect.corners, self._raster.grid, grid)

    def hidden(self, grid: Grid, rect: Rect) -> Mask:
        own = self._raster.grid
        if Rect.around(convert_pixels(rect.corners, grid, own)).clipped(own.rect).is_empty:
            return np.zeros((rect.height, rect.width), bool)
        values, valid = Regridded(self._raster, grid, smooth=False).read(rect)
        if self._coding:
            hides = np.logical_and.reduce([values != clear for clear in self._coding.clear])
        else:
            hides = np.abs(values) >= 0.5
        return np.asarray(hides.any(axis=2) & (True if valid is None else valid))

    def close(self) -> None:
        self._raster.close()


class VectorMask:
    """Polygons hide the ground. Over a scene that is not on the map, they are in its pixels."""

    def __init__(self, frame: Any, path: str) -> None:
        from skytally.files.vectors import ensure_crs, fits_degrees

        self.name: str = hide_secrets(path)
        self.files: Sequence[str] = [stored_file(path)]
        on_map = fits_degrees(frame) or (frame.crs is not None and not frame.crs.is_geographic)
        frame = ensure_crs(frame, path) if on_map else frame
        self.crs = frame.crs.to_wkt() if on_map else None
        self.outlines = _to_polygons(frame.geometry.to_numpy(), path)
        self._tree = shapely.STRtree(self.outlines)
        self._frame = Grid(0, 0, Affine.identity(), self.crs)

    def lay_on(self, scene: Scene) -> VectorMask:
        if scene.crs and self.crs is None:
            raise InputError(
                f"The mask {self.name} has no CRS, unlike {scene.name}. Save it with one."
            )
        return self

    def find_extent(self, grid: Grid) -> NDArray[np.float64]:
        """The corners of its bounds in the pixels of a grid."""
        bounds = shapely.box(*shapely.total_bounds(self.outlines))
        return convert_pixels(shapely.get_coordinates(bounds)[:4], self._frame, grid)

    def hidden(self, grid: Grid, rect: Rect) -> Mask:
        from rasterio.features import rasterize

        own = self._frame
        window = shapely.Polygon(convert_pixels(rect.grown(8).corners, grid, own))
        near = shapely.intersection(self.outlines[self._tree.query(window)], window)
        near = near[shapely.area(near) > 0]
        if not len(near):
            return np.zeros((rect.height, rect.width), bool)
        shapes = shapely.transform(near, lambda xy: convert_pixels(xy, own, grid) - rect[:2])
        with allow_plain_images():
            return rasterize(shapes, (rect.height, rect.width), dtype="uint8").view(bool)

    def close(self) -> None:
        """It holds no file open."""


class TileMasks:
    """The masks of a mosaic's tiles as one, so that a window reads only those near it, and few
    files are open at once."""

    def __init__(self, masks: Sequence[CloudMask], grid: Grid) -> None:
        self._masks, self._grid = masks, grid
        self._opened: OpenFiles[CloudMask] = OpenFiles()
        self.name = list_some(list(dict.fromkeys(mask.name for mask in masks)))
        self.files: Sequence[str] = [file for mask in masks for file in mask.files]
        self._bounds = np.tile([-np.inf, -np.inf, np.inf, np.inf], (len(masks), 1))
        for n, mask in enumerate(masks):
            if isinstance(mask, RasterMask | VectorMask):
                extent = mask.find_extent(grid)
                if np.isfinite(extent).all():
                    bend = np.ptp(extent, axis=0).max() / 4  # of its edges, in another CRS
                    self._bounds[n] = *(extent.min(0) - bend), *(extent.max(0) + bend)

    def __reduce__(self) -> tuple[Any, ...]:
        return TileMasks, (self._masks, self._grid)

    def hidden(self, grid: Grid, rect: Rect) -> Mask:
        own = Rect.around(convert_pixels(rect.corners, grid, self._grid))
        near = (self._bounds[:, :2] < own[2:]).all(1) & (self._bounds[:, 2:] > own[:2]).all(1)
        hidden = np.zeros((rect.height, rect.width), bool)
        for n in np.flatnonzero(near).tolist():
            hidden |= self._opened.use(self._masks[n]).hidden(grid, rect)
        return hidden

    def close(self) -> None:
        self._opened.close()


def _to_polygons(shapes: Any, path: str) -> Any:
    """A closed line is an outline. Any other line, or a point, would hide nothing."""
    parts = shapely.get_parts(shapely.get_parts(shapes))
    parts = parts[~shapely.is_empty(parts)]
    for index in np.flatnonzero(shapely.get_dimensions(parts) < 2):
        if not parts[index].is_closed or len(parts[index].coords) < 4:
            kind = "a point" if parts[index].geom_type == "Point" else "a line that is not closed"
            raise InputError(f"The mask {path} has {kind}, which hides nothing. Draw polygons.")
        parts[index] = shapely.Polygon(parts[index].coords)
    return shapely.make_valid(parts)


def open_own_masks(
    facts: Metadata, scene: Scene, open_raster: Callable[[str], Raster]
) -> tuple[CloudMask, ...]:
    """The masks that came with a scene. One that cannot be used fails it, unless the mask is only
    absent or not described, and the metadata states that there is no cloud."""
    masks: list[RasterMask | VectorMask] = []
    for href, coding in facts.masks or ():
        is_vector = file_path(href).suffix.lower() in _VECTOR_SUFFIXES
        try:
            if coding and (is_remote(href) or is_here(href)):
                masks.append(RasterMask(open_raster(href), coding).lay_on(scene))
            elif is_vector and is_here(href):
                mask = _open_own_polygons(href, read_sidecar(href))
                masks += [mask.lay_on(scene)] if len(mask.outlines) else []
            elif facts.cloud_percent != 0:
                raise InputError(
                    f"{href} is not here. Download it to where its imagery is."
                    if coding or is_vector
                    else f"{href} does not say what its values mean. Pass cloud as 1 and clear "
                    "as 0 with --mask."
                )
        except InputError as error:
            raise ImageryError(
                f"The mask that came with {scene.name} fails: {error} To do without that mask, "
                "pass --no-vendor-masks."
            ) from None
    return tuple(masks)


@lru_cache(maxsize=4)
def _open_own_polygons(href: str, _content: bytes) -> VectorMask:
    """The tiles of a product share one mask, for as long as its content is the same."""
    return VectorMask(_read_polygons(href), href)


def _read_polygons(href: str) -> Any:
    """A vector file as a GeoDataFrame. GDAL does not know the GML of Airbus's masks."""
    import geopandas as gpd

    from skytally.files.vectors import read_vector

    content = read_sidecar(href) if href.lower().endswith(".gml") else b""
    if b"earth.esa.int/hma" not in content:
        return read_vector(href)
    try:
        polygons = []
        for polygon in ElementTree.fromstring(content).iterfind(".//{*}Polygon"):
            rings = (str(ring.text).split() for ring in polygon.iterfind(".//{*}posList"))
            outer, *holes = (np.array(ring, float).reshape(-1, 2) for ring in rings)
            polygons.append(shapely.Polygon(outer, holes))
        codes = re.findall(rb'srsName="[^"]*?(\d+)"', content)
        frame = gpd.GeoDataFrame(geometry=polygons, crs=int(codes[-1]) if codes else None)
    except (ElementTree.ParseError, ValueError, RuntimeError) as error:
        raise InputError(f"The mask {href} is damaged ({error}). Download it again.") from None
    if frame.crs is None or not frame.crs.is_geographic:
        return frame
    # GML has latitude first or second, by its writer's habit. The wrong reading lands far away.
    both = [*polygons, *shapely.transform(polygons, np.fliplr)]
    return gpd.GeoDataFrame(geometry=both, crs=frame.crs).cx[:, -90:90]


class GivenMask(NamedTuple):
    """A file or GeoDataFrame, and whether the user named it rather than its folder or a glob.
    A file of a folder that is in no format of masks `is_skipped`."""

    source: Any
    is_named: bool
    is_skipped: bool = False


def list_masks(given: Any) -> list[GivenMask]:
    """One mask or a list, with each folder or glob replaced by its files."""
    masks = []
    for each in as_list(given):
        text = os.fspath(each) if isinstance(each, str | os.PathLike) else ""
        if text and Path(text).is_dir():
            text = str(Path(glob.escape(text), "**", "*"))
        elif (
            not re.search(r"[*?[]", text) or re.search(r":/.*\?|^/vsi", text) or Path(text).exists()
        ):
            masks.append(GivenMask(text or each, True))
            continue
        found = sorted(filter(os.path.isfile, glob.glob(text, recursive=True)))  # noqa: PTH207
        if not (files := [file for file in found if file.lower().endswith(_FOLDER_SUFFIXES)]):
            raise InputError(f"--mask {each} holds no raster or vector file.")
        masks += [GivenMask(file, False) for file in files]
        owners = {*files, *(str(Path(file).with_suffix("")) for file in files)}
        rest = (f for f in found if not owners & {f.removesuffix(".aux.xml"), f.rsplit(".", 1)[0]})
        masks += [GivenMask(file, False, is_skipped=True) for file in rest]
    return masks


def assign_masks(
    given: Sequence[GivenMask], sources: Sequence[SceneSource], mosaics: Mapping[int, str]
) -> list[tuple[CloudMask, ...]]:
    """Each scene's masks. One that hides nothing is refused if the user named it, or if it names a
    scene; a folder or a mask's features may cover more than these scenes, with a warning.

    `mosaics` has the name of each tile's mosaic, by the tile's position.
    """
    index = _SceneIndex(sources, mosaics)
    assigned: list[list[CloudMask]] = [[] for _ in sources]
    unused, refusals = [], []
    named = {os.path.realpath(m.source) for m in given if m.is_named and isinstance(m.source, str)}
    skipped = (mask.source for mask in given if mask.is_skipped)
    index.check_skipped([file for file in skipped if os.path.realpath(file) not in named])
    given = [mask for mask in given if not mask.is_skipped]
    for source, is_named, _ in given:
        parts = list(index.read_parts(source))
        touched = [index.find_touched(part) for part in parts]
        for part, positions in zip(parts, touched, strict=True):
            for n in positions:
                if scene := sources[n].scene:
                    assigned[n].append(part.mask.lay_on(scene))
            unused += [] if positions else [part.mask.name + part.label]
        if not any(touched):
            refusals.append(_explain_unused(parts, sources))
            is_astray = any(p.names_scene and p.positions and len(p.mask.outlines) for p in parts)
            if is_named or is_astray or len(refusals) == len(given):
                raise InputError(refusals[-1])
    if unused:
        message = f"These masks hide nothing in any scene that they are for: {list_some(unused)}."
        warnings.warn(message, DataWarning, stacklevel=2)
    return list(map(tuple, assigned))


@dataclass(frozen=True)
class _MaskPart:
    """A mask, or the features of one with the same fields, and the scenes that it is for."""

    mask: RasterMask | VectorMask
    positions: set[int]
    names_scene: bool
    label: str = ""


def _explain_unused(parts: Sequence[_MaskPart], sources: Sequence[SceneSource]) -> str:
    start = f"The mask {parts[0].mask.name}"
    if not any(len(part.mask.outlines) for part in parts):
        return f"{start} is empty. Leave it out."
    if positions := [n for part in parts for n in sorted(part.positions)]:
        example = sources[positions[0]].name
        return f"{start} touches no scene that it is for, such as {example}. Check its CRS."
    return (
        f"{start} is for other scenes or dates than these, by its name, its folder, or its `scene` "
        "or `date` field. Leave it out, or take the date out of its name to mask every scene."
    )


class _SceneIndex:
    """The scenes of a run by name, date and place."""

    def __init__(self, sources: Sequence[SceneSource], mosaics: Mapping[int, str]) -> None:
        self._sources, self._all = sources, set(range(len(sources)))
        self._mosaics, self._paths = mosaics, [absolute_path(each.href) for each in sources]
        self._by_words: dict[tuple[str, ...], set[int]] = {}
        for n, (each, path) in enumerate(zip(sources, self._paths, strict=True)):
            for stem in (stem_of(each.name), path.stem):
                self._by_words.setdefault(_split_words(stem), set()).add(n)
        self._shared = shared_folders([path.parent.parts for path in self._paths])
        self._on_date, self._tree_in = cache(self._find_on_date), cache(self._build_tree)
        days = (day_of(each.scene.date if each.scene else None) or "../.." for each in sources)
        self._periods = np.reshape([_to_seconds(day) for day in days], (-1, 2))

    def read_parts(self, source: Any) -> Iterator[_MaskPart]:
        is_file = isinstance(source, str)
        by_file = self._match_file(source) if is_file else (self._all, False)
        if is_file and file_path(source).suffix.lower() not in _VECTOR_SUFFIXES:
            yield _MaskPart(RasterMask(Raster(source)), *by_file)
            return
        from skytally.files.tables import as_text, column_key

        if not is_file and not hasattr(source, "total_bounds"):
            raise InputError(f"A mask is a file or a GeoDataFrame, not a {type(source).__name__}.")
        frame, path = (_read_polygons(source), source) if is_file else (source, "given in Python")
        frame = frame.reset_index(drop=True)
        fields = {column_key(key): key for key in getattr(frame, "columns", ())}
        if not len(frame) or not fields.keys() & {"scene", "date"}:
            yield _MaskPart(VectorMask(frame, path), *by_file)
            return
        blank = np.full(len(frame), "")
        keys = [
            as_text(frame[fields[key]]) if key in fields else blank for key in ("date", "scene")
        ]
        for (text, name), rows in frame.groupby(keys):
            date = parse_date(text.removesuffix(" 00:00:00")) if text else None
            if text and date is None:
                raise InputError(f"The mask {path} has the date {text!r}. Write it as 2020-06-01.")
            positions = self._on_date(date) if date else self._all
            positions = self._match_field(name, positions, path) if name else positions
            scenes = (positions, bool(name)) if name or date else by_file
            label = f" ({f'{name} {date or str()}'.strip()})" if name or date else ""
            yield _MaskPart(VectorMask(rows, path), *scenes, label)

    def check_skipped(self, files: Sequence[str]) -> None:
        """Refuse a file that looks meant for one of these scenes, and name the others."""
        for file in (file for file in files if not file.lower().endswith(_DOCUMENT_SUFFIXES)):
            positions, names_scene = self._match_file(file)
            if positions and (names_scene or date_in_name(file_path(file).stem)):
                raise InputError(
                    f"{file} is named like a mask for {self._sources[min(positions)].name}, but "
                    "its format is not taken from a folder. Give it with --mask, or move it."
                )
        if files:
            message = f"These were not taken for masks: {list_some(files)}. Name any that is one."
            warnings.warn(message, DataWarning, stacklevel=3)

    def find_touched(self, part: _MaskPart) -> list[int]:
        """Those of its scenes that a mask reaches, or may: it cannot be told off the map."""
        tree, unplaced = self._tree_in(part.mask.crs, isinstance(part.mask, RasterMask))
        reached = tree.query(part.mask.outlines, "intersects")[1].tolist()
        return sorted(part.positions & {*reached, *unplaced})

    def _build_tree(self, crs: str | None, is_raster: bool) -> tuple[shapely.STRtree, list[int]]:
        outlines: list[Any] = [None] * len(self._sources)
        unplaced = []
        for n, scene in enumerate(source.scene for source in self._sources):
            if scene is None or (scene.crs and not crs) or (is_raster and not scene.crs):
                unplaced.append(n)
                continue
            corners = scene.grid().to_map(scene.grid().rect.corners)
            corners = reproject(corners, scene.crs, crs) if scene.crs and crs else corners
            outlines[n] = shapely.Polygon(corners) if np.isfinite(corners).all() else None
        return shapely.STRtree(outlines), unplaced

    def _find_on_date(self, date: str) -> set[int]:
        """A scene with no date may be of any."""
        (start, end), (starts, ends) = _to_seconds(day_of(date)), self._periods.T
        return set(np.flatnonzero((starts <= end) & (ends >= start)).tolist())

    def _match_field(self, name: str, among: set[int], path: str) -> set[int]:
        """The scene or mosaic of this name, or else the scene whose file it is."""
        if exact := {n for n in among if name in (self._sources[n].name, self._mosaics.get(n))}:
            return exact
        order = sorted(among & self._by_words.get(_split_words(stem_of(name)), set()))
        for known in ([self._sources[n].name for n in order], [self._paths[n] for n in order]):
            if (found := match_image_names([name], known, path)[0]) is not None:
                return {order[found]}
        return set()

    def _match_file(self, href: str) -> tuple[set[int], bool]:
        """The scenes that a file's name and folders point to, and whether it names one. The longest
        name is meant; of namesakes, the one in a folder that is called the same."""
        path = absolute_path(href)
        words, folders = _split_words(path.stem), path.parent.parts
        fits = [
            ((len("".join(words[a:b])), self._paths[n].parent.name == path.parent.name), n)
            for a, b in combinations(range(len(words) + 1), 2)
            for n in self._by_words.get(words[a:b], ())
        ]
        best = max((fit for fit, _ in fits), default=None)
        named = {n for fit, n in fits if fit == best}
        shared = max(len(shared_folders([folders, self._shared])), len(folders) - 3)
        date = date_in_name(path.stem) or date_in_folders(folders, shared)
        # A date in the scene's own name is part of that name, even if its metadata corrects it.
        if not date or (len(named) == 1 and date_in_name(self._paths[min(named)].stem) == date):
            return named or self._all, bool(named)
        return (named or self._all) & self._on_date(date), bool(named)


def _to_seconds(date: str) -> list[float]:
    return [moment.timestamp() for moment in Period.of(date)]


def _split_words(name: str) -> tuple[str, ...]:
    """Whole words are compared, so that `lot_1` is not found in `lot_10`."""
    return tuple(re.findall(r"[^\W_]+", name.lower()))
