"""Pairs CT scans with their labels: NIfTI, NRRD or MetaImage files, DICOM SEG or RTSTRUCT."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from hilum.core.errors import InputError
from hilum.core.scan import CtScan
from hilum.core.specs import load_labels, load_spec
from hilum.core.volume import Volume
from hilum.formats.annotations.label_maps import UNSURE, labels_on_scan, lobes_in, meaning_of, read_label_maps
from hilum.formats.dicom.structures import read_structures, referenced_series, structure_names
from hilum.formats.export import list_files
from hilum.formats.studies import Study, find_studies
from hilum.formats.volumes import VOLUME_SUFFIXES, is_volume_file, read_volume

TOTALSEGMENTATOR_FOLDER = "segmentations"


@dataclass(frozen=True)
class Reference:
    """What was drawn on a scan, as boolean masks on its grid.

    Attributes:
        tumour: None if none was drawn. Clinical lung contours often leave it out.
    """

    lung: np.ndarray
    tumour: np.ndarray | None


@dataclass(frozen=True)
class LabelledScan:
    """A study and the files that label it.

    Attributes:
        label_file: That of the lungs; where each lobe has a file, the first.
        structures: The lung structures of `label_file`, if that is a SEG or RTSTRUCT.
        anatomy_files: Those that may hold lobes, airways and so on, each with what its name calls it.
    """

    study: Study
    label_file: Path | None = None
    tumour_file: Path | None = None
    structures: tuple[str, ...] = ()
    anatomy_files: dict[Path, str] = field(default_factory=dict)

    def read_anatomy(self, scan: CtScan) -> dict[str, Volume]:
        """Whichever of lobes, segments, airways, vessels, opacities and nodules are labelled, on the scan's grid.

        The values are Hilum's, or `UNNAMED` or `UNSURE`.
        """
        return read_label_maps(self.anatomy_files, scan)

    def read_reference(self, scan: CtScan, lung_values: Collection[int] | None = None) -> Reference:
        """The labels on the scan's grid. `lung_values` are those that mean lung in a label volume."""
        assert self.label_file
        tumour = _on_scan(self.tumour_file, scan, None) if self.tumour_file else None
        if self.label_file in (lobes := _lobe_files(self.anatomy_files)):
            return Reference(read_label_maps(lobes, scan)["lobes"].array % UNSURE > 0, tumour)
        if not self.structures:
            return Reference(_on_scan(self.label_file, scan, lung_values or ()), tumour)
        pattern = _spec()["tumour_structure_pattern"]
        tumours = [name for name in structure_names(self.label_file) if re.fullmatch(pattern, _letters(name))]
        masks = read_structures(self.label_file, scan, [*self.structures, *tumours])
        if tumour is None and tumours:
            tumour = np.any([masks[name].array for name in tumours], axis=0)
        return Reference(np.any([masks[name].array for name in self.structures], axis=0), tumour)


def find_labelled_scans(
    source: str | Path,
    labels_dir: str | Path | None = None,
    structures: Sequence[str] | None = None,
    exclude: str | Path | None = None,
) -> list[LabelledScan]:
    """Every scan under `source`, with its labels if it has any. data_specs/datasets/lung_ct.json has the naming rules.

    Args:
        labels_dir: Holds label volumes; by default they are looked for in `source` and in label folders beside it.
        structures: The names of the lungs in a SEG or RTSTRUCT; by default, those that plainly name a lung or lobe.
        exclude: A folder that is not input.
    """
    source = Path(source).absolute()
    studies = find_studies(source, exclude=exclude)
    files = _label_files(source, labels_dir, exclude)
    taken = {path for paths in files.values() for path in paths}
    organ_folders = {path.parent for path in taken if _lobe_files({path: stem_of(path)})}
    scans = []
    owners: dict[Path, Study] = {}
    for study in studies:
        if study.file and (Path(study.file.path) in taken or _is_an_organ(Path(study.file.path), organ_folders)):
            continue
        names = names_of(study, source)
        label, tumour = (_first_match(files, kind, names) for kind in ("label", "tumour"))
        paths = next((files["anatomy", name] for name in names if ("anatomy", name) in files), [])
        anatomy = {path: _split_anatomy(path)[1] for path in paths}
        if label and not any(meaning_of(name) == ("lobes", None) for name in anatomy.values()):
            anatomy = {label: ""} | anatomy
        if len(lobes := _lobe_files(anatomy)) == len(load_labels("lobes")):
            label = label or next(iter(lobes))
        for path in anatomy:
            if owners.setdefault(path, study) is not study:
                raise InputError(path.name, "matches more than one scan: name each label file after its own scan")
        scan = LabelledScan(study, label, tumour) if label else _with_structures(study, structures, source)
        drawn = {scan.label_file: ""} if scan.label_file and scan.structures else {}
        scans.append(replace(scan, anatomy_files=drawn | anatomy))
    return scans


