"""Makes DICOM exports whose every pixel says where in the patient it lies, by the standard's own formula."""

import numpy as np
import pytest
from pydicom import Dataset, FileMetaDataset, config, uid

from hilum.formats.studies import find_studies, read_scan

GRADIENT = np.array([3.0, 5.0, 7.0])
AXIAL = (1, 0, 0, 0, 1, 0)


class Maker:
    """Builds series in memory, and saves them under one folder."""

    def __init__(self, root):
        self.root = root
        self.study = {"StudyInstanceUID": uid.generate_uid(), "FrameOfReferenceUID": uid.generate_uid()}
        self.count = 0

    @staticmethod
    def field(points):
        return np.asarray(points) @ GRADIENT + 2000

    def series(self, depths=range(0, 24, 2), *, orientation=AXIAL, along=None, spacing=(2, 3), shape=(6, 9), **tags):
        """Slices `depths` millimetres along their normal, or `along` another direction. None deletes a tag."""
        across, down = np.reshape(orientation, (2, 3)).astype(float)
        direction = np.cross(across, down) if along is None else np.array(along)
        rows, columns = np.indices(shape)[..., None]
        offset = tags.pop("offset", 0)
        shared = {
            **self.study,
            "SpecificCharacterSet": "ISO_IR 192",
            "SOPClassUID": uid.CTImageStorage,
            "SeriesInstanceUID": uid.generate_uid(),
            "PatientName": "Quimby^Zelda",
            "PatientID": "MRN7731",
            "PatientBirthDate": "19540312",
            "Modality": "CT",
            "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
            "ImageOrientationPatient": [round(value, 6) for value in (*across, *down)],
            "PixelSpacing": list(spacing),
            "Rows": shape[0],
            "Columns": shape[1],
            "SamplesPerPixel": 1,
            "PhotometricInterpretation": "MONOCHROME2",
            "BitsAllocated": 16,
            "BitsStored": 16,
            "HighBit": 15,
            "PixelRepresentation": 1,
            "RescaleSlope": 1,
            "RescaleIntercept": 0,
        }
        slices = []
        for index, depth in enumerate(depths):
            position = np.array([-12.0, 8.0, -30.0]) + direction * depth
            pixels = self.field(position + rows * spacing[0] * down + columns * spacing[1] * across) + offset
            own = {
                "SOPInstanceUID": uid.generate_uid(),
                "InstanceNumber": index + 1,
                "ImagePositionPatient": position.round(5).tolist(),
            }
            dataset = Dataset()
            with config.disable_value_validation():
                for keyword, value in (shared | own | tags).items():
                    if value is not None:
                        setattr(dataset, keyword, value(index) if callable(value) else value)
            dataset.add_new("PixelData", "OW", pixels.round().astype("<i2").tobytes())
            dataset.file_meta = FileMetaDataset()
            dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
            slices.append(dataset)
        return slices

    def save(self, *series, folder=""):
        """Saves the slices under names that say nothing of their order, and returns the files."""
        (self.root / folder).mkdir(parents=True, exist_ok=True)
        paths = []
        for dataset in (dataset for slices in series for dataset in slices):
            self.count += 1
            paths.append(self.root / folder / f"IM{self.count * 7919 % 10007:05d}")
            dataset.save_as(paths[-1], enforce_file_format=True)
        return paths

    def study_of(self, *series, **options):
        self.save(*series)
        (study,) = find_studies(self.root, **options)
        return study

    def scan_of(self, *series):
        return read_scan(self.study_of(*series))

    def error(self, volume, offset=0):
        """The most by which a voxel, padding aside, differs from what belongs at its place."""
        points = volume.geometry.to_patient(np.moveaxis(np.indices(volume.geometry.shape), 0, -1))
        return np.abs(volume.array - self.field(points) - offset)[volume.array > -1024].max()

    @staticmethod
    def enhanced(slices):
        """The slices as one Enhanced CT image."""

        def group(source, *keywords):
            item = Dataset()
            for keyword in keywords:
                item[keyword] = source[keyword]
            return [item]

        image = Dataset(dict(slices[0].items()))
        image.file_meta = slices[0].file_meta
        image.PerFrameFunctionalGroupsSequence = [Dataset() for _ in slices]
        for groups, source in zip(image.PerFrameFunctionalGroupsSequence, slices, strict=True):
            groups.PlanePositionSequence = group(source, "ImagePositionPatient")
            groups.PixelValueTransformationSequence = group(source, "RescaleSlope", "RescaleIntercept")
        shared = Dataset()
        shared.PlaneOrientationSequence = group(image, "ImageOrientationPatient")
        shared.PixelMeasuresSequence = group(image, "PixelSpacing")
        image.SharedFunctionalGroupsSequence = [shared]
        for keyword in ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "RescaleIntercept"):
            delattr(image, keyword)
        image.SOPClassUID = uid.EnhancedCTImageStorage
        image.NumberOfFrames = len(slices)
        image.add_new("PixelData", "OW", b"".join(source.PixelData for source in slices))
        return [image]


@pytest.fixture
def make(tmp_path):
    return Maker(tmp_path / "export")
