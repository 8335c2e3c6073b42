import sys
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from skytally.cli.options import Layer, OutputFolder, Overwrite, ZoneField, ZonesCrs
from skytally.cli.process import prepare_for_scanning
from skytally.cli.scan_flags import Scenes, finish, with_scan_flags
from skytally.cli.terminal import print_table


@with_scan_flags()
def command(
    output: OutputFolder,
    scenes: Scenes = None,
    zones: Annotated[
        list[Path] | None,
        Option(
            metavar="FILE",
            help="Outlines of lots, or lines of roads; repeatable. [default: each scene]",
        ),
    ] = None,
    capacity: Annotated[
        Path | None, Option(metavar="TABLE", help="CSV or Excel with zone and capacity.")
    ] = None,
    zone_field: ZoneField = None,
    zones_crs: ZonesCrs = None,
    layer: Layer = None,
    split: Annotated[
        bool, Option("--split", help="Make each part of a MultiPolygon a zone.")
    ] = False,
    road_width_m: Annotated[
        float | None, Option("--road-width", metavar="M", help="The width of line zones.")
    ] = None,
    assign: Annotated[
        str, Option(metavar="RULE", help="centroid, intersects or overlap.")
    ] = "centroid",
    ratio: Annotated[float, Option(metavar="SHARE", help="Of a vehicle, for overlap.")] = 0.5,
    buffer_m: Annotated[float, Option("--buffer", metavar="M", help="Widen the zones.")] = 0.0,
    detections: Annotated[
        Path | None, Option(metavar="FILE", help="Count these saved vehicles.")
    ] = None,
    calibration: Annotated[
        Path | None, Option(metavar="FILE", help="What `calibrate` wrote.")
    ] = None,
    overwrite: Overwrite = False,
    **options: Any,
) -> None:
    """Count the vehicles in each zone, and write a report."""
    prepare_for_scanning(options)
    from skytally.detectors.builtin.detector import cool_down
    from skytally.files.output import check_apart, check_free
    from skytally.workflows.count import count
    from skytally.workflows.counts import FILES

    outputs = [output / name for name in FILES]
    check_apart(
        outputs,
        [capacity, detections, *chain(zones or [], options["mask"] or [], options["model"] or [])],
    )
    check_free(outputs, overwrite)
    progress_file = output / ".progress"
    counts = count(
        scenes,
        zones or None,
        assign=assign,
        ratio=ratio,
        buffer_m=buffer_m,
        capacity=capacity,
        zone_field=zone_field,
        zones_crs=zones_crs,
        layer=layer,
        split=split,
        road_width_m=road_width_m,
        detections=detections,
        calibration=calibration,
        resume=progress_file,
        **options,
    )
    cool_down()  # the report needs the room
    counts.save(output, overwrite=overwrite)
    print_table(counts.brief())
    print(f"Open {output / 'report.html'}", file=sys.stderr)
    finish(progress_file, [failure.name for failure in counts.failures])
