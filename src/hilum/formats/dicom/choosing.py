"""Picks a study's best chest CT series from headers alone, and says why each other one was passed over."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hilum.formats.dicom.geometry import MAX_SPAN_MM, MAX_STEP_MM, slice_axes
from hilum.formats.dicom.headers import Tags
from hilum.formats.dicom.series import MIN_SLICES, Series

_SHARP_KERNEL = re.compile(
    r"LUNG|BONE|EDGE|DETAIL|SHARP|ULTRA"  # GE and others
    r"|^[BDHIJUQST][A-Z]?(4[5-9]|[5-9]\d)"  # Siemens, by the resolution index: B45f, Br59, I50f
    r"|^BL\d"
    r"|^FC(3\d|[58]\d)"  # Canon, Toshiba
    r"|^(L|D|E|Y[A-F])$"  # Philips
)
_SMOOTH_KERNEL = re.compile(r"STANDARD|STD|SOFT|CHE?ST|BODY|SMOOTH|ROUTINE|^[BDHIJQST][A-Z]?[0-4]\d|^FC\d|^[ABC]$")
_NO_AGENT = re.compile(r"NONE?|NO|NIL|N/?A|KEIN\w*|0|NO CONTRAST")
_ERASED = re.compile(r"ANONYM|REMOVED|UNKNOWN|\*\*\*")
_WITHOUT_CONTRAST = re.compile(r"\b(NON? ?CON\w*|W O|WO|WITHOUT|UNENHANCED|NATIVE?|PLAIN|PRE ?CON\w*)\b")
_WITH_CONTRAST = re.compile(r"\b(CONTRAST|CTA|CTPA|ANGIO\w*|ARTERIAL|VENOUS|PORTAL|POST ?CON\w*|KM|CE)\b")
_BREATH_OUT = re.compile(r"\b(EXS?PI?|E(X|S|XS|KS)PIR\w*|EXHAL\w*|AUSATM\w*|UITADEM\w*|BREATHE? OUT|FRC)\b|呼[気气氣]")
_BREATH_IN = re.compile(r"\b(INSP?I?|INSPIR\w*|INHAL\w*|EINATM\w*|INADEM\w*|BREATHE? IN|TLC)\b|吸[気气氣]")
_CHEST = re.compile(r"CHEST|THORA[XC]|TORA[XC]|LUNG|PULMO|POUMON|\b(HRCT|CTPA|CAP|TAP)\b")
_ELSEWHERE = re.compile(r"HEAD|BRAIN|SKULL|NECK|ABD|PELVI|LIVER|KIDNEY|SPINE|EXTREM|\b(LEG|HIP|KNEE)\b")
_PROJECTION = re.compile(r"\b(MIP|MINIP|MIN IP|MAX IP|(MAX|MIN)IMUM INTENSITY|VRT|PJN|PROJECTION)\b|\bMIP(?=\d)")

MAX_AXIAL_DEGREES = 40
CHEST_WIDTH_MM = 280
CHEST_LENGTH_MM = 250
LONGEST_CHEST_MM = 400
MOST_VOXELS_PER_PIXEL = 6
"""Gaps, uneven steps and tilt make the grid larger than its slices, but a real scan's not by more than this."""

_OTHER_UNITS = ("MGML", "Z_EFF", "ED", "EDW", "PCT", "OD")
_REFORMATS = {"REFORMATTED", "MPR", "CSA MPR", "CSA MPR THICK", "AVERAGE"}


def is_sharp(kernel: str) -> bool | None:
    """Whether a reconstruction kernel enhances edges, and so noise; None if it is not known."""
    name = kernel.upper().split("\\")[0].strip()
    if _SHARP_KERNEL.search(name):
        return True
    return False if _SMOOTH_KERNEL.search(name) else None


