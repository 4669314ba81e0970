"""The review page, in a browser."""

import json
from itertools import groupby

import pytest
from playwright.sync_api import sync_playwright

from hilum.core.specs import read_json


@pytest.fixture(scope="module")
def browser(program):
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program("chromium")) as browser:
        yield browser


@pytest.fixture(scope="module")
def case(demo_folder):
    (path,) = demo_folder.glob("puncture/*/report.html")
    return path.parent


@pytest.mark.parametrize("width", [1366, 768])
def test_the_timeline_events_and_stills_lead_to_their_frame(browser, case, width):
    page, report, errors = (
        browser.new_page(viewport={"width": width, "height": 900}),
        read_json(case / "report.json"),
        [],
    )
    page.on("pageerror", errors.append)
    page.goto((case / "report.html").as_uri())
    page.wait_for_function("document.querySelector('video').readyState > 0")

    def played_s():
        return pytest.approx(page.evaluate("document.querySelector('video').currentTime"), abs=0.03)

    assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.click("#seeker")
    assert played_s() == report["video"]["duration_s"] / 2
    page.keyboard.press("ArrowRight")
    assert played_s() == report["video"]["duration_s"] / 2 + 1 / report["video"]["fps"]
    page.locator(".events li").last.click()
    assert played_s() == report["events"][-1]["time_s"]
    page.locator("#stills .still").first.click()
    assert page.locator("#large img").bounding_box()["width"] > 0.8 * width
    page.click("#large .moment")
    assert played_s() == float(page.locator("#stills .moment").first.get_attribute("data-time"))
    assert (page.is_visible("#large"), errors) == (False, [])
    page.close()


def test_an_insertion_lists_every_reason_and_tissue_and_tells_planned_names_apart(case):
    report = read_json(case / "report.json")
    states = [json.loads(line)["state"] for line in (case / "frames.jsonl").read_text().splitlines()]
    reasons = [reason for reason, _ in groupby(state["reason"] for state in states)]
    assert [change["reason"] for change in report["puncture"]["advice_changes"]] == reasons
    entries = report["puncture"]["tissue_entries"]
    assert {entry["tissue"] for entry in entries} == {state["tissue"] for state in states} - {None}
    planned = next(entry for entry in entries if entry["tissue_from"] == "plan")
    assert planned["tissue"] in [layer["tissue"] for layer in report["puncture"]["plan"]["layers"]]
    assert f"{planned['depth_mm']:.1f} mm: {planned['tissue']} (planned)" in (case / "report.html").read_text()
