"""Two small 3D networks: one proposes places all over the lungs, and one judges and outlines what lies at each."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from hilum.chest.geometry.filters import dilate, largest_near
from hilum.core.specs import shipped_folder
from hilum.core.volume import bounding_box

STRIDE = 4
"""Each side of the proposer's input is a multiple of this."""
VIEW = 32
"""Voxels along each side of the cubes that the judge sees."""
HOUNSFIELD_RANGE = (-1050, 400)
SCALES = ((1, 1.0, 100), (3, 2.2, 12))
"""For nodules and for masses: the proposer's step in voxels, the judge's in mm, and the most places to propose."""
LEAST_LOGIT = -1.0
TURNS = (((2, 2), ()), ((2, 3), (1, 2)), ((2, 2), (1, 2, 3)), ((2, 3), (3,)))
"""Axes of a batch to swap, and then to reverse. Slices stay transverse."""
BATCH = 16


class Proposals(NamedTuple):
    """(N, 3) indices of places, the spacing to judge each at, and the proposer's logits."""

    places: np.ndarray
    spacings_mm: np.ndarray
    logits: np.ndarray


class Proposer(nn.Sequential):
    """From (N, D, H, W) Hounsfield units to the logit, for each 2 x 2 x 2 voxels, of a nodule centred there."""

    def __init__(self, fine: int = 16, coarse: int = 32) -> None:
        layers = (_layer(coarse, coarse) for _ in range(3))
        super().__init__(_layer(8, fine), _layer(fine, coarse, 2), *layers, head := nn.Conv3d(coarse, 8, 1))
        nn.init.constant_(head.get_parameter("bias"), -5.0)

    def forward(self, hounsfield: torch.Tensor) -> torch.Tensor:
        return _unfolded(super().forward(_lung_window(_folded(hounsfield))).float())


