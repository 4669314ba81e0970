"""What the shared trainer needs in order to train the puncture detector."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from monai.inferers import Inferer
from torch import Tensor, nn

from hilum.core.specs import load_spec
from hilum.evaluators.average_precision import AveragePrecision, Instances
from hilum.evaluators.validator import Batch
from hilum.formats.annotations.dataset import LabelledSet
from hilum.networks.detector.loss import DetectionLoss
from hilum.transforms.best_boxes import best_boxes
from hilum.transforms.frame_augment import to_unit_range
from hilum.transforms.simulated_examples import KINDS

_SCORING_SCORE = 0.001


def choose_simulation(data: LabelledSet, simulate: Sequence[str] | None) -> Sequence[str]:
    """Unless told, only the public ultrasound set is filled out with simulated examples."""
    if simulate is not None:
        return simulate
    return list(KINDS) if data.format == load_spec("datasets/ultrasound")["name"] else []


def simulated_labels(data: LabelledSet, labels: Mapping[str, int]) -> list[str]:
    """The labels for which the weights will have seen no real example."""
    return [name for name in labels if name not in data.labels]


@dataclass(frozen=True)
class DetectionObjective:
    """The loss on a batch with `image`, `boxes` and `box_labels`."""

    loss: DetectionLoss
    inferer: Inferer

    def __call__(self, network: nn.Module, batch: Batch) -> Tensor:
        images = to_unit_range(batch["image"]).contiguous(memory_format=torch.channels_last)
        logits = self.inferer(images, network)
        with torch.autocast(logits.device.type, enabled=False):
            return self.loss(logits, images.shape[-2:], batch["boxes"], batch["box_labels"] - 1)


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
