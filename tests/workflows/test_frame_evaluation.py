import json
import re
import shutil

import numpy as np
import pytest
from monai import bundle
from PIL import Image

from hilum.core.errors import InputError
from hilum.core.frame import Detection, FrameResult
from hilum.evaluators.frames import OverlapMetric
from hilum.formats.annotations.dataset import open_dataset
from hilum.runtime.weights import read_card
from hilum.transforms.datasets.frames import FrameBatches, FrameDataset
from hilum.workflows.training.video.job import open_training_data
from hilum.workflows.video.evaluation import FrameEvaluation, choose_frames
from hilum.workflows.video_task import VideoTask


@pytest.fixture
def site(tmp_path):
    """Four videos in labelme: a green catheter on red, inside a black border. One frame's label is misplaced."""
    rng = np.random.default_rng(0)
    for video in ("a", "b", "c", "<i>d"):
        (folder := tmp_path / "site" / video).mkdir(parents=True)
        for frame in range(3):
            image = np.zeros((96, 160, 3), np.uint8)
            image[:, 32:128] = np.array([170, 60, 50]) + rng.integers(0, 20, (96, 96, 3))
            image[40:, 64:88] = (40, 200, 60)
            Image.fromarray(image).save(folder / f"{frame}.png")
            left = 76 if (video, frame) == ("<i>d", 1) else 64
            shape = {"label": "Catheter", "shape_type": "rectangle", "points": [[left, 40], [left + 24, 96]]}
            document = {"shapes": [shape], "imagePath": f"{frame}.png", "flags": {"late": frame == 2}}
            (folder / f"{frame}.json").write_text(json.dumps(document))
    return tmp_path / "site"


class FindGreen(VideoTask):
    title = "Green"

    def process(self, frames, live=False):
        for frame in frames:
            mask = (frame.image[..., 1] > 150).astype(np.uint8)
            yield FrameResult(frame, [Detection("Catheter", 0.9, (32, 40, 56, 96))], mask)


def test_training_frames_are_cropped_like_video(site):
    dataset = FrameDataset(open_dataset(site), "all", (48, 24), objects=True)
    item = dataset[0]
    assert item["image"].amax(0).min() > 100
    assert ((item["image"][1] > 150) == item["label"][0]).all()
    assert item["boxes"].tolist() == [[16, 10, 28, 24]]
    assert dataset.neighbours(3, (-1, 0, 1)) == [3, 3, 4]
    assert [index for batch in FrameBatches(dataset, 5) for index in batch["index"].tolist()] == list(range(12))


def test_report_scores_in_source_pixels_and_shows_the_worst_frame(site, tmp_path):
    data = open_dataset(site)
    metrics = [OverlapMetric(data.labels)]
    late = lambda frame, truth: "late" if truth.flags else None  # noqa: E731
    FrameEvaluation(data, FindGreen(), metrics, tmp_path / "out", split="all", group_by=late).run()
    report = json.loads((tmp_path / "out/report.json").read_text())
    assert report["metrics"]["IoU Catheter"] == pytest.approx(11.5 / 12.5)
    assert report["groups"]["late"]["IoU Catheter"] == 1
    assert report["worst"][0] == {"video": "<i>d", "frame": "1", "mean IoU": pytest.approx(1 / 3)}
    page = (tmp_path / "out/report.html").read_text()
    assert "i>d" not in page
    assert "i&gt;d" not in page
    video, row = re.search(r"Video (\d), row (\d+) of frames.csv", page).groups()
    assert (tmp_path / "out/frames.csv").read_text().splitlines()[int(row) - 1].startswith("<i>d,1,")
    assert list(report["videos"])[int(video) - 1] == "<i>d"
    assert page.count("data:image/jpeg") == 8


def test_a_second_evaluation_keeps_a_persons_edits_and_another_splits_scores(site, tmp_path):
    data, out = open_dataset(site), tmp_path / "out"

    def evaluate(split):
        FrameEvaluation(data, FindGreen(), [OverlapMetric(data.labels)], out, split=split).run()

    evaluate("all")
    (out / "frames.csv").write_text("with my remarks")
    evaluate("all")
    assert [path.read_text() for path in out.glob("earlier/*/*")] == ["with my remarks"]
    evaluate("test")
    assert json.loads((out / "earlier/2/report.json").read_text())["frames"] == 12


