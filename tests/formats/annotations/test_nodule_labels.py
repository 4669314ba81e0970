import numpy as np
import pytest

from hilum.core.errors import InputError
from hilum.core.volume import Geometry, Volume
from hilum.formats.annotations.nodules import UNSURE, NoduleLabels, find_nodule_labels
from hilum.formats.volumes import write_nifti

GRID = Geometry.axial((10, 40, 40), (2, 1, 1), (0, 0, -100))
CT = Volume(np.full(GRID.shape, -800, np.int16), GRID)


def square(z, low, high, inclusion="TRUE"):
    corners = ((low, low), (low, high), (high, high), (high, low))[: 4 if high > low else 1]
    edges = "".join(f"<edgeMap><xCoord>{x + 2}</xCoord><yCoord>{y}</yCoord></edgeMap>" for x, y in corners)
    return f"<roi><imageZposition>{z} </imageZposition><inclusion>{inclusion}</inclusion>{edges}</roi>"


def mark(*rois, texture=5):
    rated = f"<characteristics><texture>{texture}</texture></characteristics>"
    return f"<unblindedReadNodule>{rated}{''.join(rois)}</unblindedReadNodule>"


def read_xml(tmp_path, *readers):
    sessions = "".join(f"<readingSession>{marks}</readingSession>" for marks in readers)
    (path := tmp_path / "069.xml").write_text(
        f'<LidcReadMessage xmlns="http://www.nih.gov">{sessions}</LidcReadMessage>'
    )
    return NoduleLabels(None, file=path).read(CT)


def test_a_lidc_nodule_is_what_half_of_the_readers_drew(tmp_path):
    holed = mark(square(-96, 5, 12), square(-96, 8, 9, "FALSE"), texture=1)
    alone, spot = mark(square(-90, 20, 25)), mark(square(-86, 32, 32))
    labels, textures = read_xml(tmp_path, holed + alone, holed, mark(square(-96, 5, 14), texture=3), spot)
    expected = np.zeros(GRID.shape, bool)
    expected[2, 5:13, 7:15] = True
    expected[2, 8:10, 10:12] = False
    assert np.array_equal(labels.array == 1, expected)
    assert labels.array[[2, 5, 7], [14, 22, 32], [16, 24, 34]].tolist() == [UNSURE] * 3
    assert textures == {1: 1}


@pytest.mark.parametrize("marks", [mark(square(50, 5, 12)), mark(square("", 5, 12)), "<unclosed>"])
def test_xml_of_another_scan_or_damaged_is_refused(tmp_path, marks):
    with pytest.raises(InputError, match=r"069\.xml"):
        read_xml(tmp_path, marks)


@pytest.fixture
def scans(tmp_path):
    for name in ("1.3.10", "1.3.11"):
        write_nifti(CT, tmp_path / "scans" / f"{name}.nii.gz")
    return tmp_path / "scans"


def test_a_luna16_table_gives_balls_and_scans_without_any(scans, tmp_path):
    (table := tmp_path / "annotations.csv").write_text(
        "seriesuid,coordX,coordY,coordZ,diameter_mm\n1.3.11,20,10,-90,12\n"
    )
    found = {one.study.path: one.read(CT).labels.array for one in find_nodule_labels(scans, table)}
    assert not found["1.3.10.nii.gz"].any()
    assert np.argwhere(found["1.3.11.nii.gz"]).mean(axis=0).tolist() == [5, 10, 20]
    assert found["1.3.11.nii.gz"].sum() * 2 == pytest.approx(np.pi / 6 * 12**3, rel=0.1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("series,x,y,z\n1.3.11,1,2,3\n", "diameter"), ("series,x,y,z,diameter\n9,1,2,3,5\n", "names none")],
)
def test_a_table_that_cannot_serve_is_refused(scans, tmp_path, text, cause):
    (table := tmp_path / "annotations.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        find_nodule_labels(scans, table)


def test_a_scan_without_a_mask_is_not_taken_for_healthy(scans):
    mask = np.zeros(GRID.shape, np.uint8)
    mask[1:3, 5:9, 5:9] = mask[6:8, 20:30, 20:30] = 255
    write_nifti(CT.with_array(mask), scans / "1.3.10_Nodules.nii.gz")
    with pytest.raises(InputError, match=r"1\.3\.11.*has no"):
        find_nodule_labels(scans)
    write_nifti(CT.with_array(0 * mask), scans / "labels" / "1.3.11-nodule.nii.gz")
    assert sorted(one.read(CT).labels.array.max() for one in find_nodule_labels(scans)) == [0, 2]
