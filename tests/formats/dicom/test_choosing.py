import pytest

from hilum.core.errors import RefusedError, UsageError
from hilum.formats.dicom import choosing
from hilum.formats.studies import find_studies, read_scan

CHEST = {"depths": range(0, 300, 12), "spacing": (60, 40), "shape": (6, 9)}
THINNER = CHEST | {"depths": range(0, 300, 10)}


@pytest.mark.parametrize(
    ("loser", "reason"),
    [
        (THINNER | {"Modality": "PT", "SOPClassUID": "1.2.840.10008.5.1.4.1.1.128"}, "PT, not CT"),
        (THINNER | {"Modality": "NM"}, "NM, not CT"),
        (THINNER | {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}, "a localizer"),
        (THINNER | {"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "CT_SOM5 MIP"]}, "a projection (MIP or the like)"),
        (THINNER | {"ImageType": None, "SeriesDescription": "Lung_MIP 10"}, "a projection (MIP or the like)"),
        (THINNER | {"SeriesDescription": "AX MIP"}, "described as a projection"),
        (THINNER | {"RescaleType": "mg/ml"}, "values in MG/ML, not Hounsfield units"),
        (THINNER | {"orientation": (1, 0, 0, 0, 0, -1)}, "not axial"),
        (THINNER | {"ImageType": ["DERIVED", "SECONDARY", "REFORMATTED"]}, "derived, not original"),
        (THINNER | {"spacing": (30, 20)}, "narrower field of view"),
        (CHEST | {"depths": range(0, 100, 5), "SeriesDescription": "Lung"}, "covers less of the body"),
        (CHEST | {"depths": range(-300, 20, 10), "SeriesDescription": "Abdomen"}, "less likely to show the chest"),
        (CHEST | {"depths": [*range(0, 100, 10), *range(130, 300, 10)]}, "has missing or damaged slices"),
        (THINNER | {"SliceThickness": 15}, "thicker slices"),
        (CHEST | {"ConvolutionKernel": "B70f"}, "sharper or unknown kernel"),
        (THINNER | {"SeriesDescription": "Expiration", "ConvolutionKernel": "B30f"}, "expiration"),
        (CHEST | {"ContrastBolusAgent": "Omnipaque"}, "with contrast"),
        (CHEST | {"depths": range(0, 300, 30)}, "slices 30 mm apart (at most 12 mm are accepted)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_rule(make, loser, reason):
    study = make.study_of(make.series(**loser, SeriesNumber=1), make.series(**CHEST, SeriesNumber=2))
    assert study.series.tags.number == 2
    assert study.verdicts[1].reason == reason


@pytest.mark.parametrize(
    "tags",
    [
        {"ImageType": None, "SeriesDescription": "Maximum inspiration"},
        {"BodyPartExamined": "THYROID"},
        {"BodyPartExamined": "ABDOMEN"},
    ],
)
def test_the_thinnest_wins_whatever_it_is_called(make, tags):
    study = make.study_of(make.series(**CHEST, BodyPartExamined="CHEST"), make.series(**THINNER, **tags))
    assert study.series.layout.step_mm == 10


def test_alternatives_show_other_parts_of_the_body(make):
    abdomen = make.series(**CHEST | {"depths": range(-300, 0, 10)}, SeriesNumber=1)
    study = make.study_of(abdomen, make.series(**CHEST, SeriesNumber=2), make.series(**CHEST, SeriesNumber=3))
    assert study.series.tags.number == 1
    assert [(other.case, other.series.tags.number) for other in study.alternatives()] == [(study.case, 2)]


def test_series_option(make):
    thick = make.series(**CHEST, SeriesNumber=4)
    best = make.study_of(thick, make.series(**THINNER, SeriesNumber=5), make.series([0], SeriesNumber=6))
    for name in (4, "4", thick[0].SeriesInstanceUID, ["4"]):
        (study,) = find_studies(make.root, series=name)
        assert (study.series.tags.number, study.case, study.alternatives()) == (4, best.case, [])
        assert study.fingerprint != best.fingerprint
    with pytest.raises(RefusedError, match="a single slice"):
        read_scan(find_studies(make.root, series=6)[0])
    with pytest.raises(UsageError, match="no series has the UID or number 7"):
        find_studies(make.root, series=7)


def test_kernels():
    assert all(map(choosing.is_sharp, ["B45f", "Br59d\\3", "Bl57", "I50f", "LUNG", "BONEPLUS", "FC52", "YB", "L"]))
    assert {choosing.is_sharp(name) for name in ["B31f", "D40s", "Br44", "STANDARD", "SOFT", "FC08", "B"]} == {False}
    assert {choosing.is_sharp(name) for name in ["", "unheard of"]} == {None}


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({}, None),
        ({"ContrastBolusAgent": "NONE"}, False),
        ({"ContrastBolusAgent": "ANONYMIZED"}, None),
        ({"ContrastBolusVolume": 80}, True),
        ({"SeriesDescription": "CHEST W/O CONTRAST"}, False),
        ({"SeriesDescription": "ROUTINE CHEST NON-CON"}, False),
        ({"SeriesDescription": "CTPA 1.0"}, True),
    ],
)
def test_contrast(make, tags, expected):
    assert make.scan_of(make.series(**tags)).contrast is expected


@pytest.mark.parametrize(
    ("description", "protocol_name", "expected"),
    [
        ("ChestExp1.0", "", True),
        ("Thorax Exspiration", "", True),
        ("TC espirazione", "", True),
        ("HRCT INSP/EXP  EXP 1 mm", "", True),
        ("1.0 B30f", "COPD_EXP", True),
        ("Insp 1.0", "Expiration", False),
        ("Export, expanded", "", False),
        ("1.0 B30f", "Insp + Exp", None),
    ],
)
def test_expiration(make, description, protocol_name, expected):
    assert make.scan_of(make.series(SeriesDescription=description, ProtocolName=protocol_name)).expiration is expected


def test_real_overlapping_acquisitions(data_dir):
    (study,) = find_studies(data_dir / "ct/odd/overlapping-acquisitions")
    assert [len(verdict.series.images) for verdict in study.verdicts] == [59, 37, 3]
    assert {image.acquisition for image in study.series.images} == {2}
    assert (study.series.layout.step_mm, study.series.layout.gaps, len(study.notes)) == (5, (), 1)


def test_real_studies(data_dir):
    for name, kernel in (("Lung_Dx-A0001", "B"), ("Lung_Dx-A0002", "B40f")):
        (study,) = find_studies(data_dir / "ct/train" / name)
        assert (len(study.verdicts), study.series.tags.kernel) == (2, kernel)
    reasons = [str(study.problem) for study in find_studies(data_dir / "ct/odd") if study.problem]
    assert len(reasons) == 2
    assert any("a single slice" in reason for reason in reasons)
