"""Finding STAC items, in catalogs and by search. A server gives every page or an error, never part
of an answer. Local files need no extra."""

from __future__ import annotations

import json
import warnings
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Any
from urllib.parse import urljoin

import numpy as np
import shapely

from skytally.errors import InputError, check_url, hide_secrets, hide_secrets_in_logs, require
from skytally.files.inputs import check_file
from skytally.imagery.metadata import Json, is_url, stac_metadata
from skytally.imagery.opening import SceneSource
from skytally.imagery.stac import items_of, links_of, resolve_link, scene_of

MAX_ITEMS = 100_000
MAX_STAC_MB = 500
TIMEOUT_S = (10.0, 60.0)
"""To connect, and to wait for each part of an answer."""
RETRIES = 4
BACKOFF_S = 0.5

_PAGE_ITEMS = 100
_MOST_QUERY_BOXES = 50
_MOST_EMPTY_PAGES = 100


def search_stac(
    url: str,
    area: Any = None,
    *,
    collections: str | Sequence[str] | None = None,
    dates: str | None = None,
    max_cloud_percent: float | None = None,
    asset: str | None = None,
) -> list[SceneSource]:
    """The scenes of a STAC API that touch an area, oldest first.

    >>> scenes = skytally.search_stac("https://example.org/stac", dates="2020")  # doctest: +SKIP
    >>> skytally.count(scenes, "demo/synthetic_lots.geojson")  # doctest: +SKIP

    Args:
        url: The API's landing page.
        area: A GeoDataFrame or GeoSeries, or shapely geometries in longitude and latitude.
        collections: The collections to search; by default all.
        dates: A year, month, day or time, or a range of them: `2018/2020-06`, `2021/..`.
        max_cloud_percent: Leave out cloudier items. Those that state no cloud cover are kept.
        asset: The asset to read, or three for red, green and blue; by default the best.
    """
    if max_cloud_percent is not None and not 0 <= max_cloud_percent <= 100:
        raise InputError(f"A cloud cover of {max_cloud_percent}% is impossible. Give 0 to 100.")
    server, zones = Server(), None if area is None else _to_degrees(area)
    tree = None if zones is None else shapely.STRtree(zones)
    href, method, parameters = server.search_request(url, zones, collections, dates)
    scenes, matched = {}, 0
    for page in server.pages(href, method, parameters):
        for item in items_of(page):
            matched += 1
            _check_item_count(matched, url)
            # Not left to the server: few can filter by cloud, and those drop items without it.
            cloud = stac_metadata(item).cloud_percent or 0
            if max_cloud_percent is not None and cloud > max_cloud_percent:
                continue
            if tree is not None and item.get("geometry"):
                footprint = shapely.make_valid(shapely.geometry.shape(item["geometry"]))
                if not len(tree.query(footprint, "intersects")):
                    continue
            scenes[item.get("collection"), item["id"]] = scene_of(item, href, asset)
    if not scenes:
        near = f" ({matched} nearby are too cloudy or miss the zones)" if matched else ""
        raise InputError(f"{url} has no scene that fits{near}. Widen the search.")
    return sorted(scenes.values(), key=lambda scene: (scene.date or "", scene.name))


def scenes_in(given: Any, asset: str | None = None) -> list[SceneSource]:
    """The scenes of a STAC document: its path, URL or dict, or a pystac or pystac-client object."""
    name = given if isinstance(given, str) else f"The {type(given).__name__}"
    try:
        items = list(islice(_walk_items(given), MAX_ITEMS + 1))
        _check_item_count(len(items), name)
        scenes = [scene_of(item, base, asset) for item, base in items]
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(f"{name} is not valid STAC ({error!r}).") from error
    if not scenes:
        raise InputError(
            f"{name} holds no STAC item, so it is no scene. "
            "If it is zones or a mask, put its flag before it."
        )
    return scenes


def _check_item_count(count: int, name: str) -> None:
    if count > MAX_ITEMS:
        raise InputError(f"{name} has over {MAX_ITEMS:,} items. Search by zones and dates.")


def _walk_items(given: Any) -> Iterator[tuple[Json, str]]:
    """Each item, and where it came from."""
    if isinstance(given, str):
        yield from _crawl(given)
    elif isinstance(given, dict):
        yield from ((item, "") for item in items_of(given))
    elif hasattr(given, "items_as_dicts"):
        yield from ((item, "") for item in given.items_as_dicts())
    elif hasattr(given, "get_items"):
        for item in given.get_items(recursive=True):
            yield from _walk_items(item)
    elif hasattr(given, "assets"):
        yield given.to_dict(transform_hrefs=False), given.get_self_href() or ""
    else:
        for item in given:
            yield from _walk_items(item)


def _crawl(start: str) -> Iterator[tuple[Json, str]]:
    server, waiting, seen = Server(), [start], {start}
    while waiting:
        href = waiting.pop()
        for document in server.pages(href) if is_url(href) else [_read_file(href)]:
            yield from ((item, href) for item in items_of(document))
            if document.get("type") in ("Feature", "FeatureCollection"):
                continue
            links = links_of(document, "items") or links_of(document, "item", "child")
            for link in reversed(links):
                if (target := resolve_link(link["href"], href)) and target not in seen:
                    seen.add(target)
                    waiting.append(target)
            _check_item_count(len(seen), start)


