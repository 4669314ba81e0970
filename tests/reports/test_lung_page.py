"""The page in Chromium, as a surgeon uses it. What it shows is checked against the case's files and against reruns."""

import csv
import json
import re
import shutil
from itertools import combinations

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from hilum.core.specs import load_labels, validate
from hilum.formats.volumes import read_volume

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
LAPTOP, TABLET = {"width": 1366, "height": 657}, {"width": 820, "height": 1100}  # Less the browser's own bars.
NO_WEBGL = """const own = HTMLCanvasElement.prototype.getContext;
HTMLCanvasElement.prototype.getContext = function (kind) { return kind === "2d" ? own.call(this, kind) : null; };"""
WATCH_SHEETS = """addEventListener("beforeprint", () => {
  const inked = (canvas) => canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data
    .filter((value, at) => at % 4 === 3 && value).length / (canvas.width * canvas.height);
  window.sheets = [...document.querySelectorAll(".sheet")].map((sheet) => {
    const edge = sheet.getBoundingClientRect();
    const isCut = (box) => box.width > 0 && (box.right > edge.right + 1 || box.bottom > edge.bottom + 1);
    const cut = [...sheet.querySelectorAll("*")].filter((part) => isCut(part.getBoundingClientRect()));
    const pictures = [...sheet.querySelectorAll("canvas")].map(inked);
    return { text: sheet.innerText, cut: cut.map((part) => part.outerHTML), inked: pictures };
  });
})"""
# How much of a tiny patch at the cursor stands out from the rest in colour.
PATTERNED_SHARE = """async () => {
  const [{ PLANES, frameAround, paint }, { state }] = [await import("planes/painting"), await import("core/state")];
  const picture = paint(frameAround(PLANES[0], state.cursor, 0.05, 44), { ...state, window: "mediastinum" });
  const patch = picture.getContext("2d").getImageData(2, 2, 40, 40);
  const blues = patch.data.filter((value, at) => at % 4 === 2).sort();
  return blues.filter((value) => Math.abs(value - blues[800]) > 10).length / blues.length;
}"""


@pytest.fixture(scope="module")
def case(demo_folder):
    (path,) = demo_folder.glob("lung/*/report.html")
    return path.parent


@pytest.fixture(scope="module")
def open_page(program):
    errors = []

    def open_page(path, viewport=LAPTOP, *, webgl=True):
        page = browser.new_page(viewport=viewport, has_touch=viewport is TABLET)
        page.set_default_timeout(120_000)
        page.requested = []
        page.on("request", lambda request: page.requested.append(request.url))
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        if not webgl:
            page.add_init_script(NO_WEBGL)
        page.goto(path.as_uri())
        page.wait_for_selector("body[data-ready]")
        return page

    with sync_playwright() as playwright:
        options = {"executable_path": program("chromium"), "args": [*QUIET, "--enable-unsafe-swiftshader"]}
        browser = playwright.chromium.launch(**options)
        yield open_page
    assert errors == []


@pytest.fixture(scope="module")
def laptop(open_page, case):
    return open_page(case / "report.html")


@pytest.fixture(scope="module")
def tablet(open_page, case):
    return open_page(case / "report.html", TABLET)


@pytest.fixture
def page(laptop):
    laptop.evaluate("document.querySelectorAll('#show-plan, [data-tab=plan]').forEach((button) => button.click())")
    return laptop


def drawn(page):
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")


def cursor(page):
    return np.array(page.inner_text("#point").removeprefix("--nodule=").split(","), float)


def value_at(volume, point):
    return int(volume.array[tuple(volume.geometry.to_index(point).round().astype(int))])


def name_at(case, structure, point):
    value = value_at(read_volume(case / f"{structure}.nii.gz"), point)
    return load_labels(structure)[value].name if value else None


def pose(page):
    return page.evaluate("import('model/camera').then(({ pose }) => pose)")


