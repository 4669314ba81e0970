"""Any label map to STL files and a glTF scene."""

import colorsys
from pathlib import Path

from hilum.core.errors import UsageError
from hilum.core.specs import Label, LabelSet, load_labels, spec_names
from hilum.core.volume import Surface
from hilum.formats.meshes.surfaces import extract_surfaces, stray_meshes, write_meshes
from hilum.formats.volumes import read_label_map
from hilum.workflows.cohort.case_folder import CaseFolder
from hilum.workflows.console import say

MAX_LABELS = 255
_GOLDEN_RATIO = 0.618034


def mesh_label_map(source: str | Path, output_dir: str | Path, labels: str | Path | None = None) -> list[Surface]:
    """Writes `output_dir`/meshes/*.stl and `output_dir`/scene.glb.

    Args:
        source: A NIfTI, NRRD or MetaImage file of whole numbers; 0 is the background.
        labels: Names and colours: a shipped label set, or a `.json` file of that form. Without it, Hilum's own
            label maps get their usual names, and any other's are `label N`.
    """
    source = Path(source)
    if Path(output_dir, "report.json").exists():
        raise UsageError(f"{output_dir} holds a case's results, whose scene.glb would be lost; choose another folder")
    volume, present = read_label_map(source, MAX_LABELS)
    named = {label.value: label for label in _named_labels(source, labels)}
    label_set = LabelSet("labels", tuple(named.get(value) or _numbered_label(value) for value in present))
    if strays := stray_meshes(Path(output_dir), (label.name for label in label_set.labels)):
        raise UsageError(f"{strays[0]} is from another label map, and would pass for this one's; choose another folder")
    surfaces = extract_surfaces(volume, label_set)
    folder = CaseFolder(Path(output_dir))
    with folder.writing() as draft:
        write_meshes(draft, {label_set.name: surfaces}, {})
    for note in folder.notes:
        say(note)
    return surfaces


def _named_labels(source: Path, labels: str | Path | None) -> tuple[Label, ...]:
    # Other tools' lobes.nii.gz numbers the lobes differently, so a file's name alone is no evidence.
    stem = source.name.removesuffix(".nii.gz")
    if labels is None and stem in spec_names("labels") and (source.parent / "report.json").is_file():
        labels = stem
    return () if labels is None else load_labels(labels).labels


def _numbered_label(value: int) -> Label:
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb(value * _GOLDEN_RATIO % 1, 0.55, 0.9))
    return Label(value, f"label {value}", (red, green, blue), None, {})
