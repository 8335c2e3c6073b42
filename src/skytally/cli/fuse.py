"""`skytally fuse`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from skytally.cli.flags import OutputFile, Overwrite


def command(
    files: Annotated[list[Path], Argument(metavar="FILE...", help="Vehicles, a file per model.")],
    output: OutputFile,
    method: Annotated[str, Option(metavar="NAME", help="nms, soft-nms, wbf or vote.")] = "nms",
    iou: Annotated[float, Option(help="Boxes that overlap by more are one vehicle.")] = 0.5,
    votes: Annotated[
        int | None, Option(help="How many models must agree: for vote a majority, for wbf 1.")
    ] = None,
    by_class: Annotated[bool, Option("--by-class", help="Keep classes apart.")] = False,
    sigma: Annotated[float | None, Option(help="For soft-nms: a Gaussian decay.")] = None,
    min_score: Annotated[float | None, Option(help="Drop fused boxes under this score.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Fuse the vehicles that several models found."""
    from skytally.api.fuse import fuse

    fused = fuse(
        files,
        output,
        method=method,
        iou=iou,
        votes=votes,
        by_class=by_class,
        sigma=sigma,
        min_score=min_score,
        overwrite=overwrite,
    )
    print(f"Wrote {len(fused):,} vehicles to {output}", file=sys.stderr)
