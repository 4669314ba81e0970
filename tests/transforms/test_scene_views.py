import numpy as np
import torch

from hilum.transforms.augmentation.scene_views import varied_views


def test_each_view_of_one_picture_differs_and_a_seed_repeats_them():
    pictures = np.random.default_rng(0).integers(0, 256, (1, 40, 40, 3), np.uint8).repeat(64, 0)

    def views():
        torch.manual_seed(0)
        return varied_views(pictures, (48, 32), np.random.default_rng(0))

    first = views()
    assert first.shape == (64, 3, 32, 48)
    assert 0 <= first.min() < first.max() <= 1
    assert len(first.unique(dim=0)) == 64
    assert torch.equal(first, views())
