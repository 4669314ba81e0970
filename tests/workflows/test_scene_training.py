"""The scene check through the commands: what it withholds, and how weights come by it."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from hilum import api
from hilum.core.specs import validate
from hilum.formats.video.writer import write_video
from hilum.inferers.frame_steps import FrameSteps
from hilum.inferers.scene_check import UNFAMILIAR_ABOVE, CloudCheck, load_scene_check
from hilum.runtime.weights import add_validation, read_card
from hilum.synthetic.video.catheter_clip import catheter_clip
from hilum.synthetic.video.polyp_clip import polyp_clip
from hilum.synthetic.video.puncture_clip import write_demo_insertion
from hilum.synthetic.video.scenes import RENDERERS
from hilum.workflows.puncture_detection import open_session

QUICK = {"epochs": 1, "steps_per_epoch": 1, "batch_size": 2, "size": [64, 64]}
BARS = (
    np.array([[[235, 235, 16], [16, 235, 235], [235, 16, 235], [16, 16, 235]]], np.uint8).repeat(240, 0).repeat(80, 1)
)


def records(case):
    lines = [json.loads(line) for line in (case.folder / "frames.jsonl").read_text().splitlines()]
    for line in lines:
        validate(line, "video_frame")
    return lines


def write_frames(folder, images):
    folder.mkdir(parents=True)
    for place, image in enumerate(images):
        Image.fromarray(image).save(folder / f"{place}.png")
    return folder


@pytest.fixture(scope="module")
def shipped(bundles_dir):
    return bundles_dir / "catheter_overlay" / "models" / "model.pt"


@pytest.fixture(scope="module")
def ultrasound(tmp_path_factory):
    return write_frames(tmp_path_factory.mktemp("foreign") / "scan", map(RENDERERS["ultrasound"], range(2)))


@pytest.mark.parametrize(
    ("task", "scene", "nothing"),
    [
        ("overlay", "ultrasound/images", {"pose": None, "pose_status": "unfamiliar scene"}),
        ("overlay", "polyps/images/seq04", {"pose": None}),
        ("guide", "robot/clip2.avi", {"curve": None}),
        ("track", "cholecystectomy/images/video126", {}),
        ("guide", "larynx/images/patient2_seq6", {"curve": None, "curve_status": "unfamiliar scene"}),
        ("puncture", "polyps/images/seq04", {}),
    ],
)
def test_real_foreign_frames_get_no_findings_and_a_reason(data_dir, tmp_path, monkeypatch, task, scene, nothing):
    monkeypatch.setattr(FrameSteps, "preprocess", lambda *_: pytest.fail("a withheld frame went to the network"))
    [case] = getattr(api, task)(data_dir / "video" / scene, tmp_path, seconds=0.1, save_masks=True)
    for line in records(case):
        assert line.items() >= {"objects": [], "unfamiliar": True, **nothing}.items()
        assert not np.array(Image.open(case.folder / "masks" / f"{line['frame']}.png")).any()
    validate(case.report, "video_report")
    assert (case.status, case.report["scene_check"]["unfamiliar_frames"]) == ("done", 3)
    assert case.reason == " ".join(case.report["notices"])
    assert case.reason.startswith("No findings on 3 of 3 frames")
    assert "No findings on 3 of 3 frames" in (case.folder / "report.html").read_text()


def test_real_needle_clips_are_familiar(data_dir, tmp_path):
    cases = api.puncture(data_dir / "video/needle/images", tmp_path)
    assert [case.report["scene_check"]["unfamiliar_frames"] for case in cases] == [0, 0]


def test_only_the_foreign_stretch_is_withheld_unless_the_check_is_off(hilum, tmp_path):
    own = [frame.image for frame in polyp_clip(2, (240, 320))]
    clip = write_frames(tmp_path / "clip", [*own, BARS, *own])
    [case] = api.track(clip, tmp_path / "on")
    assert [line["unfamiliar"] for line in records(case)] == [False, False, True, False, False]
    assert [len(line["objects"]) for line in records(case)] == [1, 1, 0, 1, 1]
    assert case.report["scene_check"] == {"learnt": "colonoscopy", "unfamiliar_frames": 1, "spans_s": [[0.08, 0.12]]}
    status, output = hilum("track", clip, "-o", tmp_path / "off", "--no-scene-check")
    assert status == 0
    assert ["No findings on 1 of 5 frames" in line for line in output.splitlines()] == [True, False]
    assert "unfamiliar" not in (tmp_path / "off/clip/frames.jsonl").read_text()


def test_force_can_stop_a_needle_on_an_unfamiliar_picture_but_not_advance_it(tmp_path):
    demo = write_demo_insertion(tmp_path)
    demo["plan_file"].write_text(json.dumps(json.loads(demo["plan_file"].read_text()) | {"protected": []}))
    images = [BARS] * 25
    write_video(tmp_path / "other.mp4", images)

    def states(**options):
        [case] = api.puncture(
            tmp_path / "other.mp4", tmp_path / "out", **demo | {"dataset_dir": tmp_path / "other.mp4"}, **options
        )
        return [line["state"] for line in records(case)]

    assert "continue" in {state["advice"] for state in states(scene_check=False)}
    checked = states()
    assert {(state["advice"], state["image"], state["tip"]) for state in checked} == {("stop", "unfamiliar", None)}
    assert checked[-1]["reason"] == "unfamiliar scene"

    session = open_session(demo["plan_file"], demo["mm_per_pixel"])
    for step in range(200):
        session.add_force(step / 200, 0.001 * (step % 3) + 2 * (step > 150), step / 25)
    state = session.add_image(1.0, images[0])
    assert (state.advice, state.image) == ("stop", "unfamiliar")
    assert state.reason.startswith("force")


def test_a_check_is_added_without_changing_the_network(shipped, labelled_frames, tmp_path):
    options = {"weights": shipped, "scene_only": True, "scene_name": "my surgery"}
    weights = api.train("overlay", labelled_frames, tmp_path, **options, **QUICK)
    before, after = torch.load(shipped), torch.load(weights)
    assert list(before) == list(after)
    assert all(torch.equal(before[name], after[name]) for name in before)
    assert read_card(weights).settings == read_card(shipped).settings
    check = load_scene_check(weights)
    assert check.learnt == "my surgery"
    assert (
        check.strangeness(next(catheter_clip(1, (96, 128), seed=7)).image)
        < UNFAMILIAR_ABOVE
        < check.strangeness(RENDERERS["ultrasound"](7))
    )


def test_every_run_learns_a_check_and_examples_can_narrow_it(shipped, labelled_frames, ultrasound, tmp_path):
    weights = api.train("overlay", labelled_frames, tmp_path / "run", weights=shipped, **QUICK)
    assert read_card(weights).terms == read_card(shipped).terms
    [case] = api.overlay(ultrasound, tmp_path / "out", weights=weights)
    assert "2 of 2 frames, which do not look like their training videos" in case.reason

    similar = [frame.image for frame in catheter_clip(2, (96, 128), seed=7)]
    assert load_scene_check(weights).strangeness(similar[0]) < UNFAMILIAR_ABOVE
    foreign = write_frames(tmp_path / "similar", similar)
    api.train("overlay", labelled_frames, tmp_path / "run", weights=shipped, foreign=[foreign], **QUICK)
    assert load_scene_check(weights).strangeness(similar[0]) > UNFAMILIAR_ABOVE


def test_weights_of_the_first_release_keep_their_check_and_their_card(old_release, ultrasound, tmp_path):
    old_release("copy", "overlay", "-o", tmp_path / "old")
    old = read_card(source := tmp_path / "old/models/model.pt")
    assert isinstance(load_scene_check(source), CloudCheck)  # The shipped file gets today's; a site's keeps its own.
    add_validation(source, weights := tmp_path / "model.pt", {"held_out": []})
    assert (read_card(weights).settings["labels"], read_card(weights).terms) == (old.settings["labels"], old.terms)
    assert (list(torch.load(weights)), list(vars(torch.load(weights)))) == (list(torch.load(source)), ["hilum_card"])
    write_frames(tmp_path / "in" / "own", [RENDERERS["catheter"](0)])
    shutil.copytree(ultrasound, tmp_path / "in" / "scan")
    cases = api.overlay(tmp_path / "in", tmp_path / "out", weights=weights)
    assert [case.report["scene_check"]["unfamiliar_frames"] for case in cases] == [0, 2]


def test_wrong_usage_is_refused_before_training(hilum, labelled_frames, tmp_path):
    for options, status, cause in (
        (["--scene-only"], 2, "needs weights"),
        (["--foreign", labelled_frames], 2, "names the training data"),
        (["--foreign", tmp_path / "absent"], 1, "absent: no such file"),
    ):
        result = hilum(
            "train", "overlay", labelled_frames, "-o", tmp_path / "run", "--set", "pretrained=false", *options
        )
        assert (result[0], cause in result[1]) == (status, True), result
    assert not (tmp_path / "run").exists()
