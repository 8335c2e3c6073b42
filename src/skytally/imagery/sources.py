"""From what a user names as imagery to a list of scenes."""

from __future__ import annotations

import glob
import html
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import Any

from rasterio.io import DatasetReaderBase

from skytally.errors import ImageryError, InputError
from skytally.files.inputs import SCENE_SUFFIXES
from skytally.imagery import stac
from skytally.imagery.dates import date_in_folders
from skytally.imagery.mask_pairing import PairedMasks, listed_masks
from skytally.imagery.metadata import file_path, stac_document
from skytally.imagery.opening import as_source, open_scene
from skytally.imagery.scene import Scene
from skytally.imagery.source import SceneSource
from skytally.options import ImageryOptions, as_list

_JSON = (".json", ".geojson")
_SIDECARS = (".aux.xml", ".ovr", ".msk", ".tfw", ".jgw", ".pgw", ".wld", ".prj", ".imd", ".rpb")
_MASK_ENDING = re.compile(r"(?<=.)[-_. ](clouds?|snow|(cloud[-_ ]?)?mask)\.\w+$", re.IGNORECASE)
_NOT_SCENES = re.compile(r"^(PREVIEW|ICON)_|[-_]BROWSE\.|[-_]LAYOUT\.|_udm2?(_clip)?\.")
"""The quicklooks and masks that Airbus, Maxar and Planet deliver beside their imagery."""


Scenes = Any
"""One or a list of: a path, folder, glob, URL, STAC object, open scene or rasterio dataset."""


def list_scenes(scenes: Scenes, options: ImageryOptions, area: Any = None) -> list[SceneSource]:
    """The scenes of a run, each with its mask and tiles. `area` narrows a STAC search."""
    sources = find_scenes([*as_list(scenes), *_search(options, area)], asset=options.asset)
    given_masks = listed_masks(options.mask)
    if files := {os.path.realpath(m) for m in given_masks if isinstance(m, str | os.PathLike)}:
        sources = [each for each in sources if os.path.realpath(each.href) not in files] or sources
    if options.pan:
        if len(sources) > 1:
            raise InputError(f"--pan sharpens one scene, and {len(sources)} were given.")
        sources = [replace(sources[0], pan=os.fspath(options.pan))]
    sources = [replace(source, options=options) for source in sources]
    masks = PairedMasks(given_masks, sources, _read_date)
    if not options.mosaic:
        return [replace(source, mask=masks.of(source)) for source in sources]
    # A tile that will not open stops all, as its day is unknown.
    days: dict[str, list[SceneSource]] = {}
    for source in sources:
        date = _read_date(source)
        days.setdefault(f"mosaic_{date[:10]}" if date else "mosaic", []).append(source)
    return [
        SceneSource(tiles[0].href, name, mask=masks.of(*tiles), tiles=tuple(tiles))
        for name, tiles in days.items()
    ]


def are_plain_images(scenes: Scenes, options: ImageryOptions) -> bool:
    """Whether the scenes are not on the map, so that zones must be in their pixels."""
    if options.gsd_m is None or scenes is None:
        return False
    try:
        with open_scene(find_scenes(scenes)[0], gsd_m=options.gsd_m, bands=options.bands) as scene:
            return scene.crs is None
    except ImageryError:
        return True


def _read_date(source: SceneSource) -> str | None:
    if source.date is not None:
        return source.date
    with open_scene(source) as scene:
        return scene.date


def _search(options: ImageryOptions, area: Any) -> list[SceneSource]:
    if options.stac:
        from skytally.imagery.stac_api import search_stac

        return search_stac(
            options.stac,
            area,
            collections=options.collection,
            dates=options.dates,
            max_cloud_percent=options.max_cloud_percent,
            asset=options.asset,
        )
    if options.collection or options.dates or options.max_cloud_percent is not None:
        raise InputError("--collection, --dates and --max-cloud narrow a search. Add --stac URL.")
    return []


def find_scenes(inputs: Any, *, asset: str | None = None) -> list[SceneSource]:
    """The scenes in one input or several, each scene once, with names that differ.

    An input is a raster's path or URL, a folder, a glob, a `SceneSource`, or STAC: an item, item
    collection, catalog or search, as a path, URL, dict or pystac object. `asset` names the asset
    to take from each item, or three for red, green and blue.
    """
    unique: dict[str, SceneSource] = {}
    for source in _expand(inputs, asset):
        key = source.href if "://" in source.href else os.path.realpath(source.href)
        key += f" {id(source.dataset)} {id(source.scene)}"  # two views of one file are two scenes
        if key not in unique or source.date:
            unique[key] = source
    if not unique:
        raise InputError("There is no scene to read. Name a raster, a folder or a STAC item.")
    return _named_apart(_with_folder_dates(list(unique.values())))


