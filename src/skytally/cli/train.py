"""The commands that train models: `train` and `study`."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from skytally.cli.flags import OutputFolder, Overwrite, add_flags
from skytally.cli.terminal import print_table
from skytally.errors import InputError
from skytally.options import TrainOptions


@add_flags(TrainOptions)
def train(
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


_SHOWN = "strategy", "test", "model", "conf", "map50", "f1", "centre_f1", "mean_abs_rel_error"


def study(
    file: Annotated[Path, Argument(metavar="STUDY.toml", help="The data, models and grid.")],
    output: OutputFolder,
    device: Annotated[str, Option(metavar="cpu|cuda", help="Where to train and predict.")] = "cpu",
    only: Annotated[
        str | None,
        Option(metavar="GLOB", help="Train just the matching runs; score none."),
    ] = None,
    just_list: Annotated[bool, Option("--list", help="List the runs, and train none.")] = False,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Train again the runs whose settings or data changed.")
    ] = False,
) -> None:
    """Train and score a grid of models, and write its tables. Finished runs are skipped."""
    from skytally.api.study import list_runs, study, train_runs

    if just_list:
        for name, is_finished in list_runs(file, output, only or "*").items():
            print(name, "finished" if is_finished else "waiting", sep="\t")
    elif only:
        print(*train_runs(file, output, only, device=device, overwrite=overwrite), sep="\n")
    else:
        result = study(file, output, device=device, overwrite=overwrite)
        for table in (result.strategies.filter(_SHOWN), result.matrix, result.baseline):
            if len(table):
                print_table(table)
        print(f"Wrote {output / 'report.html'}", file=sys.stderr)
