"""What a scene's maker says about it: STAC items, vendors' files and raster tags."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

from skytally.errors import ImageryError
from skytally.imagery.addresses import file_path, find_beside, is_here, read_sidecar, stored_file
from skytally.imagery.dates import date_in_name, date_of_survey, parse_date
from skytally.imagery.deliveries import DeliveredFile, MaskCoding, find_coding, match_layout

Json = dict[str, Any]

COLOURS = ("red", "green", "blue")
_TILE_NUMBER = re.compile(r"(?:_(?:RGBN?|NED|P)(?=_R\d+C\d+$))?_R\d+C\d+", re.I)
_DIMAP_MASK = re.compile(r'href="([^"]*MASKS/(?:CLD|SNW)_[^"]+\.GML)"', re.I)
_MASK_ROLES = {"cloud", "cloud-shadow", "snow-ice"}
_HIDING_CLASS = re.compile(
    r"^(?!no[nt]?[-_ ]|.*(clear|free)).*(cloud|cirrus|shadow|haz|snow)", re.I
)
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


class OwnMask(NamedTuple):
    """A mask that came with the imagery. `coding` is None for polygons, or if it is not known."""

    href: str
    coding: MaskCoding | None = None


@dataclass(frozen=True, slots=True)
class Metadata:
    """Facts about one capture. What is not known is None.

    Attributes:
        date: ISO 8601, as precise as is known.
        gsd_m: The size of the product's pixels.
        bands: The file's red, green and blue bands, counted from 1.
        date_source: Where the date was read, in words that can follow "dated 2018 by".
        resolution_m: The size of the sensor's pixels, from which the product's were resampled.
    """

    date: str | None = None
    cloud_percent: float | None = None
    gsd_m: float | None = None
    off_nadir_deg: float | None = None
    bands: tuple[int, ...] | None = None
    date_source: str | None = field(default=None, compare=False)
    resolution_m: float | None = field(default=None, compare=False)
    masks: tuple[OwnMask, ...] | None = field(default=None, compare=False, repr=False)

    def __or__(self, other: Metadata) -> Metadata:
        """These facts, with the gaps filled from `other`."""
        names = (each.name for each in fields(self))
        facts = {name: getattr(other, name) for name in names if getattr(self, name) is None}
        dated = self if self.date else other
        facts["date_source"] = dated.date and dated.date_source
        return replace(self, **facts)


def read_metadata(href: str, dataset: Any = None, known: Metadata | None = None) -> Metadata:
    """A raster's facts: `known` ones first, then those of a STAC item or vendor's file beside it,
    then the tags of its open rasterio `dataset`, and last what its name tells.

    Nothing is looked for beside a URL.
    """
    found, delivered = known or Metadata(), match_layout(href)
    if "://" not in href and not stored_file(href).startswith("/vsi"):
        for facts in _read_sidecars(href, delivered):
            found |= facts
        found = replace(found, masks=_find_masks_here(href, delivered, found.masks or ()))
    if dataset is not None:
        found |= _parse_vendor_fields(dataset.tags(ns="IMD").items(), href, "its vendor's metadata")
        if found.date is None:
            found |= _read_date_tag(dataset.tags() | dataset.tags(ns="IMAGERY"))
    if delivered:
        found |= Metadata(bands=delivered.bands)
        if found.gsd_m and delivered.layout.enlargement > 1:
            found = replace(found, resolution_m=found.gsd_m * delivered.layout.enlargement)
    if found.date:
        return found
    return found | Metadata(date_in_name(file_path(href).stem), date_source="its file name")


def stac_metadata(item: Json, asset: Json | None = None) -> Metadata:
    """The facts of a STAC item, or of one of its assets, whose own fields win."""
    own = {**item.get("properties", {}), **(asset or {})}
    start, end = (parse_date(str(time)) if time else None for time in stac_times(own))
    gsd_m = stated_gsd_m(asset or {}) or stated_gsd_m(own)
    clouds = (_number(own.get(key)) for key in ("eo:cloud_cover", "tile:clouds_percent"))
    return Metadata(
        date_of_survey(start, end) if start and end else start or end,
        next((cloud for cloud in clouds if cloud is not None), None),
        gsd_m,
        _number(own.get("view:off_nadir")),
        find_colours(band_names(asset or {}, item)),
        "its STAC item",
        gsd_m,
        _list_stac_masks(item) or None,
    )


def stac_times(properties: Json) -> tuple[str | None, str | None]:
    """When an item's capture began and ended."""
    time = properties.get("datetime")
    return time or properties.get("start_datetime"), time or properties.get("end_datetime")


def stated_gsd_m(asset: Json) -> float | None:
    return _number(asset.get("gsd") or asset.get("eo:gsd"))


def is_stac_mask(key: str, asset: Json) -> bool:
    roles = {key.lower(), *asset.get("roles", [])}
    return bool(_MASK_ROLES & roles or find_coding(key, file_path(asset["href"]).name))


def _list_stac_masks(item: Json) -> tuple[OwnMask, ...]:
    """An item's masks of cloud. The same mask in another form is passed over if one is known."""
    masks = []
    for key, asset in item.get("assets", {}).items():
        if is_stac_mask(key, asset):
            coding = find_coding(key, file_path(asset["href"]).name) or _read_classes(asset)
            masks.append(OwnMask(asset["href"], coding))
    return tuple(mask for mask in masks if mask.coding) or tuple(masks)


