"""Drives the system's Chromium and Firefox over WebDriver BiDi, the W3C protocol that both speak.

Playwright needs its own build of Firefox, and Selenium a driver for it that Debian does not have.
"""

import base64
import json
import os
import re
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager
from itertools import count

from websockets.sync.client import connect

PROGRAMS = {
    "chromium": shutil.which("chromedriver"),
    "firefox": shutil.which("firefox-esr") or shutil.which("firefox"),
}
TAB, ENTER, SHIFT, CONTROL, ESCAPE = "\ue004", "\ue007", "\ue008", "\ue009", "\ue00c"
LEFT, UP, RIGHT, DOWN = "\ue012", "\ue013", "\ue014", "\ue015"

# The browsers' own services look nothing up, and Firefox takes touches as a phone does.
_CHROMIUM_FLAGS = [
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--disable-extensions",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]
_FIREFOX_SETTINGS = {
    "network.dns.disabled": True,
    "dom.w3c_touch_events.enabled": 1,
    "dom.ipc.processPrelaunch.enabled": False,
    "browser.download.alwaysOpenPanel": False,
}


def wait_for(find, seconds=30):
    deadline = time.monotonic() + seconds
    while not (found := find()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return found


@contextmanager
def start_browser(name, folder):
    """A headless browser whose profile and downloads are in `folder`."""
    log, options = folder / "browser.log", {}
    if name == "firefox":
        lines = (
            f"user_pref({json.dumps(k)}, {json.dumps(v)});" for k, v in _FIREFOX_SETTINGS.items()
        )
        (folder / "user.js").write_text("\n".join(lines))
        flags = ["--headless", "--profile", folder, "--remote-debugging-port=0"]
    else:
        flags = ["--port=0"]
        own = [*_CHROMIUM_FLAGS, f"--user-data-dir={folder}"]
        options = {"goog:chromeOptions": {"args": own}}
    with log.open("w") as output:
        process = subprocess.Popen(
            [PROGRAMS[name], *flags], stdout=output, stderr=output, start_new_session=True
        )
    try:
        said = r"(?:BiDi listening on ws://127.0.0.1:|successfully on port )(\d+)\W"
        port = wait_for(lambda: re.search(said, log.read_text()))[1]
        with connect(
            f"ws://127.0.0.1:{port}/session", max_size=None, proxy=None, ping_interval=None
        ) as socket:
            yield Browser(name, socket, options, folder / "downloads")
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class Browser:
    """One tab. `faults` gathers the pages' errors, and their requests for anything but a file."""

    def __init__(self, name, socket, options, downloads):
        self.name, self.socket, self.downloads = name, socket, downloads
        self.numbers, self.faults = count(1), []
        downloads.mkdir()
        self.send("session.new", capabilities={"alwaysMatch": {"webSocketUrl": True, **options}})
        self.tab = self.frame = self.send("browsingContext.create", type="tab")["context"]
        events = ["log.entryAdded", "network.beforeRequestSent"]
        self.send("session.subscribe", events=events, contexts=[self.tab])
        behaviour = {"type": "allowed", "destinationFolder": str(downloads)}
        self.send("browser.setDownloadBehavior", downloadBehavior=behaviour)

    def _ask(self, method, **params):
        number = next(self.numbers)
        self.socket.send(json.dumps({"id": number, "method": method, "params": params}))
        while (message := json.loads(self.socket.recv(120))).get("id") != number:
            event = message.get("params", {})
            if event.get("level") == "error":
                self.faults.append(f"{event['text']} {event.get('stackTrace')}")
            elif "request" in event and re.match("https?:|wss?:", event["request"]["url"]):
                self.faults.append(event["request"]["url"])
        return message

    def send(self, method, **params):
        message = self._ask(method, **params)
        assert message["type"] == "success", message
        return message["result"]

    def open(self, path, size=(1280, 900)):
        viewport = {"width": size[0], "height": size[1]}
        self.send("browsingContext.setViewport", context=self.tab, viewport=viewport)
        self.send("browsingContext.navigate", context=self.tab, url=path.as_uri(), wait="complete")
        self.frame = self.tab

    def reload(self):
        self.send("browsingContext.reload", context=self.tab, wait="complete")

    def go_back(self):
        self.send("browsingContext.traverseHistory", context=self.tab, delta=-1)
        asked = {"expression": "document.title", "target": {"context": self.tab}}
        wait_for(lambda: self._ask("script.evaluate", awaitPromise=False, **asked).get("result"))

    def enter_frame(self):
        """From here on, scripts run in the page's first frame, and points are in it."""
        [tab] = self.send("browsingContext.getTree", root=self.tab)["contexts"]
        self.frame = tab["children"][0]["context"]

    def _evaluate(self, script):
        target = {"context": self.frame}
        answer = self.send("script.evaluate", expression=script, target=target, awaitPromise=True)
        assert answer["type"] == "success", answer["exceptionDetails"]["text"]
        return answer["result"]

    def run(self, expression):
        """The value of some JavaScript."""
        script = f"(async () => JSON.stringify((await ({expression})) ?? null))()"
        return json.loads(self._evaluate(script)["value"])

    def settle(self):
        """Wait until what the page has been asked to draw is on the screen."""
        self.run("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")

    def texts(self, selector):
        """The text of each such element that is shown."""
        shown = f"[...document.querySelectorAll({selector!r})].filter((e) => e.checkVisibility())"
        return self.run(f"{shown}.map((e) => e.innerText ?? e.textContent)")

    def text(self, selector):
        return "\n".join(self.texts(selector))

    def point_at(self, target, text=""):
        """A point as it is; or the middle of the first such element with this text, in view."""
        if not isinstance(target, str):
            return target
        return self.run(f"""(() => {{
            const element = [...document.querySelectorAll({target!r})]
              .find((e) => e.checkVisibility() && e.innerText.includes({json.dumps(text)}));
            element.scrollIntoView({{ block: "nearest", inline: "nearest" }});
            const box = element.getBoundingClientRect();
            return [box.x + box.width / 2, box.y + box.height / 2];
        }})()""")

    def act(self, *sources):
        self.send("input.performActions", context=self.frame, actions=sources)

    def drag(self, *paths, pointer="mouse"):
        """Press at the first point of each path, move along it, and let go. One path a finger."""
        self.act(*(_press_along(path, pointer, n) for n, path in enumerate(paths)))

    def click(self, target, text="", pointer="mouse"):
        self.drag([self.point_at(target, text)], pointer=pointer)

    def tap(self, target, text=""):
        self.click(target, text, "touch")

    def scroll(self, point, down):
        x, y = map(round, point)
        turn = {"type": "scroll", "x": x, "y": y, "deltaX": 0, "deltaY": down}
        self.act({"type": "wheel", "id": "wheel", "actions": [turn]})

    def press(self, keys):
        self._keys([(kind, key) for key in keys for kind in ("keyDown", "keyUp")])

    @contextmanager
    def holding(self, key):
        self._keys([("keyDown", key)])
        yield
        self._keys([("keyUp", key)])

    def _keys(self, strokes):
        actions = [{"type": kind, "value": key} for kind, key in strokes]
        self.act({"type": "key", "id": "keys", "actions": actions})

    def choose_file(self, selector, path):
        element = {"sharedId": self._evaluate(f"document.querySelector({selector!r})")["sharedId"]}
        self.send("input.setFiles", context=self.frame, element=element, files=[str(path)])

    def take_download(self, destination):
        """Wait for a file of that name to be saved, and move it there."""
        path = self.downloads / destination.name
        wait_for(lambda: list(self.downloads.iterdir()) == [path] and path.stat().st_size)
        return path.replace(destination)

    def screenshot(self, origin="viewport"):
        answer = self.send("browsingContext.captureScreenshot", context=self.tab, origin=origin)
        return base64.b64decode(answer["data"])

    def print(self):
        """The page as a PDF."""
        paper = {"width": 21.0, "height": 29.7}
        return base64.b64decode(
            self.send("browsingContext.print", context=self.tab, page=paper)["data"]
        )


def _press_along(path, pointer, number):
    first, *rest = ({"type": "pointerMove", "x": round(x), "y": round(y)} for x, y in path)
    actions = [
        first,
        {"type": "pointerDown", "button": 0},
        *rest,
        {"type": "pointerUp", "button": 0},
    ]
    kind = {"pointerType": pointer}
    return {"type": "pointer", "id": f"{pointer}{number}", "parameters": kind, "actions": actions}
