"""Label files as people save them."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from skytally.errors import InputError
from skytally.files.inputs import check_size
from skytally.runtime import pause_garbage_collector

T = TypeVar("T")
MAX_LABEL_FILE_MB = 2000
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_LIST_TITLE = re.compile(
    r"(?i)(object )?(class(es)?|categor(y|ies)|labels|names)|(class|label)[ _]?(names?|list)|.*:"
)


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


@pause_garbage_collector()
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
    if len(fields := line.replace(";", " ").split()) <= 4:
        return " ".join(fields).replace(",", " ").split()
    decimal = (field.strip(",") for field in fields if field != ",")
    return [dotted if NUMBER.fullmatch(dotted := f.replace(",", ".")) else f for f in decimal]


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
    names = [name for name in names if not name.startswith("# ")]
    return names[1:] if len(names) > 1 and _LIST_TITLE.fullmatch(names[0]) else names
