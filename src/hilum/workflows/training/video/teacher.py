"""Labels a site's other frames, by a small head on DINOv2 that has learnt from its few labelled ones."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

from hilum.core.frame import Frame
from hilum.formats.annotations.dataset import LabelledSet, by_video, read_pictures
from hilum.formats.annotations.raster import outline_mask
from hilum.formats.annotations.records import LabelledFrame
from hilum.formats.video.picture import restore_source, shrink
from hilum.guidance.drawing.label_maps import enlarge_labels
from hilum.networks.dinov2_head import DinoV2Head
from hilum.networks.layers import parameter_groups, resize
from hilum.networks.segmenters import SegmentationLoss
from hilum.runtime.compute import Compute
from hilum.workflows.console import say, tracked
from hilum.workflows.training.video.sampling import spread_frames

_SIZE = (448, 336)
_STEPS, _BATCH, _LEARNING_RATE = 300, 4, 3e-3
_MOST_LABELLED = 60


class Teacher:
    """Fits itself to the training frames of `data`, and to their mirror images."""

    def __init__(self, data: LabelledSet, compute: Compute) -> None:
        data.require_outlines()
        self.compute, self.network = compute, compute.prepare(DinoV2Head(len(data.labels)))
        frames = data.split("train")
        self._fit(*self._examples(data, frames[:: -(-len(frames) // _MOST_LABELLED)]))

    def label(self, frame: Frame) -> np.ndarray:
        """A label map of the picture's size."""
        with self.compute.inference():
            chances = self.network(self._batch([frame.image]))[0][0].float().softmax(0).cpu().numpy()
        mask = enlarge_labels(chances, frame.shape)
        return mask if frame.area.visible is None else mask & frame.area.visible

    def _batch(self, images: Sequence[np.ndarray]) -> Tensor:
        small = torch.from_numpy(np.stack([shrink(image, _SIZE) for image in images]))
        return self.compute.move(small).permute(0, 3, 1, 2) / 255

    def _examples(self, data: LabelledSet, frames: Sequence[LabelledFrame]) -> tuple[Tensor, Tensor]:
        images, masks = [], []
        for video in by_video(frames):
            for frame, picture in zip(video, read_pictures(video), strict=True):
                mask = data.annotation(frame).mask[picture.area.window]
                images.append(picture.image)
                masks.append(cv2.resize(mask, _SIZE, interpolation=cv2.INTER_NEAREST_EXACT))
        plain = self._batch(images), self.compute.move(torch.from_numpy(np.stack(masks))[:, None])
        return torch.cat([plain[0], plain[0].flip(3)]), torch.cat([plain[1], plain[1].flip(3)])

    def _fit(self, images: Tensor, masks: Tensor) -> None:
        optimizer = torch.optim.AdamW(parameter_groups(self.network), weight_decay=0.05)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _LEARNING_RATE, _STEPS)
        loss, self.network.remembers = SegmentationLoss(), len(images)
        for chosen in tracked("Teacher", list(torch.randint(len(masks), (_STEPS, _BATCH)))):
            with self.compute.autocast():
                logits = self.network(images[chosen])[0]
            optimizer.zero_grad()
            loss(logits, resize(masks[chosen], list(logits.shape[2:]), "nearest-exact")).backward()
            optimizer.step()
            schedule.step()
        self.network.eval().remembers = 0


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
