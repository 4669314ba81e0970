"""Teaches weights to tell their own kind of scene from others."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hilum.core.errors import InputError, UsageError
from hilum.formats.annotations.check import DatasetError
from hilum.formats.annotations.dataset import LabelledSet, by_video, open_dataset, read_pictures
from hilum.formats.annotations.records import LabelledFrame
from hilum.formats.video.picture import read_frames, shrink
from hilum.formats.video.sources import VideoSource, find_videos
from hilum.inferers.scene_check import UNFAMILIAR_BELOW, load_scene_check
from hilum.networks.scene_net import ENCODER, SIDE, SceneEncoder, SceneNet
from hilum.runtime.compute import Compute
from hilum.runtime.fine_tuning import load_pretrained_encoders
from hilum.runtime.folding import fold_batch_norms
from hilum.runtime.weights import add_scene_check
from hilum.synthetic.video.scenes import RENDERERS, other_pictures
from hilum.transforms.augmentation.scene_views import varied_views
from hilum.workflows.bundle.recipe import seed_everything
from hilum.workflows.console import say, tracked

_SIDE = 160
_PICTURES_PER_SOURCE = 2000
_ANY_FPS = 25.0


def shrunk(pictures: Iterable[np.ndarray]) -> np.ndarray:
    """RGB pictures as one stack, a little larger than the check sees them."""
    return np.stack([shrink(picture, (_SIDE, _SIDE)) for picture in pictures])


def labelled_pictures(frames: Sequence[LabelledFrame]) -> np.ndarray:
    """Pictures from all through some labelled frames."""
    chosen = frames[:: -(-len(frames) // _PICTURES_PER_SOURCE)]
    return shrunk(picture.image for video in by_video(chosen) for picture in read_pictures(video))


def foreign_pictures(path: Path) -> tuple[np.ndarray, str]:
    """Pictures from videos or frames, and their terms if known. A labelled set's test split is left out."""
    if not path.exists():
        raise InputError(path, "no such file or folder")
    try:
        data = open_dataset(path)
    except DatasetError:
        raise
    except InputError:
        videos = find_videos(path)
        return np.concatenate([_sample(video, -(-_PICTURES_PER_SOURCE // len(videos))) for video in videos]), ""
    return labelled_pictures(data.split("development")), data.terms


def _sample(video: VideoSource, count: int) -> np.ndarray:
    footage = video.open(_ANY_FPS)
    step = max((footage.frame_count or 0) // count, 1)
    with closing(read_frames(footage)) as frames:
        return shrunk(frame.image for frame in islice(frames, 0, count * step, step))


_VIEWS_AT_ONCE = 32
_RENDERED_SHARE = 0.125
_STEPS, _BATCH, _LEARNING_RATE, _WEIGHT_DECAY = 1200, 128, 2e-3, 0.3


class SceneTraining:
    """A step of a `TrainingJob`: learns a scene check, and adds it to the weights.

    Args:
        foreign: Videos, frames or labelled sets of other scenes. Each counts as much as the next.
        data: Its `split` shows the familiar scene.
        learnt: Names that scene in reports.
        rendered: The made-up scene that also counts as familiar, from `synthetic.scenes.RENDERERS`.
        views: How many changed views to learn from, of the familiar scene; half as many of each other.
    """

    def __init__(
        self,
        foreign: str | Path | Sequence[str | Path],
        data: LabelledSet,
        split: str,
        compute: Compute,
        learnt: str | None = None,
        rendered: str | None = None,
        encoder_dir: str | Path | None = None,
        seed: int = 0,
        views: int = 6400,
    ) -> None:
        if rendered is not None and rendered not in RENDERERS:
            raise UsageError(f"scene_rendered is {rendered!r}; expected one of {', '.join(RENDERERS)}")
        paths = [Path(str(path)) for path in (foreign if isinstance(foreign, list | tuple) else [foreign])]
        if any(path.resolve() == data.folder.resolve() for path in paths):
            raise UsageError("foreign must show other scenes, but names the training data")
        self.data, self.split, self.compute = data, split, compute
        self.learnt, self.rendered = str(learnt or "their training videos"), rendered
        self.seed, self.views = seed, views
        # Both can fail, which must not wait until the network has trained.
        self.foreign = [foreign_pictures(path) for path in paths]
        self.encoder = pretrained_encoder(encoder_dir)

    def __call__(self, source: Path, target: Path) -> None:
        terms = " ".join(dict.fromkeys(terms for _, terms in self.foreign if terms))
        add_scene_check(source, target, self._fit(), self.learnt, terms)
        say(f"Scene check done -> {target}")
        check, frames = load_scene_check(target), self.data.split("validation")
        if check and frames and self.split == "train":
            withheld = sum(check.log_odds(picture) < UNFAMILIAR_BELOW for picture in labelled_pictures(frames))
            say(f"It takes {withheld} validation frames for unfamiliar; that should be none.")

    def _fit(self) -> SceneNet:
        seed_everything(self.seed)
        rng = np.random.default_rng(self.seed)
        familiar = [(labelled_pictures(self.data.split(self.split)), self.views)]
        if self.rendered:
            count = round(_RENDERED_SHARE * self.views)
            seeds = rng.integers(1000, 2**31, count // 16 + 1).tolist()  # The demos and tests have small seeds.
            familiar.append((shrunk(map(RENDERERS[self.rendered], seeds)), count))
        others = [pictures for pictures, _ in self.foreign] + [shrunk(other_pictures(self.views // 8 + 1, rng))]
        network = SceneNet()
        network.encoder = self.compute.prepare(self.encoder)
        _fit_head(
            network.head,
            torch.cat([self._features(pictures, count, rng) for pictures, count in familiar]),
            torch.cat([self._features(pictures, self.views // 2, rng) for pictures in others]),
        )
        return network

    def _features(self, pictures: np.ndarray, count: int, rng: np.random.Generator) -> Tensor:
        features = []
        for _ in tracked("Scene check", range(0, count, _VIEWS_AT_ONCE)):
            views = varied_views(rng.choice(pictures, _VIEWS_AT_ONCE), SIDE, rng)
            with self.compute.inference():
                features.append(self.encoder(self.compute.move(views)).cpu())
        return torch.cat(features)


def pretrained_encoder(encoder_dir: str | Path | None = None) -> SceneEncoder:
    """The check's encoder, with the published ImageNet weights."""
    import timm

    published = timm.create_model(ENCODER, features_only=True)
    load_pretrained_encoders(published, encoder_dir)
    encoder, folded = SceneEncoder(), fold_batch_norms(published, Compute("cpu", "float32"))
    own, given = ([part for part in whole.modules() if isinstance(part, nn.Conv2d)] for whole in (encoder, folded))
    for convolution, source in zip(own, given, strict=False):
        convolution.load_state_dict(source.state_dict())
    return encoder


def _fit_head(head: nn.Module, familiar: Tensor, others: Tensor) -> None:
    """Each batch is half familiar, so log odds of 0 mean no evidence either way."""
    optimizer = torch.optim.AdamW(head.parameters(), _LEARNING_RATE, weight_decay=_WEIGHT_DECAY)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, _STEPS)
    truth = (torch.arange(_BATCH) < _BATCH // 2).float()
    for _ in range(_STEPS):
        batch = torch.cat([side[torch.randint(len(side), (_BATCH // 2,))] for side in (familiar, others)])
        optimizer.zero_grad()
        F.binary_cross_entropy_with_logits(head(batch), truth).backward()
        optimizer.step()
        schedule.step()
