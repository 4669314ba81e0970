"""The studies that a lung run works on."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from hilum.formats.studies import Study, find_studies
from hilum.workflows.console import tracked


def find_cases(
    source: str | Path, output_dir: str | Path, series: str | int | Sequence[str | int] | None = None
) -> list[Study]:
    return find_studies(source, series=series, exclude=output_dir, track=partial(tracked, "Reading headers"))
