import json
import subprocess
import sys

import numpy as np
import pytest

from hilum import api
from hilum.core.errors import InputError, RefusedError, UsageError
from hilum.formats.volumes import write_nifti
from hilum.synthetic.ct.phantom import make_phantom


def test_results_are_typed_and_errors_are_raised(tmp_path):
    phantom = make_phantom((5.0, 2.5, 2.5))
    write_nifti(phantom.ct, tmp_path / "in" / "chest.nii")
    (case,) = api.lung(tmp_path / "in", tmp_path / "out", mask_only=np.True_)
    truth_ml = np.count_nonzero(phantom.lungs.array) * phantom.lungs.geometry.voxel_ml
    assert case.report["lungs"]["both"]["volume_ml"] == pytest.approx(truth_ml, rel=0.05)
    assert [s.label.name for s in api.mesh(case.folder / "lungs.nii.gz", tmp_path / "m")] == ["right lung", "left lung"]
    assert [study.case for study in api.inspect(tmp_path / "in")] == [case.case]

    write_nifti(phantom.lobes, tmp_path / "in" / "labels.nii")
    with pytest.raises(RefusedError, match="Hounsfield"):
        api.lung(tmp_path / "in", tmp_path / "out", mask_only=True)
    cases = api.lung(tmp_path / "in", tmp_path / "out", mask_only=True, check=False)
    assert [(case.status, case.skipped) for case in cases] == [("done", True), ("refused", False)]
    with pytest.raises(UsageError, match="mask_only"):
        api.lung(tmp_path / "in", tmp_path / "out", maskonly=True)
    with pytest.raises(InputError, match="nowhere"):
        api.lung(tmp_path / "nowhere", tmp_path / "out")


@pytest.mark.parametrize("bundle", ["overlay", "track", "guide", "puncture"])
def test_a_copied_bundle_takes_on_the_labels_of_its_weights(bundle, labelled_frames, tmp_path):
    quick = {"epochs": 1, "steps_per_epoch": 1, "batch_size": 2, "aliases": {"tool": "forceps", "tube": "stent"}}
    weights = api.train(bundle, labelled_frames, tmp_path / "run", weights=bundle, **quick)
    copy = api.copy(bundle, tmp_path / "ours", weights=weights.parent)
    output = json.loads((copy / "configs" / "metadata.json").read_text())["network_data_format"]["outputs"]["pred"]
    assert {"forceps", "stent"} <= set(output["channel_def"].values())
    [case] = getattr(api, bundle)(labelled_frames / "images" / "case0", tmp_path / "out", bundle=copy)
    assert list(case.report["labels"]) == ["background", "forceps", "stent"]
    with pytest.raises(UsageError, match="new folder"):
        api.copy(bundle, copy)


def test_the_api_and_the_help_import_no_torch():
    code = "import sys, hilum.api, hilum.cli.app; hilum.cli.app.build_app(); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
