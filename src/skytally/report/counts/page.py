"""The page itself."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from skytally.report.counts.atlas import Atlas, Link
from skytally.report.page import data_uri, render
from skytally.zones import Zones
from skytally.zones.figures import Rule
from skytally.zones.series import Totals

PICTURE_FOLDER = "report_files"
_LEADING = {"scene", "date", "zone", "count", "count_low", "count_high", "capacity", "occupancy"}
_LEADING |= {"status", "change"}
INLINE_MB = 30
"""Past this, pictures move out of the page and into a folder beside it."""


@dataclass(frozen=True)
class CountReport:
    """`position` gives each row's place in `zones`."""

    table: pd.DataFrame
    zones: Zones
    position: NDArray[np.intp]
    rule: Rule
    atlas: Atlas
    failures: Sequence[str]
    totals: Totals | None

    def write(self, path: Path) -> None:
        link = None
        if self.atlas.size_mb > INLINE_MB:
            (path.parent / PICTURE_FOLDER).mkdir()
            numbers = count()

            def link(picture: bytes) -> str:
                name = f"{PICTURE_FOLDER}/{next(numbers)}.jpg"
                (path.parent / name).write_bytes(picture)
                return name

        path.write_text(self.html(link), encoding="utf-8")

    def html(self, link: Link | None = None) -> str:
        table = self.table
        shown = table.loc[:, table.notna().any() | (table.columns == "count")]
        shown = shown[sorted(shown.columns, key=lambda name: name not in _LEADING)]
        drawn = np.unique(self.position[table["scene"].notna()])
        rings = self.atlas.rings(self.zones.shapes[drawn], self.zones.crs)
        data = {
            "classes": self.atlas.classes,
            "scenes": self.atlas.scenes(link or partial(data_uri, media_type="image/jpeg")),
            "outlines": dict(zip(map(str, drawn.tolist()), rings, strict=True)),
            "position": self.position.tolist(),
            "totals": self._totals(),
            "totalsNote": self.totals.method if self.totals else "",
            "columns": list(shown.columns),
            "rows": json.loads(
                shown.to_json(orient="values", date_format="iso", default_handler=str)
            ),
        }
        return render(
            "counts/page.html",
            data=data,
            models=table["model"].dropna().unique().tolist(),
            statuses=table["status"].value_counts().to_dict(),
            zones=len(self.zones),
            rule=self.rule,
            failures=self.failures,
        )

    def _totals(self) -> list[dict[str, object]]:
        """Points to plot: the total, or its index where no zone was seen on every date."""
        if self.totals is None:
            return []
        table = self.totals.table.rename(columns={"count_low": "low", "count_high": "high"})
        points = table.assign(count=table["index"]) if table["count"].isna().all() else table
        return json.loads(points.dropna(subset="count").to_json(orient="records"))
