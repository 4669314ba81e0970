"""What Channel R-CNN learns from: detection + class + mask + cut, and the dense class map."""

import torch
import torch.nn.functional as F
from torch import Tensor

from hilum.core.frame import IGNORE
from hilum.networks.channel_rcnn import ChannelRCNN
from hilum.networks.layers import resize
from hilum.networks.mask_rcnn_loss import detection_losses, objects_from_maps
from hilum.networks.segmentation_loss import SegmentationLoss


def cut_loss(logits: Tensor, band: Tensor) -> Tensor:
    """The paper's cutting loss, with soft counts so that it has a gradient.

    The paper's term is minus the log of the share of the predicted curve that lies in the annotation's band. One
    confident pixel would satisfy it, so the share of the band that is covered counts too, and a pixel-wise
    cross-entropy keeps the evidence honest on frames without a curve.
    """
    logits, band = logits.float(), band.float()
    curve = logits.sigmoid()
    inside = (curve * band).sum() + 1
    shares = torch.log(inside / (curve.sum() + 1)) + torch.log(inside / (band.sum() + 1))
    return -0.5 * shares * band.amax() + 40 * F.binary_cross_entropy_with_logits(logits, band)


class DetectionObjective:
    """The first stage: the backbone and the detection head, from `label` and `instances`.

    Args:
        class_map_weight: Of the dense class map's loss, against Mask R-CNN's.
        most_objects: In a frame; further ones are left to the class map.
    """

    def __init__(self, class_map_weight: float = 3.0, most_objects: int = 16) -> None:
        self.class_map_weight = class_map_weight
        self.most_objects = most_objects
        self.class_map_loss = SegmentationLoss()

    def __call__(self, network: ChannelRCNN, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        features = network.backbone(batch["image"])
        classes = batch["label"][:, 0]
        objects = objects_from_maps(
            classes.masked_fill(classes == IGNORE, 0), batch["instances"][:, 0], self.most_objects
        )
        logits = resize(network.detection.dense(features.fine).contiguous(), features.size)
        class_map = self.class_map_weight * self.class_map_loss(logits, batch["label"])
        return detection_losses(network.detection, features, objects) | {"class_map": class_map}


class CutObjective:
    """The second stage: the curve head alone, on fixed features, from the band in `lines`."""

    def __call__(self, network: ChannelRCNN, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        if network.backbone.training:
            network.backbone.eval()  # fixed features include the normalisation statistics
            network.detection.eval()
        with torch.no_grad():
            features = network.backbone(batch["image"])
            class_logits = network.detection.dense(features.fine)
        return {"cut": cut_loss(resize(network.thorax(features, class_logits), features.size), batch["lines"])}
