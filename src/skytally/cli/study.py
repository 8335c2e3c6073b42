import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from skytally.cli.flags import OutputFolder
from skytally.cli.terminal import print_table

_SHOWN = "strategy", "test", "model", "conf", "map50", "f1", "centre_f1", "mean_abs_rel_error"


def command(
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
