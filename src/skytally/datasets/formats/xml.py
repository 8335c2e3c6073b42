"""XML label files, which may come from anyone."""

from __future__ import annotations

from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from skytally.datasets.collector import Collector
from skytally.datasets.source import Source
from skytally.datasets.text import read_text
from skytally.errors import InputError


def begin_image(source: Source, file: Path, suffix: str, collector: Collector) -> Element | None:
    """Parse a file and add its image. One that is not well formed is dropped, and gives None."""
    text = read_text(file)
    if "<!ENTITY" in text:  # every kind of expansion needs this declaration, spelled just so
        raise InputError(f"{file} declares XML entities, which are refused as unsafe. Remove them.")
    try:
        root = ElementTree.fromstring(text.strip())
    except ElementTree.ParseError:
        collector.drop("files", "not well-formed XML", file)
        return None
    # The label file's own name finds the image; the name inside it is often stale.
    source.checked_name(text_of(root, "filename") or text_of(root, "source/filename"), file)
    sides = [text_of(root, f"size/{side}").partition(".")[0] for side in ("width", "height")]
    width, height = map(int, sides) if all(map(str.isdecimal, sides)) else (0, 0)
    collector.add_image(file, file.stem, suffix, width=width, height=height)
    return root


def text_of(element: Element, path: str) -> str:
    return " ".join((element.findtext(path) or "").split())