def on_screen(page, point):
    """Where the model shows an LPS point."""
    drawn(page)
    box = page.locator("#view").bounding_box()
    script = "([point, size]) => import('model/camera').then(({ project }) => project(point, size))"
    x, y = page.evaluate(script, [list(point), [box["width"], box["height"]]])
    return box["x"] + x, box["y"] + y


def picture_of_plane(page):
    drawn(page)
    return page.locator("#planes canvas").first.evaluate("canvas => canvas.toDataURL()")


def saved(page, button, folder):
    with page.expect_download() as download:
        page.click(button)
    download.value.save_as(path := folder / download.value.suggested_filename)
    return path


def test_it_is_small_and_asks_for_nothing(laptop, case):
    assert (case / "report.html").stat().st_size < 8_000_000
    assert [url for url in laptop.requested if not url.startswith(("data:", "blob:"))] == [
        (case / "report.html").as_uri()
    ]


@pytest.mark.parametrize("device", ["laptop", "tablet"])
def test_model_planes_and_card_share_the_screen_and_no_buttons_overlap(device, request):
    page = request.getfixturevalue(device)
    boxes = "(parts) => parts.map((part) => part.getBoundingClientRect().toJSON()).filter((box) => box.width)"
    views = page.locator("#view, #planes canvas, #plan [data-card], #choices").evaluate_all(boxes)
    assert len(views) == 6
    assert all(box["right"] <= page.viewport_size["width"] >= box["left"] >= 0 for box in views)
    assert all(box["bottom"] <= page.viewport_size["height"] for box in views)
    for a, b in combinations(page.locator("button:visible, .chip:visible").evaluate_all(boxes), 2):
        assert min(a["right"], b["right"]) <= max(a["left"], b["left"]) or min(a["bottom"], b["bottom"]) <= max(
            a["top"], b["top"]
        )


def test_a_click_passes_through_the_shell_to_the_bronchus(page, case):
    page.click("#whole-chest")
    page.click("[data-tab=structures]")
    for group in ("Arteries", "Veins"):
        page.get_by_label(f"Show {group}", exact=True).uncheck()
    middle_of_b1 = (-42, 0, 2)
    page.mouse.click(*on_screen(page, middle_of_b1))
    assert name_at(case, "airways", cursor(page)) == "right B1"
    assert np.linalg.norm(cursor(page) - middle_of_b1) < 4
    assert page.inner_text("#selected") == "Right B1 (apical)"
    before = page.screenshot(clip=page.locator("#view").bounding_box())
    page.click("[data-tab=correct]")
    assert "right b1" in page.inner_text("#branch-name").lower()
    assert page.screenshot(clip=page.locator("#view").bounding_box()) != before


def test_turning_keeps_the_cursor_and_ticking_keeps_the_view(page):
    before, first = cursor(page), pose(page)
    x, y = on_screen(page, before)
    page.mouse.move(x, y)
    page.mouse.wheel(0, -200)
    page.mouse.down()
    page.mouse.move(x + 60, y + 20)
    page.mouse.up()
    turned = pose(page)
    assert turned["turn"] != first["turn"]
    assert turned["reachMm"] < first["reachMm"]
    assert (cursor(page) == before).all()
    picture = picture_of_plane(page)
    page.click("[data-tab=structures]")
    page.get_by_label("Show Nodules").uncheck()
    assert pose(page) == turned
    assert picture_of_plane(page) != picture


def test_fingers_pinch_and_tap(tablet, case):
    session = tablet.context.new_cdp_session(tablet)

    def pinch(view):
        box = tablet.locator(view).first.bounding_box()
        x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        for kind, reach in (("touchStart", 40), ("touchMove", 80), ("touchEnd", None)):
            fingers = [{"x": x + side * reach, "y": y, "id": side + 1} for side in (-1, 1) if reach]
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
        drawn(tablet)

    zoom = "import('core/state').then(({ state }) => state.zoom)"
    before = pose(tablet)["reachMm"], tablet.evaluate(zoom), cursor(tablet)
    pinch("#view")
    pinch("#planes canvas")
    assert (pose(tablet)["reachMm"], tablet.evaluate(zoom)) == pytest.approx((before[0] / 2, before[1] * 2))
    assert (cursor(tablet) == before[2]).all()
    tablet.tap("#whole-chest")
    tablet.touchscreen.tap(*on_screen(tablet, (0, -6, 80)))
    assert name_at(case, "airways", cursor(tablet)) == "trachea"


