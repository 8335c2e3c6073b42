"""Random chips of large scenes, to be labelled."""

from __future__ import annotations

import math
import re
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from html import escape
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import rasterio
from affine import Affine
from numpy.typing import NDArray

from skytally.boxes import Detections
from skytally.boxes.geodesy import WGS84
from skytally.datasets.dataset import MODEL, MODEL_LABELLED, Dataset, Drop, ImageInfo
from skytally.datasets.write import WRITERS, fill_folder, point_to_output, save_rgb, staged_dataset
from skytally.errors import DataWarning, ImageryError, InputError
from skytally.imagery.grid import Grid, PixelBlock, Rect
from skytally.imagery.metadata import Metadata, read_metadata
from skytally.imagery.opening import SceneSource, open_scene
from skytally.imagery.scene import Scene
from skytally.options import ChipOptions, PathLike
from skytally.progress import progress_bar
from skytally.results.vehicles import write_detections
from skytally.runtime import map_ahead, usable_cores

LABELS_FILE = "labels.gpkg"
_BATCH = 8
_GSD_TOLERANCE = 1.02
_EMPTY = Drop("images", "the model found nothing", 1)

Rgb = NDArray[np.uint8]
_CutChip = tuple[ImageInfo, Rgb, Detections]


class PreLabeller(NamedTuple):
    """A model's classes, and a function that gives its boxes on each of some images."""

    classes: Sequence[str]
    detect: Callable[[Sequence[Scene]], list[Detections]]


def write_chips(
    sources: list[SceneSource],
    output: PathLike,
    format: str,
    options: ChipOptions,
    labeller: PreLabeller | None,
    seed: int,
    overwrite: bool,
    inputs: Sequence[object],
) -> Dataset:
    """Cut and write the chips, a few at a time, and give them as a dataset."""
    if Path(output).suffix.lower() in (".json", ".zip"):
        raise InputError(f"Chips need a folder, so {output} cannot name them.")
    scenes, drops = _filter_scenes(sources, options)
    with (
        staged_dataset(output, overwrite, inputs) as folder,
        progress_bar("Cutting", options.count) as advance,
        ThreadPoolExecutor(usable_cores()) as threads,
    ):

        def save(chip: _CutChip) -> tuple[ImageInfo, Detections]:
            image, rgb, found = chip
            _write_chip(image, rgb, folder / WRITERS[format].image_place(image))
            advance(1)
            return image, found.with_columns(image=image.name, labelled_by=MODEL)

        chips = _cut_chips(scenes, options, labeller, seed, drops)
        if not (saved := list(map_ahead(threads, save, chips, _BATCH))):
            held = " and holds a vehicle" if _EMPTY in drops else ""
            raise InputError(
                f"No chip of {options.size_px} px is whole{held}. Try a smaller --size."
            )
        images, found = zip(*saved, strict=True)
        none = Detections.empty(labeller.classes if labeller else ("vehicle",))
        labels = Detections.concat([none, *found])
        dataset = Dataset(images, labels, Path(output).name, format, tuple(drops))
        dataset = fill_folder(dataset, folder, format, "none")
        if len(labels) and all(image.crs for image in images):
            write_detections(_place_on_map(images, found), folder / LABELS_FILE)
    if len(images) < options.count:
        message = f"The scenes gave {len(images)} of {options.count} chips."
        warnings.warn(message, DataWarning, stacklevel=3)
    return point_to_output(dataset, output, format)


def _filter_scenes(
    sources: list[SceneSource], options: ChipOptions
) -> tuple[list[tuple[SceneSource, Metadata]], list[Drop]]:
    """The scenes that are fit to label, the smallest first, and why the others are not."""
    fit, drops, area_px = [], [], {}
    for source in sources:
        facts = read_metadata(source.href, known=source.metadata)
        if (fault := _find_fault(facts, options)) is None:
            try:
                with open_scene(source) as scene:
                    fault = _find_fault(Metadata(gsd_m=scene.gsd_m), options)
                    area_px[source.name] = scene.width * scene.height
            except ImageryError as error:
                if len(sources) == 1:
                    raise
                fault = str(error).rstrip(".")
        if fault:
            drops.append(Drop("scenes", fault, 1, source.name))
        else:
            fit.append((source, facts))
    if not fit:
        raise InputError(
            f"No scene passes the filters; {drops[0].example}: {drops[0].cause}. "
            "Loosen --max-cloud, --max-gsd or --max-off-nadir."
        )
    if unchecked := [
        s.name for s, facts in fit if None in (facts.cloud_percent, facts.off_nadir_deg)
    ]:
        warnings.warn(
            "Scenes that state no cloud cover or off-nadir angle were kept unchecked: "
            f"{len(unchecked):,} (first: {unchecked[0]}).",
            DataWarning,
            stacklevel=4,
        )
    return sorted(fit, key=lambda entry: area_px[entry[0].name]), drops


def _find_fault(facts: Metadata, limits: ChipOptions) -> str | None:
    """Why a scene is left out. What is not known of it does not count against it."""
    if facts.cloud_percent is not None and facts.cloud_percent >= limits.max_cloud_percent:
        return f"{facts.cloud_percent:g}% cloud, not under {limits.max_cloud_percent:g}%"
    if facts.gsd_m is not None and facts.gsd_m > limits.max_gsd_m * _GSD_TOLERANCE:
        return f"{facts.gsd_m:.2g} m pixels, coarser than {limits.max_gsd_m:g} m"
    if facts.off_nadir_deg is not None and facts.off_nadir_deg >= limits.max_off_nadir_deg:
        return f"{facts.off_nadir_deg:g}° off nadir, not under {limits.max_off_nadir_deg:g}°"
    return None


