"""Where a file is: on disk, in a zip archive or on a server. An address is always text."""

import os
import posixpath
import re
import zipfile
import zlib
from contextlib import suppress
from functools import lru_cache
from pathlib import Path, PurePosixPath
from urllib.parse import parse_qs, unquote

from skytally.errors import hide_secrets

_IN_ARCHIVE = re.compile(r"/vsizip/(?!/?vsi)(?P<archive>.+?\.zip)/(?P<member>.+)", re.IGNORECASE)
_MOST_SIDECAR_BYTES = 50_000_000


def is_url(href: str) -> bool:
    return href.startswith(("http://", "https://"))


def is_remote(href: str) -> bool:
    network_systems = ("/vsicurl", "/vsis3", "/vsigs", "/vsiaz")
    return href.startswith(network_systems) or (
        "://" in href and not href.startswith(("file", "zip:"))
    )


def strip_gdal_options(href: str) -> str:
    """The URL in GDAL's `/vsicurl?option=value&url=URL`; any other address as it is."""
    has_options = href.startswith("/vsicurl?")
    return parse_qs(href.partition("?")[2]).get("url", ["vsicurl"])[0] if has_options else href


def file_path(href: str) -> PurePosixPath:
    """The path in an address, without the user part and query of a URL, which may be secret."""
    href = strip_gdal_options(href)
    if "://" not in href:
        return PurePosixPath(href.replace(os.sep, "/"))
    return PurePosixPath(unquote(hide_secrets(href).partition("?")[0]))


def absolute_path(href: str) -> PurePosixPath:
    """As `file_path`, with all the folders above a local file."""
    return file_path(href if "://" in href or is_remote(href) else os.path.abspath(href))  # noqa: PTH100


def beside(href: str, name: str) -> str:
    """The address of a file that is named from the folder of a local one."""
    if found := _IN_ARCHIVE.fullmatch(href):
        member = posixpath.normpath(posixpath.join(posixpath.dirname(found["member"]), name))
        return f"/vsizip/{found['archive']}/{member}"
    return os.path.normpath(os.path.join(os.path.dirname(href), name))  # noqa: PTH118, PTH120


def find_beside(href: str, name: str) -> str:
    """As `beside`, but spelled as the file is, if it is there: in any case, or as `.tiff`."""
    wanted = beside(href, name)
    if is_here(wanted):
        return wanted
    with suppress(OSError, KeyError, zipfile.BadZipFile):
        if found := _IN_ARCHIVE.fullmatch(wanted):
            member = _index_archive(found["archive"])[_fold(found["member"])]
            return f"/vsizip/{found['archive']}/{member.filename}"
        path = os.path.dirname(href)  # noqa: PTH120
        for part in name.split("/"):
            spelled = _index_folder(path or ".", os.stat(path or ".").st_mtime_ns)  # noqa: PTH116
            path = os.path.join(path, spelled[_fold(part)])  # noqa: PTH118
        return path
    return wanted


def _fold(name: str) -> str:
    return name.lower().replace(".tiff", ".tif")


@lru_cache(maxsize=16)
def _index_folder(folder: str, _changed_ns: int) -> dict[str, str]:
    """The names in a folder, by their folded spelling."""
    names = [".", "..", *os.listdir(folder)]  # noqa: PTH208
    return {_fold(name): name for name in names}


def _index_archive(archive: str) -> dict[str, zipfile.ZipInfo]:
    """The files of an archive, by their names and by their folded spelling."""
    status = Path(archive).stat()
    return _read_index(archive, status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=16)
def _read_index(archive: str, _changed_ns: int, _size: int) -> dict[str, zipfile.ZipInfo]:
    with zipfile.ZipFile(archive) as opened:
        members = {member.filename: member for member in opened.infolist()}
    return {_fold(name): member for name, member in members.items()} | members


def stored_file(href: str) -> str:
    """The archive that holds a file, or else the file itself."""
    return found["archive"] if (found := _IN_ARCHIVE.fullmatch(href)) else href


def list_archive(archive: str) -> list[str]:
    """The addresses of the files in a zip archive, but for hidden ones. None if it is damaged."""
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(archive) as opened:
        names = (name for name in opened.namelist() if not re.search(r"(^|/)(\.|__MAC)|/$", name))
        return [f"/vsizip/{Path(archive).absolute()}/{name}" for name in sorted(names)]
    return []


def find_size(href: str) -> int | None:
    """The bytes in a local file; None if there is none. No server is asked."""
    with suppress(OSError, KeyError, zipfile.BadZipFile):
        if found := _IN_ARCHIVE.fullmatch(href):
            member = _index_archive(found["archive"])[found["member"]]
            return member.file_size if member.filename == found["member"] else None
        return os.path.getsize(href) if os.path.isfile(href) else None  # noqa: PTH113, PTH202
    return None


def is_here(href: str) -> bool:
    return find_size(href) is not None


def read_sidecar(href: str) -> bytes:
    """A small local file's content; nothing if it is absent, large or cannot be read."""
    with suppress(OSError, RuntimeError, zipfile.BadZipFile, zlib.error):
        if not 0 < (find_size(href) or 0) <= _MOST_SIDECAR_BYTES:
            return b""
        if found := _IN_ARCHIVE.fullmatch(href):
            with zipfile.ZipFile(found["archive"]) as archive:
                return archive.read(found["member"])
        return Path(href).read_bytes()
    return b""
