import numpy as np
import pytest

from hilum.core.puncture import ForceRecording, Phase
from hilum.formats.tables.force import read_force
from hilum.guidance.puncture.force_fit import fit_force
from hilum.synthetic.needle_force import Specimen, uneven_clock


def in_and_out(rate_hz):
    rng = np.random.default_rng(0)
    specimen = Specimen.random([("skin", 8), ("tumour", 22)], 5, rng)
    time_s = uneven_clock(13, rate_hz, rng)
    return specimen, specimen.record(time_s, np.minimum(5 * time_s, 30) - 5 * (time_s - 6.5).clip(0), rng)


@pytest.mark.parametrize("rate_hz", [50, 2000])
def test_the_fit_recovers_the_simulated_layers(rate_hz):
    specimen, recording = in_and_out(rate_hz)
    fit = fit_force(recording)
    assert len(fit.ruptures) == 2
    assert fit.r_squared > 0.99
    for found, true in zip(fit.model.layers, specimen.model.layers, strict=True):
        assert (found.contact_mm, found.rupture_mm) == pytest.approx((true.contact_mm, true.rupture_mm), abs=0.2)
        assert (found.stiffness, found.cutting_n, found.friction) == pytest.approx(
            (true.stiffness, true.cutting_n, true.friction), rel=0.2
        )


@pytest.mark.parametrize("has_depth", [True, False])
def test_the_four_phases_come_in_order(has_depth):
    _, recording = in_and_out(100)
    fit = fit_force(recording if has_depth else ForceRecording(recording.time_s, recording.force_n))
    starts, phases = zip(*fit.phases, strict=True)
    assert phases[:6] == (Phase.PRE_PUNCTURE, *[Phase.DEFORMATION, Phase.INSERTION] * 2, Phase.WITHDRAWAL)
    assert starts[2:6] == pytest.approx((1.6, 4.1, 4.4, 6.6), abs=0.15)


def test_noise_alone_has_no_model():
    fit = fit_force(ForceRecording(np.arange(500) / 100, np.random.default_rng(0).normal(0.3, 0.01, 500)))
    assert (fit.model, fit.main_rupture) == (None, None)


def test_a_real_curve_against_time_has_one_rupture_though_force_falls_thrice(data_dir):
    fit = fit_force(read_force(data_dir / "force/time_force.csv"))
    assert [rupture.time_s for rupture in fit.ruptures] == pytest.approx([1.21], abs=0.03)
    assert fit.r_squared > 0.98
    assert Phase.WITHDRAWAL in dict(fit.phases).values()


def test_a_real_unsorted_curve_against_depth(data_dir):
    fit = fit_force(read_force(data_dir / "force/depth_force.csv", "depth:m,force:N"))
    assert [rupture.depth_mm for rupture in fit.ruptures] == pytest.approx([19.2, 29.9, 32.7, 36.7], abs=0.2)
    assert fit.main_rupture is fit.ruptures[0]
    assert fit.r_squared > 0.98
