"""A bounded number of frames from all through some videos."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from hilum.core.errors import UsageError
from hilum.core.frame import Frame
from hilum.formats.video.picture import read_frames
from hilum.formats.video.sources import VideoSource, find_videos

_ANY_FPS = 25.0


def spread_frames(location: str | Path, count: int) -> Iterator[tuple[VideoSource, Frame]]:
    """About `count` frames, cropped as in inference: as many from each video, at even steps."""
    videos = find_videos(location)
    for video in videos:
        if not video.files():
            raise UsageError(f"{video.shown} is live; record it first")
        wanted = -(-count // len(videos))
        with closing(video.open(_ANY_FPS)) as footage, closing(read_frames(footage)) as frames:
            step = max((footage.frame_count or wanted * footage.fps) / wanted, 1)
            for place, frame in enumerate(frames):
                if place % step < 1 and place < wanted * step:
                    yield video, replace(frame, video=video.name)
