"""Runs the three views of the lung network in bounded memory, and lets them vote."""

from collections.abc import Sequence
from typing import Any

import torch
from monai.data import MetaTensor
from monai.inferers import Inferer

from hilum.core.errors import UsageError
from hilum.core.scan import AXES


class TriAxisInferer(Inferer):
    """Averages, with equal weights, the probabilities that a `TriAxisNetwork` gives along each axis.

    The result's `meta["agreement"]` holds the Dice coefficient between each axis's own mask and the vote.

    Args:
        axes: Those that vote: any of transverse, coronal and sagittal.
        pixels_per_pass: Of the slabs that go through a network together. The default suits a CPU's cache.
    """

    def __init__(self, axes: Sequence[str] = AXES, pixels_per_pass: int = 200_000) -> None:
        axes = [axes] if isinstance(axes, str) else axes
        if not axes or not set(axes) <= set(AXES):
            raise UsageError(f"axes is {list(axes)}; expected some of {', '.join(AXES)}")
        self.axes = [axis for axis in AXES if axis in axes]
        self.pixels_per_pass = pixels_per_pass

    def __call__(self, inputs: torch.Tensor, network: Any, *args: Any, **kwargs: Any) -> MetaTensor:
        hounsfield = inputs.as_tensor() if isinstance(inputs, MetaTensor) else inputs
        views = {
            axis: network.along(AXES.index(axis), hounsfield.float(), self.pixels_per_pass).contiguous()
            for axis in self.axes
        }
        vote = sum(views.values(), torch.zeros_like(hounsfield, dtype=torch.float32)) / len(views)
        lung = vote >= 0.5
        result = MetaTensor(vote)
        if isinstance(inputs, MetaTensor):
            result.copy_meta_from(inputs)
        result.meta["agreement"] = {axis: _dice(view >= 0.5, lung) for axis, view in views.items()}
        return result


def _dice(first: torch.Tensor, second: torch.Tensor) -> float:
    total = int(first.count_nonzero() + second.count_nonzero())
    return 2 * int((first & second).count_nonzero()) / total if total else 1.0
