import pytest
import torch
from torch import nn

from hilum.core.errors import UsageError
from hilum.inferers.tri_axis import TriAxisInferer
from hilum.networks.lungs import DilatedConvolutions, TriAxisNetwork, slab_loss
from hilum.runtime.compute import Compute
from hilum.runtime.folding import fold_batch_norms


@pytest.fixture
def network():
    torch.manual_seed(0)
    network = TriAxisNetwork(widths=(8, 8, 16))
    network(torch.randn(1, 1, 20, 20, 20) * 500)  # Gives the normalisation layers statistics.
    return network.eval().requires_grad_(False)


@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 17, 23), (16, 8, 24)])
def test_the_inferer_and_a_folded_network_give_the_networks_vote_at_any_size(network, shape):
    image = torch.randn(1, 1, *shape) * 500
    vote = network(image)
    assert vote.shape == image.shape
    torch.testing.assert_close(
        TriAxisInferer(pixels_per_pass=300)(image, fold_batch_norms(network, Compute("cpu", "float32"))).as_tensor(),
        vote,
    )


def test_each_axis_has_its_own_model_and_an_equal_vote(network):
    for view, logit in zip(network.views, (20, 20, -20), strict=True):
        nn.init.zeros_(view.head.weight)
        nn.init.constant_(view.head.bias, logit)
    image = torch.zeros(1, 1, 6, 7, 8)
    vote = TriAxisInferer()(image, network)
    torch.testing.assert_close(vote.as_tensor(), torch.full_like(image, 2 / 3))
    assert vote.meta["agreement"] == {"transverse": 1, "coronal": 1, "sagittal": 0}
    assert TriAxisInferer("sagittal")(image, network).max() < 0.01


@pytest.mark.parametrize("axis", range(3))
def test_a_view_sees_only_its_slab_and_one_slice_on_each_side(network, axis):
    image = torch.zeros(1, 1, 12, 12, 12)
    changed = image.clone()
    changed.select(2 + axis, 5).fill_(-800)
    difference = (network.along(axis, image) - network.along(axis, changed))[0, 0].movedim(axis, 0)
    assert difference.flatten(1).any(dim=1).nonzero().flatten().tolist() == [3, 4, 5, 6, 7, 8]


def test_the_dilated_module_has_five_branches_and_seven_convolutions():
    module = DilatedConvolutions(4)
    dilated = [layer for layer in module.modules() if getattr(layer, "kernel_size", None) == (3, 3)]
    assert (len(module.branches) + 1, len(dilated)) == (5, 7)


def test_the_loss_reaches_every_weight(network):
    network.train().requires_grad_(True)
    batch = {"image": [torch.randn(2, 5, 16, 16) * 500] * 3, "label": [torch.rand(2, 3, 16, 16)] * 3}
    sum(slab_loss(network, batch).values()).backward()
    assert all(parameter.grad.any() for parameter in network.parameters())


def test_an_unknown_axis_is_a_usage_error():
    with pytest.raises(UsageError, match="axial"):
        TriAxisInferer(["axial"])
