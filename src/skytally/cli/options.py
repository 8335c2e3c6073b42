"""Flags that several commands share, so that each means one thing everywhere."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

OutputFile = Annotated[Path, Option("--output", "-o", metavar="FILE", help="The file to write.")]
OutputFolder = Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder to fill.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace earlier output.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Seed = Annotated[int, Option(help="Seeds every random choice.")]
ZoneField = Annotated[str | None, Option(metavar="NAME", help="The column that names zones.")]
ZonesCrs = Annotated[str | None, Option(metavar="CRS", help="For a zone file that names none.")]
Layer = Annotated[str | None, Option(metavar="NAME", help="The zone file's layer.")]
Report = Annotated[
    Path | None, Option("--output", "-o", metavar="DIR", help="Also write a report with figures.")
]
Matching = Annotated[
    Literal["auto", "horizontal", "oriented", "distance"],
    Option(help="By IoU of either kind of box, or by centres. auto takes what all sides can bear."),
]
Within = Annotated[
    Path | None, Option(metavar="FILE", help="Polygons round the ground that was labelled.")
]
Overlays = Annotated[int, Option(metavar="N", min=0, max=200, help="Views of the worst mistakes.")]
