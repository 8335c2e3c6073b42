"""GeoTIFFs with labels drawn in a GIS, as points, lines along a vehicle, boxes or outlines."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import geopandas as gpd
import numpy as np
import shapely

from skytally.boxes.detections import LONGEST_VEHICLE_M, Detections
from skytally.datasets.dataset import (
    MODEL,
    MODEL_LABELLED,
    POINT_SIDE_M,
    Dataset,
    Drop,
    ImageInfo,
    drop_all,
)
from skytally.datasets.gis_labels import AREA_CLASSES, GisLabels, ImageScene, read_gis_labels
from skytally.datasets.images import USUAL_GSD_M, pixel_sides_m, read_header
from skytally.datasets.rings import contains_points, to_rings
from skytally.datasets.source import NEAR_LABELS, DatasetFiles, find_split_word
from skytally.errors import DataWarning, InputError
from skytally.files.inputs import GEO_SUFFIXES, IMAGE_SUFFIXES, VECTOR_SUFFIXES
from skytally.files.tables import column_key
from skytally.files.vehicles import from_geodataframe

LINE_WIDTH_M = 1.9
_NEAR_M = 8
_ADDED_MARGIN_M = 1
# A box drawn level on a map is turned this far at most by a change to a UTM grid.
_LEVEL_DEG = 3
_IN_PLACE = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0)
_OFF_IMAGES = "on none of the images"


def read(source: DatasetFiles) -> Dataset:
    images, off_map = _find_images(source)
    read_labels = cache(partial(_read_labels, source=source, on_map=images[0].crs is not None))
    images_of, area_file, unused = _pair_files(source, images, read_labels)
    area = read_labels(area_file).features if area_file else None
    parts = [
        _label_images(read_labels(path), own, area, source.area == NEAR_LABELS)
        for path, own in images_of.items()
    ]
    paired = {image.name for own in images_of.values() for image in own}
    dataset = Dataset.concat(parts, source.name).add_drops(
        drop_all("images", "no label file", [i.name for i in images if i.name not in paired]),
        drop_all("images", "unreadable, or with no place on the map", off_map),
        drop_all("files", "not taken for the labels of any image", [p.name for p in unused]),
    )
    if not dataset.images:
        raise InputError(
            f"{next(iter(images_of))} was made from other imagery than {images[0].name}, by its "
            "name, pixels or place. Give the scenes that it was made from."
        )
    if not len(dataset.labels) and any(d.cause == _OFF_IMAGES for d in dataset.dropped):
        raise InputError(
            f"No label of {next(iter(images_of))} lies on the images. "
            "Check that they are of one place, and that both have the right CRS."
        )
    is_labelled = [image.labelled_area != () for image in dataset.images]
    dataset = dataset.keep_images(is_labelled, "none of its ground is labelled")
    if images[0].crs is None:
        dataset = dataset.with_images(transform=None)
    labels = dataset.labels.with_classes(sorted(set(dataset.labels.class_name)) or ["vehicle"])
    inputs = tuple(filter(None, [*images_of, area_file]))
    limits = [own for path in images_of if (own := read_labels(path).classes) is not None]
    checked = tuple(c for c in limits[0] if all(c in own for own in limits)) if limits else None
    return replace(dataset, labels=labels, format="gis", inputs=inputs, labelled_classes=checked)


def _read_labels(path: Path, source: DatasetFiles, on_map: bool) -> GisLabels:
    is_area = path == Path(source.area or "") or column_key(path.stem) in AREA_CLASSES
    class_field = None if is_area else source.class_field
    labels = read_gis_labels(path, on_map=on_map, class_field=class_field)
    in_pixels = labels.in_pixels()
    if on_map and in_pixels:
        raise InputError(f"{path} is in pixels, and the images are on the map. Save it with a CRS.")
    if not on_map and not in_pixels:
        raise _not_on_map(source)
    return in_pixels or labels


def _not_on_map(source: DatasetFiles) -> InputError:
    return InputError(
        f"{source.images or source.path} has no image with a place on the map, which labels "
        "from a GIS need. Name GeoTIFFs with --images, or state their CRS with --scene-crs."
    )


def _find_images(source: DatasetFiles) -> tuple[list[ImageInfo], list[str]]:
    """The images that are on the map, or if none is, the plain ones; and the others' names."""
    paths = source.files(*IMAGE_SUFFIXES) if source.images is None else []
    if not paths and source.path.is_file() and source.images is None:
        beside = source.files_beside(*GEO_SUFFIXES)
        paths = [path for path in beside if path.stem == source.path.stem] or beside
    paths = paths or source.image_files
    repeats = len({path.name for path in paths}) < len(paths)
    images = []
    for path in paths:
        name = str(source.relative(path)) if repeats else path.name
        image = ImageInfo(name, path=path, split=source.split_of(path), gsd_m=source.gsd_m)
        image = replace(image, bands=source.bands, stated_crs=source.scene_crs)
        images.append(read_header(image, on_map=True))
    usable = [image for image in images if image.crs]
    if not usable and source.labels:
        usable = [replace(image, transform=_IN_PLACE) for image in images if image.path]
    if not usable:
        raise _not_on_map(source)
    names = {image.name for image in usable}
    return usable, [image.name for image in images if image.name not in names]


