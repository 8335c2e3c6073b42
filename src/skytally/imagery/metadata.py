"""What a scene's maker says about it: STAC items, Maxar IMD, Airbus DIMAP and raster tags."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import parse_qs, unquote

from skytally.errors import hide_secrets
from skytally.imagery.dates import common_date, date_in_name, parse_date

Json = dict[str, Any]

COLOURS = ("red", "green", "blue")
_FACTS = attrgetter("date", "cloud_percent", "gsd_m", "off_nadir_deg", "bands")
_MOST_SIDECAR_BYTES = 20_000_000
_TILE_NUMBER = re.compile(r"(?:_(?:RGB|NED|P)(?=_R\d+C\d+$))?_R\d+C\d+")
_MAXAR_SPECTRUM = ("c", "b", "g", "y", "r", "re", "n", "n2")
# TIFFTAG_DATETIME and EXIF_DateTime say when the file was written, so they are not here.
_CAPTURE_TAGS = (
    "acquisitiondatetime",
    "acquisitiondate",
    "acquisitiontime",
    "acquired",
    "dateacquired",
    "capturedatetime",
    "capturedate",
    "imagingdate",
    "nitfidatim",
    "exifdatetimeoriginal",
    "datetime",
    "date",
)


@dataclass(frozen=True, slots=True)
class Metadata:
    """Facts about one capture. What is not known is None.

    Attributes:
        date: ISO 8601, as precise as is known.
        bands: The file's red, green and blue bands, counted from 1.
        date_source: Where the date was read, in words that can follow "dated 2018 by".
    """

    date: str | None = None
    cloud_percent: float | None = None
    gsd_m: float | None = None
    off_nadir_deg: float | None = None
    bands: tuple[int, ...] | None = None
    date_source: str | None = field(default=None, compare=False)

    def __or__(self, other: Metadata) -> Metadata:
        """These facts, with the gaps filled from `other`."""
        pairs = zip(_FACTS(self), _FACTS(other), strict=True)
        facts: list[Any] = [fallback if own is None else own for own, fallback in pairs]
        dated = self if self.date else other
        facts.append(dated.date and dated.date_source)
        return Metadata(*facts)


def read_metadata(href: str, dataset: Any = None, known: Metadata | None = None) -> Metadata:
    """A raster's facts: `known` ones first, then those of a STAC item, IMD or DIMAP file beside
    it, then the tags of its open rasterio `dataset`, and last the date in its name.

    Nothing is looked for beside a URL.
    """
    found = known or Metadata()
    if "://" not in href and not href.startswith("/vsi"):
        for beside in _read_sidecars(Path(href)):
            found |= beside
    if dataset is not None:
        found |= _parse_vendor_fields(dataset.tags(ns="IMD").items(), href, "its vendor's metadata")
        if found.date is None:
            found |= _read_date_tag(dataset.tags() | dataset.tags(ns="IMAGERY"))
    if found.date:
        return found
    return found | Metadata(date_in_name(file_path(href).stem), date_source="its file name")


def is_url(href: str) -> bool:
    return href.startswith(("http://", "https://"))


def file_path(href: str) -> PurePosixPath:
    """The path in an address, without the user part and query of a URL, which may be secret."""
    if href.startswith("/vsicurl?"):
        href = parse_qs(href.partition("?")[2]).get("url", ["vsicurl"])[0]
    if "://" not in href:
        return PurePosixPath(Path(href).as_posix())
    return PurePosixPath(unquote(hide_secrets(href).partition("?")[0]))


def absolute_path(href: str) -> PurePosixPath:
    """As `file_path`, with all the folders above a local file."""
    return file_path(href if "://" in href else os.path.abspath(href))  # noqa: PTH100


def stac_metadata(item: Json, asset: Json | None = None) -> Metadata:
    """The facts of a STAC item, or of one of its assets, whose own fields win."""
    fields = {**item.get("properties", {}), **(asset or {})}
    times = [fields["datetime"]] if fields.get("datetime") else []
    times = times or [fields.get("start_datetime"), fields.get("end_datetime")]
    dates = [parse_date(str(time)) for time in times if time]
    return Metadata(
        common_date([date or "" for date in dates]) or None,
        _number(fields.get("eo:cloud_cover")),
        _number(fields.get("gsd")),
        _number(fields.get("view:off_nadir")),
        find_colours(band_names(asset or {}, item)),
        "its STAC item",
    )


def band_names(asset: Json, item: Json) -> list[str]:
    """The common names of a STAC 1.0 or 1.1 asset's bands. In 1.1, an asset with one band can
    name it itself, and one that lists none has its item's."""
    keys = ("eo:common_name", "common_name", "name")
    listed = asset.get("eo:bands") or asset.get("bands") or [asset] * ("eo:common_name" in asset)
    is_data = "data" in asset.get("roles", ["data"])
    listed = listed or (item.get("properties", {}).get("bands", []) if is_data else [])
    bands = [band for band in listed if isinstance(band, dict)]
    return [str(next((band[key] for key in keys if band.get(key)), "")).lower() for band in bands]