def test_a_class_with_nothing_to_learn_from_stops_training_and_is_named_in_scores(site, tmp_path):
    document = json.loads((site / "a/0.json").read_text())
    document["shapes"].append({"label": "clip", "shape_type": "rectangle", "points": [[40, 4], [50, 20]]})
    (site / "a/0.json").write_text(json.dumps(document))
    assert open_training_data(site).classes == ["Catheter", "clip"]
    (site / "splits.json").write_text('{"validation": ["b"], "test": ["a"]}')
    with pytest.raises(InputError, match="the training frames hold no object of clip"):
        open_training_data(site)
    data = open_dataset(site)
    report = FrameEvaluation(data, FindGreen(), [OverlapMetric(data.labels)], tmp_path / "out", split="train").run()
    assert "These frames hold no clip" in report.notices[0]


def test_frames_that_the_weights_saw_are_not_scored_unasked(site):
    data = open_dataset(site)
    assert choose_frames(data, "auto", data.fingerprints()) == ("test", data.split("test"), 0)
    assert choose_frames(data, "auto", ["other data"]) == ("all", data.split("all"), 0)
    _, frames, seen = choose_frames(data, "auto", data.fingerprints("test"))
    assert (set(frames), seen) == (set(data.split("development")), 0)
    assert choose_frames(data, "all", data.fingerprints())[2] == 9


def test_a_site_trains_and_evaluates_under_its_own_names(site, tmp_path, hilum):
    settings = ["pretrained=false", "size=[64,64]", "steps_per_epoch=2", "batch_size=2", "architecture=segnet"]
    options = [word for setting in settings for word in ("--set", setting)]
    status, output = hilum("train", "catheter_overlay", site, "-o", tmp_path / "run", "--epochs", 1, *options)
    assert status == 0, output
    assert "train 6 frames of 2 videos" in output
    weights = tmp_path / "run/model.pt"
    assert read_card(weights).settings["labels"] == {"background": 0, "Catheter": 1}
    status, output = hilum("evaluate", "catheter_overlay", site, "-o", tmp_path / "scores", "--weights", weights)
    assert status == 0, output
    report = json.loads((tmp_path / "scores/report.json").read_text())
    assert (report["split"], report["frames"]) == ("test", 3)
    assert "anchor distance px" in report["metrics"]


def test_shipped_weights_find_the_tube_in_unseen_sequences(data_dir, tmp_path, hilum):
    for kind, suffix in (("images", "jpg"), ("masks", "png")):
        for video in ("patient1_seq2", "patient2_seq6"):
            (folder := tmp_path / "larynx" / kind / video).mkdir(parents=True)
            for path in sorted((data_dir / "video/larynx" / kind / video).glob(f"*.{suffix}"))[::4]:
                shutil.copy(path, folder)
    status, output = hilum("evaluate", "catheter_overlay", tmp_path / "larynx", "-o", tmp_path / "out")
    assert status == 0, output
    report = json.loads((tmp_path / "out/report.json").read_text())
    assert report["metrics"]["IoU tube"] > 0.78
    assert report["notices"] == []


@pytest.mark.filterwarnings("ignore:parsing config_file")
def test_the_hsv_baseline_runs_without_weights(site, tmp_path, bundles_dir):
    configs = [str(bundles_dir / "catheter_overlay/configs" / name) for name in ("evaluate.json", "hsv_baseline.json")]
    green = {"network_def#low": [0.25, 0.5, 0.5], "network_def#high": [0.45, 1, 1]}
    bundle.run(config_file=configs, dataset_dir=str(site), output_dir=str(tmp_path / "out"), split="all", **green)
    report = json.loads((tmp_path / "out/report.json").read_text())
    assert report["metrics"]["IoU tube"] == pytest.approx(11.5 / 12.5, abs=0.02)
    assert report["weights_sha256"] is None