class Judge(nn.Module):
    """Says whether a nodule lies in the middle of a cube, and outlines that one alone."""

    def __init__(self, fine: int = 32, middle: int = 48, coarse: int = 64) -> None:
        super().__init__()
        self.first, self.place = _layer(16, fine), nn.Conv3d(2, fine, 1)
        self.second = nn.Sequential(_layer(fine, middle, 2), _layer(middle, middle), _layer(middle, middle))
        self.third = nn.Sequential(_layer(middle, coarse, 2), _layer(coarse, coarse), _layer(coarse, coarse))
        self.verdict = nn.Sequential(nn.Linear(middle + 2 * coarse, coarse), nn.ReLU(), nn.Linear(coarse, 1))
        self.widen = nn.Conv3d(coarse, middle, 1)
        self.decode = nn.Sequential(_layer(middle, middle), nn.ConvTranspose3d(middle, fine, 2, stride=2))
        self.head = nn.Sequential(_layer(fine, fine // 2), nn.Conv3d(fine // 2, 8, 3, padding=1))

    def forward(
        self, hounsfield: torch.Tensor, spacing_mm: torch.Tensor, outlined: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Logits: (N,) of a nodule, and (M, D, H, W) of its mask in the M cubes whose indices are `outlined`."""
        cells = _folded(hounsfield)
        line = torch.linspace(-1, 1, cells.shape[-1], device=cells.device) ** 2
        nearness = 1 - 2 * (line + line[:, None] + line[:, None, None]).sqrt()
        place = torch.stack(torch.broadcast_tensors(nearness, spacing_mm.log().view(-1, 1, 1, 1)), -1).movedim(-1, 1)
        tissue_window = cells.clamp(-300, HOUNSFIELD_RANGE[1]).add(100) / 200
        first = self.first(torch.cat([_lung_window(cells), tissue_window], dim=1)) + self.place(place)
        second = self.second(first)
        third = self.third(second)
        pooled = second[..., 3:5, 3:5, 3:5], third[..., 1:3, 1:3, 1:3], third
        score = self.verdict(torch.cat([part.mean(dim=(2, 3, 4)) for part in pooled], dim=1))[:, 0].float()
        if not len(outlined):
            return score, hounsfield[:0].float()
        wide = F.interpolate(self.widen(third[outlined]), scale_factor=2.0).to(second.dtype)
        return score, _unfolded(self.head(self.decode(wide + second[outlined]) + first[outlined]).float())


class NoduleNet(nn.Module):
    """The `proposer` and the `judge`, which learn together: the judge's hardest cases are the proposer's mistakes."""

    def __init__(self) -> None:
        super().__init__()
        self.proposer, self.judge = Proposer(), Judge()

    @classmethod
    def shipped(cls) -> NoduleNet:
        network, path = cls(), shipped_folder("monai_bundles") / "lung_ct_segmentation" / "models" / "nodules.pt"
        network.load_state_dict(torch.load(path, weights_only=True))
        return network.eval()

    @property
    def device(self) -> torch.device:
        return self.judge.place.weight.device

    @torch.inference_mode()
    def propose(
        self, hounsfield: np.ndarray, lung: np.ndarray, share: float = 1.0, least_logit: float = LEAST_LOGIT
    ) -> Proposals:
        """The likeliest places in a CT of 1 mm voxels.

        Args:
            share: Of the usual number of places.
        """
        found = []
        for step, spacing_mm, count in SCALES:
            box = bounding_box(lung[::step, ::step, ::step], 4)
            voxels, inside = (array[::step, ::step, ::step][box] for array in (hounsfield, lung))
            voxels = np.pad(voxels, [(0, -size % STRIDE) for size in voxels.shape], mode="edge")
            logits = self.proposer(torch.from_numpy(voxels)[None].to(self.device))[0].cpu().numpy()
            near = dilate(np.ascontiguousarray(inside[::2, ::2, ::2]), 2)
            logits = np.ascontiguousarray(logits[*map(slice, near.shape)])
            peaks = np.flatnonzero(near & (logits == largest_near(logits, 2)) & (logits > least_logit))
            peaks = peaks[np.argsort(-logits.ravel()[peaks], kind="stable")[: math.ceil(share * count)]]
            cells = np.transpose(np.unravel_index(peaks, near.shape))
            places = step * (2 * cells + 0.5 + [part.start for part in box])
            found.append((places, np.full(len(peaks), spacing_mm), logits.ravel()[peaks]))
        return Proposals(*map(np.concatenate, zip(*found, strict=True)))

    @torch.inference_mode()
    def look(
        self, hounsfield: np.ndarray, places: np.ndarray, spacings_mm: np.ndarray, outline: bool = False, turns: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        """The judge's mean logits over some `TURNS` of a cube around each place: of a nodule, and of its mask."""
        scores, masks = np.zeros(len(places)), np.zeros((len(places) * outline, VIEW, VIEW, VIEW), np.float32)
        for start in range(0, len(places), BATCH // turns):
            part = slice(start, start + BATCH // turns)
            views = zip(places[part], spacings_mm[part], strict=True)
            cubes = torch.stack([cut_cube(hounsfield, at, np.eye(3) * mm, VIEW) for at, mm in views]).to(self.device)
            # In one batch, as torch takes a far slower way with a single cube.
            turned = torch.cat([cubes.transpose(*swap).flip(flips) for swap, flips in TURNS[:turns]])
            spacings = cubes.new_tensor(spacings_mm[part]).repeat(turns)
            score, mask = self.judge(turned, spacings, torch.arange(len(turned) * outline))
            scores[part] = score.view(turns, -1).mean(dim=0).cpu().numpy()
            for one, (swap, flips) in zip(mask.split(len(cubes)), TURNS, strict=False):
                masks[part] += one.flip(flips).transpose(*swap).cpu().numpy() / turns
        return scores, masks


def cut_cube(
    array: np.ndarray,
    centre: np.ndarray,
    pose: np.ndarray,
    size: int,
    mode: str = "bilinear",
    beyond: str = "reflection",
) -> torch.Tensor:
    """Samples `array` around the index `centre`; the columns of `pose` are a step along each of the cube's axes.

    A fourth axis holds channels, and comes first in the result. `mode` and `beyond` are those of `grid_sample`.
    """
    skip = max(int(np.linalg.norm(pose, axis=0).min()), 1)  # Spares converting voxels that are passed over.
    array, centre, pose = array[::skip, ::skip, ::skip], centre / skip, pose / skip
    reach, shape = np.abs(pose).sum(axis=1) * (size - 1) / 2, np.array(array.shape[:3])
    if (centre >= reach).all() and (centre + reach <= shape - 1).all():
        beyond = "zeros"  # Twice as fast.
    low = np.clip(np.minimum(centre - reach, 2 * shape - 2 - centre - reach), 0, shape - 1).astype(int)
    high = np.clip(np.maximum(centre + reach, reach - centre) + 2, low + 1, shape).astype(int)
    part = torch.from_numpy(array[*map(slice, low, high)].astype(np.float32))
    scale = 2 / np.maximum(high - low - 1, 1)
    steps = torch.tensor((pose.T * scale)[:, ::-1].copy(), dtype=torch.float32)
    middle = torch.tensor(((centre - low) * scale - 1)[::-1].copy(), dtype=torch.float32)
    up, back, left = (torch.arange(size)[:, None] - (size - 1) / 2) * steps[:, None]
    grid = ((up + middle)[:, None] + back)[:, :, None] + left
    channels = part[None] if array.ndim == 3 else part.movedim(-1, 0)
    return F.grid_sample(channels[None], grid[None], mode, beyond, align_corners=True)[0].squeeze(0)


def _lung_window(hounsfield: torch.Tensor) -> torch.Tensor:
    """Stretches the dark end, where ground glass lies."""
    return hounsfield.clamp(*HOUNSFIELD_RANGE).add_(1300).div_(600).log_().mul_(2)


def _folded(voxels: torch.Tensor) -> torch.Tensor:
    """Each 2 x 2 x 2 voxels as eight channels, which lie last in memory."""
    count, depth, height, width = len(voxels), *(size // 2 for size in voxels.shape[1:])
    cells = voxels.reshape(count, depth, 2, height, 2, width, 2).permute(0, 1, 3, 5, 2, 4, 6)
    return cells.reshape(count, depth, height, width, 8).movedim(-1, 1).float()


def _unfolded(cells: torch.Tensor) -> torch.Tensor:
    voxels = cells.unflatten(1, (2, 2, 2)).permute(0, 4, 1, 5, 2, 6, 3)
    return voxels.reshape(len(cells), *(2 * size for size in cells.shape[2:]))


def _layer(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv3d(inputs, outputs, 4 - stride, stride, 2 - stride, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm3d(outputs), nn.ReLU(inplace=True))
