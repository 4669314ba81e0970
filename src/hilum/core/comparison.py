"""Two groups' scores and answers, tested against each other."""

import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import stats

_FEWEST_EXPECTED = 5


@dataclass(frozen=True)
class Comparison:
    """One measure in two groups. Where no test is possible, `p` is None and `note` says why.

    Attributes:
        first: The mean ± SD of scores, or the count of each answer, in words; so is `second`.
        test: `t` (Student's, two-sided) or `chi-square` (Pearson's, without continuity correction).
        other_test: A test that holds where the first one's assumptions do not: Welch's, Fisher's or McNemar's.
        difference: The first mean less the second. `difference_low` to `difference_high` is its 95% interval.
    """

    measure: str
    first_group: str
    first_n: int
    first: str
    second_group: str
    second_n: int
    second: str
    test: str
    statistic: float | None = None
    degrees_of_freedom: int | None = None
    p: float | None = None
    other_test: str = ""
    other_p: float | None = None
    note: str = ""
    difference: float | None = None
    difference_low: float | None = None
    difference_high: float | None = None


def compare_scores(measure: str, groups: dict[str, np.ndarray]) -> Comparison:
    """A t test. NaN is a missing score."""
    first, second = (scores[~np.isnan(scores)] for scores in groups.values())
    summaries = [f"{_digits(s.mean(), 4)} ± {_digits(s.std(ddof=1), 3)}" if len(s) > 1 else "" for s in (first, second)]
    untested = _untested(measure, "t", groups, (len(first), len(second)), summaries)
    if min(len(first), len(second)) < 2:
        return replace(untested, note="each group needs two scores")
    if not (np.ptp(first) or np.ptp(second)):
        return replace(untested, note="the scores do not vary within the groups")
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # One group's scores may all be equal.
        student, welch = (stats.ttest_ind(first, second, equal_var=equal) for equal in (True, False))
    low, high = map(float, student.confidence_interval())
    tested = replace(_with_result(untested, student, student.df), other_test="Welch", other_p=float(welch.pvalue))
    return replace(tested, difference=(low + high) / 2, difference_low=low, difference_high=high)


def compare_answers(measure: str, groups: dict[str, Sequence[str]], *, paired: bool = False) -> Comparison:
    """A chi-square test. Empty text is a missing answer; `paired` answers are to the same cases, in one order."""
    counts = [Counter(filter(None, answers)) for answers in groups.values()]
    options = sorted(counts[0] | counts[1])
    table = np.array([[count[option] for option in options] for count in counts])
    summaries = [", ".join(f"{option}: {count[option]}" for option in options) for count in counts]
    untested = _untested(measure, "chi-square", groups, [count.total() for count in counts], summaries)
    if len(options) < 2 or not all(counts):
        return replace(untested, note="every answer is the same, or a group has none")
    result = stats.chi2_contingency(table, correction=False)
    other_test, other_p = "", None
    if len(options) == 2 and paired:
        differing = [first for first, second in zip(*groups.values(), strict=True) if first != second]
        other_test = "McNemar, exact"
        other_p = float(stats.binomtest(differing.count(options[0]), len(differing)).pvalue) if differing else 1.0
    elif len(options) == 2:
        other_test, other_p = "Fisher, exact", float(stats.fisher_exact(table).pvalue)
    is_sparse = result.expected_freq.min() < _FEWEST_EXPECTED
    note = f"an expected count is under {_FEWEST_EXPECTED}, so chi-square is unreliable" if is_sparse else ""
    return replace(_with_result(untested, result, result.dof), other_test=other_test, other_p=other_p, note=note)


def is_statistic_of(value: float, scores: np.ndarray) -> bool:
    """Whether a value could be the scores' mean, median, spread, sum or an extreme, as rounded."""
    if len(scores := scores[np.isfinite(scores)]) < 2:
        return False
    spreads = [scores.std(), scores.std(ddof=1), stats.sem(scores)]
    figures = np.array([scores.mean(), np.median(scores), scores.sum(), scores.min(), scores.max(), *spreads])
    decimals = len(np.format_float_positional(value, 6, trim="-").partition(".")[2])
    return bool((abs(figures - value) <= 0.5 * 10.0**-decimals + 1e-9).any())


def _digits(value: float, count: int) -> str:
    return np.format_float_positional(value, count, fractional=False, trim="-")


def _untested(measure: str, test: str, names: Iterable[str], sizes: Sequence[int], summaries: list[str]) -> Comparison:
    first, second = zip(names, sizes, summaries, strict=True)
    return Comparison(measure, *first, *second, test)


def _with_result(row: Comparison, result: Any, freedom: int) -> Comparison:
    return replace(row, statistic=float(result.statistic), degrees_of_freedom=int(freedom), p=float(result.pvalue))
