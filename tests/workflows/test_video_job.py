import base64
import json
import re
import signal
import threading
import tracemalloc
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

from hilum.core.frame import Detection, Frame, FrameResult
from hilum.core.specs import validate
from hilum.formats.video.footage import Footage, Shot
from hilum.formats.video.picture import read_frames
from hilum.formats.video.sources import Kind, VideoSource, find_videos
from hilum.formats.video.writer import VideoWriter, write_video
from hilum.inferers.frame_model import FrameModel
from hilum.runtime.compute import Compute
from hilum.transforms.frames import PrepareFramed
from hilum.workflows.bundle.recipe import Recipe, literal
from hilum.workflows.video.job import VideoJob
from hilum.workflows.video_task import VideoTask


class FindBlue(VideoTask):
    title = "Blue <things>"
    labels = {"background": 0, "<b>blue": 3}  # noqa: RUF012

    def process(self, frames, live=False):
        for frame in frames:
            mask = (frame.image[..., 2] > frame.image[..., 0].astype(int) + 50).astype(np.uint8) * 3
            x, y, width, height = cv2.boundingRect(mask)
            yield FrameResult(frame, [Detection("<b>blue", 1, (x, y, x + width, y + height))] * bool(width), mask)


def scene():
    image = np.zeros((120, 200, 3), np.uint8)
    image[10:110, 40:180] = (180, 90, 70)
    image[40:60, 100:130] = (40, 60, 250)
    return image


def run(source, out, **options):
    return VideoJob(find_videos(source), FindBlue(), out, **options).run()


def records(folder):
    return [json.loads(line) for line in (folder / "frames.jsonl").read_text().splitlines()]


@pytest.fixture
def clip(tmp_path):
    write_video(tmp_path / "clip.mp4", [scene()] * 6)
    return tmp_path / "clip.mp4"


def test_results_are_in_source_pixels_at_source_times(tmp_path):
    with VideoWriter(tmp_path / "clip.mp4", 25, pixel_aspect=2) as writer:
        for time_s in (0, 0.04, 0.5):
            writer.write(scene(), time_s)
    assert run(tmp_path / "clip.mp4", tmp_path / "out", save_masks=True).exit_status == 0
    folder = tmp_path / "out/clip"
    for record in records(folder):
        validate(record, "video_frame")
        assert record["objects"][0]["box"] == pytest.approx([100, 40, 130, 60], abs=1)
    assert np.mean(cv2.imread(folder / "masks/000002.png", cv2.IMREAD_UNCHANGED) == 3 * (scene()[..., 2] > 99)) > 0.997
    overlay = list(read_frames(find_videos(folder / "overlay.mp4")[0].open(fps=1), crop=False))
    assert [frame.time_s for frame in overlay] == [record["time_s"] for record in records(folder)] == [0, 0.04, 0.5]
    assert (overlay[0].area.source_shape, overlay[0].area.pixel_aspect) == ((120, 200), 2)
    report = json.loads((folder / "report.json").read_text())
    validate(report, "video_report")
    assert report["labels"] == FindBlue.labels
    assert "<b>blue" not in (folder / "report.html").read_text()


def test_a_bad_video_never_stops_the_rest(tmp_path, clip):
    (tmp_path / "broken.mp4").write_bytes(b"nothing")
    write_video(tmp_path / "cut.mp4", np.random.default_rng(0).integers(0, 255, (20, 64, 64, 3), np.uint8))
    (tmp_path / "cut.mp4").write_bytes((tmp_path / "cut.mp4").read_bytes()[:30_000])
    outcome = run(tmp_path, tmp_path / "out")
    assert [case.status for case in outcome.cases] == ["failed", "done", "failed"]
    assert sorted(path.name for path in (tmp_path / "out").iterdir() if path.is_dir()) == ["clip", "cut"]
    assert f"cut.mp4: damaged at frame {len(records(tmp_path / 'out/cut'))}" in outcome.cases[2].reason
    assert "damaged at frame" in (tmp_path / "out/cut/report.html").read_text()


def test_only_the_same_videos_results_are_replaced(tmp_path, clip):
    (tmp_path / "other").mkdir()
    write_video(tmp_path / "other/clip.mp4", [scene()])
    names = [run(video, tmp_path / "out").cases[0].case for video in (clip, tmp_path / "other/clip.mp4") * 2]
    assert names[0] == names[2] != names[1] == names[3]
    assert len(records(tmp_path / "out/clip")) == 6


def test_frames_in_the_output_folder_are_left_alone(tmp_path):
    (tmp_path / "frames").mkdir()
    cv2.imwrite(tmp_path / "frames/a.png", scene())
    assert run(tmp_path / "frames", tmp_path).cases[0].case.startswith("frames-")
    assert [path.name for path in (tmp_path / "frames").iterdir()] == ["a.png"]


