"""`skytally calibrate`."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from skytally.cli.flags import AsJson, OutputFile, Overwrite, Scenes, Seed, add_flags
from skytally.cli.terminal import print_json, print_table
from skytally.options import ImageryOptions, ModelOptions, RunOptions, ZoneOptions


@add_flags(ModelOptions, RunOptions)
@add_flags(ImageryOptions, without=("stac", "collection", "dates", "max_cloud_percent"))
@add_flags(ZoneOptions, only=("zone_field", "zones_crs", "layer"))
def command(
    scenes: Scenes,
    output: OutputFile,
    zones: Annotated[
        Path | None, Option(metavar="FILE", help="Five or more zones with a reference count.")
    ] = None,
    truth: Annotated[
        Path | None, Option(metavar="FILE", help="Every vehicle of three or more scenes.")
    ] = None,
    seed: Seed = 0,
    as_json: AsJson = False,
    overwrite: Overwrite = False,
    **options: Any,
) -> None:
    """Fit the threshold and the 90% interval to counts of your own."""
    from skytally.api.calibrate import calibrate
    from skytally.files.output import check_free

    check_free([output], overwrite)
    result = calibrate(scenes, zones, truth=truth, seed=seed, **options)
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
