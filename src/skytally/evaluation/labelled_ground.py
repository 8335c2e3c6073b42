"""Where boxes lie: in which image, and whether on ground that was labelled and searched."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
import numpy as np
import shapely

from skytally.boxes import Detections
from skytally.boxes.detections import Floats
from skytally.boxes.geodesy import reproject
from skytally.boxes.groups import Indices, rows_by_value
from skytally.datasets import ImageInfo
from skytally.datasets.rings import contains_points, from_rings
from skytally.errors import DataWarning, InputError, list_some
from skytally.evaluation.alignment import check_one_date, image_names
from skytally.evaluation.matching import Mask
from skytally.files.image_names import match_image_names

if TYPE_CHECKING:
    import geopandas as gpd

    from skytally.imagery.opening import SceneSource
    from skytally.results.record import SceneRecord, VehicleRecord
    from skytally.results.scene import SceneResult

Tiles = Mapping[str, Sequence[str]]
"""The names of each mosaic's tiles."""


class Region(NamedTuple):
    """A shape, its CRS or None for pixels, and the scene that it is of, if just one."""

    shape: shapely.Geometry
    crs: str | None
    scene: str = ""


@dataclass(frozen=True)
class Ground:
    """An area to which scoring is limited.

    Attributes:
        regions: Their scenes count if the boxes or images name any; otherwise only the place does.
        is_excluded: Scoring is limited to what lies outside it.
        needs_names: It holds for the named scenes alone, as ground that was checked on one date
            does. The place is then enough only for a single scene and boxes that name none.
    """

    regions: Sequence[Region]
    tiles: Tiles = field(default_factory=dict)
    is_excluded: bool = False
    needs_names: bool = False

    def holds(self, boxes: Detections) -> Mask:
        """Which boxes have their centre on the ground that is scored."""
        names, centres, inside = image_names(boxes), boxes.centres, np.zeros(len(boxes), bool)
        rows_of = rows_by_value(np.full(len(boxes), "") if names is None else names)
        for rows, regions in zip(rows_of.values(), self._regions_of([*rows_of], {}), strict=True):
            for shape, crs, _ in regions:
                if len(rows) and (crs is None) != (boxes.crs is None):
                    raise InputError(
                        "Only one of the labels and the predictions is on the map. Give both alike."
                    )
                own = centres[rows]
                points = reproject(own, boxes.crs, crs) if boxes.crs and crs else own
                inside[rows] |= contains_points(shape, points)
        return inside != self.is_excluded

    def clip(
        self, shapes: Sequence[shapely.Geometry], images: Sequence[ImageInfo], tiles: Tiles
    ) -> list[shapely.Geometry]:
        """For each image, the part of a shape in its pixels that is scored."""
        by_image = zip(images, self._regions_of([i.name for i in images], tiles), strict=True)
        own = [
            shapely.union_all([_region_in_pixels(region, image) for region in regions])
            for image, regions in by_image
        ]
        return list((shapely.difference if self.is_excluded else shapely.intersection)(shapes, own))

    def _regions_of(self, names: Sequence[str], tiles: Tiles) -> list[list[Region]]:
        """The regions that apply to each of these scenes."""
        scenes = [scene for scene in self._by_scene if scene]
        if not (pairs := _pair_scenes(scenes, names, {**self.tiles, **tiles})):
            if self.needs_names and scenes and names and (len(scenes) > 1 or any(names)):
                raise InputError(
                    f"The labelled areas are of {list_some(scenes)}, and the scenes or boxes have "
                    "no such name. Use those scenes, with their names in a `scene` column."
                )
            return [self._anywhere] * len(names)
        regions = [[*self._by_scene.get("", ())] for _ in names]
        for scene, position in pairs:
            regions[position] += self._by_scene[scenes[scene]]
        return regions

    @cached_property
    def _by_scene(self) -> dict[str, list[Region]]:
        rows_of = rows_by_value(np.array([region.scene for region in self.regions], object))
        return {scene: _unite([self.regions[n] for n in rows]) for scene, rows in rows_of.items()}

    @cached_property
    def _anywhere(self) -> list[Region]:
        return _unite(self.regions)


