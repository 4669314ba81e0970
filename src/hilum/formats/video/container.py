"""Video files and network streams, through FFmpeg."""

from __future__ import annotations

import errno
from collections.abc import Generator, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, cast

import av
import cv2
import numpy as np
from av.filter.graph import Graph
from av.video.reformatter import Colorspace, VideoReformatter

from hilum.core.errors import InputError
from hilum.formats.video.footage import SAMPLES, Footage, Shot
from hilum.formats.video.holes import HoleFinder

STREAM_TIMEOUT_S = 10.0
STREAM_OPTIONS = {"protocol_whitelist": "http,https,rtmp,rtmps,rtp,srt,tcp,tls,udp,crypto", "analyzeduration": "500000"}

# A playlist that poses as a video file could otherwise have other files or the network read.
FILE_OPTIONS = {
    "fflags": "+sortdts",  # Reads an AVI by its index, so that frames after a hole keep their times.
    "resync_size": str(1 << 30),  # Reads on after a long hole in a transport stream.
    "protocol_whitelist": "file",
    "format_whitelist": "mov,avi,matroska,mpeg,mpegts,mpegvideo,asf,flv,mxf,h264,hevc",
}
# Before release 19, PyAV raises on tags that are not UTF-8 unless told otherwise. Since then, it refuses the option.
_LENIENT_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}

UNTAGGED = 2
"""FFmpeg's colour space of video that states none."""


class Turn(NamedTuple):
    """What a player does to a stored frame, in this order."""

    transposed: bool = False
    mirrored: bool = False
    flipped: bool = False

    @classmethod
    def of(cls, frame: av.VideoFrame) -> Turn:
        matrix = frame.side_data.get("DISPLAYMATRIX")
        if matrix is None:
            return cls()
        (a, b), (c, d) = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)[:2, :2].tolist()
        return cls(True, c < 0, b < 0) if abs(b) > abs(a) else cls(False, a < 0, d < 0)

    def apply(self, image: np.ndarray) -> np.ndarray:
        image = cv2.transpose(image) if self.transposed else image
        image = cv2.flip(image, 1) if self.mirrored else image
        return cv2.flip(image, 0) if self.flipped else image


