"""Measures, after training, what may be relied on in a set of weights, and stores it in their card."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hilum.core.frame import FrameResult
from hilum.core.text import match_key
from hilum.evaluators.detection import DetectionMetric
from hilum.formats.annotations.dataset import LabelledSet, by_video, fingerprint, read_pictures
from hilum.formats.annotations.records import LabelledFrame
from hilum.formats.video.picture import restore_source
from hilum.guidance.cutting.path import WARINESS_LEVELS, choose_wariness
from hilum.guidance.cutting.search import distance_to
from hilum.guidance.drawing.polylines import densify, values_at
from hilum.runtime.weights import add_validation, read_card, read_recall
from hilum.workflows.bundle.recipe import Recipe, load_recipe
from hilum.workflows.console import say
from hilum.workflows.video.evaluation import to_prediction
from hilum.workflows.video.puncture import BoxDetection
from hilum.workflows.video_task import VideoTask

_SECONDS_APART = 30.0  # so that each frame is judged alone
_NEAR_MISS = 0.005  # share of the height: a validation split has too few curves to count only those that touch

Measure = Callable[[Recipe, LabelledSet, Sequence[LabelledFrame]], dict[str, Any]]
"""From a bundle's inference recipe and validation frames to `recall` (class to found and labelled), and more."""


@dataclass
class RecallValidation:
    """A step of a `TrainingJob`: runs the weights on the validation split as inference would, and stores the figures.

    Attributes:
        options: Keys of the bundle's inference.json.
        trained_split: The one that this run trains on, if any.
        learnt_from: The files of the weights that it starts from or is taught by.
    """

    measure: Measure
    data: LabelledSet
    bundle_root: str | Path
    options: Mapping[str, Any]
    trained_split: str | None
    learnt_from: Sequence[str | Path | None]

    def __post_init__(self) -> None:
        self.learnt = set(self.data.fingerprints(self.trained_split) if self.trained_split else ())
        self.learnt.update(*(read_card(path).learnt for path in self.learnt_from if path))

    def __call__(self, source: Path, target: Path) -> None:
        frames = self.data.split("validation")
        learnt_videos = {frame.video for frame in self.data.split("all") if fingerprint(frame) in self.learnt}
        held_out = {fingerprint(frame): frame for frame in frames if frame.video not in learnt_videos}
        paths = {"dataset_dir": ".", "output_dir": ".", "weights": source}
        recipe = load_recipe(self.bundle_root, "inference", {**paths, **self.options})
        measured = self.measure(recipe, self.data, list(held_out.values()) or frames)
        counts, size = {match_key(name): each for name, each in measured["recall"].items()}, recipe.build("size")
        recall = {name: counts[match_key(name)] for name in recipe.build("labels") if match_key(name) in counts}
        target.parent.mkdir(parents=True, exist_ok=True)
        add_validation(source, target, measured | {"recall": recall, "size": size, "held_out": sorted(held_out)})
        if not held_out:
            say("The weights learnt from every validation video. To validate them, hold out whole videos.")
        for name, each in read_recall(target, size).items():
            say(f"{name}: {each.text}")
        say(f"Validation done -> {target}")


def measure_boxes(recipe: Recipe, data: LabelledSet, frames: Sequence[LabelledFrame]) -> dict[str, Any]:
    """An object is found by a sure box of its class at IoU 0.5, as in `hilum evaluate`."""
    finder = recipe.build("finder")
    metric = DetectionMetric(data.labels, finder.least_score)
    for frame, result in _results(BoxDetection(finder, data.labels), frames):
        metric.update(to_prediction(result, data.labels), data.annotation(frame), frame)
    recall = {
        name: [int(label.hits[label.scores >= finder.least_score].sum()), label.targets]
        for name, label in metric.mean.by_label.items()
    }
    return {"recall": recall, "least_score": finder.least_score}


def measure_cutting(recipe: Recipe, data: LabelledSet, frames: Sequence[LabelledFrame]) -> dict[str, Any]:
    """An object is found if half of it is outlined as its class. Also picks the `wariness` that keeps curves clear."""
    task = recipe.build("guidance_task")
    own = {match_key(name): value for name, value in task.labels.items()}
    as_own = np.array([own.get(match_key(name), -1) for name in data.labels])
    protected = np.flatnonzero(np.isin(as_own, task.roles.protected))
    labelled, found = Counter[int](), Counter[int]()
    curves, near_misses = np.zeros((2, WARINESS_LEVELS), int)
    for frame, result in _results(task, frames):
        truth, seen, area = data.annotation(frame), result.detail.seen, result.frame.area
        mask = restore_source(seen.mask, area)
        for number, value in enumerate(truth.labels.tolist(), 1):
            if len(outlined := mask[truth.instances == number] == as_own[value]):
                labelled[value] += 1
                found[value] += bool(outlined.mean() >= 0.5)
        clearance = distance_to(np.isin(truth.mask, protected)) / area.shape[0]
        for level in range(WARINESS_LEVELS) if task.roles.protected else ():
            curve = task.planner.plan(seen.mask, seen.maps[:-1], seen.maps[-1], task.roles, wariness=level).curve
            if curve is not None:
                curves[level] += 1
                near_misses[level] += (
                    values_at(clearance, densify(area.to_source(curve) - 0.5, 0.5)).min() <= _NEAR_MISS
                )
    wariness = choose_wariness(curves.tolist(), near_misses.tolist())
    if wariness is None:
        say("Too many validation curves ran onto protected tissue, however wary: these weights will draw none.")
    elif curves[0]:
        say(f"At wariness {wariness}, {near_misses[wariness]} of {curves[wariness]} curves touch protected tissue.")
    recall = {name: [found[value], labelled[value]] for name, value in data.labels.items() if labelled[value]}
    return {"recall": recall, "wariness": wariness, "curves": curves.tolist(), "near_misses": near_misses.tolist()}


def _results(task: VideoTask, frames: Sequence[LabelledFrame]) -> Iterator[tuple[LabelledFrame, FrameResult]]:
    for video in by_video(frames):
        yield from zip(video, task.process(read_pictures(video, _SECONDS_APART)), strict=True)
