"""What Channel R-CNN learns from: detection + class + mask + cut, and the dense class map."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.models.detection.rpn import concat_box_prediction_layers
from torchvision.ops import box_iou, clip_boxes_to_image, roi_align

from hilum.core.frame import IGNORE
from hilum.networks.channel_rcnn import ChannelRCNN, DetectionHead, Features, image_list
from hilum.networks.layers import resize
from hilum.networks.segmenters import SegmentationLoss

# Mask R-CNN's losses for torchvision's heads, computed for a whole batch at once.
#
# torchvision matches and samples image by image and waits for the device some thirty times for each, which
# leaves a GPU idle. Here every image has a fixed number of slots for objects and regions, and a mask says
# which are in use. Thresholds and sample sizes are read from the heads themselves.


HUBER_BETA = 1 / 9


class Objects(NamedTuple):
    """The labelled objects of a batch."""

    boxes: Tensor  # (batch, slots, 4) as x0, y0, x1, y1
    labels: Tensor  # (batch, slots); 0 in an unused slot
    masks: Tensor  # (batch, slots, height, width), boolean


def objects_from_maps(classes: Tensor, instances: Tensor, slots: int, min_area: int = 16) -> Objects:
    """Objects from (batch, height, width) maps of class values and of instance ids from 1 to `slots`."""
    ids = torch.arange(1, slots + 1, device=instances.device, dtype=instances.dtype)
    masks = instances[:, None] == ids[:, None, None]
    used = masks.sum(dim=(2, 3), dtype=torch.int32) >= min_area
    labels = (masks * classes[:, None].to(torch.uint8)).amax(dim=(2, 3)).long() * used
    (x0, x1), (y0, y1) = _extent(masks.any(dim=2)), _extent(masks.any(dim=3))
    return Objects(torch.stack([x0, y0, x1, y1], dim=-1).float(), labels, masks)


def _extent(filled: Tensor) -> tuple[Tensor, Tensor]:
    """First index set and one past the last; the whole range where none is."""
    filled = filled.to(torch.uint8)
    return filled.argmax(dim=-1), filled.shape[-1] - filled.flip(-1).argmax(dim=-1)


def detection_losses(head: DetectionHead, features: Features, objects: Objects) -> dict[str, Tensor]:
    """The paper's `detection` (proposals and boxes), `class` and `mask` terms."""
    proposal_loss, proposals, usable = _propose(head, features, objects)
    heads = head.roi_heads
    # Labelled boxes, exact and shaken, give the heads something to learn from while proposals are still poor.
    sides = (objects.boxes[..., 2:] - objects.boxes[..., :2]).repeat(1, 1, 2)
    seeds = [objects.boxes + shake * sides * (2 * torch.rand_like(sides) - 1) for shake in (0.0, 0.15, 0.3)]
    regions = clip_boxes_to_image(torch.cat([proposals, *seeds], dim=1), features.size)
    usable = torch.cat([usable, *[objects.labels > 0] * len(seeds)], dim=1)
    regions = torch.cat([regions[..., :2], torch.maximum(regions[..., 2:], regions[..., :2] + 1)], dim=-1)

    overlap, owner = _overlaps(objects, regions).max(dim=1)
    matched = overlap >= heads.proposal_matcher.high_threshold
    picks, positive, used = _sample(matched & usable, ~matched & usable, heads.fg_bg_sampler)
    regions, owner = _take(regions, picks), owner.gather(1, picks)
    labels = objects.labels.gather(1, owner) * positive

    pooled = heads.box_roi_pool({"merged": features.merged.float()}, list(regions), [features.size])
    class_logits, deltas = heads.box_predictor(heads.box_head(pooled))
    class_loss = _mean(F.cross_entropy(class_logits.float(), labels.flatten(), reduction="none"), used)
    own_deltas = _of_class(deltas.float().unflatten(1, (-1, 4)), labels)
    wanted = _encode(_take(objects.boxes, owner), regions, heads.box_coder)
    box_errors = F.smooth_l1_loss(own_deltas, wanted, beta=HUBER_BETA, reduction="none").sum(dim=1)
    box_loss = _mean(box_errors * positive.flatten(), used)

    first = slice(None), slice(_positive_slots(heads.fg_bg_sampler))
    mask_loss = _mask_loss(head, features, objects, regions[first], owner[first], labels[first])
    return {"detection": proposal_loss + box_loss, "class": class_loss, "mask": mask_loss}


