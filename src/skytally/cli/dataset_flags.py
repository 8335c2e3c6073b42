"""The flags that the `dataset` commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from skytally.cli.flags import add_flags
from skytally.options import DatasetOptions

SourceArgument = Annotated[
    Path, Argument(metavar="SOURCE", help="A dataset's folder, its label file, or a GeoTIFF.")
]
SourceArguments = Annotated[list[Path], Argument(metavar="SOURCE...", help="Datasets.")]
Output = Annotated[
    Path,
    Option(
        "--output", "-o", metavar="OUT", help="A folder, or a .json file for COCO labels alone."
    ),
]
To = Annotated[str, Option("--to", metavar="FORMAT", help="coco, yolo, yolo-obb, dota or vme.")]
Split = Annotated[
    str | None,
    Option(metavar="80/10/10", help="Split anew into train, val and test that share no ground."),
]
ImageFiles = Annotated[
    str,
    Option(metavar="link|copy|none", help="Hard-link the images, copy them, or leave them out."),
]
By = Annotated[
    str | None, Option(metavar="FIELD", help="Compare by split, source, gsd_m or an image field.")
]


with_read_flags = add_flags(DatasetOptions)
