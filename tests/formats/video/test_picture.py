import cv2
import numpy as np
import pytest
from PIL import Image

from hilum.formats.video.picture import (
    PictureFinder,
    crop_labels,
    crop_picture,
    find_picture_area,
    restore_source,
    shrink,
)

TISSUE = (180, 90, 70)


def scope_view(black=0):
    image = np.full((720, 1280, 3), black, np.uint8)
    return cv2.circle(image, (640, 360), 420, TISSUE, cv2.FILLED)


@pytest.mark.parametrize("black", [0, 16])
def test_borders_are_found_to_the_pixel(black):
    image = np.full((720, 1280, 3), black, np.uint8)
    image[41:700, 161:1123] = TISSUE
    area = find_picture_area([image])
    assert (area.box, area.visible) == ((161, 41, 1123, 700), None)


def test_text_beside_the_circle_is_removed():
    image = scope_view()
    cv2.putText(image, "DOE, JANE 1950", (20, 40), cv2.FONT_HERSHEY_SIMPLEX, 1, (255, 255, 255), 2)
    area = find_picture_area([image])
    picture = crop_picture(image, area)
    assert area.box == (220, 0, 1061, 720)
    assert np.array_equal(restore_source(picture, area), scope_view())


def test_a_black_frame_is_kept_whole():
    assert find_picture_area([np.zeros((64, 96, 3), np.uint8)]).box == (0, 0, 96, 64)


def test_a_dark_start_is_not_taken_for_border():
    half_lit = scope_view()
    half_lit[:, 700:] = 0
    finder = PictureFinder([half_lit])
    assert finder.follow(half_lit).box[2] == 700
    area = finder.follow(scope_view())
    assert np.array_equal(restore_source(crop_picture(scope_view(), area), area), scope_view())
    assert finder.follow(half_lit) is area


@pytest.mark.parametrize("name", ["larynx", "polyps", "cholecystectomy", "needle", "instruments"])
def test_nothing_labelled_is_cropped_from_real_video(data_dir, name):
    kept = labelled = 0
    for folder in sorted((data_dir / "video" / name / "images").iterdir())[:5]:
        files = sorted(folder.iterdir())[:4]
        area = find_picture_area([np.asarray(Image.open(file).convert("RGB")) for file in files])
        mask = np.asarray(Image.open(data_dir / "video" / name / "masks" / folder.name / f"{files[0].stem}.png"))
        inside = ((mask > 0) & (mask < 255)).astype(np.uint8)
        cropped = crop_labels(inside, area)
        labelled += int(inside.sum())
        kept += int((cropped if area.visible is None else cropped & area.visible).sum())
    assert kept > 0.995 * labelled


def test_shrinking_does_not_alias(difference):
    image = np.random.default_rng(0).integers(0, 256, (720, 1280, 3), np.uint8)
    assert shrink(image, (320, 192)).std() < 1.25 * cv2.resize(image, (320, 192), interpolation=cv2.INTER_AREA).std()
    assert difference(shrink(scope_view(), (320, 192)), cv2.resize(scope_view(), (320, 192))) < 0.3
