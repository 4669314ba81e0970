"""Clips to train on, from labelled frames that may be far apart in time and may all hold a target.

Clips are B x T x 3 x H x W and their labels B x T x 1 x H x W. Everything runs on the clips' own device.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from hilum.core.frame import BACKGROUND
from hilum.transforms.augmentation.effects import blind_some, draw_tool, pixel_centres, pixel_grid, smooth_noise
from hilum.transforms.augmentation.frames import FrameAugment, choose_some, to_unit_range
from hilum.transforms.datasets.frames import FrameBatches, FrameDataset

WINDOW_TRIES = 48
WINDOW_SIDES = (0.35, 0.8)
"""Of a cropped view, as a share of the picture."""


class ClipBatches(FrameBatches):
    """Batches of three-frame clips around each labelled frame.

    Args:
        real: The share of clips that hold the frame's real neighbours. The others repeat it, for `SimulateClips`.
    """

    def __init__(self, dataset: FrameDataset, batch_size: int, real: float = 1.0, **options: Any) -> None:
        super().__init__(dataset, batch_size, **options)
        self.real = real
        self._stacks = {key: self.tensors.pop(key) for key in ("image", "label")}
        windows = [dataset.neighbours(index, (-1, 0, 1)) for index in range(len(dataset))]
        self.tensors["window"] = torch.tensor(windows, device=self.device)

    def __iter__(self) -> Iterator[dict[str, Tensor]]:
        for batch in super().__iter__():
            is_real = torch.rand(len(batch["index"]), 1, device=self.device) < self.real
            window = torch.where(is_real, batch["window"], batch["index"][:, None])
            yield {key: stack[window] for key, stack in self._stacks.items()}


@dataclass
class SimulateClips:
    """Turns a batch of clips, real or of repeated stills, into video as a scope would have filmed it.

    Every number is a probability, for a clip or (`blinded`) a frame.

    Attributes:
        camera: Moves the view from frame to frame, and varies colour and light.
        target_free: A cropped view that avoids the targets, so that the network learns to find nothing.
        close_up: A view cropped alike at any place, so that magnification says nothing about targets.
        debris: Yellow to brown lumps, as of stool or mucus, which change no label.
        warp: Tissue bent out of shape.
        tool: A tool that stays in view.
        blinded: Blur, smoke, glare or a passing tool hides the frame. Its label stays, to be found from neighbours.
    """

    camera: FrameAugment
    target_free: float = 0.2
    close_up: float = 0.1
    debris: float = 0.15
    warp: float = 0.4
    tool: float = 0.08
    blinded: float = 0.2

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        """Also adds `blinded`, B x T."""
        clips, labels = to_unit_range(batch["image"]).clone(), batch["label"].clone()
        for change, chance in (
            (crop_target_free, self.target_free),
            (crop_anywhere, self.close_up),
            (add_debris, self.debris),
            (warp_tissue, self.warp),
            (add_tool, self.tool),
        ):
            if len(chosen := choose_some(clips, chance)):
                clips[chosen], labels[chosen] = change(clips[chosen], labels[chosen])
        filmed = self.camera({"image": clips, "label": labels})
        frames = filmed["image"].flatten(0, 1)
        blinded = blind_some(frames, self.blinded).view(clips.shape[:2])
        return batch | {"image": frames.unflatten(0, clips.shape[:2]), "label": filmed["label"], "blinded": blinded}


def crop_target_free(clips: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The largest of many random windows that misses every target, or else the one that holds least of them."""
    sides, centres = _random_windows(clips, WINDOW_TRIES)
    occupied = F.adaptive_max_pool2d((labels != BACKGROUND).any(1).float(), 32)
    cells = pixel_centres(32, clips.device)
    columns, rows = ((cells - centres[..., None]).abs() < sides[..., None] + 1 / 16).unbind(2)
    covered = (occupied * rows[..., None] * columns[..., None, :]).sum((2, 3))
    best = torch.arange(len(clips), device=clips.device), (covered - sides[..., 0]).argmin(1)
    return _resample(clips, labels, _grid(clips, sides[best], centres[best]))


def crop_anywhere(clips: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """A random window, enlarged to the whole picture."""
    sides, centres = _random_windows(clips, 1)
    return _resample(clips, labels, _grid(clips, sides[:, 0], centres[:, 0]))


def warp_tissue(clips: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """A smooth deformation, the same in all frames of a clip."""
    bend = torch.cat([smooth_noise(clips[:, 0], 5) for _ in "xy"], 1).permute(0, 2, 3, 1)
    return _resample(clips, labels, pixel_grid(clips) + 0.06 * bend)


def add_debris(clips: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """A few ragged lumps that take the light of the tissue under them."""
    stills = clips[:, 0]
    height = smooth_noise(stills, 8) + 0.35 * smooth_noise(stills, 20) + 0.1 * smooth_noise(stills, 60) - 1.7
    green, blue, gain = clips.new_empty(3, len(clips), 1, 1, 1).uniform_(0, 1)
    tint = torch.cat([torch.ones_like(green), 0.65 + 0.25 * green, 0.1 + 0.3 * blue], 1) * (0.6 + 0.7 * gain)
    relief = 0.85 + 0.25 * height.clamp(0, 1) + 0.06 * smooth_noise(stills, 50)
    light = F.interpolate(F.adaptive_avg_pool2d(clips.amax(2), 12), clips.shape[-2:], mode="bilinear")[:, :, None]
    opacity = (6 * height).clamp(0, 1)[:, None]
    lumps = (light * (tint * relief)[:, None]).clamp(0, 1)
    return torch.lerp(clips, lumps, opacity), labels


def add_tool(clips: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """A tool that stays in view. No neighbour shows what it covers, so that becomes background."""
    colours, opacity = (part[:, None] for part in draw_tool(clips[:, 0], widths=(0.08, 0.3)))
    return torch.lerp(clips, colours, opacity), labels.masked_fill(opacity > 0.5, BACKGROUND)


def _random_windows(clips: Tensor, tries: int) -> tuple[Tensor, Tensor]:
    """Half sides (B, tries, 1) and centres (B, tries, 2), where the picture spans -1 to 1."""
    sides = clips.new_empty(len(clips), tries, 1).uniform_(*WINDOW_SIDES)
    return sides, (1 - sides) * clips.new_empty(len(clips), tries, 2).uniform_(-1, 1)


def _grid(clips: Tensor, sides: Tensor, centres: Tensor) -> Tensor:
    return pixel_grid(clips) * sides[:, None, None] + centres[:, None, None]


def _resample(clips: Tensor, labels: Tensor, grid: Tensor) -> tuple[Tensor, Tensor]:
    moved = F.grid_sample(clips.flatten(1, 2), grid, "bilinear", align_corners=False)
    moved_labels = F.grid_sample(labels.flatten(1, 2).float(), grid, "nearest", align_corners=False)
    return moved.reshape(clips.shape), moved_labels.reshape(labels.shape).to(labels.dtype)
