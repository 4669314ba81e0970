import cv2
import numpy as np
import pytest
from PIL import Image
from pydicom import examples

from hilum.formats.video.burnt_in import TextFinder, blur_text, find_text


def painted(image, corner, colour=(255, 255, 255), scale=0.6):
    """The picture with a name on it, and the name's pixels."""
    ink = (
        cv2.putText(np.zeros(image.shape[:2], np.uint8), "Doe, Jane 1950", corner, 0, scale, 255, 1 + int(scale)) > 127
    )
    return np.where(ink[..., None], np.uint8(colour), image), ink


def covered(image, boxes):
    inside = np.zeros(image.shape[:2], bool)
    for x0, y0, x1, y1 in boxes:
        inside[y0:y1, x0:x1] = True
    return inside


@pytest.mark.parametrize("folder", ["polyps", "cholecystectomy", "ultrasound", "larynx"])
def test_names_on_real_frames_are_found_and_little_else(data_dir, folder):
    files = sorted((data_dir / "video" / folder / "images").rglob("*.jpg"))[::20]
    found, smeared = [], []
    for number, file in enumerate(files):
        clean = np.array(Image.open(file).convert("RGB"))
        corner = (20, 40 + number * 37 % (len(clean) - 60))
        is_light = clean[corner[1] - 15 : corner[1], 20:180].mean() > 128
        image, ink = painted(clean, corner, (0, 0, 0) if is_light else (255, 255, 255), (0.5, 0.7, 1.1)[number % 3])
        found.append(covered(image, find_text(image))[ink].mean() > 0.95)
        smeared.append(covered(clean, find_text(clean)).mean())
    assert np.mean(found) > 0.85
    assert np.mean(smeared) < 0.01


def test_a_scanners_own_lettering_is_found():
    image = examples.rgb_color.pixel_array
    hidden = covered(image, find_text(image))
    assert hidden[8:50, :90][image[8:50, :90, 0] > 200].mean() > 0.98
    assert not hidden[80:150, 40:280].any()


def test_a_known_line_stays_hidden_while_it_is_too_faint_to_find():
    rough = np.random.default_rng(0).integers(150, 255, (120, 320, 1), np.uint8).repeat(3, axis=2)
    (easy, ink), (hard, _) = painted(rough // 8, (20, 60)), painted(rough, (20, 60), (130, 130, 130))
    finder = TextFinder([easy])
    assert not find_text(hard)
    assert covered(hard, finder.follow(hard))[ink].all()
    assert finder.follow(rough) == []


def test_nothing_of_a_letter_is_left():
    image, _ = painted(np.full((120, 320, 3), 60, np.uint8), (20, 60))
    blurred = blur_text(image, find_text(image))
    assert np.abs(np.diff(blurred[48:64, 20:150].astype(int), axis=1)).max() < 4
    assert np.array_equal(blurred[90:], image[90:])
