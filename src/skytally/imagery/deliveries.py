"""How each vendor lays out a delivery: which files are its imagery, metadata and cloud masks.

To add a vendor, add a `VendorLayout` to `LAYOUTS`. All is told from names; no file is opened here.
"""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from skytally.errors import InputError, list_some
from skytally.imagery.addresses import file_path, is_remote


class MaskCoding(NamedTuple):
    """A pixel of a mask hides the ground unless each of these bands has a `clear` value."""

    bands: tuple[int, ...]
    clear: tuple[int, ...]


@dataclass(frozen=True)
class Product:
    """One form in which a capture's colours are delivered.

    Attributes:
        marks: A pattern found in the name of its file; or three, for red, green and blue.
        bands: Red, green and blue in its file, where that is always the same.
        needs_pan: Whether it is coarser than the panchromatic file, which then sharpens it.
    """

    marks: Sequence[str]
    bands: tuple[int, ...] | None = None
    needs_pan: bool = False


@dataclass(frozen=True)
class VendorLayout:
    """Patterns are regular expressions, and match names in any letter case. Templates take the
    named groups of `imagery`.

    Attributes:
        imagery: The pattern of the whole name of any file of imagery.
        capture: A template that is the same for the files of one capture, and can use `folder`.
        products: The forms of colour imagery, the best first.
        pan: A pattern found in the name of a panchromatic file.
        extras: A pattern found in `folder/name` of previews, logos and masks.
        metadata: Templates of files that describe the capture, from the imagery's folder.
        facts: For a field of `Metadata`, a pattern that finds it there, if that is not STAC.
        masks: Templates of its masks of cloud and snow, from the imagery's folder.
        mask_name: The pattern of a raster mask's name or STAC key, to know it anywhere.
        coding: The values of such a mask.
        enlargement: How many times finer its stated pixels are than the sensor's.
    """

    imagery: str
    capture: str
    products: Sequence[Product]
    extras: str
    pan: str | None = None
    metadata: Sequence[str] = ()
    facts: Mapping[str, str] = field(default_factory=dict)
    masks: Sequence[str] = ()
    mask_name: str | None = None
    coding: MaskCoding | None = None
    enlargement: float = 1.0


