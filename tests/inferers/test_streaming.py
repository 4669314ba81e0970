import numpy as np
import pytest
import torch
from monai.inferers import SimpleInferer

from hilum.core.frame import Frame
from hilum.guidance.tracking.scene_cuts import CutDetector
from hilum.inferers.frame_model import FrameModel
from hilum.inferers.streaming import ClipModel, StreamingInferer
from hilum.networks.video_trans_uhrnet import VideoTransUHRNet
from hilum.runtime.compute import Compute
from hilum.synthetic.video.polyp_clip import polyp_clip
from hilum.transforms.frames import PrepareFramed

PAST = torch.tensor([[0, 0], [0, 0], [0, 1], [1, 2], [2, 3]])


@pytest.fixture
def network():
    torch.manual_seed(0)
    network = VideoTransUHRNet(encoder="test_convnext", widths=(8, 8, 16, 16), hidden=64, layers=1)
    torch.nn.init.normal_(network.context.correction.weight)
    return network.eval().requires_grad_(False)


@pytest.fixture
def images():
    return np.random.default_rng(0).integers(0, 256, (5, 64, 64, 3), np.uint8)


def as_clip(images):
    return torch.from_numpy(np.array(images)).permute(3, 0, 1, 2)[None] / 255


def stream(network, images, inferer=None, live=False, cuts=None):
    parts = FrameModel(
        network, PrepareFramed("image", (64, 64)), Compute("cpu", "float32"), inferer or StreamingInferer()
    )
    return ClipModel(parts, cuts).stream((Frame.from_image(image, index) for index, image in enumerate(images)), live)


def logits(results):
    return torch.stack([result.output for result in results], 1)[None]


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("threads", [1, 2])
def test_streaming_equals_the_whole_clip_and_encodes_each_frame_once(network, images, threads):
    expected, encoded, before = network(as_clip(images)), [], torch.get_num_threads()
    network.encoder.register_forward_hook(lambda _, inputs, output: encoded.append(len(inputs[0])))
    torch.set_num_threads(threads)
    try:
        assert_same(logits(stream(network, images)), expected)
    finally:
        torch.set_num_threads(before)
    assert sum(encoded) == len(images)


@pytest.mark.parametrize("causal", [False, True])
def test_the_inferer_equals_the_whole_clip(network, images, causal):
    clip = as_clip(images)
    assert_same(StreamingInferer(causal)(clip, network), network(clip, PAST if causal else None))


def test_live_video_is_causal_and_never_read_ahead(network, images):
    source = iter(images)
    results = stream(network, source, live=True)
    first_three = [next(results) for _ in range(3)]
    assert len(list(source)) == 2
    assert_same(logits(first_three), network(as_clip(images), PAST)[:, :, :3])


def test_another_inferer_is_given_whole_windows(network, images):
    assert_same(logits(stream(network, images, SimpleInferer())), network(as_clip(images)))


def test_a_cut_gives_what_two_videos_would(network):
    one = [frame.image for frame in polyp_clip(3, (64, 64), seed=0)]
    other = [np.roll(frame.image // 2, 32, axis=1) for frame in polyp_clip(3, (64, 64), seed=1)]
    results = list(stream(network, one + other, cuts=CutDetector()))
    assert [result.is_cut for result in results] == [False, False, False, True, False, False]
    assert_same(logits(results), torch.cat([network(as_clip(one)), network(as_clip(other))], 2))
