"""Writing output, so that it appears whole or not at all, and costs the user no file.

With `overwrite`, only what skytally wrote is replaced or removed, and never an input. An output
folder has a manifest of those files; others are recognised by `signatures`.
"""

from __future__ import annotations

import json
import os
import shutil
import sqlite3
import tempfile
import warnings
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from skytally.errors import OutputError
from skytally.files.signatures import Signatures, is_dataset_file
from skytally.options import Options, PathLike

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

MANIFEST = ".written-by-skytally"
_MANIFEST_VERSION = 1
_MODEL_SUFFIXES = (".onnx", ".safetensors", ".pt", ".pth")
_EDITABLE = (".csv", ".txt", ".json", ".geojson", ".kml", ".shp", ".dbf")
_CACHES = {".gpkg": (".gpkg-wal", ".gpkg-shm"), ".shp": (".qix", ".sbn", ".sbx")}
"""Logs and indexes that other programs keep beside a file, and would apply to the new one."""


def check_free(paths: Iterable[PathLike], overwrite: bool, inputs: Iterable[object] = ()) -> None:
    """Refuse, before long work, files and folders that could not be written after it."""
    targets, inputs = list(map(Path, paths)), list(inputs)
    for folder in dict.fromkeys(path.parent for path in targets):
        with _report_write_errors(folder):
            nearest = next(p for p in (folder, *folder.parents) if p.is_symlink() or p.exists())
            tempfile.TemporaryFile(dir=nearest).close()
            _clear_dead_scratch(folder)
            earlier = _EarlierOutput(folder, overwrite, inputs)
            for path in (path for path in targets if path.parent == folder):
                if not earlier.claim(path.name) and not _is_empty(path):
                    raise _not_ours(earlier.edited[0] if earlier.edited else path)
            # The user's files can stay beside ours, but an edited one of ours is in the way.
            if earlier.edited:
                raise _not_ours(earlier.edited[0])


def input_paths(*arguments: object) -> list[Path]:
    """The files and folders that a command's arguments name, as absolute paths."""
    paths = []
    for given in arguments:
        if isinstance(given, Mapping | Options):
            paths += input_paths(*(given if isinstance(given, Mapping) else vars(given)).values())
        elif isinstance(given, list | tuple | set):
            paths += input_paths(*given)
        elif isinstance(given, str | os.PathLike):
            text = os.fspath(given)  # it may be CONFIG.py,CHECKPOINT.pth
            named = dict.fromkeys([text, *map(str.strip, text.split(","))])
            paths += [Path(name).absolute() for name in filter(os.path.exists, named)]
    return paths


@contextmanager
def staged_folder(
    folder: PathLike,
    overwrite: bool = False,
    inputs: Iterable[object] = (),
    superseded: Iterable[str] = (),
) -> Iterator[Path]:
    """Yield a scratch folder whose entries move into `folder` once all are written.

    An entry replaces our own files under its name; with `overwrite`, those under the `superseded`
    names go too. All else stays, and an error, interrupt or kill leaves the folder as it was.
    """
    with _open_scratch(target := Path(folder)) as new:
        yield new
        _replace(new, _EarlierOutput(target, overwrite, inputs), superseded, add_manifest=True)


@contextmanager
def staged_file(
    path: PathLike, overwrite: bool = False, inputs: Sequence[object] = (), is_signed: bool = True
) -> Iterator[Path]:
    """Yield a scratch path of the same name, which becomes `path` once it is written.

    Args:
        is_signed: `signatures` will know it again. Otherwise it is noted in a manifest.
    """
    if (target := Path(path)).is_dir():
        raise OutputError(f"{target} is a folder. Give a file name.")
    check_free(parts := list_parts(target), overwrite, inputs)
    with _open_scratch(target.parent) as new:
        yield new / target.name
        earlier = _EarlierOutput(target.parent, overwrite, inputs)
        add_manifest = not is_signed or target.name in earlier.stamps
        _replace(new, earlier, [part.name for part in parts], add_manifest)


