import pytest

from hilum.core.errors import InputError
from hilum.formats.annotations.dataset import open_dataset

TOOL = ("tool", "rectangle", [[8, 12], [40, 36]])


def videos(data):
    return {split: {frame.video for frame in frames} for split, frames in data.splits.items()}


@pytest.mark.parametrize("layout", ["case{v}/{f}", "case{v}_frame_{f:04d}", "{s}/case{v}_{f}"])
def test_no_video_is_in_two_splits(tmp_path, put_labelme, layout):
    for video in range(5):
        for frame in (10, 2, 9):
            put_labelme(layout.format(v=video, f=frame, s="val" if frame == 2 else "train"), TOOL)
    data = open_dataset(tmp_path)
    assert [len(names) for names in videos(data).values()] == [3, 1, 1]
    assert set.union(*videos(data).values()) == {f"case{video}" for video in range(5)}
    assert [int(frame.name.split("_")[-1]) for frame in data.split("test")] == [2, 9, 10]


def test_stated_splits_are_kept(tmp_path, put, put_labelme):
    for name in ("train/a_1", "train/b_1", "valid/c_1", "test/d_1"):
        put_labelme(name, TOOL)
    assert videos(open_dataset(tmp_path)) == {"train": {"a", "b"}, "validation": {"c"}, "test": {"d"}}
    put("splits.json", {"val": ["a"], "Test": ["b"]})
    assert videos(open_dataset(tmp_path)) == {"train": {"c", "d"}, "validation": {"a"}, "test": {"b"}}
    put("splits.json", {"test": ["e"]})
    with pytest.raises(InputError, match="no video 'e'"):
        open_dataset(tmp_path)


def test_one_video_is_cut_in_time_and_the_user_told(tmp_path, put_labelme):
    for frame in range(10):
        put_labelme(f"{frame}", TOOL)
    data = open_dataset(tmp_path)
    assert [frame.name for frame in data.split("test")] == ["8", "9"]
    assert "flatter" in data.describe()


@pytest.mark.parametrize(
    ("name", "test_frames", "last_class"),
    [("larynx", 78, "tube"), ("polyps", 103, "polyp"), ("cholecystectomy", 73, "tool"), ("ultrasound", 40, "vessel")],
)
def test_public_sets_keep_their_published_test_split(data_dir, name, test_frames, last_class):
    data = open_dataset(data_dir / "video" / name)
    assert (len(data.split("test")), data.classes[-1]) == (test_frames, last_class)
    assert not videos(data)["test"] & (videos(data)["train"] | videos(data)["validation"])
    assert data.terms


@pytest.mark.parametrize("rare", "abcd")
def test_the_only_video_with_a_class_stays_in_training(tmp_path, put_labelme, rare):
    for video in "abcd":
        put_labelme(f"{video}/1", TOOL, *[("clip", *TOOL[1:])] * (video == rare))
    assert rare in videos(open_dataset(tmp_path))["train"]
