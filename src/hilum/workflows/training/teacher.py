"""Labels a site's other frames, by a small head on the shared encoder that has learnt from its few labelled ones."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hilum.core.frame import Frame
from hilum.formats.annotations.dataset import LabelledSet, by_video, read_pictures
from hilum.formats.annotations.raster import outline_mask
from hilum.formats.annotations.records import LabelledFrame
from hilum.formats.video.picture import restore_source, shrink
from hilum.guidance.drawing.label_maps import enlarge_labels
from hilum.networks.dinov2 import PATCH, WIDTH
from hilum.networks.segmenters import SegmentationLoss
from hilum.runtime.compute import Compute
from hilum.runtime.shared_encoder import shared_encoder
from hilum.workflows.console import say, tracked
from hilum.workflows.training.sampling import spread_frames

_COLUMNS, _ROWS, _DEPTHS = 32, 24, (6, 9, 12)
_CELLS = 4
"""The head labels so many cells along each side of a patch."""
_HIDDEN, _STEPS, _BATCH, _LEARNING_RATE = 128, 300, 4, 3e-3
_MOST_LABELLED = 60


class Teacher:
    """Fits itself to the training frames of `data`, and to their mirror images."""

    def __init__(self, data: LabelledSet, compute: Compute) -> None:
        data.require_outlines()
        self.compute, self.labels = compute, data.labels
        self.head = nn.Sequential(
            nn.Dropout2d(0.2),
            nn.Conv2d(len(_DEPTHS) * WIDTH, _HIDDEN, 1),
            nn.GELU(),
            nn.Conv2d(_HIDDEN, _HIDDEN, 3, padding=1),
            nn.GELU(),
            nn.Conv2d(_HIDDEN, len(self.labels) * _CELLS**2, 1),
            nn.PixelShuffle(_CELLS),
        )
        frames = data.split("train")
        self._fit(*self._examples(data, frames[:: -(-len(frames) // _MOST_LABELLED)]))

    def label(self, frame: Frame) -> np.ndarray:
        """A label map of the picture's size."""
        with self.compute.inference():
            chances = self.head(self._features(frame.image))[0].float().softmax(0).cpu().numpy()
        mask = enlarge_labels(chances, frame.shape)
        return mask if frame.area.visible is None else mask & frame.area.visible

    def _features(self, image: np.ndarray) -> Tensor:
        small = torch.from_numpy(shrink(image, (_COLUMNS * PATCH, _ROWS * PATCH))).permute(2, 0, 1)[None] / 255
        with torch.no_grad():
            tokens = torch.cat(shared_encoder(self.compute)(self.compute.move(small), _DEPTHS), 2)[:, 1:]
        return F.layer_norm(tokens, tokens.shape[2:]).mT.unflatten(2, (_ROWS, _COLUMNS)).to(self.compute.dtype)

    def _examples(self, data: LabelledSet, frames: Sequence[LabelledFrame]) -> tuple[Tensor, Tensor]:
        features, masks, size = [], [], (_COLUMNS * _CELLS, _ROWS * _CELLS)
        for video in by_video(frames):
            for frame, picture in zip(tracked("Teacher", video), read_pictures(video), strict=True):
                mask = data.annotation(frame).mask[picture.area.window]
                mask = cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST_EXACT)
                features += [self._features(picture.image), self._features(cv2.flip(picture.image, 1))]
                masks += [mask, cv2.flip(mask, 1)]
        return torch.cat(features), self.compute.move(torch.from_numpy(np.stack(masks))[:, None])

    def _fit(self, features: Tensor, masks: Tensor) -> None:
        optimizer = torch.optim.AdamW(self.compute.prepare(self.head).parameters(), weight_decay=0.05)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _LEARNING_RATE, _STEPS)
        loss = SegmentationLoss()
        for chosen in torch.randint(len(masks), (_STEPS, _BATCH)):
            with self.compute.autocast():
                logits = self.head(features[chosen])
            optimizer.zero_grad()
            loss(logits, masks[chosen]).backward()
            optimizer.step()
            schedule.step()
        self.head.eval()


def model_labelled_frames(data: LabelledSet, videos: str | Path, count: int, compute: Compute) -> list[LabelledFrame]:
    """About `count` frames from all through `videos`, held in memory with the teacher's outlines."""
    teacher, frames = None, []
    for video, frame in spread_frames(videos, count):
        if teacher is None:  # Not before the videos have proved readable.
            say(f"Teaching DINOv2 the labelled frames, so that it can label up to {count} more.")
            teacher = Teacher(data, compute)
        shapes = outline_mask(restore_source(teacher.label(frame), frame.area), data.labels)
        picture = cv2.imencode(".jpg", restore_source(frame.image, frame.area)[..., ::-1])[1].tobytes()
        name = f"model-labelled {video.fingerprint}"
        frames.append(LabelledFrame(Path(f"{frame.index:06d}.jpg"), Path(name), shapes, name, embedded=picture))
    say(f"{len(frames)} model-labelled frames join the training frames.")
    return frames
