"""Making a trained 2D network cheaper to run, without changing what it computes."""

from copy import deepcopy
from itertools import pairwise
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from hilum.runtime.compute import Compute, Network

_ACTIVATIONS: dict[type, str] = {nn.SiLU: "swish", nn.ReLU: "relu", nn.Sigmoid: "sigmoid"}


class _FusedConvolution(nn.Module):
    def __init__(self, convolution: nn.Conv2d, activation: str) -> None:
        super().__init__()
        # Plain tensors, which a module looks up much faster than its parameters.
        self._weight = convolution.weight.detach()
        self._bias = None if convolution.bias is None else convolution.bias.detach()
        self._layout = (convolution.padding, convolution.stride, convolution.dilation, convolution.groups)
        self._activation = activation
        self._kernels: dict[torch.Size, Tensor] = {}

    def forward(self, features: Tensor) -> Tensor:
        weight, shape = self._weight, features.shape
        if shape not in self._kernels:
            self._kernels[shape] = torch.ops.mkldnn._reorder_convolution_weight(weight, *self._layout, list(shape))
        if features.dtype != weight.dtype:
            features = features.to(weight.dtype)
        return torch.ops.mkldnn._convolution_pointwise.default(
            features, self._kernels[shape], self._bias, *self._layout, self._activation, [], ""
        )


def fuse_activations(network: nn.Module, compute: Compute) -> None:
    """Speeds up, in place, a network whose batch norms are folded and whose input keeps its size.

    These are the operators that torch.compile would emit, without its need for a C++ compiler. Off x86 CPUs, the
    network is left as it is.
    """
    is_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    if compute.device.type != "cpu" or not is_x86 or not torch.backends.mkldnn.is_available():
        return
    for chain in [module for module in network.modules() if type(module).forward is nn.Sequential.forward]:
        for name in [name for name, step in chain.named_children() if isinstance(step, nn.Identity)]:
            delattr(chain, name)
        for (first, step), (second, following) in pairwise(list(chain.named_children())):
            if type(step) is not nn.Conv2d or type(following) not in _ACTIVATIONS:
                continue
            if step.padding_mode == "zeros" and not isinstance(step.padding, str):
                setattr(chain, first, _FusedConvolution(step.to(compute.dtype), _ACTIVATIONS[type(following)]))
                delattr(chain, second)


_TIMM_CHAINS = {"BasicBlock", "DenseLayer", "DepthwiseSeparableConv", "EfficientNetFeatures", "InvertedResidual"}
"""Blocks in which a batch norm that is listed after a convolution takes that convolution's output, and alone does."""


def fold_batch_norms(network: Network, compute: Compute) -> Network:
    """A copy for inference, with batch norms merged into the convolutions before them, at `compute`'s precision."""
    folded = deepcopy(network).eval()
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
    return kind.forward is nn.Sequential.forward or (
        kind.__module__.startswith("timm.") and kind.__name__ in _TIMM_CHAINS
    )


def _after_norm(module: nn.Module) -> nn.Module | None:
    """What is left of a batch norm once it is folded; None if it is not one that can be."""
    if not isinstance(module, nn.BatchNorm2d) or not module.track_running_stats:
        return None
    if type(module).__name__ == "BatchNormAct2d":
        return module.get_submodule("act")
    return nn.Identity() if type(module) is nn.BatchNorm2d else None
