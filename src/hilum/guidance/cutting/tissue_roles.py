"""What each class means for a cut, according to the label sets in data_specs/."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from hilum.core.errors import UsageError
from hilum.core.specs import load_labels, shipped_label_sets
from hilum.core.text import match_key

ROLES = ("protected", "instrument", "followed", "plane")

RoleNames = dict[str, list[str]]
"""Each role's class names, as the weights carry them."""


def name_roles(
    labels: Mapping[str, int],
    label_file: str | None = None,
    protect: Sequence[str] | str = (),
    stored: Mapping[str, Sequence[str]] | None = None,
) -> RoleNames:
    """Look up the roles of `labels` by name. Every source only adds, so none can lift a protection.

    Args:
        labels: Class name to value.
        label_file: A site's own label set, read beside the shipped ones.
        protect: Further classes to protect.
        stored: The roles that the weights were trained with.
    """
    known = {match_key(name): name for name in labels}
    keys = {role: set(map(match_key, (stored or {}).get(role, ()))) for role in ROLES}
    asked = protect.split(",") if isinstance(protect, str) else list(protect)
    site = list(load_labels(label_file)) if label_file else []
    # A protection that is asked for and silently missed is the worst outcome, so a misspelling stops the run.
    spellings = [[name] for name in asked]
    spellings += [
        [label.name, *label.properties.get("aliases", ())] for label in site if label.properties.get("protected")
    ]
    for names in spellings:
        if not known.keys() & set(map(match_key, names)):
            raise UsageError(
                f"cannot protect {names[0]!r}: the classes are {', '.join(n for n in labels if labels[n])}"
            )
    keys["protected"].update(map(match_key, asked))
    for label in chain(site, *shipped_label_sets()):
        for role in filter(label.properties.get, ROLES):
            keys[role].update(map(match_key, [label.name, *label.properties.get("aliases", ())]))
    return {role: [name for key, name in known.items() if key in keys[role]] for role in ROLES}


@dataclass(frozen=True)
class TissueRoles:
    """Class values by role.

    Attributes:
        protected: A cut keeps off these.
        instruments: These hide tissue, and the curve carries on behind them.
        followed: The curve is drawn to their border; with none, to every tissue border.
        plane: The plane being dissected; only derived curve labels use it.
    """

    protected: tuple[int, ...] = ()
    instruments: tuple[int, ...] = ()
    followed: tuple[int, ...] = ()
    plane: tuple[int, ...] = ()

    @classmethod
    def from_names(cls, labels: Mapping[str, int], names: RoleNames) -> TissueRoles:
        return cls(*(tuple(labels[name] for name in names[role]) for role in ROLES))
