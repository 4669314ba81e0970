import subprocess

import numpy as np
import pytest

from hilum.formats.video.picture import read_frames
from hilum.formats.video.sources import find_videos


@pytest.fixture(scope="session")
def ffmpeg(program):
    """Runs the ffmpeg program, an independent reader and writer, and returns its standard output."""

    def run(*arguments):
        command = [program("ffmpeg"), "-v", "error", "-y", "-threads", "1", *map(str, arguments)]
        return subprocess.run(command, check=True, capture_output=True).stdout

    return run


@pytest.fixture(scope="session")
def make_video(ffmpeg):
    """Writes a moving test pattern at 10 frames a second; `options` go to the encoder."""

    def make(path, *options, frames=10, size="96x64"):
        ffmpeg("-f", "lavfi", "-i", f"testsrc=size={size}:rate=10", "-frames:v", frames, *options, path)
        return path

    return make


@pytest.fixture(scope="session")
def read():
    """All frames of the one video at a location, and its footage."""

    def run(location, crop=False):
        (source,) = find_videos(location)
        footage = source.open(fps=25)
        return list(read_frames(footage, crop)), footage

    return run


@pytest.fixture(scope="session")
def difference():
    return lambda one, other: np.abs(np.asarray(one, float) - other).mean()
