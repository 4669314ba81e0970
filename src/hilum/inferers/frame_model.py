"""A network applied to a stream of frames."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import torch
from monai.inferers import Inferer, SimpleInferer

from hilum.core.frame import Frame
from hilum.runtime.compute import Compute, map_frames
from hilum.runtime.folding import cast_kernels, fold_batch_norms
from hilum.runtime.memory import reuse_freed_memory

DictTransform = Callable[[dict[str, Any]], Mapping[str, Any]]


class FrameModel:
    """A config's preprocessing, inferer, network and postprocessing, run on frames one by one or in batches.

    Args:
        network: With its weights. A copy is kept, made cheaper for inference.
        preprocessing: Turns `image` from an RGB picture into a tensor.
        postprocessing: Changes `pred`, the network's output for one frame.
        gpu_batch: Frames in a batch on a GPU. The CPU and live video take one at a time.
        all_autocast: Promises that no layer switches autocast off, which lets all kernels be converted just once.
    """

    def __init__(
        self,
        network: torch.nn.Module,
        preprocessing: DictTransform,
        compute: Compute,
        inferer: Inferer | None = None,
        postprocessing: DictTransform | None = None,
        gpu_batch: int = 8,
        all_autocast: bool = False,
    ) -> None:
        reuse_freed_memory()
        self.network = fold_batch_norms(network, compute)
        if all_autocast:
            cast_kernels(self.network, compute)
        self.preprocessing = preprocessing
        self.compute = compute
        self.inferer = inferer or SimpleInferer()
        self.postprocessing = postprocessing
        self.gpu_batch = gpu_batch

    def stream(
        self, frames: Iterable[Frame], live: bool = False, then: Callable[[Frame, Any], Any] | None = None
    ) -> Iterator[tuple[Frame, Any]]:
        """Each frame with its output, or with what the stateless `then` makes of the two.

        An output is the network's without the batch axis, on the CPU, with floats as float32. A list is taken to
        hold an item for each frame; tuples and dicts keep their form.
        """

        def work(batch: list[Frame]) -> list[tuple[Frame, Any]]:
            pairs = zip(batch, self._predict(batch), strict=True)
            return [(frame, then(frame, output) if then else output) for frame, output in pairs]

        size = 1 if live or self.compute.device.type == "cpu" else self.gpu_batch
        remaining = iter(frames)
        for pairs in map_frames(work, iter(lambda: list(islice(remaining, size)), []), live):
            yield from pairs

    def prepare(self, frames: list[Frame]) -> torch.Tensor:
        """The network's input for some frames: a channels-last batch on the device."""
        pictures = [self.preprocessing({"image": frame.image})["image"].permute(1, 2, 0) for frame in frames]
        batch = pictures[0][None] if len(pictures) == 1 else torch.stack(pictures)
        return self.compute.move(batch).permute(0, 3, 1, 2)

    def _predict(self, frames: list[Frame]) -> list[Any]:
        with self.compute.inference():
            batch = self.inferer(self.prepare(frames), self.network)
        with torch.inference_mode():
            outputs = [_one(batch, place) for place in range(len(frames))]
            if self.postprocessing is None:
                return outputs
            return [self.postprocessing({"pred": output})["pred"] for output in outputs]


def _one(value: Any, place: int | None) -> Any:
    """One frame's part of a batch, or with no `place` all of it, brought to the CPU."""
    if isinstance(value, torch.Tensor):
        part = (value if place is None else value[place]).cpu()
        return part.float() if part.is_floating_point() else part
    if isinstance(value, list):
        return [_one(item, None) for item in value] if place is None else _one(value[place], None)
    if isinstance(value, Mapping):
        return {key: _one(item, place) for key, item in value.items()}
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(_one(item, place) for item in value)
    return value
