"""Tables of scores and answers to tests between two groups, or between a model and readers."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np

from hilum.core.comparison import Comparison, compare_answers, compare_scores, is_statistic_of
from hilum.core.errors import InputError, UsageError
from hilum.core.outcome import Status
from hilum.core.text import counted, first_few, match_key
from hilum.formats.atomic import make_output_folder
from hilum.formats.tables.decisions import DECISIONS, REJECT, read_decisions, typed_in_summary
from hilum.formats.tables.numbers import is_number
from hilum.formats.tables.table import STATISTIC, Table, column_key, read_table, write_csv
from hilum.reports.page import versions, write_json, write_page
from hilum.workflows.cohort.case_folder import CaseFolder
from hilum.workflows.console import say

FORMAT_VERSION = 1
_GROUP_NAMES = ("group", "arm", "cohort", "condition")
# Columns that say who or what a row is, rather than how it did.
_IDENTIFIER = re.compile(
    "(resident|student|subject|participant|patient|case|accession)?(id|no|nr|number|name|initials)?"
    "|frame|date|studyuid|seriesuid|mrn"
)
_LONGEST_INITIALS = 3
_MOST_ODD_ROWS = 100
_BOOKKEEPING = {"status", "reason", "path", "source", "task", "leftout", "weightssha256", "newerresults", "decision"}
"""The columns of a summary.csv that are no results."""
_ANSWER_SPELLINGS = {
    **dict.fromkeys(("1", "1.0", "y", "true", "correct"), "yes"),
    **dict.fromkeys(("0", "0.0", "n", "false", "incorrect", "wrong"), "no"),
    **dict.fromkeys(("na", "n/a", "#n/a", "nan"), ""),
}

_Group = tuple[Table, np.ndarray | slice]
"""A table, and which of its rows."""


def compare_tables(
    first: str | Path,
    second: str | Path | None = None,
    *,
    group: str | None = None,
    answers: Sequence[str] = (),
    measures: Sequence[str] = (),
    structure: str | None = None,
    output_dir: str | Path | None = None,
) -> list[Comparison]:
    """Tests each column: numbers by t test; words, and 0 or 1, by chi-square.

    Args:
        first: Rows of two groups, told apart by a group column; or one group's rows; or a model's answers.csv.
        second: The other group's rows; or, after answers.csv, a `case` column and a column for each reader.
        group: The name of the group column, if it is not `group`.
        answers: Columns of numbers to test as answers, such as ratings from 1 to 5.
        measures: The only columns to test.
        structure: Whose rows to take from a structures.csv.
        output_dir: Gets comparison.csv, report.json and report.html.
    """
    group_names = (group,) if group else _GROUP_NAMES
    read = partial(_read_people, group_names=group_names, structure=structure)
    table = read(first)
    if second is None:
        comparisons = _compare_groups(
            _split_by_group(table, table.column(*group_names)), answers, measures, group_names
        )
    elif table.find("model") is not None and table.find("case") is not None:
        comparisons = _compare_readers(table, read(second))
    else:
        names = (Path(first).stem, Path(second).stem) if Path(first).stem != Path(second).stem else (first, second)
        if names[0] == names[1]:
            raise UsageError("give two different tables")
        tables = (table, read(second))
        groups: dict[str, _Group] = {str(name): (each, slice(None)) for name, each in zip(names, tables, strict=True)}
        comparisons = _compare_groups(groups, answers, measures, group_names)
    if not comparisons:
        raise InputError(second or first, "has no column of scores or answers to compare")
    if output_dir is not None:
        _write(CaseFolder(Path(output_dir)), comparisons)
    return comparisons


def _write(folder: CaseFolder, comparisons: list[Comparison]) -> None:
    make_output_folder(folder.path)
    if folder.parts:
        raise UsageError(f"{folder.path} holds a case's results; choose another output folder")
    with folder.writing() as draft:
        write_csv(draft / "comparison.csv", map(asdict, comparisons))
        write_json(draft / "report.json", {**versions(FORMAT_VERSION), "comparisons": comparisons})
        write_page(draft / "report.html", "comparison.html", title="Comparison", comparisons=comparisons)
    for note in folder.notes:
        say(note)


def _read_people(path: str | Path, group_names: Sequence[str], structure: str | None) -> Table:
    """The rows that each stand for a person or a case with a result."""
    table = read_table(path, header_has=(*group_names, "case"))
    if table.header is None:
        raise InputError(path, "has no header row that names its columns")
    table = _without_rejected(_of_structure(table, structure))
    if _is_summary(table):
        done = np.flatnonzero(_words(table, table.column("status")) == Status.DONE)
        if len(done) < len(table.lines):
            say(f"{path}: {len(table.lines) - len(done)} rows without a result were left out.")
        return table.take(done)
    is_statistic = _statistic_rows(table, table.find(*group_names))
    if lines := sorted([*table.statistics, *table.lines[is_statistic]]):
        say(f"{path}: left out as sums or means of other rows: line {first_few(list(map(str, lines)), 10, ', ')}.")
    return table.take(np.flatnonzero(~is_statistic))


def _of_structure(table: Table, structure: str | None) -> Table:
    """A case's lobes are no separate people, and a test that took them for such would be too sure of itself."""
    if structure is None and (table.find("structure") is None or table.find("case") is None):
        return table
    names = [match_key(name) for name in table.texts(table.column("structure"))]
    if structure is None and not table.texts(table.column("case")).is_duplicated().any():
        return table
    if match_key(structure or "") not in names:
        known = first_few(list(dict.fromkeys(table.texts(table.column("structure")))), 6, ", ")
        raise UsageError(f"{table.source} has a row for each structure; choose one with --structure: {known}")
    return table.take(np.flatnonzero(np.array(names) == match_key(structure or "")))


