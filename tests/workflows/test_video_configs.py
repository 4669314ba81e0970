"""Whatever a MONAI user puts in a video bundle's config takes effect, or is refused in one line."""

import json
import logging
import signal
import warnings

import cv2
import nibabel
import numpy as np
import pytest
import torch
from monai.bundle import ConfigParser, ConfigWorkflow, ckpt_export
from monai.data import DataLoader, Dataset
from monai.engines import SupervisedEvaluator
from monai.transforms import Compose, Invertd, LoadImaged, SaveImaged
from PIL import Image

from hilum.core.errors import UsageError
from hilum.core.frame import Frame
from hilum.core.quiet import quiet_logger
from hilum.runtime.weights import read_tensors
from hilum.synthetic.video.catheter_clip import catheter_clip
from hilum.workflows.bundle.finding import find_config, find_weights
from hilum.workflows.bundle.recipe import load_recipe

ALL = pytest.mark.parametrize("bundle", ["overlay", "track", "guide", "puncture"])
MAPS_ONLY = pytest.mark.parametrize("bundle", ["overlay", "track"])
SMALL = {"size": [96, 64], "device": "cpu", "precision": "float32"}
PICTURES = [frame.image for frame in catheter_clip(2, (96, 128))]
LOAD = {"_target_": "LoadImaged", "keys": "image"}
FLIP = {"_target_": "Flipd", "keys": "image", "spatial_axis": 1}
INVERT = {"_target_": "Invertd", "keys": "pred", "transform": "@preprocessing", "orig_keys": "image"}


def with_steps(bundle, key, first=(), last=()):
    steps = json.loads(find_config(bundle, "inference").read_text())[key]["transforms"]
    return {f"{key}#transforms": [*first, *steps, *last]}


def recipe(bundle, expressions=None, config="inference", **options):
    low = {"doubtful_score": 1e-6} if bundle == "puncture" else {}
    return load_recipe(bundle, config, SMALL | low | options, expressions)


def findings(bundle, expressions=None):
    """What the bundle's task makes of a frame: its maps, or its boxes."""
    parts, frames = recipe(bundle, expressions), iter([Frame.from_image(PICTURES[0])])
    if bundle == "puncture":
        [(_, finds)] = parts.build("finder").in_frames(frames)
        return np.array([(*found.box, found.score) for found in finds.objects])
    if bundle == "guide":
        return next(parts.build("guidance_task").process(frames)).detail.seen.maps
    return np.asarray(next(parts.build("model").stream(frames))[1])


def differ(one, other):
    return one.shape != other.shape or not np.allclose(one, other, atol=1e-3)


@pytest.fixture(scope="module")
def shipped():
    return {bundle: findings(bundle) for bundle in ALL.args[1]}


@pytest.fixture
def videos(tmp_path):
    for video in "ab":
        (tmp_path / "in" / video).mkdir(parents=True)
        for place, picture in enumerate(PICTURES):
            Image.fromarray(picture).save(tmp_path / "in" / video / f"{place}.png")
    return {"dataset_dir": tmp_path / "in", "output_dir": tmp_path / "out", "scene_check": False, "crop": False}


@ALL
def test_extra_preprocessing_takes_effect(bundle, shipped):
    gamma = {"_target_": "AdjustContrastd", "keys": "image", "gamma": 3}
    assert differ(findings(bundle, with_steps(bundle, "preprocessing", last=[gamma])), shipped[bundle])


@ALL
def test_loading_the_frame_as_a_file_changes_nothing(bundle, shipped):
    assert not differ(findings(bundle, with_steps(bundle, "preprocessing", [LOAD])), shipped[bundle])


@ALL
def test_stock_preprocessing_can_stand_in(bundle):
    steps = [
        LOAD | {"ensure_channel_first": True},
        {"_target_": "Resized", "keys": "image", "spatial_size": [64, 32]},
        {"_target_": "ScaleIntensityRanged", "keys": "image", "a_min": 0, "a_max": 255, "b_min": 0, "b_max": 1},
    ]
    with pytest.raises(UsageError, match="LoadImaged swaps the axes"):
        findings(bundle, {"preprocessing#transforms": steps})
    upright = {"_target_": "Transposed", "keys": "image", "indices": [0, 2, 1]}
    found = findings(bundle, {"preprocessing#transforms": [*steps, upright]})
    if bundle == "puncture":
        assert found[:, 2].max() > 100  # Scaled by the input's own width, not by `size`.
    else:
        assert found.shape[2] == 2 * found.shape[1]


