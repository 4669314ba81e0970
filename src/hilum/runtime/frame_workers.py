"""Sharing the CPU's cores among frames."""

from collections.abc import Callable, Iterable, Iterator

import torch

from hilum.core.streams import Item, Result, ordered_map

MOST_WORKERS = 4
"""More threads than this mostly wait for the interpreter."""


def map_frames(work: Callable[[Item], Result], items: Iterable[Item], live: bool = False) -> Iterator[Result]:
    """`map` for stateless work on frames, within torch's number of threads.

    A small network keeps two cores busier with a frame each than with half a frame each. Live video is the
    exception: there each frame gets every core, and none is read ahead, so that it comes out soonest.
    """
    threads = torch.get_num_threads()
    workers = 1 if live else min(threads, MOST_WORKERS)
    if workers == 1:
        yield from map(work, items)
        return

    def take_share() -> None:
        torch.get_num_threads()  # A thread's first call into torch resets its count, so that must come before.
        torch.set_num_threads(threads // workers)

    try:
        yield from ordered_map(work, items, workers, take_share)
    finally:
        torch.set_num_threads(threads)
