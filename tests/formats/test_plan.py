import pytest

from hilum.core.errors import InputError
from hilum.formats.plan import parse_plan

PLAN = {"path": [[0, 0], [100, 50]], "target": "Nerve", "protected": [" Blood_Vessel"]}


def test_names_ignore_case_and_margins_have_defaults():
    plan = parse_plan(PLAN | {"format_version": 1, "jump_n": 1})
    assert (plan.target, plan.protected, plan.jump_n, plan.margin_mm) == ("nerve", ("blood vessel",), 1, 2)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"protectd": ["nerve"]}, "protectd"),
        ({"protected": "vessel"}, "array"),
        ({"protected": ["nerve"]}, "both its target and protected"),
        ({"path": [[1, 1], [1, 1]]}, "same point"),
        ({"target_depth_mm": 20}, "either a path"),
        ({"margin_mm": float("nan")}, "NaN"),
        ({"margin_mm": -1}, "margin_mm"),
        ({"format_version": 2}, "format_version"),
        ({"layers": [{"tissue": "a", "depth_mm": 9}, {"tissue": "b", "depth_mm": 3}]}, "order of depth"),
    ],
)
def test_a_doubtful_plan_is_refused(change, cause):
    with pytest.raises(InputError, match=cause):
        parse_plan(PLAN | change)
