"""Users' names and other text: made fit to print, to compare and to sort."""

import re
from collections.abc import Sequence


def one_line(text: str) -> str:
    """Spaces for line breaks and control characters, which must reach neither a terminal nor a table."""
    return "".join(character if character.isprintable() else " " for character in text)


def first_few(problems: Sequence[str], most: int = 5, separator: str = "; ") -> str:
    """The first problems on one line, and how many more there are."""
    rest = [f"and {len(problems) - most} more"] if len(problems) > most else []
    return separator.join([*problems[:most], *rest])


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def match_key(name: str) -> str:
    """Reduce a label to what is compared: `Cystic_Duct` and `cystic duct` are one class."""
    return re.sub(r"[\s_-]+", " ", name).strip().casefold()


def natural_key(name: str) -> list[str | int]:
    """A sort key that puts frame 2 before frame 10."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", name.casefold()))]
