"""Flags that several commands share, so that each means one thing everywhere."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import fields
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from skytally.options import Options

Command = Callable[..., None]

Scenes = Annotated[
    list[str] | None,
    Argument(metavar="SCENE", help="Rasters, folders, globs, COG URLs, or STAC items."),
]
OutputFile = Annotated[Path, Option("--output", "-o", metavar="FILE", help="The file to write.")]
OutputFolder = Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder to fill.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what skytally wrote there before.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Seed = Annotated[int, Option(help="Seeds every random choice.")]
Report = Annotated[
    Path | None, Option("--output", "-o", metavar="DIR", help="Also write a report with figures.")
]


def add_flags(
    *kinds: type[Options], only: Collection[str] = (), without: Collection[str] = ()
) -> Callable[[Command], Command]:
    """Give a command a flag for each option of these classes. They arrive in its `**options`."""
    flags = [
        inspect.Parameter(
            each.name,
            inspect.Parameter.KEYWORD_ONLY,
            default=each.default,
            annotation=Annotated[
                flag.type | None, Option(flag.name, metavar=flag.metavar, help=flag.help)
            ],
        )
        for kind in kinds
        for each in fields(kind)
        if (flag := each.metadata["flag"]).name
        if each.name not in without and (not only or each.name in only)
    ]

    def add(command: Command) -> Command:
        signature = inspect.signature(command)
        own = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
        vars(command)["__signature__"] = signature.replace(parameters=[*own, *flags])
        return command

    return add
