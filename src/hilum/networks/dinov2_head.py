"""A shallow head on frozen DINOv2: the encoder that learns most from a few labelled frames."""

from collections import OrderedDict

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hilum.networks.dinov2 import PATCH, WIDTH, DinoV2
from hilum.networks.layers import resize

DINOV2 = "dinov2"
"""Its name as a config's `encoder`."""
FINE = 16
CELLS = 4
"""The fine map has so many cells along each side of a patch."""


class DinoV2Head(nn.Module):
    """B x 3 x H x W pictures from 0 to 1, to a map of `fine` channels at stride 3.5 and one of `width` at stride 14.

    It has no batch norm and only three layers, so that a few hundred steps of four frames train it.

    Attributes:
        remembers: For how many pictures the frozen tokens are kept. They cost twenty times what the head does.
    """

    def __init__(self, fine: int = FINE, width: int = 128) -> None:
        super().__init__()
        self.fine, self.width, self.channels, self.depths = fine, width, WIDTH, [6, 9, 12]
        self.shared = DinoV2()
        self.coarse = nn.Sequential(
            nn.Dropout2d(0.2),
            nn.Conv2d(len(self.depths) * WIDTH, width, 1),
            nn.GELU(),
            nn.Conv2d(width, width, 3, padding=1),
            nn.GELU(),
        )
        self.spread = nn.Sequential(nn.Conv2d(width, fine * CELLS**2, 1), nn.PixelShuffle(CELLS))
        self.patch, self.stride, self.remembers = PATCH, PATCH, 0
        self._remembered: OrderedDict[int, Tensor] = OrderedDict()

    def forward(self, images: Tensor) -> list[Tensor]:
        coarse = self.coarse(self._recalled(images) if self.remembers > 0 else self._tokens(images))
        return [self.spread(coarse), coarse]

    def _tokens(self, images: Tensor) -> Tensor:
        grid = [(side + self.stride // 2) // self.stride for side in images.shape[2:]]
        found = self.shared(resize(images, [self.patch * count for count in grid]), self.depths)
        tokens = torch.cat([F.layer_norm(each[:, 1:], [self.channels]) for each in found], 2)
        return tokens.reshape(images.shape[0], grid[0], grid[1], -1).permute(0, 3, 1, 2)

    @torch.jit.unused
    def _recalled(self, images: Tensor) -> Tensor:
        found = []
        for image in images.split(1):
            key = hash(image[..., ::3, ::3].float().cpu().numpy().tobytes())
            if (tokens := self._remembered.pop(key, None)) is None:
                with torch.inference_mode(False), torch.no_grad():
                    tokens = self._tokens(image).bfloat16()
            self._remembered[key] = tokens
            found.append(tokens)
        while len(self._remembered) > self.remembers:
            self._remembered.popitem(last=False)
        tokens = torch.cat([each.permute(0, 2, 3, 1) for each in found]).permute(0, 3, 1, 2)
        return tokens if torch.is_autocast_enabled(tokens.device.type) else tokens.float()


class Finest(nn.Module):
    """Stands where a decoder would: the head's fine map needs none."""

    def forward(self, maps: list[Tensor]) -> Tensor:
        return maps[0]
