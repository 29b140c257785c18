"""The report in a real browser, used with the mouse, the keyboard and a finger."""

import pytest
from playwright.sync_api import expect

from compile_backends.base.outcome import Outcome
from search_spaces.units import MIB
from tests.support.browser import chromium, opened
from tests.support.cli import tuner_in_process
from tests.support.recorded import RecordedStudy

MARKUP = '</script><img src="missing.png" onerror="alert(1)">'
MEASURED = [(1, 10, 20), (2, 30, 40), (4, 25, 50), (8, 40, 90), (16, 120, 120)]  # tile, speed and peak in MiB
CRASHES = 50


expect.set_options(timeout=30_000)  # other tests keep the machine busy


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def report(tmp_path):
    study = RecordedStudy(
        tmp_path, space={"tile": [*range(1, 100)], "mode": ["a", MARKUP]}, limits={"memory": "100MiB"}
    )
    for tile, speed, peak in MEASURED:
        study.add({"tile": tile, "mode": MARKUP if tile == 2 else "a"}, speed, peak_bytes=peak * MIB)
    for tile in range(20, 20 + CRASHES):
        study.add({"tile": tile}, failure=(Outcome.CRASH, MARKUP))
    study.store()
    tuner_in_process("report", "recorded", "--out", tmp_path / "report.html")
    return tmp_path / "report.html"


def memory_chart(page):
    (chart := page.get_by_role("img", name="Throughput against memory")).scroll_into_view_if_needed()
    return chart


def points(chart):
    """The middle of each marker on the screen, from left to right."""
    boxes = [point.bounding_box() for point in chart.locator(".point").all()]
    middles = sorted((round(box["x"] + box["width"] / 2), round(box["y"] + box["height"] / 2)) for box in boxes)
    return list(dict(middles).items())  # the best and the baseline have two markers each


def ticks(chart):
    return [float(text) for text in chart.locator(".xtick").all_text_contents()]


def column(page, title):
    place = page.locator("#trials th").all_text_contents().index(title) + 1
    return [text.strip() for text in page.locator(f"#trials td:nth-child({place})").all_text_contents()]


def test_a_chart_tells_of_each_point_opens_it_and_zooms(browser, report):
    with opened(browser, report) as page:
        chart, tip, dialog = memory_chart(page), page.locator("#tip"), page.get_by_role("dialog")
        places = points(chart)
        assert len(places) == len(MEASURED)
        for number, (place, (tile, _, _)) in enumerate(zip(places, MEASURED, strict=True)):
            page.mouse.move(*place)
            expect(tip.locator("h2")).to_contain_text(f"Trial {number} ")
            expect(tip).to_be_visible()
            expect(tip).to_contain_text(f"tile{tile}mode{MARKUP if tile == 2 else 'a'}")
        page.mouse.move(0, 0)
        expect(tip).to_be_hidden()

        page.mouse.move(*places[3])
        expect(tip).to_be_visible()
        page.mouse.click(*places[3])
        expect(dialog).to_contain_text("Trial 3 ok best")
        expect(dialog).to_contain_text("tuner export recorded --trial 3 --out deployment")
        page.keyboard.press("Escape")
        expect(dialog).to_be_hidden()

        whole, last_tick = ticks(chart), chart.locator(".xtick").last
        page.mouse.move(places[1][0] - 10, places[1][1] - 30)
        page.mouse.down()
        page.mouse.move(places[2][0] + 10, places[2][1] + 30, steps=3)
        page.mouse.up()
        expect(last_tick).not_to_have_text(f"{whole[-1]:g}")
        assert 35 < min(ticks(chart)) < max(ticks(chart)) < 55
        page.mouse.dblclick(places[3][0], places[0][1])
        expect(last_tick).to_have_text(f"{whole[-1]:g}")
        assert ticks(chart) == whole


def test_the_table_sorts_filters_grows_and_opens_a_trial(browser, report):
    with opened(browser, report) as page:
        table, dialog = page.locator("#trials"), page.get_by_role("dialog")
        expect(table.locator("tbody tr")).to_have_count(50)
        table.get_by_role("button", name="Show more (50 of 55)").click()
        expect(table.locator("tbody tr")).to_have_count(55)
        expect(table.locator(".more")).to_be_hidden()

        speed = table.locator("th.number").first
        speed.click()
        expect(speed).to_have_attribute("aria-sort", "descending")
        assert column(page, "tile")[:6] == ["16", "8", "2", "4", "1", "20"]  # trials without a speed come last
        speed.get_by_role("button").press("Enter")
        assert column(page, "tile")[:6] == ["1", "4", "2", "8", "16", "20"]
        table.get_by_role("button", name="tile").click()
        assert column(page, "tile")[:6] == ["1", "2", "4", "8", "16", "20"]  # as numbers, and not as text

        table.get_by_role("combobox").select_option(label="ok (4)")
        assert column(page, "Trial") == ["0 baseline", "1", "2", "3 best"]
        assert column(page, "mode") == ["a", MARKUP, "a", "a"]
        table.get_by_role("combobox").select_option(label=f"crash ({CRASHES})")
        table.locator("tbody tr").first.click()
        expect(dialog).to_contain_text("Trial 5 crash")
        expect(dialog).to_contain_text(MARKUP)
        expect(dialog).not_to_contain_text("tuner export")
        dialog.get_by_role("button", name="Close").click()
        expect(dialog).to_be_hidden()


def test_on_a_phone_the_page_fits_a_tap_opens_a_trial_and_the_charts_turn_dark(browser, report):
    with opened(browser, report, viewport={"width": 390, "height": 800}, is_mobile=True, has_touch=True) as page:
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        chart, dialog = memory_chart(page), page.get_by_role("dialog")
        page.touchscreen.tap(*points(chart)[4])
        expect(dialog).to_contain_text("Trial 4 over_limit")
        dialog.get_by_role("button", name="Close").tap()
        expect(dialog).to_be_hidden()

        grid = chart.locator(".xgrid").first
        light = grid.evaluate("line => getComputedStyle(line).stroke")
        page.emulate_media(color_scheme="dark")
        expect(grid).not_to_have_css("stroke", light)


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        ("<script>missing()</script>", "missing is not defined"),
        ("<script>alert(1)</script>", "alert: 1"),
        ('<img src="missing.png">', "loads file:"),
    ],
)
def test_a_page_that_misbehaves_is_caught(browser, tmp_path, content, fault):
    (file := tmp_path / "page.html").write_text(content)
    with pytest.raises(AssertionError, match=fault), opened(browser, file):
        pass


def test_a_comparison_shows_users_text_as_text_and_fits_a_phone(browser, report, tmp_path):
    other = RecordedStudy(tmp_path, name="other", space={"mode": [MARKUP]})
    other.add({}, 50)
    other.store()
    tuner_in_process("compare", "recorded", "other", "--out", file := tmp_path / "comparison.html")
    with opened(browser, file, viewport={"width": 400, "height": 800}) as page:
        expect(page.get_by_role("heading", level=1)).to_have_text("These figures are not comparable")
        expect(page.get_by_role("cell", name=MARKUP, exact=True)).to_be_attached()
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
