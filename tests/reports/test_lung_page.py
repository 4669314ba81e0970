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


def traces(page):
    return page.evaluate(
        "document.getElementById('view').data.map(({name, visible, opacity}) => ({name, visible, opacity}))"
    )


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
    page.get_by_label("Arteries").uncheck()
    assert picture_of_model(page) != before[0]
    assert picture_of_plane(page) != before[1]


def test_a_group_becomes_see_through(page):
    page.locator("summary", has_text="Veins").locator("input[type=range]").fill("0.3")
    assert {trace["opacity"] for trace in traces(page) if " V" in trace["name"]} == {0.3}


def test_the_plan_shows_what_is_taken(page):
    page.get_by_role("button", name="Show the plan").click()
    shown = {trace["name"] for trace in traces(page) if trace["visible"]}
    assert {"Right S2 (posterior)", "Right B2 (posterior)", "Nodule 1"} <= shown
    assert "Left S3 (anterior)" not in shown
    assert "Nodule 1" in page.inner_text("#readout")


def test_teaching_mode_hides_the_names_and_asks_five_items(page):
    page.click("#teaching")
    page.locator("summary", has_text="Segments").click(position={"x": 4, "y": 8})
    assert "S2" not in page.inner_text("body").replace(page.inner_text("#quiz"), "")
    page.locator("#quiz").get_by_label("Right S2").check()
    verdicts = []
    for number in range(5):
        if number:
            page.locator("#quiz input").first.check()
        page.get_by_role("button", name="Check").click()
        verdicts.append(page.inner_text("#quiz p"))
        page.get_by_role("button", name="Next").click()
    assert verdicts[0].startswith("Right: ")
    assert [verdict.split()[2] for verdict in verdicts[2:]] == ["A2", "V2", "B2"]
    assert f"{20 * sum(verdict.startswith('Right: ') for verdict in verdicts)} of 100" in page.inner_text("#quiz")
    page.click("#teaching")
    assert "Right S2" in page.inner_text("body")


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
