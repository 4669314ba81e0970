import itertools
import threading

import pytest

from hilum.core.streams import in_background, ordered_map


def test_every_item_arrives_in_order_and_few_are_read_ahead():
    made = []
    with in_background((made.append(number) or number for number in range(200)), depth=3) as items:
        for expected, number in enumerate(items):
            assert number == expected
            assert len(made) <= number + 5
    assert len(made) == 200


def test_a_slow_reader_of_live_items_gets_the_newest():
    finished = threading.Event()

    def produce():
        yield from range(50)
        finished.set()

    with in_background(produce(), depth=1, drop=True) as items:
        assert finished.wait(10)
        assert list(items) == [49]


def test_an_error_follows_the_items_before_it():
    with in_background((1 / number for number in (1, 0)), depth=3) as items:
        assert next(items) == 1
        with pytest.raises(ZeroDivisionError):
            next(items)


def test_leaving_early_ends_an_endless_producer():
    before = threading.active_count()
    with in_background(itertools.count(), 2) as first, in_background((-number for number in first), 2) as second:
        assert next(second) == 0
    assert threading.active_count() == before


def test_a_parallel_map_keeps_order_on_endless_input():
    both = threading.Barrier(2, timeout=10)

    def work(number):
        if number < 2:
            both.wait()
        return number * 2

    assert list(itertools.islice(ordered_map(work, itertools.count(), workers=2), 20)) == list(range(0, 40, 2))
