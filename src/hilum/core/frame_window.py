"""Which frames lend context to which."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")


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
