"""Random chips of large scenes, to be labelled."""

from __future__ import annotations

import re
import warnings
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from html import escape
from itertools import islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import rasterio
from affine import Affine

from skytally.boxes import Detections
from skytally.boxes.geodesy import WGS84
from skytally.datasets import Dataset, Drop, ImageInfo
from skytally.datasets.dataset import FieldValue
from skytally.datasets.labels import MODEL
from skytally.datasets.write import WRITERS, check_output, fill_folder, staged_dataset, with_paths
from skytally.detectors import Detector, Image
from skytally.detectors.load import Model, load_detector
from skytally.errors import DataWarning, ImageryError, InputError
from skytally.imagery import Chip, Grid, Rect, Scene, open_scene
from skytally.imagery.chips import SceneFilter, whole_chips
from skytally.imagery.grid import PixelBlock
from skytally.imagery.masks import read_mask
from skytally.imagery.metadata import Metadata, read_metadata
from skytally.imagery.source import SceneSource
from skytally.imagery.sources import find_scenes
from skytally.options import PathLike
from skytally.pipeline.run import detect_scenes
from skytally.progress import progress_bar
from skytally.results.vehicles import write_detections
from skytally.runtime import map_ahead, usable_cores

LABELS_FILE = "labels.gpkg"
MAX_CHIP_PX = 8192
_BATCH = 8


