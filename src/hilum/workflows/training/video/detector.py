"""What the shared trainer needs in order to train the puncture detector."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from monai.inferers import Inferer, SimpleInferer
from torch import Tensor, nn

from hilum.core.errors import InputError, UsageError
from hilum.core.specs import load_spec
from hilum.evaluators.detection import AveragePrecision, Instances
from hilum.evaluators.validator import Batch
from hilum.formats.annotations.dataset import LabelledSet
from hilum.networks.detector.loss import DetectionLoss, feature_loss, output_loss
from hilum.networks.detector.model import BINS, Detector, EncoderBackbone
from hilum.runtime.compute import Compute
from hilum.runtime.weights import load_weights, read_card
from hilum.transforms.augmentation.frames import to_unit_range
from hilum.transforms.datasets.puncture import KINDS
from hilum.transforms.frames import best_boxes
from hilum.workflows.training.optimizers import adamw

_SCORING_SCORE = 0.001


def choose_simulation(data: LabelledSet, simulate: Sequence[str] | None) -> Sequence[str]:
    """Unless told, only the public ultrasound set is filled out with simulated examples."""
    if simulate is not None:
        return simulate
    return list(KINDS) if data.format == load_spec("datasets/ultrasound")["name"] else []


def simulated_labels(data: LabelledSet, labels: Mapping[str, int]) -> list[str]:
    """The labels for which the weights will have seen no real example."""
    return [name for name in labels if name not in data.labels]


def gentle_on_encoder(
    network: Detector, learning_rate: float, weight_decay: float, compute: Compute
) -> torch.optim.Optimizer:
    """AdamW that moves a pretrained encoder, if there is one, a tenth as fast as the rest."""
    encoder = network.backbone.encoder if isinstance(network.backbone, EncoderBackbone) else None
    return adamw(network, learning_rate, weight_decay, compute, encoder, learning_rate / 10)


def load_teacher(path: str | Path | None, student: Mapping[str, Any], compute: Compute) -> Detector | None:
    """A trained detector to learn from. It must share the settings in `student`: `labels` and `width`."""
    if path is None:
        return None
    settings = read_card(path).settings
    if differing := [key for key, value in student.items() if settings.get(key) != value]:
        raise InputError(path, f"cannot teach this detector, since its {differing[0]} differ")
    shape = {key: settings[key] for key in ("attention", "attention_groups", "width", "encoder") if key in settings}
    return load_weights(Detector(len(settings["labels"]) - 1, **shape), path, compute)


@dataclass(frozen=True)
class DetectionObjective:
    """The loss on a batch with `image`, `boxes` and `box_labels`, and with a teacher the distance from it too.

    A teacher is there to make up for scarce real data. Simulation is endless, so charts and simulated classes are
    learnt from their labels alone.

    Attributes:
        real_classes: How many classes, from the first on, come from the dataset.
    """

    loss: DetectionLoss
    inferer: Inferer
    real_classes: int
    teacher: Detector | None = None
    feature_weight: float = 4.0
    output_weight: float = 2.0

    def __post_init__(self) -> None:
        if self.teacher is not None and type(self.inferer) is not SimpleInferer:
            raise UsageError("a teacher is compared with the network's own features, so train#inferer cannot be set")

    def __call__(self, network: Detector, batch: Batch) -> dict[str, Tensor]:
        images = to_unit_range(batch["image"]).contiguous(memory_format=torch.channels_last)
        parts = {}
        if self.teacher is None:
            logits = self.inferer(images, network)
        else:
            frames, real = slice(batch.get("frame_count")), slice(4 * BINS + self.real_classes)
            with torch.no_grad():
                teacher_levels = self.teacher.pyramid(images[frames])
                teacher_logits = self.teacher.head(teacher_levels)
            levels = network.pyramid(images)
            logits = network.head(levels)
            parts["features"] = self.feature_weight * feature_loss([level[frames] for level in levels], teacher_levels)
            parts["outputs"] = self.output_weight * output_loss(logits[frames, :, real], teacher_logits[..., real])
        with torch.autocast(logits.device.type, enabled=False):
            return {"labels": self.loss(logits, images.shape[-2:], batch["boxes"], batch["box_labels"] - 1), **parts}


def detect(network: nn.Module, batch: Batch) -> Tensor:
    """The validator's `predict`."""
    return network(to_unit_range(batch["image"]))


class BoxScorer:
    """The validator's scorer. Its key score is the mean of mAP50 and mAP50-95."""

    def __init__(self, labels: Mapping[str, int]) -> None:
        self.names = {value: name for name, value in labels.items() if value}
        self.reset()

    def reset(self) -> None:
        self.precision = AveragePrecision(self.names)

    def update(self, prediction: Tensor, batch: Batch) -> None:
        for dense, boxes, labels in zip(prediction.cpu(), batch["boxes"].cpu(), batch["box_labels"].cpu(), strict=True):
            found = best_boxes(dense, _SCORING_SCORE).numpy()
            truth = Instances(labels[labels > 0].numpy(), boxes[labels > 0].numpy())
            self.precision.add(truth, Instances(found[:, 5], found[:, :4], found[:, 4]))

    def compute(self) -> dict[str, float]:
        mean = self.precision.compute()
        return {"mAP": (mean.map50 + mean.map50_95) / 2, "mAP50": mean.map50, "mAP50-95": mean.map50_95}
