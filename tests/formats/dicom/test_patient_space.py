"""However a scan is stored, its results lie at the same place in the patient."""

import csv
import shutil

import highdicom as hd
import imagecodecs
import nibabel as nib
import numpy as np
import pytest
import trimesh
from pydicom import uid
from pydicom.encaps import encapsulate
from scipy.spatial.transform import Rotation

from hilum.core.specs import load_labels
from hilum.core.volume import Geometry, Volume, resample
from hilum.formats.dicom.ct_series import ct_slices
from hilum.formats.dicom.segmentation import write_segmentation
from hilum.formats.meshes.surfaces import extract_surfaces
from hilum.formats.studies import read_only_scan
from hilum.formats.volumes import read_volume, write_nifti

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("seed", range(10))
def test_nifti_seg_and_mesh_agree_for_any_orientation_and_order(make, tmp_path, seed):
    random = np.random.default_rng(seed)
    across, down, normal = Rotation.random(rng=random).as_matrix()
    along = (normal + down * random.choice([0, 0.3])) * random.choice([-1, 1])
    spacing = random.uniform(0.8, 1.4, 2).round(3)
    depths = random.permutation(24) * 1.5
    scan = make.scan_of(make.series(depths, orientation=[*across, *down], along=along, spacing=spacing, shape=(32, 36)))
    centre = np.array([-12, 8, -30]) + 20 * along + 12 * down + 17 * across
    points = scan.volume.geometry.to_patient(np.moveaxis(np.indices(scan.volume.geometry.shape), 0, -1))
    ball = scan.volume.with_array((np.linalg.norm(points - centre, axis=-1) < 8).astype(np.uint8))
    assert make.error(scan.volume) < 7  # half a pixel, where tilted

    write_nifti(ball, tmp_path / "ball.nii.gz")
    image = nib.load(tmp_path / "ball.nii.gz")
    in_nifti = nib.affines.apply_affine(image.affine, np.argwhere(image.dataobj)) * [-1, -1, 1]
    write_segmentation(scan, [(ball, load_labels("lungs"))], tmp_path / "seg.dcm")
    seg = hd.seg.segread(tmp_path / "seg.dcm")
    in_seg = [
        hd.spatial.PixelToReferenceTransformer.for_image(seg, number)(np.argwhere(frame)[:, ::-1])
        for number, frame in enumerate(seg.pixel_array, start=1)
    ]
    (surface,) = extract_surfaces(ball, load_labels("lungs"))
    mesh = trimesh.Trimesh(surface.vertices, surface.faces)
    assert mesh.volume > 0
    for found in (in_nifti.mean(axis=0), np.concatenate(in_seg).mean(axis=0), mesh.center_mass):
        assert np.linalg.norm(found - centre) < 0.4


def rewrites(ct, make):
    """Each way of storing the scan, as datasets, and whether that leaves every voxel as it was."""

    def series(volume=ct, **tags):
        slices = ct_slices(volume, **tags)
        for dataset in slices:
            dataset.ensure_file_meta()
            dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        return slices

    def without(*indices):
        return [dataset for index, dataset in enumerate(series()) if index not in indices]

    yield "plain", True, series()
    yield "prone and feet first", True, series(ct.crop(np.s_[::-1, ::-1, ::-1]), SpacingBetweenSlices=-5)
    turned = Geometry(ct.array.swapaxes(1, 2).shape, ct.geometry.affine[:, [0, 2, 1, 3]])
    yield "on the side, unnumbered", True, series(Volume(ct.array.swapaxes(1, 2), turned), InstanceNumber=None)
    yield "enhanced", True, make.enhanced(series())

    slices = series(PixelRepresentation=0)
    for index, (dataset, plane) in enumerate(zip(slices, ct.array, strict=True)):
        dataset.RescaleSlope, dataset.RescaleIntercept = 0.5, -1024 - index
        frame = imagecodecs.jpeg8_encode(((plane + 1024 + index) * 2).astype("u2"), lossless=True, bitspersample=16)
        dataset.add_new("PixelData", "OB", encapsulate([bytes(frame)]))
        dataset.file_meta.TransferSyntaxUID = uid.JPEGLosslessSV1
    yield "compressed, rescaled and zipped", True, slices

    first = series(AcquisitionNumber=1)
    shared = {key: first[0].get(key) for key in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")}
    yield "two phases", True, first + series(ct.with_array(ct.array[::-1]), AcquisitionNumber=2, **shared)

    slices = series()
    for index, (dataset, plane) in enumerate(zip(slices, ct.array, strict=True)):
        shift = (index - len(slices) // 2) // 4
        dataset.PixelData = np.pad(plane, ((8, 8), (0, 0)), constant_values=-1024)[8 + shift :][: len(plane)].tobytes()
        dataset.ImagePositionPatient = ct.geometry.to_patient([index, shift, 0]).round(4).tolist()
    yield "tilted", False, slices
    yield "uneven", False, without(*range(1, 24, 2))
    yield "one slice missing", False, without(36)
    yield "three slices missing", False, without(36, 37, 38)


def test_a_real_series_gives_the_same_mask_however_it_is_stored(data_dir, make, hilum, tmp_path):
    ct = read_only_scan(data_dir / "ct/train/Lung_Dx-A0001/3").volume.crop(np.s_[:, ::3, ::3])
    ways = {}
    for name, is_exact, slices in rewrites(ct, make):
        make.save(slices, folder=name)
        ways[slices[0].StudyInstanceUID] = name, is_exact
    folder = make.root / "compressed, rescaled and zipped"
    shutil.make_archive(folder, "zip", folder)
    shutil.rmtree(folder)
    write_nifti(ct.crop(np.s_[::-1, :, ::-1]), make.root / "flipped.nii.gz")
    ways[""] = "NIfTI", True

    status, _ = hilum("lung", make.root, "-o", tmp_path / "out", "--mask-only", "--set", "spacing_mm=3.5")  # for speed
    with (tmp_path / "out/summary.csv").open() as file:
        rows = {ways[row["study_uid"]]: row for row in csv.DictReader(file)}
    refused = rows.pop(("three slices missing", False))
    assert (status, refused["status"], len(rows)) == (1, "refused", len(ways) - 1)
    assert "3 slices are missing between z =" in refused["reason"]
    assert "1 slice is missing" in rows["one slice missing", False]["reason"]

    masks = {way: read_volume(tmp_path / "out" / row["case"] / "lungs.nii.gz") for way, row in rows.items()}
    plain = masks["plain", True]
    for (name, is_exact), mask in masks.items():
        found = resample(mask, plain.geometry).array
        for side in (1, 2):
            own, expected = found == side, plain.array == side
            assert 2 * (own & expected).sum() / (own.sum() + expected.sum()) >= (0.9999 if is_exact else 0.97), name
