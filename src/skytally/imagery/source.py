"""Where a scene is, before it is opened."""

from __future__ import annotations

from dataclasses import dataclass, field

from skytally.imagery.masks import CloudMask
from skytally.imagery.metadata import Metadata
from skytally.imagery.scene import Scene
from skytally.options import ImageryOptions


@dataclass(frozen=True)
class SceneSource:
    """A raster, and what a catalogue says about it.

    Attributes:
        href: A path or URL.
        name: Unique within a run; shown in the `scene` column.
        date: ISO 8601. None leaves it to the raster's metadata and name.
        bands: The numbers of red, green and blue. None leaves them to the raster.
        band_hrefs: Red, green and blue, where each is a file of its own.
        pan: A panchromatic image that sharpens it.
        fault: Why it cannot be opened, if that is known already. It fails alone, at its turn.
        plain_gsd_m: Its pixel size if it is not on the map, as a dataset states it.
        folder_date: The date in the folders that set it apart from the other scenes.
        dataset: The caller's open rasterio dataset, which is read in place of `href`.
        scene: The caller's open scene, likewise.
        options: The bands and pixel size that the user asked for.
        mask: The cloud mask that applies to it.
        tiles: For a mosaic, the sources that it joins.
    """

    href: str
    name: str
    date: str | None = None
    bands: tuple[int, ...] | None = None
    band_hrefs: tuple[str, ...] = ()
    pan: str | None = None
    fault: str | None = None
    cloud_percent: float | None = None
    gsd_m: float | None = None
    off_nadir_deg: float | None = None
    plain_gsd_m: float | None = None
    folder_date: str | None = None
    dataset: object = None
    scene: Scene | None = None
    options: ImageryOptions = field(default_factory=ImageryOptions)
    mask: CloudMask | None = None
    tiles: tuple[SceneSource, ...] = ()

    @property
    def files(self) -> list[str]:
        """The paths and URLs that it is known to be read from."""
        own = [
            self.href,
            *self.band_hrefs,
            *filter(None, [self.pan]),
            *(self.mask.files if self.mask else ()),
        ]
        return own + [file for tile in self.tiles for file in tile.files]

    @property
    def metadata(self) -> Metadata:
        """What the catalogue says, as `read_metadata` takes it."""
        return Metadata(self.date, self.cloud_percent, self.gsd_m, self.off_nadir_deg, self.bands)
