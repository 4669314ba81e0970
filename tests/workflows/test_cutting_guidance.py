import json
import shutil

import cv2
import numpy as np
import pytest
from scipy.spatial import KDTree

from hilum.core.frame import Pose
from hilum.core.specs import validate
from hilum.guidance.drawing.polylines import densify
from hilum.runtime.weights import read_card, read_recall, read_tensors
from hilum.synthetic.video.catheter_clip import render_tube
from hilum.synthetic.video.gallbladder_clip import write_demo_clip
from hilum.workflows.bundle.recipe import load_recipe
from hilum.workflows.launch import load_job

TINY = {"encoder": "test_resnet", "width": 16, "size": [64, 64], "pretrained": False, "batch_size": 2, "epochs": 1}
SHAPES = {
    "Electrotome": ("polygon", [[60, 10], [95, 5], [95, 25]]),
    "nervous tissue": ("rectangle", [[10, 40], [40, 60]]),
    "fat": ("circle", [[70, 50], [80, 50]]),
    "my cut": ("linestrip", [[5, 20], [40, 25], [60, 35]]),
}


def write_labelme(folder, names):
    shapes = [{"label": name, "shape_type": SHAPES[name][0], "points": SHAPES[name][1]} for name in names]
    for video in range(4):
        (folder / f"case{video}").mkdir(parents=True)
        for index, state in enumerate(("AO", "CV")):
            path = folder / f"case{video}" / f"{index}.png"
            cv2.imwrite(str(path), np.random.default_rng([video, index]).integers(60, 255, (72, 96, 3), np.uint8))
            document = {"imagePath": path.name, "imageWidth": 96, "imageHeight": 72, "flags": {state: True}}
            path.with_suffix(".json").write_text(json.dumps(document | {"shapes": shapes}))
    return folder


def train(folder, names, **settings):
    data = write_labelme(folder / "data", names)
    load_job("guide", "train", TINY | settings | {"dataset_dir": data, "output_dir": folder / "run"}).run()
    return data, folder / "run" / "model.pt"


def guide(video, output, bundle="guide", **settings):
    outcome = load_job(bundle, overrides={"dataset_dir": video, "output_dir": output} | settings).run()
    assert outcome.exit_status == 0
    (folder,) = (path.parent for path in output.glob("*/report.json"))
    records = [json.loads(line) for line in (folder / "frames.jsonl").read_text().splitlines()]
    return folder, json.loads((folder / "report.json").read_text()), records


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train(tmp_path_factory.mktemp("site"), SHAPES)


def test_a_sites_lines_train_the_curve_head_on_the_first_stages_features(trained):
    _, weights = trained
    settings = read_card(weights).settings
    assert settings["curve_source"] == "drawn"
    assert settings["trained_roles"]["protected"] == ["nervous tissue"]
    assert read_recall(weights, [64, 64])["nervous tissue"][1:] == (2, True)
    first, final = read_tensors(weights.parent / "checkpoint.pt")["average"], read_tensors(weights)
    changed = {name for name in final if final[name].is_floating_point() and not final[name].equal(first[name].half())}
    assert {name.split(".")[0] for name in changed} == {"thorax"}


def test_a_copied_bundle_uses_its_own_weights_and_names_in_patches(trained, bundles_dir, tmp_path):
    data, weights = trained
    shutil.copytree(bundles_dir / "cutting_guidance/configs", tmp_path / "bundle/configs")
    shutil.copytree(weights.parent, tmp_path / "bundle/models")
    _, report, records = guide(data / "case0", tmp_path / "out", tmp_path / "bundle", patches=[3, 2])
    assert set(report["labels"]) - {"background"} == {"Electrotome", "fat", "nervous tissue"}
    assert "surgeons" not in json.dumps(report)
    assert [(record["curve"], record["curve_status"]) for record in records] == [(None, "weak evidence")] * 2


def test_evaluation_splits_by_occlusion_state(trained, tmp_path):
    data, weights = trained
    settings = {"dataset_dir": data, "output_dir": tmp_path, "weights": weights, "split": "validation"}
    report = load_job("guide", "evaluate", settings).run()
    assert set(report.groups) == {"appliance occlusion", "completely visible"}
    for metrics in (report.metrics, *report.groups.values()):
        assert {"IoU fat", "pixel accuracy", "mean class accuracy", "mask AP50", "time per frame ms"} <= metrics.keys()
        assert metrics["frames with a reference"] > 0


@pytest.mark.parametrize(
    ("names", "status"), [(["fat", "my cut"], "no protected class"), (["nervous tissue"], "no curve learnt")]
)
def test_weights_that_cannot_give_a_safe_curve_say_why(names, status, tmp_path):
    data, weights = train(tmp_path, names, patches=[2, 1])
    _, report, records = guide(data / "case0", tmp_path / "out", weights=weights)
    assert {(record["curve"], record["curve_status"]) for record in records} == {(None, status)}
    assert len(report["notices"]) == 1


def test_inference_and_evaluation_share_their_settings():
    paths = {"dataset_dir": ".", "output_dir": "."}
    inference, evaluate = (load_recipe("guide", name, paths).config for name in ("inference", "evaluate"))
    differing = {key for key in inference.keys() & evaluate.keys() if inference[key] != evaluate[key]}
    assert differing == {"config_name", "evaluator"}


