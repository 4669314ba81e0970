"""From a video's source frames to upright, cropped `Frame`s."""

from collections.abc import Generator
from contextlib import closing

from hilum.core.errors import InputError
from hilum.core.frame import Frame, PictureArea
from hilum.formats.video.footage import Footage
from hilum.formats.video.picture import PictureFinder, crop_picture


def read_frames(footage: Footage, crop: bool = True) -> Generator[Frame]:
    """Every readable frame; afterwards `footage.damage` tells whether that was all of them.

    Args:
        footage: Closed when the frames end.
        crop: Whether to cut off black borders and whatever lies outside the scope's outline.

    Raises:
        InputError: If no frame can be read.
    """
    finder, area = None, None
    with closing(footage), closing(footage.shots()) as shots:
        for shot in shots:
            shape = shot.image.shape[:2]
            if area is None or area.source_shape != shape:
                samples = footage.samples() if crop and area is None else []
                finder = PictureFinder([shot.image, *samples], footage.pixel_aspect) if crop else None
                area = PictureArea.whole(shape, footage.pixel_aspect)
            area = finder.follow(shot.image) if finder else area
            yield Frame(
                crop_picture(shot.image, area), shot.number, shot.name or f"{shot.number:06d}", shot.time_s, area
            )
    if area is None:
        raise InputError(footage.source, footage.damage or "holds no frames")
