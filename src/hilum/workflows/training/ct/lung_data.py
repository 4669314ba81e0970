"""From a folder of CT scans, with or without labels, to what the lung network trains on."""

import hashlib
import zipfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import cc3d
import numpy as np
import torch

import hilum
from hilum.chest.lungs.coarse_grid import check_hounsfield, resize, shrink_to_body
from hilum.chest.lungs.labelling import assign_sides
from hilum.chest.lungs.rules import Corrections, fill_contours, label_lungs
from hilum.core.errors import InputError, RefusedError, UsageError
from hilum.core.specs import load_spec, refuse_newer
from hilum.core.text import counted
from hilum.core.volume import Geometry, Volume
from hilum.formats.annotations.scans import LabelledScan, Reference, find_labelled_scans
from hilum.formats.atomic import atomic_file
from hilum.formats.studies import read_scan
from hilum.synthetic.ct.chest import Chest
from hilum.workflows.console import progress_bar, say

FORMAT_VERSION = 1
SUFFIX = ".prepared.npz"
MIN_PATIENTS_TO_VALIDATE = 4
MAX_LABEL_HU = -200
"""A quarter of the voxels of any real lung label are darker than this."""


@dataclass(frozen=True)
class PreparedScan:
    """A scan on the network's grid, as it is kept between runs.

    Attributes:
        lung: The share of each voxel that is lung, 0 to 255.
        by_rule: Whether rules made the label.
        patient: The case name of the patient's first study.
    """

    hounsfield: np.ndarray
    lung: np.ndarray
    spacing_mm: float
    by_rule: bool
    patient: str = ""

    @classmethod
    def from_volume(cls, ct: Volume, lung: np.ndarray, spacing_mm: float, by_rule: bool) -> "PreparedScan":
        body = shrink_to_body(ct, spacing_mm)
        label = ct.with_array(lung).canonical()
        corners = label.geometry.to_index(body.geometry.to_patient([[-0.5] * 3, np.array(body.array.shape) - 0.5]))
        share = resize(label.crop(tuple(map(slice, *np.round(corners + 0.5).astype(int)))), body.array.shape).array
        return cls(body.array.round().astype(np.int16), (share * 255).round().astype(np.uint8), spacing_mm, by_rule)

    @classmethod
    def load(cls, path: Path) -> "PreparedScan":
        try:
            with np.load(path) as stored:
                refuse_newer(path, stored["format_version"], FORMAT_VERSION)
                scan = cls(stored["hounsfield"], stored["lung"], float(stored["spacing_mm"]), bool(stored["by_rule"]))
                return replace(scan, patient=str(stored.get("patient", "")) or path.name)
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(path, "not a prepared scan, or damaged; delete it") from error

    def save(self, path: Path) -> None:
        with atomic_file(path) as draft, draft.open("wb") as file:
            np.savez_compressed(file, format_version=FORMAT_VERSION, **vars(self))

    def survey(self) -> Chest:
        hounsfield, lung = self.hounsfield.astype(np.float32), self.lung / np.float32(255)
        ct = Volume(hounsfield, Geometry.axial(lung.shape, [self.spacing_mm] * 3))
        return Chest.survey(hounsfield, lung, assign_sides(lung >= 0.5, ct), self.spacing_mm)

    def as_batch(self) -> dict[str, torch.Tensor]:
        return {"image": torch.from_numpy(self.hounsfield)[None, None], "label": torch.from_numpy(self.lung > 127)}


