"""The `skytally` command. Its modules import nothing heavy until a command runs."""

import importlib
import sys
import warnings
from typing import Annotated, Any

import typer

from skytally import __version__
from skytally.cli.repeats import StrictCommand
from skytally.errors import SkytallyError, SkytallyWarning

_COMMANDS = "demo count detect calibrate fuse compare pansharpen train study evaluate dataset"
"""Each is a module here, with a function `command` or a group `app`."""
_INTERRUPTED = 130


def _version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


def build_app() -> typer.Typer:
    app = typer.Typer(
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

    for name in _COMMANDS.split():
        module = importlib.import_module(f"{__name__}.{name}")
        if hasattr(module, "app"):
            for command in module.app.registered_commands:
                command.cls = StrictCommand
            app.add_typer(module.app, name=name)
        else:
            app.command(name, cls=StrictCommand)(module.command)
    return app


def _show_warning(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
    kind = "Warning" if issubclass(category, SkytallyWarning) else category.__name__
    print(f"{kind}: {message}", file=sys.stderr)


def main() -> None:
    warnings.showwarning = _show_warning
    try:
        build_app()(prog_name="skytally")
    except (SkytallyError, OSError) as error:
        sys.exit(f"Error: {error}")
    except MemoryError:
        sys.exit("Error: out of memory. Nothing was replaced. Give less input at a time.")
    except SystemExit as stop:
        if stop.code == _INTERRUPTED:
            print("Interrupted. Earlier results are untouched.", file=sys.stderr)
        raise