def has_contrast(tags: Tags) -> bool | None:
    """None if the header does not say."""
    agent, description = tags.contrast_agent.upper(), _words(tags.description)
    if _NO_AGENT.fullmatch(agent):
        return False
    if agent and not _ERASED.search(agent):
        return True
    if _WITHOUT_CONTRAST.search(description):
        return False
    return True if _WITH_CONTRAST.search(description) else None


def is_expiration(tags: Tags) -> bool | None:
    """None if the series names both breaths alike, as when it only repeats the name of a paired protocol."""
    for text in (tags.description, tags.protocol):
        words = _words(re.sub(r"(?<=[a-z])(?=[A-Z])|\d", " ", text))
        breaths_out, breaths_in = len(_BREATH_OUT.findall(words)), len(_BREATH_IN.findall(words))
        if breaths_out or breaths_in:
            return None if breaths_out == breaths_in else breaths_out > breaths_in
    return False


def names_chest(tags: Tags) -> bool | None:
    """True if the series says chest, False if it names only another part, else None. Its description counts first."""
    for text in (_words(tags.description), _words(tags.body_part)):
        if _CHEST.search(text):
            return True
        if _ELSEWHERE.search(text):
            return False
    return None


def is_projection(tags: Tags) -> bool:
    """Whether it is a MIP or the like. The description of an original often only repeats the protocol's name."""
    described = "" if "ORIGINAL" in tags.image_type else tags.description
    is_extreme = not {"MAXIMUM", "MINIMUM"}.isdisjoint(tags.image_type)  # how enhanced images say it
    return is_extreme or bool(_PROJECTION.search(_words(" ".join([*tags.image_type, described]))))


def describes_projection(tags: Tags) -> bool:
    return bool(_PROJECTION.search(_words(tags.description)))


class Rank(NamedTuple):
    """The rules of choice in order; less is better."""

    maybe_projection: bool
    not_axial: bool
    narrow: bool
    body_part: int
    short: bool
    expiration: int
    derived: bool
    incomplete: bool
    thickness: float
    step: float
    kernel: int
    contrast: bool


_LOSES_BY = (
    "described as a projection",
    "not axial",
    "narrower field of view",
    "less likely to show the chest",
    "covers less of the body",
    "expiration",
    "derived, not original",
    "has missing or damaged slices",
    "thicker slices",
    "longer slice step",
    "sharper or unknown kernel",
    "with contrast",
)


class Verdict(NamedTuple):
    """A series, and why it was or was not chosen."""

    series: Series
    usable: bool
    reason: str


def judge(found: Sequence[Series]) -> list[Verdict]:
    """Every series of a study with its verdict, the best first."""
    obstacles = {series: obstacle(series) or _unsuitable(series) for series in found}
    usable = [series for series in found if not obstacles[series]]
    ranks = _rank(usable)
    usable.sort(key=ranks.__getitem__)
    verdicts = [Verdict(series, True, _loses_by(ranks[series], ranks[usable[0]])) for series in usable]
    if usable:
        reason = "the only usable CT series" if len(usable) == 1 else f"the best of {len(usable)} usable CT series"
        verdicts[0] = Verdict(usable[0], True, reason)
    unusable = sorted((series for series in found if obstacles[series]), key=lambda series: -len(series.images))
    return verdicts + [Verdict(series, False, obstacles[series]) for series in unusable]


def obstacle(series: Series) -> str:
    """Why a series cannot be read as a CT volume even if it is asked for; empty if it can."""
    tags = series.tags
    if tags.modality not in ("CT", ""):
        return f"{tags.modality}, not CT"
    if "LOCALIZER" in tags.image_type:
        return "a localizer"
    if tags.samples != 1:
        return "colour pictures"
    if tags.rescale_type in _OTHER_UNITS or "/" in tags.rescale_type:
        return f"values in {tags.rescale_type}, not Hounsfield units"
    if not series.is_placed:
        return "no valid position, orientation or pixel spacing (a screenshot or report?)"
    if series.positions < MIN_SLICES:
        return too_few(series.positions)
    if series.span_mm > MAX_SPAN_MM:
        return f"{_outermost(series)}, so that it spans more than the limit of {MAX_SPAN_MM} mm"
    if series.layout is None:
        return "several images at one position, which their headers do not tell apart"
    if series.layout.step_mm > MAX_STEP_MM:
        return f"slices {series.layout.step_mm:g} mm apart (at most {MAX_STEP_MM:g} mm are accepted)"
    if math.prod(series.layout.geometry.shape) > MOST_VOXELS_PER_PIXEL * len(series.images) * math.prod(tags.shape):
        return f"{_outermost(series)}, and most of the space between is missing"
    return ""


