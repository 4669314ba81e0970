"""The anatomy of a reversed chest. The analysis knows the usual one alone."""

import re
from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np

from hilum.core.anatomy import Anatomy, Findings, LabelMap
from hilum.core.errors import RefusedError
from hilum.core.scan import LungMask
from hilum.core.specs import LabelSet
from hilum.core.volume import Geometry, Volume

NOT_NAMED = "Hilum has no names for the anatomy of situs inversus"
_POINT_FIELDS = ("centre", "point", "points", "origin", "nodule_point", "border_point")
_X_OF_A_POINT = re.compile(r"(?<=\()-?[\d.]+(?=, [-\d., ]+\) mm LPS)")


def analyse(analysis: Callable[..., Anatomy], ct: Volume, mask: LungMask, **hints: Any) -> Anatomy:
    """`analysis` of any chest, with the hints and the result in the scan's own coordinates."""
    if mask.reversed == "mirrored":
        try:
            found: Anatomy = _mirror(analysis(_mirror(ct), _mirror(mask.labels), **_mirror(hints)))
        except RefusedError as error:
            raise RefusedError(_mirror(str(error))) from error
        maps = {name: replace(one, working=one.working and one.working.canonical()) for name, one in found.maps.items()}
        return replace(found, ct=found.ct.canonical(), lungs=found.lungs.canonical(), maps=maps)
    if mask.reversed == "situs-inversus":
        hints = {name: hint for name, hint in hints.items() if name.startswith("nodule")}
        return _nodules_alone(analysis(ct, mask.labels, **hints))
    return analysis(ct, mask.labels, **hints)


def _mirror(value: Any, name: str = "") -> Any:
    """With the x of every grid and point turned round; no voxel moves."""
    if name == "nodule_points":
        return [(-x, *rest) for x, *rest in value]
    if name in _POINT_FIELDS and not isinstance(value, str):
        points = np.asarray(value) * (-1, 1, 1)
        return points if isinstance(value, np.ndarray) else type(value)(points.tolist())
    if isinstance(value, Geometry):
        return Geometry(value.shape, np.diag([-1, 1, 1, 1]) @ value.affine)
    if is_dataclass(value) and not isinstance(value, type | LabelSet):
        return replace(value, **_mirror({field.name: getattr(value, field.name) for field in fields(value)}))
    if isinstance(value, dict):
        return {key: _mirror(item, key) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(_mirror, value))
    if isinstance(value, str):
        return _X_OF_A_POINT.sub(lambda x: f"{-float(x[0]):.1f}", value)
    return value


def _nodules_alone(found: Anatomy) -> Anatomy:
    unplaced: dict[str, Any] = dict.fromkeys(("lobe", "segment", "margin_inside_segment", "resection"))
    unplaced |= {
        "segment_distances_mm": {},
        "clearances": {},
        "options": (),
        "notes": (f"There is no plan: {NOT_NAMED}.",),
    }
    nodules = tuple(replace(nodule, **unplaced) for nodule in found.findings.nodules)
    candidates = tuple(replace(one, lobe=None, segment=None) for one in found.findings.candidates)
    maps = {name: LabelMap(one.spec, reason=NOT_NAMED) for name, one in found.maps.items()} | {"nodules": found.nodules}
    return Anatomy(
        found.ct,
        found.lungs,
        maps,
        (),
        (),
        Findings(nodules=nodules, candidates=candidates, search=found.findings.search),
    )
