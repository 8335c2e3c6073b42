"""Where a scene is, before it is opened."""

from __future__ import annotations

from dataclasses import dataclass, field

from skytally.errors import hide_secrets
from skytally.imagery.metadata import Metadata
from skytally.imagery.scene import Scene
from skytally.options import ImageryOptions


@dataclass(frozen=True, repr=False)
class SceneSource:
    """Where a scene is, and what is known of it before it is opened.

    Attributes:
        href: A path or URL.
        name: Unique within a run; shown in the `scene` column.
        metadata: What a catalogue says about it, which outranks what its files say.
        asset: The STAC asset that the user chose.
        band_hrefs: Red, green and blue, where each is a file of its own.
        pan: A panchromatic image that sharpens it.
        bands: Red, green and blue, as a dataset of labels states them.
        plain_gsd_m: Likewise its pixel size, if it is not on the map.
        folder_date: The date in the folders that set it apart from the other scenes.
        options: The bands and pixel size that the user asked for.
        dataset: The caller's open rasterio dataset, which is read in place of `href`.
        scene: The scene with its masks, if the caller or `list_scenes` has opened it already.
        fault: Why it cannot be opened, if that is known already. It fails alone, at its turn.
        tiles: For a mosaic, the sources that it joins. Each also stands alone.
    """

    href: str
    name: str
    metadata: Metadata = field(default_factory=Metadata)
    band_hrefs: tuple[str, ...] = ()
    pan: str | None = None
    asset: str | None = None
    bands: tuple[int, ...] | None = None
    plain_gsd_m: float | None = None
    folder_date: str | None = None
    options: ImageryOptions = field(default_factory=ImageryOptions)
    dataset: object = None
    scene: Scene | None = None
    fault: str | None = None
    tiles: tuple[SceneSource, ...] = ()

    def __repr__(self) -> str:
        return f"SceneSource({hide_secrets(self.href)!r}, {self.name!r}, date={self.date!r})"

    @property
    def date(self) -> str | None:
        """ISO 8601, if it is known without opening the scene."""
        return self.scene.date if self.scene else self.metadata.date

    @property
    def files(self) -> list[str]:
        """The paths and URLs that it is known to be read from."""
        named = [self.href, *self.band_hrefs, *filter(None, [self.pan])]
        return named + (self.scene.files if self.scene else [])
