"""Scores the nodule search and outlines against a site's own nodules."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np

from hilum.chest.nodules.network import NoduleNet
from hilum.core.errors import HilumError, InputError, RefusedError
from hilum.core.outcome import CaseResult, Outcome, Status
from hilum.core.scan import LungMask
from hilum.core.volume import Volume
from hilum.evaluators.nodules import MARKS_PER_SCAN, NoduleScore, SearchScore, froc, score_search
from hilum.formats.annotations.nodules import NoduleLabels
from hilum.formats.atomic import make_output_folder
from hilum.formats.studies import read_scan
from hilum.reports.charts import chart
from hilum.runtime.weights import read_card
from hilum.workflows.console import progress_bar, say
from hilum.workflows.ct.evaluation import Table, write_scores
from hilum.workflows.training.ct.nodule_data import is_cube

FIGURES = {
    "nodules": "Nodules counted",
    "found": "Found",
    "other_marks_per_scan": "Other marks a scan",
    "unsure_marks_per_scan": "Marks a scan on what the readers disagreed on, or did not outline",
    "mean_froc_sensitivity": "Mean share found at 1/8 to 8 other marks a scan",
    "mean_dice": "Mean Dice",
    "outlines_refused": "Outlines refused",
    "median_error_mm": "Median error of the mean diameter, mm",
    "texture_agreement": "Share that is solid or subsolid as the readers have it",
}


class NoduleEvaluation:
    """Writes scores.csv with each nodule, froc.csv, report.json and report.html.

    In a scan that the segmenter refuses, no nodule is found. All of a cube is searched, and its other marks
    are not counted.

    Args:
        weights: The file of `network`.
        least_score: Of a candidate.
        least_mm: A nodule of a smaller mean diameter counts neither way.
    """

    def __init__(
        self,
        scans: Sequence[NoduleLabels],
        segmenter: Callable[[Volume], LungMask],
        network: NoduleNet,
        weights: str | Path,
        output_dir: str | Path,
        least_score: float,
        least_mm: float,
    ) -> None:
        self.scans, self.segmenter, self.network, self.card = scans, segmenter, network, read_card(weights)
        self.output_dir, self.least_score, self.least_mm = Path(output_dir), least_score, least_mm

    def run(self) -> Outcome:
        make_output_folder(self.output_dir)
        results, nodules, whole = [], [], []
        with progress_bar("Scoring", len(self.scans)) as bar:
            for scan in self.scans:
                try:
                    result, scored, is_whole = self._score(scan)
                except HilumError as error:
                    result = CaseResult(scan.study.case, Status.FAILED, str(error), error=error)
                else:
                    nodules += [(scan, one) for one in scored.nodules if one.reader_mm >= self.least_mm]
                    whole += [scored] * is_whole
                if result.error:
                    say(f"{scan.study.case}: {result.status}: {result.reason}")
                results.append(result)
                bar.advance()
        if not nodules:
            raise InputError("the labels", f"no scan that could be read has a nodule of {self.least_mm:g} mm or more")
        self._write(results, nodules, whole)
        return Outcome(results)

    def _score(self, scan: NoduleLabels) -> tuple[CaseResult, SearchScore, bool]:
        ct, result = read_scan(scan.study).volume, CaseResult(scan.study.case)
        drawn = scan.read(ct)
        try:
            lungs = ct.with_array(np.ones(ct.array.shape, np.uint8)) if is_cube(ct) else self.segmenter(ct).labels
        except RefusedError as error:
            lungs = ct.with_array(np.zeros(ct.array.shape, np.uint8))
            result = CaseResult(scan.study.case, Status.REFUSED, str(error), error=error)
        scored = score_search(self.network, ct, lungs, drawn, scan.file is not None)
        return result, scored, not (is_cube(ct) or result.error)

    def _write(
        self, results: list[CaseResult], nodules: list[tuple[NoduleLabels, NoduleScore]], whole: list[SearchScore]
    ) -> None:
        scores, least = [one for _, one in nodules], self.least_score
        marks, shares = froc((one.score for one in scores), [mark for one in whole for mark in one.others], len(whole))
        overall: dict[str, Any] = {
            "nodules": len(scores),
            "found": sum(one.score >= least for one in scores),
            "other_marks_per_scan": _figure([sum(mark >= least for mark in one.others) for one in whole]),
            "unsure_marks_per_scan": _figure([sum(mark >= least for mark in one.unsure) for one in whole]),
            "mean_froc_sensitivity": _figure([shares[marks <= rate].max() for rate in MARKS_PER_SCAN if whole]),
            "mean_dice": _figure([one.dice for one in scores]),
            "outlines_refused": sum(one.dice is not None and one.texture is None for one in scores),
            "median_error_mm": _figure([abs(one.error_mm) for one in scores if one.error_mm is not None], np.median),
            "texture_agreement": _figure([one.texture_agrees for one in scores]),
        }
        rows = [
            {"case": scan.study.case, "path": scan.study.path}
            | {key: round(value, 3) if isinstance(value, float) else value for key, value in asdict(one).items()}
            for scan, one in sorted(nodules, key=lambda pair: pair[1].score)
        ]
        curve = [{"other_marks_per_scan": x, "sensitivity": y} for x, y in np.c_[marks, shares].round(4).tolist()]
        curve = curve if whole else []
        cases = [{"case": one.case, "status": str(one.status), "reason": one.reason} for one in results]
        facts: dict[str, Any] = {"weights_sha256": self.card.sha256, "least_score": least, "least_mm": self.least_mm}
        facts |= {"whole_scans": len(whole), "overall": overall, "nodules": rows, "cases": cases}
        with chart("other marks a scan", "share of nodules found") as drawn:
            drawn.axes.step(marks, shares, where="post")
            drawn.axes.plot(overall["other_marks_per_scan"] or 0, overall["found"] / len(scores), "o")
            drawn.axes.set_ylim(0, 1.05)
        tables: dict[str, Table] = {
            "scores.csv": (rows, ["case", "path", *(one.name for one in fields(NoduleScore))]),
            "froc.csv": (curve, ["other_marks_per_scan", "sensitivity"]),
        }
        shown = {"terms": self.card.terms, "figures": FIGURES, "curve": drawn.uri}
        closing = f"Found {overall['found']} of {len(scores)} nodules"
        write_scores(self.output_dir, "nodule", tables, facts | {"froc": curve}, closing, **shown)


def _figure(values: Sequence[Any], summary: Callable[[Any], Any] = np.mean) -> float | None:
    known = [value for value in values if value is not None]
    return round(float(summary(known)), 3) if known else None
