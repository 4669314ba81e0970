"""Which parameters learn how fast, and which decay."""

from typing import Any

from toolz import groupby
from torch import nn


def parameter_groups(network: nn.Module, encoder: nn.Module | None = None, encoder_rate: float = 0) -> list[dict]:
    """For an optimiser. Only kernels decay, and a pretrained `encoder` has a learning rate of its own."""
    pretrained = set(encoder.parameters()) if encoder else set()
    trained = (parameter for parameter in network.parameters() if parameter.requires_grad)
    groups: list[dict[str, Any]] = []
    for (is_pretrained, is_kernel), members in groupby(lambda one: (one in pretrained, one.ndim > 1), trained).items():
        own = ({"lr": encoder_rate} if is_pretrained else {}) | ({} if is_kernel else {"weight_decay": 0.0})
        groups.append({"params": members, **own})
    return groups
