"""Frames in time: when things were in view, and which frames lend context to which."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import TypeVar

MOST_SPANS = 256

Item = TypeVar("Item")


class Timeline:
    """Spans of time for each name.

    Past `MOST_SPANS` spans of one name, its shortest gaps are closed; the counts of frames stay exact.

    Attributes:
        spans: For each name, start and end in seconds: from the first frame with it to the next frame without.
        frames: For each name, the frames that had it.
        end_s: Time of the last frame.
        present: The names in the last frame.
    """

    def __init__(self) -> None:
        self.spans: dict[str, list[list[float]]] = {}
        self.frames: dict[str, int] = {}
        self.end_s = 0.0
        self.present: list[str] = []

    def add(self, time_s: float, names: Iterable[str]) -> None:
        """Note what the next frame holds."""
        present = list(dict.fromkeys(names))
        for name in self.present:
            self.spans[name][-1][1] = time_s
        for name in present:
            self.frames[name] = self.frames.get(name, 0) + 1
            if name not in self.present:
                spans = self.spans.setdefault(name, [])
                spans.append([time_s, time_s])
                if len(spans) > MOST_SPANS:
                    _close_shortest_gap(spans)
        self.present, self.end_s = present, time_s


def neighbour_places(place: int, first: int, last: int, causal: bool = False) -> tuple[int, int]:
    """The two neighbours of a frame in a scene that runs from `first` to `last`.

    They are the frames before and after it or, if `causal`, the two before. The scene's ends stand in for frames
    beyond them.
    """
    if causal:
        return max(place - 2, first), max(place - 1, first)
    return max(place - 1, first), min(place + 1, last)


def with_neighbours(
    marked: Iterable[tuple[Item, bool]], causal: bool = False
) -> Iterator[tuple[Item, tuple[Item, Item]]]:
    """Pair each item of a stream with its `neighbour_places`, reading one item ahead unless `causal`.

    Args:
        marked: Each item, and whether it opens a new scene. Neighbours never come from another scene.
        causal: Whether to look only backwards.
    """
    recent: deque[Item] = deque(maxlen=3)

    def window(back: int) -> tuple[Item, tuple[Item, Item]]:
        last = len(recent) - 1
        one, other = neighbour_places(last - back, 0, last, causal)
        return recent[last - back], (recent[one], recent[other])

    for item, opens_scene in marked:
        if opens_scene:
            if recent and not causal:
                yield window(0)
            recent.clear()
        recent.append(item)
        if causal:
            yield window(0)
        elif len(recent) > 1:
            yield window(1)
    if recent and not causal:
        yield window(0)


def _close_shortest_gap(spans: list[list[float]]) -> None:
    after = min(range(1, len(spans)), key=lambda place: spans[place][0] - spans[place - 1][1])
    spans[after - 1][1] = spans.pop(after)[1]
