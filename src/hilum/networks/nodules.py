"""What the nodule networks learn by."""

from typing import Any

import torch
import torch.nn.functional as F

from hilum.chest.nodules.network import VIEW

_NEVER = -30.0


def nodule_loss(network: Any, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """The proposer must peak once in each nodule and nowhere else. The judge sees the middle of the same cubes.

    Args:
        batch: As `NoduleBatches` gives it.
    """
    image, nodules = batch["image"], batch["nodules"]
    logits, size = network.proposer(image), image.shape[-1]
    line = torch.arange(0.5, size, 2, device=image.device)
    gaps = (torch.cartesian_prod(line, line, line) - nodules[..., None, :3]).norm(dim=-1)
    in_core, is_there = gaps < (nodules[..., 3:] / 4).clamp(min=2.2), nodules[..., 3] > 0
    taken = F.max_pool3d(F.max_pool3d(batch["taken"][:, None].float(), 2), 3, 1, 1).flatten(1) > 0
    missed = F.softplus(-_peak(logits.flatten(1)[:, None], in_core))[is_there].sum() / is_there.sum().clamp(min=1)
    false = F.softplus(_peak(logits.flatten(1), ~taken)).mean()

    middle = slice((size - VIEW) // 2, (size + VIEW) // 2)
    outlined = batch["outlined"].nonzero()[:, 0]
    scores, masks = network.judge(image[:, middle, middle, middle], batch["spacing_mm"], outlined)
    truth = batch["label"][outlined, middle, middle, middle].float().flatten(1)
    found = masks.flatten(1).sigmoid()
    dice = (2 * (found * truth).sum(dim=1) + 1) / ((found + truth).sum(dim=1) + 1)
    entropy = F.binary_cross_entropy_with_logits(masks.flatten(1), truth, reduction="none").mean(dim=1)
    return {
        "proposer": missed + false / 2,
        "judge": F.binary_cross_entropy_with_logits(scores, batch["label"].flatten(1).any(dim=1).float()),
        "outline": (1 - dice + 3 * entropy).sum() * 2 / max(len(outlined), 1),
    }


def _peak(logits: torch.Tensor, where: torch.Tensor) -> torch.Tensor:
    """A soft maximum over the last axis."""
    return torch.where(where, 2 * logits, _NEVER).logsumexp(dim=-1) / 2
