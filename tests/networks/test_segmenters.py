import colorsys

import pytest
import torch
from monai.losses import DiceCELoss

from hilum.core.errors import UsageError
from hilum.networks.hsv_threshold import HsvThreshold, to_hsv
from hilum.networks.segmenters import ARCHITECTURES, ENCODERS, SegmentationLoss, Segmenter


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("encoder", ENCODERS)
def test_every_pairing_takes_odd_sizes_and_learns(architecture, encoder):
    network = Segmenter(architecture, encoder, classes=4)
    logits = network(torch.rand(2, 3, 37, 50))
    assert logits.shape == (2, 4, 37, 50)
    logits.square().mean().backward()
    assert next(network.encoder.parameters()).grad.abs().sum() > 0


def test_unknown_names_list_the_choices():
    with pytest.raises(UsageError, match="mobilenet, resnet, vgg"):
        Segmenter(encoder="alexnet")


def test_hsv_agrees_with_colorsys():
    colours = torch.rand(50, 3, generator=torch.Generator().manual_seed(0))
    expected = torch.tensor([colorsys.rgb_to_hsv(*colour) for colour in colours.tolist()])
    assert torch.allclose(to_hsv(colours[..., None, None]).flatten(1), expected, atol=1e-5)


def test_thresholds_are_fitted_through_red():
    images = torch.tensor([[200, 30, 60], [200, 60, 30], [30, 200, 60], [60, 30, 200]], dtype=torch.uint8)
    images = images[..., None, None].expand(-1, -1, 16, 16)
    labels = torch.tensor([2, 2, 0, 1]).view(4, 1, 1, 1).expand(-1, -1, 16, 16)
    assert HsvThreshold().fit(images, labels)(images / 255).argmax(1)[:, 8, 8].tolist() == [2, 2, 0, 0]


def test_loss_agrees_with_monai_and_skips_ignored_pixels():
    torch.manual_seed(0)
    logits, labels = torch.randn(2, 3, 16, 16), torch.randint(3, (2, 1, 16, 16), dtype=torch.uint8)
    reference = DiceCELoss(
        include_background=False, to_onehot_y=True, softmax=True, batch=True, smooth_nr=1, smooth_dr=1
    )
    expected = reference(logits[..., :8], labels[..., :8])
    labels[..., 8:] = 255
    assert SegmentationLoss()(logits, labels) == pytest.approx(float(expected), rel=1e-5)
