"""A flag that takes one file must not drop another without a word."""

from typing import Any

from typer.core import TyperCommand

from skytally.errors import InputError

_FILES = {"FILE", "TABLE", "DIR", "DATASET", "PATH", "MODEL"}


class StrictCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        flags = [word.partition("=")[0] for word in args]
        for option in self.params:
            is_one_file = not option.multiple and option.metavar in _FILES
            if is_one_file and sum(map(flags.count, option.opts)) > 1 and option.opts[0][0] == "-":
                raise InputError(f"{option.opts[0]} takes one value, and was given several.")
        return super().parse_args(ctx, args)
