"""The signs, in a row of summary.csv, that a chest CT's figures may not be fit for a study.

Disease is no such sign: the extent of opacities or emphysema is what a study is after.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from hilum.core.specs import load_labels, load_spec
from hilum.reports.lung_tables import FIGURES, lobe_column
from hilum.reports.review.doubts import Doubt, number, outliers
from hilum.reports.summary import Row

_LOBES = [lobe.name for lobe in load_labels("lobes")]
_WRONG, _MINOR = 8.0, 1.5
"""The weights of what makes a figure wrong for certain, and of what is common in sound results."""
_WORTH_SAYING = 2.5
_USUAL_NOISE_HU, _USUAL_DISAGREEMENT = 15, 0.007


def lung_doubts(rows: Sequence[Row]) -> list[list[Doubt]]:
    """For each finished case."""
    far_out = outliers(rows, {column: FIGURES[column] for column in ("total_ml", "mean_hu")})
    scans = Counter(map(_likeness, rows))
    return [
        [*_missing(row), *_minor(row), *unusual]
        + [doubt for doubt in (*_shapes(row), *_quality(row)) if doubt.weight >= _WORTH_SAYING]
        + [Doubt(5, "Another case has the same lungs: is the scan here twice?")] * (scans[_likeness(row)] > 1)
        for row, unusual in zip(rows, far_out, strict=True)
    ]


def _likeness(row: Row) -> tuple[object, ...]:
    return tuple(row.get(column) for column in ("right_lung_ml", "left_lung_ml", "mean_hu"))


def _missing(row: Row) -> Iterator[Doubt]:
    if row.get("coverage") == "partial":
        yield Doubt(_WRONG, "The scan cuts off part of the lungs")
    if sides := [side for side in ("right", "left") if not row.get(f"{side}_lung_ml")]:
        yield Doubt(_WRONG, f"No {sides[0]} lung was found")
    elif row.get("segments_found") and (lobes := [lobe for lobe in _LOBES if not row.get(lobe_column(lobe, "ml"))]):
        yield Doubt(_WRONG, f"No {' or '.join(lobes)} is given" if len(lobes) < len(_LOBES) else "No lobes are given")


def _shapes(row: Row) -> list[Doubt]:
    """The lung or lobe whose share is furthest from the usual. A missing figure gives NaN, and so no doubt."""
    usual, total_ml = load_spec("anatomy/usual_shares")["shares"], number(row, "total_ml")
    doubts = []
    for name, one in usual.items():
        if (part_ml := number(row, lobe_column(name, "ml"))) > 0 and total_ml > part_ml:
            share = part_ml / total_ml
            deviations = abs(math.log(share / one["median"])) / one["log_sd"]
            reason = f"The {name} is {share:.0%} of the lungs; {one['median']:.0%} is usual"
            doubts.append(Doubt(min(deviations, _WRONG), reason))
    return sorted(doubts)[-1:]


def _quality(row: Row) -> Iterator[Doubt]:
    if (noise_hu := number(row, "noise_hu")) > 0:
        yield Doubt(
            min(3.5 * math.log2(noise_hu / _USUAL_NOISE_HU), _WRONG), f"Noisy: {noise_hu:.0f} HU in the trachea"
        )
    if (agreement := number(row, "axis_agreement")) < 1:
        weight = min(2 * math.log2((1 - agreement) / _USUAL_DISAGREEMENT), _WRONG)
        yield Doubt(weight, f"The lungs' outline is uncertain: its three views agree to {agreement:.3f}")


def _minor(row: Row) -> Iterator[Doubt]:
    if number(row, "fissure_seen_percent") < 25:
        yield Doubt(_MINOR, "A fissure was hardly found, so the lobes beside it are estimated")
    if "Airways:" in (row.get("left_out") or ""):
        yield Doubt(_MINOR, "The airways are incomplete")
