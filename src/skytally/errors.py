"""Every error and warning that skytally raises on purpose."""

import importlib
from types import ModuleType


class SkytallyError(Exception):
    """The root error. Its message is one line: the value at fault, then the remedy."""


class InputError(SkytallyError, ValueError):
    """A file or setting cannot be used as given."""


class ImageryError(InputError):
    """A scene cannot be read, or cannot show vehicles."""


class ModelError(SkytallyError):
    """A model cannot be loaded or run."""


class MissingBackendError(ModelError):
    """An optional part is not installed."""


class OutputError(SkytallyError):
    """A result cannot be written."""


class SkytallyWarning(UserWarning):
    """The root warning."""


class ImageryWarning(SkytallyWarning):
    """A scene is usable, with a doubt."""


class ModelWarning(SkytallyWarning):
    """A model is usable, with a doubt."""


class DataWarning(SkytallyWarning):
    """Part of a table, zone file or dataset was left out or left empty."""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingBackendError(
            f"{module} cannot be imported ({error}). "
            f"Install it from the skytally checkout: pip install '.[{extra}]'"
        ) from error
