import pytest

from hilum.core.timeline import with_neighbours


def windows(text, causal):
    """Capitals open a scene."""
    marked = ((letter, letter.isupper()) for letter in text)
    return [one + item + other for item, (one, other) in with_neighbours(marked, causal)]


def test_neighbours_stop_at_the_ends_of_a_scene():
    assert windows("abcdEFg", causal=False) == ["aab", "abc", "bcd", "cdd", "EEE", "FFg", "Fgg"]


def test_causal_neighbours_are_the_two_frames_before():
    assert windows("abcdEf", causal=True) == ["aaa", "aba", "acb", "bdc", "EEE", "EfE"]


@pytest.mark.parametrize(("causal", "read"), [(True, 1), (False, 2)])
def test_reads_no_further_ahead_than_it_must(causal, read):
    source = iter([(number, False) for number in range(9)])
    next(with_neighbours(source, causal))
    assert next(source)[0] == read


def test_an_empty_stream_gives_nothing():
    assert windows("", causal=False) == []