def too_few(count: int) -> str:
    return f"{'a single slice' if count == 1 else f'only {count} slices'} (at least {MIN_SLICES} are needed)"


def is_axial(series: Series) -> bool:
    return bool(abs(slice_axes(series.tags.orientation)[0, 2]) >= np.cos(np.radians(MAX_AXIAL_DEGREES)))


def is_incomplete(series: Series) -> bool:
    return bool(series.damaged) or any(gap.missing > 1 for gap in (series.layout.gaps if series.layout else ()))


def covered_share(series: Series, other: Series) -> float:
    """How much of `other`'s length, from head to foot, `series` shows too."""
    if series.tags.frame_of_reference_uid != other.tags.frame_of_reference_uid:
        return 0.0
    (low, high), (other_low, other_high) = series.z_range, other.z_range
    return max(min(high, other_high) - max(low, other_low), 0) / max(other_high - other_low, 1e-3)


def _words(text: str) -> str:
    return re.sub(r"[\W_]+", " ", text.upper())


def _outermost(series: Series) -> str:
    positions = np.array([image.position for image in series.images])
    distances = np.abs(positions - np.median(positions, axis=0)).max(axis=1)
    return f"{series.images[distances.argmax()].file_name} lies {distances.max():.6g} mm from the middle of its series"


def _unsuitable(series: Series) -> str:
    return "a projection (MIP or the like)" if is_projection(series.tags) else ""


def _rank(usable: Sequence[Series]) -> dict[Series, Rank]:
    widths = {series: float(max(np.multiply(series.tags.shape, series.tags.pixel_spacing))) for series in usable}
    lengths = {series: float(np.ptp(series.z_range)) for series in usable}
    wide_enough = min(CHEST_WIDTH_MM, 0.8 * max(widths.values(), default=0))
    named = {series: {True: 0, None: 1, False: 2}[names_chest(series.tags)] for series in usable}

    def body_part(series: Series) -> int:
        """A series shows whatever the series that it covers show, whichever name it has itself."""
        return min(named[other] for other in usable if other is series or covered_share(series, other) >= 0.85)

    # Length is judged among the series that the earlier rules leave level.
    classes = {
        series: (
            describes_projection(series.tags),
            not is_axial(series),
            widths[series] < wide_enough,
            body_part(series),
        )
        for series in usable
    }
    ranks = {}
    for series in usable:
        assert series.layout
        tags, step = series.tags, series.layout.step_mm
        longest = max(lengths[other] for other in usable if classes[other] == classes[series])
        ranks[series] = Rank(
            *classes[series],
            short=lengths[series] < (0.85 * longest if longest <= LONGEST_CHEST_MM else CHEST_LENGTH_MM),
            expiration={False: 0, None: 1, True: 2}[is_expiration(tags)],
            derived="DERIVED" in tags.image_type or not _REFORMATS.isdisjoint(tags.image_type),
            incomplete=is_incomplete(series),
            thickness=round(max(tags.thickness or 0, step), 2),
            step=round(step, 2),
            kernel={False: 0, None: 1, True: 2}[is_sharp(tags.kernel)],
            contrast=bool(has_contrast(tags)),
        )
    return ranks


def _loses_by(rank: Rank, best: Rank) -> str:
    differences = (reason for reason, own, other in zip(_LOSES_BY, rank, best, strict=True) if own != other)
    return next(differences, "as good, but later in the study")
