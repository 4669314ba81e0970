import numpy as np
import pytest
import torch
import torch.nn.functional as F

from hilum.guidance.drawing.label_maps import enlarge_labels, find_objects


def test_enlarging_agrees_with_torch():
    probabilities = (3 * torch.randn(4, 9, 12, generator=torch.Generator().manual_seed(0))).softmax(0)
    expected = F.interpolate(probabilities[None], (90, 130), mode="bilinear")[0].argmax(0).numpy()
    assert np.mean(enlarge_labels(probabilities.numpy(), (90, 130)) == expected) > 0.99


def test_small_and_weak_regions_are_erased():
    chance = np.zeros((40, 60), np.float32)
    chance[5:15, 10:30], chance[25:35, 10:30], chance[20, 50] = 0.9, 0.55, 0.9
    mask = (chance > 0.5).astype(np.uint8)
    (found,) = find_objects(mask, np.stack([1 - chance, chance]), {"background": 0, "a": 1}, 0.01, 0.6)
    assert (found.label, found.box, found.score) == ("a", (10, 5, 30, 15), pytest.approx(0.9))
    assert mask.sum() == 200
