"""Turns a batch of labelled frames into what the detector trains on."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hilum.core.puncture import NEEDLE
from hilum.transforms.augmentation.frames import FrameAugment
from hilum.transforms.datasets.puncture import Examples, chart_pool, join, phantom_pool, with_needles

_LEAST_SHARE_IN_VIEW = 0.25
_LEAST_SIDE_PIXELS = 3


def mosaic(images: Tensor, boxes: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Cut each picture at a random point, and fill its four parts from random windows of four pictures.

    Args:
        images: (batch, channels, height, width).
        boxes: (batch, slots, 4) as x0, y0, x1, y1 in pixels.
        labels: (batch, slots); 0 marks an empty slot.

    Returns:
        The same three, with four times the slots.
    """
    count, _, height, width = images.shape
    device = images.device
    size = torch.stack([torch.full((count, 1), side, device=device) for side in (width, height)], dim=-1)
    part = torch.arange(4, device=device)
    is_second = torch.stack([part % 2, part // 2], dim=-1).bool()  # right, lower
    cut = (size * (0.25 + 0.5 * torch.rand(count, 1, 2, device=device))).long()
    start, end = torch.where(is_second, cut, 0), torch.where(is_second, size, cut)
    shift = ((size - end + start) * torch.rand(count, 4, 2, device=device)).long() - start
    source = (torch.arange(count, device=device)[:, None] + part) % count

    x, y = torch.arange(width, device=device), torch.arange(height, device=device)[:, None]
    part_of_pixel = ((x >= cut[..., :1]) + 2 * (y >= cut[..., 1:])).flatten(1)
    offset = ((source * height + shift[..., 1]) * width + shift[..., 0]).gather(1, part_of_pixel)
    pixels = images.transpose(0, 1).flatten(1)[:, offset + (y * width + x).flatten()]

    moved = boxes[source] - shift.repeat(1, 1, 2)[:, :, None]
    clipped = moved.maximum(start.repeat(1, 1, 2)[:, :, None]).minimum(end.repeat(1, 1, 2)[:, :, None])
    sides, whole_sides = (corners[..., 2:] - corners[..., :2] for corners in (clipped, moved))
    share_across, share_down = (sides / whole_sides.clamp(min=1)).unbind(-1)
    kept = (share_across * share_down >= _LEAST_SHARE_IN_VIEW) & (sides.amin(-1) >= _LEAST_SIDE_PIXELS)
    patchworks = pixels.transpose(0, 1).unflatten(2, (height, width))
    return patchworks, clipped.flatten(1, 2), (labels[source] * kept).flatten(1)


class MosaicSchedule:
    """A trainer's handler that switches mosaic and blending off for the last `plain_epochs`, however the run ends."""

    def __init__(self, plain_epochs: int = 10) -> None:
        self.plain_epochs = plain_epochs
        self._trainer: Any = None

    def attach(self, trainer: Any) -> None:
        self._trainer = trainer

    @property
    def uses_mosaic(self) -> bool:
        if self._trainer is None:
            return True
        state, progress = self._trainer.state, self._trainer.progress
        epochs_done = (state.iteration - 1) / state.epoch_length
        # Under a time limit, the pace so far says how many epochs there will be; the first ones are too slow to tell.
        epochs_in_all = min(state.max_epochs, epochs_done / progress) if progress > 0.25 else state.max_epochs
        return bool(epochs_in_all - epochs_done > self.plain_epochs + 1e-6)


class DetectorAugment:
    """Moves the camera, makes mosaics, and adds simulated examples.

    Args:
        frames: The shared augmentation, whose geometric half comes first and photometric half last.
        labels: Name to value, simulated labels included.
        size: Width and height of the frames.
        simulate: Any of `needles`, `phantoms` and `patterns`.
        mosaic_share: Of the frames that become mosaics.
        blend_share: Of the frames that are laid over another, as in mixup.
        schedule: Says when those two are on; without one, always.
        needle_share: Of the pictures that get a needle.
        simulated_share: Phantoms, and charts, added for each frame.
        pool_size: Charts made in advance; there are a quarter as many phantoms.
    """

    def __init__(
        self,
        frames: FrameAugment,
        labels: Mapping[str, int],
        size: Sequence[int],
        simulate: Sequence[str] = (),
        mosaic_share: float = 0.75,
        blend_share: float = 0.0,
        schedule: MosaicSchedule | None = None,
        needle_share: float = 0.4,
        simulated_share: float = 0.125,
        pool_size: int = 1200,
    ) -> None:
        self.frames, self.size, self.simulate, self.pool_size = frames, size, simulate, pool_size
        self.labels = {name.casefold(): value for name, value in labels.items()}
        self.mosaic_share, self.blend_share, self.schedule = mosaic_share, blend_share, schedule or MosaicSchedule()
        self.needle_share, self.simulated_share = needle_share, simulated_share
        self._device = torch.device("cpu")

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        """The batch's first `frame_count` pictures are frames, and the rest charts."""
        moved = self.frames.move_camera(batch)
        examples = Examples(moved["image"], moved["boxes"], moved["box_labels"])
        self._device = examples.images.device
        extra = math.ceil(self.simulated_share * len(examples.images))
        if self.schedule.uses_mosaic and (count := round(self.mosaic_share * len(examples.images))):
            examples = join(examples.take(slice(count, None)), Examples(*mosaic(*examples.take(slice(count)))))
        if self.schedule.uses_mosaic and (count := round(self.blend_share * len(examples.images))):
            examples = examples.take(torch.randperm(len(examples.images), device=self._device))
            examples = join(_blended(examples.take(slice(count))), examples.take(slice(count, None)))
        if "phantoms" in self.simulate:
            examples = join(examples, self._phantoms.draw(extra))
        if "needles" in self.simulate:
            examples = examples.take(torch.randperm(len(examples.images), device=self._device))
            count = math.ceil(self.needle_share * len(examples.images))
            painted = with_needles(examples.take(slice(count)), self.labels[NEEDLE])
            examples = join(painted, examples.take(slice(count, None)))
        examples = examples._replace(images=self.frames.degrade(examples.images))
        frame_count = len(examples.images)
        if "patterns" in self.simulate:
            examples = join(examples, self._charts.draw(extra))
        return {
            "image": examples.images,
            "boxes": examples.boxes,
            "box_labels": examples.labels,
            "frame_count": frame_count,
        }

    @cached_property
    def _phantoms(self) -> Examples:
        return self._on_device(phantom_pool(math.ceil(self.pool_size / 4), self.size, self.labels["vessel"], _rng()))

    @cached_property
    def _charts(self) -> Examples:
        return self._on_device(chart_pool(self.pool_size, self.size, self.labels, _rng()))

    def _on_device(self, pool: Examples) -> Examples:
        return Examples(*(tensor.to(self._device) for tensor in pool))


def _blended(examples: Examples) -> Examples:
    """Each picture half and half with its neighbour, and the objects of both."""
    if len(examples.images) < 2:
        return examples
    others = Examples(*(tensor.roll(1, 0) for tensor in examples))
    share = 0.4 + 0.2 * torch.rand(len(others.images), 1, 1, 1, device=others.images.device)
    return Examples(
        examples.images.lerp(others.images, share),
        torch.cat([examples.boxes, others.boxes], dim=1),
        torch.cat([examples.labels, others.labels], dim=1),
    )


def _rng() -> np.random.Generator:
    """Follows the run's seed."""
    return np.random.default_rng(int(torch.randint(2**31, ())))
