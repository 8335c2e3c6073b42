"""The ways in which different files name one image."""

from pathlib import PurePosixPath
from typing import NamedTuple

from skytally.files.suffixes import IMAGE_SUFFIXES


class Spellings(NamedTuple):
    """In lower case, the fullest first."""

    path: str
    name: str
    stem: str


def spellings(name: object) -> Spellings:
    path = PurePosixPath(str(name).lower().replace("\\", "/"))
    stem = path.stem if path.suffix in (*IMAGE_SUFFIXES, ".txt") else path.name
    return Spellings(str(path), path.name, stem)
