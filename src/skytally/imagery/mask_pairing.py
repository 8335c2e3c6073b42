"""Which of a user's masks are for which scenes. Cloud is on one date only."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import combinations
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from skytally.errors import ImageryError, InputError
from skytally.files.inputs import SCENE_SUFFIXES, VECTOR_SUFFIXES
from skytally.imagery import masks as clouds
from skytally.imagery.dates import date_in_folders, date_in_name, dates_agree, parse_date
from skytally.imagery.masks import CloudMask, Masks, MaskSource
from skytally.imagery.metadata import file_path
from skytally.imagery.source import SceneSource

_ENDINGS = (*SCENE_SUFFIXES, *VECTOR_SUFFIXES)
_WEATHER = re.compile(r"cloud|snow|shadow|haze|smoke|fog|udm")
_DIGITS = re.compile(r"\d+")


class _Piece(NamedTuple):
    """A mask that is read when needed, and the positions of its scenes; None for all."""

    read: Callable[[], CloudMask]
    scenes: list[int] | None


def listed_masks(given: MaskSource | Sequence[MaskSource]) -> list[MaskSource]:
    """One mask or a list, with each folder or glob replaced by its files."""
    masks: list[MaskSource] = []
    for each in given if isinstance(given, list | tuple) else [] if given is None else [given]:
        text = os.fspath(each) if isinstance(each, str | os.PathLike) else ""
        if text and Path(text).is_dir():
            text = str(Path(glob.escape(text), "**", "*"))
        if "://" in text or not re.search(r"[*?[]", text) or Path(text).exists():
            masks.append(each)
            continue
        found = glob.glob(text, recursive=True)  # noqa: PTH207
        if not (files := sorted(file for file in found if file.lower().endswith(_ENDINGS))):
            raise InputError(f"--mask {each} holds no raster or vector file.")
        masks += files
    return masks


class PairedMasks:
    """A mask is for the scene in its name, else for the date in its name, else for all. Features
    with a `scene` or `date` field go by that.

    Args:
        date_of: A scene's date. It is asked only if a mask has one.
    """

    def __init__(
        self,
        masks: Sequence[MaskSource],
        scenes: Sequence[SceneSource],
        date_of: Callable[[SceneSource], str | None],
    ) -> None:
        self._general: list[CloudMask] = []
        self._own: dict[str, list[Callable[[], CloudMask]]] = {}
        if not masks:
            return
        self._scenes, self._date_of = scenes, date_of
        self._stems = [_words(file_path(scene.href).stem) for scene in scenes]
        self._names = [_words(scene.name) for scene in scenes]
        self._folders = [file_path(scene.href).parent.name for scene in scenes]
        self._with_stem: dict[str, list[int]] = {}
        for position, stem in enumerate(self._stems):
            self._with_stem.setdefault(stem, []).append(position)
        shapes = {_DIGITS.sub("#", stem) for stem in self._with_stem}
        self._shapes = {shape for shape in shapes if "#" in shape and re.search("[a-z]", shape)}
        paths = [file_path(os.fspath(m)) for m in masks if isinstance(m, str | os.PathLike)]
        around = {
            _words(path.stem).partition(self._stems[n].strip())[::2]
            for path in paths
            for n in self._named(path)[:1]
        }
        self._affixes = {pair for pair in around if _WEATHER.search("".join(pair))}
        self._on_date = cache(self._dated)
        self._dates = cache(lambda: list(map(self._date, scenes)))
        pieces = [piece for mask in masks for piece in self._pieces(mask, len(masks) == 1)]
        if pieces and all(piece.scenes == [] for piece in pieces):
            raise InputError(
                "The masks are for other scenes or dates than these, by their names or their "
                "`scene` or `date` field. Rename that, or leave out --mask."
            )
        self._general = [piece.read() for piece in pieces if piece.scenes is None]
        for read, positions in pieces:
            for position in positions or ():
                self._own.setdefault(scenes[position].name, []).append(read)

    def of(self, *scenes: SceneSource) -> CloudMask | None:
        """The mask of a scene, or of the tiles of a mosaic."""
        own = dict.fromkeys(read for scene in scenes for read in self._own.get(scene.name, ()))
        parts = (*self._general, *(read() for read in own))
        return Masks(parts) if len(parts) > 1 else next(iter(parts), None)

    def _pieces(self, mask: MaskSource, alone: bool) -> Iterator[_Piece]:
        if clouds.is_raster(mask):
            yield _Piece(partial(clouds.read_mask, mask), self._by_file(mask, alone))
            return
        from skytally.files.tables import as_text, column_key

        frame, name = clouds.read_outlines(mask)
        fields = {column_key(key): key for key in getattr(frame, "columns", ())}
        by_file = self._by_file(mask, alone)
        keys = [key for key in ("scene", "date") if key in fields]
        groups = frame.groupby([as_text(frame[fields[k]]) for k in keys]) if keys else [((), frame)]
        for values, rows in groups:
            read = cache(partial(clouds.vector_mask, rows, name))
            said = [set(self._by_field(k, v, name)) for k, v in zip(keys, values, strict=True) if v]
            yield _Piece(read, sorted(set.intersection(*said)) if said else by_file)

    def _by_field(self, key: str, value: str, name: str) -> list[int]:
        if key == "scene":
            bare = str(file_path(value).with_suffix(""))
            spelled = {_words(value), _words(bare)}
            own = [n for n, known in enumerate(self._names) if known in spelled]
            spelled.add(_words(file_path(value).stem))
            in_folder = "/" in value
            return own or [
                n
                for n, stem in enumerate(self._stems)
                if stem in spelled and not (in_folder and "/" in self._scenes[n].name)
            ]
        if (date := parse_date(value.removesuffix(" 00:00:00"))) is None:
            raise InputError(f"The mask {name} has the date {value!r}. Write it as 2020-06-01.")
        return self._on_date(date)

    def _by_file(self, mask: Any, alone: bool) -> list[int] | None:
        if not isinstance(mask, str | os.PathLike) or (alone and len(self._scenes) == 1):
            return None
        path = file_path(os.fspath(mask))
        words, named = _words(path.stem), self._named(path)
        if not named and not alone and self._is_for_another(words):
            return []
        if not (date := date_in_name(path.stem) or date_in_folders(path.parent.parts[-3:])):
            return named or None
        if dated := [n for n in self._on_date(date) if not named or n in named]:
            return dated
        if len(named) == 1 and date_in_name(self._stems[named[0]]) == date:
            return named  # its own name has the date that its metadata corrects
        # Weather is of one day. In `roofs_2024`, the year may be when it was drawn.
        return [] if _WEATHER.search(words) or not (alone or named) else named or None

    def _named(self, path: PurePath) -> list[int]:
        """The longest name is meant; of namesakes, the one in a folder that is called the same."""
        words = _words(path.stem).split()
        runs = (words[a:b] for a, b in combinations(range(len(words) + 1), 2))
        fits = {
            n: (len(self._stems[n]), self._folders[n] == path.parent.name)
            for run in runs
            for n in self._with_stem.get(_words(" ".join(run)), ())
        }
        best = max(fits.values(), default=None)
        return sorted(n for n, fit in fits.items() if fit == best)

    def _is_for_another(self, words: str) -> bool:
        """Whether it is named like the masks of scenes, for one that is not here."""
        if any(shape in _DIGITS.sub("#", words) for shape in self._shapes):
            return True
        return any(
            words.startswith(start)
            and words.endswith(end)
            and ((middle := words[len(start) : -len(end)].strip()) and not parse_date(middle))
            for start, end in self._affixes
        )

    def _dated(self, date: str) -> list[int]:
        """A scene with no date may be of any."""
        return [n for n, own in enumerate(self._dates()) if own is None or dates_agree(own, date)]

    def _date(self, scene: SceneSource) -> str | None:
        try:
            return self._date_of(scene)
        except ImageryError:  # it fails alone, at its turn
            return None


def _words(name: str) -> str:
    """With a space on each side of every word, so that `lot_1` is not found in `lot_10`."""
    return " {} ".format(" ".join(re.findall(r"[^\W_]+", name.lower())))
