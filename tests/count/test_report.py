"""The report, in a real browser."""

import shutil

import cv2
import numpy as np
import pytest
from drawn import Bright, draw, lattice, write, zones_m

import skytally

NAME = "</script><script>window.hacked=1</script><img src=x onerror='window.hacked=1'>"
ZONES = zones_m((0, 0, 60, 48), (60, 0, 120, 120), (0, 60, 24, 84), name=[NAME, "big", "small"])


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on the PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


def opened(browser, folder):
    page, faults = browser.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("requestfailed", lambda request: faults.append(request.url))
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or faults.append(r.url))
    page.goto((folder / "report.html").as_uri())
    return page, faults


def map_of(page):
    page.wait_for_function(
        "data.scenes.at(-1).pictures.every((p) => p.fullImage?.complete) && !map.pending"
    )
    return cv2.imdecode(
        np.frombuffer(page.locator("#map").screenshot(), np.uint8), cv2.IMREAD_COLOR
    )


@pytest.mark.parametrize("inline_mb", [30, 0])
def test_the_report_works_offline(browser, tmp_path, monkeypatch, inline_mb):
    monkeypatch.setattr("skytally.report.counts.INLINE_MB", inline_mb)
    scene = write(tmp_path / "a.tif", draw(400, 400, lattice(400, 400)))
    skytally.count(scene, ZONES, model=Bright()).save(tmp_path / "out")
    assert (tmp_path / "out/report_files").exists() == (inline_mb == 0)
    page, faults = opened(browser, shutil.move(tmp_path / "out", tmp_path / "moved"))

    def column(name):
        index = page.locator("#table th").all_inner_texts().index(name) + 1
        return page.locator(f"#table td:nth-child({index})").all_inner_texts()

    assert column("zone") == [NAME, "big", "small"]
    page.get_by_role("columnheader", name="count", exact=True).click()
    assert column("count") == ["4", "20", "50"]
    whole = map_of(page)
    blue, green, red = whole.astype(int).transpose(2, 0, 1)
    assert ((green - red > 80) & (green - blue > 60)).sum() > 500, "boxes are drawn"
    assert (whole.min(2) > 200).sum() > 2000, "cars are drawn"
    scale = page.evaluate("map.view.scale")
    page.locator("#table td", has_text="small").first.click()
    assert page.evaluate("map.view.scale") > 2 * scale
    page.locator("#map").hover()
    before = page.evaluate("map.view.x")
    page.mouse.down()
    page.mouse.move(100, 300)
    assert page.evaluate("map.view.x") > before
    assert (page.evaluate("window.hacked"), faults) == (None, [])


def test_a_zones_dates_stand_side_by_side(browser, tmp_path):
    for year, step in ((2018, 40), (2020, 80)):
        write(tmp_path / f"site_{year}.tif", draw(400, 400, lattice(400, 400, step)))
    skytally.count(tmp_path, ZONES, model=Bright()).save(tmp_path / "out")
    page, faults = opened(browser, tmp_path / "out")
    page.locator("#table td", has_text="big").first.click()
    assert page.locator("#dates figcaption").all_inner_texts() == ["2018: 50", "2020: 15"]
    assert (page.locator("#series-chart circle").count(), faults) == (2, [])
