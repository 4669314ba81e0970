import subprocess

import imagecodecs
import nibabel as nib
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate, get_frame

from hilum.core.errors import InputError
from hilum.formats.dicom.headers import read_images
from hilum.formats.dicom.pixels import decode_into, read_frames
from hilum.formats.export import Opener, list_files
from hilum.formats.studies import read_only_scan, read_scan
from hilum.formats.volumes import read_volume

ENCODERS = {
    uid.JPEGLosslessSV1: lambda pixels: imagecodecs.jpeg8_encode(pixels.view("u2"), lossless=True, bitspersample=16),
    uid.JPEG2000Lossless: lambda pixels: imagecodecs.jpeg2k_encode(pixels, codecformat="j2k", reversible=True),
    uid.HTJ2KLossless: lambda pixels: imagecodecs.htj2k_encode(pixels, reversible=True),
    "1.2.840.10008.1.2.4.110": lambda pixels: imagecodecs.jpegxl_encode(pixels.view("u2"), lossless=True),
}


def pixels_of(dataset):
    return np.frombuffer(dataset.PixelData, "<i2").reshape(-1, dataset.Rows, dataset.Columns).copy()


def compress(slices, syntax):
    for dataset in slices:
        frames = [bytes(ENCODERS[syntax](frame)) for frame in pixels_of(dataset)]
        dataset.add_new("PixelData", "OB", encapsulate(frames))
        dataset["PixelData"].is_undefined_length = True
        dataset.file_meta.TransferSyntaxUID = uid.JPEG2000 if syntax not in uid.AllTransferSyntaxes else syntax
    return slices


def test_one_real_slice_in_sixteen_encodings(data_dir):
    folder = data_dir / "ct/odd/transfer-syntaxes"
    expected = (pydicom.dcmread(folder / "CTImage.dcm").pixel_array - 1024).clip(-1024)
    lossy = {"JPEG2000": 1, "JPEGLSLossy": 1, "JPEGProcess1": 20, "JPEGProcess2_4": 4, "JPEGProcess6_8": 4}
    lossy["JPEGProcess10_12"] = 4
    files = list_files(folder)
    assert len(files) == 16
    for file in files:
        with Opener() as opener, opener.open(file) as stream:
            (image,) = read_images(file, opener)
            found = np.empty_like(expected)
            decode_into(found, next(read_frames(image, stream)), image)
        assert np.abs(found - expected).mean() <= lossy.get(file.name.removesuffix(".dcm"), 0), file.name


@pytest.mark.parametrize("syntax", ENCODERS)
def test_compressed_series_with_negative_values(make, syntax):
    for path in make.save(compress(make.series(shape=(40, 48), offset=-2500), syntax)):
        if syntax not in uid.AllTransferSyntaxes:  # pydicom does not write a syntax that it does not know
            path.write_bytes(
                path.read_bytes().replace(b"\x16\0" + uid.JPEG2000.encode(), b"\x18\0%s\0" % syntax.encode())
            )
    assert make.error(make.scan_of().volume, -2500) == 0


def test_compressed_multiframe(make):
    scan = make.scan_of(compress(make.enhanced(make.series()), uid.JPEGLosslessSV1))
    assert make.error(scan.volume) == 0


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian])
def test_native_syntaxes(make, syntax):
    slices = make.series()
    for dataset in slices:
        dataset.file_meta.TransferSyntaxUID = syntax
    assert make.error(make.scan_of(slices).volume) == 0


def test_each_slice_has_its_own_rescale(make):
    slices = make.series(PixelRepresentation=0)
    for index, dataset in enumerate(slices):
        dataset.RescaleSlope, dataset.RescaleIntercept = (0.5, -1024) if index % 2 else (1, -32768 + index)
        stored = (pixels_of(dataset).astype(float) - dataset.RescaleIntercept) / dataset.RescaleSlope
        dataset.PixelData = stored.astype("<u2").tobytes()
    assert make.error(make.scan_of(slices).volume) == 0


@pytest.mark.parametrize("index", [0, 5])
@pytest.mark.parametrize(
    ("odd", "cause"),
    [
        ({"RescaleIntercept": None}, " has no Rescale Intercept"),
        ({"RescaleSlope": None}, " has no Rescale Slope"),
        ({"RescaleIntercept": 0}, ": its rescale puts it 10.. HU off"),
        ({"ModalityLUTSequence": [pydicom.Dataset()]}, " has a Modality LUT"),
    ],
)
def test_a_slice_with_an_odd_rescale_is_named(make, index, odd, cause):
    slices = make.series(RescaleIntercept=-1040, RescaleSlope=0.5)
    slices[index].update(odd)
    paths = make.save(slices)
    with pytest.raises(InputError, match=paths[index].name + cause):
        make.scan_of()


def test_a_rescale_that_changes_nothing_may_be_absent(make):
    slices = make.series()
    del slices[5].RescaleIntercept, slices[5].RescaleSlope
    assert make.error(make.scan_of(slices).volume) == 0


