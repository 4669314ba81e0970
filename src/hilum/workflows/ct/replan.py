"""The hidden file from which a case is planned again: its lungs, and the checkpoint of its anatomy."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from hilum.core.scan import Coverage, CtScan, LungMask
from hilum.core.volume import Volume
from hilum.formats.packing import pack, unpack
from hilum.formats.studies import Study, read_scan
from hilum.workflows.ct.result import StudyResult

FILE = ".anatomy.msgpack"


@dataclass(frozen=True)
class Stored:
    """Only the release, weights and options that wrote it read it; for any other, the case is worked out anew."""

    series_uid: str
    contrast: bool | None
    noise_hu: float | None
    lungs: Volume
    agreement: dict[str, float]
    coverage: Coverage
    notes: tuple[str, ...]
    reversed: str | None
    checkpoint: bytes

    @classmethod
    def read(cls, folder: Path) -> Stored:
        return unpack((folder / FILE).read_bytes(), cls)

    def scan_and_mask(self, study: Study) -> tuple[Study, CtScan, LungMask]:
        """What `segment_best_series` gave then."""
        study = next(one for one in (study, *study.alternatives()) if one.series_uid == self.series_uid)
        scan = replace(read_scan(study), contrast=self.contrast, noise_hu=self.noise_hu)
        lungs = scan.volume.with_array(self.lungs.array)
        return study, scan, LungMask(lungs, self.agreement, self.coverage, self.notes, self.reversed)


def save_for_replans(result: StudyResult, folder: Path) -> None:
    if result.anatomy and result.anatomy.checkpoint and not result.copy_unchanged(FILE, folder):
        scan, mask = result.scan, result.mask
        lungs = mask.labels, mask.agreement, mask.coverage, mask.notes, mask.reversed
        stored = Stored(result.study.series_uid, scan.contrast, scan.noise_hu, *lungs, result.anatomy.checkpoint())
        (folder / FILE).write_bytes(pack(stored))
