from hilum.core.frame import Detection
from hilum.guidance.tracking.targets import Tracker


def at(x, y=100, side=40, label="polyp"):
    return Detection(label, 0.9, (x, y, x + side, y + side))


def follow(frames, fps=25, tracker=None):
    tracker = tracker or Tracker()
    return [
        [found.extra["id"] for found in tracker.follow(objects, place / fps, (300, 400))]
        for place, objects in enumerate(frames)
    ]


def test_moving_targets_keep_their_ids_in_any_order():
    frames = [[at(10), at(200)], [at(230), at(40)], [at(70), at(260)]]
    assert follow(frames) == [[1, 2], [2, 1], [1, 2]]


def test_an_id_survives_a_short_absence_but_not_a_long_one():
    assert follow([[at(10)], *[[]] * 20, [at(20)]])[-1] == [1]
    assert follow([[at(10)], *[[]] * 30, [at(20)]])[-1] == [2]


def test_sampled_frames_seconds_apart_are_still_followed():
    assert follow([[at(10)], [], [at(30)]], fps=0.1) == [[1], [], [1]]


def test_a_far_target_or_another_label_is_new():
    assert follow([[at(10)], [at(350)], [at(10, label="other")]]) == [[1], [2], [3]]


def test_size_tells_close_targets_apart():
    frames = [[at(100, side=20), at(110, side=90)], [at(70, side=90), at(150, side=20)]]
    assert follow(frames) == [[1, 2], [2, 1]]


def test_ids_are_not_reused_after_a_cut():
    tracker = Tracker()
    follow([[at(10)]], tracker=tracker)
    tracker.forget()
    assert follow([[at(10)]], tracker=tracker) == [[2]]
