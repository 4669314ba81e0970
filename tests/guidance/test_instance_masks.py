import numpy as np

from hilum.guidance.cutting.instance_masks import FoundInstances


def test_each_region_is_an_object_whose_outline_gives_it_back():
    y, x = np.ogrid[:60, :100]
    weak, sure = np.hypot(x - 20, y - 30) < 12, (abs(x - 70) < 20) & (abs(y - 20) < 5)
    tool = 0.7 * weak + 0.95 * sure
    tool[55, 90] = 1
    maps = np.stack([1 - tool, 0 * tool, tool]).astype(np.float32)
    found = FoundInstances.of_regions(maps)
    assert found.labels.tolist() == [2, 2]
    np.testing.assert_allclose(found.scores, [0.95, 0.7], atol=1e-5)
    np.testing.assert_allclose(found.boxes[0] * (100, 60, 100, 60), [51, 16, 90, 25])
    assert [(found.outline(at, maps, (60, 100)) != truth).sum() < 10 for at, truth in enumerate((sure, weak))] == [1, 1]
    assert FoundInstances.of_regions(maps[:2]).boxes.shape == (0, 4)
