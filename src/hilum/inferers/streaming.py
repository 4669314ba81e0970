"""A clip network applied to a stream: each frame is encoded once, and its features serve three windows."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from monai.inferers import Inferer

from hilum.core.frame import Frame
from hilum.core.timeline import with_neighbours
from hilum.guidance.tracking.scene_cuts import CutDetector, Glance
from hilum.inferers.frame_model import FrameModel
from hilum.runtime.compute import map_frames


class StreamingInferer(Inferer):
    """Gives what the network gives on whole clips, while holding the features of three frames at most.

    Args:
        causal: Whether a frame borrows from the two before it, in place of the one before and the one after.
    """

    def __init__(self, causal: bool = False) -> None:
        self.causal = causal

    def __call__(self, inputs: torch.Tensor, network: Any, *args: Any, **kwargs: Any) -> torch.Tensor:
        """Logits of (batch, 3, time, height, width), from a network with `encode` and `decode`."""
        encoded = ((network.encode(frames), False) for frames in inputs.unbind(2))
        return torch.stack([network.decode(*window) for window in with_neighbours(encoded, self.causal)], 2)


class Segmented(NamedTuple):
    """One frame of a stream.

    Attributes:
        output: Its probabilities as (classes, height, width), or what `then` made of them.
        is_cut: Whether it opens a new scene.
    """

    frame: Frame
    output: Any
    is_cut: bool


class _Encoded(NamedTuple):
    frame: Frame
    features: Any
    glance: Glance
    is_cut: bool = False


class ClipModel:
    """A config's preprocessing, inferer, network and postprocessing, run on each frame with its neighbours.

    Any inferer but a `StreamingInferer` is handed each window as a clip of three frames, at three times the cost.

    Args:
        model: Holds those parts. Its postprocessing turns logits into probabilities.
        cuts: Finds scene cuts, across which no frame borrows; None takes the video for one scene.
    """

    def __init__(self, model: FrameModel, cuts: CutDetector | None = None) -> None:
        self.model = model
        self.cuts = cuts
        self._reuses_features = isinstance(model.inferer, StreamingInferer) and hasattr(model.network, "encode")

    def is_causal(self, live: bool) -> bool:
        """Live video cannot wait for the next frame."""
        return live or getattr(self.model.inferer, "causal", False)

    def stream(
        self, frames: Iterable[Frame], live: bool = False, then: Callable[[Frame, np.ndarray], Any] | None = None
    ) -> Iterator[Segmented]:
        """Segment one video. `then` runs on the worker threads, so it must keep no state."""

        def finish(window: tuple[_Encoded, tuple[_Encoded, _Encoded]]) -> Segmented:
            current, neighbours = window
            probabilities = self._decode(current.features, [neighbour.features for neighbour in neighbours])
            output = then(current.frame, probabilities) if then else probabilities
            return Segmented(current.frame, output, current.is_cut)

        marked = self._mark_cuts(map_frames(self._encode, frames, live))
        return map_frames(finish, with_neighbours(marked, self.is_causal(live)), live)

    def _mark_cuts(self, encoded: Iterator[_Encoded]) -> Iterator[tuple[_Encoded, bool]]:
        is_cut = self.cuts.watch() if self.cuts else lambda glance: False
        for item in encoded:
            marked = item._replace(is_cut=is_cut(item.glance))
            yield marked, marked.is_cut

    def _encode(self, frame: Frame) -> _Encoded:
        network: Any = self.model.network
        with self.model.compute.inference():
            image = self.model.prepare([frame])
            return _Encoded(frame, network.encode(image) if self._reuses_features else image, Glance.at(frame))

    def _decode(self, current: Any, neighbours: list[Any]) -> np.ndarray:
        network: Any = self.model.network
        with self.model.compute.inference():
            if self._reuses_features:
                logits = network.decode(current, neighbours)[0]
            else:
                logits = self.model.inferer(torch.stack([neighbours[0], current, neighbours[1]], 2), network)[0, :, 1]
        output = {"pred": logits.float()}
        return (self.model.postprocessing or dict)(output)["pred"].cpu().numpy()
