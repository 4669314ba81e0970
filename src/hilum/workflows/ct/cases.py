"""The studies that a lung run works on, and the series of each that shows the lungs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from hilum.chest.lungs.densitometry import blood_is_enhanced
from hilum.chest.lungs.noise import tracheal_noise_hu
from hilum.core.errors import InputError, RefusedError
from hilum.core.scan import CtScan, LungMask, ReversedError
from hilum.core.volume import Volume
from hilum.formats.atomic import scratch_folder
from hilum.formats.identity import in_own_folder
from hilum.formats.studies import Study, find_studies, read_scan, series_names
from hilum.workflows.console import tracked
from hilum.workflows.ct.result import stored_report

if TYPE_CHECKING:
    from hilum.formats.pacs.dicomweb import RemoteStudy

Case: TypeAlias = "Study | RemoteStudy"


def find_cases(
    source: str | Path | None, output_dir: str | Path | None, series: str | int | Sequence[str | int] | None = None
) -> Sequence[Case]:
    """The studies in an export, or those that match a DICOMweb query."""
    if source is None:
        return []
    if str(source).lower().startswith(("http://", "https://")):
        from hilum.formats.pacs.dicomweb import find_remote_studies  # Slow to import.

        return find_remote_studies(str(source), series_names(series))
    return find_studies(source, series=series, exclude=output_dir, track=partial(tracked, "Reading headers"))


def with_unique_case_name(study: Case, output_dir: Path) -> Case:
    """The study, under a name of its own if another patient's results have the usual one."""
    return in_own_folder(study, output_dir, stored_report) if isinstance(study, Study) else study


@contextmanager
def on_disk(study: Case, folder: Path) -> Iterator[Study]:
    """A study that can be read; one in an archive is kept beside its result `folder` for that long."""
    if isinstance(study, Study):
        yield study
    else:
        with scratch_folder(folder) as scratch:
            yield study.fetch(scratch)


def segment_best_series(study: Study, segmenter: Callable[[Volume], LungMask]) -> tuple[Study, CtScan, LungMask]:
    """The best series with whole lungs; failing that, the one that shows most lung."""
    best: tuple[Study, CtScan, LungMask] | None = None
    refusals: list[Exception] = []
    for candidate in (study, *study.alternatives()):
        try:
            scan = read_scan(candidate)
            mask = segmenter(scan.volume)
        except (RefusedError, InputError) as error:
            # Another series of a reversed chest may only show too little to tell.
            if isinstance(error, ReversedError) or (candidate is study and isinstance(error, InputError)):
                raise
            refusals.append(error.with_traceback(None))
            continue
        if best is None or _lung_ml(mask) > 1.1 * _lung_ml(best[2]):
            best = candidate, scan, mask
        if not {"top", "bottom"} & set(best[2].coverage.cut):
            break
    if best is None:
        raise refusals[0]
    study, scan, mask = best
    scan.refuse_gaps_in(mask.labels)
    if scan.contrast is None:
        scan = replace(scan, contrast=blood_is_enhanced(scan.volume, mask.labels))
    return study, replace(scan, noise_hu=tracheal_noise_hu(scan.volume, mask.labels)), mask


def _lung_ml(mask: LungMask) -> float:
    return float((mask.labels.array > 0).sum() * mask.labels.geometry.voxel_ml)
