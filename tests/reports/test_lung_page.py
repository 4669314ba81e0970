import pytest
from playwright.sync_api import sync_playwright

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def report(demo_folder):
    (path,) = demo_folder.glob("lung/*/report.html")
    return path


@pytest.fixture(scope="module")
def page(report, program):
    with sync_playwright() as playwright:
        options = {"executable_path": program("chromium"), "args": [*QUIET, "--enable-unsafe-swiftshader"]}
        page = playwright.chromium.launch(**options).new_page(viewport={"width": 900, "height": 1500})
        page.set_default_timeout(120_000)
        page.requested, page.errors = [], []
        page.on("request", lambda request: page.requested.append(request.url))
        page.on("pageerror", lambda error: page.errors.append(error))
        page.goto(report.as_uri())
        page.wait_for_selector("body[data-ready]")
        yield page
        assert page.errors == []


def picture_of_model(page):
    page.mouse.move(0, 0)
    return page.screenshot(clip=page.locator("#view").bounding_box())


def picture_of_plane(page):
    return page.locator("#planes canvas").first.evaluate("canvas => canvas.toDataURL()")


def test_it_is_small_and_asks_for_nothing(page, report):
    assert report.stat().st_size < 15_000_000
    assert [url for url in page.requested if not url.startswith(("data:", "blob:"))] == [report.as_uri()]


def test_the_model_turns(page):
    before = picture_of_model(page)
    box = page.locator("#view").bounding_box()
    page.mouse.move(box["x"] + 200, box["y"] + 300)
    page.mouse.down()
    page.mouse.move(box["x"] + 350, box["y"] + 330, steps=2)
    page.mouse.up()
    assert abs(page.evaluate("document.getElementById('view').layout.scene.camera.eye.x")) > 0.2
    assert picture_of_model(page) != before


def test_structures_hide_in_the_model_and_on_the_planes(page):
    before = picture_of_model(page), picture_of_plane(page)
    page.locator("#structures details[open] summary input[type=checkbox]").first.click()
    assert picture_of_model(page) != before[0]
    assert picture_of_plane(page) != before[1]


def test_the_planes_scroll_and_show_the_right_lung_on_the_left(page):
    before = picture_of_plane(page)
    canvas = page.locator("#planes canvas").first
    box = canvas.bounding_box()
    canvas.click(position={"x": 0.25 * box["width"], "y": 0.5 * box["height"]})
    assert "Right lung" in page.inner_text("#readout")
    place = page.inner_text("#readout")
    canvas.dispatch_event("wheel", {"deltaY": 100})
    assert page.inner_text("#readout") != place
    assert picture_of_plane(page) != before