class LungTrainingData:
    """Reads and labels each scan once, and keeps the result in `cache_dir`.

    A scan's own labels are always used. The public scans of data_specs/datasets/lung_ct.json are labelled by rule, with
    their corrections. `dataset_dir` may also be the `cache_dir` of an earlier run; without one, there are no scans.

    Args:
        rule_labels: Labels other unlabelled scans by rule too. Rules leave out disease at the lung's edge.
        validation_share: Of the patients with their own labels, to choose the best weights by; none below four.
        labels_dir, structures, exclude: See `find_labelled_scans`.
        fill_holes: Adds to drawn lungs the vessels and enclosed tumours that clinical contours leave out.
        lung_values: Those that mean lung in a label volume.

    Attributes:
        chests: The scans to paint and train on.
        validation: Batches of one held-out scan each.
    """

    def __init__(
        self,
        dataset_dir: str | Path | None,
        cache_dir: str | Path,
        spacing_mm: float,
        labels_dir: str | Path | None = None,
        structures: Sequence[str] | None = None,
        lung_values: Sequence[int] | None = None,
        rule_labels: bool = False,
        validation_share: float = 0.2,
        exclude: str | Path | None = None,
        fill_holes: bool = True,
    ) -> None:
        if not 0 <= validation_share <= 0.5:
            raise UsageError(f"validation_share must be between 0 and 0.5, got {validation_share}")
        self.chests: list[Chest] = []
        self.validation: list[dict[str, torch.Tensor]] = []
        if dataset_dir is None:
            return
        self.cache_dir, self.spacing_mm, self.lung_values = Path(cache_dir), spacing_mm, lung_values
        self.fill_holes = fill_holes
        paths = sorted(Path(dataset_dir).glob(f"*{SUFFIX}"))
        if not paths:
            found = find_labelled_scans(dataset_dir, labels_dir, structures, exclude)
            paths = self._prepare_all(sorted(found, key=lambda scan: scan.study.case), rule_labels)
        scans = [PreparedScan.load(path) for path in paths]
        if any(scan.spacing_mm != spacing_mm for scan in scans):
            raise InputError(dataset_dir, f"its scans were prepared at another spacing than {spacing_mm} mm")
        drawn = [scan for scan in scans if not scan.by_rule]
        patients = list(dict.fromkeys(scan.patient for scan in drawn))
        count = round(validation_share * len(patients)) if len(patients) >= MIN_PATIENTS_TO_VALIDATE else 0
        held_out = set(patients[:count])
        self.validation = [scan.as_batch() for scan in drawn if scan.patient in held_out]
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            self.chests = list(pool.map(PreparedScan.survey, (scan for scan in scans if scan.patient not in held_out)))
        whose = f"{counted(len(scans), 'scan')} of {counted(len({scan.patient for scan in scans}), 'patient')}"
        say(f"{whose}: {len(scans) - len(drawn)} labelled by rule, {len(scans) - len(self.chests)} held out.")

    def _prepare_all(self, found: list[LabelledScan], rule_labels: bool) -> list[Path]:
        public = {scan["study_uid"]: scan["corrections"] for scan in load_spec("datasets/lung_ct")["public_scans"]}
        for scan in found:
            if scan.study.problem:
                raise InputError(scan.study.path or scan.study.case, str(scan.study.problem))
            if not (scan.label_file or scan.study.study_uid in public or rule_labels):
                cause = "has no lung labels; add them, or set rule_labels=true if its lungs are healthy"
                cause += ", or learn its other labels alone with --anatomy" * bool(scan.anatomy_files)
                raise InputError(scan.study.path or scan.study.case, cause)
        paths = []
        first_cases = {scan.study.patient: scan.study.case for scan in reversed(found)}
        with progress_bar("Preparing scans", len(found)) as bar:
            for scan in found:
                corrections = Corrections(**public.get(scan.study.study_uid, {}))
                try:
                    paths.append(self._prepare(scan, corrections, first_cases[scan.study.patient]))
                except RefusedError as error:
                    raise InputError(scan.study.path or scan.study.case, str(error)) from error
                bar.advance()
        return paths

    def _prepare(self, scan: LabelledScan, corrections: Corrections, patient: str) -> Path:
        drawn = filter(None, (scan.label_file, scan.tumour_file, *scan.anatomy_files))
        files = [hashlib.sha256(path.read_bytes()).digest() for path in drawn]
        recipe = (scan.study.fingerprint, files, scan.structures, self.lung_values, corrections, self.spacing_mm)
        digest = hashlib.sha256(repr((hilum.__version__, recipe, self.fill_holes, patient)).encode()).hexdigest()[:8]
        path = self.cache_dir / f"{scan.study.case}-{digest}{SUFFIX}"
        if not path.exists():
            ct = read_scan(scan.study)
            check_hounsfield(ct.volume)
            if scan.label_file:
                lung = _with_tumour(scan.read_reference(ct, self.lung_values))
                if not lung.any() or np.percentile(ct.volume.array[lung], 25) > MAX_LABEL_HU:
                    raise InputError(scan.label_file.name, "its labels do not lie on the lungs")
                if self.fill_holes:
                    lung = fill_contours(ct.volume.with_array(lung), ct.volume, corrections)
            else:
                lung = label_lungs(ct.volume, corrections).array > 0
            prepared = PreparedScan.from_volume(ct.volume, lung, self.spacing_mm, by_rule=not scan.label_file)
            replace(prepared, patient=patient).save(path)
            for stale in set(self.cache_dir.glob(f"{scan.study.case}-*{SUFFIX}")) - {path}:
                stale.unlink(missing_ok=True)
        return path


def _with_tumour(reference: Reference) -> np.ndarray:
    """Tumours count as lung, but not those apart from it, such as lymph nodes."""
    if reference.tumour is None:
        return reference.lung
    pieces = cc3d.connected_components(reference.lung | reference.tumour)
    return np.isin(pieces, np.unique(pieces[reference.lung]))
