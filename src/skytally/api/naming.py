"""Names that tell several models apart."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any


def named(sources: Any, fallback: str) -> dict[str, Any]:
    """One source, a list or a mapping, by name.

    `NAME=PATH` names a file. Otherwise it goes by its stem, with the nearest folder that differs
    where stems repeat, as `best.pt` does.
    """
    if isinstance(sources, Mapping):
        return {str(name): source for name, source in sources.items()}
    listed = list(sources) if isinstance(sources, list | tuple) else [sources]
    trails = []
    for index, source in enumerate(listed):
        if isinstance(source, str) and "=" in source and not Path(source).exists():
            name, listed[index] = source.split("=", 1)
            trails.append([name])
        elif isinstance(source, str | os.PathLike):
            path = Path(os.fspath(source).split(",")[0]).absolute()
            trails.append([path.stem, *reversed(path.parent.parts)])
        else:
            trails.append([getattr(getattr(source, "spec", None), "name", fallback)])
    result: dict[str, Any] = {}
    for trail, source in zip(trails, listed, strict=True):
        name = base = _distinct(trail, [other for other in trails if other[0] == trail[0]])
        number = 1
        while name in result:
            number += 1
            name = f"{base} ({number})"
        result[name] = source
    return result


def _distinct(trail: Sequence[str], namesakes: Sequence[Sequence[str]]) -> str:
    for level, folder in enumerate(trail[1:], 1):
        if any(other[level : level + 1] not in ([folder], []) for other in namesakes):
            return f"{folder}/{trail[0]}"
    return trail[0]
