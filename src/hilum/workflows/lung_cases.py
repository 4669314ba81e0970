"""The studies that a lung run works on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from hilum.formats.atomic import scratch_folder
from hilum.formats.studies import Study, find_studies, series_names
from hilum.workflows.console import tracked

if TYPE_CHECKING:
    from hilum.formats.pacs.dicomweb import RemoteStudy


def find_cases(
    source: str | Path, output_dir: str | Path, series: str | int | Sequence[str | int] | None = None
) -> Sequence[Study | RemoteStudy]:
    """The studies in an export, or those that match a DICOMweb query."""
    if str(source).lower().startswith(("http://", "https://")):
        from hilum.formats.pacs.dicomweb import find_remote_studies  # Slow to import.

        return find_remote_studies(str(source), series_names(series))
    return find_studies(source, series=series, exclude=output_dir, track=partial(tracked, "Reading headers"))


@contextmanager
def on_disk(study: Study | RemoteStudy, folder: Path) -> Iterator[Study]:
    """A study that can be read; one in an archive is kept beside its result `folder` for that long."""
    if isinstance(study, Study):
        yield study
    else:
        with scratch_folder(folder) as scratch:
            yield study.fetch(scratch)
