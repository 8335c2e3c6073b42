"""What a scene's maker says about it: STAC items, Maxar IMD, Airbus DIMAP and raster tags."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from skytally.imagery.dates import common_date, date_in_name, parse_date

Json = dict[str, Any]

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
    """

    date: str | None = None
    cloud_percent: float | None = None
    gsd_m: float | None = None
    off_nadir_deg: float | None = None
    bands: tuple[int, ...] | None = None

    def __or__(self, other: Metadata) -> Metadata:
        """These facts, with the gaps filled from `other`."""
        pairs = zip(astuple(self), astuple(other), strict=True)
        return Metadata(*(fallback if own is None else own for own, fallback in pairs))


def read_metadata(href: str, dataset: Any = None, known: Metadata | None = None) -> Metadata:
    """A raster's facts: `known` ones first, then those of a STAC item, IMD or DIMAP file beside
    it, then the tags of its open rasterio `dataset`, and last the date in its name.

    Nothing is looked for beside a URL.
    """
    found = known or Metadata()
    if "://" not in href and not href.startswith("/vsi"):
        for beside in _sidecars(Path(href)):
            found |= beside
    if dataset is not None:
        found |= _from_vendor(dataset.tags(ns="IMD").items(), href)
        if found.date is None:
            found |= Metadata(_tagged_date(dataset.tags() | dataset.tags(ns="IMAGERY")))
    return found if found.date else found | Metadata(date_in_name(file_path(href).stem))


def file_path(href: str) -> PurePosixPath:
    """The path in an address, without a URL's query, which may hold a secret."""
    return PurePosixPath(unquote(href.split("?")[0]) if "://" in href else Path(href).as_posix())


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
        _positions(band_names(asset or {}, item), ("red", "green", "blue")),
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


def _sidecars(path: Path) -> Iterator[Metadata]:
    item = stac_document(path.parent / f"{path.stem}.json")
    if item and item.get("type") == "Feature":
        own = (a for a in item.get("assets", {}).values() if file_path(a["href"]).name == path.name)
        yield stac_metadata(item, next(own, None))
    product = _TILE_NUMBER.sub("", path.stem)
    stems = dict.fromkeys([path.stem, product, re.sub("^IMG_", "DIM_", product)])
    for name in (stem + suffix for stem in stems for suffix in (".IMD", ".imd", ".XML", ".xml")):
        if (file := path.parent / name).is_file() and file.stat().st_size <= _MOST_SIDECAR_BYTES:
            yield _from_vendor(_vendor_fields(file.read_text("latin-1")), path.name)


def _vendor_fields(text: str) -> Iterator[tuple[str, str]]:
    """The `key = value;` lines of an IMD file, or the elements of its XML form or of DIMAP."""
    yield from re.findall(r'(?m)^[ \t]*(\w+)[ \t]*=[ \t]*"?([^";\r\n]*)', text)
    yield from re.findall(r"<(\w+)(?: [^<>]*)?>([^<]*)", text)


def _from_vendor(fields: Iterable[tuple[str, str]], name: str) -> Metadata:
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
        )
    cloud = _number(first("cloudcover"))
    spectrum = [band for band in _MAXAR_SPECTRUM if band in groups]
    order = {"RGB": "rgb", "NRG": ""}.get(first("bandid").upper(), spectrum)
    return Metadata(
        parse_date(first("firstlinetime", "earliestacqtime", "tlctime")),
        cloud if cloud is None or cloud > 1 else round(cloud * 100, 6),
        _number(first("productgsd", "meanproductgsd", "meancollectedgsd")),
        _number(first("meanoffnadirviewangle", "offnadirviewangle")),
        _positions(order, "rgb"),
    )


def _tagged_date(tags: Mapping[str, str]) -> str | None:
    values = {re.sub("[^a-z]", "", key.lower()): value for key, value in tags.items()}
    dates = (parse_date(values[key]) for key in _CAPTURE_TAGS if key in values)
    # GDAL gives the first second of 1970 where a vendor's file has no time.
    return next((date for date in dates if date and not date.startswith("1970-01-01")), None)


def _positions(names: Sequence[str], wanted: Sequence[str]) -> tuple[int, ...] | None:
    return tuple(names.index(name) + 1 for name in wanted) if set(wanted) <= set(names) else None


def _number(value: object) -> float | None:
    """None for what is no number, and for the negative ones that vendors write for unknown."""
    try:
        number = float(str(value))
    except ValueError:
        return None
    return number if 0 <= number < float("inf") else None