def test_a_failing_task_leaves_nothing_behind(tmp_path, clip):
    class Failing(FindBlue):
        def process(self, frames, live=False):
            yield FrameResult(next(frames))
            raise ValueError("broke")

    threads = threading.active_count()
    outcome = VideoJob(find_videos(clip), Failing(), tmp_path / "out").run()
    assert outcome.cases[0].reason == "ValueError: broke"
    assert [path.name for path in (tmp_path / "out").iterdir() if "summary" not in path.name] == []
    assert threading.active_count() == threads


@pytest.mark.parametrize("picture_width", [640, 400])
def test_stills_show_no_burnt_in_text(tmp_path, picture_width):
    image = np.zeros((360, 640, 3), np.uint8)
    image[:, -picture_width:] = (60, 70, 150)
    for y in (28, 350):
        cv2.putText(image, "DOE, JANE 1950-01-02 ID 12345678", (8, y), cv2.FONT_HERSHEY_SIMPLEX, 0.7, (255,) * 3, 1)
    cv2.imwrite(tmp_path / "a.png", image)
    run(tmp_path / "a.png", tmp_path)
    (still,) = re.findall(r"image/jpeg;base64,([^\"]+)", (tmp_path / "a/report.html").read_text())
    grey = cv2.imdecode(np.frombuffer(base64.b64decode(still), np.uint8), cv2.IMREAD_GRAYSCALE)
    band = len(grey) // 10
    assert np.abs(np.diff(np.vstack([grey[:band], grey[-band:]]).astype(int))).max() < 12


@pytest.mark.parametrize("crop", [True, False])
def test_the_overlay_hides_text_that_the_task_still_sees(tmp_path, crop):
    clean = np.zeros((360, 640, 3), np.uint8)
    clean[:, 200:] = (170, 110, 100)
    named = clean.copy()
    corners = {(8, 180): 255, (300, 30): 255, (300, 200): 0}
    for corner, level in corners.items():
        cv2.putText(named, "DOE, JANE 1950", corner, cv2.FONT_HERSHEY_SIMPLEX, 0.6, (level,) * 3, 1)
    write_video(tmp_path / "a.mp4", [clean, clean, named, clean])

    def sharpest(image):
        return [np.abs(np.diff(image[y - 10 : y, x : x + 130, 1].astype(int))).max() for x, y in corners]

    job, seen = VideoJob(find_videos(tmp_path / "a.mp4"), FindBlue(), tmp_path, crop=crop), []
    job.on_frame = lambda result, _: seen.append(result.frame.image)
    job.run()
    overlay = [shot.image for shot in find_videos(tmp_path / "a/overlay.mp4")[0].open(fps=1).shots()]
    assert max(sharpest(overlay[2])) < 12
    assert np.abs(overlay[3].astype(int) - clean).mean() < 3
    assert np.ptp(seen[2][15:30, -330:-200, 1]) > 100
    run(tmp_path / "a.mp4", tmp_path, crop=False, hide_text=False)
    assert min(sharpest(list(find_videos(tmp_path / "a/overlay.mp4")[0].open(fps=1).shots())[2].image)) > 50


def test_no_page_names_a_file_and_the_summary_leads_back_to_it(tmp_path):
    (frames := tmp_path / "in/QUILL_frames").mkdir(parents=True)
    cv2.imwrite(frames / "QUILL_1.png", scene())
    (frames / "QUILL_2.png").write_bytes(b"broken")
    (tmp_path / "in/QUILL_broken.mp4").write_bytes(b"broken")
    write_video(tmp_path / "in/QUILL.mp4", [scene()])
    outcome = run(tmp_path / "in", tmp_path / "out")
    pages = [page.read_text() for page in (tmp_path / "out").rglob("*.html")]
    assert len(pages) == 3
    assert "QUILL" not in "".join(pages)
    assert "QUILL_frames/QUILL_2.png: damaged" in outcome.cases[2].reason
    source_id = outcome.cases[0].report["source_id"]
    assert f"QUILL.mp4,{source_id}" in (tmp_path / "out/summary.csv").read_text()
    assert sum(source_id in page for page in pages) == 2


def test_a_rerun_keeps_masks_and_what_a_person_changed(tmp_path, clip):
    folder = run(clip, tmp_path / "out", save_masks=True).cases[0].folder
    cv2.imwrite(folder / "masks/000001.png", np.ones((120, 200), np.uint8))
    (folder / "masks/mine.png").write_text("mine")
    (folder / "frames.jsonl").write_text("checked")
    corrected = (folder / "masks/000001.png").read_bytes()
    for options in ({}, {"save_masks": True}):
        assert "masks/000001.png" in run(clip, tmp_path / "out", **options).cases[0].reason
        assert len(list(folder.glob("masks/0*.png"))) == len(records(folder)) == 6
        assert (folder / "masks/000001.png").read_bytes() == corrected
    assert (folder / "masks/mine.png").read_text() == "mine"
    assert [path.read_text() for path in folder.glob("earlier/*/*")] == ["checked"]