_MAXAR_ARD = VendorLayout(
    imagery=r"(?P<id>[0-9A-F]{16})-(visual|ms|pan)\.tiff?",
    capture="{folder}{id}",
    products=[Product(["-visual"]), Product(["-ms"], needs_pan=True)],
    pan="-pan",
    extras=r"[0-9A-F]{16}-(clouds|[a-z-]*(saturation|flare|water|shadows|vegetation))\.tiff?$",
    metadata=["{id}.json"],
    masks=["{id}-clouds.tif"],
    mask_name=r"[0-9A-F]{16}-clouds\.tiff?|cloud-mask-raster",
    coding=MaskCoding((1,), clear=(0, 1)),  # 2 is cloud, and 3 its shadow
)
_MAXAR_IMD = VendorLayout(
    imagery=r"(?P<day>\d\d[A-Z]{3}\d\d)\d{6}-[PMS]\w{3}(_R\d+C\d+)?-(?P<order>\d+_\d\d_P\d+)\.\w+",
    capture="{day}{order}",
    products=[Product([r"\d-S"]), Product([r"\d-M"], needs_pan=True)],
    pan=r"\d-P",
    extras=r"((?-i:[-_](BROWSE|LAYOUT))|(_P\d+-BROWSE|_\d\d_LAYOUT))\.\w+$",
)
_AIRBUS = VendorLayout(
    imagery=r"IMG_(?P<product>(?P<satellite>PHR1[AB]|PNEO\d)(_(PMS|MS|P)(-N)?)?_(?P<time>\d{15})"
    r"(_(PMS|MS|PAN)(-N|-FS)?)?_[A-Z]{3}_(?P<order>\w+?)(-\d+)?)(_(RGBN?|NED|P))?_R\d+C\d+\.\w+",
    capture="{satellite}{time}{order}",
    products=[
        Product([r"_PMS.*_RGBN?_"], (1, 2, 3)),
        Product([r"_PMS(?!.*_NED_)"]),
        Product([r"_MS.*_RGBN?_"], (1, 2, 3), needs_pan=True),
        Product([r"_MS(?!.*_NED_)"], needs_pan=True),
    ],
    pan=r"_P_|_PAN_",
    extras=r"(^|/)((?-i:(PREVIEW|ICON)_[^/]*|LIBRARY/[^/]*\.(JPG|PNG))"
    r"|(PREVIEW|ICON)_(PHR|PNEO)[^/]*|LIBRARY/\w*LOGO\.\w+)$",
    masks=[f"MASKS/{kind}_{{product}}{end}.GML" for kind in ("CLD", "SNW") for end in ("", "_MSK")],
)
_SKYSAT = VendorLayout(
    imagery=r"(?P<id>\d{8}_\d{6}_ss[a-z\d]+_u?\d{4})_(visual|pansharpened|analytic|panchromatic)"
    r"(_SR|_dn)?(?P<tools>(_clip|_reproject|_file_format)*)\.tiff?",
    capture="{folder}{id}{tools}",
    products=[
        Product(["_visual"]),
        Product(["_pansharpened"], (3, 2, 1)),
        Product(["_analytic_SR"], (3, 2, 1), needs_pan=True),
        Product(["_analytic(?!_dn)"], (3, 2, 1), needs_pan=True),
        Product(["_analytic"], (3, 2, 1), needs_pan=True),
    ],
    pan="_panchromatic",
    extras=r"_udm2?(_clip|_reproject|_file_format)*\.tiff?$",
    metadata=["{id}.json", "{id}_metadata.json"],
    facts={
        "date": r'"acquired":\s*"([^"]+)',
        "cloud_percent": r'"cloud_percent":\s*([\d.]+)',
        "off_nadir_deg": r'"view_angle":\s*-?([\d.]+)',
        "resolution_m": r'"gsd":\s*([\d.]+)',
    },
    masks=[
        f"{{id}}{kind}_udm2{{tools}}.tif"
        for kind in ("_pansharpened", "_analytic", "_panchromatic", "")
    ],
    mask_name=r"(.*_)?udm2(_\w+)?(\.tiff?)?",
    coding=MaskCoding((2, 3, 4, 5, 6), clear=(0,)),  # snow, shadow, two kinds of haze, and cloud
)
_PLANET_COMPOSITE = replace(
    _SKYSAT,
    imagery=r"(?P<id>(.*_)?composite)(?P<tools>(_file_format)?)\.tiff?",
    products=[Product([""])],
    pan=None,
)
_KOMPSAT = VendorLayout(
    imagery=r"(?P<id>K3A?_\d{14}_\d+_\d+_L1[GOR])_P?[PRGBN]\.tiff?",
    capture="{folder}{id}",
    products=[
        Product([r"_PR\.", r"_PG\.", r"_PB\."]),
        Product([r"_R\.", r"_G\.", r"_B\."], needs_pan=True),
    ],
    pan=r"_P\.",
    extras=r"_L1[GOR]_(br|th)\.jpg$",
    metadata=["{id}_Aux.xml"],
    facts={
        "off_nadir_deg": r"<Offnadir>([\d.]+)",
        "resolution_m": r"<CollectedGSD>\s*<Column>([\d.]+)</Column>\s*<Row>([\d.]+)",
    },
)
_SATELLOGIC = VendorLayout(
    imagery=r"(?P<id>\d{8}_\d{6}(_\d{3})?_SN\d+)_(?P<level>L[13][BCD]?)(?P<kind>(_SR)?_MS)"
    r"(?P<cell>_\d+[NS]_\d+_\d+)?(_VISUAL|_TOA|_analytic)?(?P<end>(_\d+)?\.(vrt|tiff?))",
    capture="{folder}{id}{kind}{cell}",
    products=[Product(["_VISUAL|_L3_"]), Product([""])],
    extras=r"_SN\d+_\w+_(cloud(_mask)?(_\d+)?\.(vrt|tiff?)|(preview|thumbnail)\.png)$",
    metadata=["{id}_{level}{kind}_metadata_stac.geojson", "{id}_L1{kind}_metadata_stac.geojson"],
    masks=["{id}_{level}{kind}_CLOUD{end}", "{id}_L1{kind}_cloud_mask{end}"],
    mask_name=r".*_SN\d+_\w+_cloud(_mask)?(_\d+)?\.(vrt|tiff?)",
    coding=MaskCoding((1,), clear=(0, 1)),  # haze, shadow and cloud are 2, 3, 128 or 255
)
_SATELLOGIC_ENLARGED = replace(
    _SATELLOGIC, imagery=f"(?=.*_SR_){_SATELLOGIC.imagery}", enlargement=1.4
)
LAYOUTS = (
    _MAXAR_ARD,
    _MAXAR_IMD,
    _AIRBUS,
    _SKYSAT,
    _PLANET_COMPOSITE,
    _KOMPSAT,
    _SATELLOGIC_ENLARGED,
    _SATELLOGIC,
)