def sample_chips(
    scenes: Any,
    output: PathLike,
    to: str = "coco",
    *,
    count: int = 100,
    size_px: int = 512,
    seed: int = 0,
    model: Model = None,
    conf: float | None = None,
    keep_empty: bool = False,
    max_cloud_percent: float = 20,
    max_gsd_m: float = 0.5,
    max_off_nadir_deg: float = 30,
    gsd_m: float | None = None,
    bands: str | Sequence[int] | None = None,
    mask: PathLike | None = None,
    asset: str | None = None,
    overwrite: bool = False,
) -> Dataset:
    """Cut chips that lack no pixel and do not overlap, as PNGs that keep their place on the map.

    Args:
        scenes: Rasters, folders, globs or STAC items, as `detect` takes them.
        count: Chips in all, shared evenly among the scenes that pass the filters.
        model: A detector to pre-label the chips, such as `builtin`. Its labels are marked as
            model-labelled, and also go to `labels.gpkg`, to be corrected in a GIS.
        keep_empty: Keep the chips in which the model finds nothing.
    """
    sources = find_scenes(scenes, asset=asset)
    check_output(output, to, overwrite, reading=[source.href for source in sources])
    if count < 1 or not 16 <= size_px <= MAX_CHIP_PX:
        raise InputError(f"Cannot cut {count} chips of {size_px} px. Give 16 to {MAX_CHIP_PX} px.")
    if Path(output).suffix.lower() == ".json":
        raise InputError(f"Chips need a folder, so {output} cannot name them.")
    settings = {"gsd_m": gsd_m, "bands": bands, "mask": read_mask(mask) if mask else None}
    limits = SceneFilter(max_cloud_percent, max_gsd_m, max_off_nadir_deg)
    fit, drops = _filtered(sources, limits, settings)
    detector = None if model is None else load_detector(model, conf=conf)
    cutter = _Cutter(size_px, seed, detector, keep_empty)
    images: list[ImageInfo] = []
    labels = [Detections.empty(detector.spec.classes if detector else ("vehicle",))]

    def cut(folder: Path) -> Iterator[tuple[ImageInfo, Image, Path]]:
        # The smallest scenes go first, so that larger ones can make up for what they lack.
        for done, (source, facts, _) in enumerate(sorted(fit, key=lambda entry: entry[2])):
            quota = -(-(count - len(images)) // (len(fit) - done))
            with open_scene(source, **settings) as scene:  # type: ignore[arg-type]
                for image, rgb, found in cutter.chips(scene, facts, quota):
                    images.append(image)
                    labels.append(found)
                    yield image, rgb, folder / WRITERS[to].image_place(image)

    with (
        staged_dataset(output, overwrite) as folder,
        progress_bar("Cutting", count) as advance,
        ThreadPoolExecutor(usable_cores()) as threads,
    ):
        for _ in map_ahead(threads, lambda chip: _write_chip(*chip), cut(folder), _BATCH):
            advance(1)
        if not images:
            held = " and holds a vehicle" if cutter.empty else ""
            raise InputError(f"No chip of {size_px} px lacks no pixel{held}. Try a smaller --size.")
        drops.append(Drop("images", "the model found nothing", cutter.empty))
        dataset = Dataset(
            tuple(images), Detections.concat(labels), Path(output).name, to, tuple(drops)
        )
        dataset = fill_folder(dataset, folder, to, "none")
        if detector and len(dataset.labels) and all(image.crs for image in images):
            write_detections(_on_map(images, labels[1:]), folder / LABELS_FILE)
    if len(images) < count:
        warnings.warn(f"The scenes gave {len(images)} of {count} chips.", DataWarning, stacklevel=2)
    return with_paths(dataset, lambda image: Path(output, WRITERS[to].image_place(image)), True)


def _filtered(
    sources: list[SceneSource], limits: SceneFilter, settings: dict[str, Any]
) -> tuple[list[tuple[SceneSource, Metadata, int]], list[Drop]]:
    """The scenes that pass, each with its facts and its number of pixels; and those that fail."""
    fit, drops, unchecked = [], [], []
    for source in sources:
        facts = read_metadata(source.href, known=source.metadata)
        if (fault := limits.fault(facts)) is None:
            try:
                with open_scene(source, **settings) as scene:
                    fault = limits.fault(Metadata(gsd_m=scene.gsd_m))
                    area_px = scene.width * scene.height
            except ImageryError as error:
                if len(sources) == 1:
                    raise
                fault = str(error).rstrip(".")
        if fault:
            drops.append(Drop("scenes", fault, 1, source.name))
            continue
        fit.append((source, facts, area_px))
        if facts.cloud_percent is None or facts.off_nadir_deg is None:
            unchecked.append(source.name)
    if not fit:
        raise InputError(
            f"No scene passes the filters; {drops[0].example}: {drops[0].cause}. "
            "Loosen --max-cloud, --max-gsd or --max-off-nadir."
        )
    if unchecked:
        warnings.warn(
            "Scenes that state no cloud cover or off-nadir angle were kept unchecked: "
            f"{len(unchecked):,} (first: {unchecked[0]}).",
            DataWarning,
            stacklevel=3,
        )
    return fit, drops


@dataclass
class _Cutter:
    size_px: int
    seed: int
    detector: Detector | None
    keep_empty: bool
    empty: int = 0

    def chips(
        self, scene: Scene, facts: Metadata, most: int
    ) -> Iterator[tuple[ImageInfo, Image, Detections]]:
        """A scene's chips come in the same order whatever other scenes are sampled with it."""
        rng = np.random.default_rng([self.seed, zlib.crc32(scene.name.encode())])
        known = {"date": scene.date, "cloud_percent": facts.cloud_percent}
        known["off_nadir_deg"] = facts.off_nadir_deg
        fields: dict[str, FieldValue] = {k: v for k, v in known.items() if v is not None}
        crs = scene.crs and rasterio.CRS.from_user_input(scene.crs).to_string()
        stem = re.sub(r"[^\w.-]+", "-", scene.name).lstrip(".")
        for rect, rgb, found in self._labelled(scene, whole_chips(scene, self.size_px, rng), most):
            name = "{}_{}_{}_{}_{}.png".format(stem, *rect)
            transform = tuple(scene.transform @ Affine.translation(rect.x0, rect.y0))[:6]
            image = ImageInfo(
                *(name, self.size_px, self.size_px, Path(name), round(scene.gsd_m, 4)),
                crs=crs,
                transform=transform if crs else None,
                fields=fields,
            )
            yield image, rgb, found.with_columns(image=name, labelled_by=MODEL)

    def _labelled(
        self, scene: Scene, chips: Iterator[tuple[Rect, Chip]], wanted: int
    ) -> Iterator[tuple[Rect, Image, Detections]]:
        """The model takes a few chips at a time, and never more than could still be wanted."""
        most = max(_BATCH * 1024**2 // self.size_px**2, 1)
        while batch := list(islice(chips, min(wanted, most))):
            results = [Detections.empty(())] * len(batch)
            if self.detector is not None:
                alone = [
                    Scene(scene.name, _InMemory(c.rgb), scene.pixel_m, blanks=()) for _, c in batch
                ]
                results = detect_scenes(alone, self.detector)
            for (rect, chip), found in zip(batch, results, strict=True):
                if self.detector is None or len(found) or self.keep_empty:
                    wanted -= 1
                    yield rect, chip.rgb, found
                else:
                    self.empty += 1


@dataclass(frozen=True, eq=False)
class _InMemory:
    """A chip as a source of pixels, so that the model sees just what the labeller will."""

    rgb: Image
    dtype = np.dtype(np.uint8)
    files = ()

    @property
    def grid(self) -> Grid:
        return Grid(self.rgb.shape[1], self.rgb.shape[0], Affine.identity(), None)

    def read(self, rect: Rect) -> PixelBlock:
        return PixelBlock(np.ascontiguousarray(self.rgb[rect.within(self.grid.rect)]), None)

    def close(self) -> None:
        pass


def _write_chip(image: ImageInfo, rgb: Image, path: Path) -> None:
    """The place on the map goes into GDAL's `.aux.xml` beside the PNG."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(".png", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))[1].data)
    if image.crs and image.transform:
        terms = ", ".join(map(repr, Affine(*image.transform).to_gdal()))
        place = f"<SRS>{escape(image.crs)}</SRS><GeoTransform>{terms}</GeoTransform>"
        Path(f"{path}.aux.xml").write_text(f"<PAMDataset>{place}</PAMDataset>\n", "utf-8")


def _on_map(images: list[ImageInfo], labels: list[Detections]) -> Detections:
    crs = images[0].crs if len({image.crs for image in images}) == 1 else WGS84
    parts = [
        replace(found, columns={})
        .with_columns(scene=image.stem, labelled_by="model-labelled")
        .transformed(image.transform or (), image.crs)
        .to_crs(crs)
        for image, found in zip(images, labels, strict=True)
    ]
    return Detections.concat(parts)
