"""GeoTIFFs with labels drawn in a GIS, as points, lines along a vehicle, boxes or outlines.

Features of some classes are no vehicles, but say which ground was labelled: see `AREA_CLASSES`
and `MASK_CLASSES`.
"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import geopandas as gpd
import numpy as np
import shapely

from skytally.boxes import Detections
from skytally.datasets.dataset import Dataset, Drop, ImageInfo
from skytally.datasets.headers import pixel_sides_m, read_header
from skytally.datasets.labels import MODEL
from skytally.datasets.rings import contains_points, to_rings
from skytally.datasets.source import Source, split_named
from skytally.errors import InputError
from skytally.files.inputs import GEO_SUFFIXES, IMAGE_SUFFIXES, VECTOR_SUFFIXES
from skytally.files.tables import column_key
from skytally.files.vectors import ensure_crs, read_vector
from skytally.files.vehicles import CLASS_FIELDS, from_geodataframe

AREA_CLASSES = ("area", "labelled_area", "labeled_area", "aoi")
MASK_CLASSES = ("ignore", "mask", "unlabelled", "unlabeled")
NEAR_LABELS = "near-labels"
POINT_SIDE_M = 3.5
LINE_WIDTH_M = 1.9
_NEAR_M = 8
# A box drawn level on a map is turned this far at most by a change to a UTM grid.
_LEVEL_DEG = 3
_LONGEST_VEHICLE_M = 30
TRUE_WORDS = ("1", "1.0", "true", "yes", "t", "y")


def read(source: Source) -> Dataset:
    images = _scenes(source)
    label_files, area_file = _vector_files(source, images)
    frames = {path: _features(path) for path in dict.fromkeys(label_files.values())}
    names = [name for image in images for name in (image.name, image.stem)]
    for frame in frames.values():
        if "scene" in frame and not frame["scene"].isin(names).any():  # it means something else
            del frame["scene"]
    area = _features(area_file) if area_file else None
    parts, used = [], {path: np.zeros(len(frame), bool) for path, frame in frames.items()}
    for image in images:
        if (path := label_files.get(image.name)) is not None:
            part, rows = _labelled(image, frames[path], area, source.area == NEAR_LABELS)
            parts.append(part)
            used[path][rows] = True
    drops = [
        Drop("labels", "on none of the images", int((~seen).sum()), path.name)
        for path in frames
        for seen in [used[path] | frames[path]["kind"].ne("vehicle").to_numpy()]
    ]
    unpaired = [image.name for image in images if image.name not in label_files]
    drops.append(Drop("images", "no label file", len(unpaired), "".join(unpaired[:1])))
    dataset = Dataset.concat(parts, source.name).noting(*drops)
    classes = sorted(set(dataset.labels.class_name)) or ["vehicle"]
    dataset = replace(dataset, labels=dataset.labels.with_classes(classes))
    if drops[0].count and not len(dataset.labels):
        raise InputError(
            f"No label of {next(iter(frames))} lies on the images. "
            "Check that they are of one place, and that both have the right CRS."
        )
    return dataset


def _scenes(source: Source) -> list[ImageInfo]:
    paths = source.files(*IMAGE_SUFFIXES) if source.images is None else []
    if not paths and source.path.is_file() and source.images is None:
        beside = sorted(source.folder.absolute().glob("[!.]*"))
        beside = [path for path in beside if path.suffix.lower() in GEO_SUFFIXES]
        paths = [path for path in beside if path.stem == source.path.stem] or beside
    paths = paths or source.image_files
    repeats = len({path.name for path in paths}) < len(paths)
    images = []
    for path in paths:
        name = str(source.relative(path)) if repeats else path.name
        image = ImageInfo(name, path=path, split=source.split_of(path), gsd_m=source.gsd_m)
        images.append(read_header(image, on_map=True))
    if placed_images := [image for image in images if image.crs]:
        return placed_images
    raise InputError(
        f"{source.images or source.path} has no image with a place on the map, which labels "
        "from a GIS need. Name GeoTIFFs with --images."
    )


def _vector_files(source: Source, images: list[ImageInfo]) -> tuple[dict[str, Path], Path | None]:
    """The label file of each image, and the file of the labelled area."""
    area = Path(source.area) if source.area not in (None, NEAR_LABELS) and source.area else None
    given = source.labels or next(iter(source.files(*VECTOR_SUFFIXES, ".json", ".csv")), None)
    if given and (source.labels or source.path.is_file()):
        return {image.name: given for image in images}, area
    beside = sorted(path for path in source.folder.absolute().iterdir() if path.name[0] != ".")
    files = source.files(*VECTOR_SUFFIXES) if source.path.is_dir() else beside
    files = [path for path in files if path.suffix.lower() in VECTOR_SUFFIXES]
    areas = [path for path in files if column_key(path.stem) in AREA_CLASSES]
    area = area or next(iter(areas), None)
    by_stem = {(source.split_of(path), path.stem): path for path in files}
    if paired := {i.name: by_stem[i.split, i.stem] for i in images if (i.split, i.stem) in by_stem}:
        return paired, area
    files = [path for path in files if path not in areas and not (area and path.samefile(area))]
    if len(files) > 1:
        files = [path for path in files if _holds_vehicles(_features(path))]
    if len(files) != 1:
        found = ", ".join(path.name for path in files) or "none"
        raise InputError(f"Name the labels of {source.path} with --labels FILE (found: {found}).")
    return {image.name: files[0] for image in images}, area


def _holds_vehicles(frame: gpd.GeoDataFrame) -> bool:
    sample = frame[frame["kind"] == "vehicle"].head(200)
    if not len(sample):
        return False
    radii_m = sample.to_crs(sample.estimate_utm_crs()).minimum_bounding_radius()
    return bool(radii_m.median() < _LONGEST_VEHICLE_M / 4)


def _features(path: Path) -> gpd.GeoDataFrame:
    """A row per shape, with `class` and `kind`: vehicle, area or mask."""
    frame = read_vector(path)
    frame = frame[~(frame.geometry.isna() | frame.geometry.is_empty)]
    if frame.crs is None or frame.crs.is_geographic:
        frame = ensure_crs(frame, str(path))
    shapes = frame.geometry.force_2d()
    fields = frame.drop(columns=frame.geometry.name).rename(columns=column_key)
    fields = fields.loc[:, ~fields.columns.duplicated()]
    frame = gpd.GeoDataFrame(fields, geometry=shapes).explode(ignore_index=True)
    key = next((key for key in CLASS_FIELDS if key in frame), None)
    names = frame[key].astype("string").fillna("").map(column_key) if key else frame.geom_type
    kinds = [names.isin(AREA_CLASSES), names.isin(MASK_CLASSES)]
    frame["kind"] = np.select(kinds, ["area", "mask"], "vehicle")
    if key:  # `Car` and `car` are one class, spelled as it first was
        frame["class"] = frame[key].groupby(names).transform("first")
    return frame


def _on_image(frame: gpd.GeoDataFrame, image: ImageInfo) -> gpd.GeoDataFrame:
    """The features near an image, in its pixels."""
    outline = shapely.segmentize(shapely.box(0, 0, image.width, image.height), image.width / 8)
    footprint = gpd.GeoSeries([shapely.transform(outline, image.on_map)], crs=image.crs)
    near = frame.iloc[np.sort(frame.sindex.query(footprint.to_crs(frame.crs).iloc[0]))]
    shapes = shapely.transform(near.geometry.to_crs(image.crs).to_numpy(), image.in_pixels)
    return gpd.GeoDataFrame(near.drop(columns="geometry"), geometry=shapes)


def _labelled(
    image: ImageInfo, frame: gpd.GeoDataFrame, area: gpd.GeoDataFrame | None, near_labels: bool
) -> tuple[Dataset, np.ndarray]:
    """One image's dataset, and the rows of `frame` that lie on it."""
    here = _on_image(frame, image)
    if "scene" in here:
        here = here[here["scene"].isin([image.stem, image.name, ""]) | here["scene"].isna()]
    here = here[here.intersects(shapely.box(0, 0, image.width, image.height))]
    vehicles = here[here["kind"] == "vehicle"]
    labels = _labels(vehicles, image)
    ground = None
    if area is not None:
        ground = _union(_on_image(area, image).geometry)
    elif frame["kind"].eq("area").any():
        ground = _union(here.geometry[here["kind"] == "area"])
    elif near_labels:
        ground = _union(
            shapely.buffer(vehicles.geometry, _NEAR_M / (image.gsd_m or 1), quad_segs=2)
        )
    if here["kind"].eq("mask").any():
        ground = shapely.box(0, 0, image.width, image.height) if ground is None else ground
        ground = ground.difference(_union(here.geometry[here["kind"] == "mask"]))
    named = {split_named(str(value)) for value in set(vehicles.get("split", ()))} - {""}
    split = named.pop() if len(named) == 1 else image.split
    rings = None if ground is None else to_rings(ground, image.width, image.height)
    dataset = Dataset((replace(image, labelled_area=rings, split=split),), labels, format="gis")
    if ground is not None:
        inside = contains_points(ground, labels.centres)
        dataset = dataset.keep_labels(inside, "on ground that is marked as not labelled")
    return dataset, vehicles.index.to_numpy()


