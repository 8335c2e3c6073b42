"""Writes a dataset in any format, whole or not at all."""

from __future__ import annotations

import shutil
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skytally.datasets.archives import is_archive, pack
from skytally.datasets.dataset import SPLITS, Dataset, ImageInfo
from skytally.datasets.formats import coco, dota, vme, yolo
from skytally.datasets.formats.records import SIDECAR
from skytally.datasets.images import is_plain_picture, limit_raster_cache, open_pixels
from skytally.datasets.source import leaves_dataset
from skytally.errors import InputError, OutputError
from skytally.files.output import check_free, staged_file, staged_folder
from skytally.options import PathLike
from skytally.progress import Advance, progress_bar
from skytally.runtime import usable_cores

IMAGE_MODES = ("link", "copy", "none")
JPEG_QUALITY = 95


_COCO_FILES = tuple(f"{name}.json" for name in (*SPLITS, "unsplit", "annotations"))
_YOLO_FILES = (SIDECAR, "data.yaml", "labels")


class _Writer(NamedTuple):
    """How a format is written. `entries` are its label files and folders at the top level."""

    write: Callable[[Dataset, Path], None]
    entries: tuple[str, ...]
    image_folder: str

    def image_place(self, image: ImageInfo) -> Path:
        return Path(*self.image_folder.format(split=image.split).split("/"), image.name)


WRITERS = {
    "coco": _Writer(coco.write, _COCO_FILES, "images"),
    "yolo": _Writer(yolo.write, _YOLO_FILES, "images/{split}"),
    "yolo-obb": _Writer(partial(yolo.write, oriented=True), _YOLO_FILES, "images/{split}"),
    "dota": _Writer(dota.write, (SIDECAR, "labelTxt", *SPLITS), "{split}/images"),
    "vme": _Writer(vme.write, (SIDECAR, "annotations_OBB", "annotations_HBB"), "satellite_images"),
}
_LABEL_ENTRIES = tuple(dict.fromkeys(name for each in WRITERS.values() for name in each.entries))


def check_output(
    output: PathLike,
    format: str,
    overwrite: bool,
    image_files: str = "link",
    inputs: Sequence[object] = (),
) -> None:
    """Refuse, before any long work, an output that cannot be written as asked."""
    if format not in WRITERS:
        raise InputError(f"Cannot write {format!r}. Choose from {', '.join(WRITERS)}.")
    if image_files not in IMAGE_MODES:
        raise InputError(f"{image_files!r} is not one of {', '.join(IMAGE_MODES)}.")
    if is_archive(Path(output)):
        check_free([output], overwrite, inputs)
        return
    if _is_one_file(output):
        if format != "coco" or image_files == "copy":
            raise OutputError(f"{output} can hold only COCO labels, with no images. Name a folder.")
        check_free([output], overwrite, inputs)
        return
    writer = WRITERS[format]
    # A dataset in another format would be read together with the new one.
    names = writer.entries + (() if overwrite else (SIDECAR, *_COCO_FILES))
    names += () if image_files == "none" else (writer.image_folder.format(split="").strip("/"),)
    check_free([Path(output, name) for name in names], overwrite, inputs)


def write_dataset(
    dataset: Dataset,
    output: PathLike,
    format: str = "coco",
    *,
    image_files: str = "link",
    overwrite: bool = False,
) -> Dataset:
    """Write `coco`, `yolo`, `yolo-obb`, `dota` or `vme` to a folder or a `.zip`, or COCO labels
    alone to a `.json` file. Returns the dataset as written; what the format cannot hold is dropped.

    Args:
        image_files: `link` hard-links images where it can and copies the rest; `copy` always
            copies; `none` writes labels alone. Tiles, images with unlabelled ground, and rasters
            that are not 8-bit RGB are drawn anew, as PNG or, from a JPEG, as JPEG.
    """
    folders = {image.path.parent for image in dataset.images if image.path}
    inputs = [*dataset.inputs, *(() if _is_one_file(output) else folders)]
    check_output(output, format, overwrite, image_files, inputs)
    if _is_one_file(output):
        with staged_file(output, overwrite, inputs) as scratch:
            coco.write_file(_keep_writable(dataset, format), scratch)
        return dataset
    if is_archive(Path(output)):
        with staged_file(output, overwrite, inputs) as scratch:
            (folder := scratch.with_suffix("")).mkdir()
            written = fill_folder(dataset, folder, format, image_files)
            pack(folder, scratch)
            shutil.rmtree(folder)
        return written
    with staged_dataset(output, overwrite, inputs) as scratch:
        written = fill_folder(dataset, scratch, format, image_files)
    return written if image_files == "none" else point_to_output(written, output, format)


def staged_dataset(
    output: PathLike, overwrite: bool, inputs: Sequence[object]
) -> AbstractContextManager[Path]:
    """A `staged_folder` that also clears away the labels of a dataset that skytally wrote there
    before. A split that only the old one had would otherwise be read as part of the new."""
    return staged_folder(output, overwrite, inputs, _LABEL_ENTRIES)


