"""Which of a model's classes are counted."""

from __future__ import annotations

import re
from collections.abc import Sequence

from skytally.errors import InputError

_VEHICLE_WORDS = re.compile(
    r"\b(auto|automobile|bus|camper|campervan|car|coach|hatchback|lorry|lorries|minibus|minivan"
    r"|pick ?up|sedan|suv|taxi|tractor|trailer|truck|van|vehicle)(e?s)?\b|^(large|small)$"
)
_OTHER_WORDS = re.compile(
    r"\b(aircraft|airplane|airport|bicycle|bike|boat|bridge|building|court|empty|engineering|field"
    r"|harbor|helicopter|house|locomotive|lot|motorbike|motorcycle|park|parking|pedestrian|people"
    r"|person|plane|pool|rail|railway|road(?! vehicle)|ship|space|storage ?tank|train|tree|vessel"
    r"|background)s?\b"
)
_SETTING = re.compile(r"^(parking lot|parking|park|lot|road|field) (?=.)| (in|on|at) .*")
"""Where a thing stands, as in `parking car` and `car on road`."""
# In xView and its like these are railway stock, whatever they sound like.
_WAGONS = frozenset({"passenger car", "cargo car", "cargo container car", "flat car", "tank car"})


def counted_classes(
    names: Sequence[str], wanted: str | Sequence[str] | None, model: str
) -> tuple[str, ...]:
    """The classes to count: those `wanted`, by name or number, or else the road vehicles."""
    if isinstance(wanted, str):
        wanted = wanted.split(",")
    if not wanted:
        return _pick_road_vehicles(names, model)
    known = {str(index): name for index, name in enumerate(names)}
    known |= {_normalise(name): name for name in names}
    if (asked := [_normalise(name) for name in wanted]) == ["all"]:
        return tuple(dict.fromkeys(names))
    for name, key in zip(wanted, asked, strict=True):
        if key not in known:
            raise InputError(f"{model} has no class {name!r}. It has {_list_names(names)}.")
    chosen = {known[key] for key in asked}
    return tuple(name for name in dict.fromkeys(names) if name in chosen)


def vehicles_among(names: Sequence[str]) -> tuple[str, ...] | None:
    """The classes left without those that are plainly no vehicles. None means keep them all."""
    kept = tuple(name for name in names if not _is_other(_normalise(name)))
    return kept if 0 < len(kept) < len(names) and _VEHICLE_WORDS.search(_normalise(kept)) else None


def _pick_road_vehicles(names: Sequence[str], model: str) -> tuple[str, ...]:
    plain = {name: _normalise(name) for name in names}
    has_rail = "locomotive" in plain.values()
    vehicles, others = [], []
    for name, text in plain.items():
        if _is_other(text) or (has_rail and text in _WAGONS):
            others.append(name)
        elif _VEHICLE_WORDS.search(text):
            vehicles.append(name)
    if len(plain) == 1 and not others:
        return tuple(plain)
    # In a general model the unknown names are more scenery. Elsewhere they may be vehicles.
    if vehicles and (others or len(vehicles) == len(plain)):
        return tuple(vehicles)
    raise InputError(
        f"Cannot tell which classes of {model} are vehicles: {_list_names(names)}. "
        "Name them with --classes, or pass --classes all."
    )


def _is_other(text: str) -> bool:
    thing = _SETTING.sub("", text)
    return bool(_OTHER_WORDS.search(thing if _VEHICLE_WORDS.search(thing) else text))


def _normalise(name: object) -> str:
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name)).lower()))


def _list_names(names: Sequence[str]) -> str:
    return ", ".join(names[:20]) + (f" and {len(names) - 20} more" if len(names) > 20 else "")
