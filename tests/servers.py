"""HTTP and STAC servers on loopback, with switches for the ways that real ones fail.

    with FileServer(folder) as server:
        server.fail("503", times=2)         # or "drop", "cut", "stall", or any other status
        read(server.url("scene.tif"))
        assert server.bytes_sent < ...

Each runs in a process of its own, since GDAL may hold the interpreter while it waits.
"""

import json
import os
import re
import subprocess
import sys
import threading
import time
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit
from uuid import uuid4


class FileServer:
    """Serves a folder, with Range requests."""

    def __init__(self, folder, **settings):
        self._arguments = [sys.executable, "-I", "-S", __file__, str(folder)]
        self._settings = settings
        # GDAL caches by URL, and a port can come round again.
        self._prefix = uuid4().hex[:8]

    def __enter__(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = subprocess.Popen(self._arguments, **pipes)
        self.port = int(self._process.stdout.readline())
        self._control(**self._settings)
        return self

    def __exit__(self, *_):
        self._process.communicate()

    def url(self, name=""):
        return f"http://127.0.0.1:{self.port}/{self._prefix}/{quote(name)}"

    def fail(self, how, *, times=10**9, after=0, every=1, only=""):
        """Let `after` more requests through, then spoil every `every`th, `times` times.

        `how` is a status such as "503", "drop" (no answer), "cut" (half of the body), "stall",
        or None to behave again. Only paths that contain `only` are counted and spoiled.
        """
        self._control(how=how, times=times, after=after, every=every, only=only, turn=0)

    def require_signature(self, signature):
        """Answer for a GeoTIFF as Azure does: 409 without `?sig=`, and 403 with any other."""
        self._control(signature=signature)

    def reset(self):
        self._control(bytes_sent=0, requests=[], failures=0)

    @property
    def bytes_sent(self):
        return self._control()["bytes_sent"]

    @property
    def failures(self):
        return self._control()["failures"]

    @property
    def requests(self):
        """[method, path, parameters] of each so far."""
        return self._control()["requests"]

    def _control(self, **changes):
        connection = HTTPConnection("127.0.0.1", self.port)
        connection.request("PUT", "/", json.dumps(changes))
        state = json.load(connection.getresponse())
        connection.close()
        return state


class StacServer(FileServer):
    """Also a STAC API at `url()`, over `items`. Relative assets are files in the folder.

    It matches by bounding box, collection and time. `empty_page` puts one after the first.
    """

    def __init__(self, folder, items, page_size=2, methods=("GET", "POST"), empty_page=False):
        settings = {"page_size": page_size, "methods": methods, "empty_page": empty_page}
        super().__init__(folder, items=items, **settings)


def stac_item(name, assets, bbox=(0, 0, 1, 1), when="2020-06-01T10:00:00Z", **properties):
    """An item. `assets` is one href, or a dict of hrefs or of whole assets."""
    west, south, east, north = bbox
    ring = [[west, south], [east, south], [east, north], [west, north], [west, south]]
    assets = assets if isinstance(assets, dict) else {"visual": assets}
    return {
        "type": "Feature",
        "stac_version": "1.0.0",
        "id": name,
        "collection": "imagery",
        "bbox": list(bbox),
        "geometry": {"type": "Polygon", "coordinates": [ring]},
        "properties": {"datetime": when, **properties},
        "assets": {k: v if isinstance(v, dict) else {"href": str(v)} for k, v in assets.items()},
        "links": [],
    }


STATE = {"how": None, "bytes_sent": 0, "requests": [], "failures": 0, "items": None}
LOCK = threading.Lock()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_PUT(self):
        STATE.update(self.posted())
        self.fault = None
        self.send(200, json.dumps(STATE).encode(), counted=False)

    def do_GET(self):
        address = urlsplit(self.path)
        prefix, _, name = unquote(address.path)[1:].partition("/")
        query = self.posted() or dict(parse_qsl(address.query))
        self.fault = self.next_fault(name, query)
        if self.fault in ("drop", "stall"):
            time.sleep(30 if self.fault == "stall" else 0)
            self.close_connection = True
        elif self.fault not in (None, "cut"):
            self.send(int(self.fault), b"Not now")
        elif ".tif" in name and STATE.get("signature") not in (None, query.get("sig")):
            self.send(403 if "sig" in query else 409, b"Not signed")
        elif STATE["items"] is not None and name in ("", "search"):
            root = f"http://{self.headers['Host']}/{prefix}/"
            document = self.search(root, query) if name else self.landing_page(root)
            self.send(200, json.dumps(document).encode())
        else:
            self.send_file(Path(sys.argv[1], name))

    do_HEAD = do_POST = do_GET

    def posted(self):
        return json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")

    def next_fault(self, name, query):
        with LOCK:
            STATE["requests"].append([self.command, name, query])
            if not STATE["how"] or STATE["only"] not in name or not STATE["times"]:
                return None
            STATE["turn"] += 1
            late = STATE["turn"] - STATE["after"] - 1
            if late < 0 or late % STATE["every"]:
                return None
            STATE["times"] -= 1
            STATE["failures"] += 1
            return str(STATE["how"])

    def send(self, status, body, headers=(), counted=True):
        self.send_response(status)
        for key, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(key, value)
        self.end_headers()
        if self.fault == "cut":
            body, self.close_connection = body[: len(body) // 2], True
        if self.command != "HEAD":
            with LOCK:
                STATE["bytes_sent"] += len(body) * counted
            self.wfile.write(body)

    def send_file(self, path):
        if not path.is_file():
            return self.send(404, b"No such file")
        size = path.stat().st_size
        if self.command == "HEAD":
            return self.send(200, b"", {"Content-Length": size, "Accept-Ranges": "bytes"})
        span = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if not span:
            return self.send(200, path.read_bytes())
        first, last = int(span[1]), min(int(span[2] or size), size - 1)
        if first > last:
            return self.send(416, b"")
        with path.open("rb") as file:
            file.seek(first)
            body = file.read(last - first + 1)
        return self.send(206, body, {"Content-Range": f"bytes {first}-{last}/{size}"})

    def landing_page(self, root):
        link = {"rel": "search", "type": "application/geo+json", "href": root + "search"}
        return {
            "type": "Catalog",
            "stac_version": "1.0.0",
            "id": "test",
            "description": "Imagery for tests",
            "conformsTo": [f"https://api.stacspec.org/v1.0.0/{c}" for c in ("core", "item-search")],
            "links": [{**link, "method": method} for method in STATE["methods"]],
        }

    def search(self, root, query):
        found = [item for item in STATE["items"] if matches(item, query)]
        size = STATE["page_size"]
        pages = [found[start : start + size] for start in range(0, len(found), size)] or [[]]
        if STATE["empty_page"]:
            pages.insert(1, [])
        number = int(query.get("page", 0))
        link = {"rel": "next", "href": root + "search"}
        if self.command == "POST":
            link |= {"method": "POST", "body": {"page": number + 1}, "merge": True}
        else:
            link["href"] += "?" + urlencode({**query, "page": number + 1})
        links = [link] if number + 1 < len(pages) else []
        return {"type": "FeatureCollection", "features": pages[number], "links": links}


def matches(item, query):
    def listed(value):
        return value.split(",") if isinstance(value, str) else value

    box = list(map(float, listed(query.get("bbox", [-180, -90, 180, 90]))))
    if "intersects" in query:
        numbers = re.findall(r"-?[\d.]+(?:e-?\d+)?", json.dumps(query["intersects"]["coordinates"]))
        x, y = (list(map(float, numbers[start::2])) for start in (0, 1))
        box = [min(x), min(y), max(x), max(y)]
    west, south, east, north = item["bbox"]
    start, _, end = query.get("datetime", "../..").partition("/")
    when = item["properties"]["datetime"]
    return (
        (west <= box[2] and box[0] <= east and south <= box[3] and box[1] <= north)
        and item["collection"] in listed(query.get("collections", [item["collection"]]))
        and (start == ".." or start <= when)
        and (end == ".." or when <= (end or start))
    )


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.handle_error = lambda *_: None  # clients may hang up
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    sys.stdin.read()  # until the test lets go, or dies
    os._exit(0)
