"""The report as its reader sees it, in real browsers."""

import shutil

import cv2
import numpy as np
import pytest
import shapely
from affine import Affine
from browsers import CONTROL, ENTER, RIGHT, TAB, UP, wait_for
from drawn import Bright, draw, lattice, utm, write, zones_m

import skytally
from skytally.report.page import render

NAME = "</script><script>window.hacked=1</script><img src=x onerror='window.hacked=1'>"
ZONES = zones_m(
    (0, 0, 60, 48),
    (60, 0, 120, 120),
    (0, 60, 24, 84),
    (0, 96, 24, 147),
    (900, 0, 950, 50),
    name=[NAME, "lot-21", "small", "cut", "far"],
    capacity=[40, 50, 5, 20, 10],
    checked="the zone file's own",
)
PHONE = (390, 800)


@pytest.fixture(scope="module")
def years(tmp_path_factory):
    folder = tmp_path_factory.mktemp("years")
    for year, step in ((2016, 40), (2018, 80), (2020, 40)):
        write(folder / f"site_{year}.tif", draw(400, 400, lattice(400, 400, step)))
    return skytally.count(folder, ZONES, model=Bright())


@pytest.fixture
def report(years, tmp_path):
    """At an address of its own, as the browser remembers the reader's place."""
    (path := tmp_path / "report.html").write_text(years._report.html(), encoding="utf-8")
    return path


def column(browser, heading):
    number = browser.texts("#table thead th").index(heading) + 1
    return browser.texts(f"#table tbody tr > :nth-child({number})")


def photograph(browser, selector):
    """An element's pixels, as blue, green and red, once the page has no more to draw."""
    browser.point_at(selector)
    browser.settle()
    pictures = "scenes.flatMap((scene) => scene.contents.pictures)"
    loading = f"{pictures}.some((p) => [p.smallImage, p.fullImage].some((i) => i && !i.complete))"
    wait_for(lambda: browser.settle() or not browser.run(f"{loading} || waitingThumbnails.size"))
    box = browser.run(f"document.querySelector({selector!r}).getBoundingClientRect()")
    screen = cv2.imdecode(np.frombuffer(browser.screenshot(), np.uint8), cv2.IMREAD_COLOR)
    top, bottom, left, right = (round(box[side]) for side in ("top", "bottom", "left", "right"))
    return screen[top:bottom, left:right].astype(int).transpose(2, 0, 1)


def count_green(pixels):
    blue, green, red = pixels
    return ((green - red > 70) & (green - blue > 50)).sum()


def test_it_opens_with_the_answer(browser, report):
    browser.open(report)
    assert browser.texts("#cards strong") == ["78", "78%", "+53", "4 of 5"]
    assert browser.texts("#fullest li span") == ["lot-21", "small", NAME]
    assert browser.texts("#most-changed li b") == ["+35", "+16", "+2"]
    assert column(browser, "Zone")[:4] == [NAME, "lot-21", "small", "cut"]
    assert column(browser, "Occupancy")[:4] == ["50%", "100%", "80%", ""]
    assert "far" not in browser.text("main")
    browser.click("#not-imaged summary", "1 zone that no scene images")
    assert wait_for(lambda: browser.text("#not-imaged li")) == "far: off the scene"
    browser.click("#table tbody button", "cut")
    assert browser.text("#zone-facts p").startswith("4 vehicles in the 47% seen. Reason: off the")


@pytest.mark.parametrize("inline_mb", [30, 0])
def test_the_pictures_go_where_the_report_goes(chromium, years, tmp_path, monkeypatch, inline_mb):
    monkeypatch.setattr("skytally.report.counts.INLINE_MB", inline_mb)
    years.save(tmp_path / "out")
    assert (tmp_path / "out/report_files").exists() == (inline_mb == 0)
    chromium.open(shutil.move(tmp_path / "out", tmp_path / "moved") / "report.html")
    pixels = photograph(chromium, "#map")
    assert count_green(pixels) > 500, "boxes are drawn"
    assert ((pixels > 45) & (pixels < 95)).all(0).sum() > 5000, "so is the asphalt"
    chromium.click("#map-section [data-action=brighten]")
    assert photograph(chromium, "#map").mean() > pixels.mean() + 10


