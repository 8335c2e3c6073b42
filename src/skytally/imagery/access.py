"""Getting at a raster's file or URL through GDAL: its settings, retries and failures."""

import re
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, TypeVar

import rasterio
import rasterio.shutil
from rasterio._err import CPLE_BaseError
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReaderBase

from skytally.errors import ImageryError
from skytally.machine import cores

T = TypeVar("T")
_STRICT_JPEG = "GDAL_ERROR_ON_LIBJPEG_WARNING"
_GDAL = {_STRICT_JPEG: "TRUE", "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO"}
_GDAL_LOCAL = {
    "GDAL_DISABLE_READDIR_ON_OPEN": "FALSE",
    "GDAL_NUM_THREADS": str(max(cores() // 2, 1)),
}
_GDAL_REMOTE = {
    "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",
    "GDAL_HTTP_MAX_RETRY": "2",
    "GDAL_HTTP_RETRY_DELAY": "0.1",
    "GDAL_HTTP_CONNECTTIMEOUT": "20",
    "GDAL_HTTP_LOW_SPEED_TIME": "60",
    "GDAL_HTTP_LOW_SPEED_LIMIT": "1",
    "GDAL_HTTP_MERGE_CONSECUTIVE_RANGES": "YES",
}
_REMOTE_TRIES = 5
_FILTERS = threading.RLock()


def is_remote(href: str) -> bool:
    network_systems = ("/vsicurl", "/vsis3", "/vsigs", "/vsiaz")
    return href.startswith(network_systems) or (
        "://" in href and not href.startswith(("file", "zip:"))
    )


@contextmanager
def off_the_map_is_fine() -> Iterator[None]:
    """Hush rasterio's warning. Threads take turns, as Python's warning filters are shared."""
    with _FILTERS, warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        yield


class RasterFile:
    """An open dataset, which a retry may replace. One thread at a time may use it."""

    def __init__(self, source: str | DatasetReaderBase) -> None:
        self._failure: str | None = None
        self._owned = isinstance(source, str)
        self.href: str = source if isinstance(source, str) else source.name
        self._remote = is_remote(self.href)
        self._settings = {**_GDAL, **(_GDAL_REMOTE if self._remote else _GDAL_LOCAL)}
        opened: Any = self.attempt(self._open) if self._owned else source
        self.dataset = opened
        if self.dataset.closed:
            raise ImageryError(f"{self.href} is closed. Pass it while it is open, or its path.")
        if self._owned and self._remote and self.attempt(self._needs_sidecars):
            self._settings["GDAL_DISABLE_READDIR_ON_OPEN"] = "TRUE"  # ask for them by name
            self.attempt(self._reopen)
        if self._owned and self.dataset.driver == "JPEG":
            self._forgive_header()
        self.files: Sequence[str] = self.attempt(lambda: self.dataset.files) or [self.href]
        if not self._remote and any(map(is_remote, self.files)):  # a VRT of files on a server
            self._remote, self._settings = True, {**_GDAL_REMOTE, **self._settings}

    def close(self) -> None:
        if self._owned:
            self.dataset.close()

    def _open(self) -> Any:
        with nullcontext() if is_remote(self.href) else off_the_map_is_fine():
            return rasterio.open(self.href)

    def _needs_sidecars(self) -> bool:
        """Looking for every file that could lie beside it takes a server some twenty requests."""
        if "?" in self.href:  # a signature is for one file
            return False
        if self.dataset.crs is None and not self.dataset.gcps[0]:
            return True
        with suppress(RasterioError, CPLE_BaseError):
            return bool(rasterio.shutil.exists(f"{self.href}.msk"))
        return False

    def _forgive_header(self) -> None:
        """Phones and drones leave faults in a JPEG's header that change no pixel. libjpeg reports
        only its first complaint, so whether the file is whole has to be seen from its markers."""
        with suppress(RasterioError), rasterio.Env(**self._settings):
            return self._first_pixel()
        content = Path(self.href).read_bytes() if Path(self.href).is_file() else b""
        if content.rfind(b"\xff\xd9") <= content.rfind(b"\xff\xda"):
            raise ImageryError(self._explain("libjpeg finds fault with it"))
        del self._settings[_STRICT_JPEG]
        self.attempt(self._reopen)
        return self.attempt(self._first_pixel)  # which also clears GDAL's last error

    def _first_pixel(self) -> None:
        self.dataset.read(1, window=((0, 1), (0, 1)))

    def attempt(self, action: Callable[[], T]) -> T:
        """Do something with the file. A server gets several tries; then the file has failed."""
        if self._failure is not None:
            raise ImageryError(self._failure)
        tries = _REMOTE_TRIES if self._remote else 1
        for attempt in range(tries):
            try:
                with rasterio.Env(**self._settings):
                    if attempt:
                        self._reconnect(0.2 * 2**attempt)
                    return action()
            except RasterioError as error:
                failure: BaseException = error
                if re.search(r"code: 40[134]|not recognized as", str(error)) and attempt:
                    break
        while failure.__cause__ is not None:
            failure = failure.__cause__
        self._failure = self._explain(str(failure).strip().rstrip("."))
        raise ImageryError(self._failure) from None  # GDAL's errors do not survive a cluster

    def _reconnect(self, wait_s: float) -> None:
        time.sleep(wait_s)
        # GDAL remembers a URL's failure; opening and closing it uncached makes it forget.
        with rasterio.Env(CPL_VSIL_CURL_NON_CACHED="/vsi"):
            self._open().close()
        self._reopen()

    def _reopen(self) -> None:
        if self._owned and hasattr(self, "dataset"):
            self.dataset.close()
            self.dataset = self._open()

    def _explain(self, cause: str) -> str:
        if self._remote:
            address, _, query = self.href.partition("?")  # a query may hold a secret
            cause = cause.replace(f"?{query}", "") if query else cause
            return f"{address} could not be fetched ({cause}). Check it, or try again."
        if hasattr(self, "dataset"):
            return f"{self.href} is damaged or truncated ({cause}). Copy or download it again."
        if not Path(self.href).exists():
            return f"{self.href} does not exist."
        return f"{self.href} is damaged, or is not a raster ({cause})."
