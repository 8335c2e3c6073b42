"""Label files as people save them."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from skytally.errors import InputError
from skytally.files.limits import check_size
from skytally.machine import collector_paused

T = TypeVar("T")
MAX_LABEL_FILE_MB = 2000
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_LIST_TITLE = re.compile(r"(?i)(class|label|name|categor|object)\w*( \w+)?:?|.*:")


def read_bytes(path: Path) -> bytes:
    check_size(path, MAX_LABEL_FILE_MB)
    return path.read_bytes()


def read_text(path: Path) -> str:
    return _decoded(read_bytes(path))


def read_start(path: Path, size: int = 8192) -> str:
    """Enough of a file to tell its format."""
    with path.open("rb") as file:
        return _decoded(file.read(size))


def _decoded(content: bytes) -> str:
    return content.decode(json.detect_encoding(content), errors="replace")


@collector_paused()
def load_json(path: Path, kind: type[T] | Any = Any) -> T | Any:
    """Straight into `kind`, as msgspec takes it. Raises ValueError where it does not fit that."""
    content = read_bytes(path)
    try:
        try:
            return msgspec.json.decode(content, type=kind, strict=False)
        except (msgspec.DecodeError, UnicodeError):  # it takes no NaN, and only plain UTF-8
            return msgspec.convert(json.loads(_decoded(content)), kind, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error


def records(text: str) -> Iterator[tuple[int, list[str]]]:
    """The number and fields of each line that holds any, comments aside."""
    split = _fields if "," in text or ";" in text else str.split
    for number, line in enumerate(text.splitlines(), 1):
        if (fields := split(line)) and not fields[0].startswith("#"):
            yield number, fields


def _fields(line: str) -> list[str]:
    """A comma is a decimal mark where semicolons or spaces part the fields."""
    if ";" in line or len(line.split()) > 4:
        line = re.sub(r"(?<=\d),(?=\d)", ".", line)
    return re.sub("[,;]", " ", line).split()


def label_lines(text: str) -> list[tuple[int, list[str]]]:
    """`records`, from the first that holds a box: what is above that is a title or headings."""
    lines = list(records(text))
    for start, (_, fields) in enumerate(lines[:5]):
        if NUMBER.fullmatch(fields[0]) or sum(map(bool, map(NUMBER.fullmatch, fields))) > 3:
            return lines[start:]
    return lines


def class_list(path: Path) -> list[str]:
    """A name a line, as in `classes.txt`."""
    names = [name for name in map(str.strip, read_text(path).splitlines()) if name]
    names = [name for name in names if not name.startswith("#")]
    has_title = len(names) > 1 and _LIST_TITLE.fullmatch(names[0]) and not _is_alike(*names[:2])
    return names[1:] if has_title else names


def _is_alike(first: str, second: str) -> bool:
    """As `class_a` and `class_b` are."""
    return first[:4].lower() == second[:4].lower()
