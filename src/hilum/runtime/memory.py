"""Sparing the C allocator and Python's collector needless work."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3
_MEGABYTE = 1 << 20


@contextmanager
def collector_paused() -> Iterator[None]:
    """For importing MONAI, which makes many objects and no garbage: looking for some takes a quarter of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def reuse_freed_memory() -> None:
    """Makes glibc keep freed frame-sized blocks, for the rest of the process; elsewhere it does nothing.

    By default it hands them back to the system at once, and faulting them in again is a fifth of a video frame's cost.
    It cannot be undone, so it is only for the `hilum` command and Hilum's own workers.
    """
    if platform.libc_ver()[0] == "glibc":
        set_option = ctypes.CDLL(None).mallopt
        for option, megabytes in ((_MMAP_THRESHOLD, 32), (_TRIM_THRESHOLD, 128), (_TOP_PAD, 16)):
            set_option(option, megabytes * _MEGABYTE)
