"""What can be told of an input file before it is read: its kind, size and identity."""

import base64
import hashlib
import re
import zipfile
from functools import reduce
from pathlib import Path

from skytally.errors import InputError
from skytally.options import PathLike

GEO_SUFFIXES = (".tif", ".tiff", ".vrt", ".jp2")
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp")
IMAGE_SUFFIXES = (*PICTURE_SUFFIXES, *GEO_SUFFIXES)
RASTER_SUFFIXES = (*GEO_SUFFIXES, ".img", ".ntf", ".nitf")
"""The formats in which scenes are delivered."""
SCENE_SUFFIXES = (*RASTER_SUFFIXES, *PICTURE_SUFFIXES)
VECTOR_SUFFIXES = (".gpkg", ".geojson", ".shp", ".fgb", ".kml", ".kmz", ".parquet", ".geoparquet")
"""Those that are vector files for certain, as a `.json`, `.csv` or `.zip` need not be."""
_TIMEOUT_S = 20


def check_size(file: Path, most_mb: int) -> None:
    """Refuse a file that is missing, or too large to hold in memory."""
    try:
        size_mb = file.stat().st_size / 1e6
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{file} does not exist.") from None
    if size_mb > most_mb:
        raise InputError(f"{file} is {size_mb:,.0f} MB; the limit is {most_mb:,} MB. Split it.")


def check_file(path: PathLike, most_mb: int, most_unpacked_mb: int | None = None) -> Path:
    """`check_size`, also of what an archive unpacks to."""
    check_size(file := Path(path), most_mb)
    if file.is_file() and zipfile.is_zipfile(file):  # workbooks and KMZ files are archives too
        with zipfile.ZipFile(file) as archive:
            unpacked_mb = sum(member.file_size for member in archive.infolist()) / 1e6
        if unpacked_mb > (most_unpacked_mb or most_mb):
            raise InputError(
                f"{file} unpacks to {unpacked_mb:,.0f} MB; the limit is "
                f"{most_unpacked_mb or most_mb:,} MB. Split it."
            )
    return file


def check_sheets(workbook: Path, most_cells: int) -> None:
    """A sheet is held as a full rectangle, so one stray value far out can take all memory."""
    if not zipfile.is_zipfile(workbook):
        return
    with zipfile.ZipFile(workbook) as archive:
        for name in (name for name in archive.namelist() if name.startswith("xl/worksheets/")):
            with archive.open(name) as sheet:
                last = re.search(rb'<dimension ref="(?:\w+:)?([A-Z]+)(\d+)"', sheet.read(4096))
            columns = reduce(lambda n, letter: 26 * n + letter - 64, last[1], 0) if last else 0
            if last and columns * int(last[2]) > most_cells:
                raise InputError(
                    f"A sheet of {workbook} runs to cell {(last[1] + last[2]).decode()}; the limit "
                    f"is {most_cells:,} cells. Delete the rows and columns past the table."
                )


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def version_stamp(href: str) -> str | None:
    """Text that changes when the file does; None where that cannot be known."""
    url = href.removeprefix("/vsicurl/")
    if not url.startswith(("http://", "https://")):
        path = Path(href)
        if not path.is_file():
            return None
        status = path.stat()
        return f"{path.resolve()} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    from http.client import HTTPException
    from urllib.parse import unquote, urlsplit
    from urllib.request import Request, urlopen

    # urllib would take the user and password for part of the host's name.
    user, at, _ = urlsplit(url).netloc.rpartition("@")
    request = Request(url.replace(user + at, "", 1), headers={"Range": "bytes=0-0"})
    if user:
        login = base64.b64encode(unquote(user).encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {login}")
    try:
        with urlopen(request, timeout=_TIMEOUT_S) as reply:
            version = reply.headers["ETag"] or reply.headers["Last-Modified"]
            return version and f"{version} {reply.headers['Content-Range']}"
    except (OSError, HTTPException):
        return None
