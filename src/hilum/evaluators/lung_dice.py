"""Validation of the lung network while it trains."""

from collections.abc import Sequence

import numpy as np
import torch
from monai.inferers import Inferer
from monai.metrics import compute_dice
from torch import nn

from hilum.evaluators.validator import Batch, Validator
from hilum.runtime.compute import Compute


class VoteDice:
    """The mean, over scans, of the Dice coefficient between the vote and the label."""

    def reset(self) -> None:
        self.scores: list[float] = []

    def update(self, prediction: torch.Tensor, batch: Batch) -> None:
        self.scores.append(float(compute_dice(prediction >= 0.5, batch["label"][None, None])))

    def compute(self) -> dict[str, float]:
        return {"dice": float(np.mean(self.scores))}


def lung_validator(network: nn.Module, scans: Sequence[Batch], inferer: Inferer, compute: Compute) -> Validator | None:
    """Scores whole held-out scans; None if there are none."""
    return Validator(network, scans, VoteDice(), compute, inferer) if scans else None
