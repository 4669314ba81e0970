"""The lung bundle outside its own `run`."""

import os
import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import onnx
import pytest
import torch
from monai.bundle import ConfigParser
from monai.data import MetaTensor

from hilum.formats.volumes import write_nifti
from hilum.networks.lungs import TriAxisNetwork
from hilum.runtime.weights import save_weights
from hilum.synthetic.ct.phantom import make_phantom
from hilum.workflows.launch import load_job

IN_MONAI_LABEL = """
import shutil, sys
from monailabel.tasks.infer.bundle import BundleInferTask
bundle, image, output = sys.argv[1:]
task = BundleInferTask(bundle, {})
assert task.is_valid() and task.dimension == 3 and task.labels == {"right lung": 1, "left lung": 2}
shutil.move(task({"image": image, "device": "cpu", "result_extension": ".nii.gz"})[0], output)
"""


@pytest.fixture(scope="module")
def scan_and_mask(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hosts")
    write_nifti(make_phantom((5.0, 2.5, 2.5)).ct.crop(np.s_[::-1, :, ::-1]), folder / "ct.nii.gz")
    options = {"dataset_dir": folder / "ct.nii.gz", "output_dir": folder / "out", "mask_only": True}
    (case,) = load_job("lung", overrides=options | {"precision": "float32", "device": "cpu"}).run().cases
    return folder / "ct.nii.gz", nibabel.load(case.folder / "lungs.nii.gz")


def test_driven_as_monai_deploy_does(bundles_dir, scan_and_mask):
    path, expected = scan_and_mask
    bundle = bundles_dir / "lung_ct_segmentation"
    parser = ConfigParser()
    parser.read_config(bundle / "configs" / "inference.json")
    network = parser.get_parsed_content("network_def").eval()
    network.load_state_dict(torch.load(bundle / "models" / "model.pt", weights_only=True), strict=True)
    image = nibabel.load(path)
    data = {"image": MetaTensor(np.asarray(image.dataobj)[None], affine=torch.as_tensor(image.affine))}
    for step in parser.get_parsed_content("preprocessing").transforms:
        data = data if "LoadImage" in type(step).__name__ else step(data)
    with torch.no_grad():
        data["pred"] = parser.get_parsed_content("inferer")(data["image"][None], network)[0]
    mask = parser.get_parsed_content("postprocessing")(data)["pred"][0].numpy()
    assert (mask != np.asarray(expected.dataobj)).sum() < 5


def test_in_monai_label(bundles_dir, scan_and_mask, monai_label_packages, tmp_path):
    path, expected = scan_and_mask
    arguments = [bundles_dir / "lung_ct_segmentation", path, tmp_path / "mask.nii.gz"]
    search_path = os.pathsep.join([str(monai_label_packages), os.environ.get("PYTHONPATH", "")])
    environment = os.environ | {"PYTHONPATH": search_path}
    run = subprocess.run(
        [sys.executable, "-c", IN_MONAI_LABEL, *arguments], env=environment, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr[-3000:]
    mask = nibabel.load(tmp_path / "mask.nii.gz")
    np.testing.assert_allclose(mask.affine, expected.affine, atol=1e-3)
    assert (np.asarray(mask.dataobj) != np.asarray(expected.dataobj)).sum() < 5


def test_export_to_onnx_takes_the_weights_own_shape_and_labels(hilum, tmp_path):
    settings = {"widths": [8], "context": False, "labels": {"right lung": 1, "left lung": 2}}
    save_weights(TriAxisNetwork([8], context=False), tmp_path / "small.pt", settings, "CC0")
    options = ["--set", "export_shape=[1, 1, 20, 24, 28]", "--set", "export_free_axes=[]"]
    status, output = hilum("export", "lung", "--weights", tmp_path / "small.pt", "-o", tmp_path / "out", *options)
    assert status == 0, output
    model = onnx.load(tmp_path / "out" / "model.onnx")
    onnx.checker.check_model(model)
    assert "left lung" in {entry.key: entry.value for entry in model.metadata_props}["labels"]
    assert str(Path(torch.__file__).parent).encode() not in model.SerializeToString()
