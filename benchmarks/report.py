"""The report of 2,000 zones on 10 dates: `python benchmarks/report.py [FOLDER]`.

How long it takes to open, and to answer clicks, in Chromium and Firefox. With a FOLDER the report
is kept there, and the next run only times it. Needs `../shared`, chromedriver and Firefox.
"""

import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from city import lots_on
from timing import big_scene, skytally, table

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from browsers import PROGRAMS, start_browser

ROUNDS = 3
# From the release of the button until the frame that shows the result has been drawn.
WATCH = """addEventListener("pointerup", ({ timeStamp }) => {
  window.answered = new Promise((done) => addEventListener("click", () =>
    requestAnimationFrame(() => setTimeout(() => done(performance.now() - timeStamp))),
    { once: true, capture: true }));
}, true)"""
CLICKS = [
    ("Sort 20,000 rows by count", "#table thead th:nth-child(3)"),
    ("Sort them by name", "#table thead th"),
    ("Choose a row, with its 10 dates", "#table tbody tr:nth-child(5) button"),
    ("Choose another date", "#dates button:nth-child(4)"),
    ("Show all 2,000 zones", "#close-zone"),
    ("Show their density", "[data-look=showsDensity]"),
    ("Show their imagery", "[data-look=showsDensity]"),
    ("Choose a zone on the map", "#map"),
    ("Start checking", "[data-action=start]"),
    ("Add or remove a vehicle", "#map"),
    ("Confirm a square", "[data-action=confirm]"),
    ("Undo", "[data-action=undo]"),
    ("Stop checking", "[data-action=stop]"),
]


def count_city(folder):
    scene = big_scene(8192, folder / "scene.tif")
    lots = lots_on(scene, folder / "lots.gpkg", 2000, (30, 50))
    for month in range(1, 11):
        (folder / f"city_2026-{month:02}-01.tif").hardlink_to(scene)
    run = skytally("count", folder / "city_*.tif", "--zones", lots, "-o", folder / "out")
    print(f"`count` took {run.seconds:.0f} s and {run.peak_mb:.0f} MB.")


def time_round(browser, report):
    """Milliseconds to open the page afresh, and for each click."""
    browser.open(report)
    opening = browser.run(
        "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"
        ".then(() => performance.now())"
    )
    browser.run(WATCH)
    times = [opening]
    for _, selector in CLICKS:
        point = browser.point_at(selector)
        time.sleep(0.5)  # as a reader does
        browser.click(point)
        times.append(browser.run("window.answered"))
    browser.run("(localStorage.clear(), sessionStorage.clear())")
    assert not browser.faults, browser.faults
    return times


def main(kept=None):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        folder = Path(kept or scratch).absolute()
        if not (report := folder / "out/report.html").exists():
            folder.mkdir(exist_ok=True)
            count_city(folder)
        columns = []
        for name in PROGRAMS:
            (profile := Path(scratch) / name).mkdir()
            with start_browser(name, profile) as browser:
                rounds = [time_round(browser, report) for _ in range(ROUNDS)]
            columns.append([f"{median(t):.0f} ({max(t):.0f})" for t in zip(*rounds, strict=True)])
        print(f"The page weighs {report.stat().st_size / 1e6:.0f} MB.")
    heading = [f"Median (worst) of {ROUNDS}, in ms", *map(str.capitalize, PROGRAMS)]
    table(heading, zip(["Open the page", *dict(CLICKS)], *columns, strict=True))


if __name__ == "__main__":
    main(*sys.argv[1:])
