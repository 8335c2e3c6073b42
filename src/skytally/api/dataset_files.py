"""Converting, tiling and consolidating datasets, from files to files."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypedDict, Unpack

from skytally import datasets
from skytally.datasets import Dataset
from skytally.datasets.cdsi import Sources, source_paths
from skytally.datasets.classes import ClassMap
from skytally.datasets.splits import Ratios, parse_ratios
from skytally.datasets.write import check_output
from skytally.errors import InputError
from skytally.options import PathLike, parse_size


class ReadOptions(TypedDict, total=False):
    """How a source is read: `read_dataset`'s arguments, and a class map for `map_classes`."""

    format: str | None
    images: PathLike | None
    labels: PathLike | None
    area: PathLike | None
    image_size: tuple[int, int] | None
    source_gsd_m: float | None
    bands: str | Sequence[int] | None
    class_map: ClassMap | None


def read_source(source: PathLike | Dataset, options: ReadOptions) -> Dataset:
    if unknown := options.keys() - ReadOptions.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    dataset = datasets.read_dataset(
        source,
        options.get("format"),
        images=options.get("images"),
        labels=options.get("labels"),
        area=options.get("area"),
        image_size=parse_size(size) if isinstance(size := options.get("image_size"), str) else size,
        gsd_m=options.get("source_gsd_m"),
        bands=options.get("bands"),
        warn=False,
    )
    class_map = options.get("class_map")
    return dataset if class_map is None else datasets.map_classes(dataset, class_map)


def convert_dataset(
    source: PathLike | Dataset,
    output: PathLike,
    to: str = "coco",
    *,
    split: Ratios | None = None,
    seed: int = 0,
    image_files: str = "link",
    skip_missing: bool = False,
    overwrite: bool = False,
    **options: Unpack[ReadOptions],
) -> Dataset:
    """Write a dataset in another format, and return it as written, with all that was `dropped`.

    Args:
        to: `coco`, `yolo`, `yolo-obb`, `dota` or `vme`.
        split: New train/val/test ratios, such as `80/10/10`. By default the source's splits stay.
        image_files: `link`, `copy` or `none`; see `write_dataset`.
        skip_missing: Leave out the images whose files are absent, and their labels.
    """
    check_output(output, to, overwrite, image_files, [source])
    ratios = None if split is None else parse_ratios(split).tolist()
    dataset = read_source(source, options)
    if skip_missing:
        present = [image.path is not None for image in dataset.images]
        dataset = dataset.keep_images(present, "the image is missing or unreadable")
    if ratios:
        dataset = datasets.split_dataset(dataset, ratios, seed)
    return datasets.write_dataset(dataset, output, to, image_files=image_files, overwrite=overwrite)


def make_tiles(
    source: PathLike | Dataset,
    output: PathLike,
    to: str = "coco",
    *,
    size_px: int = 640,
    overlap: float = 0.2,
    gsd_m: float | None = None,
    min_visible: float = 0.3,
    keep_empty: float = 1.0,
    split: Ratios | None = None,
    seed: int = 0,
    image_files: str = "link",
    overwrite: bool = False,
    **options: Unpack[ReadOptions],
) -> Dataset:
    """Slice a dataset as `tile_dataset` does, and write it as `convert_dataset` does."""
    check_output(output, to, overwrite, image_files, [source])
    ratios = None if split is None else parse_ratios(split).tolist()
    dataset = read_source(source, options)
    present = [image.path is not None for image in dataset.images]
    if image_files != "none":
        if not any(present):
            raise InputError(
                f"The images of {dataset.name} are absent. Say where they are with --images, "
                "or tile the labels alone with --image-files none."
            )
        dataset = dataset.keep_images(present, "the image is missing or unreadable")
    tiles = datasets.tile_dataset(
        dataset,
        size_px,
        overlap,
        gsd_m=gsd_m,
        min_visible=min_visible,
        keep_empty=keep_empty,
        seed=seed,
    )
    if ratios:
        tiles = datasets.split_dataset(tiles, ratios, seed)
    return datasets.write_dataset(tiles, output, to, image_files=image_files, overwrite=overwrite)


def build_cdsi(
    sources: Sources,
    output: PathLike,
    to: str = "coco",
    *,
    setup: str = "car-other",
    split_lists: PathLike | None = None,
    without_vme: bool = False,
    seed: int = 0,
    image_files: str = "link",
    overwrite: bool = False,
) -> Dataset:
    """Build CDSI as `datasets.consolidate` does, and write it. Its `description` says whether it
    is the published benchmark."""
    check_output(output, to, overwrite, image_files, source_paths(sources))
    dataset = datasets.consolidate(
        sources, setup, split_lists=split_lists, seed=seed, without_vme=without_vme
    )
    return datasets.write_dataset(dataset, output, to, image_files=image_files, overwrite=overwrite)
