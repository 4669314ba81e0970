"""The lung bundle's preprocessing and postprocessing, on MetaTensors as every MONAI host passes them."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import MapTransform

from hilum.chest.lungs.coarse_grid import PLEURA_HU, check_hounsfield, enlarge_labels, shrink_to_body, snap_to_pleura
from hilum.chest.lungs.labelling import check_agreement, describe, describe_undecided, find_lungs, swap_sides
from hilum.chest.lungs.orientation import Cage, check_posture, is_reversed
from hilum.core.errors import RefusedError, UsageError
from hilum.core.scan import REVERSALS, ReversedError
from hilum.core.volume import LPS_TO_RAS, Geometry, Volume

SOURCE_VOXELS = "source_voxels"
"""The `meta` key under which a shrunken image keeps the original; some hosts pass postprocessing nothing else."""


def volume_to_tensor(volume: Volume, **meta: Any) -> MetaTensor:
    """A (1, D, H, W) MetaTensor that shares the voxels where it can. Its axes may be reversed, with their affine."""
    forwards = volume.crop(tuple(slice(None, None, -1 if stride < 0 else 1) for stride in volume.array.strides))
    array = np.require(forwards.array, forwards.array.dtype.newbyteorder("="), "W")
    affine = torch.from_numpy(LPS_TO_RAS @ forwards.geometry.affine)
    source = {"original_affine": affine, "spatial_shape": np.array(array.shape)}
    return MetaTensor(torch.from_numpy(array)[None], meta={**source, **meta, "affine": affine})


def tensor_to_volume(tensor: MetaTensor) -> Volume:
    """The voxels and geometry of a 3D MetaTensor, with or without a channel axis."""
    if not isinstance(tensor, MetaTensor) or tensor.shape[:-3] not in ((), (1,)) or tensor.ndim < 3:
        raise RefusedError(f"expected one 3D image with its affine, got {type(tensor).__name__} {tuple(tensor.shape)}")
    array = tensor.as_tensor().detach().cpu().numpy().reshape(tensor.shape[-3:])
    return Volume(array, _geometry(array.shape, tensor.affine, tensor.meta))


def canonical_turn(affine: torch.Tensor, space: str = "RAS") -> tuple[list[int], list[int]]:
    """The order of axes, and then the axes to reverse, that turn an image as `Volume.canonical` does."""
    corner = Volume(np.empty((2, 2, 2), np.uint8), _geometry((2, 2, 2), affine, {"space": space}))
    strides = corner.canonical().array.strides
    order = [corner.array.strides.index(abs(stride)) for stride in strides]
    return order, [axis for axis, stride in enumerate(strides) if stride < 0]


def _geometry(shape: Any, affine: Any, meta: Mapping[str, Any]) -> Geometry:
    to_lps = np.eye(4) if meta.get("space") == "LPS" else LPS_TO_RAS
    return Geometry(tuple(int(size) for size in shape), to_lps @ torch.as_tensor(affine).double().cpu().numpy())


class CheckHounsfieldd(MapTransform):
    """Refuses an image whose values are not Hounsfield units."""

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        for key in self.key_iterator(data):
            check_hounsfield(tensor_to_volume(data[key]).canonical())
        return dict(data)


class ShrinkToBodyd(MapTransform):
    """Turns a CT to canonical orientation, crops it to the body and resamples it to about `spacing_mm`."""

    def __init__(self, keys: KeysCollection, spacing_mm: float = 2.0) -> None:
        super().__init__(keys)
        self.spacing_mm = spacing_mm

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        result = dict(data)
        for key in self.key_iterator(result):
            image = result[key]
            ct = tensor_to_volume(image)
            source = _source_geometry(image)
            meta: dict[str, Any] = {
                "original_affine": LPS_TO_RAS @ source.affine,
                "spatial_shape": np.array(source.shape),
            }
            if source.matches(ct.geometry):
                meta[SOURCE_VOXELS] = image.as_tensor()
            result[key] = volume_to_tensor(shrink_to_body(ct, self.spacing_mm), **image.meta | meta | {"space": "RAS"})
        return result


class LabelLungsd(MapTransform):
    """Turns the probability of lung into 1 (right) and 2 (left) on the grid that the image was loaded with.

    The result's `meta` holds `agreement`, `coverage`, `notes` and `reversed`. A scan without lungs is refused, as is
    one whose anatomy contradicts its header.

    Args:
        image_key: The preprocessed CT, on the same grid as the probability.
        reversal: `mirrored` or `situs-inversus`, for the scans whose heart, aorta and bronchi are reversed.
    """

    def __init__(self, keys: KeysCollection, image_key: str = "image", reversal: str | None = None) -> None:
        super().__init__(keys)
        if reversal not in (None, *REVERSALS):
            raise UsageError(f"reversed must be {' or '.join(REVERSALS)}, not {reversal!r}")
        self.image_key, self.reversal = image_key, reversal

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        result = dict(data)
        image = result[self.image_key]
        ct = tensor_to_volume(image)
        if ct.array.min() > PLEURA_HU:
            raise UsageError(f"the lungs are found in Hounsfield units: do not scale or window {self.image_key}")
        for key in self.key_iterator(result):
            votes = getattr(result[key], "meta", {}).get("agreement", {})
            agreement = {axis: float(dice) for axis, dice in votes.items()}
            values = torch.as_tensor(result[key]).detach().float().cpu().numpy()
            if values.shape[-3:] != ct.array.shape or values.size != ct.array.size:
                raise UsageError(f"LabelLungsd needs one channel of {key}, on the grid of {self.image_key}")
            probability = ct.with_array(values.reshape(ct.array.shape)).canonical().array
            sides, coverage = find_lungs(probability, ct.canonical())
            cage = Cage.around(sides, ct.canonical())
            check_posture(cage, ct.canonical(), coverage)
            check_agreement(agreement)
            reversal = self._answer() if is_reversed(cage, sides, ct.canonical()) else None
            if reversal == "mirrored":
                sides, coverage = swap_sides(sides, coverage)
            labels = enlarge_labels(probability, sides, _source_geometry(image))
            meta = dict(image.meta)
            if (source := meta.pop(SOURCE_VOXELS, None)) is not None:
                snap_to_pleura(labels, labels.with_array(source.cpu().numpy().reshape(labels.array.shape)))
            notes = describe(coverage, agreement) + describe_undecided(probability, sides, ct.canonical())
            facts = {"agreement": agreement, "coverage": coverage, "notes": notes}
            if reversal:
                facts |= {"reversed": reversal, "notes": (REVERSALS[reversal], *notes)}
            result[key] = volume_to_tensor(labels, **meta | facts | {"space": "RAS"})
        return result

    def _answer(self) -> str:
        if self.reversal is None:
            raise ReversedError(
                "the heart, aorta and bronchi look reversed, so the file is mirrored or the patient has situs inversus:"
                " say which with --reversed mirrored or --reversed situs-inversus"
            )
        return self.reversal


def _source_geometry(image: MetaTensor) -> Geometry:
    """The grid before any transform, as MONAI's readers note it."""
    meta = image.meta
    if "original_affine" in meta and "spatial_shape" in meta:
        return _geometry(meta["spatial_shape"][:3], meta["original_affine"], meta)
    return _geometry(image.shape[-3:], image.affine, meta)