def _unite(regions: Sequence[Region]) -> list[Region]:
    """One region for each CRS."""
    frames = {region.crs for region in regions}
    return [Region(shapely.union_all([r.shape for r in regions if r.crs == f]), f) for f in frames]


def as_regions(features: gpd.GeoDataFrame, crs: str | None) -> list[Region]:
    """Polygons of a label file, each for the scene that it names."""
    from skytally.files.tables import as_text
    from skytally.zones.zones import repair_shapes

    scenes = as_text(features.reindex(columns=["scene"])["scene"])
    shapes = repair_shapes(features.geometry.to_numpy())
    return [Region(shape, crs, scene) for shape, scene in zip(shapes, scenes, strict=True)]


def check_same_pixels(checked: Sequence[SceneRecord], sources: Sequence[SceneSource]) -> None:
    """Refuse a scene that has only its name in common with one that was checked."""
    from skytally.imagery.grid import Rect
    from skytally.imagery.opening import open_scene

    for i, j in _pair_scenes([s.name for s in checked], [s.name for s in sources], {}):
        with open_scene(sources[j]) as scene:
            is_comparable = checked[i].lies_at((scene.width, scene.height), scene.footprint)
            samples = checked[i].samples if is_comparable else ()
            if not all(each.matches(scene.sample(Rect(*each.rect))) for each in samples):
                raise _other_imagery(scene.name)


def check_same_records(checked: Sequence[SceneRecord], scenes: Sequence[SceneRecord]) -> None:
    """`check_same_pixels` without the imagery: by dates, and by samples that both records hold."""
    from skytally.imagery.dates import dates_agree

    for i, j in _pair_scenes([s.name for s in checked], [s.name for s in scenes], {}):
        ours, theirs = checked[i], scenes[j]
        means = {s.rect: np.frombuffer(s.means, "<f4") for s in theirs.samples}
        shared = [s for s in ours.samples if s.rect in means and ours.size == theirs.size]
        is_other_date = ours.date and theirs.date and not dates_agree(ours.date, theirs.date)
        if is_other_date or not all(each.matches(means[each.rect]) for each in shared):
            raise _other_imagery(theirs.name)


def _other_imagery(scene: str) -> InputError:
    return InputError(
        f"The labels of {scene} were made on other imagery with that name. Use that imagery."
    )


def find_searched_ground(record: VehicleRecord | None, source: str, needed: bool) -> list[Ground]:
    """The ground on which saved vehicles are complete, if their record outlines it.

    Args:
        needed: They were kept only in zones, and nothing else says where those are.
    """
    scenes = record.scenes if record else ()
    if scenes and all(scene.footprint for scene in scenes):
        regions = [Region(scene.searched_ground(), scene.crs, scene.name) for scene in scenes]
        return [Ground(regions, tiles_of(scenes))]
    if needed:
        raise InputError(
            f"{source} holds only the vehicles in some zones, and does not say where those are. "
            "Count again, give the zones with --within, or use a file from `skytally detect`."
        )
    return []


def ignore_unreadable(record: VehicleRecord) -> VehicleRecord:
    """The record as if the model had read all the ground that it was given."""
    scenes = tuple(msgspec.structs.replace(scene, unreadable=None) for scene in record.scenes)
    return msgspec.structs.replace(record, scenes=scenes)


def tiles_of(scenes: Sequence[SceneRecord]) -> Tiles:
    return {scene.name: scene.tiles for scene in scenes if scene.tiles}


def load_boxes(source: Any, name: str) -> tuple[Detections, VehicleRecord | None]:
    """Vehicles with their record. Those of `count` that have lost it are known by their columns."""
    from skytally.results.record import VehicleRecord
    from skytally.results.vehicles import load_vehicles

    saved = load_vehicles(source)
    boxes, record = fill_scene_names(saved.detections, saved.record, name), saved.record
    if record is None and {"scene", "zone", "length_m"} <= boxes.columns.keys():
        is_zones_only = (boxes.columns["zone"] != boxes.columns["scene"]).any()
        record = VehicleRecord((), zones=()) if is_zones_only else None
    return boxes, record


