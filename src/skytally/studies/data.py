"""The images that a study trains, validates and tests on."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path

from skytally.datasets import Dataset, read_dataset, split_dataset
from skytally.datasets.cdsi import consolidate
from skytally.datasets.classes import map_classes
from skytally.errors import InputError
from skytally.studies.file import Domain, Matrix


@dataclass(frozen=True)
class Material:
    """One training set with its validation and test images. Each is read when first needed.

    Attributes:
        setup: A CDSI setup, in which `domains` are consolidated; None takes one as it is.
    """

    name: str
    domains: tuple[Domain, ...]
    seed: int
    setup: str | None = None
    split_lists: Path | None = None

    @classmethod
    def of(cls, matrix: Matrix, name: str, setup: str, seed: int) -> Material:
        domains = tuple(matrix.domains[member] for member in matrix.members[name])
        return cls(f"{name}-{setup}", domains, seed, setup, matrix.split_lists)

    @property
    def zones(self) -> Path | None:
        return self.domains[0].zones if len(self.domains) == 1 else None

    @property
    def train(self) -> Dataset:
        return self._part("train")

    @property
    def val(self) -> Dataset:
        return self._part("val")

    @cached_property
    def test(self) -> Dataset:
        domain = self.domains[0]
        if self.setup or not domain.test:
            return self._part("test")
        test = _read(domain, domain.test)
        seen = {image.path.resolve() for image in self._dealt.images if image.path}
        if shared := [i.name for i in test.images if i.path and i.path.resolve() in seen]:
            raise InputError(f"{shared[0]} is both trained and tested on in {self.name}.")
        return test

    def _part(self, split: str) -> Dataset:
        if not len((part := self._dealt.split(split)).labels):
            raise InputError(
                f"The {split} split of {self.name} has no labels. Name its images in the study."
            )
        return replace(part, name=f"{self.name} {split}")

    @cached_property
    def _dealt(self) -> Dataset:
        if self.setup is None:
            return _with_splits(self.domains[0], self.seed)
        paths = {domain.name: domain.path for domain in self.domains}
        whole = consolidate(paths, self.setup, split_lists=self.split_lists, seed=self.seed)
        gsd_m = {domain.name: domain.gsd_m for domain in self.domains}
        images = (replace(i, gsd_m=i.gsd_m or gsd_m[i.source]) for i in whole.images)
        return replace(whole, images=tuple(images))


def digest(dataset: Dataset) -> str:
    """Changes with the labels and the list of images, but not with where the files lie."""
    images = [(image.name, image.width, image.height, image.gsd_m) for image in dataset.images]
    labels = dataset.labels
    content = (labels.corners.round(2) + 0.0).tobytes() + labels.class_id.tobytes()
    return hashlib.sha256(repr((images, labels.classes)).encode() + content).hexdigest()[:16]


def _read(domain: Domain, path: Path) -> Dataset:
    images = domain.images if path == domain.path else None
    dataset = read_dataset(path, images=images, gsd_m=domain.gsd_m)
    if domain.sources:
        present = sorted({image.source for image in dataset.images})
        if not set(domain.sources) & set(present):
            raise InputError(f"{path} has none of the sources of {domain.name}. It has {present}.")
        dataset = dataset.keep_images([image.source in domain.sources for image in dataset.images])
    if domain.classes:
        dataset = map_classes(dataset, domain.classes)
    return dataset


def _with_splits(domain: Domain, seed: int) -> Dataset:
    """The dataset's own splits stand. One that it lacks is set aside from the training images."""
    whole = _read(domain, domain.path)
    for pattern in domain.hold_out:
        if not any(fnmatch(image.name, pattern) for image in whole.images):
            raise InputError(f"No image of {domain.name} matches the hold_out name {pattern!r}.")
    held = [any(fnmatch(image.name, p) for p in domain.hold_out) for image in whole.images]
    parts = {
        "train": whole.keep_images(
            [i.split in {"train", ""} and not h for i, h in zip(whole.images, held, strict=True)]
        ),
        "val": whole.keep_images(held) if any(held) else whole.split("val"),
    }
    if domain.val:
        val = _read(domain, domain.val)
        parts["val"] = val.renamed([f"val/{image.name}" for image in val.images])
    if not domain.test:
        parts["test"] = whole.split("test")
    if lacking := [
        split for split in ("val", "test") if split in parts and not parts[split].images
    ]:
        shares = [15 * (split in lacking) for split in ("val", "test")]
        dealt = split_dataset(parts["train"], (100 - sum(shares), *shares), seed)
        parts |= {split: dealt.split(split) for split in ("train", *lacking)}
    named = (
        replace(part, images=tuple(replace(image, split=split) for image in part.images))
        for split, part in parts.items()
    )
    return Dataset.concat(list(named), domain.name)