def _expand(given: Any, asset: str | None) -> Iterator[SceneSource]:
    if isinstance(given, SceneSource | Scene | DatasetReaderBase):
        yield as_source(given)
    elif isinstance(given, str | os.PathLike):
        yield from _from_text(os.fspath(given), asset)
    elif stac.is_stac_object(given):
        yield from stac.scenes_in(given, asset)
    elif isinstance(given, Iterable) and not hasattr(given, "shape") and type(given) is not bytes:
        several = list(given)
        for one in several:
            # A shell turns `folder/*` into every file there.
            if len(several) == 1 or not str(one).lower().endswith(_SIDECARS):
                yield from _expand(one, asset)
    else:
        raise InputError(
            f"A scene cannot be of the type {type(given).__name__}. Give a path, a URL, a STAC "
            "item or an open rasterio dataset, which can be in memory."
        )


def _from_text(text: str, asset: str | None) -> Iterable[SceneSource]:
    path = file_path(text)
    if stac.is_url(text):
        is_api = {"collections", "search"} & set(
            path.parts
        ) and path.suffix.lower() not in SCENE_SUFFIXES
        is_stac = path.suffix.lower() in _JSON or (is_api and "assets" not in path.parts)
        return stac.scenes_in(text, asset) if is_stac else [_plain(text)]
    if "://" in text or text.startswith("/vsi"):
        if path.suffix.lower() in _JSON:
            raise InputError(f"{text} is STAC, which is read over HTTP. Give its https:// address.")
        return [_plain(text)]
    local = Path(text).expanduser()
    if local.is_dir():
        return _among(_walk(local), text, asset)
    if not local.exists() and re.search(r"[*?[]", text):
        matches = map(Path, sorted(glob.glob(str(local), recursive=True)))  # noqa: PTH207
        files = (
            file for match in matches for file in (_walk(match) if match.is_dir() else [match])
        )
        return _among(files, text, asset)
    if local.suffix.lower() in _JSON:
        return stac.scenes_in(str(local), asset)
    return [_plain(str(local))]


def _plain(href: str) -> SceneSource:
    return SceneSource(href, file_path(href).stem)


def _walk(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be listed: {error.strerror}.")

    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        yield from (Path(parent, name) for name in sorted(names) if not name.startswith("."))


def _among(candidates: Iterable[Path], given: str, asset: str | None) -> list[SceneSource]:
    """The scenes among files. A raster that a STAC item or VRT there stands for is not another."""
    files = list(dict.fromkeys(candidates))
    rasters = [
        f for f in files if f.suffix.lower() in SCENE_SUFFIXES and not _NOT_SCENES.search(f.name)
    ]
    stems = {raster.with_suffix("") for raster in rasters}
    rasters = [f for f in rasters if f.with_name(_MASK_ENDING.sub("", f.name)) not in stems]
    sources, parts = [], []
    for file in files:
        if file.suffix.lower() == ".vrt":
            names = re.findall(r"<SourceFilename[^>]*>([^<]+)", file.read_text("utf-8", "replace"))
            parts += [str(file.parent / html.unescape(name)) for name in names]
        elif file.suffix.lower() in _JSON and (document := stac_document(file)):
            for item in stac.items_of(document):
                source = stac.scene_of(item, str(file), asset)
                # An item saved beside its download still points at the server.
                if not rasters or (source.fault is None and Path(source.href).is_file()):
                    sources.append(source)
                    parts += stac.asset_hrefs(item, str(file)).values()
    taken = set(map(os.path.realpath, parts))
    sources += [_plain(str(f)) for f in rasters if not taken or os.path.realpath(f) not in taken]
    if not sources:
        raise InputError(f"{given} has no imagery: no GeoTIFF, JPEG 2000, VRT, PNG or STAC item.")
    return sources


def _with_folder_dates(sources: list[SceneSource]) -> list[SceneSource]:
    """Only the folders that scenes do not share can say when each was taken."""
    folders = [_located(source).parent.parts for source in sources]
    shared = len(list(takewhile(lambda level: len(set(level)) == 1, zip(*folders, strict=False))))
    dated = cache(lambda parts: date_in_folders(parts, shared))
    pairs = zip(sources, folders, strict=True)
    return [replace(source, folder_date=dated(parts)) for source, parts in pairs]


def _located(source: SceneSource) -> PurePosixPath:
    return file_path(source.href if "://" in source.href else os.path.abspath(source.href))  # noqa: PTH100


def _named_apart(sources: list[SceneSource]) -> list[SceneSource]:
    """Namesakes get their extension, if that tells them apart, else the folders above them."""

    def names(source: SceneSource) -> Iterator[str]:
        path = _located(source)
        yield source.name
        yield source.name + path.suffix
        for depth in range(1, len(path.parts) - 1):
            yield "/".join([*path.parent.parts[-depth:], source.name])

    chosen = [source.name for source in sources]
    namesakes: dict[str, list[int]] = {}
    for index, name in enumerate(chosen):
        namesakes.setdefault(name, []).append(index)
    for indices in (indices for indices in namesakes.values() if len(indices) > 1):
        options = zip(*(names(sources[index]) for index in indices), strict=False)
        best = max(options, key=lambda option: len(set(option)))
        for index, name in zip(indices, best, strict=True):
            chosen[index] = name
    seen: Counter[str] = Counter()
    for index, name in enumerate(chosen):
        seen[name] += 1
        chosen[index] = name if seen[name] == 1 else f"{name} ({seen[name]})"
    return [replace(source, name=name) for source, name in zip(sources, chosen, strict=True)]
