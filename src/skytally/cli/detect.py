import sys
from typing import Any

from skytally.cli.options import OutputFile, Overwrite
from skytally.cli.process import load_writer_alone, prepare_for_scanning
from skytally.cli.scan_flags import Scenes, finish, with_scan_flags


@with_scan_flags()
def command(
    output: OutputFile, scenes: Scenes = None, overwrite: Overwrite = False, **options: Any
) -> None:
    """Put each vehicle on the map.

    The output is .gpkg, .geojson, .fgb or .parquet.
    """
    prepare_for_scanning(options)
    from skytally.files.layers import driver_for
    from skytally.files.output import check_apart, check_free
    from skytally.workflows.detect import detect

    check_apart([output], [*(scenes or []), *(options["mask"] or []), *(options["model"] or [])])
    check_free([output], overwrite)
    driver = driver_for(output)
    progress_file = output.with_name(f".{output.name}.progress")
    vehicles = detect(scenes, resume=progress_file, **options)
    if driver != "Parquet":
        load_writer_alone()
    vehicles.save(output, overwrite=overwrite)
    print(f"{vehicles!r}: {output}", file=sys.stderr)
    finish(progress_file, [failure.name for failure in vehicles.failures])
