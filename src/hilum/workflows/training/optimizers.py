"""The optimisers that the bundles' recipes use."""

import torch
from torch import nn

from hilum.networks.dinov2 import DinoV2
from hilum.networks.layers import parameter_groups
from hilum.runtime.compute import Compute
from hilum.runtime.muon import Muon


def adamw(
    network: nn.Module,
    learning_rate: float,
    weight_decay: float,
    compute: Compute,
    encoder: nn.Module | None = None,
    encoder_rate: float = 0,
) -> torch.optim.Optimizer:
    """AdamW in which only kernels decay, and a pretrained `encoder` has a learning rate of its own."""
    groups = parameter_groups(compute.prepare(network), encoder, encoder_rate)
    return torch.optim.AdamW(groups, learning_rate, weight_decay=weight_decay, fused=compute.device.type == "cuda")


def muon(network: nn.Module, learning_rate: float, weight_decay: float, compute: Compute) -> torch.optim.Optimizer:
    """For a network on adapted DINOv2, whose own kernels learn at half the rate."""
    encoder = next((module for module in network.modules() if isinstance(module, DinoV2)), None)
    return Muon(parameter_groups(compute.prepare(network), encoder, learning_rate / 2), learning_rate, weight_decay)