class DeliveredFile(NamedTuple):
    """A file of imagery that fits a layout, and the parts of its name."""

    layout: VendorLayout
    parts: dict[str, str]
    bands: tuple[int, ...] | None

    def fill(self, templates: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(template.format(**self.parts) for template in templates))


def match_layout(href: str) -> DeliveredFile | None:
    name = file_path(href).name if is_remote(href) else os.path.basename(href)  # noqa: PTH119
    for layout in LAYOUTS:
        if found := re.fullmatch(layout.imagery, name, re.I):
            own = (each.bands for each in layout.products if re.search(each.marks[0], name, re.I))
            parts = {**found.groupdict(""), "folder": f"{file_path(href).parent}/"}
            return DeliveredFile(layout, parts, next(own, None))
    return None


def find_coding(*names: str) -> MaskCoding | None:
    """How a vendor's raster mask is read, from the name of its file or its STAC key."""
    for layout in LAYOUTS:
        if layout.mask_name and any(re.fullmatch(layout.mask_name, n, re.I) for n in names):
            return layout.coding
    return None


def is_extra(href: str, layouts: Sequence[VendorLayout] = LAYOUTS) -> bool:
    """Whether a local file is a preview, logo or mask of one of these layouts."""
    path = "/".join(href.replace(os.sep, "/").rsplit("/", 2)[-2:])
    return bool(layouts and re.search("|".join(layout.extras for layout in layouts), path, re.I))


class SceneFiles(NamedTuple):
    """The files of one scene.

    Attributes:
        colours: One file; or red, green and blue; or the tiles of one image, if `are_tiles`.
        pan: The panchromatic file that sharpens them.
    """

    colours: Sequence[str]
    pan: str | None = None
    are_tiles: bool = False


@dataclass
class Capture:
    """All the imagery of one capture in a delivery."""

    layout: VendorLayout
    files: list[str]

    def choose_scenes(self) -> Iterator[SceneFiles]:
        """A scene for each tile of the best product; else of the panchromatic, or of any file."""
        pans = self._find(self.layout.pan) if self.layout.pan else []
        for product in self.layout.products:
            found = [self._find(mark) for mark in product.marks]
            if not all(found):
                continue
            colours = [files[0] for files in found] if found[1:] else found[0]
            if product.needs_pan and pans:
                # Their tiles need not match, so each panchromatic one takes all the others.
                yield from (SceneFiles(colours, pan, are_tiles=not found[1:]) for pan in pans)
            elif found[1:]:
                yield SceneFiles(colours)
            else:
                yield from (SceneFiles([file]) for file in colours)
            return
        if not pans and self.files[1:] and any(each.marks[1:] for each in self.layout.products):
            raise InputError(
                f"{list_some(self.files)} are bands of one capture, which lacks its red, green or "
                "blue. Download that, or name one band alone to count it in grey."
            )
        yield from (SceneFiles([file]) for file in pans or self.files)

    def _find(self, mark: str) -> list[str]:
        return [file for file in self.files if re.search(mark, file_path(file).name, re.I)]


def group_captures(rasters: Iterable[str]) -> list[Capture]:
    """The captures among some files. Those that fit no layout are in none."""
    files = defaultdict(list)
    for href in rasters:
        if delivered := match_layout(href):
            [capture] = delivered.fill([delivered.layout.capture])
            files[LAYOUTS.index(delivered.layout), capture.lower()].append(href)
    return [Capture(LAYOUTS[n], own) for (n, _), own in files.items()]
