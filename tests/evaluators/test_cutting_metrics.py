from types import SimpleNamespace

import numpy as np
import pytest
from skimage.metrics import peak_signal_noise_ratio

from hilum.core.frame import Frame, FrameResult, PictureArea
from hilum.evaluators.cutting import CurveMetric, MaskPrecisionMetric, compare_curves, occlusion_state
from hilum.evaluators.frames import Prediction
from hilum.formats.annotations.records import Annotation
from hilum.guidance.cutting.curve_labels import BAND_HALF_WIDTH
from hilum.guidance.cutting.instance_masks import FoundInstances
from hilum.guidance.cutting.path import CurveStatus, CuttingPlan, Guidance, Segmentation
from hilum.guidance.drawing.polylines import band

LINE = np.array([[50.0, 100], [350, 100]])
CROPPED = PictureArea((250, 400), (20, 30, 400, 250))


def predicted(plan=None, seen=None):
    frame = Frame(np.zeros((*CROPPED.shape, 3), np.uint8), 0, "0", 0.0, CROPPED)
    return Prediction(extra={"result": FrameResult(frame, detail=Guidance(seen, plan, 0.05))})


def test_a_shifted_curve():
    shifted = np.add(LINE, (0, 4))
    figures = compare_curves(shifted, [LINE], (250, 400))
    bands = [band([line], (250, 400), BAND_HALF_WIDTH * 250).astype(float) for line in (LINE, shifted)]
    assert figures["distance px"] == pytest.approx(4)
    assert figures["band IoU"] == pytest.approx(5 / 13, abs=0.02)
    assert figures["l1 %"] == pytest.approx(100 * np.abs(np.subtract(*bands)).mean())
    assert figures["PSNR dB"] == pytest.approx(peak_signal_noise_ratio(*bands, data_range=1))


def test_half_a_curve_has_distance_but_no_offset():
    figures = compare_curves(np.array([[50.0, 100], [200, 100]]), [LINE], (250, 400))
    assert figures["distance px"] == pytest.approx(75 / 4, abs=0.5)
    assert figures["offset px"] < 0.5


def test_rough_and_refined_are_scored_in_source_pixels():
    mask = np.zeros((250, 400), np.uint8)
    mask[105:115, 200:210] = 3
    truth = Annotation(mask, mask, lines=[LINE])
    plan = CuttingPlan(CurveStatus.DRAWN, 1.0, CROPPED.to_picture(np.add(LINE, (0, 10))), CROPPED.to_picture(LINE))
    metric = CurveMetric(lambda annotation: annotation.lines, protected=(3,))
    metric.update(predicted(plan), truth, None)
    metric.update(predicted(CuttingPlan(CurveStatus.BLOCKED)), truth, None)
    summary = metric.summary()
    assert summary["curve where there is a reference"] == summary["no safe path"] == 0.5
    assert (summary["refined distance px"], summary["rough distance px"]) == pytest.approx((0, 10))
    assert (summary["refined crosses protected"], summary["rough crosses protected"]) == (0, 1)


@pytest.mark.parametrize(("count", "precision"), [(1, 1.0), (0, 0.0)])
def test_mask_ap_of_an_exact_object_and_of_none(count, precision):
    mask = np.zeros((250, 400), np.uint8)
    mask[85:195, 115:305] = 1
    truth = Annotation(mask, mask, np.array([[115, 85, 305, 195]], np.float32), np.array([1]))
    arrays = np.array([1]), np.array([0.9]), np.array([[0.25, 0.25, 0.75, 0.75]]), np.ones((1, 1, 28, 28), np.float32)
    maps = np.stack([1 - mask, mask])[:, 30:, 20:].astype(np.float32)
    seen = Segmentation(maps, mask, FoundInstances(*(array[:count] for array in arrays)))
    metric = MaskPrecisionMetric({"background": 0, "tool": 1})
    metric.update(predicted(seen=seen), truth, None)
    assert metric.summary()["mask AP50-95"] == pytest.approx(precision)


@pytest.mark.parametrize(
    ("flags", "state"), [({"AO"}, "appliance occlusion"), ({"Complete_Visible"}, "completely visible"), ({"x"}, None)]
)
def test_occlusion_states(flags, state):
    assert occlusion_state(None, SimpleNamespace(flags=flags)) == state
