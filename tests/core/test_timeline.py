from hilum.core.timeline import MOST_SPANS, Timeline


def test_spans_run_to_the_first_frame_without():
    timeline = Timeline()
    for time_s, names in enumerate([["a", "a"], ["a", "b"], [], ["a"]]):
        timeline.add(time_s, names)
    assert timeline.spans == {"a": [[0, 2], [3, 3]], "b": [[1, 2]]}
    assert timeline.frames == {"a": 3, "b": 1}


def test_flicker_takes_bounded_room_and_long_gaps_survive():
    timeline = Timeline()
    for frame in range(3000):
        timeline.add(frame, ["a"] if frame % 2 and not 100 < frame < 500 else [])
    assert len(timeline.spans["a"]) == MOST_SPANS
    assert timeline.frames["a"] == 1300
    assert not any(start < 300 < end for start, end in timeline.spans["a"])
