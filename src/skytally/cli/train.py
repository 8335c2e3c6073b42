"""The commands that train models: `train` and `study`."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from skytally.cli.flags import OutputFolder, Overwrite, add_flags
from skytally.errors import InputError
from skytally.options import TrainOptions


@add_flags(TrainOptions)
def command(
    dataset: Annotated[Path, Argument(help="A dataset of any format, or a labelled GeoTIFF.")],
    output: OutputFolder,
    overwrite: Overwrite = False,
    **options: Any,
) -> None:
    """Fine-tune the built-in detector on your imagery, or train any other. Repeat it to resume."""
    options["settings"] = _parse_settings(options["settings"] or [])
    from skytally.api.train import train

    print(train(dataset, output, overwrite=overwrite, **options))


def _parse_settings(texts: list[str]) -> dict[str, Any]:
    """Each is KEY=VALUE, where the value is JSON or else text."""
    settings: dict[str, Any] = {}
    for key, equals, value in (text.partition("=") for text in texts):
        if not equals:
            raise InputError(f"--set {key} has no value. Write KEY=VALUE, as in --set steps=500.")
        if key in settings:
            raise InputError(f"--set gives {key} twice. Give it once.")
        try:
            settings[key] = json.loads(value.lower() if value in ("True", "False") else value)
        except ValueError:
            settings[key] = value
    return settings