def _propose(head: DetectionHead, features: Features, objects: Objects) -> tuple[Tensor, Tensor, Tensor]:
    """The proposal network's loss, its best boxes, and which of those no better one suppresses."""
    rpn, levels, count = head.rpn, list(features.levels.values()), len(objects.boxes)
    scores, deltas = concat_box_prediction_layers(*rpn.head(levels))
    scores, deltas = scores.float().view(count, -1), deltas.float().view(count, -1, 4)
    anchors = rpn.anchor_generator(image_list(features), [level[:1, :1].float() for level in levels])[0]
    anchors = anchors.expand(count, -1, -1)

    overlaps = _overlaps(objects, anchors)
    overlap, owner = overlaps.max(dim=1)
    best_for_some_object = ((overlaps == overlaps.amax(dim=2, keepdim=True)) & (overlaps > 0)).any(dim=1)
    matched = (overlap >= rpn.proposal_matcher.high_threshold) | best_for_some_object
    picks, positive, used = _sample(
        matched, ~matched & (overlap < rpn.proposal_matcher.low_threshold), rpn.fg_bg_sampler
    )
    boxes = _take(objects.boxes, owner.gather(1, picks))
    wanted = _encode(boxes, _take(anchors, picks), rpn.box_coder)
    box_errors = F.smooth_l1_loss(_take(deltas, picks).flatten(0, 1), wanted, beta=HUBER_BETA, reduction="none")
    errors = F.binary_cross_entropy_with_logits(scores.gather(1, picks), positive.float(), reduction="none")
    loss = _mean(errors.flatten() + box_errors.sum(dim=1) * positive.flatten(), used)

    best = scores.detach().topk(min(rpn.pre_nms_top_n(), scores.shape[1]), dim=1).indices
    proposals = _decode(_take(deltas.detach(), best), _take(anchors, best), rpn.box_coder)
    return loss, proposals, box_iou(proposals, proposals).triu(1).amax(dim=1) <= rpn.nms_thresh


def _mask_loss(
    head: DetectionHead, features: Features, objects: Objects, regions: Tensor, owner: Tensor, labels: Tensor
) -> Tensor:
    heads = head.roi_heads
    pooled = heads.mask_roi_pool({"merged": features.merged.float()}, list(regions), [features.size])
    logits = _of_class(heads.mask_predictor(heads.mask_head(pooled)).float(), labels)
    count, slots = objects.labels.shape
    planes = owner + slots * torch.arange(count, device=owner.device)[:, None]
    rois = torch.cat([planes[..., None].float(), regions], dim=-1).flatten(0, 1)
    wanted = roi_align(objects.masks.flatten(0, 1)[:, None].float(), rois, logits.shape[-2:], aligned=True)[:, 0]
    errors = F.binary_cross_entropy_with_logits(logits, wanted.float(), reduction="none")
    return _mean(errors.mean(dim=(1, 2)), labels > 0)


def _overlaps(objects: Objects, regions: Tensor) -> Tensor:
    """(batch, slots, regions) IoU; 0 for unused slots."""
    return box_iou(objects.boxes, regions) * (objects.labels > 0)[..., None]


def _positive_slots(sampler: Any) -> int:
    return int(sampler.batch_size_per_image * sampler.positive_fraction)


def _sample(positive: Tensor, negative: Tensor, sampler: Any) -> tuple[Tensor, Tensor, Tensor]:
    """Draw each image's sample, positives first: its indices, which are positive, and which are in use."""
    chance = torch.rand(positive.shape, device=positive.device)
    drawn = (chance * positive).topk(min(_positive_slots(sampler), chance.shape[1]), dim=1).indices
    positive = torch.zeros_like(positive).scatter(1, drawn, positive.gather(1, drawn))
    size = min(sampler.batch_size_per_image, chance.shape[1])
    picks = (chance + 4 * positive + 2 * negative).topk(size, dim=1).indices
    return picks, positive.gather(1, picks), (positive | negative).gather(1, picks)


def _encode(boxes: Tensor, references: Tensor, coder: Any) -> Tensor:
    """`coder.encode_single`, without its copy from the host."""
    (centres, sides), (origins, units) = _centres_and_sides(boxes), _centres_and_sides(references)
    shifts, scalings = coder.weights[0] * (centres - origins) / units, coder.weights[2] * (sides / units).log()
    return torch.cat([shifts, scalings], dim=-1).flatten(0, 1)


def _decode(deltas: Tensor, references: Tensor, coder: Any) -> Tensor:
    """`coder.decode_single`, likewise."""
    origins, units = _centres_and_sides(references)
    centres = origins + units * deltas[..., :2] / coder.weights[0]
    sides = units * (deltas[..., 2:] / coder.weights[2]).clamp(max=coder.bbox_xform_clip).exp()
    return torch.cat([centres - sides / 2, centres + sides / 2], dim=-1)


def _centres_and_sides(boxes: Tensor) -> tuple[Tensor, Tensor]:
    return (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]


def _take(boxes: Tensor, indices: Tensor) -> Tensor:
    return boxes.gather(1, indices[..., None].expand(-1, -1, 4))


def _of_class(outputs: Tensor, labels: Tensor) -> Tensor:
    """Each region's output for its own class, from (regions, classes, ...)."""
    return outputs.take_along_dim(labels.reshape(-1, *[1] * (outputs.ndim - 1)), dim=1)[:, 0]


def _mean(values: Tensor, used: Tensor) -> Tensor:
    return (values * used.flatten()).sum() / used.sum().clamp(min=1)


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
        logits = resize(network.detection.dense(features.fine).contiguous(), features.size)
        class_map = self.class_map_weight * self.class_map_loss(logits, batch["label"])
        if not isinstance(network.detection, DetectionHead):
            return {"class_map": class_map}
        classes = batch["label"][:, 0]
        objects = objects_from_maps(
            classes.masked_fill(classes == IGNORE, 0), batch["instances"][:, 0], self.most_objects
        )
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
