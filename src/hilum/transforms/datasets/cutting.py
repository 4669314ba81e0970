"""Training data for cutting guidance: frames with a band round their curves, and instruments passing over them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from hilum.formats.annotations.dataset import LabelledSet
from hilum.formats.annotations.raster import LINE
from hilum.formats.annotations.records import Annotation
from hilum.guidance.cutting.curve_labels import BAND_HALF_WIDTH, BorderRule
from hilum.guidance.cutting.tissue_roles import RoleNames, TissueRoles
from hilum.guidance.drawing.polylines import band
from hilum.transforms.augmentation.effects import pixel_grid
from hilum.transforms.augmentation.frames import FrameAugment, to_unit_range
from hilum.transforms.datasets.frames import FrameDataset


class CurveSource(StrEnum):
    """Where a dataset's curves come from."""

    DRAWN = "drawn"
    RULE = "rule"
    NONE = "none"


class CurveLabels:
    """A dataset's reference curves: those drawn in it or, if it has none at all, those of `BorderRule`.

    Attributes:
        source: A `CurveSource`, as plain text for the weights' card.
    """

    def __init__(self, data: LabelledSet, roles: RoleNames) -> None:
        self.roles = TissueRoles.from_names(data.labels, roles)
        self._rule = BorderRule(self.roles.followed, self.roles.plane, self.roles.protected, self.roles.instruments)
        derivable = self.roles.followed and self.roles.plane
        self.source = str(
            CurveSource.DRAWN if _has_lines(data) else CurveSource.RULE if derivable else CurveSource.NONE
        )

    @property
    def notices(self) -> list[str]:
        """What an evaluation against these curves must say about them."""
        if self.source == CurveSource.RULE:
            return ["The reference curves are model-labelled: derived from masks by a rule, not drawn by surgeons."]
        return ["The dataset has no cutting curves to compare with."] if self.source == CurveSource.NONE else []

    def __call__(self, annotation: Annotation) -> list[np.ndarray]:
        """A frame's curves as (n, 2) x, y in source pixels."""
        if self.source != CurveSource.RULE:
            return annotation.lines
        curve = self._rule(annotation.mask)
        return [] if curve is None else [curve + 0.5]


def _has_lines(data: LabelledSet) -> bool:
    drawn = (data.matcher.value_of(shape) for frame in data.split("all") for shape in frame.shapes or ())
    return LINE in data.mask_classes.values() or LINE in drawn


class CuttingDataset(FrameDataset):
    """Frames with objects, whose `lines` map is the band round the reference curves."""

    def __init__(self, data: LabelledSet, split: str, size: Sequence[int], curves: CurveLabels) -> None:
        data.require_outlines()
        self.curves = curves
        super().__init__(data, split, size, objects=True)
        del self.tensors["boxes"], self.tensors["box_labels"]  # the loss takes boxes from the moved instances

    def _store_maps(self, index: int, annotation: Annotation) -> None:
        super()._store_maps(index, annotation)
        curves = [self.to_network(index, curve) - 0.5 for curve in self.curves(annotation)]
        self.tensors["lines"][index, 0] = torch.from_numpy(
            band(curves, self.size[::-1], BAND_HALF_WIDTH * self.size[1])
        )


@dataclass(eq=False)
class CuttingAugment:
    """The usual augmentation, with tissue bent and other frames' instruments laid over curves that stay whole.

    Args:
        augment: Its `size` is the network's.
        instruments: Class values to paste.
        paste: Share of the frames that get them.
        bend: Typical distance, as a share of the picture, by which tissue is smoothly pulled out of shape.
    """

    augment: FrameAugment
    instruments: Sequence[int]
    paste: float = 0.25
    bend: float = 0.025

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        batch = self._reaching_patches(batch["image"].shape[-2:]).move_camera(self._bent(batch))
        donor = {key: batch[key].roll(1, dims=0) for key in ("image", "label", "instances")}
        covered = torch.zeros_like(donor["label"], dtype=torch.bool)
        for value in self.instruments:
            covered |= donor["label"] == value
        covered &= torch.rand(len(covered), 1, 1, 1, device=covered.device) < self.paste
        donor["instances"] = torch.where(
            donor["instances"] > 0, donor["instances"] + batch["instances"].amax(dim=(1, 2, 3), keepdim=True), 0
        )
        batch = batch | {key: torch.where(covered, donor[key], batch[key]) for key in donor}
        return self.augment.degrade_batch(batch)

    def _bent(self, batch: dict[str, Any]) -> dict[str, Any]:
        images = to_unit_range(batch["image"])
        count, _, height, width = images.shape
        pulls = torch.randn(count, 2, 5, 6, device=images.device) * torch.rand(count, 1, 1, 1, device=images.device)
        grid = pixel_grid(images) + 2 * self.bend * F.interpolate(pulls, (height, width), mode="bicubic").movedim(1, -1)
        bent = {"image": F.grid_sample(images, grid, align_corners=False)}
        for key in self.augment.mask_keys:
            bent[key] = F.grid_sample(batch[key].float(), grid, "nearest", align_corners=False).to(batch[key].dtype)
        return batch | bent

    def _reaching_patches(self, shape: Sequence[int]) -> FrameAugment:
        """For frames larger than the network, zooms span from the whole frame to a patch anywhere in it."""
        larger = float(np.max(np.divide(shape[::-1], self.augment.size or shape[::-1])))
        least, most = self.augment.zoom
        return replace(self.augment, zoom=(least, most * larger), shift=self.augment.shift + (1 - 1 / larger) / 4)
