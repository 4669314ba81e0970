"""`hilum compare`."""

from pathlib import Path
from typing import Annotated

import typer


def compare(
    table: Annotated[
        Path, typer.Argument(help="CSV or xlsx: two groups' rows, one group's, or a model's answers.csv.")
    ],
    other: Annotated[Path | None, typer.Argument(help="The other group's rows, or the readers' answers.")] = None,
    output: Annotated[Path | None, typer.Option("-o", "--output", help="A folder for CSV, JSON and a page.")] = None,
    group: Annotated[str | None, typer.Option(help="The column that names the group, if not `group`.")] = None,
    answers: Annotated[
        list[str] | None, typer.Option(help="A column of numbers to test as answers, not scores. Repeatable.")
    ] = None,
    measure: Annotated[list[str] | None, typer.Option(help="Test only this column. Repeatable.")] = None,
    structure: Annotated[str | None, typer.Option(help="Of structures.csv, such as 'left lower lobe'.")] = None,
) -> None:
    """Test two groups' scores (t test) and answers (chi-square)."""
    from hilum.workflows.comparing import compare_tables

    for row in compare_tables(
        table, other, group=group, answers=answers or (), measures=measure or (), structure=structure, output_dir=output
    ):
        typer.echo(row.measure + (", mean ± SD" if row.test == "t" else ""))
        typer.echo(f"  {row.first_group} (n = {row.first_n}): {row.first}")
        typer.echo(f"  {row.second_group} (n = {row.second_n}): {row.second}")
        if row.difference is not None:
            typer.echo(
                f"  Difference {row.difference:.5g} (95% CI {row.difference_low:.5g} to {row.difference_high:.5g})"
            )
        if row.p is not None:
            other_test = f"; {row.other_test}: p = {row.other_p:.4g}" if row.other_test else ""
            typer.echo(f"  {row.test}({row.degrees_of_freedom}) = {row.statistic:.4g}, p = {row.p:.4g}{other_test}")
        if row.note:
            typer.echo(f"  Note: {row.note}.")
