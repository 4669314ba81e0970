import torch
import torch.nn.functional as F

from hilum.networks.region_conv import RegionAwareConv


def test_each_pixel_is_filtered_with_the_kernel_of_its_region():
    torch.manual_seed(0)
    conv, features = RegionAwareConv(6, regions=3), torch.randn(2, 6, 5, 7)
    result = conv(features)
    pixels = features.flatten(2).transpose(1, 2)
    regions = conv.guide(pixels).argmax(2).view(2, 5, 7)
    assert regions.unique().tolist() == [0, 1, 2]
    for image, kernels in enumerate(conv.kernels(pixels)):
        for region in range(3):
            expected = F.conv2d(features[image], kernels[:, region].T[..., None, None])
            inside = regions[image] == region
            torch.testing.assert_close(result[image][:, inside], expected[:, inside])


def test_regions_are_hard_but_have_the_gradient_of_the_softmax():
    torch.manual_seed(0)
    conv, pixels, upstream = RegionAwareConv(6, regions=3), torch.randn(2, 9, 6), torch.randn(2, 9, 3)
    membership = conv.membership(pixels)
    assert membership.unique().tolist() == [0, 1]
    (found,) = torch.autograd.grad(membership, conv.guide.weight, upstream)
    (expected,) = torch.autograd.grad(conv.guide(pixels).softmax(2), conv.guide.weight, upstream)
    torch.testing.assert_close(found, expected)