def fill_scene_names(boxes: Detections, record: VehicleRecord | None, source: str) -> Detections:
    """Give boxes with a blank `scene`, such as those added in a GIS, the one that they are on."""
    if "scene" not in boxes.columns or not len(boxes):
        return boxes
    names = boxes.columns["scene"].astype(object)
    is_blank = np.isin(np.char.strip(names.astype(str)), ["", "None", "nan", "<NA>"])
    if not is_blank.any() or (record is None and is_blank.all()):
        return boxes
    added, own = replace(boxes[is_blank], columns={}), np.full(is_blank.sum(), "", object)
    recorded = {scene.name: scene for scene in record.scenes} if record else {}
    for name in recorded or set(names[~is_blank]):
        here = np.ones(len(added), bool)
        if (scene := recorded.get(name)) and scene.footprint:
            here = Ground([Region(shapely.from_wkb(scene.footprint), scene.crs)]).holds(added)
        if len(rivals := own[here & (own != "")]):
            raise InputError(
                f"Vehicles in {source} have no `scene`, and could be of {rivals[0]} or {name}. "
                "Fill in that column."
            )
        own[here] = name
    names[is_blank] = own
    return boxes.with_columns(scene=names)


def respell_scenes(boxes: Detections, known: Sequence[str], tiles: Tiles) -> Detections:
    """Call each box's scene what the labels call it, such as `lot` for `lot.tif`."""
    if (column := image_names(boxes)) is None:
        return boxes
    rows_of, column = rows_by_value(column), column.astype(object)
    names = list(rows_of)
    for name, position in _pair_scenes(names, known, tiles):
        column[rows_of[names[name]]] = known[position]
    return boxes.with_columns(**{"image" if "image" in boxes.columns else "scene": column})


def outline_labelled(image: ImageInfo) -> shapely.Geometry:
    """The labelled part of a dataset's image, in its pixels."""
    if image.labelled_area is None:
        return shapely.box(0, 0, image.width or 1e9, image.height or 1e9)
    return from_rings(image.labelled_area)


def outline_images(images: Sequence[ImageInfo], on_map: bool) -> Ground:
    """The ground that images cover, on the map or in their pixels."""
    if on_map:
        return Ground([Region(_outline(i, _crs_of(i)), i.crs, i.name) for i in images])
    return Ground([Region(outline_labelled(i), None, i.name) for i in images])


def outline_shown(scene: SceneResult) -> shapely.Geometry:
    """The ground that has data and is not under a mask, in the scene's CRS."""
    return scene.ground.footprint - shapely.union_all([*scene.ground.nodata, *scene.ground.masked])


def outline_visible(scene: SceneResult, labels: Floats) -> tuple[shapely.Geometry, Mask]:
    """The ground on which a vehicle could be found, and which of these centres are on it.

    A featureless white patch with a label under it is cloud or snow, and not a roof.
    """
    white = scene.ground.whiteout
    hiding = shapely.STRtree(white).query(shapely.points(labels), "intersects")[1]
    visible = outline_shown(scene) - shapely.union_all(white[np.unique(hiding)])
    return visible, contains_points(visible, labels)


def describe_as_image(scene: SceneResult) -> ImageInfo:
    grid, gsd_m = scene.grid, None if scene.grid.crs else scene.gsd_m
    size = grid.width, grid.height
    return ImageInfo(scene.name, *size, gsd_m=gsd_m, crs=grid.crs, transform=grid.transform[:6])


def split_labels(labels: Detections, scenes: Sequence[ImageInfo], tiles: Tiles) -> list[Detections]:
    """The vector labels of each scene, in its pixels, with only the columns that scoring reads."""
    if len(labels) and (labels.crs is None) != (scenes[0].crs is None):
        raise InputError(
            f"Only one of the labels and {scenes[0].name} is on the map. Give both alike."
        )
    flags, parts = labels.columns.keys() & {"ignore", "point_only"}, []
    for rows, part in group_by_image(labels, scenes, tiles):
        check_one_date(labels[rows], "The truth")
        parts.append(replace(part, columns={key: part.columns[key].astype(bool) for key in flags}))
    if len(labels) and not any(map(len, parts)):
        raise InputError(
            "No label lies on any scene. Check that they are of one place, and the CRS."
        )
    return parts


