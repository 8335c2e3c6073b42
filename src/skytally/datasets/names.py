"""The ways in which different files name one image."""

from typing import NamedTuple

from skytally.files.suffixes import IMAGE_SUFFIXES

_ENDINGS = (*IMAGE_SUFFIXES, ".txt")


class Spellings(NamedTuple):
    """In lower case, the fullest first."""

    path: str
    name: str
    stem: str


def spellings(name: object) -> Spellings:
    path = str(name).lower().replace("\\", "/").removeprefix("./")
    last = path.rpartition("/")[2]
    return Spellings(path, last, last.rpartition(".")[0] if last.endswith(_ENDINGS) else last)
