"""Showing a decoded frame as a player would: progressive and upright."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple, cast

import av
import cv2
import numpy as np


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
            graph, layout = av.filter.Graph(), (frame.width, frame.height, frame.format.name)
            source = graph.add_buffer(
                width=frame.width, height=frame.height, format=frame.format, time_base=frame.time_base
            )
            deinterlacer = graph.add("bwdif", "mode=send_frame:deint=interlaced")
            graph.link_nodes(source, deinterlacer, graph.add("buffersink")).configure()
        yield from _filter(graph, frame) if graph else [frame]
    if graph:
        yield from _filter(graph, None)


def _filter(graph: av.filter.Graph, frame: av.VideoFrame | None) -> Iterator[av.VideoFrame]:
    graph.push(frame)
    with suppress(av.BlockingIOError, av.EOFError):
        while True:
            yield cast(av.VideoFrame, graph.pull())
