import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from skytally.cli.flags import (
    Matching,
    OutputFolder,
    Overlays,
    Overwrite,
    Scenes,
    Within,
    add_flags,
)
from skytally.cli.terminal import print_table
from skytally.errors import InputError
from skytally.options import ImageryOptions, ModelOptions, RunOptions, ZoneOptions

_EACH = "One for all, or a list with one per model, in which `own` keeps a model's."


@add_flags(ModelOptions, RunOptions, without=("model", "conf", "model_gsd_m"))
@add_flags(ImageryOptions, without=("stac", "collection", "dates", "max_cloud_percent"))
@add_flags(ZoneOptions, only=("zone_field", "assign", "ratio"))
def command(
    scenes: Scenes,
    output: OutputFolder,
    models: Annotated[
        list[str],
        Option(
            "--model",
            metavar="MODEL",
            help="builtin, a model or saved predictions, also as NAME=MODEL. Repeat it.",
        ),
    ],
    truth: Annotated[
        Path | None, Option(metavar="FILE", help="Labels: a vector file, COCO or YOLO.")
    ] = None,
    zones: Annotated[
        Path | None, Option(metavar="FILE", help="Outlines of lots. [default: each scene]")
    ] = None,
    within: Within = None,
    split: Annotated[
        str | None, Option(metavar="NAME", help="Of a dataset. [default: test, else val]")
    ] = None,
    conf: Annotated[str, Option(metavar="SCORE,...", help=f"The least score. {_EACH}")] = "own",
    model_gsd: Annotated[
        str, Option(metavar="M,...", help=f"The pixel size to work at. {_EACH}")
    ] = "own",
    least_conf: Annotated[
        float, Option(metavar="SCORE", help="Where AP and the confidence sweep stop.")
    ] = 0.05,
    match: Matching = "auto",
    sweep_tiles: Annotated[
        str | None, Option(metavar="PX,...", help="Also try these tile sizes.")
    ] = None,
    sweep_overlaps: Annotated[
        str | None, Option(metavar="SHARE,...", help="Also try these overlaps.")
    ] = None,
    overlays: Overlays = 4,
    overwrite: Overwrite = False,
    **options: Any,
) -> None:
    """Find which model, or pair, counts best, with a report.

    SCENE can be a dataset, whose test split is then the scenes and the truth.
    """
    from skytally.api.compare import compare
    from skytally.api.comparison import TABLES
    from skytally.files.output import check_free
    from skytally.report.headings import HEADINGS

    check_free([output / "report.html", *(output / f"{name}.csv" for name in TABLES)], overwrite)
    result = compare(
        scenes,
        models,
        truth=truth,
        zones=zones,
        within=within,
        split=split,
        conf=_listed(conf, _own_or_number, "--conf"),
        model_gsd_m=_listed(model_gsd, _own_or_number, "--model-gsd"),
        least_conf=least_conf,
        match=match,
        sweep_tiles_px=_listed(sweep_tiles, int, "--sweep-tiles"),
        sweep_overlaps=_listed(sweep_overlaps, float, "--sweep-overlaps"),
        **options,
    )
    page = result.save(output, overwrite=overwrite, overlays=overlays)
    print_table(result.brief().rename(columns=HEADINGS))
    print("", *result.findings(), sep="\n")
    print(f"Open {page}", file=sys.stderr)


def _own_or_number(text: str) -> float | None:
    return None if text.strip().lower() == "own" else float(text)


def _listed(text: str | None, parse: Callable[[str], Any], flag: str) -> list[Any]:
    try:
        return [parse(part) for part in text.split(",")] if text else []
    except ValueError as error:
        raise InputError(f"{flag} {text} is not a list of numbers. Part them by commas.") from error