def test_a_shorter_rerun_sets_the_whole_result_aside(tmp_path, clip):
    folder = run(clip, tmp_path / "out", save_masks=True).cases[0].folder
    run(clip, tmp_path / "out", seconds=0.05)
    assert (len(records(folder)), len(records(folder / "earlier/1"))) == (2, 6)
    assert len(list(folder.glob("earlier/1/masks/*.png"))) == 6


def test_masks_without_a_manifest_stay(tmp_path, clip):
    folder = run(clip, tmp_path / "out", save_masks=True).cases[0].folder
    (folder / ".hilum.json").unlink()
    assert run(clip, tmp_path / "out").cases[0].folder == folder
    assert len(list(folder.glob("masks/*.png"))) == 6


def test_live_input_drops_frames_and_ends_whole_on_ctrl_c(tmp_path):
    recorded = threading.Semaphore(0)

    def lag_and_interrupt(result, drawing):
        for _ in range(20):  # More frames than the queues hold, however fast each thread runs.
            assert job.stop.is_set() or recorded.acquire(timeout=60)
        if result.frame.index > 20:
            signal.raise_signal(signal.SIGINT)

    class Endless(Footage):
        def shots(self):
            for number in range(10**9):
                recorded.release()
                yield Shot(scene(), number, number / 1000)

    class Live(VideoSource):
        def open(self, fps, threads=1):
            footage = Endless("camera", fps)
            footage.live = True
            return footage

    job = VideoJob([Live(Kind.CAMERA, "0", "live", "camera")], FindBlue(), tmp_path)
    job.on_frame = lag_and_interrupt
    assert job.run().exit_status == 0
    video = json.loads((tmp_path / "live/report.json").read_text())["video"]
    assert video["skipped_frames"] > 0
    assert video["frames"] == len(records(tmp_path / "live"))


def test_memory_does_not_grow_with_the_video(tmp_path):
    write_video(tmp_path / "a.mp4", [scene()] * 400)
    run(tmp_path / "a.mp4", tmp_path, seconds=0.1)
    peaks = []
    for seconds in (1.6, 16):
        tracemalloc.start()
        run(tmp_path / "a.mp4", tmp_path, seconds=seconds)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert len(records(tmp_path / "a")) == 25 * seconds
    assert peaks[1] < peaks[0] + 20 * scene().nbytes


def test_frames_run_in_parallel_give_the_same_outputs_in_order():
    model = FrameModel(torch.nn.Conv2d(3, 2, 3), PrepareFramed("image", (32, 24)), Compute("cpu", "float32"))
    images = np.random.default_rng(0).integers(0, 255, (9, 48, 64, 3), np.uint8)
    frames = [Frame.from_image(image, index) for index, image in enumerate(images)]
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        parallel, serial = ([output for _, output in model.stream(frames, live)] for live in (False, True))
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(threads)
    assert torch.allclose(torch.stack(parallel), torch.stack(serial), atol=1e-5)


def test_a_finished_video_is_skipped_until_something_that_shapes_it_changes(tmp_path, clip):
    (plan := tmp_path / "my #1.json").write_text("first")

    def again(**config):
        job = VideoJob(find_videos(clip), FindBlue(), tmp_path / "out", save_masks=config.get("save_masks", False))
        job.recipe = Recipe({"plan_file": literal(plan), **config})
        return job.run().cases[0]

    first, second = again(), again(workers=2)
    assert (first.skipped, second) == (False, replace(first, skipped=True))
    assert {
        "format_version",
        "hilum_version",
        "case",
        "notes",
        "weights",
        "files",
        "fingerprint",
    } <= first.report.keys()
    assert {path.name for path in first.folder.glob("[!.]*")} == set(first.report["files"])
    for change in (
        lambda: plan.write_text("another"),
        lambda: write_video(clip, [scene()] * 7),
        (first.folder / "overlay.mp4").unlink,
    ):
        change()
        assert [again().skipped, again().skipped] == [False, True]
    assert [again(save_masks=True).skipped, again().skipped, again(opacity=1).skipped] == [False, True, False]


def test_the_page_shows_the_frame_that_lost_its_object(tmp_path):
    empty = scene()
    empty[40:60, 100:130] = empty[20, 50]
    write_video(tmp_path / "a.mp4", [scene()] * 13 + [empty] + [scene()] * 6)
    [case] = run(tmp_path / "a.mp4", tmp_path).cases
    assert re.findall(r"Frame (\d+): (.*?)</", (case.folder / "report.html").read_text()) == [
        ("13", "&lt;b&gt;blue is no longer found")
    ]
    assert [event["time_s"] for event in case.report["events"]] == [0, 0.56]
