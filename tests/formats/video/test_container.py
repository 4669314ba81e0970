import socket
import threading

import numpy as np
import pytest

from hilum.core.errors import InputError
from hilum.formats.video.sources import find_videos
from hilum.formats.video.writer import write_video

H264 = ("-c:v", "libx264", "-pix_fmt", "yuv420p")


def shown_by_ffmpeg(ffmpeg, path, shape):
    raw = ffmpeg("-i", path, "-fps_mode", "passthrough", "-f", "rawvideo", "-pix_fmt", "rgb24", "-")
    return np.frombuffer(raw, np.uint8).reshape(-1, *shape, 3)


@pytest.mark.parametrize(
    ("name", "options", "size"),
    [
        ("a.mp4", (*H264, "-colorspace", "bt709"), "96x64"),
        ("b-frames.AVI", (*H264, "-bf", "2"), "96x64"),
        ("full range: odd.mov", ("-c:v", "mjpeg"), "97x65"),
        ("grey.mkv", ("-c:v", "ffv1", "-pix_fmt", "gray"), "97x65"),
        ("late start.ts", H264, "96x64"),
    ],
)
def test_pixels_and_times_agree_with_ffmpeg(tmp_path, ffmpeg, make_video, read, difference, name, options, size):
    path = make_video(tmp_path / name, *options, size=size)
    frames, footage = read(path)
    assert [frame.name for frame in frames] == [f"{index:06d}" for index in range(10)]
    assert [frame.time_s for frame in frames] == pytest.approx(np.arange(10) / 10)
    assert difference([frame.image for frame in frames], shown_by_ffmpeg(ffmpeg, path, frames[0].shape)) < 2
    assert footage.damage is None


@pytest.mark.parametrize(("degrees", "shape"), [(90, (96, 64)), (180, (64, 96)), (270, (96, 64))])
def test_rotation_is_that_of_a_player(tmp_path, ffmpeg, make_video, read, difference, degrees, shape):
    import av

    path = tmp_path / "turned.mp4"
    with av.open(make_video(tmp_path / "flat.mp4", *H264, frames=2)) as flat, av.open(path, "w") as turned:
        stream = turned.add_stream_from_template(flat.streams.video[0])
        stream.set_display_rotation(degrees)
        for packet in flat.demux():
            if packet.size:
                packet.stream = stream
                turned.mux(packet)
    frames, _ = read(path)
    assert frames[0].area.source_shape == shape
    assert difference(frames[0].image, shown_by_ffmpeg(ffmpeg, path, shape)[0]) < 2


def test_variable_frame_rate(tmp_path, make_video, read):
    path = make_video(tmp_path / "a.mp4", "-vf", "setpts=N*N", "-fps_mode", "passthrough", *H264, frames=5)
    frames, footage = read(path)
    assert [frame.time_s for frame in frames] == pytest.approx([0, 0.1, 0.4, 0.9, 1.6])
    assert footage.damage is None


def test_wide_pixels_are_made_square_and_map_back(tmp_path, make_video, read):
    frame = read(make_video(tmp_path / "a.mp4", "-vf", "setsar=3/2", *H264, frames=1))[0][0]
    assert frame.shape == (64, 144)
    assert frame.area.to_source((144, 64)) == pytest.approx((96, 64))


def test_interlacing_leaves_no_comb(tmp_path, ffmpeg, read):
    path = tmp_path / "a.mpg"
    moving_bar = "color=black:96x64:r=50,geq=lum='if(between(X,N*5,N*5+15),235,16)':cb=128:cr=128"
    options = (
        "-vf",
        "tinterlace=interleave_top,setfield=tff",
        "-flags",
        "+ilme+ildct",
        "-c:v",
        "mpeg2video",
        "-q:v",
        1,
    )
    ffmpeg("-f", "lavfi", "-i", moving_bar, "-frames:v", 6, *options, path)
    frames, _ = read(path)

    def comb(image):
        return np.abs(np.diff(image[4:-4].astype(int), axis=0)).mean()

    assert [frame.time_s for frame in frames] == pytest.approx(np.arange(6) / 25)
    assert comb(frames[2].image) < comb(shown_by_ffmpeg(ffmpeg, path, (64, 96))[2]) / 5


def test_longer_sound_is_not_damage(tmp_path, ffmpeg, read):
    inputs = ("-f", "lavfi", "-i", "testsrc=size=96x64:rate=10:duration=1", "-f", "lavfi", "-i", "sine=duration=3")
    ffmpeg(*inputs, *H264, "-c:a", "pcm_s16le", tmp_path / "a.mkv")
    frames, footage = read(tmp_path / "a.mkv")
    assert (len(frames), footage.damage) == (10, None)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_a_cut_off_file_gives_its_start_and_says_where(tmp_path, make_video, read, name):
    path = make_video(tmp_path / name, *H264, "-g", 5, "-bf", 0, "-movflags", "+faststart", frames=60)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    frames, footage = read(path, crop=True)
    assert 10 < len(frames) < 50
    assert footage.damage.startswith(f"damaged at frame {len(frames)} ({len(frames) / 10:.2f} s)")


