"""Stages of a pipeline that run at the same time, in bounded memory."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from threading import Condition, Thread
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


@contextmanager
def in_background(items: Iterable[Item], depth: int, drop: bool = False) -> Iterator[Iterator[Item]]:
    """Runs `items` on a thread of its own, up to `depth` items ahead of the reader. Its errors reach the reader.

    With `drop`, the thread never waits: the oldest unread item makes way. It has ended when the block does.
    """
    channel: _Channel[Item] = _Channel(depth, drop)
    thread = Thread(target=channel.fill, args=(iter(items),), daemon=True)
    thread.start()
    try:
        yield channel.drain()
    finally:
        channel.end()
        thread.join()


def ordered_map(
    work: Callable[[Item], Result], items: Iterable[Item], workers: int, start: Callable[[], None] | None = None
) -> Generator[Result]:
    """`map` on several threads, each of which first calls `start`. It reads only a few items ahead."""
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(workers, initializer=start) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


class _Channel(Generic[Item]):
    def __init__(self, depth: int, drop: bool) -> None:
        self._items: deque[Item] = deque(maxlen=depth)
        self._drop = drop
        self._changed = Condition()
        self._ended = False
        self._error: BaseException | None = None

    def fill(self, items: Iterator[Item]) -> None:
        try:
            for item in items:
                with self._changed:
                    self._changed.wait_for(lambda: self._ended or self._drop or len(self._items) != self._items.maxlen)
                    if self._ended:
                        break
                    self._items.append(item)
                    self._changed.notify_all()
            if isinstance(items, Generator):
                items.close()
        except BaseException as error:
            self._error = error
        finally:
            self.end()

    def drain(self) -> Iterator[Item]:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._ended or self._items)
                if not self._items:
                    break
                item = self._items.popleft()
                self._changed.notify_all()
            yield item
        if self._error:
            raise self._error

    def end(self) -> None:
        with self._changed:
            self._ended = True
            self._changed.notify_all()
