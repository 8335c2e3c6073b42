"""Writing output, so that it appears whole or not at all."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from skytally.errors import OutputError
from skytally.options import PathLike

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray
import warnings


def check_free(paths: Iterable[PathLike], overwrite: bool, inputs: Iterable[object] = ()) -> None:
    """Refuse to replace an input, or anything unasked. Call it before long work, too."""
    read = {path.resolve() for path in input_paths(*inputs)}
    for path in paths:
        if Path(path).resolve() in read:
            raise OutputError(f"{path} is an input, and would be replaced. Write elsewhere.")
        if not overwrite and Path(path).exists():
            raise OutputError(f"{path} exists. Choose another name, or pass --overwrite.")


def input_paths(*arguments: object) -> list[Path]:
    """The files and folders that a command's arguments name, as absolute paths."""
    paths = []
    for given in arguments:
        if isinstance(given, Mapping | list | tuple):
            paths += input_paths(*(given.values() if isinstance(given, Mapping) else given))
        elif isinstance(given, str | os.PathLike) and os.path.exists(given):  # noqa: PTH110
            paths.append(Path(given).absolute())
    return paths


@contextmanager
def staged_folder(
    folder: PathLike,
    overwrite: bool = False,
    inputs: Iterable[object] = (),
    superseded: Iterable[str] = (),
) -> Iterator[Path]:
    """Yield a scratch folder whose entries move into `folder` once all are written.

    An entry replaces its namesake whole. Whatever else `folder` holds is left alone, and an
    error or interrupt at any point leaves it as it was. With `overwrite`, the `superseded`
    entries of earlier output go too, whether or not they are written again.
    """
    target = Path(folder)
    created = not target.exists()
    try:
        target.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".skytally-", dir=target) as scratch:
            new, old = Path(scratch, "new"), Path(scratch, "old")
            new.mkdir()
            old.mkdir()
            yield new
            check_free((target / entry.name for entry in new.iterdir()), overwrite, inputs)
            _swap(new, target, old, superseded if overwrite else ())
    except OSError as error:
        if error.filename and target.absolute() not in _lineage(error.filename):
            raise
        cause = error.strerror or error
        raise OutputError(f"Cannot write to {target}: {cause}. Nothing was replaced.") from error
    finally:
        if created and target.is_dir() and not any(target.iterdir()):
            target.rmdir()


@contextmanager
def staged_file(
    path: PathLike, overwrite: bool = False, inputs: Sequence[object] = ()
) -> Iterator[Path]:
    """Yield a scratch path of the same name, which becomes `path` once it is written."""
    target = Path(path)
    if target.is_dir():
        raise OutputError(f"{target} is a folder. Give a file name.")
    check_free([target], overwrite, inputs)
    with staged_folder(target.parent, overwrite) as scratch:
        yield scratch / target.name


@contextmanager
def working_file(path: Path) -> Iterator[Path]:
    """As `staged_file`, for a cache or checkpoint of skytally's own, which is always replaced."""
    with staged_file(path, overwrite=True) as scratch:
        yield scratch


def _lineage(filename: str) -> list[Path]:
    path = Path(filename).absolute()
    return [path, *path.parents]


def _swap(new: Path, target: Path, old: Path, superseded: Iterable[str]) -> None:
    written = sorted(entry.name for entry in new.iterdir())
    moves = [
        (target / name, old / name) for name in {*written, *superseded} if (target / name).exists()
    ]
    moves += [(new / name, target / name) for name in written]
    started = []
    try:
        for source, destination in moves:
            started.append((source, destination))
            source.rename(destination)
    except BaseException:
        for source, destination in reversed(started):
            if not source.exists():
                destination.rename(source)
        raise


DRIVERS = {
    ".gpkg": "GPKG",
    ".geojson": "GeoJSON",
    ".json": "GeoJSON",
    ".fgb": "FlatGeobuf",
    ".parquet": "Parquet",
    ".geoparquet": "Parquet",
}


def driver_for(path: PathLike) -> str:
    """The format that a file name stands for."""
    if (suffix := Path(path).suffix.lower()) not in DRIVERS:
        raise OutputError(f"{path}: end the name in .gpkg, .geojson, .fgb or .parquet.")
    return DRIVERS[suffix]


def write_features(
    path: PathLike,
    shapes: NDArray[np.object_],
    fields: dict[str, NDArray[Any]],
    crs: str | None,
    kind: str,
    metadata: dict[str, str] | None = None,
) -> None:
    """Write one layer through GDAL. Masked values become nulls."""
    import numpy as np
    import shapely
    from pyogrio import errors, raw

    driver = driver_for(path)
    taken = {name.lower() for name in fields}
    spare = {"FID": "fid_" if "fid" in taken else "fid"}
    spare["GEOMETRY_NAME"] = "geom_" if "geom" in taken else "geom"
    # Only a GeoPackage has metadata. The others keep it as their description.
    described = {"DESCRIPTION": json.dumps(metadata)} if metadata else {}
    options = {
        "GPKG": spare,
        "GeoJSON": {"COORDINATE_PRECISION": "8", **described},
        "FlatGeobuf": described,
    }
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "'crs' was not provided")
            raw.write(
                str(path),
                shapely.to_wkb(shapes),
                [np.ma.getdata(values) for values in fields.values()],
                list(fields),
                [v.mask if np.ma.is_masked(v) else None for v in fields.values()],  # type: ignore[attr-defined]
                driver=driver,
                geometry_type=kind,
                crs=crs,
                layer_metadata=metadata if driver == "GPKG" else None,
                # GDAL before 3.7 warns about the newer GeoPackage version.
                dataset_options={"VERSION": "1.2"} if driver == "GPKG" else {},
                layer_options=options[driver],
            )
        if driver != "GPKG":  # these drivers can run out of space without a word
            _check_complete(path, len(shapes))
    except (errors.DataSourceError, errors.DataLayerError) as error:
        cause = str(error).splitlines()[0][-120:]
        raise OutputError(
            f"Cannot write {Path(path).name}; is the disk full? ({cause}) Nothing was replaced."
        ) from error


def _check_complete(path: PathLike, features: int) -> None:
    import pyogrio

    if features and len(pyogrio.read_bounds(path)[0]) != features:
        raise pyogrio.errors.DataLayerError("the file is incomplete")
