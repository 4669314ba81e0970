from copy import deepcopy

import onnxruntime
import pytest
import torch

from hilum.networks import ChannelRCNN, Detector, VideoTransUHRNet
from hilum.runtime.compute import Compute
from hilum.runtime.engine import use_onnxruntime

NETWORKS = {
    "track": (lambda: VideoTransUHRNet(encoder="test_convnext", widths=(8, 8, 16, 16), hidden=64, layers=1), (3,), 2),
    "guide": (lambda: ChannelRCNN("test_resnet", 3, width=16), (), 2),
    "guide on DINOv2": (lambda: ChannelRCNN("dinov2_adapted", 3, width=16), (), 2),
    "puncture": (lambda: Detector(2, width=4), (), 4),
}


class Moody(torch.nn.Module):
    def forward(self, images):
        return images if images.mean() > 0 else -images


@pytest.mark.parametrize("name", NETWORKS)
@torch.no_grad()
def test_each_heavy_part_runs_in_onnxruntime_and_agrees_with_torch(name, monkeypatch):
    torch.manual_seed(0)
    build, time_axis, parts = NETWORKS[name]
    network, run, sessions = build().eval(), onnxruntime.InferenceSession.run, []
    monkeypatch.setattr(onnxruntime.InferenceSession, "run", lambda *given: sessions.append(given[0]) or run(*given))
    use_onnxruntime(faster := deepcopy(network), Compute("cpu", "float32"))
    for images in torch.rand(3, 1, 3, *time_axis, 64, 64):
        sessions.clear()
        torch.testing.assert_close(faster(images), network(images), atol=1e-3, rtol=1e-3)
    assert len(sessions) == parts


def test_a_users_network_keeps_its_branches():
    use_onnxruntime(network := torch.nn.Sequential(Moody()), Compute("cpu", "float32"))
    assert [float(network(torch.tensor([value]))) for value in (1.0, 1.0, 1.0, -1.0)] == [1, 1, 1, 1]
