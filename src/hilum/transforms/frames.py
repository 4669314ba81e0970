"""The video bundles' preprocessing and postprocessing."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import InvertibleTransform, MapTransform
from torch import Tensor
from torchvision.ops import batched_nms

from hilum.core.errors import UsageError
from hilum.formats.video.picture import shrink
from hilum.guidance.cutting.instance_masks import FoundInstances
from hilum.guidance.cutting.tissue_roles import RoleNames


class PrepareFramed(MapTransform, InvertibleTransform):
    """Height x width x 3 RGB from 0 to 255, or what `LoadImaged` gives, to 3 x height x width from 0 to 1.

    Args:
        keys: The pictures.
        size: Width and height to stretch to. With no padding, a network's output maps back by scale alone.
    """

    def __init__(self, keys: KeysCollection, size: Sequence[int]) -> None:
        super().__init__(keys)
        self.size = size

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        prepared = dict(data)
        for key in self.key_iterator(prepared):
            meta, picture = getattr(prepared[key], "meta", {}), np.atleast_3d(np.asarray(prepared[key]))
            picture = np.moveaxis(picture, 0, 2) if picture.shape[2] > 4 else picture
            given, loaded = picture.shape[:2], tuple(meta.get("spatial_shape", ()))
            is_sideways = bool(loaded) and (given == loaded or given != loaded[::-1])  # MONAI loads width first.
            if loaded:
                picture = picture[..., :3] if picture.shape[2] > 2 else picture[..., [0, 0, 0]]
                picture = np.ascontiguousarray(picture.swapaxes(0, 1) if is_sideways else picture)
                picture = whole if np.array_equal(whole := picture.astype(np.uint8), picture) else picture
            small = np.multiply(shrink(picture, self.size), 1 / 255, dtype=np.float32)
            earlier = list(getattr(prepared[key], "applied_operations", ()))
            image = MetaTensor(torch.from_numpy(small).permute(2, 0, 1), meta=dict(meta), applied_operations=earlier)
            prepared[key] = self.push_transform(image, orig_size=given, extra_info={"sideways": is_sideways})
        return prepared

    def inverse(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        """Brings maps back to the picture's size and order of axes."""
        restored = dict(data)
        for key in self.key_iterator(restored):
            done = self.pop_transform(maps := restored[key])
            turned = maps.as_tensor().mT if done["extra_info"]["sideways"] else maps.as_tensor()
            is_labels = len(maps) == 1 and torch.equal(turned, turned.round())
            size, mode = [int(side) for side in done["orig_size"]], "nearest-exact" if is_labels else "bilinear"
            restored[key] = MetaTensor(F.interpolate(turned[None].float(), size, mode=mode)[0]).copy_meta_from(maps)
        return restored


def activate_channels(logits: Tensor) -> Tensor:
    """Channel R-CNN's logits, with or without a batch axis, as class probabilities and then curve evidence."""
    classes, curve = logits.contiguous().tensor_split([-1], dim=-3)
    return torch.cat([classes.softmax(dim=-3), curve.sigmoid()], dim=-3)


class ActivateChannelsd(MapTransform):
    """`ChannelInferer`'s output, or plain logits, to a probability map for each class and one for the curve.

    Mask R-CNN's objects, if there are any, go under the key `objects`.
    """

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        result = dict(data)
        for key in self.key_iterator(result):
            logits, found = (result[key], None) if isinstance(result[key], Tensor) else result[key]
            meta = dict(getattr(result.get("image"), "meta", {}))
            result[key] = MetaTensor(activate_channels(logits.as_subclass(Tensor)), meta=meta)
            if found:
                real = found["scores"] > 0
                result["objects"] = FoundInstances(**{name: each[real].cpu().numpy() for name, each in found.items()})
        return result


class WeighTissued(MapTransform):
    """Favours the protected classes in `ActivateChannelsd`'s maps, and blends Mask R-CNN's objects into them.

    Args:
        labels: Class name to value.
        roles: Which classes are protected.
        caution: Multiplies the odds of protected classes, which a network tends to find too little of.
        instance_weight: Share of the objects' masks; the rest is the dense class map.
    """

    def __init__(
        self,
        keys: KeysCollection,
        labels: Mapping[str, int],
        roles: RoleNames,
        caution: float = 4.0,
        instance_weight: float = 0.1,
    ) -> None:
        super().__init__(keys)
        if not caution >= 1:
            raise UsageError(f"caution must be at least 1, got {caution}")
        if not 0 <= instance_weight <= 1:
            raise UsageError(f"instance_weight must be from 0 to 1, got {instance_weight}")
        self.protected = [labels[name] for name in roles["protected"]]
        self.caution, self.instance_weight = caution, instance_weight

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        result = dict(data)
        for key in self.key_iterator(result):
            maps = result[key].cpu().numpy().copy()
            maps[self.protected] *= self.caution
            maps[:-1] /= maps[:-1].sum(axis=0)
            if "objects" in result:
                maps[:-1] = result["objects"].blended_into(maps[:-1], self.instance_weight)
            result[key] = MetaTensor(maps, meta=dict(getattr(result[key], "meta", {})))
        return result


_MOST_CANDIDATES = 3000


def best_boxes(dense: Tensor, least_score: float, most_overlap: float = 0.5, most_boxes: int = 100) -> Tensor:
    """Suppress weaker boxes of a class that overlap a stronger one.

    Args:
        dense: (4 + classes, cells), as the detector returns it for one picture.
        least_score: Boxes under it are dropped.
        most_overlap: The IoU above which the weaker box goes.

    Returns:
        (boxes, 6), best first: x0, y0, x1, y1, score, and the class counted from 1.
    """
    classes, cells = (dense[4:] >= least_score).nonzero().T
    scores, order = dense[4 + classes, cells].topk(min(len(cells), _MOST_CANDIDATES))
    boxes, classes = dense[:4, cells[order]].T, classes[order]
    kept = batched_nms(boxes, scores, classes, most_overlap)[:most_boxes]
    return torch.column_stack([boxes, scores, classes + 1])[kept]


class BestBoxesd(MapTransform):
    """The detector's output to rows of x0, y0, x1, y1, score and label value, without weak or overlapping boxes."""

    def __init__(self, keys: KeysCollection, least_score: float, most_overlap: float = 0.5) -> None:
        super().__init__(keys)
        if not (0 < least_score <= 1 and 0 <= most_overlap <= 1):
            raise UsageError(f"a score and an overlap lie between 0 and 1; got {least_score} and {most_overlap}")
        self.least_score, self.most_overlap = least_score, most_overlap

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        kept = dict(data)
        for key in self.key_iterator(kept):
            kept[key] = best_boxes(kept[key].as_subclass(Tensor), self.least_score, self.most_overlap)
        return kept
