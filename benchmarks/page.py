"""Size, opening time and the error of the reduced CT, for report pages: `python benchmarks/page.py REPORT.html ...`."""

import shutil
import sys
import time
from pathlib import Path

import psutil
from playwright.sync_api import sync_playwright
from timing import print_table

# Near nodules the page has the scan's own voxels as well as the reduced ones.
MEDIAN_AND_WORST_TENTH_HU = """async () => {
  const { apply, scans: [reduced, ...details] } = await import("core/voxels");
  const errors = details.flatMap(({ shape: [, rows, columns], toPatient, voxels }) => Array.from(voxels, (hu, at) => {
    const point = apply(toPatient, [Math.floor(at / rows / columns), Math.floor(at / columns) % rows, at % columns]);
    const [i, j, k] = apply(reduced.toIndex, point).map(Math.round);
    const isInside = [i, j, k].every((index, axis) => index >= 0 && index < reduced.shape[axis]);
    return isInside ? Math.abs(reduced.voxels[(i * reduced.shape[1] + j) * reduced.shape[2] + k] - hu) : NaN;
  })).filter(Number.isFinite).sort((a, b) => a - b);
  return [0.5, 0.9].map((share) => errors[Math.floor(share * errors.length)] ?? "");
}"""


def cpu_seconds() -> float:
    return sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children(recursive=True))


def main() -> None:
    rows = []
    with sync_playwright() as playwright:
        options = ["--enable-unsafe-swiftshader", "--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=options)
        for path in map(Path, sys.argv[1:]):
            page = browser.new_page(viewport={"width": 1366, "height": 768})
            page.wait_for_timeout(3000)  # Until the browser has finished opening its window.
            start, cpu = time.perf_counter(), cpu_seconds()
            page.goto(path.resolve().as_uri())
            page.wait_for_selector("body[data-ready]")
            page.screenshot(clip={"x": 0, "y": 0, "width": 8, "height": 8})  # Waits for the first drawing.
            figures = path.stat().st_size / 1e6, time.perf_counter() - start, cpu_seconds() - cpu
            rows.append(
                [path.parent.name, *(f"{one:.1f}" for one in figures), *page.evaluate(MEDIAN_AND_WORST_TENTH_HU)]
            )
            page.close()
    print_table(["Page", "MB", "Seconds", "CPU seconds", "Median error, HU", "90th percentile, HU"], rows)


if __name__ == "__main__":
    main()
