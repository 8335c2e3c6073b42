"""The `skytally` command, put together from the modules beside this one."""

import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from skytally import __version__
from skytally.cli import (
    count,
    dataset,
    evaluate,
    train,
)
from skytally.cli.flags import Command
from skytally.errors import InputError, SkytallyError, SkytallyWarning, hide_secrets

_INTERRUPTED = 130


def _version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


def build_app() -> typer.Typer:
    app = typer.Typer(
        cls=_DiscreetGroup,
        help="Count vehicles in satellite and aerial imagery.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )

    @app.callback()
    def options(
        version: Annotated[
            bool,
            typer.Option("--version", callback=_version, is_eager=True, help="Show the version."),
        ] = False,
    ) -> None: ...

    commands: dict[str, Command] = {
        "demo": count.demo,
        "count": count.count,
        "detect": count.detect,
        "calibrate": evaluate.calibrate,
        "fuse": count.fuse,
        "compare": evaluate.compare,
        "pansharpen": dataset.pansharpen,
        "train": train.train,
        "study": train.study,
    }
    for name, function in commands.items():
        app.command(name, cls=StrictCommand)(function)
    for name, group in {"evaluate": evaluate.app, "dataset": dataset.app}.items():
        for command in group.registered_commands:
            command.cls = StrictCommand
        app.add_typer(group, name=name)
    return app


def _show_warning(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
    kind = "Warning" if issubclass(category, SkytallyWarning) else category.__name__
    print(f"{kind}: {hide_secrets(message)}", file=sys.stderr)


def main() -> None:
    warnings.showwarning = _show_warning
    try:
        build_app()(prog_name="skytally")
    except (SkytallyError, OSError) as error:
        sys.exit(f"Error: {hide_secrets(error)}")
    except MemoryError:
        sys.exit("Error: out of memory. Nothing was replaced. Give less input at a time.")
    except Exception:
        sys.exit(hide_secrets(traceback.format_exc().rstrip()))
    except SystemExit as stop:
        if stop.code == _INTERRUPTED:
            print("Interrupted. Earlier results are untouched.", file=sys.stderr)
        raise


class StrictCommand(TyperCommand):
    """Refuses a flag of one value that is given twice, where Click would drop the first."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        flags = [word.partition("=")[0] for word in args]
        for option in self.params:
            is_single = option.opts[0].startswith("-") and not option.multiple
            if (
                is_single
                and sum(map(flags.count, option.opts)) > 1
                and not getattr(option, "is_flag", False)
            ):
                raise InputError(f"{option.opts[0]} takes one value, and was given several.")
        return super().parse_args(ctx, args)


class _DiscreetGroup(TyperGroup):
    """Keeps secrets out of usage errors, which Click prints itself and which quote arguments."""

    def make_context(self, *arguments: Any, **keywords: Any) -> Any:
        with _hide_in_usage_errors():
            return super().make_context(*arguments, **keywords)

    def invoke(self, ctx: Any) -> Any:
        with _hide_in_usage_errors():
            return super().invoke(ctx)


@contextmanager
def _hide_in_usage_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Typer does not export the class of all its usage errors
        if isinstance(getattr(error, "message", None), str):
            vars(error)["message"] = hide_secrets(vars(error)["message"])
        raise