def test_keys_turn_the_model_and_move_through_the_planes(page, phantom):
    before, start = pose(page), cursor(page)
    for key in ("ArrowLeft", "+"):
        page.press("#view", key)
    assert pose(page)["turn"] > before["turn"]
    assert pose(page)["reachMm"] < before["reachMm"]
    page.locator("#planes canvas").first.focus()
    for key in ("ArrowRight", "ArrowRight", "ArrowUp", "PageUp"):
        page.keyboard.press(key)
    assert cursor(page) - start == pytest.approx((2, -1, phantom.ct.geometry.spacing[0]), abs=0.11)


def test_the_planes_give_the_scans_own_values_sides_and_lengths(page, case, phantom):
    page.click("#plan [data-card] h2 a")
    assert page.inner_text("#density") == f"{value_at(phantom.ct, cursor(page))} HU"
    page.click("#whole-chest")
    box = page.locator("#planes canvas").first.bounding_box()
    ends = [(box["x"] + share * box["width"], box["y"] + box["height"] / 2) for share in (0.3, 0.7)]
    points = []
    for end in ends:
        page.mouse.click(*end)
        points.append(cursor(page))
    assert [name_at(case, "lungs", point) for point in points] == ["right lung", "left lung"]
    rough = re.fullmatch(r"about (.*) HU", page.inner_text("#density"))[1]
    assert int(rough.replace(",", "")) == pytest.approx(value_at(phantom.ct, points[1]), abs=100)
    picture = picture_of_plane(page)
    page.get_by_role("button", name="Mediastinum").click()
    assert picture_of_plane(page) != picture
    page.get_by_role("button", name="Ruler").click()
    page.mouse.move(*ends[0])
    page.mouse.down()
    page.mouse.move(*ends[1])
    page.mouse.up()
    assert float(page.inner_text("#length").split()[0]) == pytest.approx(
        np.linalg.norm(np.diff(points, axis=0)), abs=0.2
    )


@pytest.mark.parametrize(
    ("structure", "name"), [("segments", "left S9"), ("vessels", "left A6"), ("lobes", "right middle lobe")]
)
def test_a_name_leads_to_its_structure(laptop, case, structure, name):
    page = laptop
    page.locator(f'#figures a[data-name="{name}"]:not([data-point])').first.click()
    assert name_at(case, structure, cursor(page)) == name
    expect(page.locator("#view")).to_be_in_viewport(ratio=0.99)


def test_it_prints_as_two_full_a4_pages(page):
    page.evaluate(WATCH_SHEETS)
    sizes = re.findall(rb"/MediaBox \[0 0 ([\d.]+) ([\d.]+)\]", page.pdf(prefer_css_page_size=True))
    assert np.array(sizes, float) * 25.4 / 72 == pytest.approx(np.array([[210, 297]] * 2), abs=0.5)
    first, second = page.evaluate("sheets")
    assert first["cut"] == second["cut"] == []
    assert len(first["inked"]) == 5
    assert min(first["inked"]) > 0.3
    assert all(words in first["text"] for words in ("Nodule 1", "right B2", "Transverse", "not a medical device"))
    assert "Left S10" in second["text"]