def list_parts(path: Path) -> list[Path]:
    """The files that writing to a path makes: for a Shapefile, five."""
    if path.suffix.lower() != ".shp":
        return [path]
    return [path.with_suffix(suffix) for suffix in (".shp", ".shx", ".dbf", ".prj", ".cpg")]


@contextmanager
def working_file(path: Path) -> Iterator[Path]:
    """As `staged_file`, for a cache or checkpoint of skytally's own, which is always replaced."""
    with _open_scratch(path.parent) as new:
        yield new / path.name
        (new / path.name).replace(path)


class _EarlierOutput:
    """What a folder holds of skytally's, and whether it may go. Names are paths within it.

    Attributes:
        stamps: The manifest: the `_stamp` of each file, as it was written.
        edited: The files met so far that are in the manifest, and have changed since.
    """

    def __init__(self, folder: Path, overwrite: bool, inputs: Iterable[object]) -> None:
        self.folder, self.overwrite, self._inputs = folder, overwrite, list(inputs)
        self.stamps: dict[str, list[int]] = {}
        self.edited: list[Path] = []
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            manifest = json.loads((folder / MANIFEST).read_bytes())
            if manifest["format_version"] > _MANIFEST_VERSION:
                raise OutputError(f"{folder} is from a later skytally. Upgrade or write elsewhere.")
            self.stamps = dict(manifest["files"])
            self._saved_ns = (folder / MANIFEST).stat().st_mtime_ns

    def claim(self, name: str) -> list[str]:
        """Our own parts of an entry that is to be written, if they may be replaced."""
        path = self.folder / name
        if self.is_input(name):
            raise OutputError(f"{path} is an input, and would be replaced. Write elsewhere.")
        own = self.find_own(name) if path.exists() else []
        if not self.overwrite and (own or (path.is_file() and _is_empty(path))):
            raise OutputError(f"{path} exists. Choose another name, or pass --overwrite.")
        return own

    def is_input(self, name: str) -> bool:
        """Whether the entry is an input by any path, holds one, or is read with this folder."""
        if not (path := self.folder / name).exists():
            return False
        read, holders = self._read
        is_data = path.is_dir() and not name.startswith("report_")
        is_data = is_data or path.suffix in _MODEL_SUFFIXES or is_dataset_file(path)
        return _identify(path) in read | holders or (is_data and _identify(self.folder) in read)

    @cached_property
    def _read(self) -> tuple[set[object], set[object]]:
        """The identities of the inputs, and of the folders above them."""
        read = [path.resolve() for path in input_paths(self._inputs)]
        holders = {parent for path in read for parent in path.parents}
        return set(map(_identify, read)), set(map(_identify, holders))

    def find_own(self, name: str) -> list[str]:
        """The entry, if all of it is ours; else those of its files and folders that are."""
        signatures = Signatures(self.folder, self.stamps)

        def search(name: str, entry: Path | os.DirEntry[str]) -> list[str]:
            if entry.is_symlink() or not (entry.is_file() or entry.is_dir()):
                return []
            if entry.is_dir():
                inner = {f"{name}/{each.name}": each for each in os.scandir(entry)}
                own = [part for pair in inner.items() for part in search(*pair)]
                return [name] if own and own == list(inner) else own
            # A GIS changes a GeoPackage just by opening it, so its layers decide.
            if name not in self.stamps or name.endswith(".gpkg"):
                return [name] if signatures.is_own(name) else []
            (size, checksum, mtime_ns), now = self.stamps[name], entry.stat()
            is_untouched = now.st_mtime_ns == mtime_ns < self._saved_ns
            if now.st_size == size and (is_untouched or _stamp(os.fspath(entry))[1] == checksum):
                return [name]
            self.edited += [] if _is_empty(Path(entry)) else [Path(entry)]
            return []

        return search(name, self.folder / name)


def _identify(path: Path) -> object:
    """The same for a file by any name: through a link, or in another case."""
    status = path.stat()
    return status.st_dev, status.st_ino


def _stamp(path: str) -> list[int]:
    """The size, a checksum and the time. Of an image or a model, only the start is summed."""
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        status, checksum = os.fstat(file.fileno()), zlib.crc32(file.read(4096))
        while status.st_size > 4096 and path.endswith(_EDITABLE) and (more := file.read(1 << 20)):
            checksum = zlib.crc32(more, checksum)
    return [status.st_size, checksum, status.st_mtime_ns]