def _cut_chips(
    scenes: list[tuple[SceneSource, Metadata]],
    options: ChipOptions,
    labeller: PreLabeller | None,
    seed: int,
    drops: list[Drop],
) -> Iterator[_CutChip]:
    """Each scene gives an even share of what is still wanted, so that later ones make up for what
    earlier ones lack. Its chips come in the same order whatever other scenes are sampled."""
    wanted, most = options.count, max(_BATCH * 1024**2 // options.size_px**2, 1)
    for done, (source, facts) in enumerate(scenes):
        left_for_others = wanted - math.ceil(wanted / (len(scenes) - done))
        with open_scene(source) as scene:
            crs = scene.crs and rasterio.CRS.from_user_input(scene.crs).to_string()
            rng = np.random.default_rng([seed, zlib.crc32(scene.name.encode())])
            chips = _read_whole_chips(scene, options.size_px, rng)
            while batch := list(islice(chips, min(wanted - left_for_others, most))):
                results = [Detections.empty(())] * len(batch)
                if labeller:
                    pixels = [_ChipPixels(rgb) for _, rgb in batch]
                    views = [Scene(scene.name, each, scene.pixel_m, blanks=()) for each in pixels]
                    results = labeller.detect(views)
                for (rect, rgb), found in zip(batch, results, strict=True):
                    if labeller and not len(found) and not options.keep_empty:
                        drops.append(_EMPTY)
                        continue
                    wanted -= 1
                    yield _describe_chip(scene, crs, facts, rect), rgb, found


def _read_whole_chips(
    scene: Scene, size_px: int, rng: np.random.Generator
) -> Iterator[tuple[Rect, Rgb]]:
    """In random order, the cells of a randomly placed grid that lack no pixel."""
    grid = scene.grid()
    (columns, rows), spare = np.divmod([grid.width, grid.height], size_px)
    left, top = rng.integers(spare + 1).tolist()
    for cell in rng.permutation(columns * rows):
        x, y = left + int(cell % columns) * size_px, top + int(cell // columns) * size_px
        rect = Rect(x, y, x + size_px, y + size_px)
        chip = scene.read(grid, rect)
        if chip.seen is not None and not chip.seen.all():
            continue
        # A sliver of collar at a chip's corner is too narrow to be known for one from inside.
        if not chip.rgb[[0, 0, -1, -1], [0, -1, 0, -1]].any(axis=1).all():
            wider = rect.grown(size_px // 4).clipped(grid.rect)
            valid = scene.read(grid, wider).valid
            if valid is not None and not valid[rect.within(wider)].all():
                continue
        yield rect, chip.rgb


def _describe_chip(scene: Scene, crs: str | None, facts: Metadata, rect: Rect) -> ImageInfo:
    name = "{}_{}_{}_{}_{}.png".format(re.sub(r"[^\w.-]+", "-", scene.name).lstrip("."), *rect)
    known = {"date": scene.date, "cloud_percent": facts.cloud_percent}
    known["off_nadir_deg"] = facts.off_nadir_deg
    transform = tuple(scene.transform @ Affine.translation(rect.x0, rect.y0))[:6]
    return ImageInfo(
        *(name, rect.width, rect.height, Path(name), round(scene.gsd_m, 4)),
        crs=crs,
        transform=transform if crs else None,
        fields={key: value for key, value in known.items() if value is not None},
    )


@dataclass(frozen=True, eq=False)
class _ChipPixels:
    """A chip as a source of pixels, so that the model sees just what the person labelling will."""

    rgb: Rgb
    dtype = np.dtype(np.uint8)
    files = ()

    @property
    def grid(self) -> Grid:
        return Grid(self.rgb.shape[1], self.rgb.shape[0], Affine.identity(), None)

    def read(self, rect: Rect) -> PixelBlock:
        return PixelBlock(np.ascontiguousarray(self.rgb[rect.within(self.grid.rect)]), None)

    def close(self) -> None:
        pass


def _write_chip(image: ImageInfo, rgb: Rgb, path: Path) -> None:
    """The place on the map goes into GDAL's `.aux.xml` beside the PNG."""
    path.parent.mkdir(parents=True, exist_ok=True)
    save_rgb(rgb, path)
    if image.crs and image.transform:
        terms = ", ".join(map(repr, Affine(*image.transform).to_gdal()))
        place = f"<SRS>{escape(image.crs)}</SRS><GeoTransform>{terms}</GeoTransform>"
        Path(f"{path}.aux.xml").write_text(f"<PAMDataset>{place}</PAMDataset>\n", "utf-8")


def _place_on_map(images: Sequence[ImageInfo], labels: Sequence[Detections]) -> Detections:
    crs = images[0].crs if len({image.crs for image in images}) == 1 else WGS84
    parts = [
        replace(found, columns={})
        .with_columns(scene=image.stem, labelled_by=MODEL_LABELLED)
        .transformed(image.transform or (), image.crs)
        .to_crs(crs)
        for image, found in zip(images, labels, strict=True)
    ]
    return Detections.concat(parts)