def test_corrections_and_ticked_resections_come_back_from_a_rerun(open_page, case, demo_folder, hilum, tmp_path):
    page = open_page(case / "report.html", webgl=False)  # Drawing the model in software after each click is slow.

    def shown(page):
        figures = page.locator("#choices tr:has(:checked) td + td").all_inner_texts()
        return figures, page.inner_text("#chosen dl"), page.locator("#chosen .notice").all_inner_texts()

    ticked = []
    for parts, wedge in (
        (["right S1", "right S2", "right S6"], False),
        (["right S1", "right S2", "right S3", "right S4", "right S5"], False),
        ([], True),
    ):
        page.set_checked("#wedge", True)
        taken = page.locator("#parts :checked").evaluate_all("boxes => boxes.map((box) => box.ariaLabel)")
        for label in sorted(set(taken) ^ {f"Take {part}" for part in parts}):
            page.get_by_label(label, exact=True).click()
        page.set_checked("#wedge", wedge)
        ticked.append(shown(page))
        page.click("#keep")
    for old, new in (("left B9", "left B10"), ("left B10", "left B9"), ("left A6", None)):
        page.locator(f'#figures a[data-name="{old}"]:not([data-point])').first.click()
        page.click("[data-tab=correct]")
        if page.is_enabled("#whole-branch"):
            page.click("#whole-branch")
        if new:
            page.select_option("#new-name", new)
        page.click("#rename" if new else "#make-vein")
    page.locator('#figures a[data-name="left S5"]').first.click()
    marked = cursor(page)
    page.fill("#mark-diameter", "8")
    page.get_by_role("button", name="Mark at the cursor").click()
    corrections = saved(page, "#save", tmp_path)

    shutil.copytree(case, tmp_path / "out" / case.name)
    places = {"INPUT": demo_folder / "input/lung/export", "OUTPUT": tmp_path / "out", corrections.name: corrections}
    command = [places.get(word, word) for word in page.inner_text("#command").split()[1:]]
    writers = [{"_target_": f"hilum.workflows.save_{name}", "_mode_": "callable"} for name in ("label_maps", "page")]
    status, output = hilum(*command, "--set", f"writers={json.dumps(writers)}")
    assert status == 0, output
    again = tmp_path / "out" / case.name
    entries = json.loads(corrections.read_text())["branches"]
    assert [name_at(case, one["structure"], one["point"]) for one in entries] == ["left B9", "left B10", "left A6"]
    assert [name_at(again, one["structure"], one["point"]) for one in entries[:2]] == ["left B10", "left B9"]
    assert load_labels("vessels")[name_at(again, "vessels", entries[2]["point"])].properties["kind"] == "vein"
    applied = json.loads((again / "report.json").read_text())["corrections"]
    assert applied["nodules"][1] == {"point": marked.tolist(), "diameter_mm": 8}

    page.goto((again / "report.html").as_uri())
    page.wait_for_selector("body[data-ready]")
    for expected, asked in zip(ticked, page.locator("#choices label", has_text="asked").all(), strict=True):
        asked.click()
        assert shown(page) == expected
    assert page.locator("#changes li", has_text="applied").count() == 8


def test_a_candidate_has_pictures_and_can_be_accepted(page, case, tmp_path):
    anatomy = json.loads((case / "report.json").read_text())["anatomy"]
    page.click("[data-tab=candidates]")
    assert anatomy["search"]["note"] in page.inner_text("#search")
    row, candidate = page.locator(".candidate").first, anatomy["candidates"][0]
    greys = """(canvas) => [64, 4].map((x) => canvas.getContext("2d").getImageData(x, 64, 1, 1).data[0])"""
    nodule, lung = row.locator("canvas").first.evaluate(greys)
    assert nodule > lung + 50
    expect(row.get_by_label("Accept")).to_be_checked()  # The demo points this one out.
    row.get_by_label("Accept").uncheck()
    row.get_by_label("Accept").check()
    corrections = json.loads(saved(page, "#save", tmp_path).read_text())
    validate(corrections, "corrections")
    assert corrections["nodules"] == [{"point": candidate["centre"], "diameter_mm": candidate["diameter_mm"]}]


