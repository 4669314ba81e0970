"""The baseline that the catheter network replaces: a box in hue, saturation and value."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_BINS = (12, 16, 16)
_SMOOTHING_PIXELS = 9
_SURE = 10.0


def to_hsv(images: Tensor) -> Tensor:
    """B x 3 x H x W RGB to hue, saturation and value, all from 0 to 1."""
    red, green, blue = images.unbind(1)
    value = images.amax(1)
    chroma = value - images.amin(1)
    sixths = torch.where(value == green, 2 * chroma + blue - red, 4 * chroma + red - green)
    sixths = torch.where(value == red, green - blue, sixths) / chroma.clamp(min=1e-6)
    return torch.stack([sixths / 6 % 1, chroma / value.clamp(min=1e-6), value], 1)


class HsvThreshold(nn.Module):
    """Marks as one class the places where most pixels' colours lie between `low` and `high`.

    It takes and gives what `Segmenter` does. A hue range whose low end is above its high end passes through red.
    """

    low: Tensor
    high: Tensor

    def __init__(
        self,
        classes: int = 3,
        value: int = 2,
        low: Sequence[float] = (0, 0, 0),
        high: Sequence[float] = (1, 0.3, 1),
    ) -> None:
        super().__init__()
        self.classes, self.value = classes, value
        self.register_buffer("low", torch.tensor(low, dtype=torch.float32))
        self.register_buffer("high", torch.tensor(high, dtype=torch.float32))

    def forward(self, images: Tensor) -> Tensor:
        hsv = to_hsv(images.float())
        above, below = hsv >= self.low.view(3, 1, 1), hsv <= self.high.view(3, 1, 1)
        inside = torch.where((self.low > self.high).view(3, 1, 1), above | below, above & below).all(1, keepdim=True)
        share = inside.float()
        for kernel in ((1, _SMOOTHING_PIXELS), (_SMOOTHING_PIXELS, 1)):
            share = F.avg_pool2d(share, kernel, 1, (kernel[0] // 2, kernel[1] // 2), count_include_pad=False)
        logits = [torch.zeros_like(share)] + [torch.full_like(share, -2 * _SURE)] * (self.classes - 1)
        logits[self.value] = _SURE * (2 * share - 1)
        return torch.cat(logits, 1)

    def fit(self, images: Tensor, labels: Tensor) -> "HsvThreshold":
        """Tries every box on a grid and keeps the one with the best IoU. `images` are uint8, `labels` B x 1 x H x W."""
        bins = torch.tensor(_BINS)
        counts = torch.zeros(2 * int(bins.prod()), dtype=torch.int64)
        for image, label in zip(images[..., ::4, ::4], labels[..., ::4, ::4], strict=True):
            hue, saturation, value = (to_hsv(image[None] / 255)[0] * (bins.view(3, 1, 1) - 1e-3)).long()
            cells = (((label[0] == self.value) * _BINS[0] + hue) * _BINS[1] + saturation) * _BINS[2] + value
            counts += torch.bincount(cells.flatten(), minlength=len(counts))
        counts = counts.view(2, *_BINS).double()
        ranges = [_ranges(count, wraps=axis == 0) for axis, count in enumerate(_BINS)]
        false, true = torch.einsum("chsv,ih,js,kv->cijk", counts, *(members for _, members in ranges))
        iou = true / (false + counts[1].sum())
        best = torch.unravel_index(iou.argmax(), iou.shape)
        self.low, self.high = torch.stack([ends[index] for (ends, _), index in zip(ranges, best, strict=True)], 1)
        return self


def _ranges(bins: int, wraps: bool) -> tuple[Tensor, Tensor]:
    """Every run of bins: its ends from 0 to 1 (N x 2), and which bins it holds (N x `bins`)."""
    runs = [(start, length) for start in range(bins) for length in range(1, bins + 1) if start + length <= bins]
    if wraps:
        runs += [(start, length) for start in range(bins) for length in range(bins - start + 1, bins)]
    start, length = torch.tensor(runs).T
    ends = torch.stack([start, (start + length - 1) % bins + 1], 1) / bins
    return ends, ((torch.arange(bins) - start[:, None]) % bins < length[:, None]).double()
