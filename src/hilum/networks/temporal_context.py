"""The temporal context module, which lets a frame borrow from its neighbours."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hilum.networks.layers import enlarge_to

KEY_CHANNELS = 32
HEAD_START = 2.0
"""Untrained, the current frame has this lead in the softmax: about four fifths of the weight."""


class TemporalContext(nn.Module):
    """Blends a window of feature maps into its first one, the current frame's.

    As in Video-TransUNet, a softmax over time weighs every pixel of every frame, and the current frame has layers of
    its own while its neighbours share theirs, so their order does not matter. Beyond that design, a neighbour's score
    also sees how it differs from the current frame, and the weights blend the features themselves. A frame blinded by
    smoke or glare is thus replaced by its neighbours, not merely corrected by them.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.head_start = HEAD_START
        self.key = nn.Sequential(nn.Conv2d(channels, KEY_CHANNELS, 1), nn.GELU())
        self.current_score = _Score(KEY_CHANNELS)
        self.neighbour_score = _Score(2 * KEY_CHANNELS)
        self.value = _OwnOrShared(channels)
        self.mix = _OwnOrShared(channels)
        self.norm = nn.GroupNorm(1, channels)
        self.correction = nn.Conv2d(channels, channels, 1, bias=False)
        nn.init.zeros_(self.correction.weight)

    def forward(self, window: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Blend maps of (batch, channels, height, width).

        Returns:
            The current frame's new features, and each frame's weight as (batch, time, height, width).
        """
        keys = [self.key(features) for features in window]
        scores = [self.neighbour_score(torch.cat([key, (key - keys[0]).abs()], 1)) for key in keys[1:]]
        scores.insert(0, self.current_score(keys[0]) + self.head_start)
        weights = torch.cat(scores, 1).softmax(1)

        emphasis, values = (weights * weights.mean((2, 3), keepdim=True)).split(1, 1), self.value(window)
        informed = [
            features + (emphasis[place] * values[place]).mean((2, 3), keepdim=True)
            for place, features in enumerate(window)
        ]
        levelled = F.instance_norm(torch.stack(informed, 2)).unbind(2)
        context = blend(self.mix(list(levelled)), weights)
        return blend(window, weights) + self.correction(F.relu(self.norm(context))), weights


def blend(window: list[Tensor], weights: Tensor) -> Tensor:
    """The weighted sum of a window of feature maps; `weights` (batch, time, height, width) may be coarser."""
    shares = enlarge_to(weights, window[0]).split(1, 1)
    blended = window[0] * shares[0]
    for place in range(1, len(window)):
        blended = blended + window[place] * shares[place]
    return blended


class _Score(nn.Module):
    """One score per pixel, from its surroundings and from the frame as a whole."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.near = nn.Conv2d(channels, KEY_CHANNELS, 3, padding=1)
        self.whole = nn.Conv2d(channels, KEY_CHANNELS, 1)
        self.score = nn.Conv2d(KEY_CHANNELS, 1, 1)

    def forward(self, keys: Tensor) -> Tensor:
        return self.score(F.relu(self.near(keys) + self.whole(keys.mean((2, 3), keepdim=True))))


class _OwnOrShared(nn.Module):
    """A 1 x 1 convolution with one kernel for the current frame and another for all its neighbours."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.own = nn.Conv2d(channels, channels, 1)
        self.shared = nn.Conv2d(channels, channels, 1)

    def forward(self, window: list[Tensor]) -> list[Tensor]:
        return [self.own(window[0])] + [self.shared(features) for features in window[1:]]
