import numpy as np
import pytest

from hilum.core.errors import InputError
from hilum.formats.annotations.check import DatasetError
from hilum.formats.annotations.dataset import open_dataset

CORNERS = [[8, 12], [40, 36]]


def test_every_fault_is_named_at_once(tmp_path, put, put_labelme):
    put_labelme("good", ("Cystic_Duct", "rectangle", CORNERS))
    put_labelme("lost", ("tool", "rectangle", CORNERS)).with_suffix(".png").unlink()
    put_labelme("resized", ("tool", "rectangle", CORNERS), imageWidth=128)
    put_labelme("odd", ("gauze", "rectangle", CORNERS))
    put_labelme("short", ("tool", "polygon", CORNERS))
    put_labelme("nameless", (None, "rectangle", CORNERS))
    put("broken.json", '{"shapes": [')
    with pytest.raises(DatasetError) as caught:
        open_dataset(tmp_path, ["tool", "cystic duct"])
    causes = {problem.source.stem: problem.cause for problem in caught.value.problems}
    assert causes.keys() == {"lost", "resized", "odd", "short", "nameless", "broken"}
    assert "lost.png is missing" in causes["lost"]
    assert "128 x 48" in causes["resized"]
    assert "unknown label 'gauze'" in causes["odd"]
    assert "\n" not in str(caught.value)


def test_masks_need_frames_sizes_and_names(tmp_path, put):
    put("labels.json", {"tool": 1})
    for name in ("bare", "small", "odd"):
        put(f"images/{name}.jpg")
    put("masks/small.png", np.ones((24, 32), np.uint8))
    put("masks/odd.png", np.full((48, 64), 7, np.uint8))
    put("masks/stray.png", np.ones((48, 64), np.uint8))
    with pytest.raises(DatasetError) as caught:
        open_dataset(tmp_path)
    for cause in ("bare.jpg: its mask is missing", "32 x 24", "mask value 7", "stray.png: its picture"):
        assert cause in str(caught.value)


def test_a_mask_never_pairs_with_another_videos_frame(tmp_path, put):
    put("labels.json", {"tool": 1}), put("images/a/1.jpg"), put("images/b/2.jpg")
    for name in ("b/1", "b/2"):
        put(f"masks/{name}.png", np.ones((48, 64), np.uint8))
    with pytest.raises(DatasetError, match=r"masks/b/1\.png: its picture"):
        open_dataset(tmp_path)


def test_a_slip_of_the_finger_is_no_new_class(tmp_path, put_labelme):
    for number in range(6):
        put_labelme(f"f{number}", ("catheter", "rectangle", CORNERS), ("tool 1", "rectangle", CORNERS))
    put_labelme("f6", ("cathter", "rectangle", CORNERS), ("tool 2", "rectangle", CORNERS))
    with pytest.raises(DatasetError, match="'cathter' looks like 'catheter'"):
        open_dataset(tmp_path)
    assert open_dataset(tmp_path, aliases={"cathter": "catheter"}).classes == ["catheter", "tool 1", "tool 2"]


def test_unnamed_masks_are_not_taken_for_a_public_set(tmp_path, put):
    put("images/seq01/001.jpg"), put("masks/seq01/001.png", np.eye(48, 64, dtype=np.uint8) * 255)
    with pytest.raises(DatasetError, match=r"labels\.json"):
        open_dataset(tmp_path)
    data = open_dataset(tmp_path, ["parathyroid"])
    assert (data.terms, data.annotation(data.split("all")[0]).mask.sum()) == ("", 48)
    put("classes.txt", "gland")
    assert open_dataset(tmp_path).classes == ["gland"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("3 .5 .5 .2 .2", "class 3"),
        ("0 30 20 8 8", "fractions"),
        ("0 0,5 0,5 0,2 0,2", "0,5"),
        ("0 nan 0 0 0", "number"),
    ],
)
def test_a_bad_yolo_line_is_named(tmp_path, put, line, cause):
    put("images/a.png"), put("classes.txt", "tool"), put("labels/a.txt", f"0 .5 .5 .2 .2\n{line}")
    with pytest.raises(DatasetError, match=f"a.txt: line 2: .*{cause}"):
        open_dataset(tmp_path)


def test_folders_without_labels(tmp_path, put):
    put("a.png")
    with pytest.raises(InputError, match="holds no labelme"):
        open_dataset(tmp_path)
    with pytest.raises(InputError, match="not a folder"):
        open_dataset(tmp_path / "a.png")


def test_a_class_answers_to_the_aliases_in_its_spec(tmp_path, put_labelme):
    put_labelme("a", ("Parathyroid_Gland", "rectangle", CORNERS))
    data = open_dataset(tmp_path, "parathyroid")
    assert data.annotation(data.split("all")[0]).labels.tolist() == [1]
