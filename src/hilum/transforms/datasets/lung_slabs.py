"""Training batches for the three views, cut from a pool of painted patients."""

import random
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from hilum.networks.lungs import NEIGHBOURS
from hilum.runtime.compute import Compute
from hilum.synthetic.ct.chest import Chest
from hilum.synthetic.ct.patient import PatientPainter

WHOLE_LUNG_MM = 180.0
EMPTY_WEIGHT = 0.4
"""The odds of drawing a slab without lung; one with lung has 1 more."""
RESIDENT_VOXELS = 300_000_000
"""Scans stay on the device up to this many voxels in all (12 bytes each); more are sent as they are needed."""


class SlabBatches:
    """Endless batches: `image` and `label` each hold one tensor of slabs for each axis.

    Painting a patient costs about as much as a training step, and yields hundreds of slabs. So each new patient
    replaces the oldest of a pool, and batches are drawn from the whole pool.

    Args:
        chests: The training scans.
        slab: Slices that the network labels in one pass.
        batch_size: Slabs for each axis.
        pool_size: Patients to draw from.
        steps_per_patient: Batches between new patients.
    """

    def __init__(
        self,
        chests: Sequence[Chest],
        painter: PatientPainter,
        compute: Compute,
        slab: int,
        batch_size: int,
        pool_size: int = 32,
        steps_per_patient: int = 1,
    ) -> None:
        self.chests, self.painter, self.device = chests, painter, compute.device
        self.slab, self.batch_size = slab, batch_size
        self.pool_size, self.steps_per_patient = pool_size, steps_per_patient

    def __iter__(self) -> Iterator[dict[str, list[torch.Tensor]]]:
        chests = list(self.chests)
        if sum(chest.depth.numel() for chest in chests) <= RESIDENT_VOXELS:
            chests = [chest.to(self.device) for chest in chests]
        # A scan that shows a small part of the lungs has less to teach.
        weights = [np.clip(np.ptp(chest.lung_points[:, 0]) / WHOLE_LUNG_MM, 0.5, 1) ** 1.5 for chest in chests]
        images, labels = torch.empty(2, self.pool_size, *self.painter.shape, dtype=torch.half, device=self.device)
        painted = 0
        while chests:
            (chest,) = random.choices(chests, weights)
            images[painted % self.pool_size], labels[painted % self.pool_size] = self.painter(chest, self.device)
            painted += 1
            for _ in range(self.steps_per_patient):
                slabs = [self._draw(images[:painted], labels[:painted], axis) for axis in range(3)]
                yield {"image": [image for image, _ in slabs], "label": [label for _, label in slabs]}

    def _draw(self, images: torch.Tensor, labels: torch.Tensor, axis: int) -> tuple[torch.Tensor, torch.Tensor]:
        images, labels = images.movedim(axis + 1, 1), labels.movedim(axis + 1, 1)
        thickness = self.slab + 2 * NEIGHBOURS
        middles = labels[:, thickness // 2 : -((thickness - 1) // 2), ::4, ::4]
        weights = EMPTY_WEIGHT + middles.flatten(2).amax(dim=2).float()
        # A weighted draw, as `multinomial` makes it, but without waiting for the GPU.
        drawn = (weights.flatten() / torch.empty_like(weights).flatten().exponential_()).argsort(descending=True)
        drawn = drawn[torch.arange(self.batch_size, device=self.device) % len(drawn), None]
        patients, slices = (
            drawn // weights.shape[1],
            drawn % weights.shape[1] + torch.arange(thickness, device=self.device),
        )
        return images[patients, slices].float(), labels[patients, slices[:, NEIGHBOURS:-NEIGHBOURS]].float()