@ALL
@pytest.mark.parametrize("step", [FLIP, {"_target_": "CenterSpatialCropd", "keys": "image", "roi_size": 64}])
def test_preprocessing_that_would_misplace_findings_is_refused(bundle, step):
    with pytest.raises(UsageError, match="misplace"):
        findings(bundle, with_steps(bundle, "preprocessing", last=[step]))


@MAPS_ONLY
@pytest.mark.parametrize("first", [[], [LOAD]])
def test_invertd_brings_maps_back(bundle, first):
    """The network is the picture's first colours, so its maps must lie on the picture."""
    network = {"network": "$torch.nn.Identity()"}
    steps = with_steps(bundle, "preprocessing", first, [FLIP]) | {"postprocessing#transforms": [INVERT]}
    assert np.abs(findings(bundle, steps | network) - PICTURES[0].transpose(2, 0, 1) / 255).mean() < 0.02


@pytest.mark.parametrize("bundle", ["guide", "puncture"])
def test_invertd_cannot_bring_boxes_back(bundle):
    steps = with_steps(bundle, "preprocessing", last=[FLIP]) | with_steps(bundle, "postprocessing", last=[INVERT])
    with pytest.raises(UsageError, match="misplace"):
        findings(bundle, steps)


@ALL
def test_extra_postprocessing_takes_effect(bundle, shipped):
    halve = {"_target_": "Lambdad", "keys": "pred", "func": "$lambda pred: pred[:1] if pred.ndim == 2 else pred / 2"}
    found = findings(bundle, with_steps(bundle, "postprocessing", last=[halve]))
    assert not differ(found, shipped[bundle][:1] if bundle == "puncture" else shipped[bundle] / 2)


@ALL
def test_without_its_postprocessing_a_bundle_refuses(bundle, videos):
    (case, _) = recipe(bundle, {"postprocessing#transforms": []}, **videos).run().cases
    assert case.status == "failed"
    assert "postprocessing must leave `pred`" in case.reason


@MAPS_ONLY
def test_postprocessing_may_end_in_a_label_map(bundle, videos):
    ones = {"_target_": "Lambdad", "keys": "pred", "func": "$lambda pred: pred * 0 + 1"}
    steps = [{"_target_": "AsDiscreted", "keys": "pred", "argmax": True}, ones]
    case = recipe(bundle, with_steps(bundle, "postprocessing", last=steps), save_masks=True, **videos).run().cases[0]
    assert (np.array(Image.open(next(case.folder.glob("masks/*.png")))) == 1).all()


@ALL
def test_another_inferer_takes_effect(bundle, shipped):
    darker = "$lambda images, network: monai.inferers.SimpleInferer()(images / 4, network)"
    assert differ(findings(bundle, {"inferer": darker}), shipped[bundle])


def dimming(kind):
    """A subclass that changes only `forward`, which a faster path must not go round."""
    return type("Dimming", (kind,), {"forward": lambda self, images: kind.forward(self, images / 4)})


@ALL
def test_a_subclass_of_the_network_takes_effect(bundle, shipped, monkeypatch):
    import hilum.networks

    kind = type(recipe(bundle).build("network_def"))
    monkeypatch.setattr(hilum.networks, "Dimming", dimming(kind), raising=False)
    found = findings(bundle, {"network_def#_target_": "hilum.networks.Dimming"})
    darker = "$lambda images, network: network(images / 4)"
    assert differ(found, shipped[bundle])
    assert not differ(found, findings(bundle, {"inferer": darker}))


@ALL
def test_saveimaged_writes_each_frame_of_each_video_upright(bundle, videos, tmp_path):
    save = {"_target_": "SaveImaged", "output_dir": str(tmp_path / "saved"), "separate_folder": False}
    steps = [save | {"keys": "image", "output_ext": ".png", "scale": 255, "output_dtype": "uint8"}]
    steps += [] if bundle == "puncture" else [save | {"keys": "pred", "resample": True}]
    assert recipe(bundle, with_steps(bundle, "postprocessing", last=steps), **videos).run().exit_status == 0
    saved = sorted((tmp_path / "saved").glob("*.png"))
    assert [path.name for path in saved] == [f"{video}-{place}_trans.png" for video in "ab" for place in (0, 1)]
    assert np.abs(np.array(Image.open(saved[0]), float) - cv2.resize(PICTURES[0], (96, 64))).mean() < 3
    if bundle != "puncture":
        assert nibabel.load(tmp_path / "saved" / "a-0_trans.nii.gz").shape[:2] == (128, 96)


