"""The studies that a lung run works on."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from hilum.formats.export import ExportFile
from hilum.formats.studies import Study, find_studies
from hilum.workflows.console import progress_bar


def find_cases(
    source: str | Path, output_dir: str | Path, series: str | int | Sequence[str | int] | None = None
) -> list[Study]:
    return find_studies(source, series=series, exclude=output_dir, track=_with_progress)


def _with_progress(files: Sequence[ExportFile]) -> Iterator[ExportFile]:
    with progress_bar("Reading headers", len(files)) as bar:
        for file in files:
            yield file
            bar.advance()
