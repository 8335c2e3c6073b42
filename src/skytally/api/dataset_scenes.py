"""A dataset's images as scenes to run models on."""

import os
import warnings
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from skytally.datasets import Dataset, ImageInfo
from skytally.errors import DataWarning, InputError
from skytally.files.image_names import match_image_names, stem_of
from skytally.imagery.source import SceneSource


def as_scene(image: ImageInfo, name: str) -> SceneSource:
    return SceneSource(str(image.path), name, bands=image.bands, plain_gsd_m=image.gsd_m)


def scenes_to_test(
    found: list[SceneSource] | None, dataset: Dataset, split: str | None
) -> list[SceneSource]:
    """The images of `split`; by default of the test split, else of `val`, else all. If scenes
    were `found`, just those of them, with the pixel size that the dataset states."""
    images = list((dataset if split is None else dataset.asked_split(split)).images)
    stems = Counter(stem_of(image.name) for image in dataset.images)

    def name(image: ImageInfo, short: str) -> str:
        return short if stems[stem_of(image.name)] == 1 else image.name

    if found is None:
        images = _held_out(images)
        if absent := [image.name for image in images if image.path is None]:
            raise InputError(f"{dataset.name} lacks the image {absent[0]}. Name the scenes.")
        return [as_scene(image, name(image, Path(image.name).stem)) for image in images]
    on_disk = {image.path.resolve(): image for image in images if image.path}
    itself = [on_disk.get(Path(each.href).resolve()) for each in found]
    strangers = [each.name for each, image in zip(found, itself, strict=True) if image is None]
    by_name = iter(match_image_names(strangers, [image.name for image in images], "the scenes"))
    known = [image or (None if (n := next(by_name)) is None else images[n]) for image in itself]
    pairs = [(image, each) for image, each in zip(known, found, strict=True) if image]
    if not pairs:
        return found  # scoring will say which scene the dataset does not list
    tested = {image.name for image in _held_out([image for image, _ in pairs])}
    kept = [
        replace(each, name=name(i, each.name), plain_gsd_m=i.gsd_m)
        for i, each in pairs
        if i.name in tested
    ]
    if len(kept) < len(found):
        where = {image.split for image, _ in pairs if image.name in tested}.pop() or "labelled"
        message = f"Of {len(found):,} scenes, the {len(kept):,} {where} images are scored."
        warnings.warn(message, DataWarning, stacklevel=3)
    return kept


def split_of(scenes: list[SceneSource], dataset: Dataset) -> str:
    """The split that all the scenes are in, or nothing."""
    known = [image.name for image in dataset.images]
    positions = match_image_names([scene.name for scene in scenes], known, "the scenes")
    splits = {dataset.images[n].split for n in positions if n is not None}
    return splits.pop() if len(splits) == 1 else ""


def sole(scenes: Any) -> Any:
    """The item of a list of one, which is how the command line gives a single scene."""
    return scenes[0] if isinstance(scenes, list | tuple) and len(scenes) == 1 else scenes


def is_same_place(scenes: Any, truth: Any) -> bool:
    """Whether `scenes` just names the dataset again."""
    given = sole(scenes)
    both_paths = all(isinstance(each, str | os.PathLike) for each in (given, truth))
    return given is truth or (both_paths and Path(given).resolve() == Path(truth).resolve())


def _held_out(images: list[ImageInfo]) -> list[ImageInfo]:
    for split in ("test", "val"):
        if chosen := [image for image in images if image.split == split]:
            return chosen
    return images
