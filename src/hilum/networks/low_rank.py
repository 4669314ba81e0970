"""Low-rank adaptation (Hu et al., LoRA, 2022): a fixed kernel and a small learnt change to it."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class LowRankLinear(nn.Module):
    """A linear layer whose kernel is `fixed + scales * up @ down`. Its state dict holds only `up` and `down`."""

    fixed: Tensor
    scales: Tensor
    bias: Tensor

    def __init__(self, kernel: Tensor, bias: Tensor, rank: int) -> None:
        super().__init__()
        outputs, inputs = kernel.shape
        self.register_buffer("fixed", kernel, persistent=False)
        self.register_buffer("bias", bias, persistent=False)
        # Rows differ a thousandfold in length, and each should change by the same share in a step.
        self.register_buffer("scales", kernel.norm(dim=1, keepdim=True), persistent=False)
        self.down = nn.Parameter(torch.randn(rank, inputs) / inputs**0.5)
        self.up = nn.Parameter(torch.zeros(outputs, rank))

    def kernel(self) -> Tensor:
        return torch.addmm(self.fixed, self.scales * self.up, self.down)

    def forward(self, values: Tensor) -> Tensor:
        return self._learning(values) if self.training else F.linear(values, self.kernel(), self.bias)

    def merged(self) -> nn.Linear:
        """For inference: a plain layer that computes the same."""
        plain = nn.Linear(self.fixed.shape[1], len(self.fixed), device="meta")
        plain.load_state_dict({"weight": self.kernel().detach(), "bias": self.bias}, assign=True)
        return plain

    @torch.jit.unused
    def _learning(self, values: Tensor) -> Tensor:
        kernel = self.kernel().detach()  # Under autocast, this has the precision that the rest must take.
        parts = (values, kernel, self.down, self.scales * self.up, self.bias)
        return _Product.apply(*(part.to(kernel.dtype) for part in parts))


class _Product(torch.autograd.Function):
    """Skips the whole kernel's gradient, which is a third of a step, and takes no second pass over the outputs."""

    @staticmethod
    def forward(context: Any, values: Tensor, kernel: Tensor, down: Tensor, up: Tensor, bias: Tensor) -> Tensor:
        context.save_for_backward(values, kernel, down, up)
        return F.linear(values, kernel, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        values, kernel, down, up = context.saved_tensors
        rows, changes = values.flatten(0, -2), gradient.flatten(0, -2)
        return gradient @ kernel, None, (changes @ up).T @ rows, changes.T @ (rows @ down.T), None
