"""The result of one study, and what is derived from it: report.json, and its row of summary.csv."""

import shutil
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import Any

from hilum.chest.airways.walls import Walls, measure_walls
from hilum.chest.lungs.densitometry import Density, emphysema_comparability, measure_lungs
from hilum.core.anatomy import Anatomy, LabelMap, Origin
from hilum.core.errors import InputError
from hilum.core.outcome import CaseResult
from hilum.core.scan import SIDES, CtScan, LungMask
from hilum.core.specs import load_labels, read_json
from hilum.core.volume import Surface
from hilum.formats.identity import describe_source
from hilum.formats.studies import Study
from hilum.reports.lung_tables import summary_row
from hilum.reports.page import plain, versions
from hilum.runtime.weights import Card
from hilum.workflows.cohort.case_folder import REPORT, CaseFolder
from hilum.workflows.ct.dicom import DicomOptions

FORMAT_VERSION = 1
SCENE = "scene.glb"
_FEWEST_TRIANGLES = 10_000


@dataclass(eq=False)
class StudyResult:
    """All that is known of one study. Each writer is called with it and a folder to fill, and changes nothing in it.

    Attributes:
        card: Of the lung network's weights.
        folder: The case's own. While the writers run, it still holds any earlier result.
        dicom: What the DICOM results are to hold.
        notes: What a reader should know, one sentence each.
        anatomy: None if only the lungs are given.
        anatomy_cards: Of the other networks' weights, by their config key.
        edited: The structures whose maps the user has edited, with the files.
        corrections: What is applied of corrections.json, with the nodules and resections of the options.
        unchanged: In a replan, the structures that are as the stored result has them.
    """

    study: Study
    scan: CtScan
    mask: LungMask
    card: Card
    folder: Path
    dicom: DicomOptions
    notes: list[str]
    anatomy: Anatomy | None = None
    anatomy_cards: dict[str, Card] = field(default_factory=dict)
    edited: dict[str, str] = field(default_factory=dict)
    corrections: dict[str, Any] = field(default_factory=dict)
    unchanged: Collection[str] = ()
    _meshing: Lock = field(default_factory=Lock)

    @cached_property
    def maps(self) -> dict[str, LabelMap]:
        """The structures that are there, by name, lungs first."""
        found = {name: one for name, one in self.anatomy.maps.items() if one.source} if self.anatomy else {}
        origins: dict[int, Origin] = dict.fromkeys(SIDES.values(), "given") if "lungs" in self.edited else {}
        return {"lungs": LabelMap(load_labels("lungs"), self.mask.labels, self.mask.labels, origins=origins)} | found

    def copy_unchanged(self, name: str, draft: Path, structure: str = "lungs") -> bool:
        """Copies a stored file that shows only this structure, if neither has changed. Says whether it did."""
        if is_unchanged := structure in self.unchanged and CaseFolder(self.folder).is_as_written(name):
            (draft / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(self.folder / name, draft / name)
        return is_unchanged

    @cached_property
    def lungs(self) -> dict[str, Density]:
        """The size and density of `right` and `left`, where they are present, and of `both`."""
        return measure_lungs(self.scan.volume, self.mask.labels)

    @cached_property
    def walls(self) -> Walls:
        """Pi10 and the other figures of the bronchial walls, or why there are none."""
        return measure_walls(self.scan, self.anatomy.airway_tree if self.anatomy else ())

    @property
    def cautions(self) -> list[str]:
        """The notes, and which lobes and segments are missing or estimated."""
        return [*self.notes, *(self.anatomy.findings.cautions() if self.anatomy else ())]

    def surfaces(self) -> dict[str, list[Surface]]:
        """A closed surface for each label of each of `maps`, made once for all writers."""
        with self._meshing:
            return self._surfaces

    @cached_property
    def _surfaces(self) -> dict[str, list[Surface]]:
        from hilum.formats.meshes.surfaces import MOST_TRIANGLES, extract_scene, read_scene  # Slow to import.

        specs = [found.spec for name, found in self.maps.items() if name in self.unchanged]
        kept = read_scene(self.folder / SCENE, specs) if specs and CaseFolder(self.folder).is_as_written(SCENE) else {}
        spare = MOST_TRIANGLES - sum(len(surface.faces) for group in kept.values() for surface in group)
        changed = {name: found for name, found in self.maps.items() if name not in kept}
        surfaces = kept | extract_scene(changed, max(spare, _FEWEST_TRIANGLES))
        return {name: surfaces[name] for name in self.maps}

    @cached_property
    def identity(self) -> dict[str, Any]:
        """The entries of report.json by which a later run knows the scan again."""
        return dict(plain({"series_uid": self.study.series_uid} | describe_source(self.study)))

    def report(self) -> dict[str, Any]:
        """The content of report.json, less `files` and `fingerprint`."""
        scan, mask, geometry = self.scan, self.mask, self.scan.volume.geometry
        report = {
            **versions(FORMAT_VERSION),
            "case": self.study.case,
            "study_uid": self.study.study_uid,
            "series_uid": self.study.series_uid,
            "scan": {
                "shape": geometry.shape[::-1],
                "spacing_mm": geometry.spacing[::-1].round(4),
                "slice_step_mm": scan.slice_step_mm,
                "slice_thickness_mm": scan.slice_thickness_mm,
                "kernel": scan.kernel,
                "contrast": scan.contrast,
                "noise_hu": scan.noise_hu,
            },
            "coverage": {"whole": mask.coverage.whole, "lungs": mask.coverage.lungs, "cut": mask.coverage.cut},
            "lungs": self.lungs,
            "emphysema_index": emphysema_comparability(scan),
            "agreement": {axis: round(dice, 4) for axis, dice in mask.agreement.items()},
            "notes": self.cautions,
            "weights": {"sha256": self.card.sha256, "terms": self.card.terms},
            "edited": self.edited,
            **self.identity,
        }
        for key, card in self.anatomy_cards.items():
            report[key] = {"sha256": card.sha256, "terms": card.terms}
        if self.anatomy:
            left_out = {name: found.reason for name, found in self.anatomy.maps.items() if found.reason}
            report["corrections"] = self.corrections
            report["anatomy"] = plain(self.anatomy.findings) | {"left_out": left_out, "airway_walls": self.walls}
        return dict(plain(report))


def stored_report(folder: Path) -> dict[str, Any]:
    """The report.json that an earlier run left; empty if there is none."""
    try:
        report = read_json(folder / REPORT)
    except InputError:
        return {}
    return report if isinstance(report, dict) else {}


def case_result(report: dict[str, Any], folder: CaseFolder, *, skipped: bool = False) -> CaseResult:
    """A finished study, with its row of summary.csv: from its report, so that a skipped study gets the same row."""
    reason = " ".join([*report["notes"], *folder.notes])
    return CaseResult(folder.path.name, reason=reason, folder=folder.path, facts=summary_row(report), skipped=skipped)