def fill_folder(dataset: Dataset, folder: Path, format: str, image_files: str = "link") -> Dataset:
    """The work of `write_dataset`, straight into an empty folder."""
    dataset = _keep_writable(dataset, format)
    drawn = [
        image_files != "none" and image.path is not None and not is_plain_picture(image)
        for image in dataset.images
    ]
    dataset = dataset.rename_images(_file_names(dataset, drawn, flat=format != "coco"))
    writer = WRITERS[format]
    if image_files != "none":
        places = [folder / writer.image_place(image) for image in dataset.images]
        _write_images(dataset, places, drawn, link=image_files == "link")
    writer.write(dataset, folder)
    return dataset


def point_to_output(dataset: Dataset, output: PathLike, format: str) -> Dataset:
    """Give the images the paths that they were written to."""
    place = WRITERS[format].image_place
    paths = [image.path and Path(output, place(image)) for image in dataset.images]
    return dataset.with_images(path=paths, crop=None, bands=None)


def _is_one_file(output: PathLike) -> bool:
    return Path(output).suffix.lower() == ".json"


def _keep_writable(dataset: Dataset, format: str) -> Dataset:
    if not dataset.images:
        causes = "".join(f" Dropped {drop}." for drop in dataset.dropped)
        raise InputError(f"No image of {dataset.name} is left to write.{causes}")
    for image in dataset.images:
        if leaves_dataset(image.name) or leaves_dataset(image.split):
            raise InputError(f"{image.split}/{image.name} is a path that leaves the dataset.")
        if not image.width and format != "dota":
            raise InputError(
                f"The size of {image.name} is unknown, as the images are absent. "
                "Pass --images FOLDER or --image-size WIDTHxHEIGHT."
            )
    if format == "coco":
        return dataset
    cause = f"marked to ignore, which {format} cannot say"
    return dataset.keep_labels(~dataset.labels.columns["ignore"], cause)


def _file_names(dataset: Dataset, drawn: list[bool], flat: bool) -> list[str]:
    """Names that stay apart on any disk. Formats that pair files by stem get no folders."""
    paths = [PurePosixPath(image.name) for image in dataset.images]
    if flat:
        apart = len({path.stem.lower() for path in paths}) == len(paths)
        paths = [PurePosixPath(path.name if apart else "_".join(path.parts)) for path in paths]
    names: list[str] = []
    taken: set[str] = set()
    for image, path, is_drawn in zip(dataset.images, paths, drawn, strict=True):
        suffix = image.path.suffix if image.path else path.suffix
        if is_drawn:
            suffix = ".jpg" if suffix.lower() in (".jpg", ".jpeg") else ".png"
        stem = base = str(path).removesuffix(path.suffix)
        while (key := (stem + ("" if flat else suffix)).lower()) in taken:
            stem = f"{base}-{len(taken)}" if stem == base else f"{stem}-"
        taken.add(key)
        names.append(stem + suffix)
    return names


def _write_images(dataset: Dataset, places: list[Path], drawn: list[bool], link: bool) -> None:
    jobs = defaultdict(list)
    present = [row for row in zip(dataset.images, places, drawn, strict=True) if row[0].path]
    for folder in {place.parent for _, place, _ in present}:
        folder.mkdir(parents=True, exist_ok=True)
    with progress_bar("Writing images", len(present)) as advance:
        for image, place, is_drawn in present:
            if is_drawn:
                size = image.crop and (image.crop.full_width, image.crop.full_height)
                jobs[image.path, size].append((image, place))
            else:
                _link_or_copy(Path(image.path or ""), place, link)
                advance(1)
        workers = min(usable_cores(), 8)
        # With fewer files than cores, several threads share a file's tiles.
        shares = -(-workers // max(len(jobs), 1))
        batches = [
            job[len(job) * share // shares : len(job) * (share + 1) // shares]
            for job in jobs.values()
            for share in range(shares)
        ]
        pool = ThreadPoolExecutor(workers)
        try:
            with limit_raster_cache(batch[0][0] for batch in batches if batch):
                list(pool.map(partial(_draw, advance=advance), filter(None, batches)))
        finally:
            pool.shutdown(cancel_futures=True)


def _link_or_copy(path: Path, place: Path, link: bool) -> None:
    if link:
        try:
            place.hardlink_to(path.resolve())
            return
        except OSError:  # another disk, or one without links
            pass
    shutil.copyfile(path, place)


def _draw(batch: list[tuple[ImageInfo, Path]], advance: Advance) -> None:
    with open_pixels(batch[0][0]) as read:
        for image, place in batch:
            save_rgb(read(image).rgb, place)
            advance(1)


def save_rgb(rgb: NDArray[np.uint8], path: Path) -> None:
    """As PNG or JPEG, by the extension."""
    import cv2

    options = [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY] if path.suffix == ".jpg" else []
    bgr = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
    path.write_bytes(cv2.imencode(path.suffix, bgr, options)[1].data)
