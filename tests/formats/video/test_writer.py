import json
import subprocess

import numpy as np
import pytest

from hilum.formats.video.writer import VideoWriter

TIMES = [0, 0.04, 0.1, 0.5, 0.54]
COLOUR = (200, 100, 40)


@pytest.fixture
def shape():
    return 65, 97, 3


@pytest.fixture
def written(tmp_path, shape):
    with VideoWriter(tmp_path / "a.mp4", fps=25, pixel_aspect=4 / 3) as writer:
        for time_s in TIMES:
            writer.write(np.full(shape, COLOUR, np.uint8), time_s)
    return tmp_path / "a.mp4"


def test_ffprobe_sees_the_timing_and_shape(written, program):
    command = [program("ffprobe"), "-v", "error", "-of", "json", "-show_streams", "-show_frames", written]
    probed = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    (stream,) = probed["streams"]
    assert [float(frame["pts_time"]) for frame in probed["frames"]] == pytest.approx(TIMES)
    assert float(stream["duration"]) == pytest.approx(0.58)
    assert [stream[key] for key in ("width", "height", "sample_aspect_ratio", "pix_fmt")] == [98, 66, "4:3", "yuv420p"]
    tags = [stream[f"color_{key}"] for key in ("space", "range", "primaries", "transfer")]
    assert tags == ["smpte170m", "tv", "bt709", "iec61966-2-1"]
    assert written.read_bytes().index(b"moov") < written.read_bytes().index(b"mdat")


@pytest.mark.parametrize("shape", [(65, 97, 3), (720, 1280, 3)])
def test_a_browser_plays_it_in_true_colour(written, program):
    from playwright.sync_api import sync_playwright

    from hilum.reports.page import data_uri

    script = """async source => {
        const video = Object.assign(document.createElement("video"), {src: source, muted: true});
        await video.play();
        await new Promise(resolve => video.onended = resolve);
        const context = new OffscreenCanvas(64, 64).getContext("2d");
        context.drawImage(video, 0, 0);
        return [video.duration, ...context.getImageData(20, 20, 1, 1).data.slice(0, 3)];
    }"""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program("chromium")).new_page()
        duration, *colour = page.evaluate(script, data_uri(written.read_bytes(), "video/mp4"))
    assert duration == pytest.approx(0.58)
    assert colour == pytest.approx(COLOUR, abs=6)
