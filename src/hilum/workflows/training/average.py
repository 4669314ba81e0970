"""The moving average of a network's weights, which is what training stores."""

from copy import deepcopy

import torch
from torch import nn
from torch.optim.swa_utils import get_ema_multi_avg_fn


class MovingAverage:
    """Follows the tensors of `source` that training can change.

    Attributes:
        network: A copy of `source` that holds the average, unless the two are swapped.
    """

    def __init__(self, source: nn.Module, decay: float) -> None:
        self.network, self.decay, self.is_swapped = deepcopy(source).requires_grad_(False).eval(), decay, False
        own, averaged = source.state_dict(), self.network.state_dict()
        frozen = {name for name, parameter in source.named_parameters() if not parameter.requires_grad}
        names = [name for name, tensor in own.items() if tensor.is_floating_point() and name not in frozen]
        self._pairs = [[state[name] for name in names] for state in (averaged, own)]

    @torch.no_grad()
    def update(self, step: int) -> None:
        # Early on, the average must not be weighed down by the starting weights.
        get_ema_multi_avg_fn(min(self.decay, (step - 1) / (step + 9)))(*self._pairs, step)

    @torch.no_grad()
    def swap(self) -> None:
        """Gives the source the average, or its own weights back."""
        for averaged, own in zip(*self._pairs, strict=True):
            kept = own.clone()
            own.copy_(averaged)
            averaged.copy_(kept)
        self.is_swapped = not self.is_swapped
