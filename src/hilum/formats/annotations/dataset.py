"""Open a folder of labelled frames, whichever tool wrote it."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby
from os import PathLike
from pathlib import Path

from hilum.core.errors import InputError, UsageError
from hilum.core.frame import BACKGROUND, IGNORE, Frame
from hilum.core.specs import read_json, shipped_label_sets
from hilum.core.text import counted, first_few, match_key
from hilum.formats.annotations import check, coco, labelme, masks, voc, yolo
from hilum.formats.annotations.files import DatasetFiles, collecting
from hilum.formats.annotations.raster import LINE, rasterise_mask, rasterise_shapes
from hilum.formats.annotations.records import Annotation, LabelledFrame, Listing, Shape
from hilum.formats.annotations.splits import SPLITS, Splits, assign_videos, recognise_public, split_frames, split_public
from hilum.formats.video.picture import PictureFinder, crop_picture

_BORDER_SAMPLES = 5
_RESERVED = {"background": BACKGROUND, "ignore": IGNORE}
_BINARY_MASKS = ({0, 1}, {0, 255})
_COMBINED_SPLITS = {"development": ("train", "validation"), "all": SPLITS}


@dataclass(frozen=True)
class ClassMatcher:
    """Gives each label in the files its value, by name."""

    values: dict[str, int]
    any_line: bool

    def find(self, label: str, *, drawn_as_line: bool = False) -> int | None:
        return self.values.get(match_key(label), LINE if drawn_as_line and self.any_line else None)

    def value_of(self, shape: Shape) -> int:
        return self.find(shape.label, drawn_as_line=shape.kind == "line") or BACKGROUND


@dataclass(frozen=True, eq=False, repr=False)
class LabelledSet:
    """A checked dataset.

    Attributes:
        classes: Names without the background; the first has the value 1.
        terms: The terms of use of a public set, which pass to weights trained on it.
        notes: What a user should know about how the folder was read. Pages show them, so they name no file.
        split_notes: The same for how it was split.
    """

    folder: Path
    format: str
    classes: list[str]
    terms: str
    notes: list[str]
    split_notes: list[str]
    splits: Splits
    matcher: ClassMatcher
    mask_classes: dict[int, int]

    @property
    def labels(self) -> dict[str, int]:
        return {name: value for value, name in enumerate(["background", *self.classes])}

    def require_outlines(self) -> None:
        """Refuses a set whose objects have only boxes, which can neither teach nor score a segmenter."""
        boxed: set[int] = set()
        outlined = set(self.mask_classes.values())
        for shape in chain.from_iterable(frame.shapes or () for frame in self.split("all")):
            (boxed if shape.kind == "box" else outlined).add(self.matcher.value_of(shape))
        if names := [name for value, name in enumerate(self.classes, 1) if value in boxed - outlined]:
            cause = f"holds only boxes of {', '.join(names)}, and this bundle needs outlines or masks"
            raise InputError(self.folder, cause)

    def classes_without_object(self, frames: Sequence[LabelledFrame]) -> list[str]:
        """Those that no frame has, or has only as a crowd, a speck or a shape without area."""
        missing = dict(enumerate(self.classes, 1))
        for frame in frames:
            if frame.shapes is None:
                stored = masks.values_in(masks.read_mask_values(frame.source))
                drawn = {self.mask_classes[value] for value in stored}
            else:
                drawn = set(map(self.matcher.value_of, frame.shapes))
            for value in self.annotation(frame).labels.tolist() if drawn & missing.keys() else ():
                missing.pop(value, None)
            if not missing:
                break
        return list(missing.values())

    def split(self, name: str) -> list[LabelledFrame]:
        """The frames of train, validation, test, development (the first two) or all, video by video."""
        if name not in (known := (*SPLITS, *_COMBINED_SPLITS)):
            raise UsageError(f"split must be one of {', '.join(known)}, not '{name}'")
        return [frame for part in _COMBINED_SPLITS.get(name, (name,)) for frame in self.splits[part]]

    def annotation(self, frame: LabelledFrame) -> Annotation:
        if frame.shapes is None:
            return rasterise_mask(masks.read_mask_values(frame.source), self.mask_classes)
        return replace(rasterise_shapes(frame.shapes, self.matcher.value_of, frame.read_size()), flags=frame.flags)

    def fingerprints(self, split: str = "development") -> list[str]:
        """Short hashes of a split's pictures. Weights carry them, so that evaluation can tell what they have seen."""
        return sorted({fingerprint(frame) for frame in self.split(split)})

    def __repr__(self) -> str:
        return f"LabelledSet({self.describe()})"

    def describe(self) -> str:
        counts = [
            f"{split} {counted(len(frames), 'frame')} of {counted(len({frame.video for frame in frames}), 'video')}"
            for split, frames in self.splits.items()
        ]
        return " ".join(
            [f"{self.format}: {', '.join(self.classes)}; {', '.join(counts)}.", *self.notes, *self.split_notes]
        )


def fingerprint(frame: LabelledFrame) -> str:
    return hashlib.sha256(frame.read_bytes()).hexdigest()[:12]


