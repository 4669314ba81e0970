import pytest
import timm
import torch
from torch import nn

from hilum.runtime.compute import Compute
from hilum.runtime.folding import fold_batch_norms


def norms(network):
    return [module for module in network.modules() if isinstance(module, nn.BatchNorm2d)]


@pytest.mark.parametrize("name", ["mobilenetv2_050", "resnet10t", "densenet121"])
def test_folding_keeps_the_output_and_the_original(name):
    torch.manual_seed(0)
    network, images = timm.create_model(name, features_only=True, out_indices=[1, 2]), torch.rand(2, 3, 32, 32)
    for norm in norms(network):
        norm.running_mean.normal_(0, 0.1), norm.running_var.uniform_(0.8, 1.2), norm.weight.data.uniform_(0.8, 1.2)
    folded = fold_batch_norms(network.eval(), Compute("cpu", "float32"))
    assert len(norms(folded)) < 0.7 * len(norms(network))
    with torch.no_grad():
        torch.testing.assert_close(folded(images), network(images), rtol=1e-3, atol=1e-3)


def test_a_block_of_unknown_wiring_is_left_alone():
    block = nn.ModuleDict({"convolution": nn.Conv2d(3, 3, 1), "norm": nn.BatchNorm2d(3)})
    assert len(norms(fold_batch_norms(block, Compute("cpu")))) == 1