def deinterlaced(frames: Iterator[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    """One progressive frame for each frame. The filter is built when the first interlaced one comes."""
    graph, layout = None, None
    for frame in frames:
        if graph and layout != (frame.width, frame.height, frame.format.name):
            yield from _filter(graph, None)
            graph = None
        if graph is None and frame.interlaced_frame:
            graph, layout = Graph(), (frame.width, frame.height, frame.format.name)
            source = graph.add_buffer(
                width=frame.width, height=frame.height, format=frame.format, time_base=frame.time_base
            )
            deinterlacer = graph.add("bwdif", "mode=send_frame:deint=interlaced")
            graph.link_nodes(source, deinterlacer, graph.add("buffersink")).configure()
        yield from _filter(graph, frame) if graph else [frame]
    if graph:
        yield from _filter(graph, None)


class ContainerFootage(Footage):
    """A video file, a URL, or the bytes of a video that another file wraps."""

    def __init__(self, location: Path | str | BinaryIO, source: str, fps: float, threads: int = 1) -> None:
        super().__init__(source, fps)
        self._location = location
        self._container = self._open()
        stream = self._container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or stream.codec_context is None or not stream.time_base:
            self.close()
            raise InputError(source, "holds no video that can be decoded")
        self._stream, self._tick_s = stream, float(stream.time_base)
        self.live = isinstance(location, str) and not self._container.duration
        stream.codec_context.thread_type, stream.codec_context.thread_count = "SLICE" if self.live else "AUTO", threads
        if rate := self._stream.average_rate or self._stream.guessed_rate:
            self.fps, self.timed = float(rate), True
        self._duration_s = self._declared_duration()
        self.frame_count = self._stream.frames or round(self._duration_s * self.fps) or None
        self._stored_aspect = float(self._stream.sample_aspect_ratio or 1)
        self._turn: Turn | None = None
        self._converter = VideoReformatter()
        self._number, self._time_s = -1, -1 / self.fps
        self._origin_s: float | None = None

    def shots(self) -> Generator[Shot]:
        for frame in deinterlaced(self._decode()):
            yield Shot(self._upright(frame), *cast(tuple[int, float], frame.opaque))

    def samples(self) -> list[np.ndarray]:
        if not isinstance(self._location, Path) or not self._duration_s:
            return []
        images = []
        with self._open() as container, suppress(av.FFmpegError):
            stream = cast(av.VideoStream, container.streams[self._stream.index])
            stream.codec_context.thread_count, last_key = 1, None
            for share in np.arange(1, SAMPLES + 1) / SAMPLES:
                container.seek((container.start_time or 0) + int(share * self._duration_s * av.time_base))
                packet = next(container.demux(stream), None)
                if packet and packet.is_keyframe and packet.pos != last_key:
                    last_key = packet.pos
                    images += [self._upright(frame) for frame in stream.decode(packet) or stream.decode()]
        return images

    def close(self) -> None:
        self._container.close()

    def _open(self) -> av.container.InputContainer:
        try:
            if isinstance(self._location, str):
                return av.open(self._location, options=STREAM_OPTIONS, timeout=STREAM_TIMEOUT_S)
            file = f"file:{self._location}" if isinstance(self._location, Path) else self._location
            return av.open(file, "r", options=FILE_OPTIONS, **_LENIENT_TAGS)
        except av.FFmpegError as error:
            if isinstance(self._location, str) or isinstance(error, OSError):
                raise InputError(self.source, f"cannot be opened: {error.strerror}") from None
            raise InputError(self.source, "is not a video, or was cut off before its index was written") from None

    def _declared_duration(self) -> float:
        if self._container.format.name == "avi":  # FFmpeg shortens the duration of a cut-off AVI to fit.
            return self._stream.frames * self._tick_s
        return (self._container.duration or 0) / av.time_base

    def _decode(self) -> Iterator[av.VideoFrame]:
        """The sound frames, each with its number and time as `opaque`. Damage affects all up to the next key frame."""
        damaged = False
        for packet, follows_hole in self._packets():
            if follows_hole:
                damaged = True
                self._stream.codec_context.flush_buffers()  # The frames that it holds may reach into the hole.
                self._broke("part of the file is unreadable")
            try:
                frames = self._stream.decode(packet)
            except av.FFmpegError as error:
                frames, damaged = [], True
                self._broke(str(error.strerror).lower())
            for frame in frames:
                if frame.is_corrupt:
                    damaged = True
                    self._broke("the picture is corrupt")
                elif frame.key_frame or not damaged:
                    self._place(frame, after_gap=damaged)
                    damaged = False
                    yield frame

    def _packets(self) -> Iterator[tuple[av.Packet | None, bool]]:
        """The video's packets, each with whether a hole precedes it, and then None to drain the decoder.

        Notes a file that ends before it said it would.
        """
        reached_s, cause = 0.0, None
        path = self._location if isinstance(self._location, Path) else None
        holes = HoleFinder(path, self._container.format.name, self._stream.index, self.fps)
        try:
            for packet in self._container.demux():
                if (stamp := packet.pts if packet.pts is not None else packet.dts) is not None:
                    reached_s = max(reached_s, float((stamp + (packet.duration or 0)) * packet.time_base))
                hole = holes.precedes(packet)
                if packet.stream_index == self._stream.index and packet.size:
                    yield packet, hole
        except av.FFmpegError as error:
            hung_up = self.live and error.errno == errno.EIO  # An HTTP stream has no other way to end.
            cause = None if hung_up else f"reading failed: {str(error.strerror).lower()}"
        yield None, False
        if cause or reached_s < self._duration_s - max(2 / self.fps, 0.1):
            self._broke(cause or f"the file ends here, but declares {self._duration_s:.2f} s")

    def _broke(self, cause: str) -> None:
        joining = self.live and self._number < 0  # A stream is usually joined between key frames.
        if not joining:
            self.note_damage(self._number + 1, self._time_s + 1 / self.fps, cause)

    def _place(self, frame: av.VideoFrame, after_gap: bool) -> None:
        """Give the frame its number and time. Where its stamp is missing or runs backwards, time goes on steadily."""
        stamp = frame.dts if self._container.format.name == "avi" else frame.pts  # AVI stores only decoding times.
        time_s = self._time_s + 1 / self.fps
        if stamp is not None:
            stamp_s = stamp * self._tick_s
            if self._origin_s is None and after_gap and not self.live:
                self._origin_s = (self._stream.start_time or 0) * self._tick_s
            elif self._origin_s is None or stamp_s - self._origin_s <= self._time_s:
                self._origin_s = stamp_s - time_s
            time_s = stamp_s - self._origin_s
        self._number += max(round((time_s - self._time_s) * self.fps), 1) if after_gap else 1
        self._time_s = time_s
        frame.opaque = (self._number, time_s)

    def _upright(self, frame: av.VideoFrame) -> np.ndarray:
        self.check_size(frame.width, frame.height)
        if self._turn is None:
            self._turn = Turn.of(frame)
            self.pixel_aspect = 1 / self._stored_aspect if self._turn.transposed else self._stored_aspect
        # As players do. FFmpeg by itself takes all untagged video for standard definition.
        untagged_hd = frame.colorspace == UNTAGGED and (frame.width >= 1280 or frame.height > 576)
        matrix = Colorspace.ITU709 if untagged_hd else None
        rgb = self._converter.reformat(frame, format="rgb24", src_colorspace=matrix, threads=1)
        return self._turn.apply(rgb.to_ndarray())


def _filter(graph: Graph, frame: av.VideoFrame | None) -> Iterator[av.VideoFrame]:
    graph.push(frame)
    with suppress(av.BlockingIOError, av.EOFError):
        while True:
            yield cast(av.VideoFrame, graph.pull())
