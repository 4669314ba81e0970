import json
import shutil

import nrrd
import numpy as np
import pytest
import slicerio

from hilum import api
from hilum.core.errors import InputError, RefusedError
from hilum.core.specs import load_labels, validate
from hilum.formats.volumes import read_volume, write_nifti
from hilum.synthetic.ct.phantom import NODULE_CENTRE
from hilum.workflows.launch import load_job

AIRWAYS, SEGMENTS = load_labels("airways"), load_labels("segments")
MAPS_ALONE = [{"_target_": "hilum.workflows.save_label_maps", "_mode_": "callable"}]


def run(folder, **options):
    overrides = {"dataset_dir": folder.parent / "ct.nii", "output_dir": folder, **options}
    (case,) = load_job("lung", overrides=overrides, expressions={"writers": MAPS_ALONE}).run().cases
    if case.error:
        raise case.error
    return case


@pytest.fixture(scope="module")
def first(phantom, tmp_path_factory):
    folder = tmp_path_factory.mktemp("corrections")
    write_nifti(phantom.ct, folder / "ct.nii")
    return run(folder / "first")


@pytest.fixture
def case(first, request):
    out = first.folder.parents[1] / request.node.name.replace("/", "")
    return shutil.copytree(first.folder.parent, out) / first.folder.name


def swap(array, first, second):
    return np.where(array == first, second, np.where(array == second, first, array)).astype(np.uint8)


def edit(file, change):
    labels = read_volume(file)
    write_nifti(labels.with_array(change(labels.array)), file)
    return file.read_bytes()


def share_of(case, first, name, now):
    """How much of a segment of the first run has the name `now`."""
    before, after = (read_volume(folder / "segments.nii.gz").array for folder in (first.folder, case))
    return np.mean(after[before == SEGMENTS[name].value] == SEGMENTS[now].value)


def test_a_replan_equals_a_fresh_run_and_looks_for_no_anatomy(case, monkeypatch):
    asked = {"nodule": list(NODULE_CENTRE), "resect": ["right S2,S1", "RUL", "left S6"], "fev1": "2,5", "margin_mm": 12}
    fresh = run(case.parents[1] / "fresh", **asked)
    for heavy in ("hilum.chest.AnatomyNet.mark", "hilum.workflows.LungSegmenter.__call__"):
        monkeypatch.setattr(heavy, None)
    again = run(case.parent, **asked)
    validate(again.report, "lung_report")
    assert again.report == fresh.report
    for name in fresh.report["files"][:-1]:
        assert (again.folder / name).read_bytes() == (fresh.folder / name).read_bytes(), name
    segments, lobe = again.report["anatomy"]["nodules"][0]["compared"]
    assert {one["name"] for one in segments["divisions"] if one["kind"] == "bronchus"} == {"right B1", "right B2"}
    assert 2.5 > segments["ppo_fev1"] > lobe["ppo_fev1"] > 1.5
    assert again.report["anatomy"]["resections"][2]["procedure"] == "Segmentectomy of left S6"
    assert run(case.parent, margin_mm=12).skipped
    assert not (case / "earlier").exists()


def test_swapped_bronchi_swap_their_segments_until_the_edit_is_removed(case, first):
    values = AIRWAYS["right B9"].value, AIRWAYS["right B10"].value
    edited = edit(case / "airways.nii.gz", lambda labels: swap(labels, *values))
    result = run(case.parent)
    assert min(share_of(case, first, "right S9", "right S10"), share_of(case, first, "right S10", "right S9")) > 0.7
    assert share_of(case, first, "left S6", "left S6") > 0.99
    assert (result.report["edited"], (case / "airways.nii.gz").read_bytes()) == ({"airways": "airways.nii.gz"}, edited)
    assert run(case.parent).skipped
    (case / "airways.nii.gz").unlink()
    assert run(case.parent).report["anatomy"] == first.report["anatomy"]


def test_the_reports_corrections_rename_branches_and_stay_with_the_case(case, first, tmp_path):
    airways = read_volume(case / "airways.nii.gz")
    carina = airways.geometry.to_patient(np.argwhere(airways.array == AIRWAYS["right lower lobe bronchus"].value)).mean(
        0
    )

    def stem(name):
        points = airways.geometry.to_patient(np.argwhere(airways.array == AIRWAYS[name].value))
        return points[np.argsort(np.linalg.norm(points - carina, axis=1))[30]].tolist()

    names = "right B9", "right B10"
    branches = [
        {"structure": "airways", "point": stem(old), "name": new} for old, new in zip(names, names[::-1], strict=True)
    ]
    content = {"format_version": 1, "case": case.name, "branches": branches, "nodules": [{"point": NODULE_CENTRE}]}
    (file := tmp_path / "corrections (1).json").write_text(json.dumps(content))
    report = run(case.parent, corrections=file).report
    assert share_of(case, first, "right S9", "right S10") > 0.7
    assert (report["anatomy"]["nodules"][0]["segment"], report["corrections"]["branches"]) == ("right S2", branches)
    validate(report["corrections"], "corrections")
    assert (case / "corrections.json").read_bytes() == file.read_bytes()
    assert run(case.parent).skipped