def _pair_files(
    source: DatasetFiles, images: list[ImageInfo], read_labels: Callable[[Path], GisLabels]
) -> tuple[dict[Path, list[ImageInfo]], Path | None, list[Path]]:
    """Each label file's images, the file of the labelled area, and the vector files left over."""
    area = Path(source.area) if source.area and source.area != NEAR_LABELS else None
    given = source.labels or next(iter(source.files(*VECTOR_SUFFIXES, ".json", ".csv")), None)
    if given and (source.labels or source.path.is_file()):
        return {given: images}, area, []
    find = source.files if source.path.is_dir() else source.files_beside
    files = find(*VECTOR_SUFFIXES)
    areas = [path for path in files if column_key(path.stem) in AREA_CLASSES]
    area = area if source.area else next(iter(areas), None)
    files = [path for path in files if not (area and path.samefile(area))]
    namesakes: dict[str, dict[Path, ImageInfo]] = defaultdict(dict)
    for image in images:
        namesakes[image.stem][Path(image.path or "")] = image
    file_of = {source.choose_image(list(namesakes[path.stem]), path): path for path in files}
    paired = {file_of[i.path]: [i] for i in images if i.path in file_of}
    if not paired:
        chosen = [path for path in files if path not in areas]
        if len(chosen) > 1:
            chosen = [path for path in chosen if _holds_vehicles(read_labels(path))]
        if len(chosen) != 1:
            found = ", ".join(path.name for path in chosen) or "none"
            raise InputError(
                f"Name the labels of {source.path} with --labels FILE (found: {found})."
            )
        paired = {chosen[0]: images}
    unused = [path for path in files if path not in paired]
    # Beside a single GeoTIFF, the files named after other images are not the user's concern.
    return paired, area, unused if source.path.is_dir() else []


def _holds_vehicles(labels: GisLabels) -> bool:
    if not len(sample := labels.of_kind("vehicle").head(200)):
        return False
    radii_m = sample.to_crs(sample.estimate_utm_crs()).minimum_bounding_radius()
    return bool(2 * radii_m.median() < LONGEST_VEHICLE_M)


def _label_images(
    labels: GisLabels, images: list[ImageInfo], area: gpd.GeoDataFrame | None, near_labels: bool
) -> Dataset:
    """The dataset that one label file makes of its images."""
    labels, scenes = labels.tie_to_images(images)
    is_untied = labels.record is None and not any(scene.names for scene in scenes)
    if images[0].crs is None and images[1:] and is_untied:
        raise InputError(f"{labels.name} is in pixels, and its `scene` names none of the images.")
    is_used = labels.features["kind"].ne("vehicle").to_numpy(copy=True)
    parts, unlabelled = [Dataset((), Detections.empty(()), dropped=labels.dropped)], []
    for image, scene in zip(images, scenes, strict=True):
        here = labels.select_features(_near_image(labels.features, image), image, scene)
        part = None if here is None else _label_image(image, here, labels, scene, area, near_labels)
        if here is None or part is None:
            unlabelled.append(image.name)
            continue
        parts.append(part)
        is_used[here.index] = True
    name = Path(labels.name).name
    replaced = len(labels.areas) if near_labels or area is not None else 0
    return Dataset.concat(parts).add_drops(
        Drop("labels", _OFF_IMAGES, int((~is_used).sum()), name),
        Drop("labels", "an `area` polygon, whose place --area takes", replaced, name),
        drop_all("fields", "may be the class; see --class-field", labels.find_class_like_fields()),
        drop_all("images", f"{name} was not made from it", unlabelled),
    )


def _near_image(frame: gpd.GeoDataFrame, image: ImageInfo) -> gpd.GeoDataFrame:
    """The features that touch an image, in its pixels."""
    whole = shapely.box(0, 0, image.width, image.height)
    if image.crs is None:
        return frame.iloc[np.sort(frame.sindex.query(whole, "intersects"))]
    outline = shapely.transform(shapely.segmentize(whole, image.width / 8), image.on_map)
    footprint = gpd.GeoSeries([outline], crs=image.crs).to_crs(frame.crs).iloc[0]
    near = frame.iloc[np.sort(frame.sindex.query(footprint))]
    shapes = shapely.transform(near.geometry.to_crs(image.crs).to_numpy(), image.in_pixels)
    near = gpd.GeoDataFrame(near.drop(columns="geometry"), geometry=shapes)
    return near[near.intersects(whole)]


