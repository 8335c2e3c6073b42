"""Matching the names that different files give to one image."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from skytally.errors import InputError
from skytally.files.inputs import IMAGE_SUFFIXES

_ENDINGS = (*IMAGE_SUFFIXES, ".txt")


def name_parts(name: object) -> tuple[tuple[str, ...], str]:
    """In lower case: the folders and stem, and the extension."""
    *folders, last = str(name).lower().replace("\\", "/").removeprefix("./").split("/")
    stem = last.rpartition(".")[0] if last.endswith(_ENDINGS) else last
    return (*folders, stem), last[len(stem) :]


def stem_of(name: object) -> str:
    return name_parts(name)[0][-1]


def match_image_names(
    names: Sequence[object], images: Sequence[object], source: object
) -> list[int | None]:
    """Which of `images` each of the names in `source` stands for, if any.

    Folders and extensions count only among namesakes, such as `2016/lot` and `2018/lot`.
    Formats without folders write those as `2016_lot`, which matches too.
    """
    known, given = list(map(name_parts, images)), list(map(name_parts, names))
    whole, ending_in, alike = defaultdict(list), defaultdict(list), defaultdict(set)
    for position, (parts, _) in enumerate(known):
        whole[parts].append(position)
        for start in range(len(parts)):
            ending_in[parts[start:]].append(position)
    for parts, ending in given:
        alike[parts[-1]].add((parts, ending))
    flat = {"_".join(parts): positions for parts, positions in whole.items()}
    result: list[int | None] = []
    claims: dict[int, int] = {}
    for own, (parts, ending) in enumerate(given):
        tails = (whole[tail] for n in range(1, len(parts)) if (tail := parts[n:]) in whole)
        fits = whole.get(parts) or ending_in.get(parts) or next(tails, [])
        if not fits and len(alike[parts[-1]]) == 1 == len(ending_in[parts[-1:]]):
            fits = ending_in[parts[-1:]]
        fits = fits or flat.get("_".join(parts), [])
        if len(fits) > 1:
            fits = [n for n in fits if known[n][1] == ending] or fits
        if len(fits) > 1:
            raise InputError(
                f"{names[own]} in {source} could be {images[fits[0]]} or {images[fits[1]]}. "
                "Name each with its folder and extension."
            )
        if fits and given[rival := claims.setdefault(fits[0], own)][0] != parts:
            raise InputError(
                f"{images[fits[0]]} could be {names[rival]} or {names[own]} in {source}. "
                "Give both, or a file that is about just one."
            )
        result.append(fits[0] if fits else None)
    return result


def choose_namesake(namesakes: Sequence[Path], near: Path) -> Path | None:
    """Of the images with a label file's stem, the one that has most folders in common with it."""
    if len(namesakes) < 2:
        return namesakes[0] if namesakes else None
    folders = set(near.parent.parts)
    return max(namesakes, key=lambda path: (len(folders & set(path.parts)), -len(path.parts)))
