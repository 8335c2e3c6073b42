"""Which scenes are fit to label, and random chips of them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from skytally.imagery.grid import Rect
from skytally.imagery.metadata import Metadata
from skytally.imagery.scene import Chip, Scene

_GSD_TOLERANCE = 1.02


@dataclass(frozen=True, slots=True)
class SceneFilter:
    """Which scenes are fit to label: cloud and angle under their limits, pixels no coarser."""

    max_cloud_percent: float = 20
    max_gsd_m: float = 0.5
    max_off_nadir_deg: float = 30

    def fault(self, facts: Metadata) -> str | None:
        """Why a scene is left out. What is not known of it does not count against it."""
        if facts.cloud_percent is not None and facts.cloud_percent >= self.max_cloud_percent:
            return f"{facts.cloud_percent:g}% cloud, not under {self.max_cloud_percent:g}%"
        if facts.gsd_m is not None and facts.gsd_m > self.max_gsd_m * _GSD_TOLERANCE:
            return f"{facts.gsd_m:.2g} m pixels, coarser than {self.max_gsd_m:g} m"
        if facts.off_nadir_deg is not None and facts.off_nadir_deg >= self.max_off_nadir_deg:
            return f"{facts.off_nadir_deg:g}° off nadir, not under {self.max_off_nadir_deg:g}°"
        return None


def whole_chips(
    scene: Scene, size_px: int, rng: np.random.Generator
) -> Iterator[tuple[Rect, Chip]]:
    """In random order, the cells of a randomly placed grid that lack no pixel."""
    (columns, spare_x), (rows, spare_y) = (
        divmod(scene.width, size_px),
        divmod(scene.height, size_px),
    )
    left, top = rng.integers([spare_x + 1, spare_y + 1]).tolist()
    for cell in rng.permutation(columns * rows):
        x, y = left + int(cell) % columns * size_px, top + int(cell) // columns * size_px
        rect = Rect(x, y, x + size_px, y + size_px)
        chip = scene.read(scene.grid(), rect)
        # A sliver of collar at a chip's edge is too narrow to be known for one from inside.
        if _is_whole(chip) and not chip.rgb[[0, 0, -1, -1], [0, -1, 0, -1]].any(axis=1).all():
            wider = rect.grown(size_px // 4).clipped(scene.grid().rect)
            valid = scene.read(scene.grid(), wider).valid
            chip = chip._replace(valid=None if valid is None else valid[rect.within(wider)])
        if _is_whole(chip):
            yield rect, chip


def _is_whole(chip: Chip) -> bool:
    return chip.seen is None or bool(chip.seen.all())
