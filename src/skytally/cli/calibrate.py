"""`skytally calibrate`."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from skytally.cli.options import AsJson, Layer, OutputFile, Overwrite, Seed, ZoneField, ZonesCrs
from skytally.cli.scan_flags import Scenes, with_scan_flags
from skytally.cli.terminal import print_json, print_table


@with_scan_flags("stac", "collection", "dates", "max_cloud_percent")
def command(
    scenes: Scenes,
    output: OutputFile,
    zones: Annotated[
        Path | None, Option(metavar="FILE", help="Five or more zones with a reference count.")
    ] = None,
    truth: Annotated[
        Path | None, Option(metavar="FILE", help="Every vehicle of three or more scenes.")
    ] = None,
    zone_field: ZoneField = None,
    zones_crs: ZonesCrs = None,
    layer: Layer = None,
    seed: Seed = 0,
    as_json: AsJson = False,
    overwrite: Overwrite = False,
    **options: Any,
) -> None:
    """Fit the threshold and the 90% interval to counts of your own."""
    from skytally.files.output import check_free
    from skytally.workflows.calibrate import calibrate

    check_free([output], overwrite)
    reading: dict[str, Any] = {"zone_field": zone_field, "zones_crs": zones_crs, "layer": layer}
    result = calibrate(scenes, zones, truth=truth, seed=seed, **reading, **options)
    result.save(output, overwrite=overwrite)
    if as_json:
        tables = {"errors": result.errors, "intervals": result.intervals}
        print_json({"conf": result.calibration.conf, **tables})
    else:
        print(result.headline)
        for table in result.tables:
            print()
            print_table(table)
    print(f"Wrote {output}. Use it with: skytally count --calibration", file=sys.stderr)
