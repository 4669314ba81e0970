"""`hilum inspect`."""

import json
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from hilum.core.text import one_line
from hilum.workflows.console import tracked


def inspect(
    export: Annotated[Path, typer.Argument(help="A folder, zip file, DICOMDIR or volume file.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")] = False,
    series: Annotated[list[str] | None, typer.Option(help="Choose this series UID or number. Repeatable.")] = None,
    paths: Annotated[bool, typer.Option("--paths", help="Show paths, which may hold patient names.")] = False,
) -> None:
    """List every series of an export, and which one `hilum lung` would take and why."""
    from hilum.formats.studies import find_studies
    from hilum.reports.inspection import as_table, describe_studies

    studies = find_studies(export, series=series or None, track=partial(tracked, "Reading headers"))
    description = describe_studies(studies, with_paths=paths)
    if as_json:
        typer.echo(json.dumps(description, indent=2))
    else:
        typer.echo("\n".join(map(one_line, as_table(description))))