def open_dataset(
    folder: str | PathLike[str],
    classes: Sequence[str] | Mapping[str, int] | None = None,
    aliases: Mapping[str, str] | None = None,
    lines: Sequence[str] | None = None,
) -> LabelledSet:
    """Read, check and split a labelme, COCO, YOLO, Pascal VOC or mask-picture dataset.

    Args:
        folder: Holds the pictures and their labels, at any depth.
        classes: The classes in order, or a weights card's labels. By default, those that the dataset uses.
        aliases: Other names for classes. `background` drops a label, and `ignore` leaves its pixels unscored.
        lines: Labels that are curves. `*`, the default, stands for every drawn line whose label is not a class.

    Raises:
        InputError: The folder holds no dataset, or (as `DatasetError`) it fails the check.
    """
    if not isinstance(folder, str | PathLike) or not Path(folder).is_dir():
        raise InputError(str(folder), "not a folder of labelled frames")
    files = DatasetFiles(Path(folder))
    listing = _read_listing(files)
    _settle_crowds(listing)
    survey = check.survey_frames(listing)
    frames = assign_videos(files, listing.frames)
    wanted = _class_list(classes)
    aliases = {match_key(label): name for label, name in (aliases or {}).items()}

    unnamed = bool(survey.mask_values) and not listing.mask_names
    if spec := recognise_public(files.folder, frames, survey.sizes) if unnamed else None:
        listing.format = spec["name"]
        listing.mask_names = {int(value): name for value, name in spec["mask_values"].items()}
        wanted = wanted or spec["classes"]
        asked = {match_key(name) for name in (*wanted, *_RESERVED)}
        aliases = {
            key: "background" for key in map(match_key, listing.mask_names.values()) if key not in asked
        } | aliases
    elif survey.mask_values.keys() in _BINARY_MASKS and len(only := _meanings_of_white(listing, wanted)) == 1:
        listing.mask_names = {BACKGROUND: "background", 1: only[0]} | listing.mask_names | {255: only[0]}
    _name_mask_values(listing, survey)

    if not wanted:
        wanted = _classes_in_use(listing, survey, aliases, lines or ())
        used = {*map(match_key, (*survey.region_labels, *survey.line_labels)), *_RESERVED}
        if unused := [name for name in dict.fromkeys(listing.names) if match_key(name) not in used]:
            listing.notes.append(f"Declared but never drawn, and so no class: {first_few(unused, 8, ', ')}.")
    matcher = _build_matcher(wanted, aliases, lines)
    for labels, drawn_as_line in ((survey.region_labels, False), (survey.line_labels, True)):
        unknown = [label for label in labels if matcher.find(label, drawn_as_line=drawn_as_line) is None]
        listing.problems += [check.unknown_label(label, labels[label], wanted) for label in unknown]
    if listing.problems:
        raise check.DatasetError(files.folder, listing.problems)
    values = {matcher.find(label) for label in (*survey.region_labels, *survey.line_labels)}
    if not values & set(range(1, len(wanted) + 1)):
        raise InputError(folder, f"no frame is labelled with {' or '.join(wanted) or 'any class'}")

    splits, notes = (split_public(spec, frames), []) if spec else split_frames(files, frames, survey.by_picture)
    mask_classes = {value: matcher.find(name) or BACKGROUND for value, name in listing.mask_names.items()}
    terms = spec["terms"] if spec else ""
    return LabelledSet(files.folder, listing.format, wanted, terms, listing.notes, notes, splits, matcher, mask_classes)


def by_video(frames: Iterable[LabelledFrame]) -> list[list[LabelledFrame]]:
    """The frames of each video of a split."""
    return [list(group) for _, group in groupby(frames, key=lambda frame: frame.video)]


