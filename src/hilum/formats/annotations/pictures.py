"""The labelled frames of one video, cropped as the video reader would crop them."""

from collections.abc import Iterator, Sequence

from hilum.core.frame import Frame
from hilum.formats.annotations.records import LabelledFrame
from hilum.formats.video.picture import PictureFinder, crop_picture

_SAMPLES = 5


def read_pictures(frames: Sequence[LabelledFrame], seconds_apart: float = 1.0) -> Iterator[Frame]:
    """Yields each frame's picture. Labelled frames have no clock, so they are taken to be `seconds_apart`."""
    samples = {index: frames[index].read_image() for index in range(0, len(frames), -(-len(frames) // _SAMPLES))}
    finder = PictureFinder(list(samples.values()))
    for index, frame in enumerate(frames):
        image = samples.pop(index) if index in samples else frame.read_image()
        if image.shape[:2] != finder.area.source_shape:
            finder = PictureFinder([image])
        area = finder.follow(image)
        yield Frame(crop_picture(image, area), index, frame.name, index * seconds_apart, area)
