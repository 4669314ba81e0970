"""Teaches weights to tell their own kind of scene from any other, from their own frames alone."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hilum.core.errors import InputError, UsageError
from hilum.formats.annotations.check import DatasetError
from hilum.formats.annotations.dataset import LabelledSet, by_video, open_dataset, read_pictures
from hilum.formats.annotations.records import LabelledFrame
from hilum.formats.video.picture import shrink
from hilum.inferers.scene_check import SIZE, UNFAMILIAR_ABOVE, as_batch, describe, log_distance
from hilum.runtime.compute import Compute
from hilum.runtime.weights import add_scene_check
from hilum.synthetic.video.scenes import RENDERERS
from hilum.transforms.augmentation.scene_views import varied_views
from hilum.workflows.console import say, tracked
from hilum.workflows.training.video.sampling import spread_frames

_KEPT_SIZE = (2 * SIZE[0], 2 * SIZE[1])
_PICTURES_PER_SOURCE = 500


def shrunk(pictures: Iterable[np.ndarray]) -> np.ndarray:
    """RGB pictures as one stack, large enough for the check's views to zoom in."""
    return np.stack([shrink(picture, _KEPT_SIZE) for picture in pictures])


def _some(frames: Sequence[LabelledFrame]) -> Sequence[LabelledFrame]:
    return frames[:: -(-len(frames) // _PICTURES_PER_SOURCE)]


def labelled_pictures(frames: Sequence[LabelledFrame]) -> np.ndarray:
    """Pictures from all through some labelled frames."""
    return shrunk(picture.image for video in by_video(_some(frames)) for picture in read_pictures(video))


def foreign_pictures(path: Path) -> tuple[np.ndarray, str]:
    """Pictures from videos or frames, and their terms if known. A labelled set's test split is left out."""
    if not path.exists():
        raise InputError(path, "no such file or folder")
    try:
        data = open_dataset(path)
    except DatasetError:
        raise
    except InputError:
        return shrunk(frame.image for _, frame in spread_frames(path, _PICTURES_PER_SOURCE)), ""
    return labelled_pictures(data.split("development")), data.terms


_AT_ONCE = 8
_VIEWS_PER_PICTURE, _VIEWS_PER_MINUTE = 4, 60
_RENDERED_PICTURES = 32
_RENDERED_SLACK = 0.2
"""Off the log distance: a rendering changes much with its size, and lies far from all that is real."""
_AXES = 192
_RIDGE = 1.0
"""Added to each variance, as a share of their mean."""
_FOLDS, _LEAST_VIDEOS = 8, 3
_DEVIATIONS = (0.05, 0.15)
"""The least and the most, since a few frames tell it badly."""
_FAR_QUANTILE = 0.98


class SceneTraining:
    """A step of a `TrainingJob`: learns a scene check, and adds it to the weights.

    Its limits come from how far the frames of each video lie from the other videos.

    Args:
        data: Its `split` shows the familiar scene, and so do its validation videos.
        foreign: Videos, frames or labelled sets of scenes to withhold even where they look familiar.
        learnt: Names the familiar scene in reports.
        rendered: The made-up scene that also counts as familiar, from `synthetic.scenes.RENDERERS`.
        broad: Takes for familiar whatever lies as near as changed views of its frames do, such as other scanners.
        views: The most changed views to learn from, of each scene.
        minutes: Of the whole run. A short one has time for fewer views.
    """

    def __init__(
        self,
        data: LabelledSet,
        split: str,
        compute: Compute,
        foreign: str | Path | Sequence[str | Path] | None = None,
        learnt: str | None = None,
        rendered: str | None = None,
        broad: bool = False,
        seed: int = 0,
        views: int = 1000,
        minutes: float | None = None,
    ) -> None:
        if rendered is not None and rendered not in RENDERERS:
            raise UsageError(f"scene_rendered is {rendered!r}; expected one of {', '.join(RENDERERS)}")
        if not isinstance(views, int) or views < 1:
            raise UsageError(f"the scene check's views must be a whole number above 0, got {views!r}")
        given = foreign if isinstance(foreign, list | tuple) else [foreign]
        paths = [Path(str(path)) for path in given if path]
        if any(path.resolve() == data.folder.resolve() for path in paths):
            raise UsageError("foreign must show other scenes, but names the training data")
        frames = data.split("development" if split == "train" else split)
        self.frames, self.compute = list(dict.fromkeys(frames)), compute
        self.learnt, self.rendered = str(learnt or "their training videos"), rendered
        self.broad, self.seed, self.views = (
            broad,
            seed,
            min(views, math.ceil(_VIEWS_PER_MINUTE * minutes)) if minutes else views,
        )
        # This can fail, which must not wait until the network has trained.
        self.foreign = [foreign_pictures(path) for path in paths]

    def __call__(self, source: Path, target: Path) -> None:
        if self.check is None:
            say("One frame cannot teach a scene check, so these weights will give findings on any picture.")
            return
        terms = " ".join(dict.fromkeys(terms for _, terms in self.foreign if terms))
        add_scene_check(source, target, self.check, terms)
        say(f"Scene check done -> {target}")

    @cached_property
    def check(self) -> dict[str, Any] | None:
        """It needs nothing of the network, and leaves the training's random draws as they were."""
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(self.seed)
            return self._fit() if len(self.frames) > 1 else None

    def _fit(self) -> dict[str, Any]:
        say("Learning the scene check.")
        rng = np.random.default_rng(self.seed)
        videos = [frame.video for frame in _some(self.frames)]
        features, origins = self._features(labelled_pictures(self.frames), rng)
        familiar = [_cloud(features)]
        if self.rendered:
            seeds = rng.integers(1000, 2**31, _RENDERED_PICTURES).tolist()  # The demos and tests have small seeds.
            rendered, _ = self._features(shrunk(map(RENDERERS[self.rendered], seeds)), rng)
            familiar.append(_cloud(rendered, 0.0 if self.broad else _RENDERED_SLACK))
        foreign = [_cloud(self._features(pictures, rng)[0]) for pictures, _ in self.foreign]
        limits = _limits(features, torch.from_numpy(_folds(videos)[origins]), len(videos), self.broad)
        return {"learnt": self.learnt, "familiar": familiar, "foreign": foreign, **limits}

    def _features(self, pictures: np.ndarray, rng: np.random.Generator) -> tuple[Tensor, np.ndarray]:
        """Of the pictures and then of changed views of them, with the picture that each comes from."""
        plain = np.arange(len(pictures))
        varied = np.resize(rng.permutation(plain), min(self.views, _VIEWS_PER_PICTURE * len(plain)))
        parts = [
            (part[at : at + _AT_ONCE], part is varied)
            for part in (plain, varied)
            for at in range(0, len(part), _AT_ONCE)
        ]
        batches = (
            varied_views(pictures[chosen], SIZE, rng) if is_varied else as_batch(pictures[chosen])
            for chosen, is_varied in tracked("Scene check", parts)
        )
        return torch.cat([describe(batch, self.compute) for batch in batches]), np.concatenate([plain, varied])


def _cloud(features: Tensor, slack: float = 0.0) -> dict[str, Any]:
    """Their mean and main axes, scaled so that taking the axes out of an offset whitens it."""
    mean = features.mean(0)
    _, lengths, axes = torch.linalg.svd(features - mean, full_matrices=False)
    ridge = _RIDGE * lengths.square().sum() / len(mean) + 1e-12
    discount = 1 - (ridge / (lengths.square() + ridge)).sqrt()
    kept = (axes * discount.sqrt()[:, None])[: min(_AXES, len(features) // 4 + 8)]
    return {"mean": mean, "axes": kept.half(), "slack": slack}


def _folds(videos: list[str]) -> np.ndarray:
    """Neighbours look alike, so whole videos are held out together, or else long stretches."""
    places = {video: place for place, video in enumerate(dict.fromkeys(videos))}
    if len(places) >= _LEAST_VIDEOS:
        return np.array([places[video] * _FOLDS // len(places) for video in videos])
    return np.arange(len(videos)) * _LEAST_VIDEOS // len(videos)


def _limits(features: Tensor, folds: Tensor, plain_count: int, broad: bool) -> dict[str, float]:
    """The usual log distance of a held-out frame, its deviation, and how far the most spoilt of their views lie."""
    distances = torch.zeros(len(features))
    for fold in folds.unique():
        distances[folds == fold] = log_distance(features[folds == fold], _cloud(features[folds != fold]))
    frames = distances[:plain_count]
    usual = float(frames.median())
    deviation = float((1.4826 * (frames - usual).abs().median()).clamp(*_DEVIATIONS))
    far = max((float(distances[plain_count:].quantile(_FAR_QUANTILE)) - usual) / deviation, 2 * UNFAMILIAR_ABOVE)
    widening = far / UNFAMILIAR_ABOVE if broad else 1.0
    return {"usual": usual, "deviation": deviation * widening, "far": far / widening}
