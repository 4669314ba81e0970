import cv2
import numpy as np
import pytest
from PIL import Image

from hilum.core.errors import InputError, UsageError
from hilum.formats.video.sources import find_videos


def save(path, level=100, dtype=np.uint8, shape=(32, 48)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.full(shape, level, dtype)).save(path)


def test_frames_come_in_natural_order_with_their_names(tmp_path, read):
    for name in ("frame10.png", "Frame2.JPG", "frame1.bmp", "._frame3.png"):
        save(tmp_path / name)
    (tmp_path / "Thumbs.db").write_text("x")
    frames, footage = read(tmp_path)
    assert [(frame.name, frame.time_s) for frame in frames] == [("frame1", 0), ("Frame2", 0.04), ("frame10", 0.08)]
    assert not footage.timed


def test_deep_grey_and_a_change_of_size(tmp_path, read):
    save(tmp_path / "1.png", 2048, np.uint16)
    save(tmp_path / "2.png", 128, shape=(40, 40))
    frames, _ = read(tmp_path, crop=True)
    assert [frame.shape for frame in frames] == [(32, 48), (40, 40)]
    assert all((frame.image == 128).all() for frame in frames)


def test_a_broken_frame_is_skipped_and_named(tmp_path, read):
    for number in range(3):
        save(tmp_path / f"{number}.png")
    (tmp_path / "1.png").write_bytes((tmp_path / "1.png").read_bytes()[:50])
    frames, footage = read(tmp_path, crop=True)
    assert [frame.name for frame in frames] == ["0", "2"]
    assert footage.damaged.endswith("/1.png")


def save_stack(path, **options):
    first, *rest = (Image.new("RGB", (48, 32), (40 * page,) * 3) for page in range(6))
    first.save(path, save_all=True, append_images=rest, **options)
    return path


@pytest.mark.parametrize("name", ["a.tif", "a.gif", "a.png", "a.webp"])
def test_a_stack_gives_every_frame_at_its_time(tmp_path, read, name):
    frames, footage = read(save_stack(tmp_path / name, duration=[100, 200] * 3, lossless=True), crop=True)
    assert [frame.image[9, 9, 0] for frame in frames] == [0, 40, 80, 120, 160, 200]
    times = np.arange(6) / 25 if name == "a.tif" else [0, 0.1, 0.3, 0.4, 0.6, 0.7]
    assert [frame.time_s for frame in frames] == pytest.approx(times)
    assert footage.damage is None


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("name", ["a.tif", "a.gif", "a.png"])
def test_a_cut_off_stack_says_so(tmp_path, read, name):
    first, *rest = map(Image.fromarray, np.random.default_rng(0).integers(0, 255, (6, 32, 48), np.uint8))
    first.save(path := tmp_path / name, save_all=True, append_images=rest)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    frames, footage = read(path)
    assert len(frames) == 3
    assert footage.damage.startswith("damaged at frame 3")


def test_a_stack_among_frames_is_a_video_of_its_own_but_a_preview_is_not(tmp_path):
    import tifffile

    save_stack(tmp_path / "stack.tif")
    save_stack(tmp_path / "1.jpg", format="MPO")
    with tifffile.TiffWriter(tmp_path / "2.tif") as file:
        file.write(np.zeros((32, 48), np.uint8))
        file.write(np.zeros((16, 24), np.uint8), subfiletype=1)
    assert [video.open(25).frame_count for video in find_videos(tmp_path)] == [2, 6]


def test_two_files_for_one_frame_are_refused(tmp_path, read):
    save(tmp_path / "1.png")
    save(tmp_path / "1.jpg")
    with pytest.raises(InputError, match="name the same frame"):
        read(tmp_path)


def test_every_video_in_a_tree_has_its_own_name(tmp_path):
    for name in ("a/clip.mp4", "b/clip.mp4", "b/CLIP.avi", "b/notes.txt", "out/x/overlay.mp4", "summary.csv.mp4"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    for name in ("frames.jsonl", "report.json"):
        (tmp_path / "out/x" / name).touch()
    save(tmp_path / "a/thumbnail.jpg")
    save(tmp_path / "c/1.png")
    (tmp_path / "c/loop").symlink_to(tmp_path)
    names = [video.name for video in find_videos(tmp_path)]
    assert len({name.casefold() for name in names}) == len(names) == 5
    assert {"a-clip", "c", "video"} < set(names)


@pytest.mark.parametrize(
    "url",
    [
        "rtsp://admin:secret@camera.invalid:554/main",
        "rtsp://camera.invalid/user=admin&password=secret",
        "https://camera.invalid/live?token=secret",
        "rtsp://secret:12/34@camera.invalid/main",
    ],
)
def test_credentials_are_never_shown(url):
    (video,) = find_videos(url)
    assert "secret" not in f"{video.name} {video.shown} {video!r}"


def test_unknown_places(tmp_path):
    with pytest.raises(UsageError, match="cannot read ftp://"):
        find_videos("ftp://camera.invalid/a.mp4")
    with pytest.raises(InputError, match="no such file"):
        find_videos(tmp_path / "missing.mp4")
    with pytest.raises(InputError, match="holds no video"):
        find_videos(tmp_path)


def test_a_camera_is_live_and_rgb(monkeypatch, read):
    class Capture:
        def __init__(self, device):
            assert device == 2
            self.images = [np.full((32, 48, 3), (255, 0, 0), np.uint8)] * 3

        def read(self):
            return (True, self.images.pop()) if self.images else (False, None)

        isOpened = release = get = lambda *_: 30  # noqa: N815

    monkeypatch.setattr(cv2, "VideoCapture", Capture)
    frames, footage = read("camera:2")
    assert (len(frames), footage.live, frames[0].image[0, 0].tolist()) == (3, True, [0, 0, 255])
    assert "stopped sending" in footage.damage