def test_slicer_reads_names_and_colours_and_its_layered_cropped_file_reads_back(case, first):
    stored = slicerio.read_segmentation(str(case / "slicer" / "segments.seg.nrrd"))
    by_name = {one["name"]: one for one in stored["segments"]}
    assert np.multiply(by_name["left S6"]["color"], 255) == pytest.approx(SEGMENTS["left S6"].colour, abs=0.1)
    assert (read_volume(case / "segments.nii.gz").array == stored["voxels"].T).all()

    voxels, header = nrrd.read(str(case / "slicer" / "segments.seg.nrrd"))
    moved = voxels == by_name["left S9"]["labelValue"]
    layers = np.stack([voxels * ~moved, moved]).astype(np.uint8)[:, 2:, 3:, 1:]
    header["space origin"] += np.array([2, 3, 1]) @ header["space directions"]
    header |= {"space directions": np.vstack([[np.nan] * 3, header["space directions"]])}
    header["kinds"] = ["list", *header["kinds"]]
    index = list(by_name).index("left S9")
    header |= {f"Segment{index}_{key}": value for key, value in (("Layer", 1), ("LabelValue", 1), ("Name", "Left S10"))}
    nrrd.write(str(case / "segments.seg.nrrd"), layers, header, compression_level=1)
    known = {one["name"]: one["known"] for one in run(case.parent).report["anatomy"]["segments"]}
    assert share_of(case, first, "left S9", "left S10") == 1
    assert [name for name in known if known[name] == "given"] == ["left S10"]
    assert "left S9" not in known


def test_edited_lungs_shape_all_that_follows(case, first):
    edit(case / "lungs.nii.gz", lambda labels: labels * (np.arange(len(labels)) > 0.3 * len(labels))[:, None, None])
    assert "without --mask-only" in run(case.parent, mask_only=True).reason
    report, lungs = run(case.parent).report, read_volume(case / "lungs.nii.gz")
    total_ml = np.count_nonzero(lungs.array) * lungs.geometry.voxel_ml
    assert report["lungs"]["both"]["volume_ml"] == pytest.approx(total_ml, abs=0.1)
    assert total_ml < 0.95 * first.report["lungs"]["both"]["volume_ml"]
    assert not read_volume(case / "lobes.nii.gz").array[lungs.array == 0].any()


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("lungs", lambda labels: swap(labels, 1, 2), "its right lung lies in the scan's left lung"),
        ("lobes", lambda labels: swap(labels, 1, 3), "right upper lobe is not above"),
        ("airways", lambda labels: np.roll(labels > 0, 25, axis=1), "in solid tissue"),
        ("vessels", lambda labels: labels + 250 * (labels == 0), "the value 250"),
    ],
    ids=lambda value: value if value in ("lungs", "lobes", "airways", "vessels") else "",
)
def test_a_map_that_contradicts_the_scan_is_refused_and_nothing_changes(case, name, change, cause):
    edit(case / f"{name}.nii.gz", lambda labels: change(labels).astype(np.uint8))
    before = {path: path.read_bytes() for path in case.rglob("*") if path.is_file()}
    with pytest.raises(RefusedError, match=f"your {name}.nii.gz .*{cause}"):
        run(case.parent)
    assert before == {path: path.read_bytes() for path in case.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"case": "another"}, "for the case 'another'"),
        ({"format_version": 2}, "newer Hilum"),
        ({"branches": [{"structure": "airways", "point": [0, 0, 0], "name": "B11"}]}, "no label 'B11'"),
        ({"nodules": [{"point": [0, float("nan"), 0]}]}, "not a number"),
    ],
)
def test_a_wrong_corrections_file_gets_one_line(first, tmp_path, content, cause):
    (file := tmp_path / "c.json").write_text(json.dumps({"format_version": 1, "case": first.folder.name} | content))
    with pytest.raises(InputError, match=cause):
        api.lung(first.folder.parents[1] / "ct.nii", tmp_path / "out", corrections=file)
