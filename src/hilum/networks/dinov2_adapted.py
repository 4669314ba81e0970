"""DINOv2 adapted to one kind of video: the encoder that learns most from some hundreds of labelled frames."""

from torch import Tensor, nn

from hilum.networks.dinov2_head import CELLS, DINOV2, FINE, DinoV2Head
from hilum.networks.layers import resize

ADAPTED = "dinov2_adapted"
"""Its name as a config's `encoder`."""
_RANK, _FIRST_BLOCK = 16, 3


class AdaptedDinoV2(DinoV2Head):
    """The head on DINOv2, whose kernels learn too. Its maps have strides 4 and 16, and the fine one sees the pixels."""

    def __init__(self, fine: int = FINE, width: int = 128) -> None:
        super().__init__(fine, width)
        self.shared.adapt(_RANK, _FIRST_BLOCK)
        self.stride = 4 * CELLS
        self.edges = nn.Sequential(nn.Conv2d(3, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, fine, 4, 2, 1))
        self.blend = nn.Sequential(nn.GELU(), nn.Conv2d(fine, fine, 3, padding=1))

    def forward(self, images: Tensor) -> list[Tensor]:
        coarse = self.coarse(self._tokens(images))
        edges, fine = self.edges(4 * images - 2), self.spread(coarse)
        if fine.shape != edges.shape:
            fine = resize(fine, edges.shape[2:])  # type: ignore[arg-type]
        return [fine + self.blend(fine + edges), coarse]


ON_DINOV2 = {DINOV2: DinoV2Head, ADAPTED: AdaptedDinoV2}
"""The encoders that need no decoder, by name."""


def pretrained_part(encoder: nn.Module) -> nn.Module:
    """What of an encoder should learn gently."""
    return encoder.shared if isinstance(encoder, DinoV2Head) else encoder
