from hilum.core.frame import Detection
from hilum.guidance.tracking.targets import MOST_TARGETS, TargetLog


def target(number, score=0.8):
    return Detection("polyp", score, (0, 0, 9, 9), {"id": number})


def test_spans_and_scores_of_a_target_that_returns():
    log = TargetLog()
    for second, objects in enumerate([[target(1, 0.6)], [target(1, 0.9)], [], [target(1, 0.6)], []]):
        log.add(f"f{second}", second, objects)
    assert log.rows() == [
        {"id": 1, "label": "polyp", "frames": 3, "spans_s": [[0, 2], [3, 4]], "mean_score": 0.7, "best_frame": "f1"}
    ]


def test_flickers_do_not_crowd_out_lasting_targets():
    log = TargetLog()
    numbers = [1] * 5 + list(range(2, 500)) + [500] * 5 + list(range(501, 900))
    for second, number in enumerate(numbers):
        log.add("", second, [target(number)])
    assert len(log.rows()) == len(log.timeline.spans) == MOST_TARGETS
    assert [row["id"] for row in log.rows() if row["frames"] == 5] == [1, 500]