def _read_classes(asset: Json) -> MaskCoding | None:
    """The coding of a mask that names its values, by STAC's classification extension."""
    holders = [asset, *asset.get("raster:bands", [])[:1], *asset.get("bands", [])[:1]]
    classes: Any = next(filter(None, (each.get("classification:classes") for each in holders)), [])
    names = {each["value"]: each.get("name") or each.get("description", "") for each in classes}
    hiding = {value for value, name in names.items() if _HIDING_CLASS.search(name)}
    return MaskCoding((1,), tuple(sorted({0, *names} - hiding))) if hiding else None


def band_names(asset: Json, item: Json) -> list[str]:
    """The common names of a STAC 1.0 or 1.1 asset's bands. In 1.1, an asset with one band can
    name it itself, and one that lists none has its item's."""
    keys = ("eo:common_name", "common_name", "name")
    listed = asset.get("eo:bands") or asset.get("bands") or [asset] * ("eo:common_name" in asset)
    is_data = "data" in asset.get("roles", ["data"])
    listed = listed or (item.get("properties", {}).get("bands", []) if is_data else [])
    bands = [band for band in listed if isinstance(band, dict)]
    return [str(next((band[key] for key in keys if band.get(key)), "")).lower() for band in bands]


def stac_document(href: str) -> Json | None:
    """A local file's content if it is STAC; None for any other file."""
    try:
        content = read_sidecar(href)
        document = json.loads(content) if b'"stac_version"' in content else None
    except ValueError as error:
        raise ImageryError(f"{href} is damaged STAC ({error}). Download it again.") from None
    return document if isinstance(document, dict) else None


def _read_sidecars(href: str, delivered: DeliveredFile | None) -> Iterator[Metadata]:
    """The facts in each file that describes a raster, the most trusted first."""
    path = file_path(href)
    listed = delivered.fill(delivered.layout.metadata) if delivered else []
    for name in (f"{path.stem}.json", *listed):
        item = stac_document(find_beside(href, name))
        if item and item.get("type") == "Feature":
            assets = item.get("assets", {}).values()
            own = next((a for a in assets if file_path(a["href"]).name == path.name), None)
            facts = stac_metadata(item, own)
            masks = [mask._replace(href=find_beside(href, mask.href)) for mask in facts.masks or ()]
            yield replace(facts, masks=tuple(masks) or None)
        elif delivered and name in listed:
            text = read_sidecar(find_beside(href, name)).decode("latin-1")
            yield _search_facts(text, delivered.layout.facts, name)
    product = _TILE_NUMBER.sub("", path.stem)
    stems = dict.fromkeys([path.stem, product, re.sub("(?i)^IMG_", "DIM_", product)])
    for name in (stem + suffix for stem in stems for suffix in (".IMD", ".XML")):
        if text := read_sidecar(file := find_beside(href, name)).decode("latin-1"):
            facts = _parse_vendor_fields(_split_fields(text), path.name, file_path(file).name)
            masks = [OwnMask(find_beside(href, mask)) for mask in _DIMAP_MASK.findall(text)]
            yield replace(facts, masks=tuple(masks) or None)


def _search_facts(text: str, patterns: Mapping[str, str], source: str) -> Metadata:
    """Of several values, as for each band, the least. Two groups are a pixel's two sides."""
    facts: dict[str, Any] = {}
    for name, pattern in patterns.items():
        found = [match.groups() for match in re.finditer(pattern, text)]
        values = [parse_date(each[0]) if name == "date" else _mean_size(*each) for each in found]
        facts[name] = min((value for value in values if value is not None), default=None)
    return Metadata(**facts, date_source=source)


def _find_masks_here(
    href: str, delivered: DeliveredFile | None, stated: Sequence[OwnMask]
) -> tuple[OwnMask, ...] | None:
    """The masks of a local raster. An item that was saved with it may still name a server's."""
    names = delivered.fill(delivered.layout.masks) if delivered else []
    laid_out = [OwnMask(find_beside(href, name), find_coding(name)) for name in names]
    copies = [mask._replace(href=find_beside(href, file_path(mask.href).name)) for mask in stated]
    for masks in (stated, copies, laid_out):
        if here := tuple(mask for mask in masks if is_here(mask.href)):
            return here
    return tuple(copies) or None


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
        true_colour = first("red_channel") in ("B2", "R") and "_NED_" not in name.upper()
        time = first("imaging_time").removesuffix("Z")
        return Metadata(
            parse_date(f"{day}T{time}Z" if time else day),
            _number(first("cloud_coverage")),
            _number(first("resampling_spacing")),
            _number(first("viewing_angle").lstrip("-")),
            (1, 2, 3) if true_colour else None,
            source,
            _mean_size(first("gsd_across_track"), first("gsd_along_track")),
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
        _number(first("meancollectedgsd", "collectedgsd")),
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


def _mean_size(*sides: str) -> float | None:
    numbers = [number for side in sides if (number := _number(side)) is not None]
    return math.prod(numbers) ** (1 / len(numbers)) if numbers else None


def _number(value: object) -> float | None:
    """None for what is no number, and for the negative ones that vendors write for unknown."""
    try:
        number = float(str(value))
    except ValueError:
        return None
    return number if 0 <= number < float("inf") else None
