"""Telling the C allocator that large blocks will be wanted again."""

import ctypes
import platform

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3
_MEGABYTE = 1 << 20


def reuse_freed_memory() -> None:
    """Makes glibc keep freed frame-sized blocks, for the rest of the process; elsewhere it does nothing.

    By default it hands them back to the system at once, and faulting them in again is a fifth of a video frame's cost.
    """
    if platform.libc_ver()[0] == "glibc":
        set_option = ctypes.CDLL(None).mallopt
        for option, megabytes in ((_MMAP_THRESHOLD, 32), (_TRIM_THRESHOLD, 128), (_TOP_PAD, 16)):
            set_option(option, megabytes * _MEGABYTE)