def sit(page, name, group, *, knows):
    """Gives the verdicts. Whoever does not know the segment takes S1. Then all take the first that is offered."""
    page.get_by_label("Group").fill(group)
    page.get_by_role("textbox", name="Name").fill(name)
    page.keyboard.press("Enter")
    verdicts = []
    for number in range(int(re.match(r"1 of (\d)", page.inner_text("#question h3"))[1])):
        options = page.locator("#question label")
        (options if number else options.filter(has_text="S2" if knows else "S1")).first.click()
        page.press("#question button", "Enter")
        verdicts.append(page.inner_text("#question p"))
        page.keyboard.press("Enter")
    return verdicts


def test_a_handout_hides_the_answers_and_its_results_can_be_compared(page, open_page, case, hilum, tmp_path):
    page.click("#teaching")
    handout = saved(page, "#save-handout", tmp_path)
    page.click("#teaching")
    assert case.name not in handout.read_text()
    quiz = open_page(handout, webgl=False)
    quiz.click("[data-tab=structures]")
    quiz.locator("summary", has_text="Segments").click()
    assert not re.search(r"\b[SABV]\d|lobe\b|Teaching", quiz.inner_text("body"))
    quiz.click("[data-tab=quiz]")
    people = [("=1+1", "3D", True), ('Ann "A", B', "CT", False)]
    verdicts = [sit(quiz, name, group, knows=knows) for name, group, knows in people]
    assert verdicts[0][0] == "Right: Right S2 (posterior)."
    assert verdicts[1][0] == "No. The answer, now lit, is Right S2 (posterior)."
    segment = json.loads((case / "report.json").read_text())["anatomy"]["segments"][1]
    found = [segment[part] for part in ("artery", "vein", "bronchus") if segment[part][-1].isdigit()]  # Not V2a.
    assert [re.search(r"[ABV]\d", verdict)[0] for verdict in verdicts[0][2:]] == [name[-2:] for name in found]
    results = saved(quiz, "#save-results", tmp_path)
    (others := tmp_path / "others.csv").write_bytes(results.read_bytes().replace(b"=1+1", b"Cy").replace(b"Ann", b"Di"))
    quiz.set_input_files("#add-results", [results, others, case / "report.json"])
    expect(quiz.locator("#result-count")).to_contain_text(re.compile(r"4 results. Left out.*report.json"))
    joined = saved(quiz, "#save-results", tmp_path / "joined")
    rows = list(csv.DictReader(joined.read_text(encoding="utf-8-sig").splitlines()))
    assert [row["name"] for row in rows] == ["'=1+1", 'Ann "A", B', "'Cy", 'Di "A", B']
    assert [int(row["total"]) for row in rows[:2]] == [
        round(100 * np.mean([one.startswith("Right:") for one in own])) for own in verdicts
    ]
    status, output = hilum("compare", joined)
    assert status == 0
    assert "total, mean" in output
    assert "segment\n  3D (n = 2)" in output


def test_without_webgl_the_planes_tell_estimated_and_undivided_from_seen(open_page, case, tmp_path):
    before, data, after = re.split(r'(?<=id="scene">)(.*?)(?=</script>)', (case / "report.html").read_text())
    scene = json.loads(data)
    scene["structures"] = [
        one for one in scene["structures"] if (one["layer"], one.get("lobe")) != ("segments", "left lower lobe")
    ]
    next(one for one in scene["structures"] if one["name"] == "right S6")["known"] = "estimated"
    (tmp_path / "report.html").write_text(before + json.dumps(scene) + after)
    page = open_page(tmp_path / "report.html", webgl=False)
    expect(page.locator("#no-model")).to_be_visible()
    page.click("#whole-chest")
    shares = {}
    for name in ("right S3", "right S6", "left lower lobe"):
        page.locator(f'#figures a[data-name="{name}"]').first.click()
        shares[page.inner_text("#here").split(" · ")[-1]] = page.evaluate(PATTERNED_SHARE)
    assert list(shares) == [
        "Right S3 (anterior)",
        "Right S6 (superior), estimated",
        "Left lower lobe, not divided into segments",
    ]
    assert [share > 0.05 for share in shares.values()] == [False, True, True]
