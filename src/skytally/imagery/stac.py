"""Scenes from STAC items, item collections and catalogs. Local files need no extra."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

from skytally.errors import InputError
from skytally.files.inputs import RASTER_SUFFIXES, check_file
from skytally.imagery.metadata import Json, band_names, file_path, stac_metadata
from skytally.imagery.source import SceneSource

MAX_ITEMS = 100_000
MAX_STAC_MB = 500

_COLOURS = ("red", "green", "blue")
_NOT_IMAGERY = {"thumbnail", "metadata", "mask", "data-mask", "cloud", "cloud-shadow", "snow-ice"}
_REMOTE_SCHEMES = ("http", "https", "s3", "gs", "az")


def is_stac_object(given: object) -> bool:
    return isinstance(given, dict) or type(given).__module__.startswith("pystac")


def scenes_in(given: Any, asset: str | None = None) -> list[SceneSource]:
    """The scenes of a STAC document: its path, URL or dict, or a pystac or pystac-client object."""
    name = given.split("?")[0] if isinstance(given, str) else f"The {type(given).__name__}"
    try:
        items = list(islice(_items(given), MAX_ITEMS + 1))
        check_item_count(len(items), name)
        scenes = [scene_of(item, base, asset) for item, base in items]
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(f"{name} is not valid STAC ({error!r}).") from error
    if not scenes:
        raise InputError(
            f"{name} holds no STAC item, so it is no scene. "
            "If it is zones or a mask, put its flag before it."
        )
    return scenes


def check_item_count(count: int, name: str) -> None:
    if count > MAX_ITEMS:
        raise InputError(f"{name} has over {MAX_ITEMS:,} items. Search by zones and dates.")


def items_of(document: Json) -> list[Json]:
    """The items that a document holds itself."""
    features = document.get("features", [document])
    return [f for f in features if f.get("type") == "Feature" and "assets" in f]


def scene_of(item: Json, base: str, asset: str | None = None) -> SceneSource:
    """An item's true-colour imagery, else its panchromatic, or the asset named.

    `base` is where the item was read from.
    """
    name, hrefs = str(item.get("id") or file_path(base).stem), asset_hrefs(item, base)
    assets = {key: item["assets"][key] for key in hrefs}
    keys, pan = (
        ([k.strip() for k in asset.split(",")], None) if asset else _best_assets(assets, item)
    )
    if len(keys) not in (1, 3) or not set(keys) <= set(hrefs):
        lack = f"no asset {asset!r}" if asset else "no one asset that is plainly its imagery"
        fault = f"{name} has {lack}. Choose with --asset from: {', '.join(hrefs) or 'none'}."
        href = f"{base.split('?')[0]}#{name}"
        return SceneSource(href, name, fault=fault, **asdict(stac_metadata(item)))
    facts = stac_metadata(item, assets[keys[0]])
    if pan:
        facts = replace(facts, gsd_m=stac_metadata(item, assets[pan]).gsd_m)
    apart = tuple(hrefs[key] for key in keys) if len(keys) == 3 else ()
    return SceneSource(
        hrefs[keys[0]], name, band_hrefs=apart, pan=pan and hrefs[pan], **asdict(facts)
    )


def asset_hrefs(item: Json, base: str) -> dict[str, str]:
    own = next((link["href"] for link in _links(item, "self")), "")
    base = own if not base or (is_url(base) and is_url(own)) else base
    hrefs = {key: _resolved(asset["href"], base) for key, asset in item["assets"].items()}
    return {key: href for key, href in hrefs.items() if href}


def _best_assets(assets: dict[str, Json], item: Json) -> tuple[list[str], str | None]:
    """The key of the imagery, or those of its three bands; and that of a finer panchromatic one."""

    def is_imagery(key: str, asset: Json) -> bool:
        kind = str(asset.get("type")).startswith(("image/tiff", "image/jp2", "image/vnd.stac"))
        raster = kind or file_path(asset["href"]).suffix.lower() in RASTER_SUFFIXES
        return raster and not _NOT_IMAGERY & {key.lower(), *asset.get("roles", [])}

    rasters = {key: asset for key, asset in assets.items() if is_imagery(key, asset)}
    shared = item if len(rasters) == 1 else {}
    bands = {key: band_names(asset, shared) or [key.lower()] for key, asset in rasters.items()}
    full = [key for key, asset in rasters.items() if "overview" not in asset.get("roles", [])]
    pan = next((key for key in full if bands[key] in (["pan"], ["panchromatic"])), None)
    visual = [key for key in rasters if key.lower() == "visual"]
    visual = visual or [key for key in full if "visual" in rasters[key].get("roles", [])]
    apart = [next((key for key in full if bands[key] == [colour]), "") for colour in _COLOURS]
    preferences = [
        visual,
        [key for key in full if set(_COLOURS) <= set(bands[key])],
        [key for key in full if key.lower() in ("image", "rgb", "ortho", "analytic", "data")],
        [pan] if pan and not all(apart) else full,
    ]
    keys = next((keys for keys in preferences if len(keys) == 1), apart if all(apart) else [])
    if pan is None or keys == [pan]:
        return keys, None
    own_m, pan_m = rasters[keys[0]].get("gsd"), rasters[pan].get("gsd")
    # Where no sizes are given, a visual asset is the one that is sharpened already.
    return keys, pan if (pan_m < own_m if own_m and pan_m else keys != visual) else None


def _items(given: Any) -> Iterator[tuple[Json, str]]:
    """Each item, and where it came from."""
    if isinstance(given, str):
        yield from _crawl(given)
    elif isinstance(given, dict):
        yield from ((item, "") for item in items_of(given))
    elif hasattr(given, "items_as_dicts"):
        yield from ((item, "") for item in given.items_as_dicts())
    elif hasattr(given, "get_items"):
        for item in given.get_items(recursive=True):
            yield from _items(item)
    elif hasattr(given, "assets"):
        yield given.to_dict(transform_hrefs=False), given.get_self_href() or ""
    else:
        for item in given:
            yield from _items(item)


def _crawl(start: str) -> Iterator[tuple[Json, str]]:
    from skytally.imagery.stac_api import Server

    server, waiting, seen = Server(), [start], {start}
    while waiting:
        href = waiting.pop()
        for document in server.pages(href) if is_url(href) else [_read_file(href)]:
            yield from ((item, href) for item in items_of(document))
            if document.get("type") in ("Feature", "FeatureCollection"):
                continue
            links = _links(document, "items") or _links(document, "item", "child")
            for link in reversed(links):
                if (target := _resolved(link["href"], href)) and target not in seen:
                    seen.add(target)
                    waiting.append(target)
            check_item_count(len(seen), start)


def _read_file(path: str) -> Json:
    try:
        return json.loads(check_file(path, MAX_STAC_MB).read_bytes())
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not JSON ({error}).") from error


def _links(document: Json, *relations: str) -> list[Json]:
    return [link for link in document.get("links", []) if link.get("rel") in relations]


def is_url(href: str) -> bool:
    return href.startswith(("http://", "https://"))


def _resolved(href: str, base: str) -> str | None:
    """A link made absolute. None if a server points at anything but another server."""
    if is_url(base):
        target = urljoin(base, href)
        return target if urlsplit(target).scheme in _REMOTE_SCHEMES else None
    if href.startswith("file://"):
        from urllib.request import url2pathname

        return url2pathname(urlsplit(href).path)
    if "://" in href or href.startswith("/vsi"):
        return href
    written, decoded = (Path(base).parent / text for text in (href, unquote(href)))
    return os.path.normpath(written if written.exists() else decoded)
