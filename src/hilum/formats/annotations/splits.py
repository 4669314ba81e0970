"""Which video a frame is from, and which split a video is in.

Neighbouring frames look alike, so a video that fed training says nothing as a test.
"""

import hashlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from hilum.core.errors import InputError
from hilum.core.specs import load_spec, read_json, spec_names
from hilum.core.text import counted, natural_key
from hilum.formats.annotations.files import MASK_FOLDERS, PICTURE_FOLDERS, DatasetFiles
from hilum.formats.annotations.records import LabelledFrame

SPLITS = ("train", "validation", "test")
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
TOO_FEW_VIDEOS = "Too few videos"
_HELD_OUT_SHARE = {"test": 0.2, "validation": 0.15}
_SPLIT_NAME = re.compile(rf"(?:^|_)({'|'.join(SPLIT_WORDS)})(?:\d{{4}}|_data)?$")
_FRAME_NUMBER = re.compile(r"[\s_.-]*(?:frame|img|image)?[\s_.-]*\d+\D*$", re.IGNORECASE)
_EXPORT_HASH = re.compile(r"\.rf\.[0-9a-f]+$")

Splits = dict[str, list[LabelledFrame]]
PictureLabels = Mapping[Path, set[str | int]]
"""The labels or mask values in each picture."""


def split_named_by(name: str) -> str | None:
    """The split in a name such as `val`, `train2017` or `instances_test`."""
    found = _SPLIT_NAME.search(name.casefold())
    return SPLIT_WORDS[found[1]] if found else None


def assign_videos(files: DatasetFiles, frames: list[LabelledFrame]) -> list[LabelledFrame]:
    """Name each frame's video: its folder, or else its name less the frame number. Returns natural order."""
    homes = [_home_of(files, frame) for frame in frames]
    by_folder = len({folder for folder, _ in homes}) > 1
    placed = []
    for frame, (folder, split) in zip(frames, homes, strict=True):
        prefix = _FRAME_NUMBER.sub("", _EXPORT_HASH.sub("", frame.name))
        video = frame.video or (folder if by_folder else "/".join(filter(None, (folder, prefix))))
        placed.append(replace(frame, video=video or "frames", stated_split=frame.stated_split or split))
    return sorted(placed, key=lambda frame: (natural_key(frame.video), natural_key(frame.name)))


def split_frames(files: DatasetFiles, frames: list[LabelledFrame], labels: PictureLabels) -> tuple[Splits, list[str]]:
    """Split as splits.json or the dataset's layout says, and otherwise by video. Also returns notes for the user."""
    notes = []
    splits: Splits = {split: [] for split in SPLITS}
    chosen = _read_chosen(files, {frame.video for frame in frames})
    if chosen is None and (shared := _videos_in_several_splits(frames)):
        if len({frame.video for frame in frames}) >= len(SPLITS):
            notes.append(
                f"The dataset's own splits share {counted(len(shared), 'video')}, so it was split afresh by video."
            )
            frames = [replace(frame, stated_split=None) for frame in frames]
        else:
            notes.append("The dataset's own splits were kept, but the file names do not show that they share no video.")
    for frame in frames:
        splits[(frame.stated_split if chosen is None else chosen.get(frame.video)) or "train"].append(frame)
    # Whoever set validation videos apart, and no others, meant the rest for training.
    missing = [] if splits["validation"] else [split for split in _HELD_OUT_SHARE if not splits[split]]
    for split in missing:
        rest = splits["train"]
        if held := _choose_videos(rest, _HELD_OUT_SHARE[split], labels):
            splits["train"] = [frame for frame in rest if frame.video not in held]
            splits[split] = [frame for frame in rest if frame.video in held]
        elif len(rest) > len(missing) - missing.index(split):
            kept = len(rest) - max(1, round(_HELD_OUT_SHARE[split] * len(rest)))
            splits["train"], splits[split] = rest[:kept], rest[kept:]
            notes.append(
                f"{TOO_FEW_VIDEOS}: the {split} frames are the end of a training video, so scores will flatter."
            )
    return splits, notes


def recognise_public(folder: Path, frames: list[LabelledFrame], sizes: set[tuple[int, int]]) -> dict[str, Any] | None:
    """The spec of the public set that these frames are from, going by their names and their size."""
    for name in spec_names("datasets"):
        spec = load_spec(f"datasets/{name}")
        if "frame_pattern" not in spec:
            continue  # not a set of frames
        named_alike = all(re.fullmatch(spec["frame_pattern"], _path_of(frame)) for frame in frames)
        if named_alike and (sizes <= set(map(tuple, spec["sizes"])) or folder.resolve().name == name):
            return spec
    return None


def split_public(spec: dict[str, Any], frames: list[LabelledFrame]) -> Splits:
    splits: Splits = {split: [] for split in SPLITS}
    for frame in frames:
        video = frame.name if spec["stills"] else frame.image_path.parent.name
        split = next((split for split, videos in spec["splits"].items() if _holds(videos, video)), "train")
        splits[split].append(replace(frame, video=video))
    return splits


def _home_of(files: DatasetFiles, frame: LabelledFrame) -> tuple[str, str | None]:
    inside = Path(os.path.relpath(frame.image_path.parent, files.folder)).parts
    split = next(filter(None, map(split_named_by, inside)), None)
    layout = PICTURE_FOLDERS | MASK_FOLDERS | {".."}
    return "/".join(part for part in inside if part.casefold() not in layout and not split_named_by(part)), split


def _read_chosen(files: DatasetFiles, videos: set[str]) -> dict[str, str] | None:
    if (path := files.named("splits.json")) is None:
        return None
    document = read_json(path)
    if not isinstance(document, dict) or not all(isinstance(names, list) for names in document.values()):
        raise InputError(path, 'expected lists of videos, as in {"validation": ["case3"], "test": ["case7"]}')
    chosen: dict[str, str] = {}
    for word, names in document.items():
        if (split := split_named_by(word.strip())) is None:
            raise InputError(path, f"'{word}' is not one of {', '.join(SPLITS)}")
        for name in map(str, names):
            if name not in videos:
                raise InputError(path, f"no video '{name}'; videos are named like '{min(videos)}'")
            if chosen.setdefault(name, split) != split:
                raise InputError(path, f"video '{name}' is in two splits")
    return chosen


def _videos_in_several_splits(frames: list[LabelledFrame]) -> list[str]:
    seen = defaultdict(set)
    for frame in frames:
        seen[frame.video].add(frame.stated_split or "train")
    return [video for video, splits in seen.items() if len(splits) > 1]


def _choose_videos(frames: list[LabelledFrame], share: float, labels: PictureLabels) -> set[str]:
    """Videos to hold out; if it can be helped, never the last one that shows a label."""
    shown: dict[str, set[str | int]] = defaultdict(set)
    for frame in frames:
        shown[frame.video] |= labels[frame.image_path]
    if len(shown) < 2:
        return set()
    # Ordering by a hash is as good as a shuffle, and the same on every computer.
    videos = sorted(shown, key=lambda video: hashlib.sha256(os.fsencode(video)).digest())
    left = Counter(label for video in videos for label in shown[video])
    held: set[str] = set()
    for video in videos:
        if len(held) < max(1, round(share * len(videos))) and all(left[label] > 1 for label in shown[video]):
            held.add(video)
            left.subtract(shown[video])
    return held or {videos[0]}


def _path_of(frame: LabelledFrame) -> str:
    return f"{frame.image_path.parent.name}/{frame.name}"


def _holds(videos: list[str] | dict[str, str], video: str) -> bool:
    return videos["first"] <= video <= videos["last"] if isinstance(videos, dict) else video in videos