def _union(shapes: gpd.GeoSeries) -> shapely.Geometry:
    return shapely.union_all(shapely.make_valid(shapes.to_numpy()))


def _labels(vehicles: gpd.GeoDataFrame, image: ImageInfo) -> Detections:
    """Rectangles are fitted in metres, as pixels need not be square."""
    sides_m = pixel_sides_m(image)
    shapes = shapely.transform(vehicles.geometry.to_numpy(), lambda xy: xy * sides_m)
    points = shapely.get_dimensions(shapes) == 0
    lines = (shapely.get_dimensions(shapes) == 1) & ~shapely.is_closed(shapes)
    shapes[points] = shapely.buffer(shapes[points], POINT_SIDE_M / 2, cap_style="square")
    shapes[lines] = shapely.buffer(shapes[lines], LINE_WIDTH_M / 2, cap_style="flat")
    shapes = np.where(shapely.is_empty(shapes), vehicles.geometry.to_numpy(), shapes)
    found = from_geodataframe(vehicles.set_geometry(shapes), image.name)

    def marked(name: str, values: tuple[str, ...] = TRUE_WORDS) -> np.ndarray:
        if name not in vehicles:
            return np.zeros(len(vehicles), bool)
        return np.asarray(vehicles[name].astype(str).str.strip().str.lower().isin(values))

    by_model = marked("labelled_by", (MODEL, "model-labelled"))
    if "labelled_by" not in vehicles:
        by_model = found.score < 1
    heading_deg = np.degrees(found.xywhr[:, 4]) % 90
    turned = (np.minimum(heading_deg, 90 - heading_deg) > _LEVEL_DEG) & ~points
    # Among outlines, a level one is a vehicle that happens to stand level.
    outlines = lines | turned | (turned.sum() > (~points).sum() / 2)
    return replace(found, corners=found.corners / sides_m, columns={}).with_columns(
        image=image.name,
        oriented=outlines & ~points,
        point_only=points | marked("point_only"),
        ignore=marked("ignore"),
        difficult=marked("difficult"),
        labelled_by=np.array(["", MODEL], object)[by_model.astype(int)],
    )