def read_pictures(frames: Sequence[LabelledFrame], seconds_apart: float = 1.0) -> Iterator[Frame]:
    """One video's pictures, cropped as the video reader would. They have no clock, so count as `seconds_apart`."""
    step = -(-len(frames) // _BORDER_SAMPLES)
    samples = {index: frames[index].read_image() for index in range(0, len(frames), step)}
    finder = PictureFinder(list(samples.values()))
    for index, frame in enumerate(frames):
        image = samples.pop(index) if index in samples else frame.read_image()
        if image.shape[:2] != finder.area.source_shape:
            finder = PictureFinder([image])
        area = finder.follow(image)
        yield Frame(crop_picture(image, area), index, frame.name, index * seconds_apart, area)


def _read_listing(files: DatasetFiles) -> Listing:
    """Pick the reader by what the folder holds; outlines win over boxes."""
    problems: list[InputError] = []
    documents = {}
    for path in files.with_suffix(".json"):
        with collecting(problems, path):
            documents[path] = read_json(path)
    if found := {path: document for path, document in documents.items() if labelme.is_labelme(document)}:
        listing = labelme.read_labelme(files, found)
    elif found := {path: document for path, document in documents.items() if coco.is_coco(document)}:
        listing = coco.read_coco(files, found)
    elif masks.mask_files(files):
        listing = masks.read_masks(files)
    elif yolo.label_files(files):
        listing = yolo.read_yolo(files)
    else:
        listing = voc.read_voc(files)
    listing.problems = list({str(problem): problem for problem in problems + listing.problems}.values())
    if not listing.frames and listing.problems:
        raise check.DatasetError(files.folder, listing.problems)
    if not listing.frames:
        raise InputError(files.folder, "holds no labelme, COCO, YOLO or Pascal VOC labels, and no masks folder of PNGs")
    if unlabelled := sorted(set(files.pictures) - {frame.image_path for frame in listing.frames}):
        listing.notes.append(f"Left out for want of labels: {counted(len(unlabelled), 'picture')}.")
    return listing


def _settle_crowds(listing: Listing) -> None:
    """Some tools mark every mask as a crowd. Where a label has nothing else, its crowds are its objects."""
    shapes = [shape for frame in listing.frames for shape in frame.shapes or ()]
    single = {match_key(shape.label) for shape in shapes if not shape.crowd}
    crowds = Counter(shape.label for shape in shapes if shape.crowd)
    for label, count in crowds.items():
        fate = (
            "set aside: a find there is neither right nor wrong" if match_key(label) in single else "taken as objects"
        )
        listing.notes.append(f"{counted(count, 'region')} of {label} marked as a crowd or as difficult, {fate}.")
    for place, frame in enumerate(listing.frames if crowds else ()):
        settled = (replace(s, crowd=s.crowd and match_key(s.label) in single) for s in frame.shapes or ())
        listing.frames[place] = replace(frame, shapes=tuple(settled))


def _class_list(classes: Sequence[str] | Mapping[str, int] | None) -> list[str]:
    if isinstance(classes, Mapping):
        classes = sorted(classes, key=classes.__getitem__)
    elif isinstance(classes, str):
        classes = classes.split(",")
    names = [str(name).strip() for name in classes or () if match_key(str(name)) not in _RESERVED]
    if len(set(map(match_key, names))) < len(names):
        raise UsageError(f"classes names one class twice: {', '.join(names)}")
    return names


def _meanings_of_white(listing: Listing, wanted: list[str]) -> list[str]:
    """The classes that the white of a black-and-white mask could be."""
    return [name for name in listing.names if match_key(name) not in _RESERVED] if listing.names else wanted


def _name_mask_values(listing: Listing, survey: check.Survey) -> None:
    nameless = sorted(survey.mask_values.keys() - listing.mask_names.keys() - {BACKGROUND})
    if nameless:
        values = ", ".join(map(masks.describe_value, nameless[:8])) + (" and more" if len(nameless) > 8 else "")
        cause = f'no class name for mask {values}; name each in labels.json, as in {{"tool": 1, "catheter": 2}}'
        listing.problems.append(InputError(survey.mask_values[nameless[0]][0], cause))
    for value in sorted(survey.mask_values.keys() & listing.mask_names.keys()):
        survey.region_labels.setdefault(listing.mask_names[value], []).extend(survey.mask_values[value])


def _classes_in_use(listing: Listing, survey: check.Survey, aliases: dict[str, str], lines: Sequence[str]) -> list[str]:
    """The labels in use, each in its commonest spelling: in declared order, or else by the alphabet."""
    used = survey.region_labels
    if not listing.names:
        listing.problems += check.find_misspellings({k: v for k, v in used.items() if match_key(k) not in aliases})
    spellings = {}
    for label in sorted(used, key=lambda label: len(used[label])):
        name = aliases.get(match_key(label), label).strip()
        spellings[match_key(name)] = name
    for key in (*_RESERVED, *map(match_key, lines)):
        spellings.pop(key, None)
    declared = list(map(match_key, listing.names))
    order = sorted(spellings, key=lambda key: (declared.index(key) if key in declared else len(declared), key))
    return [spellings[key] for key in order]


def _build_matcher(classes: list[str], aliases: dict[str, str], lines: Sequence[str] | None) -> ClassMatcher:
    if len(classes) >= IGNORE:
        raise UsageError(f"{len(classes)} classes are too many; at most {IGNORE - 1} fit a mask")
    values = _RESERVED | dict.fromkeys(map(match_key, lines or ()), LINE)
    values |= {match_key(name): value for value, name in enumerate(classes, 1)}
    # An alias of a class that is not wanted is dropped, so that one table can serve several label sets.
    renamed = {label: values[match_key(name)] for label, name in aliases.items() if match_key(name) in values}
    return ClassMatcher(_shipped_aliases(values) | renamed | values, any_line=lines is None or "*" in lines)


def _shipped_aliases(values: dict[str, int]) -> dict[str, int]:
    """The other names that data_specs/labels lists for these classes, where they can mean only one."""
    meanings = defaultdict(set)
    for label in chain(*shipped_label_sets()):
        if (value := values.get(match_key(label.name))) is not None:
            for alias in label.properties.get("aliases", ()):
                meanings[match_key(alias)].add(value)
    return {alias: found.pop() for alias, found in meanings.items() if len(found) == 1}