def test_all_follows_the_date_even_after_going_back(browser, report, tmp_path):
    browser.open(report)
    browser.click("#table tbody button", "lot-21")
    browser.run("document.getElementById('snapshot').focus()")
    browser.press(UP)

    def shown():
        chosen = browser.run("document.getElementById('snapshot').value")
        row = browser.texts("#table [aria-current] td")[:2]
        return chosen, browser.text("#total strong"), browser.text("#zone-name"), row

    assert shown() == ("2018", "22", "lot-21 · 2018", ["2018", "15"])
    assert browser.texts("#dates b") == ["2016", "2018", "2020"]
    (tmp_path / "other.html").write_text("<!doctype html><link rel=icon href=data:,>")
    browser.open(tmp_path / "other.html")
    browser.go_back()
    wait_for(lambda: browser.text("#zone-name"))
    assert shown() == ("2018", "22", "lot-21 · 2018", ["2018", "15"])


def test_hidden_vehicles_leave_the_date_pictures_and_density_keeps_its_scale(chromium, report):
    chromium.open(report)
    chromium.click("#table tbody button", "small")
    assert count_green(photograph(chromium, "#dates")) > 100
    chromium.click("[data-look=showsVehicles]")
    assert count_green(photograph(chromium, "#dates")) == 0
    chromium.click("[data-look=showsDensity]")
    legend = chromium.text("#density-legend")
    chromium.click("#dates button", "2018")
    assert chromium.text("#density-legend") == legend
    one_car_in_100_m2 = np.array([0x2C, 0x5F, 0xE8])[:, None, None]
    assert (photograph(chromium, "#map") == one_car_in_100_m2).all(0).sum() > 1000


def test_the_filter_finds_what_is_shown(chromium, report):
    chromium.open(report)
    for words, zones, dates in [
        ("2018", [NAME, "lot-21", "small", "cut"], ["2018"] * 4),
        ("47% ", ["cut"] * 3, ["2020", "2018", "2016"]),
        ("t-21 2020", ["lot-21"], ["2020"]),
        ("own", [], []),
    ]:
        chromium.run("document.getElementById('filter').select()")
        chromium.run("document.getElementById('filter').focus()")
        chromium.press(words)
        assert (column(chromium, "Zone"), column(chromium, "Date")) == (zones, dates)
    chromium.click("#all-columns")
    assert column(chromium, "checked") == ["the zone file's own"] * 12


def test_the_keyboard_reaches_the_map_the_headings_and_the_rows(browser, report):
    def tab_to(selector):
        for _ in range(40):
            browser.press(TAB)
            if browser.run(f"document.activeElement.matches({selector!r})"):
                return
        pytest.fail(f"Tab does not reach {selector}")

    browser.open(report)
    tab_to("#map")
    browser.press(RIGHT)
    wait_for(lambda: browser.press(ENTER) or browser.text("#zone-name") == "lot-21 · 2020")
    tab_to("#table thead th:nth-child(3) button")
    browser.press(ENTER + ENTER)
    assert column(browser, "Vehicles")[:4] == ["50", "50", "20", "20"]
    tab_to("#table tbody tr:nth-child(2) button")
    browser.press(ENTER)
    assert browser.text("#zone-name") == "lot-21 · 2016"
    assert browser.run("document.activeElement.closest('tr').ariaCurrent") == "true"


def test_it_works_on_a_phone(chromium, report):
    def box(selector):
        return chromium.run(f"document.querySelector({selector!r}).getBoundingClientRect()")

    chromium.open(report, PHONE)
    assert chromium.run("document.documentElement.scrollWidth") <= PHONE[0]
    assert box("#chart text")["height"] >= 12
    chromium.tap("#table tbody button", "lot-21")
    assert 0 <= box("#map")["top"] < box("#map")["bottom"] <= PHONE[1]
    chromium.run("document.querySelector('.scroll').scrollLeft = 500")
    assert box("#table tbody th")["left"] > 0 > box("#table tbody td")["left"]

    (x, y), view = chromium.point_at("#map"), "[...middleOf(mapBounds()), mapScale()]"
    *middle, scale = chromium.run(view)
    spread = (30, 45, 60, 90)
    chromium.drag(*([(x + way * gap, y) for gap in spread] for way in (-1, 1)), pointer="touch")
    *moved, closer = chromium.run(view)
    assert closer > 1.5 * scale
    assert np.abs(np.subtract(moved, middle)).max() * closer < 10, "a pinch keeps its middle"

    top, before = chromium.run("scrollY"), chromium.run(view)
    chromium.drag([(x, y - step) for step in range(0, 100, 20)], pointer="touch")
    wait_for(lambda: chromium.run("scrollY") > top)
    assert chromium.run(view) == before, "a finger scrolls the page, and not the map"


def test_the_wheel_scrolls_the_page_and_with_control_zooms_the_map(chromium, report):
    chromium.open(report)
    scale = chromium.run("mapScale()")
    chromium.scroll(chromium.point_at("#map"), 50)
    wait_for(lambda: chromium.run("scrollY") >= 50)
    assert chromium.run("mapScale()") == scale
    with chromium.holding(CONTROL):
        chromium.scroll(chromium.point_at("#map"), -100)
    wait_for(lambda: chromium.run("mapScale()") > scale)


