"""The plan file of a needle insertion."""

import json
from itertools import pairwise
from pathlib import Path
from typing import Any

from hilum.core.errors import InputError
from hilum.core.puncture import Plan, PlannedLayer
from hilum.core.specs import read_json, validate
from hilum.core.text import match_key


def read_plan(path: str | Path) -> Plan:
    """Read and check a JSON plan."""
    return parse_plan(read_json(Path(path)), path)


def parse_plan(content: Any, source: str | Path = "the plan") -> Plan:
    """Check a plan given as JSON values. An unknown key is refused: a misspelt `protected` would protect nothing."""
    validate(content, "puncture_plan", source)
    try:
        json.dumps(content, allow_nan=False)
    except ValueError as error:
        raise InputError(source, "holds NaN") from error
    plan = Plan(
        **{key: value for key, value in content.items() if isinstance(value, int | float) and key != "format_version"},
        protected=tuple(map(match_key, content["protected"])),
        path=tuple((x, y) for x, y in content.get("path", ())),
        target=match_key(content["target"]) if "target" in content else None,
        layers=tuple(PlannedLayer(match_key(each["tissue"]), each["depth_mm"]) for each in content.get("layers", ())),
    )
    if bool(plan.path) == (plan.target_depth_mm is not None):
        raise InputError(source, "needs either a path or, without video, a target_depth_mm")
    if any(start == end for start, end in pairwise(plan.path)):
        raise InputError(source, "its path has the same point twice in a row")
    if any(upper.depth_mm >= lower.depth_mm for upper, lower in pairwise(plan.layers)):
        raise InputError(source, "its layers must be in order of depth")
    if plan.target in plan.protected:
        raise InputError(source, f"{plan.target!r} is both its target and protected")
    return plan
