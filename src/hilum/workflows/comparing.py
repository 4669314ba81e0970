"""Tables of scores and answers to tests between two groups, or between a model and readers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from toolz import groupby

from hilum.core.comparison import Comparison, compare_answers, compare_scores
from hilum.core.errors import InputError, UsageError
from hilum.core.outcome import Status
from hilum.formats.table import Table, column_key, is_number, read_table, write_csv
from hilum.reports.page import versions, write_json, write_page
from hilum.workflows.console import say

FORMAT_VERSION = 1
_GROUP_NAMES = ("group", "arm", "cohort", "condition")
# Columns that say who or what a row is, rather than how it did.
_IDENTIFIERS = {
    *("", "id", "no", "number", "name", "case", "frame", "patient", "date", "studyuid", "seriesuid"),
    *("mrn", "patientid", "accession", "accessionnumber"),
    *(f"{person}{part}" for person in ("resident", "student", "subject", "participant") for part in ("", "id", "name")),
}
_BOOKKEEPING = {"status", "reason", "path", "source", "task", "leftout", "weightssha256"}
"""The columns of a summary.csv that are no results."""
_ANSWER_SPELLINGS = {
    **dict.fromkeys(("1", "1.0", "y", "true", "correct"), "yes"),
    **dict.fromkeys(("0", "0.0", "n", "false", "incorrect", "wrong"), "no"),
    **dict.fromkeys(("na", "n/a", "#n/a", "nan"), ""),
}


def compare_tables(
    first: str | Path,
    second: str | Path | None = None,
    *,
    group: str | None = None,
    answers: Sequence[str] = (),
    measures: Sequence[str] = (),
    output_dir: str | Path | None = None,
) -> list[Comparison]:
    """Tests each column: numbers by t test; words, and 0 or 1, by chi-square.

    Args:
        first: Rows of two groups, told apart by a group column; or one group's rows; or a model's answers.csv.
        second: The other group's rows; or, after answers.csv, a `case` column and a column for each reader.
        group: The name of the group column, if it is not `group`.
        answers: Columns of numbers to test as answers, such as ratings from 1 to 5.
        measures: The only columns to test.
        output_dir: Gets comparison.csv, report.json and report.html.
    """
    group_names = (group,) if group else _GROUP_NAMES
    table = _with_header(first, (*group_names, "case"))
    if second is None:
        comparisons = _compare_groups(_split_by_group(table, group_names), answers, measures, group_names)
    elif table.find("model") is not None and table.find("case") is not None:
        comparisons = _compare_readers(table, _with_header(second, ("case",)))
    else:
        names = (Path(first).stem, Path(second).stem) if Path(first).stem != Path(second).stem else (first, second)
        if names[0] == names[1]:
            raise UsageError("give two different tables")
        tables = {str(names[0]): table, str(names[1]): _with_header(second, ("case",))}
        comparisons = _compare_groups(tables, answers, measures, group_names)
    if not comparisons:
        raise InputError(second or first, "has no column of scores or answers to compare")
    if output_dir is not None:
        folder = Path(output_dir)
        write_csv(folder / "comparison.csv", map(asdict, comparisons))
        write_json(folder / "report.json", {**versions(FORMAT_VERSION), "comparisons": comparisons})
        write_page(folder / "report.html", "comparison.html", title="Comparison", comparisons=comparisons)
    return comparisons


def _with_header(path: str | Path, header_has: Sequence[str]) -> Table:
    table = read_table(path, header_has=header_has)
    if table.header is None:
        raise InputError(path, "has no header row that names its columns")
    if not _is_summary(table):
        return table
    status = table.column("status")
    done = [row for row in table.rows if row.cells[status] == Status.DONE]
    if len(done) < len(table.rows):
        say(f"{path}: {len(table.rows) - len(done)} cases without a result were left out.")
    return replace(table, rows=done)


def _is_summary(table: Table) -> bool:
    status = table.find("status")
    return status is not None and table.find("case") is not None and set(table.texts(status)) <= set(Status)


def _split_by_group(table: Table, group_names: Sequence[str]) -> dict[str, Table]:
    column = table.column(*group_names)
    by_key = groupby(lambda row: " ".join(row.cells[column].casefold().split()), table.rows)
    if "" in by_key:
        raise InputError(table.source, f"line {by_key[''][0].line} has no group")
    groups = {rows[0].cells[column]: replace(table, rows=rows) for rows in by_key.values()}
    if len(groups) != 2:
        raise InputError(table.source, f"expected two groups, found {len(groups)}: {', '.join(list(groups)[:5])}")
    return groups


def _answers(table: Table, column: int) -> list[str]:
    return [_ANSWER_SPELLINGS.get(text, text) for text in (" ".join(t.casefold().split()) for t in table.texts(column))]


def _compare_groups(
    groups: dict[str, Table], answers: Sequence[str], measures: Sequence[str], group_names: Sequence[str]
) -> list[Comparison]:
    first, second = groups.values()
    as_answers = {first.column(name) for name in answers}
    skipped = {*_IDENTIFIERS, *map(column_key, group_names), *(_BOOKKEEPING if _is_summary(first) else ())}
    header = first.header or []
    others = [index for index, name in enumerate(header) if column_key(name) not in skipped]
    comparisons = []
    for index in [first.column(name) for name in measures] or others:
        measure = header[index]
        other = index if second.header == header else second.find(measure)
        if other is None:
            continue
        columns = dict(zip(groups, ((first, index), (second, other)), strict=True))
        given = {name: _answers(*column) for name, column in columns.items()}
        filled = [answer for group in given.values() for answer in group if answer]
        is_score = any(map(is_number, filled)) or any(answer[0].isdigit() for answer in filled)
        if is_score and index not in as_answers:
            comparisons.append(compare_scores(measure, {name: t.numbers(at) for name, (t, at) in columns.items()}))
        elif index in as_answers:
            comparisons.append(compare_answers(measure, {name: t.texts(at) for name, (t, at) in columns.items()}))
        elif len(set(filled)) < len(filled):  # Words that never repeat are names or remarks.
            comparisons.append(compare_answers(measure, dict(given)))
        elif filled:
            say(f"{measure} was not tested: no answer in it occurs twice.")
    return comparisons


def _correctness_by_case(table: Table, column: int) -> dict[str, str]:
    cases, answers = table.texts(table.column("case")), _answers(table, column)
    if repeated := [case for case, count in Counter(cases).items() if count > 1]:
        raise InputError(table.source, f"case {repeated[0]!r} has more than one row")
    for row, answer in zip(table.rows, answers, strict=True):
        if answer not in ("yes", "no", ""):
            raise InputError(table.source, f"line {row.line}: expected 1 (correct) or 0, got {row.cells[column]!r}")
    return {case: answer for case, answer in zip(cases, answers, strict=True) if answer}


def _compare_readers(model_table: Table, readers: Table) -> list[Comparison]:
    model = _correctness_by_case(model_table, model_table.column("model"))
    comparisons = []
    for column, name in enumerate(readers.header or ()):
        if column_key(name) in _IDENTIFIERS | {"truth"}:
            continue
        reader = _correctness_by_case(readers, column)
        if unknown := [case for case in reader if case not in model]:
            raise InputError(readers.source, f"case {unknown[0]!r} is not in {model_table.source.name}")
        paired: dict[str, Sequence[str]] = {
            "model": [model[case] for case in reader],
            f"reader {name}": [*reader.values()],
        }
        comparisons.append(compare_answers("correct", paired, paired=True))
    return comparisons