@pytest.mark.parametrize("size", [(1280, 900), PHONE])
def test_each_zone_has_a_label_that_is_whole_and_on_no_neighbour(chromium, report, size):
    chromium.open(report, size)
    chromium.settle()
    place = "pointsOf(label.row.zone.outline.bounds).flatMap((point) =>"
    place += " Object.values(map.latLngToContainerPoint(toLatLng(point))))"
    labels = chromium.run(f"painted.labels.map((label) => [label.box, {place}])")
    boxes, zones = (shapely.box(*np.transpose(each)) for each in zip(*labels, strict=True))
    assert len(boxes) == 4
    assert shapely.box(0, 0, *chromium.run("Object.values(map.getSize())")).contains(boxes).all()
    for others in (boxes, zones):
        shared = shapely.area(shapely.intersection(boxes[:, None], others))
        assert shared[~np.eye(4, dtype=bool)].max() < 30


def test_scattered_sites_get_pictures_and_the_latest_count_of_each(chromium, tmp_path):
    image = draw(200, 200, lattice(200, 200))
    write(tmp_path / "west_2018.tif", image)
    write(tmp_path / "east_2020.tif", image, utm() @ Affine.translation(10_000, 0))
    zones = zones_m((0, 0, 60, 60), (3000, 0, 3024, 60), name=["west", "east"])
    skytally.count(tmp_path, zones, model=Bright()).save(tmp_path / "out")
    chromium.open(tmp_path / "out/report.html")
    assert chromium.text("#subtitle") == "2018 to 2020 · 2 scenes"
    assert chromium.text("#total strong") == "35"
    assert chromium.texts("#site-tiles span") == ["25 vehicles", "10 vehicles"]
    chromium.click("#site-tiles button", "east")
    assert count_green(photograph(chromium, "#map")) > 500


def test_two_scenes_of_the_same_zones_are_not_added_up(chromium, tmp_path):
    for name, step in (("after", 80), ("before", 40)):
        write(tmp_path / f"{name}.tif", draw(200, 200, lattice(200, 200, step)))
    counts = skytally.count(tmp_path, zones_m((0, 0, 48, 48)), model=Bright(), mosaic=False)
    counts.save(tmp_path / "out")
    chromium.open(tmp_path / "out/report.html")
    assert chromium.run("[...snapshot.options].map((option) => option.text)") == ["after", "before"]
    assert chromium.text("#total strong") == "16"
    assert column(chromium, "Scene") == ["before", "after"]


def test_zones_with_no_data_give_no_count(chromium, tmp_path):
    image = draw(200, 200, [])
    scene = write(tmp_path / "a.tif", image, mask=np.indices((200, 200))[1] > 150)
    skytally.count(scene, zones_m((0, 0, 24, 24)), model=Bright()).save(tmp_path / "out")
    chromium.open(tmp_path / "out/report.html")
    assert chromium.texts("#cards strong") == ["No count", "0 of 1"]


def test_paper_gets_every_row_and_the_sources(chromium, tmp_path):
    scene = write(tmp_path / "a_2020.tif", draw(200, 200, lattice(200, 200)))
    zones = zones_m(*((x, y, x + 10, y + 10) for x in range(0, 60, 10) for y in range(0, 60, 10)))
    skytally.count(scene, zones, model=Bright()).save(tmp_path / "out")
    chromium.open(tmp_path / "out/report.html")
    read = "[document.querySelectorAll('#table tbody tr').length, document.body.innerText]"
    chromium.run(f"addEventListener('beforeprint', () => (window.printed = {read}))")
    assert chromium.print().startswith(b"%PDF")
    rows, text = chromium.run("window.printed")
    assert (rows, len(column(chromium, "Zone"))) == (36, 25)
    assert "dated 2020 by its file name" in text


def test_the_other_reports_tables_sort_by_keyboard(chromium, tmp_path):
    table = "<table class=sortable><thead><tr><th>n<tbody><tr><td>10<tr><td><tr><td>9</table>"
    (tmp_path / "page.html").write_text(render("base.html").replace("<body>", f"<body>{table}"))
    chromium.open(tmp_path / "page.html")
    chromium.press(TAB + ENTER)
    assert chromium.texts("td") == ["9", "10", ""]


def test_the_report_states_the_licence_of_the_weights(builtin, tmp_path):
    counts = skytally.count(write(tmp_path / "a.tif", draw(200, 200, [])), model=builtin)
    [scene] = counts._report.scenes
    assert f"licence of the weights: {scene.licence}" in counts._report.html()
