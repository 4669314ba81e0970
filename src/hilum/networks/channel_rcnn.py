"""Channel R-CNN: one DenseNet feeding a Mask R-CNN detection head and a head for the rough cutting curve."""

from typing import Any, NamedTuple

import timm
import torch
from torch import Tensor, nn
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads, MaskRCNNPredictor
from torchvision.models.detection.roi_heads import RoIHeads
from torchvision.models.detection.rpn import RegionProposalNetwork, RPNHead
from torchvision.ops import Conv2dNormActivation, FeaturePyramidNetwork, MultiScaleRoIAlign

from hilum.networks.dinov2_adapted import ON_DINOV2, pretrained_part
from hilum.networks.layers import Standardise, parameter_groups, resize

ANCHOR_SIZES = ((20, 36), (60, 96), (150, 240))  # pixels, at strides 8, 16 and 32
ANCHOR_RATIOS = (0.4, 1.0, 2.5)


class Features(NamedTuple):
    """What the backbone gives both channels."""

    levels: dict[str, Tensor]  # the pyramid, at strides 8, 16 and 32
    merged: Tensor  # its sum, at stride 8
    fine: Tensor  # at stride 4
    size: tuple[int, int]  # height and width of the input


class Backbone(nn.Module):
    """An encoder under a feature pyramid."""

    def __init__(self, encoder: nn.Module, width: int) -> None:
        super().__init__()
        fine_channels, *coarse_channels = encoder.feature_info.channels()[-4:]  # type: ignore[operator, union-attr]
        self.encoder = encoder
        self.pyramid = FeaturePyramidNetwork(coarse_channels, width, norm_layer=nn.BatchNorm2d)
        self.narrow = Conv2dNormActivation(width, width // 2)
        self.skip = Conv2dNormActivation(fine_channels, width // 2, kernel_size=1)
        self.blend = Conv2dNormActivation(width // 2, width // 2)
        self.standardise = Standardise()

    def forward(self, images: Tensor) -> Features:
        shallow, eighth, sixteenth, coarsest = self.encoder(self.standardise(images))[-4:]
        pyramid = self.pyramid({"8": eighth, "16": sixteenth, "32": coarsest})
        levels = {stride: level.relu() for stride, level in pyramid.items()}
        merged = levels["8"] + resize(levels["16"] + resize(levels["32"], sixteenth.shape[2:]), eighth.shape[2:])
        fine = self.blend(self.skip(shallow) + resize(self.narrow(merged), shallow.shape[2:]))
        return Features(levels, merged, fine, (images.shape[2], images.shape[3]))


class DinoV2Backbone(nn.Module):
    """A head on DINOv2. It has no pyramid, and so Mask R-CNN cannot follow it."""

    def __init__(self, name: str, width: int) -> None:
        super().__init__()
        self.head = ON_DINOV2[name](width // 2, width)

    def forward(self, images: Tensor) -> Features:
        fine, coarse = self.head(images)
        height, width = images.shape[2:]
        levels: dict[str, Tensor] = {}
        return Features(levels, coarse, resize(fine, [height // 4, width // 4]), (height, width))


class DenseHead(nn.Module):
    """A class map, which outlines thin ducts and tool tips that a 28 x 28 instance mask cannot."""

    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        self.dense = _class_map(classes, width)


def _class_map(classes: int, width: int) -> nn.Sequential:
    return nn.Sequential(nn.Dropout2d(0.1), nn.Conv2d(width // 2, classes, 1))


class DetectionHead(nn.Module):
    """torchvision's proposal network and RoI heads, narrowed, with the dense class map beside them."""

    def __init__(self, classes: int, width: int, proposals: int, detections: int) -> None:
        super().__init__()
        anchors = AnchorGenerator(ANCHOR_SIZES, (ANCHOR_RATIOS,) * len(ANCHOR_SIZES))
        self.rpn = RegionProposalNetwork(
            anchors,
            RPNHead(width, anchors.num_anchors_per_location()[0]),
            fg_iou_thresh=0.6,
            bg_iou_thresh=0.3,
            batch_size_per_image=256,
            positive_fraction=0.5,
            pre_nms_top_n={"training": 384, "testing": 2 * proposals},
            post_nms_top_n={"training": 384, "testing": proposals},
            nms_thresh=0.7,
        )
        mask_width = 3 * width // 4
        self.roi_heads = RoIHeads(
            MultiScaleRoIAlign(["merged"], output_size=7, sampling_ratio=2),
            TwoMLPHead(width * 7 * 7, 2 * width),
            FastRCNNPredictor(2 * width, classes),
            fg_iou_thresh=0.5,
            bg_iou_thresh=0.5,
            batch_size_per_image=64,
            positive_fraction=0.25,
            bbox_reg_weights=None,
            score_thresh=0.05,
            nms_thresh=0.5,
            detections_per_img=detections,
            mask_roi_pool=MultiScaleRoIAlign(["merged"], output_size=14, sampling_ratio=2),
            mask_head=MaskRCNNHeads(width, (mask_width,) * 3, dilation=1),
            mask_predictor=MaskRCNNPredictor(mask_width, width // 2, classes),
        )
        self.dense = _class_map(classes, width)  # Last, as in the optimiser's state in checkpoints.

    @torch.jit.unused
    def forward(self, features: Features) -> list[dict[str, Tensor]]:
        """Per image: `boxes` in input pixels, `labels`, `scores`, and `masks` of 28 x 28 within each box."""
        # Box coordinates need more digits than half precision has.
        with torch.autocast(features.merged.device.type, enabled=False):
            images = image_list(features)
            proposals, _ = self.rpn(images, {name: level.float() for name, level in features.levels.items()})
            return self.roi_heads({"merged": features.merged.float()}, proposals, images.image_sizes)[0]


def image_list(features: Features) -> ImageList:
    """The batch as torchvision describes it; its heads read only the sizes."""
    count = len(features.merged)
    return ImageList(features.merged.new_empty(count, 0, *features.size), [features.size] * count)


class ThoraxHead(nn.Module):
    """Evidence for the cutting curve at every pixel, from the shared features and the class map."""

    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        inner = width // 4
        self.read = nn.Sequential(nn.Dropout2d(0.25), Conv2dNormActivation(width // 2, inner, kernel_size=1))
        self.read_classes = Conv2dNormActivation(classes, inner)
        self.down = Conv2dNormActivation(inner, 2 * inner, stride=2)
        # A wide view lets the curve carry on behind an instrument.
        self.context = nn.ModuleList(Conv2dNormActivation(2 * inner, 2 * inner, dilation=d) for d in (1, 2, 4, 8, 1))
        self.up = Conv2dNormActivation(2 * inner, inner, kernel_size=1)
        logits = nn.Conv2d(inner, 1, 1)
        logits.bias = nn.Parameter(torch.tensor([-4.0]))  # few pixels lie on a curve
        self.out = nn.Sequential(Conv2dNormActivation(inner, inner), logits)

    def forward(self, features: Features, class_logits: Tensor) -> Tensor:
        fine = self.read(features.fine) + self.read_classes(class_logits.softmax(dim=1))
        coarse = self.down(fine)
        for block in self.context:
            coarse = coarse + block(coarse)
        return self.out(fine + resize(self.up(coarse), fine.shape[2:]))


class ChannelRCNN(nn.Module):
    """The two-channel network of the paper.

    Args:
        encoder: A timm feature extractor whose last four maps have strides 4 to 32, or its name, or `dinov2` or
            `dinov2_adapted`, which give maps and no objects. The paper's is DenseNet.
        classes: Number of classes, with the background as class 0.
        width: Channels of the pyramid; every head scales with it.
        proposals: Regions that the box head looks at in each frame.
        detections: Most objects given for a frame.
    """

    heavy_parts = ("backbone.forward", "maps")
    class_axes = {"thorax.read_classes.0.weight": 1} | {
        f"detection.{layer}.{tensor}": 0
        for layer in (
            "dense.1",
            "roi_heads.box_predictor.cls_score",
            "roi_heads.box_predictor.bbox_pred",
            "roi_heads.mask_predictor.mask_fcn_logits",
        )
        for tensor in ("weight", "bias")
    }

    def __init__(
        self, encoder: nn.Module | str, classes: int, width: int = 128, proposals: int = 64, detections: int = 16
    ) -> None:
        super().__init__()
        if isinstance(encoder, str) and encoder not in ON_DINOV2:
            encoder = timm.create_model(encoder, features_only=True)
        self.backbone: DinoV2Backbone | Backbone
        self.detection: DenseHead | DetectionHead
        if isinstance(encoder, str):
            self.backbone, self.detection = DinoV2Backbone(encoder, width), DenseHead(classes, width)
        else:
            self.backbone = Backbone(encoder, width)
            self.detection = DetectionHead(classes, width, proposals, detections)
        self.thorax = ThoraxHead(classes, width)

    def forward(self, images: Tensor) -> Tensor:
        """RGB in 0 to 1 -> logits at the same size: one for each class, then one for the curve."""
        return resize(self.maps(self.backbone(images)), list(images.shape[2:]))

    def maps(self, features: Features) -> Tensor:
        """The logits of `forward`, at stride 4."""
        class_logits = self.detection.dense(features.fine)
        return torch.cat([class_logits, self.thorax(features, class_logits)], dim=1)

    def parameter_groups(self, encoder_rate: float) -> list[dict[str, Any]]:
        """For an optimiser: the pretrained encoder learns at its own, gentler rate."""
        if not isinstance(self.backbone, Backbone):
            return parameter_groups(self, pretrained_part(self.backbone.head), encoder_rate)
        heads = [value for name, value in self.named_parameters() if not name.startswith("backbone.encoder.")]
        return [{"params": list(self.backbone.encoder.parameters()), "lr": encoder_rate}, {"params": heads}]
