"""Holes in a video file. FFmpeg steps over most of them without an error."""

from pathlib import Path
from uuid import UUID

import av
import numpy as np

LONGEST_MATROSKA_GAP = 1024
"""Bytes between packets."""

_ASF_FILE_PROPERTIES = UUID("8cabdca1-a947-11cf-8ee4-00c00c205365").bytes_le
_LONGEST_ASF_HEADER = 1 << 20
_TS_SYNC = 0x47


class HoleFinder:
    """Follows the packets of all streams of one file.

    A jump in time is no hole by itself, since recorders drop frames and pause. It is one if the container's own
    structure is broken at that place.
    """

    def __init__(self, path: Path | None, container: str, video: int, fps: float) -> None:
        self._path, self._container, self._video, self._period_s = path, container, video, 1 / fps
        self._reached_byte: int | None = None
        self._skipped = False
        self._last_s, self._step_s, self._last_byte = np.inf, 0.0, 0
        self._corrupt = [False, False]  # A parser puts the mark on the packet before the one that was hit.

    def precedes(self, packet: av.Packet) -> bool:
        """Whether this is the first packet of video after a hole."""
        if self._container.startswith("matroska") and packet.pos is not None:
            self._skipped |= packet.pos > (self._reached_byte or packet.pos) + LONGEST_MATROSKA_GAP
            self._reached_byte = max(self._reached_byte or 0, packet.pos) + packet.size
        if packet.stream_index != self._video or not packet.size:
            return False
        hole, self._skipped = self._skipped, False
        if packet.dts is not None and packet.pos is not None:
            time_s = float(packet.dts * packet.time_base)
            if time_s - self._last_s > 1.5 * max(self._step_s, self._period_s):
                hole = hole or any(self._corrupt) or self._is_broken(self._last_byte, packet.pos)
            self._last_s, self._step_s, self._last_byte = time_s, time_s - self._last_s, packet.pos
        self._corrupt = [self._corrupt[1], packet.is_corrupt]
        return hole

    def _is_broken(self, start: int, end: int) -> bool:
        """Whether no chain of the container's units leads from the one at `start` to the one at `end`."""
        if self._path is None or self._container not in ("mpegts", "flv", "asf"):
            return False
        data = np.memmap(self._path, mode="r")
        if self._container == "mpegts":
            units = ((188, 0), (192, 4), (192, 0), (204, 0))
            return not any((data[start + lead : end + lead + 1 : size] == _TS_SYNC).all() for size, lead in units)
        if self._container == "flv":  # A tag states its length before its data, and again after it.
            while start < end:
                length = 11 + int.from_bytes(data[start + 1 : start + 4])
                start += length + 4
                if int.from_bytes(data[start - 4 : start]) != length:
                    return True
            return start != end
        header = bytes(data[:_LONGEST_ASF_HEADER]).partition(_ASF_FILE_PROPERTIES)[2]
        declared, size = (int.from_bytes(field, "little") for field in (header[24:32], header[76:80]))
        # Packets are of one size, and open with the same error correction flags if they have any.
        flags = data[start : end + 1 : size or 1]
        return declared > len(data) or bool((flags[:1] >= 0x80).any() and (flags != flags[0]).any())
