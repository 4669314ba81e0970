"""Making a trained 2D network cheaper to run, without changing what it computes."""

from copy import deepcopy
from itertools import pairwise
from typing import cast

from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from hilum.networks.dinov2 import DinoV2
from hilum.runtime.compute import Compute, Network

_TIMM_CHAINS = {"BasicBlock", "DenseLayer", "DepthwiseSeparableConv", "EfficientNetFeatures", "InvertedResidual"}
"""Blocks in which a batch norm that is listed after a convolution takes that convolution's output, and alone does."""


def fold_batch_norms(network: Network, compute: Compute) -> Network:
    """A copy for inference, with batch norms and DINOv2's adaptation merged into kernels of `compute`'s precision."""
    folded = deepcopy(network).eval()
    for encoder in [module for module in folded.modules() if isinstance(module, DinoV2)]:
        encoder.merge(compute.dtype)
    for block in [module for module in folded.modules() if _is_chain(module)]:
        for (first, convolution), (second, norm) in pairwise(list(block.named_children())):
            if type(convolution) is nn.Conv2d and (rest := _after_norm(norm)) is not None:
                setattr(block, first, fuse_conv_bn_eval(convolution, cast(nn.BatchNorm2d, norm)).to(compute.dtype))
                setattr(block, second, rest)
    return compute.prepare(folded)


def cast_kernels(network: nn.Module, compute: Compute) -> None:
    """Stores kernels at `compute`'s precision, as autocast otherwise converts them anew for every frame.

    Not for a network that switches autocast off for some of its layers.
    """
    for module in network.modules():
        if isinstance(module, nn.Conv2d | nn.Linear):
            module.to(compute.dtype)


def _is_chain(module: nn.Module) -> bool:
    kind = type(module)
    if getattr(kind, "forward", None) is nn.Sequential.forward:
        return len(cast(nn.Sequential, module)) == len(list(module.children()))  # A repeated layer is listed once.
    return kind.__module__.startswith("timm.") and kind.__name__ in _TIMM_CHAINS


def _after_norm(module: nn.Module) -> nn.Module | None:
    """What is left of a batch norm once it is folded; None if it is not one that can be."""
    if not isinstance(module, nn.BatchNorm2d) or not module.track_running_stats:
        return None
    if type(module).__name__ == "BatchNormAct2d":
        return module.get_submodule("act")
    return nn.Identity() if type(module) is nn.BatchNorm2d else None
