"""A study file, checked. docs/studies.md describes its keys."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

from skytally.datasets import cdsi
from skytally.errors import InputError
from skytally.files.inputs import check_file
from skytally.options import PathLike

FORMAT_VERSION = 1
STRATEGIES = "I", "II", "III"
SETUPS = tuple(cdsi.SETUPS)
OWN = "own"
_REQUIRED: Any = object()


@dataclass(frozen=True)
class Domain:
    """A dataset, or the part of one that `sources` names. `hold_out` names validation images."""

    name: str
    path: Path
    val: Path | None = None
    test: Path | None = None
    images: Path | None = None
    sources: tuple[str, ...] = ()
    hold_out: tuple[str, ...] = ()
    classes: str | Mapping[str, str] | None = None
    gsd_m: float | None = None
    zones: Path | None = None


@dataclass(frozen=True)
class Model:
    """`when` holds the settings that differ in a strategy or a setup."""

    name: str
    arch: str
    init: Path | None
    settings: Mapping[str, Any]
    when: Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class Strategies:
    source: Domain
    target: Domain
    pairs: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Matrix:
    """`members` gives the datasets of each training set: itself, or those of a union."""

    domains: Mapping[str, Domain]
    members: Mapping[str, tuple[str, ...]]
    setups: tuple[str, ...]
    tests: tuple[str, ...]
    baseline: str | None
    split_lists: Path | None


@dataclass(frozen=True)
class Study:
    """`conf` is None where each model's threshold is chosen on its validation images."""

    title: str
    seed: int
    conf: float | None
    merge: str
    models: tuple[Model, ...]
    strategies: Strategies | None
    matrix: Matrix | None


class _Table:
    """A TOML table that knows where it stands, and which of its keys were asked for."""

    def __init__(self, content: dict[str, Any], file: Path, place: str = "") -> None:
        self.rest, self._file, self._place = dict(content), file, place
        self._known: list[str] = []

    def error(self, text: str) -> InputError:
        return InputError(f"{self._file}{self._place and f' [{self._place}]'}: {text}")

    def take(self, key: str, kind: Any, default: Any = None) -> Any:
        self._known.append(key)
        if key not in self.rest:
            if default is _REQUIRED:
                raise self.error(f"`{key}` is missing.")
            return default
        if not isinstance(value := self.rest.pop(key), kind):
            raise self.error(f"`{key}` cannot be {value!r}. See docs/studies.md.")
        return value

    def names(self, key: str, among: Any = None, default: Any = ()) -> tuple[str, ...]:
        return self.checked(key, self.take(key, list, default), among)

    def checked(self, key: str, names: Any, among: Any = None) -> tuple[str, ...]:
        for name in names:
            if not isinstance(name, str) or (among is not None and name not in among):
                choices = ", ".join(among or ["names in quotes"])
                raise self.error(f"`{key}` cannot hold {name!r}. Choose from {choices}.")
        return tuple(names)

    def name(self, key: str, among: Any, default: Any = _REQUIRED) -> Any:
        name = self.take(key, str, default)
        return name if name is None else self.checked(key, [name], among)[0]

    def path(self, key: str, default: Any = None) -> Any:
        if (text := self.take(key, str, default)) is None:
            return None
        if not (path := self._file.parent / Path(text).expanduser()).exists():
            raise self.error(f"`{key}` is {path}, which does not exist. Point it at your copy.")
        return path

    def table(self, key: str) -> _Table:
        return _Table(self.take(key, dict, {}), self._file, f"{self._place}.{key}".lstrip("."))

    def tables(self, key: str) -> dict[str, _Table]:
        outer = self.table(key)
        return {outer.as_folder(name): outer.table(name) for name in list(outer.rest)}

    def as_folder(self, name: str) -> str:
        if not re.fullmatch(r"\w[\w.-]*", name):
            raise self.error(f"{name!r} names a folder, so use letters, digits, - and _ alone.")
        return name

    def close(self) -> None:
        if self.rest:
            raise self.error(f"`{min(self.rest)}` is unknown. Use {', '.join(self._known)}.")


def read_study(path: PathLike) -> Study:
    """Paths in the file are relative to it."""
    file = check_file(path, 1)
    try:
        top = _Table(tomllib.loads(file.read_text("utf-8-sig")), file)
    except ValueError as error:
        raise InputError(f"{file} is not TOML in UTF-8: {error}.") from error
    if (version := top.take("format_version", int, FORMAT_VERSION)) > FORMAT_VERSION:
        raise top.error(f"format version {version} is too new. Upgrade skytally.")
    conf = top.take("conf", float)
    if conf is not None and not 0 < conf < 1:
        raise top.error(f"`conf` cannot be {conf}. Give 0 to 1, or leave it out.")
    domains = {name: _domain(name, table) for name, table in top.tables("data").items()}
    models = {name: _model(name, table) for name, table in top.tables("models").items()}
    study = Study(
        top.take("title", str, file.stem),
        top.take("seed", int, 42),
        conf,
        top.name("merge", ("core", "nms", "sahi"), "core"),
        tuple(models.values()),
        _strategies(top.table("strategies"), domains, list(models)),
        _matrix(top.table("matrix"), domains),
    )
    top.close()
    if not models or not (study.strategies or study.matrix):
        raise top.error("a study needs [models.NAME], and [strategies] or [matrix].")
    return study


def _domain(name: str, table: _Table) -> Domain:
    domain = Domain(
        name,
        table.path("path", _REQUIRED),
        table.path("val"),
        table.path("test"),
        table.path("images"),
        table.names("sources"),
        table.names("hold_out"),
        table.take("classes", str | dict),
        table.take("gsd_m", float | int),
        table.path("zones"),
    )
    table.close()
    return domain


def _model(name: str, table: _Table) -> Model:
    arch, init = table.take("arch", str, name), table.path("init")
    when = {key: case.rest for key, case in table.tables("when").items()}
    table.checked("when", when, (*STRATEGIES, *SETUPS))
    backbone = {"backbone": str(path.resolve())} if (path := table.path("backbone")) else {}
    return Model(name, arch, init, table.rest | backbone, when)


def _strategies(table: _Table, domains: dict[str, Domain], models: list[str]) -> Strategies | None:
    if not table.rest:
        return None
    source, target = (domains[table.name(key, domains)] for key in ("source", "target"))
    pairs = []
    for pair in table.take("fuse", list, list(combinations(models, 2))):
        if not isinstance(pair, list | tuple) or len(pair) != 2:
            raise table.error('`fuse` must list pairs, as in [["yolov9", "yolo12"]].')
        first, second = table.checked("fuse", pair, models)
        pairs.append((first, second))
    table.close()
    if source is target:
        raise table.error("`source` and `target` must differ.")
    return Strategies(source, target, tuple(pairs))


def _matrix(table: _Table, domains: dict[str, Domain]) -> Matrix | None:
    if not table.rest:
        return None
    known = [name for name in domains if name in cdsi.RULES]
    if not (singles := table.names("datasets", known, known)):
        raise table.error(f"it needs [data.NAME] for some of {', '.join(cdsi.RULES)}.")
    unions = table.table("unions")
    members: dict[str, tuple[str, ...]] = {name: (name,) for name in singles}
    members |= {unions.as_folder(name): unions.names(name, known) for name in list(unions.rest)}
    matrix = Matrix(
        domains,
        members,
        table.names("setups", SETUPS, SETUPS),
        table.names("test", [OWN, *members], list(members)),
        table.name("baseline", singles, None),
        table.path("split_lists"),
    )
    table.close()
    return matrix
