"""Pairs CT scans with folders of airway, vessel and lobe labels: Hilum's case folders, or TotalSegmentator's."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hilum.core.errors import InputError
from hilum.core.specs import load_labels, load_spec
from hilum.core.volume import Volume
from hilum.formats.annotations.label_maps import labels_on_scan
from hilum.formats.annotations.scans import names_of, stem_of
from hilum.formats.studies import Study, find_studies
from hilum.formats.volumes import is_volume_file, read_volume

UNSURE = 255
"""In any label map: nothing is learnt from these voxels."""


@dataclass(frozen=True)
class AnatomyLabels:
    """A study and, for each structure that it has labels of, the files with the value that each stands for."""

    study: Study
    files: dict[str, dict[Path, int | None]]

    def read(self, structure: str, ct: Volume) -> Volume | None:
        """The structure's labels on the grid of `ct`. A file that stands for no one value keeps its own."""
        if structure not in self.files:
            return None
        merged, known = np.zeros(ct.array.shape, np.uint8), [0, UNSURE, *(one.value for one in load_labels(structure))]
        for path, value in self.files[structure].items():
            labels = read_volume(path)
            if unknown := np.setdiff1d(labels.array[labels.array != 0], known).tolist():
                raise InputError(path, f"holds the value {unknown[0]:g}, which is none of Hilum's {structure}")
            values = labels_on_scan(labels.with_array(labels.array.astype(np.uint8)), ct.geometry, path)
            np.maximum(merged, np.where((values > 0) & (values != UNSURE), value or values, values), out=merged)
        return ct.with_array(merged)


def find_anatomy_labels(
    source: str | Path, labels_dir: str | Path | None = None, exclude: str | Path | None = None
) -> list[AnatomyLabels]:
    """Every scan under `source`, with the label maps in the folder that is named after it or holds it.

    Args:
        labels_dir: Holds those folders, if `source` does not.
        exclude: A folder that is not input.
    """
    source, spec = Path(source).absolute(), load_spec("datasets/lung_ct")
    if not Path(labels_dir or source).is_dir():
        raise InputError(labels_dir or source, "no such folder")
    folders: dict[Path, dict[str, dict[Path, int | None]]] = {}
    for path in filter(is_volume_file, sorted(Path(labels_dir or source).absolute().rglob("[!.]*"))):
        for structure, files in spec["anatomy_files"].items():
            if stem_of(path) in files:
                folders.setdefault(path.parent, {}).setdefault(structure, {})[path] = files[stem_of(path)]
    inner = [*spec["label_folders"], "segmentations"]
    names = {folder: (folder.parent if folder.name.lower() in inner else folder).name.lower() for folder in folders}
    scans, taken = [], set()
    for study in find_studies(source, exclude=exclude):
        # TotalSegmentator's folder holds a hundred other organs too.
        file = Path(study.file.path) if study.file else None
        if file and file.parent in folders and stem_of(file) not in spec["image_suffixes"]:
            continue
        own = next(filter(None, ([one for one in folders if names[one] == n] for n in names_of(study, source))), [])
        if not own:
            raise InputError(study.path or study.case, "has no folder of airway, vessel or lobe labels")
        if len(own) > 1 or own[0] in taken:
            raise InputError(own[0], "each scan needs one folder of labels, named after that scan alone")
        taken.add(own[0])
        scans.append(AnatomyLabels(study, folders[own[0]]))
    return scans
