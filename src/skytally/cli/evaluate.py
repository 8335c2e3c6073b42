import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from skytally.cli.flags import AsJson, Matching, Overlays, Overwrite, Report, Within
from skytally.cli.terminal import print_json, print_table
from skytally.options import parse_size

app = Typer(help="Score boxes or counts against a reference.", no_args_is_help=True)


@app.command()
def boxes(
    truth: Annotated[Path, Argument(metavar="TRUTH", help="COCO, YOLO or a vector file.")],
    predictions: Annotated[
        list[str],
        Argument(
            metavar="PREDICTIONS...",
            help="COCO results, YOLO text or vector files, each also as NAME=FILE.",
        ),
    ],
    match: Matching = "auto",
    iou: Annotated[float, Option(metavar="SHARE", help="For precision, recall and F1.")] = 0.5,
    distance_m: Annotated[
        float | None,
        Option("--distance", metavar="M", help="Match centres within this. [default: 2]"),
    ] = None,
    conf: Annotated[
        float | None,
        Option(
            metavar="SCORE", min=0, max=1, help="The least score, for precision, recall and F1."
        ),
    ] = None,
    class_map: Annotated[
        str | None, Option(metavar="MAP", help="Rename the labels' classes: Bus=large,Car=car.")
    ] = None,
    one_class: Annotated[bool, Option("--one-class", help="Disregard classes.")] = False,
    sizes: Annotated[
        tuple[float, float] | None,
        Option(
            metavar="AREA AREA",
            help="Where small and medium end. [default: 1024 9216 px², or 12 25 m²]",
        ),
    ] = None,
    images: Annotated[
        Path | None, Option(metavar="PATH", help="The images, or the scene of vector labels.")
    ] = None,
    image_size: Annotated[
        str | None, Option(metavar="WxH", help="Of images that are absent.")
    ] = None,
    gsd_m: Annotated[
        float | None,
        Option("--gsd", metavar="M", help="Pixel size of images that are not on the map."),
    ] = None,
    split: Annotated[
        str | None, Option(metavar="NAME", help="[default: those with predictions]")
    ] = None,
    within: Within = None,
    as_json: AsJson = False,
    output: Report = None,
    overlays: Overlays = 6,
    overwrite: Overwrite = False,
) -> None:
    """Precision, recall, F1 and mAP, per class and size, with the breakdown of errors."""
    from skytally.api.evaluate_boxes import evaluate_boxes
    from skytally.report.headings import HEADINGS

    _check_free(output, overwrite, "mistakes.gpkg", [truth, *predictions])
    result = evaluate_boxes(
        truth,
        predictions,
        match="distance" if match == "auto" and distance_m is not None else match,
        iou=iou,
        distance_m=2.0 if distance_m is None else distance_m,
        conf=conf,
        class_map=class_map,
        one_class=one_class or None,
        size_edges=sizes,
        images=images,
        image_size=parse_size(image_size),
        gsd_m=gsd_m,
        split=split,
        within=within,
    )
    page = output and result.save(output, overwrite=overwrite, overlays=overlays)
    if as_json:
        print_json(result.to_dict())
    else:
        print(result.method, file=sys.stderr)
        print_table(result.summary.dropna(axis=1, how="all").rename(columns=HEADINGS), 1000)
        if len(breakdown := result.breakdown):
            print()
            print_table(breakdown, 1000)
    if page:
        print(f"Open {page}", file=sys.stderr)


@app.command()
def counts(
    table: Annotated[
        Path, Argument(metavar="TABLE", help="CSV or Excel with zone, reference and count.")
    ],
    as_json: AsJson = False,
    output: Report = None,
    overwrite: Overwrite = False,
) -> None:
    """Counting error per zone and over zones. It takes the zones.csv of `count` as it is."""
    from skytally.api.evaluate_counts import evaluate_counts

    _check_free(output, overwrite, "zone_errors.csv", [table])
    result = evaluate_counts(table)
    page = output and result.save(output, overwrite=overwrite)
    if as_json:
        print_json(result.to_dict())
    else:
        print_table(result.brief())
        print()
        print_table(result.figures())
    if page:
        print(f"Open {page}", file=sys.stderr)


def _check_free(output: Path | None, overwrite: bool, own: str, inputs: list[Any]) -> None:
    from skytally.files.output import check_free

    if output:
        files = [output / name for name in ("report.html", "metrics.csv", own)]
        check_free(files, overwrite, inputs)