@ALL
def test_the_pieces_run_in_a_stock_evaluator(bundle, shipped, videos, tmp_path):
    parser = ConfigParser(recipe(bundle).config)
    preprocessing = Compose([LoadImaged("image"), parser.get_parsed_content("preprocessing")])
    files = [{"image": videos["dataset_dir"] / "a" / f"{place}.png"} for place in (0, 1)]
    save = [Invertd("pred", preprocessing, "image"), SaveImaged("pred", output_dir=tmp_path, separate_folder=False)]
    outputs = []
    keep = lambda item: outputs.append(np.asarray(item["pred"])) or item  # noqa: E731
    SupervisedEvaluator(
        torch.device("cpu"),
        DataLoader(Dataset(files, preprocessing), batch_size=2),
        parser.get_parsed_content("network"),
        inferer=parser.get_parsed_content("inferer"),
        postprocessing=Compose([parser.get_parsed_content("postprocessing"), keep, *save * (bundle != "puncture")]),
    ).run()
    if bundle == "puncture":
        assert not differ(outputs[0][:3, 4], shipped[bundle][:3, 4])
    else:
        assert not differ(outputs[0], shipped[bundle])
        assert nibabel.load(tmp_path / "1_trans.nii.gz").shape[:2] == (128, 96)


@ALL
def test_handlers_see_each_video(bundle, videos, hilum, tmp_path):
    saver = {"_target_": "MetricsSaver", "save_dir": str(tmp_path), "metrics": "*"}
    settings = ["--set", f"handlers={json.dumps([saver])}", "--set", "size=[96, 64]"]
    status, output = hilum(bundle, videos["dataset_dir"], "-o", videos["output_dir"], *settings)
    assert status == 0, output
    assert "frames,2.0" in (tmp_path / "metrics.csv").read_text()


@ALL
def test_handlers_see_an_evaluations_figures(bundle, labelled_frames, tmp_path):
    labels = [name for name, value in recipe(bundle).build("labels").items() if value]
    options = {"aliases": {"tool": labels[0], "tube": labels[0]}, "dataset_dir": labelled_frames, "split": "all"}
    saver = {"_target_": "MetricsSaver", "save_dir": str(tmp_path), "metrics": "*"}
    report = recipe(bundle, {"handlers": [saver]}, "evaluate", output_dir=tmp_path / "out", **options).run()
    name, value = next(iter(report.metrics.items()))
    assert f"{name},{value}" in (tmp_path / "metrics.csv").read_text()


@ALL
def test_weights_that_a_handler_loads_are_used_or_refused(bundle, videos, tmp_path):
    state = {name: torch.zeros_like(tensor) for name, tensor in read_tensors(find_weights(bundle)).items()}
    for name in state.keys() & {"head.bias"}:
        state[name][1] = 20
    torch.save(state, tmp_path / "other.pt")
    loader = {"_target_": "CheckpointLoader", "load_path": str(tmp_path / "other.pt"), "load_dict": {"net": "@network"}}
    job = recipe(bundle, {"handlers": [loader]}, save_masks=True, **videos)
    if bundle in ("guide", "puncture"):
        with pytest.raises(UsageError, match="set weights instead"):
            job.run()
    else:
        assert (np.array(Image.open(next(job.run().cases[0].folder.glob("masks/*.png")))) == 1).all()


@ALL
def test_a_host_can_look_at_the_job_without_data(bundle):
    workflow = ConfigWorkflow(str(find_config(bundle, "inference")), workflow_type="infer", logging_file=False)
    workflow.initialize()
    assert workflow.check_properties() == []
    assert workflow.evaluator.dataset == []


@ALL
def test_ckpt_export_agrees_with_torch(bundle, tmp_path):
    config = find_config(bundle, "inference")
    ckpt_export(config_file=str(config), bundle_root=str(config.parents[1]), filepath=str(tmp_path / "model.ts"))
    images = torch.rand(2, 3, *[3] * (bundle == "track"), 64, 96)
    with torch.no_grad():
        found, expected = torch.jit.load(tmp_path / "model.ts")(images), recipe(bundle).build("network")(images)
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)


@ALL
def test_a_run_leaves_its_host_as_it_was(bundle, videos):
    def state():
        levels = {name: logging.getLogger(name).level for name in ("", "urllib3", "pynetdicom", "monai")}
        return torch.get_num_threads(), cv2.getNumThreads(), signal.getsignal(signal.SIGINT), levels, filters()

    job, filters = recipe(bundle, **videos).build_job(), lambda: list(warnings.filters)
    before = state()
    job.run()
    assert state() == before


def test_a_logger_is_quiet_until_its_last_user_leaves():
    logger, one, other = logging.getLogger("some.library"), quiet_logger("some.library"), quiet_logger("some.library")
    logger.setLevel(logging.DEBUG)
    one.__enter__(), other.__enter__(), one.__exit__(None, None, None)
    assert not logger.isEnabledFor(logging.ERROR)
    other.__exit__(None, None, None)
    assert logger.level == logging.DEBUG
