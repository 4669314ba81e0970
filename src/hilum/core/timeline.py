"""When things were in view, kept in bounded memory."""

from collections.abc import Iterable

MOST_SPANS = 256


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


def _close_shortest_gap(spans: list[list[float]]) -> None:
    after = min(range(1, len(spans)), key=lambda place: spans[place][0] - spans[place - 1][1])
    spans[after - 1][1] = spans.pop(after)[1]