def test_unused_bits_are_dropped_and_the_sign_extended(make):
    slices = make.series(offset=-2500, BitsStored=12, HighBit=11)
    for dataset in slices:
        dataset.PixelData = (pixels_of(dataset) & 0x0FFF | 0x2000).tobytes()
    assert make.error(make.scan_of(slices).volume, -2500) == 0


@pytest.mark.parametrize("padding", [-2000, -32768, 0, 4095])
def test_padding_becomes_air_and_equal_tissue_does_not(make, padding):
    slices = make.series()
    for dataset in slices:
        pixels = pixels_of(dataset)
        pixels[0, 0, :2] = pixels[0, 3, -1] = pixels[0, 3, 4] = padding
        dataset.PixelData = pixels.tobytes()
        dataset.add_new("PixelPaddingValue", "SS", padding)
    plane = make.scan_of(slices).volume.array[0]
    assert [plane[0, 0], plane[0, 1], plane[3, -1], plane[3, 4]] == [-1024, -1024, -1024, max(padding, -1024)]


@pytest.mark.parametrize("syntax", [None, uid.JPEGLosslessSV1])
def test_a_truncated_file_is_named(make, syntax):
    path = make.save(compress(make.series(), syntax) if syntax else make.series())[5]
    path.write_bytes(path.read_bytes()[:-30])
    assert make.study_of().series.damaged == f"{path.name} is truncated"
    with pytest.raises(InputError, match=f"{path.name} is truncated"):
        make.scan_of()


def test_padding_after_compressed_pixels_is_no_damage(make):
    slices = compress(make.series(), uid.JPEG2000Lossless)
    slices[5].DataSetTrailingPadding = bytes(64)
    assert make.error(make.scan_of(slices).volume) == 0


def test_a_file_that_changes_between_finding_and_reading_is_named(make):
    slices = make.series()
    path = make.save(slices)[5]
    study = make.study_of()
    slices[5].StudyDescription = "moves the pixels"
    slices[5].save_as(path, enforce_file_format=True)
    with pytest.raises(InputError, match=f"{path.name}: changed after its header was read"):
        read_scan(study)


def test_a_codestream_cut_before_it_was_wrapped_is_named(make):
    slices = compress(make.series(), uid.JPEGLosslessSV1)
    slices[5].PixelData = encapsulate([get_frame(slices[5].PixelData, 0)[:-12]])
    path = make.save(slices)[5]
    with pytest.raises(InputError, match=f"{path.name}: is truncated"):
        make.scan_of()


def test_a_corrupt_codestream_is_named(make):
    path = make.save(compress(make.series(), uid.JPEG2000Lossless))[5]
    path.write_bytes(path.read_bytes().replace(b"\xff\x4f\xff\x51", b"junk"))
    with pytest.raises(InputError, match=f"{path.name}: is truncated or corrupt"):
        make.scan_of()


def test_an_unsupported_syntax_is_named(make):
    slices = compress(make.series(), uid.JPEG2000Lossless)
    for dataset in slices:
        dataset.file_meta.TransferSyntaxUID = uid.MPEG2MPML
    with pytest.raises(InputError, match="not supported: MPEG2"):
        make.scan_of(slices)


@pytest.fixture(scope="module")
def real_series(data_dir):
    folder = data_dir / "ct/train/Lung_Dx-A0002/3"
    return folder, read_only_scan(folder).volume


def test_agrees_with_dcm2niix(real_series, program, tmp_path):
    folder, ours = real_series
    subprocess.run(
        [program("dcm2niix"), "-o", tmp_path, "-f", "ct", "-b", "n", folder], check=True, capture_output=True
    )
    theirs = read_volume(tmp_path / "ct.nii").oriented_like(ours.geometry)
    assert theirs.geometry.matches(ours.geometry)
    assert np.array_equal(theirs.array.clip(-1024), ours.array)
    assert nib.aff2axcodes(nib.load(tmp_path / "ct.nii").affine) == ("L", "A", "S")


def test_agrees_with_itk(real_series):
    import SimpleITK as sitk  # noqa: N813

    folder, ours = real_series
    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))
    assert np.array_equal(sitk.GetArrayViewFromImage(image).clip(-1024), ours.array)
    assert np.allclose(image.TransformIndexToPhysicalPoint((500, 300, 29)), ours.geometry.to_patient([29, 300, 500]))


def test_real_tilted_head_keeps_every_source_pixel_in_place(data_dir):
    folder = data_dir / "ct/odd/gantry-tilt-head"
    scan = read_only_scan(folder)
    assert (len(scan.source.slices), scan.gaps, len(scan.notes)) == (28, (), 2)
    for one in scan.source.slices:
        offset = np.abs(scan.volume.geometry.to_index(one.position) - one.corner)
        assert offset.max() <= 0.5
    first = pydicom.dcmread(folder / "0000.dcm")
    one = next(one for one in scan.source.slices if one.sop_instance_uid == first.SOPInstanceUID)
    assert np.array_equal(scan.volume.array[scan.source.window(one)], first.pixel_array.clip(-1024))
