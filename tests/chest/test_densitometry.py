import numpy as np
import pytest

from hilum.chest.lungs.densitometry import blood_is_enhanced, emphysema_comparability, measure_lungs
from hilum.chest.lungs.noise import tracheal_noise_hu
from hilum.core.scan import CtScan


def test_figures_match_plain_numpy(phantom):
    measured = measure_lungs(phantom.ct, phantom.lungs)
    for name, mask in {"left": phantom.lungs.array == 2, "both": phantom.lungs.array > 0}.items():
        values = phantom.ct.array[mask]
        assert measured[name].volume_ml == pytest.approx(values.size * 1.25 / 1000, abs=0.1)
        assert measured[name].mean_hu == pytest.approx(values.mean(), abs=0.1)
        assert measured[name].percentile_15_hu == pytest.approx(np.percentile(values, 15), abs=1)
        functioning = (values >= -950) & (values <= -500)
        assert measured[name].functioning_ml == pytest.approx(functioning.sum() * 1.25 / 1000, abs=0.1)
        shares = 100 * np.histogram(values, [-2000, -950, -700, -300, 5000])[0] / values.size
        assert list(measured[name].band_percent.values()) == pytest.approx(shares, abs=0.01)


@pytest.mark.parametrize("noise_hu", [10, 60])
def test_noise_is_read_in_the_trachea(phantom, noise_hu):
    air = np.random.default_rng(0).normal(-1000, noise_hu, np.count_nonzero(phantom.airways.array))
    ct = phantom.ct.with_array(phantom.ct.array.copy())
    ct.array[phantom.airways.array > 0] = air
    assert tracheal_noise_hu(ct, phantom.lungs) == pytest.approx(noise_hu, rel=0.1)
    ct.array[phantom.airways.array > 0] = 0
    assert tracheal_noise_hu(ct, phantom.lungs) is None


def test_contrast_is_seen_in_the_blood(phantom):
    enhanced = np.where((phantom.ct.array > 20) & (phantom.ct.array < 110), phantom.ct.array + 200, phantom.ct.array)
    assert blood_is_enhanced(phantom.ct, phantom.lungs) is False
    assert blood_is_enhanced(phantom.ct.with_array(enhanced), phantom.lungs) is True
    assert blood_is_enhanced(phantom.ct, phantom.lungs.with_array(2 * phantom.lungs.array % 3)) is False
    assert blood_is_enhanced(phantom.ct, phantom.lungs.with_array(phantom.lungs.array % 2)) is None


@pytest.mark.parametrize(
    ("changes", "comparable", "word"),
    [
        ({}, True, "thin"),
        ({"sharp_kernel": True}, False, "sharp kernel"),
        ({"contrast": True}, False, "contrast"),
        ({"slice_thickness_mm": 5.0}, False, "5 mm slices"),
        ({"expiration": True}, False, "expiration"),
        ({"expiration": None}, None, "expiration"),
        ({"sharp_kernel": None}, None, "sharp kernel"),
        ({"sharp_kernel": None, "noise_hu": 12}, True, "low noise"),
        ({"sharp_kernel": None, "noise_hu": 22}, None, "sharp kernel"),
        ({"sharp_kernel": None, "noise_hu": 35}, False, "noise of a sharp kernel"),
        ({"noise_hu": 35}, True, "smooth kernel"),
        ({"noise_hu": 60}, False, "heavy noise"),
    ],
)
def test_the_emphysema_index_is_comparable_only_on_plain_thin_smooth_scans(phantom, changes, comparable, word):
    found = emphysema_comparability(CtScan(phantom.ct, 1.25, **{"sharp_kernel": False, "contrast": False} | changes))
    assert found.comparable is comparable
    assert word in found.reason
