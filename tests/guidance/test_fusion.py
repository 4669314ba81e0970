"""The needle runs along y = 0 at 5 mm/s, and a pixel is a millimetre."""

import math
from itertools import groupby

import numpy as np
import pytest

from hilum.core.errors import UsageError
from hilum.core.frame import Detection
from hilum.core.puncture import Advice, Sight
from hilum.core.recall import Recall
from hilum.formats.plan import parse_plan
from hilum.guidance.fusion import PunctureFusion
from hilum.synthetic.needle_force import Specimen

LAYERS = [("skin", 6), ("tumour", 25)]
BARE = {"path": [[0, 0], [30, 0]], "protected": ["vessel"]}
PLAN = BARE | {"target": "tumour", "layers": [{"tissue": name, "depth_mm": depth} for name, depth in LAYERS]}
TIME = np.arange(0, 7, 0.01)
DEPTH = np.minimum(5 * TIME, 30)
VESSEL = Detection("Vessel", 0.9, (15, -2, 19, 2))
RELIABLE = {"Vessel": Recall(45, 50)}


def force_of(layers=LAYERS, depth=DEPTH):
    rng = np.random.default_rng(0)
    return Specimen.random(layers, 5, rng).record(TIME, depth, rng).force_n


def seen(time_s, depth_mm):
    return Sight([], (depth_mm, 0))


def blind(time_s, depth_mm):
    return None


def run(plan=PLAN, look=seen, force=None, depth=DEPTH, has_depth=False, pattern=None, recall=RELIABLE):
    """States by time, at 25 frames a second."""
    fusion, states = PunctureFusion(plan and parse_plan(plan), 1.0, recall=recall), {}
    for index, sample in enumerate(zip(TIME, force_of(depth=depth) if force is None else force, depth, strict=True)):
        fusion.add_force(*sample[: 2 + has_depth])
        if index % 4 == 0:
            states[round(sample[0], 2)] = fusion.update(sample[0], look(sample[0], sample[2]), pattern)
    return states


def story(states, since_s=0.1):
    return [advice for advice, _ in groupby(state.advice for time_s, state in states.items() if time_s >= since_s)]


def first(states, advice):
    return next((time_s, state) for time_s, state in states.items() if time_s > 0.1 and state.advice == advice)


NO_FORCE = np.full(len(TIME), np.nan)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"plan": BARE},
        {"plan": BARE, "force": NO_FORCE},
        {"plan": PLAN | {"protected": []}, "look": blind, "has_depth": True},
        {"look": lambda time_s, depth_mm: None if 2 < time_s < 3.5 else seen(time_s, depth_mm)},
        {"force": np.where((TIME > 2) & (TIME < 3.5), np.nan, force_of())},
    ],
)
def test_an_uneventful_insertion_reaches_its_target_on_either_source(options):
    assert story(run(**options)) == ["continue", "target reached"]


def test_the_state_names_tissue_phase_and_sources():
    states = run(look=lambda time_s, depth_mm: None if time_s > 5.5 else Sight([], (depth_mm, 1)), has_depth=True)
    assert [(states[time_s].tissue, states[time_s].phase) for time_s in (0.2, 3, 4.88, 5.4)] == [
        (None, "pre-puncture"),
        ("skin", "insertion"),
        ("skin", "deformation"),
        ("tumour", "insertion"),
    ]
    assert (states[3].tip, states[3].deviation_mm, states[3].image, states[3].force) == ((15, 1), 1, "ok", "ok")
    assert (states[6].tip, states[6].image, states[6].depth_from) == (None, "lost", "depth column")


def test_force_and_a_clock_alone_find_the_target_after_an_idle_start():
    states = run(PLAN | {"speed_mm_s": 5, "protected": []}, blind, depth=(5 * (TIME - 0.6)).clip(0, 30))
    time_s, state = first(states, "target reached")
    assert 5 * (time_s - 0.6) == pytest.approx(28.7, abs=0.5)
    assert state.depth_from == "clock"
    assert story(states) == ["continue", "target reached", "stop"]


@pytest.mark.parametrize(
    "options",
    [
        {"plan": None},
        {"look": blind},
        {"look": blind, "force": NO_FORCE, "has_depth": True},
        {"look": lambda *_: Sight([VESSEL]), "force": np.zeros(len(TIME)), "has_depth": True},
        {"look": blind, "force": np.random.default_rng(0).normal(0, 0.2, len(TIME)), "has_depth": True},
    ],
)
def test_without_a_plan_a_place_or_a_working_source_it_only_stops(options):
    assert story(run(**options), since_s=0) == ["stop"]


