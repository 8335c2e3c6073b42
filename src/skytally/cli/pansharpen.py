"""`skytally pansharpen`."""

from typing import Annotated

from typer import Argument, Option

from skytally.cli.flags import OutputFile, Overwrite


def command(
    pan: Annotated[str, Argument(metavar="PAN", help="The panchromatic image.")],
    ms: Annotated[str, Argument(metavar="MS", help="The multispectral image.")],
    output: OutputFile,
    bands: Annotated[
        str | None, Option(metavar="R,G,B", help="Write only these bands, as red, green and blue.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Sharpen a multispectral image by Gram-Schmidt, to a Cloud Optimized GeoTIFF."""
    from skytally.api.pansharpen import pansharpen

    print(pansharpen(pan, ms, output, bands=bands, overwrite=overwrite))