def _lobe_files(files: dict[Path, str]) -> dict[Path, str]:
    """Those that hold one lobe each."""
    meanings = {("lobes", lobe.value) for lobe in load_labels("lobes")}
    return {path: name for path, name in files.items() if meaning_of(name) in meanings}


def _is_an_organ(path: Path, organ_folders: Collection[Path]) -> bool:
    """Beside the lobes, TotalSegmentator's folder holds a hundred other masks."""
    is_scan = _split(path)[1] in _spec()["image_suffixes"] or stem_of(path) == path.parent.name.lower()
    return (path.parent in organ_folders or path.parent.name.lower() == TOTALSEGMENTATOR_FOLDER) and not is_scan


def _spec() -> dict:
    return load_spec("datasets/lung_ct")


def _label_files(
    source: Path, labels_dir: str | Path | None, exclude: str | Path | None
) -> dict[tuple[str, str], list[Path]]:
    """Label volumes by their kind and the name of their scan."""
    if labels_dir is not None:
        if not Path(labels_dir).is_dir():
            raise InputError(labels_dir, "no such folder")
        # Not `list_files`, which passes over Hilum's own results: corrected, they make good labels.
        paths = {path.absolute(): True for path in sorted(Path(labels_dir).rglob("[!.]*"))}
    else:
        near = [folder for parent in source.parents[:2] for folder in parent.glob("*") if _is_label_folder(folder)]
        paths = {path: True for folder in near for path in sorted(folder.rglob("[!.]*"))}
    for file in list_files(source, Path(exclude) if exclude else None):
        if file.member is None:
            folders = Path(file.relative).parents
            paths.setdefault(Path(file.path), any(_is_label_folder(folder) for folder in folders))
    found: dict[tuple[str, str], list[Path]] = {}
    whole_body = load_spec("anatomy/label_names")["whole_body_files"]
    for path, is_in_label_folder in paths.items():
        if is_volume_file(path):
            name, suffix = _split(path)
            if (owner := _split_anatomy(path))[1]:
                found.setdefault(("anatomy", owner[0] or _folder_name(path)), []).append(path)
                if suffix != "lobes":
                    continue
                name = owner[0]
            if suffix in _spec()["tumour_suffixes"] + _spec()["label_suffixes"] + whole_body:
                kind = "tumour" if suffix in _spec()["tumour_suffixes"] else "label"
                found.setdefault((kind, name or _folder_name(path)), []).append(path)
            elif is_in_label_folder:
                found.setdefault(("label", stem_of(path)), []).append(path)
    return found


def _is_label_folder(folder: Path) -> bool:
    return folder.name.lower() in _spec()["label_folders"]


def _folder_name(path: Path) -> str:
    """Of the case that holds a label file."""
    is_inner = _is_label_folder(path.parent) or path.parent.name.lower() == TOTALSEGMENTATOR_FOLDER
    return path.parents[is_inner].name.lower()


def _split_anatomy(path: Path) -> tuple[str, str]:
    """`P1_lung_vessels.nii` gives `p1` and `lung_vessels`; a name that does not end in a structure gives neither."""
    stem = stem_of(path)
    for word in re.finditer(r"(?<![^-_. ])[a-z]", stem):
        if meaning_of(name := stem[word.start() :]) and not _split(path)[1].isdigit():
            return stem[: max(word.start() - 1, 0)], name
    return "", ""