def _label_image(
    image: ImageInfo,
    here: gpd.GeoDataFrame,
    labels: GisLabels,
    scene: ImageScene,
    area: gpd.GeoDataFrame | None,
    near_labels: bool,
) -> Dataset | None:
    """An image with its own features. None if it was not searched, and has no label either."""
    vehicles, px_per_m = here[here["kind"] == "vehicle"], 1 / (image.gsd_m or USUAL_GSD_M)
    boxes, ground = _make_boxes(vehicles, image), None
    if near_labels:
        ground = _unite(shapely.buffer(vehicles.geometry, _NEAR_M * px_per_m, quad_segs=2))
    elif area is not None:
        shapes = _near_image(area, image)
        ground = _unite(shapes.geometry) - _unite(shapes.geometry[shapes["kind"] == "mask"])
    elif labels.has_areas:
        ground = _unite(here.geometry[here["kind"] == "area"])
    if ground is None and scene.lacks_zones:
        raise InputError(
            f"{labels.name} holds only the vehicles in the zones that were counted, and does not "
            "say where those are. Give that zone file with --area."
        )
    if scene.searched is not None:
        searched = _unite(_near_image(scene.searched, image).geometry)
        if searched.is_empty and not len(boxes) and scene.recorded is None:
            return None
        added = boxes[~vehicles["scene"].isin(labels.recorded_names).to_numpy()]
        ground = _limit_to_searched(ground, searched, added, _ADDED_MARGIN_M * px_per_m)
    if here["kind"].eq("mask").any():
        ground = shapely.box(0, 0, image.width, image.height) if ground is None else ground
        ground = ground.difference(_unite(here.geometry[here["kind"] == "mask"]))
    splits = {find_split_word(str(value)) for value in set(vehicles.get("split", ()))} - {""}
    if len(splits) > 1:
        message = f"The `split` of the labels of {image.name} is not used, as they differ in it."
        warnings.warn(message, DataWarning, stacklevel=2)
    split = splits.pop() if len(splits) == 1 else image.split
    rings = None if ground is None else to_rings(ground, image.width, image.height)
    dataset = Dataset((replace(image, labelled_area=rings, split=split),), boxes)
    if ground is None:
        return dataset
    inside = contains_points(ground, boxes.centres)
    return dataset.keep_labels(inside, "on ground that is marked as not labelled")


def _limit_to_searched(
    drawn: shapely.Geometry | None, searched: shapely.Geometry, added: Detections, margin_px: float
) -> shapely.Geometry:
    """The labelled ground of saved vehicles. Off the searched ground, only boxes that the user
    `added` make any: the `drawn` areas that they lie in, or with none, a margin round each."""
    added = added[~contains_points(searched, added.centres)]
    if drawn is None:
        margins = shapely.buffer(added.polygons(), margin_px, quad_segs=2)
        return shapely.union_all([searched, *margins])
    areas = shapely.get_parts(drawn)
    with_added = shapely.intersects(areas, shapely.multipoints(added.centres))
    return shapely.union_all([drawn & searched, *areas[with_added]])


def _unite(shapes: gpd.GeoSeries) -> shapely.Geometry:
    return shapely.union_all(shapely.make_valid(shapes.to_numpy()))


def _make_boxes(vehicles: gpd.GeoDataFrame, image: ImageInfo) -> Detections:
    """Rectangles are fitted in metres, as pixels need not be square."""
    sides_m = pixel_sides_m(image) if image.gsd_m else np.full(2, USUAL_GSD_M)
    shapes = shapely.transform(vehicles.geometry.to_numpy(), lambda xy: xy * sides_m)
    points = shapely.get_dimensions(shapes) == 0
    lines = (shapely.get_dimensions(shapes) == 1) & ~shapely.is_closed(shapes)
    shapes[points] = shapely.buffer(shapes[points], POINT_SIDE_M / 2, cap_style="square")
    shapes[lines] = shapely.buffer(shapes[lines], LINE_WIDTH_M / 2, cap_style="flat")
    shapes = np.where(shapely.is_empty(shapes), vehicles.geometry.to_numpy(), shapes)
    found = from_geodataframe(vehicles.set_geometry(shapes), image.name)
    by_model = found.score < 1
    if "labelled_by" in vehicles:
        who = vehicles["labelled_by"].astype(str).str.strip().str.lower()
        by_model = who.isin([MODEL, MODEL_LABELLED]).to_numpy()
    heading_deg = np.degrees(found.xywhr[:, 4]) % 90
    turned = (np.minimum(heading_deg, 90 - heading_deg) > _LEVEL_DEG) & ~points
    # Among outlines, a level one is a vehicle that happens to stand level.
    outlines = lines | turned | (turned.sum() > (~points).sum() / 2)
    return replace(found, corners=found.corners / sides_m, columns={}).with_columns(
        image=image.name,
        oriented=outlines & ~points,
        point_only=points | found.columns.get("point_only", False),
        ignore=found.columns.get("ignore", False),
        difficult=found.columns.get("difficult", False),
        labelled_by=np.array(["", MODEL], object)[by_model.astype(int)],
    )
