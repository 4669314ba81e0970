"""What the vendors' words in a header say about kernel, contrast, breath and body part."""

import re

from hilum.formats.dicom.headers import Tags

_SHARP_KERNEL = re.compile(
    r"LUNG|BONE|EDGE|DETAIL|SHARP"  # GE and others
    r"|^[BHIJUQST][A-Z]?[5-9]\d"  # Siemens: B70f, Br59, I50f
    r"|^BL\d"
    r"|^FC(3\d|[58]\d)"  # Canon, Toshiba
    r"|^(L|D|E|Y[A-F])$"  # Philips
)
_SMOOTH_KERNEL = re.compile(r"STANDARD|STD|SOFT|CHE?ST|BODY|SMOOTH|ROUTINE|^[BHIJQST][A-Z]?[0-4]\d|^FC\d|^[ABC]$")
_NO_AGENT = re.compile(r"NONE?|NO|NIL|N/?A|KEIN\w*|0|NO CONTRAST")
_ERASED = re.compile(r"ANONYM|REMOVED|UNKNOWN|\*\*\*")
_WITHOUT_CONTRAST = re.compile(r"\b(NON? ?CON\w*|W O|WO|WITHOUT|UNENHANCED|NATIVE?|PLAIN|PRE ?CON\w*)\b")
_WITH_CONTRAST = re.compile(r"\b(CONTRAST|CTA|CTPA|ANGIO\w*|ARTERIAL|VENOUS|PORTAL|POST ?CON\w*|KM|CE)\b")
_BREATH_OUT = re.compile(r"\b(EXS?PI?|E(X|S|XS|KS)PIR\w*|EXHAL\w*|AUSATM\w*|UITADEM\w*|BREATHE? OUT|FRC)\b|呼[気气氣]")
_BREATH_IN = re.compile(r"\b(INSP?I?|INSPIR\w*|INHAL\w*|EINATM\w*|INADEM\w*|BREATHE? IN|TLC)\b|吸[気气氣]")
_CHEST = re.compile(r"CHEST|THORA[XC]|TORA[XC]|LUNG|PULMO|POUMON|\b(HRCT|CTPA|CAP|TAP)\b")
_ELSEWHERE = re.compile(r"HEAD|BRAIN|SKULL|NECK|ABD|PELVI|LIVER|KIDNEY|SPINE|EXTREM|\b(LEG|HIP|KNEE)\b")
_PROJECTION = re.compile(r"\b(MIP|MINIP|MIN IP|MAX IP|(MAX|MIN)IMUM INTENSITY|VRT|PJN|PROJECTION)\b|\bMIP(?=\d)")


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


def _words(text: str) -> str:
    return re.sub(r"[\W_]+", " ", text.upper())