@pytest.mark.parametrize(("size", "matrix"), [("1280x720", "bt709"), ("720x576", "bt601")])
@pytest.mark.parametrize("tag", ["unknown", "smpte170m", "bt709", "bt2020nc"])
def test_colours_follow_the_tag_or_else_the_size(tmp_path, ffmpeg, read, size, matrix, tag):
    matrix = {"smpte170m": "bt601", "bt709": "bt709", "bt2020nc": "bt2020"}.get(tag, matrix)
    filters = f"scale=out_color_matrix={matrix},format=yuv420p,setparams=colorspace={tag}"
    source = ("-f", "lavfi", "-i", f"color=0xC83C28:{size},format=rgb24", "-frames:v", 1)
    ffmpeg(*source, "-vf", filters, *H264, "-colorspace", tag, tmp_path / "a.mp4")
    (frame,), _ = read(tmp_path / "a.mp4")
    assert frame.image[9, 9].tolist() == pytest.approx([200, 60, 40], abs=4)


SKIPPING = [("a.wmv", "wmv2"), ("a.flv", "libx264"), ("a.ts", "libx264"), ("a.m2ts", "libx264")]


@pytest.mark.parametrize(("name", "codec"), SKIPPING)
def test_a_pause_is_no_hole(tmp_path, make_video, read, name, codec):
    pause = ("-vf", "setpts='PTS+gte(N,20)*9'", "-fps_mode", "passthrough", "-pix_fmt", "yuv420p")
    frames, footage = read(make_video(tmp_path / name, "-c:v", codec, *pause, frames=40))
    assert (len(frames), footage.damage) == (40, None)
    assert frames[20].time_s == pytest.approx(2.9)


@pytest.mark.parametrize(("name", "codec"), SKIPPING)
@pytest.mark.parametrize("filling", [b"\0", b"\x55", b""])
def test_a_hole_that_ffmpeg_steps_over_is_found(tmp_path, make_video, read, name, codec, filling):
    options = ("-c:v", codec, "-pix_fmt", "yuv420p", "-g", 5, "-q:v", 2)
    path = make_video(tmp_path / name, *options, frames=60, size="160x120")
    content = bytearray(path.read_bytes())
    size = len(content) // 8
    content[3 * size : 4 * size] = filling * size
    path.write_bytes(content)
    frames, footage = read(path)
    assert 15 <= int(footage.damage.split()[3]) <= 25
    assert [frame.index for frame in frames[-20:]] == list(range(40, 60))


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.mkv", "mpeg4"), ("a.avi", "mjpeg")])
def test_frames_after_a_hole_keep_their_numbers(tmp_path, make_video, read, difference, name, codec):
    path = make_video(tmp_path / name, "-c:v", codec, "-g", 5, "-bf", 0, frames=60)
    whole, _ = read(path)
    content = bytearray(path.read_bytes())
    size = len(content) // 8
    content[3 * size : 4 * size] = bytes(size)
    path.write_bytes(content)
    frames, footage = read(path)
    assert "damaged at frame" in footage.damage
    assert len(frames) < 60
    assert frames[-1].name == "000059"
    # A JPEG whose end is zeroed still decodes, so the frame in which the hole starts may pass.
    assert sum(difference(frame.image, whole[frame.index].image) > 0 for frame in frames) <= (codec == "mjpeg")


@pytest.mark.parametrize("content", [b"", b"not a video" * 100, b"ffconcat version 1.0\nfile real.mp4\n"])
def test_what_is_not_a_video_is_named(tmp_path, make_video, read, content):
    make_video(tmp_path / "real.mp4", *H264, frames=1)
    (tmp_path / "a.mp4").write_bytes(content)
    with pytest.raises(InputError, match=r"a\.mp4: is not a video"):
        read(tmp_path / "a.mp4")


def test_a_stream_is_live(tmp_path, make_video, read):
    content = make_video(tmp_path / "a.ts", *H264).read_bytes()
    with socket.create_server(("127.0.0.1", 0)) as server:

        def send():
            with server.accept()[0] as connection:
                connection.sendall(content)

        threading.Thread(target=send, daemon=True).start()
        frames, footage = read(f"tcp://127.0.0.1:{server.getsockname()[1]}", crop=True)
    assert (len(frames), footage.live, footage.damage) == (10, True, None)


def test_tags_that_are_not_utf8_do_no_harm(tmp_path):
    write_video(tmp_path / "a.mp4", [np.full((32, 32, 3), 99, np.uint8)] * 2)
    content = (tmp_path / "a.mp4").read_bytes()
    assert b"VideoHandler" in content
    (tmp_path / "a.mp4").write_bytes(content.replace(b"VideoHandler", b"Vid\xe9oHandler"))
    assert len(list(find_videos(tmp_path / "a.mp4")[0].open(fps=1).shots())) == 2