def _is_empty(path: Path) -> bool:
    """Whether nothing is there but, at most, an empty file or a folder with nothing in it."""
    if path.is_symlink() or not path.exists():
        return not path.is_symlink()
    if path.is_dir():
        return not path.suffix and not any(path.iterdir())
    return path.is_file() and not path.stat().st_size


def _not_ours(path: Path) -> OutputError:
    return OutputError(
        f"{path} exists, and is not as skytally wrote it, so even --overwrite does not replace it. "
        "Move it, or write elsewhere."
    )


def _replace(
    new: Path, earlier: _EarlierOutput, superseded: Iterable[str], add_manifest: bool
) -> None:
    """Move the earlier output out and the new in, after noting the moves for `_undo_moves`."""
    folder, written = earlier.folder, sorted(entry.name for entry in new.iterdir())
    outgoing = {own for name in written for own in earlier.claim(name)}
    for name in set(superseded) - set(written) if earlier.overwrite else ():
        outgoing.update(() if earlier.is_input(name) else earlier.find_own(name))
    for stem, suffix in list(map(os.path.splitext, outgoing)):
        outgoing |= {stem + e for e in _CACHES.get(suffix, ()) if (folder / (stem + e)).exists()}
    if add_manifest:
        stamps = {n: s for n, s in earlier.stamps.items() if n.split("/")[0] not in written}
        for parent, _, names in os.walk(new):
            inner = "".join(f"{part}/" for part in Path(parent).relative_to(new).parts)
            stamps |= {inner + name: _stamp(f"{parent}/{name}") for name in names}
        manifest = {"format_version": _MANIFEST_VERSION, "files": stamps}
        (new / MANIFEST).write_text(json.dumps(manifest))
        outgoing |= {MANIFEST} if (folder / MANIFEST).exists() else set()

    def find_incoming(entry: Path) -> list[str]:
        path = folder / (name := entry.relative_to(new).as_posix())
        if name in outgoing or not os.path.lexists(path):
            return [name]
        if entry.is_dir() and path.is_dir() and not path.is_symlink():
            return [part for inner in entry.iterdir() for part in find_incoming(inner)]
        if not _is_empty(path):
            raise _not_ours(path)
        outgoing.add(name)
        return [name]

    incoming = [name for entry in sorted(new.iterdir()) for name in find_incoming(entry)]
    (replaced := new.with_name("replaced")).mkdir()
    moves = [(folder / name, replaced / str(n)) for n, name in enumerate(sorted(outgoing))]
    moves += [(new / name, folder / name) for name in incoming]
    notes = [(*(str(p.relative_to(folder)) for p in m), m[0].lstat().st_mtime_ns) for m in moves]
    (journal := new.with_name("moves.json")).write_text(json.dumps(notes))
    for source, destination in moves:
        source.rename(destination)
    journal.unlink()


def _undo_moves(scratch: Path) -> None:
    """Put back what an unfinished `_replace` moved. Whatever has changed since stays."""
    journal, folder = scratch / "moves.json", scratch.parent.resolve()
    with suppress(FileNotFoundError, ValueError):  # it had not begun, or it had finished
        for source, destination, mtime_ns in reversed(json.loads(journal.read_bytes())):
            origin, moved = (folder / source).resolve(), (folder / destination).resolve()
            is_inside = folder in origin.parents and folder in moved.parents
            was_moved = is_inside and moved.exists() and moved.stat().st_mtime_ns == mtime_ns
            if was_moved and not origin.exists():
                origin.parent.mkdir(parents=True, exist_ok=True)
                moved.rename(origin)
    journal.unlink(missing_ok=True)
    shutil.rmtree(scratch / "replaced", ignore_errors=True)


