"""From a video's source frames to upright, cropped `Frame`s."""

from collections.abc import Generator
from contextlib import closing

from hilum.core.errors import InputError
from hilum.core.frame import Frame, PictureArea
from hilum.formats.video.burnt_in import TextFinder
from hilum.formats.video.footage import Footage
from hilum.formats.video.picture import PictureFinder, crop_picture


def read_frames(footage: Footage, crop: bool = True, find_text: bool = False) -> Generator[Frame]:
    """Every readable frame; afterwards `footage.damage` tells whether that was all of them.

    Args:
        footage: Closed when the frames end.
        crop: Whether to cut off black borders and whatever lies outside the scope's outline.
        find_text: Whether to note where text is burnt in.

    Raises:
        InputError: If no frame can be read.
    """
    finder, text_finder, area = None, None, None
    with closing(footage), closing(footage.shots()) as shots:
        for shot in shots:
            shape = shot.image.shape[:2]
            if area is None or area.source_shape != shape:
                samples = footage.samples() if (crop or find_text) and area is None else []
                text_finder = TextFinder(samples) if find_text else None
                finder = PictureFinder([shot.image, *samples], footage.pixel_aspect) if crop else None
                area = PictureArea.whole(shape, footage.pixel_aspect)
            area = finder.follow(shot.image) if finder else area
            text = [area.box_in_picture(box) for box in text_finder.follow(shot.image)] if text_finder else None
            name = shot.name or f"{shot.number:06d}"
            yield Frame(crop_picture(shot.image, area), shot.number, name, shot.time_s, area, text=text)
    if area is None:
        raise InputError(footage.damaged, footage.damage or "holds no frames")
