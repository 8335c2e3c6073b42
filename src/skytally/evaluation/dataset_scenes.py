"""A dataset's images as scenes to run models on."""

import glob
import os
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from skytally.datasets import Dataset, ImageInfo
from skytally.datasets.read import open_source, recognise_format
from skytally.errors import DataWarning, InputError
from skytally.evaluation.ground_truth import Truth
from skytally.files.image_names import match_image_names, stem_of
from skytally.imagery.opening import SceneSource
from skytally.imagery.sources import Scenes, find_scenes, list_scenes
from skytally.options import ImageryOptions, as_list


def as_scene(image: ImageInfo, name: str) -> SceneSource:
    return SceneSource(str(image.path), name, bands=image.bands, plain_gsd_m=image.gsd_m)


def find_dataset(scenes: Scenes) -> Truth:
    """The one thing that was given as scenes, if it is a dataset; otherwise None."""
    given = _only(scenes)
    if isinstance(given, str | os.PathLike) and "://" not in str(given):
        if not (glob.has_magic(str(given)) or Path(given).exists()):
            raise InputError(f"{given} does not exist.")
        with suppress(InputError):
            return given if recognise_format(open_source(given)) != "gis" else None
    return given if isinstance(given, Dataset) else None


def list_dataset_scenes(
    scenes: Scenes, truth: Truth, dataset: Dataset, split: str | None, options: ImageryOptions
) -> tuple[list[SceneSource], str]:
    """The images of `split`, by default of `test`, else of `val`, else all; and their split.

    If `scenes` name anything but `truth`, which `dataset` was read from, only they are taken.
    """
    if options.mosaic:
        raise InputError("A dataset's images are scored one by one. Leave out --mosaic.")
    images = list((dataset if split is None else dataset.require_split(split)).images)
    stems = Counter(stem_of(image.name) for image in dataset.images)
    if scenes is None or _is_same_path(_only(scenes), truth):
        pairs = [(image, as_scene(image, image.stem)) for image in _pick_held_out(images)]
        if absent := [image.name for image, _ in pairs if image.path is None]:
            raise InputError(f"{dataset.name} lacks the image {absent[0]}. Name the scenes.")
    else:
        pairs = _pair_with_images(find_scenes(scenes, asset=options.asset), images, dataset.name)
    sources = [
        replace(s, name=s.name if stems[stem_of(i.name)] == 1 else i.name, plain_gsd_m=i.gsd_m)
        for i, s in pairs
    ]
    return list_scenes(sources, replace(options, mosaic=False)), _common_split(i for i, _ in pairs)


def _pair_with_images(
    scenes: Sequence[SceneSource], images: Sequence[ImageInfo], dataset: str
) -> list[tuple[ImageInfo, SceneSource]]:
    """The scenes that are held-out images, known by their files or else by their names."""
    on_disk = {image.path.resolve(): image for image in images if image.path}
    itself = [on_disk.get(Path(each.href).resolve()) for each in scenes]
    strangers = [each.name for each, image in zip(scenes, itself, strict=True) if image is None]
    by_name = iter(match_image_names(strangers, [image.name for image in images], "the scenes"))
    known = [image or (None if (n := next(by_name)) is None else images[n]) for image in itself]
    if not (tested := {image.name for image in _pick_held_out(list(filter(None, known)))}):
        raise InputError(f"{dataset} does not list the scene {scenes[0].name}. Check --split.")
    pairs = [(i, s) for i, s in zip(known, scenes, strict=True) if i and i.name in tested]
    if len(pairs) < len(scenes):
        split = _common_split(image for image, _ in pairs) or "labelled"
        message = f"Of {len(scenes):,} scenes, the {len(pairs):,} {split} images are scored."
        warnings.warn(message, DataWarning, stacklevel=4)
    return pairs


def _pick_held_out(images: list[ImageInfo]) -> list[ImageInfo]:
    splits = ([image for image in images if image.split == name] for name in ("test", "val"))
    return next(filter(None, splits), images)


def _common_split(images: Iterable[ImageInfo]) -> str:
    splits = {image.split for image in images}
    return splits.pop() if len(splits) == 1 else ""


def _only(scenes: Scenes) -> Scenes:
    """The item of a list of one, which is how the command line gives a single scene."""
    return listed[0] if len(listed := as_list(scenes)) == 1 else scenes


def _is_same_path(first: object, second: object) -> bool:
    if isinstance(first, str | os.PathLike) and isinstance(second, str | os.PathLike):
        return Path(first).resolve() == Path(second).resolve()
    return first is second