@contextmanager
def _open_scratch(folder: Path) -> Iterator[Path]:
    """Yield an empty folder hidden in `folder`, locked so that no other run clears it away."""
    with _report_write_errors(folder):
        is_new = not folder.exists()
        folder.mkdir(parents=True, exist_ok=True)
        _clear_dead_scratch(folder)
        scratch = folder / Path(tempfile.mkdtemp(prefix=".skytally-", dir=folder)).name
    try:
        with _report_write_errors(folder, within=folder), _lock(scratch):
            (scratch / "new").mkdir()
            try:
                yield scratch / "new"
            finally:
                _undo_moves(scratch)
    finally:
        if not (scratch / "moves.json").exists():  # else the next run finishes the undoing
            shutil.rmtree(scratch, ignore_errors=True)
        if is_new and not any(folder.iterdir()):
            folder.rmdir()


def _clear_dead_scratch(folder: Path) -> None:
    """Undo and remove what killed runs left. Release 0.2 kept replaced files in `old`."""
    for scratch in folder.glob(".skytally-????????"):
        if (scratch / "new").is_dir() and not any(scratch.glob("old/*")):
            with suppress(OSError):
                with _lock(scratch) as is_locked:
                    if not is_locked:
                        continue
                    _undo_moves(scratch)
                shutil.rmtree(scratch)


@contextmanager
def _lock(scratch: Path) -> Iterator[bool]:
    """Yield whether the lock was won. SQLite's works on every system, and ends with its process."""
    with ExitStack() as stack:
        try:
            database = stack.enter_context(closing(sqlite3.connect(scratch / "lock", timeout=0)))
            is_locked = bool(database.execute("BEGIN EXCLUSIVE"))
        except sqlite3.Error:
            is_locked = False
        yield is_locked


@contextmanager
def _report_write_errors(folder: Path, within: Path | None = None) -> Iterator[None]:
    """An OSError as a refusal, unless it names a file that is not `within`, such as an input."""
    try:
        yield
    except OSError as error:
        if within and not Path(error.filename or within).resolve().is_relative_to(within.resolve()):
            raise
        cause = error.strerror or error
        raise OutputError(f"Cannot write to {folder}: {cause}. Nothing was replaced.") from error


DRIVERS = {
    ".gpkg": "GPKG",
    ".geojson": "GeoJSON",
    ".json": "GeoJSON",
    ".fgb": "FlatGeobuf",
    ".parquet": "Parquet",
    ".geoparquet": "Parquet",
}
"""The formats that hold metadata, such as the record of saved vehicles."""
PLAIN_DRIVERS = {".csv": "CSV", ".kml": "KML", ".shp": "ESRI Shapefile"}


def driver_for(path: PathLike) -> str:
    """The format that a file name stands for."""
    if driver := (DRIVERS | PLAIN_DRIVERS).get(Path(path).suffix.lower()):
        return driver
    raise OutputError(
        f"{path}: end the name in .gpkg, .geojson, .fgb, .parquet, .csv, .kml or .shp."
    )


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
    metadata = {"written_by": "skytally", **(metadata or {})}
    # Only a GeoPackage has metadata. The others keep it as their description.
    described = {"DESCRIPTION": json.dumps(metadata)}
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
                promote_to_multi=kind.startswith("Multi"),
                crs=crs,
                layer_metadata=metadata if driver == "GPKG" else None,
                # GDAL before 3.7 warns about the newer GeoPackage version.
                dataset_options={"VERSION": "1.2"} if driver == "GPKG" else {},
                layer_options=options.get(driver, {}),
            )
        # The other drivers can run out of space without a word.
        if driver != "GPKG" and len(shapes) and not _is_complete(Path(path), len(shapes)):
            raise errors.DataLayerError("the file is incomplete")
    except (errors.DataSourceError, errors.DataLayerError) as error:
        cause = str(error).splitlines()[0][-120:]
        raise OutputError(
            f"Cannot write {Path(path).name}; is the disk full? ({cause}) Nothing was replaced."
        ) from error


def _is_complete(path: Path, features: int) -> bool:
    from pyogrio import read_bounds

    if driver_for(path) != "KML":
        return len(read_bounds(list_parts(path)[0])[0]) == features
    with path.open("rb") as file:  # GDAL would read all of it into memory, many times over
        file.seek(max(path.stat().st_size - 20, 0))
        return b"</kml>" in file.read()
