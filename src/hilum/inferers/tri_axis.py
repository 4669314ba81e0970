"""Runs the three views of the lung network in bounded memory, and lets them vote."""

from collections.abc import Sequence
from typing import Any

import torch
from monai.data import MetaTensor
from monai.inferers import Inferer
from monai.utils import ensure_tuple
from torch.utils.data import default_collate

from hilum.core.errors import UsageError
from hilum.core.overlap import dice
from hilum.core.scan import AXES
from hilum.transforms.lungs import canonical_turn


class TriAxisInferer(Inferer):
    """Averages, with equal weights, the probabilities that a `TriAxisNetwork` gives along each axis.

    A MetaTensor may lie in any orientation; a plain tensor must be canonical. The result's `meta["agreement"]` holds
    the Dice coefficient between each axis's own mask and the vote.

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
        if not isinstance(inputs, MetaTensor):
            votes, agreements = zip(*(self._vote(image, network) for image in inputs), strict=True)
            result = MetaTensor(torch.stack(votes))
        else:
            affines = inputs.affine.reshape(-1, 4, 4).expand(len(inputs), 4, 4)
            space = ensure_tuple(inputs.meta.get("space", "RAS"))[0]
            pairs = zip(inputs.as_tensor(), (canonical_turn(affine, space) for affine in affines), strict=True)
            votes, agreements = zip(*(self._vote(image, network, *turn) for image, turn in pairs), strict=True)
            result = MetaTensor(torch.stack(votes)).copy_meta_from(inputs)
        result.meta["agreement"] = default_collate(list(agreements))  # So that MONAI can take the batch apart.
        return result

    def _vote(
        self, image: torch.Tensor, network: Any, order: Sequence[int] = (0, 1, 2), reverse: Sequence[int] = ()
    ) -> tuple[torch.Tensor, dict[str, float]]:
        hounsfield = image[0].permute(*order).flip(tuple(reverse)).float().contiguous()[None, None]
        views = {
            axis: network.along(AXES.index(axis), hounsfield, self.pixels_per_pass)[0, 0].contiguous()
            for axis in self.axes
        }
        vote = sum(views.values(), torch.zeros_like(hounsfield[0, 0])) / len(views)
        agreement = {axis: dice(view >= 0.5, vote >= 0.5) for axis, view in views.items()}
        return vote.flip(tuple(reverse)).movedim((0, 1, 2), tuple(order))[None], agreement
