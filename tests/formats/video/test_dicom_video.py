import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import examples, uid
from pydicom.data import get_testdata_file
from pydicom.encaps import encapsulate
from pydicom.pixels import convert_color_space, get_decoder
from pydicom.uid import MPEG4HP41, UltrasoundMultiFrameImageStorage, generate_uid

from hilum.core.errors import InputError
from hilum.formats.video.sources import find_videos


def cine(pixels, photometric="MONOCHROME2", bits=8, **tags):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID, dataset.SOPInstanceUID, dataset.Modality = (
        UltrasoundMultiFrameImageStorage,
        generate_uid(),
        "US",
    )
    dataset.set_pixel_data(pixels, photometric, bits)
    dataset.update(tags)
    return dataset


def test_a_real_ultrasound_cine(read):
    frames, footage = read(examples.get_path("ybr_color"))
    assert np.array_equal([frame.image for frame in frames], examples.ybr_color.pixel_array)
    assert frames[1].time_s == pytest.approx(examples.ybr_color.FrameTime / 1000)
    assert footage.damage is None


def test_a_palette_is_applied(read):
    (frame,), _ = read(examples.get_path("palette_color"))
    assert frame.image.max() > 200
    assert (frame.image[..., 0] != frame.image[..., 2]).any()


def test_depth_inversion_uneven_times_and_pixel_aspect(tmp_path, read):
    pixels = np.full((3, 32, 32), 1024, np.uint16)
    tags = {"FrameTimeVector": [0, 20, 80], "PixelAspectRatio": [1, 2]}
    cine(pixels, "MONOCHROME1", 12, **tags).save_as(tmp_path / "IM0001", enforce_file_format=True)
    frames, _ = read(tmp_path)
    assert [frame.time_s for frame in frames] == pytest.approx([0, 0.02, 0.1])
    assert frames[0].shape == (32, 64)
    assert (frames[0].image == 191).all()


def test_a_cut_off_cine_gives_its_start(tmp_path, read):
    path = tmp_path / "a.dcm"
    cine(np.ones((10, 32, 32), np.uint8), CineRate=10).save_as(path, enforce_file_format=True)
    path.write_bytes(path.read_bytes()[: -3 * 1024 - 9])
    frames, footage = read(path, crop=True)
    assert len(frames) == 6
    assert footage.damage.startswith("damaged at frame 6 (0.60 s)")


@pytest.mark.parametrize(("name", "fragments"), [("a.mp4", 1), ("a.ts", 3)])
def test_wrapped_h264(tmp_path, make_video, read, name, fragments):
    video = make_video(tmp_path / name, "-c:v", "libx264", "-pix_fmt", "yuv420p")
    dataset = cine(np.zeros((10, 64, 96, 3), np.uint8), "RGB")
    dataset.file_meta.TransferSyntaxUID = MPEG4HP41
    dataset.PixelData = encapsulate([video.read_bytes()], fragments)
    dataset["PixelData"].is_undefined_length = True
    dataset.save_as(tmp_path / "a.dcm", enforce_file_format=True)
    frames, footage = read(tmp_path / "a.dcm")
    assert np.array_equal([frame.image for frame in frames], [frame.image for frame in read(video)[0]])
    assert footage.damage is None


LOSSLESS = {
    uid.JPEGLosslessSV1: lambda frame, bits: imagecodecs.jpeg8_encode(frame, lossless=True, bitspersample=bits),
    uid.JPEGLossless: lambda frame, bits: imagecodecs.jpeg8_encode(
        frame, lossless=True, predictor=4, bitspersample=bits
    ),
    uid.JPEGLSLossless: lambda frame, _: imagecodecs.jpegls_encode(frame),
    uid.JPEG2000Lossless: lambda frame, _: imagecodecs.jpeg2k_encode(frame, codecformat="j2k", reversible=True),
}


@pytest.fixture
def no_plugins(monkeypatch):
    """As without the test extra, and without Pillow's help."""
    for syntax in LOSSLESS:
        monkeypatch.setattr(get_decoder(syntax), "_available", {})


@pytest.mark.parametrize("syntax", LOSSLESS)
@pytest.mark.parametrize(("colours", "bits"), [("MONOCHROME2", 8), ("MONOCHROME2", 12), ("RGB", 8), ("YBR_FULL", 8)])
def test_lossless_cines_need_no_plugin(tmp_path, read, no_plugins, syntax, colours, bits):
    shape = (4, 32, 48) if colours == "MONOCHROME2" else (4, 32, 48, 3)
    pixels = np.random.default_rng(0).integers(0, 2**bits, shape, np.uint8 if bits == 8 else np.uint16)
    dataset = cine(pixels, colours, bits)
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.PixelData = encapsulate([LOSSLESS[syntax](frame, bits) for frame in pixels])
    dataset["PixelData"].is_undefined_length = True
    dataset.save_as(path := tmp_path / "a.dcm", enforce_file_format=True)
    expected = convert_color_space(pixels, colours, "RGB") if colours == "YBR_FULL" else pixels >> (bits - 8)
    frames, footage = read(path)
    assert footage.damage is None
    assert (np.array([frame.image for frame in frames]) == expected.reshape(4, 32, 48, -1)).all()
    path.write_bytes(path.read_bytes()[:-500])
    assert read(path)[1].damage.startswith("damaged at frame 3")


@pytest.mark.parametrize("name", ["SC_rgb_jpeg_gdcm.dcm", "SC_rgb_jls_lossy_line.dcm", "SC_rgb_jls_lossy_sample.dcm"])
def test_files_of_other_encoders_agree_with_pydicom(read, name):
    path = get_testdata_file(name, download=False)
    assert np.array_equal(read(path)[0][0].image, pydicom.dcmread(path).pixel_array)


def test_ct_is_not_video(read):
    with pytest.raises(InputError, match="is a DICOM CT, not a video"):
        read(examples.get_path("ct"))


def test_the_patient_stays_out_of_names_and_messages(tmp_path):
    (tmp_path / "IVANOV").mkdir()
    tags = {"SpecificCharacterSet": "ISO_IR 192", "PatientName": "Иванов"}
    dataset = cine(np.ones((2, 8, 8), np.uint8), **tags)
    for name in ("IVANOV/IM1", "IM2"):
        dataset.save_as(tmp_path / name, enforce_file_format=True)
    plain, video = find_videos(tmp_path)
    assert (plain.name, video.name) == ("IM2", f"dicom-{video.fingerprint}")
    with pytest.raises(InputError, match=rf"/\*+/IM1 \(instance {dataset.SOPInstanceUID}\): frames are 8 x 8"):
        video.open(fps=25)