def test_the_demo_clip_gets_a_curve_and_the_warning(tmp_path):
    write_demo_clip(tmp_path / "clip.mp4", frames=3)
    folder, report, records = guide(tmp_path / "clip.mp4", tmp_path / "out")
    assert "not learnt from surgeons" in report["notices"][0]
    assert "not learnt from surgeons" in (folder / "report.html").read_text()
    for record in records:
        validate(record, "video_frame")
        assert record["curve"] is not None
        assert {"gallbladder", "tool"} <= {found["label"] for found in record["objects"]}


def test_a_real_curve_stays_put_and_clear_while_an_instrument_passes(data_dir, tmp_path):
    still = data_dir / "video/cholecystectomy/images/video083/061675.jpg"
    (tmp_path / "still").mkdir()
    shutil.copy(still, tmp_path / "still")
    first = densify(np.array(guide(tmp_path / "still", tmp_path / "first")[2][0]["curve"]))
    x, y = first[len(first) // 2]
    (tmp_path / "clip").mkdir()
    for index, reach in enumerate((-150, -80, 0, 60, 90, 90)):
        image = cv2.imread(str(still))
        render_tube(image, Pose((x, y - reach), 50, 0.0, 0.0), (110, 108, 112), ribs=0)
        cv2.imwrite(str(tmp_path / "clip" / f"{index}.png"), image)
    folder, report, records = guide(tmp_path / "clip", tmp_path / "out", save_masks=True)
    for record in records:
        mask = cv2.imread(str(folder / "masks" / f"{record['frame']}.png"), cv2.IMREAD_GRAYSCALE)
        curve = KDTree(densify(np.array(record["curve"]), 0.25))
        assert curve.query(np.argwhere(np.isin(mask, (3, 4)))[:, ::-1] + 0.5)[0].min() > report["curve"]["margin"] * 480
        assert curve.query((x, y))[0] < 12
    assert mask[int(y), int(x)] == report["labels"]["tool"]


def test_the_shipped_weights_draw_nothing_on_noise(tmp_path):
    (tmp_path / "clip").mkdir()
    for index, image in enumerate(
        [np.random.default_rng(0).integers(0, 255, (90, 160, 3)), np.full((90, 160, 3), 128)]
    ):
        cv2.imwrite(str(tmp_path / "clip" / f"{index}.png"), image.astype(np.uint8))
    assert [record["curve"] for record in guide(tmp_path / "clip", tmp_path / "out")[2]] == [None, None]


def test_the_shipped_weights_on_an_unseen_operation(data_dir, tmp_path):
    source = data_dir / "video/cholecystectomy"
    folder, _, records = guide(source / "images/video159", tmp_path, save_masks=True)
    found, labelled = (
        np.stack([cv2.imread(str(masks / f"{record['frame']}.png"), cv2.IMREAD_GRAYSCALE) for record in records])
        for masks in (folder / "masks", source / "masks/video159")
    )
    for value in (5, 6):
        assert np.sum((found == value) & (labelled == value)) > 0.7 * np.sum((found == value) | (labelled == value))


def test_few_of_the_shipped_weights_curves_touch_protected_tissue(data_dir, tmp_path):
    options = {"dataset_dir": data_dir / "video/cholecystectomy", "output_dir": tmp_path}
    job = load_job("guide", "evaluate", options)
    job.metrics, job.group_by, job.worst_count = job.metrics[-1:], None, 0  # The curves' alone.
    metrics = job.run().metrics
    assert metrics["refined crosses protected"] <= 0.02
    assert metrics["frames with a curve"] >= 5


def test_weights_whose_curves_run_onto_a_sites_protected_tissue_draw_none(data_dir, bundles_dir, tmp_path):
    still = data_dir / "video/cholecystectomy/images/video083/061675.jpg"
    everywhere = {"label": "Cystic_Duct", "shape_type": "rectangle", "points": [[0, 0], [853, 479]]}
    for video in range(3):
        (tmp_path / f"data/case{video}").mkdir(parents=True)
        cv2.imwrite(str(tmp_path / f"data/case{video}/0.png"), np.roll(cv2.imread(str(still)), video, axis=1))
        document = {"imagePath": "0.png", "imageWidth": 854, "imageHeight": 480, "shapes": [everywhere]}
        (tmp_path / f"data/case{video}/0.json").write_text(json.dumps(document))
    options = {"weights": bundles_dir / "cutting_guidance", "validate_only": True}
    load_job("guide", "train", options | {"dataset_dir": tmp_path / "data", "output_dir": tmp_path / "run"}).run()
    folder, report, records = guide(tmp_path / "data/case0", tmp_path / "out", weights=tmp_path / "run")
    assert (records[0]["curve"], records[0]["curve_status"]) == (None, "no safe path")
    assert "too many" in report["notices"][-1]
    assert report["curve"]["recall"]["cystic duct"] == {"found": 0, "labelled": 1, "held_out": True}
    assert "0 of 1 found" in (folder / "report.html").read_text()


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["--protect", "aorta"], "cannot protect"), (["--patches", 0, 2], "patches"), (["--search", "x"], "frogs")],
)
def test_wrong_options_are_usage_errors(hilum, trained, tmp_path, options, cause):
    data, weights = trained
    status, output = hilum("guide", data / "case0", "-o", tmp_path, "--weights", weights, *options)
    assert status == 2
    assert cause in output