def _without_rejected(table: Table) -> Table:
    """By the decisions.csv beside a table of cases, or else by a summary's own column."""
    if table.find("case") is None or table.source.name == DECISIONS:
        return table
    decisions, is_summary = read_decisions(table.source.parent), _is_summary(table)
    columns = {name: table.find(name) for name in ("case", "source_id", "decision")}
    rows = [
        {name: row.cells[at].removeprefix("'") for name, at in columns.items() if at is not None} for row in table.rows
    ]
    typed = [typed_in_summary(row.get("decision", "") if is_summary else "") for row in rows]
    kept = [at for at, row in enumerate(rows) if (decisions.of(row) or typed[at]).word != REJECT]
    if len(kept) < len(rows):
        say(f"{table.source}: left out as rejected: {counted(len(rows) - len(kept), 'case')}.")
    return table.take(np.array(kept, int))


def _is_summary(table: Table) -> bool:
    status = table.find("status")
    return status is not None and table.find("case") is not None and Status.DONE in table.texts(status)


def _judge_by_labels(table: Table, group: int | None) -> tuple[np.ndarray, np.ndarray]:
    """The rows that are called Mean or the like, and those that may be such: Max, SD, or no ID among numbered ones."""
    is_statistic, is_odd, has_id = np.zeros((3, len(table.lines)), bool)
    for column, name in enumerate(table.header or ()):
        cells = table.texts(column)
        is_named, has_digit = (cells.str.contains(pattern).to_numpy() for pattern in (STATISTIC, r"\d"))
        is_unique = cells.is_unique().to_numpy()
        is_numbered, is_distinct = (2 * each[~is_named].sum() > (~is_named).sum() for each in (has_digit, is_unique))
        if column == group:  # "Total" can be a group, but not a small third one.
            sizes = Counter(groups := _words(table, column))
            is_extra = is_named & np.array([sizes[each] <= 2 for each in groups], bool)
            is_statistic |= is_extra & (len(set(groups[~is_extra])) >= 2)
        elif _is_identifier(name) or (column == 0 and is_distinct):
            is_statistic |= is_named & (is_numbered | (cells.str.len_chars() > _LONGEST_INITIALS).to_numpy())
            is_odd |= is_named | (~has_digit & (is_numbered | (is_distinct & ~is_unique)))
            has_id |= has_digit & _is_identifier(name)
        elif is_distinct or not (cells.filter(~is_named) != "").any():
            is_odd |= is_named
    return is_statistic, is_odd & ~has_id


