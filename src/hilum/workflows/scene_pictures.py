"""The pictures that a scene check learns from."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from itertools import groupby, islice
from pathlib import Path

import numpy as np

from hilum.core.errors import InputError
from hilum.formats.annotations.check import DatasetError
from hilum.formats.annotations.dataset import open_dataset
from hilum.formats.annotations.pictures import read_pictures
from hilum.formats.annotations.records import LabelledFrame
from hilum.formats.video.picture import shrink
from hilum.formats.video.reader import read_frames
from hilum.formats.video.sources import VideoSource, find_videos

_SIDE = 160
_PICTURES_PER_SOURCE = 2000
_ANY_FPS = 25.0


def shrunk(pictures: Iterable[np.ndarray]) -> np.ndarray:
    """RGB pictures as one stack, a little larger than the check sees them."""
    return np.stack([shrink(picture, (_SIDE, _SIDE)) for picture in pictures])


def labelled_pictures(frames: Sequence[LabelledFrame]) -> np.ndarray:
    """Pictures from all through some labelled frames."""
    chosen = frames[:: -(-len(frames) // _PICTURES_PER_SOURCE)]
    videos = (list(video) for _, video in groupby(chosen, key=lambda frame: frame.video))
    return shrunk(picture.image for video in videos for picture in read_pictures(video))


def foreign_pictures(path: Path) -> tuple[np.ndarray, str]:
    """Pictures from videos or frames, and their terms if known. A labelled set's test split is left out."""
    if not path.exists():
        raise InputError(path, "no such file or folder")
    try:
        data = open_dataset(path)
    except DatasetError:
        raise
    except InputError:
        videos = find_videos(path)
        return np.concatenate([_sample(video, -(-_PICTURES_PER_SOURCE // len(videos))) for video in videos]), ""
    return labelled_pictures(data.split("development")), data.terms


def _sample(video: VideoSource, count: int) -> np.ndarray:
    footage = video.open(_ANY_FPS)
    step = max((footage.frame_count or 0) // count, 1)
    with closing(read_frames(footage)) as frames:
        return shrunk(frame.image for frame in islice(frames, 0, count * step, step))
