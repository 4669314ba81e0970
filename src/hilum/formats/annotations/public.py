"""The public datasets that data_specs/datasets describes: their mask values, terms and fixed splits."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from hilum.core.specs import load_spec, spec_names
from hilum.formats.annotations.records import LabelledFrame
from hilum.formats.annotations.splits import SPLITS, Splits


def recognise(folder: Path, frames: list[LabelledFrame], sizes: set[tuple[int, int]]) -> dict[str, Any] | None:
    """The spec of the set that these frames are from: all are named as its frames are, and it has their size."""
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


def _path_of(frame: LabelledFrame) -> str:
    return f"{frame.image_path.parent.name}/{frame.name}"


def _holds(videos: list[str] | dict[str, str], video: str) -> bool:
    return videos["first"] <= video <= videos["last"] if isinstance(videos, dict) else video in videos