def stem_of(path: Path) -> str:
    name = path.name.lower()
    return next(name.removesuffix(suffix) for suffix in VOLUME_SUFFIXES if name.endswith(suffix))


def _split(path: Path) -> tuple[str, str]:
    """`Scan-1_lungs.nii.gz` gives `scan-1` and `lungs`."""
    *name, suffix = re.split(r"[-_. ](?=[^-_. ]*$)", stem_of(path))
    return "".join(name), suffix


def names_of(study: Study, source: Path) -> list[str]:
    """What a label file may call this scan, the most specific first."""
    file = study.file or (study.series.images[0].file if study.series else None)
    if file is None:
        return []
    names = [study.case, study.series_uid, study.study_uid]
    if study.file:
        name, suffix = _split(Path(file.relative))
        names += [stem_of(Path(file.relative)), name if suffix in _spec()["image_suffixes"] else ""]
    folders = [*(folder.name for folder in Path(file.relative).parents), source.name]
    return [name.lower() for name in names + folders if name]


def _first_match(files: dict[tuple[str, str], list[Path]], kind: str, names: list[str]) -> Path | None:
    for name in names:
        if paths := files.get((kind, name)):
            # A result folder holds lobes as well as lungs.
            paths = [path for path in paths if _split(path)[1] == "lungs"] or paths
            if len(paths) > 1:
                raise InputError(paths[0].name, f"{paths[1].name} labels the same scan: keep one of them")
            return paths[0]
    return None


def _with_structures(study: Study, wanted: Sequence[str] | None, source: Path) -> LabelledScan:
    """The study with its SEG or RTSTRUCT that holds lungs, and with the series that this was drawn on."""
    drawn = {}
    for verdict in study.verdicts:
        if verdict.series.tags.modality in ("SEG", "RTSTRUCT"):
            for file in {image.file for image in verdict.series.images}:
                if file.member is not None:
                    raise InputError(Path(file.path).name, "unzip it first: labels are not read from zip files")
                names = structure_names(file.path)
                if lungs := tuple(name for name in names if (name in wanted if wanted else _names_a_lung(name))):
                    drawn[Path(file.path)] = lungs
    if not drawn:
        return LabelledScan(study)
    (path, lungs), *others = sorted(drawn.items())
    if others:
        raise InputError(path.name, f"{others[0][0].name} holds lungs of the same study: keep one of them")
    series = referenced_series(path)
    if series != study.series_uid and any(verdict.series.tags.series_uid == series for verdict in study.verdicts):
        (study,) = find_studies(source, series=series)
    return LabelledScan(study, path, None, lungs)


def _letters(name: str) -> str:
    return re.sub("[^a-z]", "", name.lower())


def _names_a_lung(name: str) -> bool:
    """`Lung_L` and `Right upper lobe` do; `Lungs-GTV` and `Lung vessels` do not."""
    letters = _letters(name)
    words = "|".join(_spec()["lung_structure_words"])
    return bool(re.search("lung|(upper|middle|lower)lobe", letters) and re.fullmatch(f"(?:{words})+", letters))


def _on_scan(path: Path, scan: CtScan, values: Collection[int] | None) -> np.ndarray:
    """The voxels of a label volume that hold `values`: any but 0 if None, and the usual ones if empty."""
    labels = read_volume(path)
    mask = labels.array != 0
    if values is not None:
        mask = np.isin(labels.array, list(values or _usual_values(path, labels, mask)))
    if not mask.any():
        raise InputError(path.name, "holds no label")
    return labels_on_scan(labels.with_array(mask), scan.volume.geometry, path)


def _usual_values(path: Path, labels: Volume, mask: np.ndarray) -> list[int]:
    if lobes := lobes_in(path, labels):
        return np.unique(labels.array[lobes.array > 0]).tolist()
    if _split(path)[1] == "lobes":
        return _spec()["lung_values"]["lobes"]
    usual, present = _spec()["lung_values"]["other"], np.unique(labels.array[mask]).tolist()
    if len(present) > 1 and not set(present) <= set(usual):
        listed = ", ".join(f"{value:g}" for value in present[:8])
        raise InputError(path.name, f"holds the values {listed}: say which are lung with lung_values")
    return present