def warn_unscored(boxes: int, what: str) -> None:
    if boxes > 0:
        warnings.warn(f"{boxes:,} {what}, and are not scored.", DataWarning, stacklevel=5)


def group_by_image(
    boxes: Detections, images: Sequence[ImageInfo], tiles: Tiles | None = None
) -> Iterator[tuple[Indices, Detections]]:
    """For each image, the positions of its boxes, and those boxes in its pixels.

    Boxes go by their `image` or `scene` column, if it names any of the images, and otherwise by
    where their centres lie. A mosaic stands for its `tiles`.
    """
    groups = _group_by_name(boxes, images, tiles or {}) or _group_by_place(boxes, images)
    for image, rows in zip(images, groups, strict=True):
        own = boxes[rows]
        if own.crs is not None and len(own):
            own = replace(own, corners=_points_in_pixels(own.corners, own.crs, image))
        yield rows, replace(own, crs=None).with_columns(image=image.name)


def _pair_scenes(
    first: Sequence[str], second: Sequence[str], tiles: Tiles
) -> list[tuple[int, int]]:
    """The positions of the names that are one scene, or a mosaic and a tile of it."""
    ours, theirs = (
        {alias: n for n, name in enumerate(side) for alias in (*tiles.get(name, ()), name)}
        for side in (first, second)
    )
    matched = match_image_names(list(ours), list(theirs), "the boxes")
    owners = list(theirs.values())
    pairs = zip(ours.values(), matched, strict=True)
    return sorted({(n, owners[position]) for n, position in pairs if position is not None})


def _group_by_name(boxes: Detections, images: Sequence[ImageInfo], tiles: Tiles) -> list[Indices]:
    if (column := image_names(boxes)) is None or not len(boxes):
        return []
    rows_of, groups = rows_by_value(column), [np.empty(0, np.intp)] * len(images)
    names = list(rows_of)
    for name, position in _pair_scenes(names, [image.name for image in images], tiles):
        rows, image = rows_of[names[name]], images[position]
        if names[name] in tiles and names[name] != image.name:
            rows = rows[_group_by_place(boxes[rows], [image])[0]]
        groups[position] = np.concatenate([groups[position], rows])
    return groups if boxes.crs is None or any(map(len, groups)) else []


def _group_by_place(boxes: Detections, images: Sequence[ImageInfo]) -> list[Indices]:
    if not len(boxes) or (boxes.crs is None and len(images) == 1):
        return [np.arange(len(boxes))] * len(images)
    if boxes.crs is None:
        raise InputError(
            "Boxes in pixels must say which image they are in. Give them a `scene` column."
        )
    tree = shapely.STRtree(shapely.points(boxes.centres))
    return [np.sort(tree.query(_outline(image, boxes.crs), "intersects")) for image in images]


def _region_in_pixels(region: Region, image: ImageInfo) -> shapely.Geometry:
    shape, crs, _ = region
    if crs is None:
        return shape
    near = shape & _outline(image, crs).envelope
    return shapely.make_valid(shapely.transform(near, lambda xy: _points_in_pixels(xy, crs, image)))


def _outline(image: ImageInfo, crs: str) -> shapely.Geometry:
    own_crs, corners = _crs_of(image), np.array([[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]])
    ring = np.linspace(corners[:-1], corners[1:], 16, endpoint=False, axis=1).reshape(-1, 2)
    points = reproject(image.on_map(ring * (image.width, image.height)), own_crs, crs)
    return shapely.Polygon(points if np.isfinite(points).all() else None)


def _points_in_pixels(points: Floats, crs: str, image: ImageInfo) -> Floats:
    points = reproject(points, crs, _crs_of(image))
    return image.in_pixels(points)


def _crs_of(image: ImageInfo) -> str:
    if image.crs is None:
        raise InputError(
            f"The boxes are on the map, and {image.name} is not, or its file was not found. "
            "Give boxes in its pixels, or the georeferenced images."
        )
    return image.crs