def _read_file(path: str) -> Json:
    try:
        return json.loads(check_file(path, MAX_STAC_MB).read_bytes())
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not JSON ({error}).") from error


class Server:
    """A pystac-client session with timeouts, which retries what may pass."""

    @cached_property
    def _io(self) -> Any:
        stac_api_io = require("pystac_client.stac_api_io", "stac")
        from urllib3 import Retry

        hide_secrets_in_logs("pystac_client", "urllib3")
        retry = Retry(
            RETRIES,
            backoff_factor=BACKOFF_S,
            status_forcelist=(408, 429, 500, 502, 503, 504),
            allowed_methods=("GET", "POST"),  # a search changes nothing
            raise_on_status=False,
        )
        return stac_api_io.StacApiIO(timeout=TIMEOUT_S, max_retries=retry)

    def search_request(
        self, url: str, zones: Any, collections: str | Sequence[str] | None, dates: str | None
    ) -> tuple[str, str, Json]:
        """The address, method and parameters of a search, as the landing page offers it."""
        links = self._read({"href": url}).get("links", [])
        searches = (
            x for x in links if x.get("rel") == "search" and "json" in x.get("type", "json")
        )
        offers = {link.get("method", "GET"): link["href"] for link in searches}
        if not offers:
            raise InputError(f"{url} offers no search. Give a STAC API's landing page.")
        method = "POST" if "POST" in offers else "GET"
        where: Json = {}
        if zones is not None:
            cover = _cover(zones)
            # An outline may not fit in a URL.
            where = {"intersects": cover} if method == "POST" else {"bbox": cover.bounds}
        href = urljoin(url, offers[method])
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                search = require("pystac_client", "stac").ItemSearch(
                    href,
                    method=method,
                    stac_io=self._io,
                    limit=_PAGE_ITEMS,
                    collections=collections or None,
                    datetime=dates,
                    **where,
                )
        except Exception as error:  # pystac-client raises plain Exception for a bad date
            raise InputError(
                f"The dates {dates!r} are not understood. Write 2020, 2020-06-01 or 2018/2020-06."
            ) from error
        return href, method, search.get_parameters()

    def pages(self, href: str, method: str = "GET", parameters: Any = None) -> Iterator[Json]:
        """A document and those after it. Unlike pystac-client, it reads on past an empty page."""
        if parameters and method == "GET":
            page = self._read({"href": href}, parameters)
        else:
            page = self._read({"href": href, "method": method, "body": parameters})
        seen, empty = set(), 0
        while True:
            yield page
            link = next((x for x in page.get("links", []) if x.get("rel") == "next"), None)
            if link is None or "features" not in page:
                return
            link = {**link, "href": urljoin(href, link["href"])}
            if link.get("merge"):
                link["body"] = {**(parameters or {}), **link.get("body", {})}
            key, empty = json.dumps(link, sort_keys=True), 0 if page["features"] else empty + 1
            if key in seen and empty:
                return
            if key in seen or empty > _MOST_EMPTY_PAGES:
                raise InputError(f"The pages of {href} never end. Narrow the search.")
            seen.add(key)
            page = self._read(link)

    def _read(self, link: Json, query: Json | None = None) -> Json:
        io, href = self._io, link["href"]
        check_url(href)
        from pystac_client.exceptions import APIError
        from requests.exceptions import ChunkedEncodingError

        request = href, link.get("method", "GET"), link.get("headers"), query or link.get("body")
        for tries_left in reversed(range(RETRIES + 1)):
            try:
                document = json.loads(io.request(*request))
                break
            except APIError as error:
                # urllib3 has retried all else, but cannot retry an answer that breaks off.
                if tries_left and isinstance(error.__context__, ChunkedEncodingError):
                    continue
                status = getattr(error, "status_code", None)
                cause = f"HTTP {status}" if status else _find_cause(error)
                raise InputError(
                    f"{href} could not be fetched ({cause}). Check it, or try later."
                ) from error
            except ValueError:
                document = None
                break
        if not isinstance(document, dict):
            raise InputError(f"{href} did not answer with STAC. Check the address.")
        return document


def _find_cause(error: BaseException) -> str:
    while error.__context__ is not None:
        error = error.__context__
    return hide_secrets(error)[:100] or type(error).__name__


def _to_degrees(area: Any) -> Any:
    if hasattr(area, "to_crs"):
        area = (area.to_crs(4326) if area.crs else area).geometry.to_numpy()
    return np.atleast_1d(area)


def _cover(zones: Any) -> Any:
    """A few boxes that hold every zone, to keep the request small."""
    bounds = shapely.bounds(zones)
    bounds = bounds[np.isfinite(bounds).all(1)]
    if not len(bounds) or (np.abs(bounds) > [180, 90, 180, 90]).any():
        raise InputError("The zones to search for are not on the map. Give them a CRS.")
    step = 0.001
    while True:
        cells = np.unique(np.floor(bounds / step) + np.array([0, 0, 1, 1]), axis=0) * step
        if len(cells) <= _MOST_QUERY_BOXES:
            return shapely.union_all(shapely.box(*cells.clip([-180, -90] * 2, [180, 90] * 2).T))
        step *= 2