def stac_document(path: Path) -> Json | None:
    """A file's content if it is STAC; None for any other file."""
    try:
        content = path.read_bytes() if path.stat().st_size <= _MOST_SIDECAR_BYTES else b""
        document = json.loads(content) if b'"stac_version"' in content else None
    except (OSError, ValueError):
        return None
    return document if isinstance(document, dict) else None


def _read_sidecars(path: Path) -> Iterator[Metadata]:
    """The facts in each file that describes a raster, the most trusted first."""
    item = stac_document(path.parent / f"{path.stem}.json")
    if item and item.get("type") == "Feature":
        own = (a for a in item.get("assets", {}).values() if file_path(a["href"]).name == path.name)
        yield stac_metadata(item, next(own, None))
    product = _TILE_NUMBER.sub("", path.stem)
    stems = dict.fromkeys([path.stem, product, re.sub("^IMG_", "DIM_", product)])
    for name in (stem + suffix for stem in stems for suffix in (".IMD", ".imd", ".XML", ".xml")):
        if (file := path.parent / name).is_file() and file.stat().st_size <= _MOST_SIDECAR_BYTES:
            yield _parse_vendor_fields(_split_fields(file.read_text("latin-1")), path.name, name)


def _split_fields(text: str) -> Iterator[tuple[str, str]]:
    """The `key = value;` lines of an IMD file, or the elements of its XML form or of DIMAP."""
    yield from re.findall(r'(?m)^[ \t]*(\w+)[ \t]*=[ \t]*"?([^";\r\n]*)', text)
    yield from re.findall(r"<(\w+)(?: [^<>]*)?>([^<]*)", text)


def _parse_vendor_fields(fields: Iterable[tuple[str, str]], name: str, source: str) -> Metadata:
    """Airbus's or Maxar's facts about the raster `name`. `source` says where they were read."""
    values: dict[str, str] = {}
    groups = set()
    for key, value in fields:
        values.setdefault(key.rpartition(".")[2].lower(), value.strip())
        groups.update(re.findall(r"\bband_(\w+)", f"{key} {value}".lower()))

    def first(*keys: str) -> str:
        return next((values[key] for key in keys if values.get(key)), "")

    if day := first("imaging_date"):
        # An Airbus file starts with its display channels, unless it is Neo's infrared triple.
        true_colour = first("red_channel") in ("B2", "R") and "_NED_" not in name
        time = first("imaging_time").removesuffix("Z")
        return Metadata(
            parse_date(f"{day}T{time}Z" if time else day),
            _number(first("cloud_coverage")),
            _number(first("resampling_spacing")),
            _number(first("viewing_angle").lstrip("-")),
            (1, 2, 3) if true_colour else None,
            source,
        )
    cloud = _number(first("cloudcover"))
    spectrum = [band for band in _MAXAR_SPECTRUM if band in groups]
    order = {"RGB": "rgb", "NRG": ""}.get(first("bandid").upper(), spectrum)
    return Metadata(
        parse_date(first("firstlinetime", "earliestacqtime", "tlctime")),
        cloud if cloud is None or cloud > 1 else round(cloud * 100, 6),
        _number(first("productgsd", "meanproductgsd", "meancollectedgsd")),
        _number(first("meanoffnadirviewangle", "offnadirviewangle")),
        find_colours(order),
        source,
    )


def _read_date_tag(tags: Mapping[str, str]) -> Metadata:
    keys = {re.sub("[^a-z]", "", key.lower()): key for key in tags}
    for key in (keys[name] for name in _CAPTURE_TAGS if name in keys):
        # GDAL gives the first second of 1970 where a vendor's file has no time.
        if (date := parse_date(tags[key])) and not date.startswith("1970-01-01"):
            return Metadata(date, date_source=f"its {key} tag")
    return Metadata()


def find_colours(names: Sequence[str | None]) -> tuple[int, ...] | None:
    """The numbers of red, green and blue among bands with names such as `Red`, `R` or `band_r`."""
    words = [re.sub(r"band|[^a-z]", "", (name or "").lower()) for name in names]
    found = [[n for n, word in enumerate(words, 1) if word in (c, c[0])] for c in COLOURS]
    return tuple(bands[0] for bands in found) if all(found) else None


def _number(value: object) -> float | None:
    """None for what is no number, and for the negative ones that vendors write for unknown."""
    try:
        number = float(str(value))
    except ValueError:
        return None
    return number if 0 <= number < float("inf") else None
