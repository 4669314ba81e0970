"""Convolution and activation as one oneDNN call, with kernels laid out once instead of for every frame."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from hilum.runtime.compute import Compute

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