def test_a_sensor_that_feels_no_tissue_is_not_believed_for_long():
    force = np.random.default_rng(0).normal(0, 0.01, len(TIME))
    states = run(PLAN | {"protected": []}, blind, force, has_depth=True)
    time_s, state = first(states, "stop")
    assert (time_s, state.force) == (pytest.approx(1.84, abs=0.05), "feels nothing")
    assert story(states) == ["continue", "stop"]


def test_it_stops_when_the_second_source_dies_too():
    states = run(
        look=lambda t, depth_mm: seen(t, depth_mm) if t < 2 else None, force=np.where(TIME < 3, force_of(), np.nan)
    )
    time_s, state = first(states, "stop")
    assert (time_s, state.image, state.force) == (3.12, "lost", "lost")


def test_a_tip_out_of_sight_is_not_reckoned_for_ever():
    states = run(look=lambda time_s, depth_mm: seen(time_s, depth_mm) if time_s < 1.5 else None)
    assert first(states, "stop")[0] < 3.6


@pytest.mark.parametrize(
    "change",
    [
        1.0 * (TIME > 3),
        -1.0 * (TIME > 3),
        2.0 * (abs(TIME - 3.01) < 0.005),
        (12 * (TIME - 3)).clip(0, 2),
    ],
)
@pytest.mark.parametrize("plan", [PLAN, BARE])
def test_a_jump_stops_within_two_frames_and_for_good(change, plan):
    states = run(plan, force=force_of() + change)
    assert 3 <= first(states, "stop")[0] <= 3.08
    assert story(states) == ["continue", "stop"]


def test_an_unplanned_membrane_stops():
    states = run(force=force_of([LAYERS[0], ("vessel", 13), ("fat", 17), LAYERS[1]]))
    assert 2.3 < first(states, "stop")[0] <= 2.68


def test_a_slow_rise_stops_at_the_force_limit():
    assert (
        "over the limit"
        in first(run(force=force_of() + (TIME - 1.5).clip(0), plan=PLAN | {"max_force_n": 2}), "stop")[1].reason
    )


def test_an_alarm_clears_when_acknowledged():
    fusion = PunctureFusion(parse_plan(PLAN), 1.0, recall=RELIABLE)
    for time_s, force_n in zip(TIME[:300], force_of() + (TIME > 2), strict=False):
        fusion.add_force(time_s, force_n)
        state = fusion.update(time_s, seen(time_s, 5 * time_s))
    assert state.advice is Advice.STOP
    fusion.acknowledge()
    assert fusion.update(3, seen(3, 15)).advice is Advice.CONTINUE


def test_it_stops_short_of_a_protected_structure_and_withdraws_from_inside():
    states = run(look=lambda _, depth_mm: Sight([VESSEL], (depth_mm, 0)))
    assert 11.5 < first(states, "stop")[1].depth_mm < 13
    assert first(states, "withdraw")[1].tissue == "vessel"


@pytest.mark.parametrize(
    "look",
    [
        lambda _, depth_mm: Sight([Detection("vessel", 0.12, VESSEL.box)], (depth_mm, 0)),
        lambda time_s, depth_mm: Sight([VESSEL], (depth_mm, 0)) if time_s < 0.5 else None,
        lambda time_s, depth_mm: Sight([VESSEL], (depth_mm, 0)) if time_s < 0.5 else Sight(),
    ],
)
def test_a_doubtful_or_remembered_structure_is_protected_too(look):
    assert first(run(look=look, has_depth=True), "stop")[1].depth_mm < 13


def test_a_structure_that_fades_beside_the_waiting_tip_stays_protected():
    states = run(look=lambda t, depth_mm: Sight([VESSEL] * int(t < 3), (depth_mm, 0)), depth=np.minimum(DEPTH, 13.5))
    assert story(states) == ["continue", "stop"]


@pytest.mark.parametrize(
    ("recall", "why"),
    [
        (None, "recall not validated"),
        ({"nerve": Recall(50, 50)}, "recall not validated"),
        ({"vessel": Recall(899, 1000)}, "recall 89% (899 of 1000 found)"),
        ({"vessel": Recall(29, 29)}, "recall not validated (29 of 29 found, too few to tell)"),
        ({"vessel": Recall(99, 99, held_out=False)}, "recall not validated (99 of 99 found in training videos)"),
    ],
)
def test_it_never_continues_on_not_seeing_what_the_weights_may_miss(recall, why):
    states = run(recall=recall)
    assert story(states, since_s=0) == ["stop", "target reached"]
    assert (states[3].reason, states[3].tissue) == (f"the weights may miss protected vessel: {why}", "skin")


