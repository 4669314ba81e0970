"""Muon (Jordan et al., 2024) for convolutions; torch's own takes matrices only."""

from collections.abc import Iterable
from typing import Any

import torch

from hilum.runtime.compute import has_fast_bfloat16


class Muon(torch.optim.Optimizer):
    """Momentum whose step is made orthogonal for each kernel. Small networks learn in fewer steps than with AdamW."""

    def __init__(self, params: Iterable[Any], lr: float, weight_decay: float, momentum: float = 0.9) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay, "momentum": momentum})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weights in (one for one in group["params"] if one.grad is not None):
                velocity = self.state[weights].setdefault("velocity", torch.zeros_like(weights))
                velocity.lerp_(weights.grad, 1 - group["momentum"])
                step = weights.grad.lerp(velocity, group["momentum"])
                if weights.ndim > 1:
                    step = _orthogonal(step.flatten(1)).reshape(step.shape)
                    weights.mul_(1 - group["lr"] * group["weight_decay"])
                weights.sub_(step / (step.square().mean().sqrt() + 1e-12), alpha=0.2 * group["lr"])


def _orthogonal(matrix: torch.Tensor) -> torch.Tensor:
    """Brings all singular values near 1, by Newton-Schulz iteration."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    matrix = matrix.bfloat16() if has_fast_bfloat16(matrix.device) else matrix
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    return matrix.float()