def _statistic_rows(table: Table, group: int | None) -> np.ndarray:
    """Rows such as Mean and SD. Raises InputError for one that could be a person as well."""
    groups = _words(table, group) if group is not None else np.full(len(table.lines), "")
    is_statistic, is_odd = _judge_by_labels(table, group)
    people = ~(is_odd | is_statistic)
    scores = [
        table.texts(at).str.replace(",", ".").cast(float, strict=False).to_numpy() for at in _measures(table, group)
    ]
    for row in np.flatnonzero(is_odd & ~is_statistic)[-_MOST_ODD_ROWS:]:
        peers = people & (groups == groups[row]) if groups[row] else people
        given = [column for column in scores if np.isfinite(column[row])]
        fits = bool(given) and all(is_statistic_of(column[row], column[peers]) for column in given)
        follows_one = row > 0 and is_statistic[row - 1] and groups[row] in ("", groups[row - 1])
        if fits != follows_one:
            raise InputError(
                table.source,
                f"line {table.lines[row]} could be a person, or a sum or mean of other rows; "
                "delete it, or give it an ID with a number",
            )
        is_statistic[row], people[row] = fits, not fits
    return is_statistic


def _is_identifier(name: str) -> bool:
    return _IDENTIFIER.fullmatch(column_key(name)) is not None


def _measures(table: Table, group: int | None) -> list[int]:
    skipped = _BOOKKEEPING if _is_summary(table) else set()
    names = enumerate(table.header or ())
    return [at for at, name in names if at != group and not _is_identifier(name) and column_key(name) not in skipped]


def _split_by_group(table: Table, column: int) -> dict[str, _Group]:
    keys = _words(table, column)
    if "" in keys:
        raise InputError(table.source, f"line {table.lines[keys == ''][0]} has no group")
    names = {key: table.texts(column)[int(row)] for key, row in zip(*np.unique(keys, return_index=True), strict=True)}
    if len(names) != 2:
        raise InputError(
            table.source, f"expected two groups, found {len(names)}: {first_few([*names.values()], 5, ', ')}"
        )
    return {names[key]: (table, keys == key) for key in dict.fromkeys(keys)}


def _words(table: Table, column: int) -> np.ndarray:
    return table.texts(column).str.to_lowercase().str.replace_all(r"\s+", " ").to_numpy()


def _answers(table: Table, column: int) -> np.ndarray:
    return np.array([_ANSWER_SPELLINGS.get(text, text) for text in _words(table, column)], object)


def _compare_groups(
    groups: dict[str, _Group], answers: Sequence[str], measures: Sequence[str], group_names: Sequence[str]
) -> list[Comparison]:
    (first, _), (second, _) = groups.values()
    as_answers = {first.column(name) for name in answers}
    header = first.header or []
    comparisons = []
    for index in [first.column(name) for name in measures] or _measures(first, first.find(*group_names)):
        measure = header[index]
        other = index if second.header == header else second.find(measure)
        if other is None:
            continue
        sides = list(zip(groups.items(), (index, other), (second.texts(other), first.texts(index)), strict=True))
        given = {name: list(_answers(table, at)[rows]) for (name, (table, rows)), at, _ in sides}
        filled = [answer for group in given.values() for answer in group if answer]
        if index in as_answers:
            typed = {name: table.texts(at).to_numpy()[rows].tolist() for (name, (table, rows)), at, _ in sides}
            comparisons.append(compare_answers(measure, typed))
        elif any(is_number(answer) or answer[0].isdigit() for answer in filled):
            scores = {name: table.numbers(at, beside)[rows] for (name, (table, rows)), at, beside in sides}
            comparisons.append(compare_scores(measure, scores))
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
        if _is_identifier(name) or column_key(name) == "truth":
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
