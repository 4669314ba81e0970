"""Keeps a library's logger quiet while Hilum uses that library, and no longer."""

import logging
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

_lock = threading.Lock()
_users: Counter[str] = Counter()
_levels: dict[str, int] = {}


@contextmanager
def quiet_logger(name: str) -> Iterator[None]:
    """Threads may overlap in it: the last to leave gives the logger its level back."""
    logger = logging.getLogger(name)
    with _lock:
        _users[name] += 1
        _levels.setdefault(name, logger.level)
        logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        with _lock:
            _users[name] -= 1
            if not _users[name]:
                logger.setLevel(_levels.pop(name))
