"""The scene in one STAC item: which of its assets is the imagery, and where that is."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit

from skytally.errors import hide_secrets
from skytally.files.inputs import RASTER_SUFFIXES
from skytally.imagery.metadata import COLOURS, Json, band_names, file_path, is_url, stac_metadata
from skytally.imagery.opening import SceneSource

_NOT_IMAGERY = {"thumbnail", "metadata", "mask", "data-mask", "cloud", "cloud-shadow", "snow-ice"}
_REMOTE_SCHEMES = ("http", "https", "s3", "gs", "az")


def items_of(document: Json) -> list[Json]:
    """The items that a document holds itself."""
    features = document.get("features", [document])
    return [f for f in features if f.get("type") == "Feature" and "assets" in f]


def scene_of(item: Json, base: str, asset: str | None = None) -> SceneSource:
    """An item's true-colour imagery, else its panchromatic, or the asset named.

    `base` is where the item was read from.
    """
    name, hrefs = str(item.get("id") or file_path(base).stem), asset_hrefs(item, base)
    assets = {key: {**item["assets"][key], "href": href} for key, href in hrefs.items()}
    keys, pan = (
        ([k.strip() for k in asset.split(",")], None) if asset else _choose_assets(assets, item)
    )
    if len(keys) not in (1, 3) or not set(keys) <= set(hrefs):
        lack = f"no asset {asset!r}" if asset else "no one asset that is plainly its imagery"
        fault = f"{name} has {lack}. Choose with --asset from: {', '.join(hrefs) or 'none'}."
        href = f"{hide_secrets(base)}#{name}"
        return SceneSource(href, name, stac_metadata(item), asset=asset, fault=fault)
    facts = stac_metadata(item, assets[keys[0]])
    if pan:
        facts = replace(facts, gsd_m=stac_metadata(item, assets[pan]).gsd_m)
    apart = tuple(hrefs[key] for key in keys) if len(keys) == 3 else ()
    return SceneSource(hrefs[keys[0]], name, facts, apart, pan and hrefs[pan], asset)


def asset_hrefs(item: Json, base: str) -> dict[str, str]:
    own = next((link["href"] for link in links_of(item, "self")), "")
    base = own if not base or (is_url(base) and is_url(own)) else base
    hrefs = {key: resolve_link(asset["href"], base) for key, asset in item["assets"].items()}
    return {key: href for key, href in hrefs.items() if href}


def _choose_assets(assets: dict[str, Json], item: Json) -> tuple[list[str], str | None]:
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
    apart = [next((key for key in full if bands[key] == [colour]), "") for colour in COLOURS]
    preferences = [
        visual,
        [key for key in full if set(COLOURS) <= set(bands[key])],
        [key for key in full if key.lower() in ("image", "rgb", "ortho", "analytic", "data")],
        [pan] if pan and not all(apart) else full,
    ]
    keys = next((keys for keys in preferences if len(keys) == 1), apart if all(apart) else [])
    if pan is None or keys == [pan]:
        return keys, None
    own_m, pan_m = rasters[keys[0]].get("gsd"), rasters[pan].get("gsd")
    # Where no sizes are given, a visual asset is the one that is sharpened already.
    return keys, pan if (pan_m < own_m if own_m and pan_m else keys != visual) else None


def links_of(document: Json, *relations: str) -> list[Json]:
    return [link for link in document.get("links", []) if link.get("rel") in relations]


def resolve_link(href: str, base: str) -> str | None:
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
