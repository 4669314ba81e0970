import torch
import torch.nn.functional as F

from hilum.networks.dinov2_adapted import AdaptedDinoV2
from hilum.networks.low_rank import LowRankLinear
from hilum.runtime.compute import Compute
from hilum.runtime.folding import fold_batch_norms


def test_the_gradients_are_those_of_autograd_through_the_whole_kernel():
    torch.manual_seed(0)
    layer, values = LowRankLinear(torch.randn(5, 7), torch.randn(5), 2), torch.randn(2, 3, 7, requires_grad=True)
    torch.nn.init.normal_(layer.up)
    inputs = (values, layer.down, layer.up)
    ours = torch.autograd.grad(layer(values).square().sum(), inputs)
    plain = torch.autograd.grad(F.linear(values, layer.kernel(), layer.bias).square().sum(), inputs)
    torch.testing.assert_close(ours, plain, rtol=1e-4, atol=1e-3)


def test_merging_keeps_the_maps_and_spares_the_encoder_that_others_share():
    torch.manual_seed(0)
    encoder, images = AdaptedDinoV2().eval(), torch.rand(1, 3, 60, 84)
    [published] = encoder.shared(images, [12])
    for name, parameter in encoder.named_parameters():
        if name.endswith(".up"):
            torch.nn.init.normal_(parameter, std=0.05)
    merged = fold_batch_norms(encoder, Compute("cpu", "float32"))
    assert not any(isinstance(layer, LowRankLinear) for layer in merged.modules())
    torch.testing.assert_close(merged(images), encoder(images), rtol=1e-3, atol=1e-4)
    assert not merged.shared(images, [12])[0].allclose(published, atol=0.1)
    torch.testing.assert_close(AdaptedDinoV2().eval().shared(images, [12])[0], published)
