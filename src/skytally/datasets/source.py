"""The files of a dataset on disk, and what the user says about them."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath, PureWindowsPath

from skytally.datasets.dataset import Drop
from skytally.datasets.text import read_start
from skytally.errors import InputError
from skytally.files.inputs import IMAGE_SUFFIXES, VECTOR_SUFFIXES

VERSION_KEY = "skytally_format_version"
"""Near the start of every JSON file that skytally writes for a dataset."""
MAX_FILES = 5_000_000

_SPLIT_WORDS = {
    **dict.fromkeys(["train", "training", "trainval"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_LABEL_FOLDER = re.compile(r"(?i)labels?(txt.*|xmls?)?|annotations?(\d+|_\w+)?")


def split_named(text: str) -> str:
    """The split that the last such word in a path or file name stands for, or the empty string."""
    words = re.findall(r"[a-z]+", text.lower())
    return next((_SPLIT_WORDS[word] for word in reversed(words) if word in _SPLIT_WORDS), "")


def leaves_dataset(name: str) -> bool:
    parts = name.replace("\\", "/").split("/")
    return ".." in parts or (not parts[0] and len(parts) > 1) or name[1:2] == ":" or "\0" in name


@dataclass(frozen=True)
class Source:
    """A dataset's file or folder. The other attributes are `read_dataset`'s arguments."""

    path: Path
    images: Path | None = None
    labels: Path | None = None
    area: Path | str | None = None
    image_size: tuple[int, int] | None = None
    gsd_m: float | None = None
    bands: tuple[int, ...] | None = None

    @cached_property
    def folder(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent

    @cached_property
    def root(self) -> Path:
        """The dataset's top folder, which is further up where `path` names just its labels."""
        folder = self.folder.absolute()
        for candidate in (folder, folder.parent):
            if _LABEL_FOLDER.fullmatch(candidate.name):
                return candidate.parent
        return folder

    @property
    def name(self) -> str:
        return self.path.stem if self.path.is_file() else self.root.resolve().name

    @cached_property
    def _listing(self) -> Listing:
        return Listing.of(self.folder.absolute()).without_exports(self.folder.absolute())

    def files(self, *suffixes: str) -> list[Path]:
        """The files with these endings: `path` itself, or those anywhere under it."""
        if self.path.is_file():
            return [self.path.absolute()] if self.path.suffix.lower() in suffixes else []
        return self._listing.ending(*suffixes)

    @cached_property
    def _image_listing(self) -> Listing:
        folder = (self.images or self.root).absolute()
        if folder.is_file():
            return Listing((folder,), ())
        return self._listing if folder == self.folder.absolute() else Listing.of(folder)

    @cached_property
    def image_files(self) -> list[Path]:
        return self._image_listing.ending(*IMAGE_SUFFIXES)

    @cached_property
    def _images_by_stem(self) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for path in self.image_files:
            found[path.stem.lower()].append(path)
        return found

    def image_for(self, stem: str, near: Path) -> Path | None:
        """The image of this stem. Names can repeat, so it takes the one that is in the split of
        the label file `near` and has most folders in common with it."""
        split = self.split_of(near)
        found = self._images_by_stem.get(stem.lower(), [])
        found = [path for path in found if not split or self.split_of(path) in ("", split)]
        if len(found) < 2:
            return found[0] if found else None
        folders = set(near.parent.parts)
        return max(found, key=lambda path: (len(folders & set(path.parts)), -len(path.parts)))

    def relative(self, path: Path) -> PurePosixPath:
        """`path` from the dataset's top folder, or from the images' folder."""
        for top in (self.root, (self.images or self.root).absolute()):
            if path.parts[: len(top.parts)] == top.parts and path != top:
                return PurePosixPath(*path.parts[len(top.parts) :])
        return PurePosixPath(path.name)

    def split_of(self, path: Path) -> str:
        """The split that a file's folders name."""
        return _split_of_folder(self, path.parent)

    def checked_name(self, name: str, named_in: Path) -> str:
        """An image name from a label file. One that leads out of the dataset is never followed."""
        if not leaves_dataset(name):
            return name.replace("\\", "/").removeprefix("./")
        if self.images is not None and not leaves_dataset(last := PureWindowsPath(name).name):
            return last
        raise InputError(
            f"{named_in} names {name!r}, a path that leaves the dataset. "
            "Pass --images FOLDER to look images up there by file name alone."
        )

    @property
    def stubs(self) -> Drop:
        """The `._` files that macOS adds to archives, in the folders that were looked through."""
        listings = [vars(self).get(name) for name in ("_listing", "_image_listing")]
        found = sorted({path for listing in listings if listing for path in listing.stubs})
        first = str(self.relative(found[0])) if found else ""
        return Drop("files", "a macOS ._ stub", len(found), first)


@lru_cache(maxsize=1024)
def _split_of_folder(source: Source, folder: Path) -> str:
    return split_named(str(source.relative(folder / "file").parent))


@dataclass(frozen=True)
class Listing:
    """Every file under a folder, in a fixed order, with hidden ones left out."""

    files: tuple[Path, ...]
    stubs: tuple[Path, ...]

    @classmethod
    def of(cls, top: Path) -> Listing:
        files: list[Path] = []
        stubs: list[Path] = []
        seen = set()
        for folder, inner, names in os.walk(top, followlinks=True):
            parent = Path(folder)
            if (real := parent.resolve()) in seen:
                inner.clear()
                continue
            seen.add(real)
            inner[:] = sorted(name for name in inner if not name.startswith("."))
            stubs += [parent / name for name in names if name.startswith("._")]
            if "__MACOSX" not in parent.parts[len(top.parts) :]:
                files += [parent / name for name in sorted(names) if not name.startswith(".")]
            if len(files) > MAX_FILES:
                raise InputError(f"{top} holds over {MAX_FILES:,} files. Name a folder inside it.")
        return cls(tuple(files), tuple(stubs))

    def without_exports(self, top: Path) -> Listing:
        """Less the datasets that skytally has written into folders of `top`, as copies of it."""
        exports = {
            path.parent
            for path in self.ending(".json")
            if path.parent != top and VERSION_KEY in read_start(path, 1024)
        }
        if not exports:
            return self
        rest = Listing(tuple(p for p in self.files if exports.isdisjoint(p.parents)), self.stubs)
        return rest if rest.ending(".txt", ".xml", ".json", *VECTOR_SUFFIXES) else self

    def ending(self, *suffixes: str) -> list[Path]:
        return [path for path in self.files if path.name.lower().endswith(suffixes)]
