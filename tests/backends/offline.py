"""An environment in which every Python process records its attempts to use the network."""

import os

HOOK = """
import os, sys

def refuse(event, arguments):
    lookup = event in ("socket.getaddrinfo", "socket.gethostbyname", "urllib.Request")
    if lookup or (event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple)):
        with open(os.environ["NETWORK_CALLS"], "a") as log:
            print(event, arguments, file=log)
        raise OSError("no network in this test")

sys.addaudithook(refuse)
"""


def watched_environment(folder):
    """The variables of an ordinary user with an empty home, the log of calls, and that home."""
    site, home, calls = folder / "site", folder / "home", folder / "calls.log"
    site.mkdir()
    home.mkdir()
    calls.touch()
    (site / "sitecustomize.py").write_text(HOOK)
    # Libraries keep quiet when they see CI or pytest, which would prove nothing.
    hints = ("CI", "GITHUB_", "PYTEST_", "YOLO_", "XDG_", "ORT_", "ULTRALYTICS_")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(hints)}
    paths = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    added = {"HOME": home, "PYTHONPATH": paths, "NETWORK_CALLS": calls}
    return kept | {name: str(path) for name, path in added.items()}, calls, home