def test_a_picture_that_never_showed_the_tip_vouches_for_nothing_once_it_is_lost():
    states = run(look=lambda time_s, _: Sight() if time_s < 1 else None, has_depth=True)
    assert (states[0.8].advice, states[1.4].advice) == ("continue", "stop")


def test_every_protected_class_needs_its_recall_but_no_other_does():
    recall = RELIABLE | {"nerve": Recall(10, 50)}
    assert story(run(recall=recall)) == ["continue", "target reached"]
    assert "nerve" in run(PLAN | {"protected": ["vessel", "Nerve"]}, recall=recall)[3].reason


def test_a_protected_layer_rests_on_depth_unless_the_picture_is_searched_for_it():
    plan = PLAN | {"layers": [*PLAN["layers"], {"tissue": "vessel", "depth_mm": 40}]}
    assert run(plan, recall=None)[3].advice == "continue"
    assert run(plan, recall={"vessel": Recall(30, 50)})[3].advice == "stop"
    assert "continue" not in story(run(look=blind, has_depth=True))
    by_force = {"target_depth_mm": 30, "protected": ["vessel"]}
    assert run(by_force | {"layers": plan["layers"]}, blind, has_depth=True)[3].advice == "continue"
    state = run(by_force | {"layers": PLAN["layers"]}, blind, has_depth=True)[3]
    assert state.reason == "without a picture, nothing watches for protected vessel"


def test_a_protected_layer_stops_by_force_alone():
    plan = {"target_depth_mm": 30, "protected": ["tumour"], "layers": PLAN["layers"]}
    assert first(run(plan, blind, has_depth=True), "stop")[1].depth_mm < 23


def test_it_stops_off_the_path_and_withdraws_past_the_target():
    assert first(run(look=lambda _, depth_mm: Sight([], (depth_mm, depth_mm / 5))), "stop")[1].deviation_mm > 3
    assert story(run(depth=5 * TIME)) == ["continue", "target reached", "withdraw"]


def test_a_tip_that_lags_behind_the_robot_has_left_the_plane():
    _, state = first(run(look=lambda time_s, depth_mm: seen(time_s, min(depth_mm, 10)), has_depth=True), "stop")
    assert "disagree" in state.reason


def test_a_needle_that_suddenly_looks_shorter_is_not_taken_for_shallower():
    states = run(BARE, lambda time_s, depth_mm: seen(time_s, depth_mm - 8 * (time_s > 3)))
    assert states[3.6].image == "tip jumped"
    assert states[3.6].depth_mm == pytest.approx(18, abs=0.3)
    assert story(states) == ["continue", "stop"]


def test_force_on_another_clock_is_not_usable():
    fusion = PunctureFusion(parse_plan(PLAN), 1.0)
    for time_s, force_n in zip(TIME[:50], force_of(), strict=False):
        fusion.add_force(1000 + time_s, force_n, 1.0)
    assert (fusion.update(0.5).force, fusion.update(0.5).advice) == ("lost", "stop")


def test_one_wild_tip_on_the_target_is_not_an_arrival():
    states = run(BARE, lambda time_s, depth_mm: seen(time_s, 30 if math.isclose(time_s, 2) else depth_mm))
    assert (states[2].advice, states[2].image, states[2].tip) == ("continue", "tip jumped", None)


def test_a_target_that_is_neither_seen_nor_felt_is_not_reached():
    assert story(run(force=NO_FORCE)) == ["continue", "stop"]


@pytest.mark.parametrize("force", [None, NO_FORCE])
def test_a_needle_on_its_way_out_is_not_told_to_continue(force):
    state = run(force=force, depth=17.5 - abs(5 * TIME - 17.5))[4.4]
    assert (state.phase, state.advice) == ("withdrawal", "stop")


def test_a_protected_force_pattern_stops():
    assert story(run(pattern="vessel")) == ["stop"]


def test_time_must_not_run_back_and_a_path_needs_a_scale():
    fusion = PunctureFusion()
    fusion.add_force(1, 0)
    with pytest.raises(UsageError, match="order of time"):
        fusion.add_force(0.5, 0)
    with pytest.raises(UsageError, match="--mm-per-pixel"):
        PunctureFusion(parse_plan(PLAN))
