"""From a video without labels to weights: picking frames, taking them back, checking them and the teacher."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from hilum import api
from hilum.core.errors import InputError
from hilum.formats.annotations.dataset import open_dataset
from hilum.formats.annotations.raster import outline_mask, rasterise_shapes
from hilum.formats.video.writer import write_video
from hilum.runtime.weights import read_card, read_tensors
from hilum.synthetic.video.catheter_clip import catheter_clip
from hilum.workflows import choose_encoder, load_job, open_training_data
from hilum.workflows.training.video import teacher
from hilum.workflows.training.video.picking import most_telling

LABELS = {"background": 0, "tool": 1, "tube": 2}


def iou(first, second):
    return (first & second).sum() / (first | second).sum()


def test_each_kind_of_view_is_picked_once_and_known_ones_last():
    views = torch.eye(3).repeat_interleave(torch.tensor([20, 5, 2]), 0)
    assert views[most_telling(views, [], 3)].argmax(1).tolist() == [0, 1, 2]
    assert views[most_telling(views, [views[0]], 2)].argmax(1).tolist() == [1, 2]


def test_outlines_give_the_mask_back_with_its_holes():
    y, x = np.ogrid[-150:150, -200:200]
    mask = np.select([np.hypot(x, y) < limit for limit in (25, 60, 120)], [2, 0, 1]).astype(np.uint8)
    drawn = rasterise_shapes(outline_mask(mask, LABELS), lambda shape: LABELS[shape.label], (400, 300)).mask
    assert min(iou(drawn == value, mask == value) for value in range(3)) > 0.93


def test_picked_frames_count_only_once_a_person_has_seen_them(tmp_path):
    frames = list(catheter_clip(5, (240, 320)))
    write_video(video := tmp_path / "QUILL.mp4", [frame.image for frame in frames])

    def pick(count, **options):
        paths = {"dataset_dir": video, "output_dir": tmp_path / "picked"}
        return load_job("overlay", "pick", paths | {"pick": count, **options}).run()

    ticked, changed, _ = pick(3, weights="overlay")
    with pytest.raises(InputError, match="only 3 picked frames that nobody has changed"):
        open_dataset(tmp_path / "picked")
    ticked.write_text(ticked.read_text().replace('"checked": false', '"checked": true'))
    document = json.loads(changed.read_text())
    document["shapes"][0]["points"][0][0] += 1
    changed.write_text(json.dumps(document))
    before = {path: path.read_bytes() for path in tmp_path.glob("picked/*/*")}
    assert [json.loads(path.read_text())["shapes"] for path in pick(9)] == [[], []]
    assert before == {path: path.read_bytes() for path in before}
    assert not any("QUILL" in str(path) or b"QUILL" in content for path, content in before.items())

    data = open_dataset(tmp_path / "picked", classes=LABELS)
    assert {frame.source for frame in data.split("all")} == {ticked, changed}
    assert "3 picked frames that nobody" in data.describe()
    for frame in data.split("all"):
        assert iou(data.annotation(frame).mask == 2, frames[int(frame.name[-6:])].mask == 2) > 0.8


def test_a_check_counts_the_classes_and_writes_nothing(labelled_frames, tmp_path, capsys):
    api.train("overlay", labelled_frames, tmp_path / "run", check_only=True, encoder_dir=tmp_path / "absent")
    assert "Frames with tube: train 4, validation 2, test 2." in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_a_few_frames_of_one_video_all_train_and_teach_the_labels_of_another(labelled_frames, tmp_path, monkeypatch):
    for name, value in (("_SIZE", (168, 126)), ("_STEPS", 60)):
        monkeypatch.setattr(teacher, name, value)
    torch.manual_seed(0)
    shutil.copytree(labelled_frames, tmp_path / "few", ignore=shutil.ignore_patterns("case[123]"))
    assert len(open_dataset(tmp_path / "few").split("train")) == 1
    data = open_training_data(tmp_path / "few", unlabelled=labelled_frames / "images/case1", unlabelled_frames=2)
    assert [frame.video.split()[0] for frame in data.split("train")] == ["case0"] * 2 + ["model-labelled"] * 2
    for frame, truth in zip(data.split("train")[2:], catheter_clip(2, (96, 128), seed=1), strict=True):
        assert iou(data.annotation(frame).mask == 2, truth.mask == 2) > 0.6


def test_a_few_frames_train_a_head_on_dinov2_without_a_download(labelled_frames, tmp_path):
    options = {"size": [168, 126], "epochs": 1, "steps_per_epoch": 60, "batch_size": 2, "scene_check": None}
    weights = api.train("overlay", labelled_frames, tmp_path / "run", encoder_dir=tmp_path / "absent", **options)
    assert read_card(weights).settings["encoder"] == "dinov2"
    assert api.evaluate("overlay", labelled_frames, tmp_path / "scores", weights=weights)["metrics"]["IoU tube"] > 0.6


def test_a_run_that_began_on_the_usual_encoder_resumes_on_it(labelled_frames, tmp_path):
    data = open_dataset(labelled_frames)
    assert choose_encoder(data, tmp_path, "mobilenet") == "dinov2"
    torch.save({"network": {"encoder.conv_stem.weight": torch.zeros(1)}}, tmp_path / "checkpoint.pt")
    assert choose_encoder(data, tmp_path, "mobilenet") == "mobilenet"


def test_a_run_on_adapted_dinov2_resumes_and_stores_only_what_it_learnt(labelled_frames, tmp_path):
    options = {"size": [128, 96], "steps_per_epoch": 20, "batch_size": 2, "scene_check": None, "augment_strength": 0}
    for epochs in (1, 2):
        weights = api.train("overlay", labelled_frames, tmp_path, encoder="dinov2_adapted", epochs=epochs, **options)
    assert read_tensors(weights)["encoder.shared.blocks.11.linear2.up"].any()
    assert weights.stat().st_size < 3e6
    assert api.evaluate("overlay", labelled_frames, tmp_path / "scores", weights=weights)["metrics"]["IoU tube"] > 0.6


def test_the_other_steps_come_off_the_minutes(labelled_frames, tmp_path, quick_fit):
    options = {"dataset_dir": labelled_frames, "output_dir": tmp_path, "pretrained": False, "size": [64, 64]}
    job = load_job("overlay", "train", options | {"minutes": 1, "epochs": 1, "steps_per_epoch": 1, "device": "cpu"})
    job.data = replace(job.data, opened_s=job.data.opened_s - 25)
    record = job.run()
    assert record.spent_elsewhere_s > 25
    assert len(job.training.state.batch) == 4
    assert read_card(tmp_path / "model.pt").scene
