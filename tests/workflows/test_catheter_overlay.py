import json
import math

import cv2
import numpy as np
import pytest
import torch
import trimesh
from monai.transforms import Activationsd

from hilum.core.errors import UsageError
from hilum.core.frame import Frame
from hilum.core.specs import validate
from hilum.evaluators.frames import Prediction
from hilum.evaluators.pose import PoseMetric
from hilum.formats.video.writer import write_video
from hilum.guidance.drawing.canvas import Canvas
from hilum.inferers.frame_model import FrameModel
from hilum.runtime.compute import Compute
from hilum.synthetic.video.catheter_clip import LABELS, catheter_clip
from hilum.transforms.frames import PrepareFramed
from hilum.workflows.video.overlay import CatheterOverlay

SHAPE = (208, 304)


@pytest.fixture(scope="module")
def clip():
    return list(catheter_clip(6, SHAPE))


@pytest.fixture
def organ(tmp_path):
    trimesh.creation.icosphere(2, 20).export(tmp_path / "organ.stl")
    return tmp_path / "organ.stl"


def run_on_masks(masks, labels=LABELS, min_pose_score=0, **options):
    """The task with a network that reads the label off the picture's colour channel."""
    prepare, softmax = PrepareFramed("image", SHAPE[::-1]), Activationsd("pred", softmax=True)
    model = FrameModel(torch.nn.Identity(), prepare, Compute("cpu", "float32"), postprocessing=softmax)
    task = CatheterOverlay(model, labels, min_score=0, min_pose_score=min_pose_score, **options)
    frames = (Frame.from_image(255 * np.eye(3, dtype=np.uint8)[mask], n, n / 25) for n, mask in enumerate(masks))
    return task, list(task.process(frames))


def changed_pixels(task, result):
    canvas = Canvas(result.frame.image, task.labels, dict.fromkeys(task.labels, (9, 9, 9)))
    task.draw(canvas, result)
    return (canvas.image != result.frame.image).any(axis=2)


def test_the_model_is_drawn_behind_tools_and_only_with_a_catheter(clip, organ):
    mask = clip[0].mask
    task, (seen, unseen) = run_on_masks([mask, np.where(mask == LABELS["tube"], 0, mask)], mesh=organ)
    changed = changed_pixels(task, seen)
    assert changed[mask == LABELS["tube"]].mean() > 0.9
    assert not changed[mask == LABELS["tool"]].any()
    assert unseen.record == {"pose": None, "pose_status": "no catheter"}
    assert not changed_pixels(task, unseen).any()


def test_a_doubtful_catheter_gets_no_pose_and_no_model(clip, organ):
    task, (result,) = run_on_masks([clip[0].mask], mesh=organ, min_pose_score=0.85)
    assert result.record == {"pose": None, "pose_status": "unsure"}
    assert not changed_pixels(task, result)[clip[0].mask == LABELS["tube"]].any()


def test_weights_without_a_catheter_only_segment(clip, organ):
    labels = {"background": 0, "hook": 1, "grasper": 2}
    task, (result,) = run_on_masks([clip[0].mask], labels)
    assert result.record["pose"] is None
    assert changed_pixels(task, result)[clip[0].mask > 0].all()
    assert "no pose" in task.report().notices[0]
    with pytest.raises(UsageError, match="these weights know background, hook, grasper"):
        run_on_masks([], labels, mesh=organ)


def test_the_pose_metric_measures_a_known_shift(clip):
    class Truth:
        video, mask = "a", clip[0].mask

    _, results = run_on_masks([np.roll(Truth.mask * (Truth.mask == LABELS["tube"]), 5, axis=1), 0 * Truth.mask])
    metric = PoseMetric(LABELS)
    for result in results:
        metric.update(Prediction(extra={"result": result}), Truth, Truth)
    summary = metric.summary()
    assert summary["anchor distance px"] == pytest.approx(10, abs=0.1)
    assert summary["rotation distance rad"] < 0.01
    assert (summary["poses compared"], summary["poses missed"]) == (1, 1)


def test_the_shipped_bundle_finds_a_rendered_tube(tmp_path, hilum, clip, organ):
    write_video(tmp_path / "clip.mp4", [cv2.copyMakeBorder(frame.image, 0, 0, 40, 40, 0) for frame in clip])
    status, output = hilum("overlay", tmp_path / "clip.mp4", "-o", tmp_path, "--mesh", organ, "--anchor=-1,0,-20")
    assert status == 0, output
    for line, frame in zip((tmp_path / "clip/frames.jsonl").read_text().splitlines(), clip, strict=True):
        record = json.loads(line)
        validate(record, "video_frame")
        assert math.dist(record["pose"]["anchor"], np.add(frame.pose.anchor, (40, 0))) < frame.pose.width / 2
    report = json.loads((tmp_path / "clip/report.json").read_text())
    validate(report, "video_report")
    assert report["model"]["anchor_mm"] == [-1, 0, -20]


def test_the_shipped_bundle_on_real_frames(tmp_path, hilum, data_dir):
    larynx = data_dir / "video/larynx"
    arguments = ("--mesh", data_dir / "video/prostate_label.nii.gz", "--save-masks", "--seconds", 0.2)
    assert hilum("overlay", larynx / "images/patient2_seq6", "-o", tmp_path, *arguments)[0] == 0
    masks = sorted((tmp_path / "patient2_seq6/masks").iterdir())
    found = np.array([cv2.imread(path, cv2.IMREAD_UNCHANGED) for path in masks]) == LABELS["tube"]
    true = (
        np.array([cv2.imread(larynx / "masks/patient2_seq6" / path.name, cv2.IMREAD_UNCHANGED) for path in masks]) == 6
    )
    assert len(masks) == 5
    assert (found & true).sum() / (found | true).sum() > 0.7


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--anchor=1,2", "anchor must be three numbers"),
        ("--anchor=900,0,0", "anchor lies far outside the model"),
        ("--axis=0,0,0", "axis must have a direction"),
        ("--diameter-mm=0", "diameter_mm must be"),
    ],
)
def test_wrong_options_get_one_line(tmp_path, hilum, organ, option, message):
    (tmp_path / "a.mp4").touch()
    status, output = hilum("overlay", tmp_path / "a.mp4", "-o", tmp_path / "out", "--mesh", organ, option)
    assert (status, output.count("\n")) == (2, 1)
    assert message in output
