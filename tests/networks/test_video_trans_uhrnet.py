import pytest
import torch

from hilum.networks.video_trans_uhrnet import VideoTransUHRNet

TINY = {"encoder": "test_convnext", "widths": (8, 8, 16, 16), "hidden": 64, "layers": 1}


def build(**changes):
    torch.manual_seed(0)
    network = VideoTransUHRNet(**TINY | changes)
    if network.context is not None:
        torch.nn.init.normal_(network.context.correction.weight)
    return network.eval()


@pytest.mark.parametrize(
    "changes",
    [{}, {"temporal": False}, {"regions": 0}, {"uhrnet": False}, {"layers": 0}, {"widths": (8, 8, 16)}],
    ids=str,
)
def test_every_variant_trains_all_its_parameters(changes):
    network = build(classes=3, **changes).train()
    logits = network(torch.rand(2, 3, 3, 64, 96))
    logits.square().mean().backward()
    assert logits.shape == (2, 3, 3, 64, 96)
    assert [name for name, parameter in network.named_parameters() if parameter.grad is None] == []


@torch.no_grad()
def test_clips_in_a_batch_do_not_mix():
    network = build()
    clips = torch.rand(3, 3, 4, 64, 64)
    alone = torch.cat([network(clip[None]) for clip in clips])
    torch.testing.assert_close(network(clips), alone, atol=1e-5, rtol=0)


@pytest.mark.parametrize(("temporal", "touched"), [(True, [1, 2, 3]), (False, [2])])
@torch.no_grad()
def test_a_frame_reaches_its_neighbours_and_no_further(temporal, touched):
    network = build(temporal=temporal)
    clip = torch.rand(1, 3, 5, 64, 64)
    changed = clip.clone()
    changed[:, :, 2] = 0
    difference = (network(clip) - network(changed)).abs().amax((0, 1, 3, 4))
    assert (difference > 1e-6).nonzero().flatten().tolist() == touched
