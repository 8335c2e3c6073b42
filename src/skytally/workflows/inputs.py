"""From what a user passes as imagery to scenes that open when their turn comes."""

from __future__ import annotations

import os
from dataclasses import replace
from functools import partial
from typing import Any

from rasterio.io import DatasetReaderBase

from skytally.errors import InputError
from skytally.imagery import Scene, open_scene
from skytally.imagery.mask_pairing import PairedMasks, listed_masks
from skytally.imagery.opening import described, open_mosaic
from skytally.imagery.source import SceneSource
from skytally.imagery.sources import find_scenes
from skytally.pipeline import Input
from skytally.workflows.scanning import ScanOptions

Scenes = Any
"""One or a list of: a path, folder, glob, URL, STAC object, or open rasterio dataset."""


def scene_sources(scenes: Scenes, options: ScanOptions, area: Any = None) -> list[SceneSource]:
    """`area` is a GeoSeries, which narrows a STAC search."""
    listed = (
        list(scenes) if isinstance(scenes, list | tuple) else [] if scenes is None else [scenes]
    )
    listed += _searched(options, area)
    named = [described(each) if isinstance(each, DatasetReaderBase) else each for each in listed]
    return find_scenes(named, asset=options.get("asset"))


def scene_inputs(scenes: Scenes, options: ScanOptions, area: Any = None) -> list[Input]:
    sources = scene_sources(scenes, options, area)
    given_masks = listed_masks(options.get("mask"))
    if files := {os.path.realpath(m) for m in given_masks if isinstance(m, str | os.PathLike)}:
        sources = [each for each in sources if os.path.realpath(each.href) not in files] or sources
    if pan := options.get("pan"):
        if len(sources) > 1:
            raise InputError(f"--pan sharpens one scene, and {len(sources)} were given.")
        sources = [replace(sources[0], pan=os.fspath(pan))]
    bands = options.get("bands")
    opener = partial(open_scene, gsd_m=options.get("gsd_m"), bands=bands)

    def date_of(source: SceneSource) -> str | None:
        if source.date is not None:
            return source.date
        with opener(source) as scene:
            return scene.date

    masks = PairedMasks(given_masks, sources, date_of)

    def scene(source: SceneSource) -> Scene:
        return opener(source, mask=masks.of(source))

    def mosaic(name: str, tiles: list[SceneSource]) -> Scene:
        return open_mosaic(name, tiles, bands=bands, mask=masks.of(*tiles))

    if not options.get("mosaic"):
        return [Input(source.name, partial(scene, source)) for source in sources]
    # A tile that will not open stops all, as its day is unknown.
    days: dict[str, list[SceneSource]] = {}
    for source in sources:
        date = date_of(source)
        days.setdefault(f"mosaic_{date[:10]}" if date else "mosaic", []).append(source)
    return [Input(name, partial(mosaic, name, tiles)) for name, tiles in days.items()]


def _searched(options: ScanOptions, area: Any) -> list[SceneSource]:
    dates, cloud = options.get("dates"), options.get("max_cloud_percent")
    collections, asset = options.get("collection"), options.get("asset")
    if url := options.get("stac"):
        from skytally.imagery.stac_api import search_stac

        return search_stac(
            url, area, collections=collections, dates=dates, max_cloud_percent=cloud, asset=asset
        )
    if collections or dates or cloud is not None:
        raise InputError("--collection, --dates and --max-cloud narrow a search. Add --stac URL.")
    return []
