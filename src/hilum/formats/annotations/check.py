"""The check before training: missing files, size mismatches and labels that name no class."""

import difflib
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from hilum.core.errors import InputError
from hilum.core.frame import IGNORE
from hilum.core.text import first_few, match_key
from hilum.formats.annotations.files import collecting
from hilum.formats.annotations.masks import read_mask_values, values_in
from hilum.formats.annotations.raster import rasterise_shapes
from hilum.formats.annotations.records import LabelledFrame, Listing

_NAMED_AT_MOST = 12
_SPELT_ALIKE = 0.85
_RARER_BY = 5


class DatasetError(InputError):
    """A dataset failed its check. `problems` holds every fault, and the message the first dozen."""

    def __init__(self, folder: Path, problems: list[InputError]) -> None:
        named = [str(problem).removeprefix(f"{folder}/") for problem in problems]
        count = f"{len(problems)} problems: " if len(problems) > 1 else ""
        super().__init__(folder, count + first_few(named, _NAMED_AT_MOST, " | "))
        self.problems = problems


@dataclass
class Survey:
    """What a dataset holds. Labels are as spelt, each with the files that use it."""

    sizes: set[tuple[int, int]] = field(default_factory=set)
    region_labels: dict[str, list[Path]] = field(default_factory=dict)
    line_labels: dict[str, list[Path]] = field(default_factory=dict)
    mask_values: dict[int, list[Path]] = field(default_factory=dict)
    by_picture: dict[Path, set[str | int]] = field(default_factory=dict)


def survey_frames(listing: Listing) -> Survey:
    """Open every frame's labels, and add what is wrong with them to the listing's problems."""
    survey = Survey()
    owners: dict[Path, Path] = {}
    for frame in listing.frames:
        with collecting(listing.problems, frame.source):
            if (other := owners.get(frame.image_path)) is not None:
                raise ValueError(f"its picture is missing, or {frame.image_path.name} is also labelled by {other}")
            owners[frame.image_path] = frame.source
            _survey_frame(frame, survey)
    return survey


def _survey_frame(frame: LabelledFrame, survey: Survey) -> None:
    size, stated = frame.read_size(), frame.stated_size
    survey.sizes.add(size)
    shown = survey.by_picture[frame.image_path] = {match_key(shape.label) for shape in frame.shapes or ()}
    if frame.shapes is None:
        mask = read_mask_values(frame.source)
        stated = (mask.shape[1], mask.shape[0])
        for value in values_in(mask):
            shown.add(value)
            survey.mask_values.setdefault(value, []).append(frame.source)
    for shape in frame.shapes or ():
        labels = survey.line_labels if shape.kind == "line" else survey.region_labels
        labels.setdefault(shape.label, []).append(frame.source)
        if len(shape.points) and ((shape.points.min(axis=0) > size) | (shape.points.max(axis=0) < 0)).any():
            raise ValueError(f"'{shape.label}' lies outside {frame.image_path.name}")
    if stated not in (None, size):
        sizes = (" x ".join(map(str, pair or ())) for pair in (stated, size))
        raise ValueError("labels are for {} pixels, but {name} has {}".format(*sizes, name=frame.image_path.name))
    if encoded := tuple(shape for shape in frame.shapes or () if isinstance(shape.encoded, bytes | dict)):
        rasterise_shapes(encoded, lambda _: IGNORE, size)


def unknown_label(label: str, users: list[Path], classes: list[str]) -> InputError:
    others = f" (and {len(set(users)) - 1} more files)" if len(set(users)) > 1 else ""
    return InputError(
        users[0],
        f"unknown label '{label}'{others}; the classes are {', '.join(classes)}: "
        "add it to `classes`, or map it to one of them or to background in `aliases`",
    )


def find_misspellings(labels: dict[str, list[Path]]) -> list[InputError]:
    """Rare labels that are a slip of the finger away from a common one. `tool 1` and `tool 2` are not."""
    counts: Counter[str] = Counter()
    for label, users in labels.items():
        counts[match_key(label)] += len(users)
    problems = []
    for label, users in labels.items():
        key = match_key(label)
        common = [other for other, count in counts.items() if count >= _RARER_BY * counts[key]]
        alike = difflib.get_close_matches(key, common, 1, _SPELT_ALIKE)
        if alike and re.sub(r"\d", "", alike[0]) != re.sub(r"\d", "", key):
            meant = next(other for other in labels if match_key(other) == alike[0])
            remedy = "correct it, map it in `aliases`, or list both in `classes`"
            cause = f"unknown label '{label}' looks like '{meant}' misspelt: {remedy}"
            problems.append(InputError(users[0], cause))
    return problems
