"""A CT volume in, its lungs out, through the pieces that the bundle's config names."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from monai.data import MetaTensor
from monai.transforms import Compose, LoadImaged, SaveImaged
from torch import nn

from hilum.core.errors import HilumError, RefusedError, UsageError
from hilum.core.overlap import dice
from hilum.core.scan import LEFT, SIDES, LungMask
from hilum.core.volume import Volume
from hilum.inferers.tri_axis import TriAxisInferer
from hilum.networks.lungs import TriAxisNetwork
from hilum.runtime.compute import Compute
from hilum.runtime.folding import fold_batch_norms
from hilum.runtime.weights import read_card
from hilum.transforms.ct_reader import ReadAlready, in_monai_order, refuse_other_readers
from hilum.transforms.lungs import (
    SOURCE_VOXELS,
    CheckHounsfieldd,
    LabelLungsd,
    ShrinkToBodyd,
    tensor_to_volume,
    volume_to_tensor,
)
from hilum.workflows.console import describe_error, wants_tracebacks

Data = dict[str, Any]
Step = Callable[[Any], Any]
LEAST_DICE_WITH_TRAINED_STEPS = 0.97


class LungSegmenter:
    """Segments the lungs as MONAI's other hosts would, but takes and returns volumes instead of files.

    A `TriAxisNetwork` fails quietly on input unlike its training data. So where the steps up to `LabelLungsd` are not
    those that it was trained with, those run as well, and a scan on which the two disagree is refused.

    Args:
        network: With its weights, on the device.
        preprocessing: Dictionary transforms on `image`. `LoadImaged` gets the scan from `CtReader`.
        inferer: From a batch of one image and the network to the probability of lung.
        postprocessing: Dictionary transforms on `pred`, with `LabelLungsd` among them.
        weights: The network's file, which tells the spacing that it learnt.
    """

    def __init__(
        self,
        network: nn.Module,
        preprocessing: Step,
        inferer: Callable[..., Any],
        postprocessing: Step,
        compute: Compute,
        weights: str | Path | None = None,
    ) -> None:
        self.network, self.inferer, self.compute = network, inferer, compute
        self.preprocessing, self.postprocessing = _steps(preprocessing), _steps(postprocessing)
        types = [type(step) for step in self.postprocessing]
        if LabelLungsd not in types:
            raise UsageError("postprocessing must hold LabelLungsd")
        self._labelling = types.index(LabelLungsd) + 1
        learnt_mm = (read_card(weights).settings if weights else {}).get("spacing_mm", 2.0)
        self._trained_steps: list[Any] = [CheckHounsfieldd("image"), ShrinkToBodyd("image", learnt_mm)]
        before = self.preprocessing + self.postprocessing[: self._labelling - 1]
        changes = [step for step in before if not isinstance(step, LoadImaged | SaveImaged)]
        self._is_as_trained = (
            [type(step) for step in changes] == [CheckHounsfieldd, ShrinkToBodyd]
            and changes[1].spacing_mm == learnt_mm
            and type(inferer) is TriAxisInferer
        )
        steps = [step for step in self.preprocessing + self.postprocessing if not isinstance(step, LoadImaged)]
        self._has_own_steps = not self._is_as_trained or len(steps) > len(changes) + 1
        self.take_new_weights()

    def take_new_weights(self) -> None:
        """Renews the faster copy of `network` that does the work."""
        is_ours = isinstance(self.network, TriAxisNetwork)
        self._folded = fold_batch_norms(self.network, self.compute) if is_ours else self.network

    def __call__(self, ct: Volume) -> LungMask:
        """Segment Hounsfield units in any orientation.

        Raises:
            RefusedError: The values are not Hounsfield units, the scan shows no lungs, its anatomy contradicts its
                header, or the config's steps do not suit the network.
        """
        saving: list[tuple[Step, Data]] = []
        # Turning the axes into MONAI's order takes time, and only the user's own steps can tell.
        image = volume_to_tensor(in_monai_order(ct) if self._has_own_steps else ct)

        def apply(steps: list[Any], data: Data) -> Data:
            for step in steps:
                if isinstance(step, SaveImaged):
                    saving.append((step, dict(data)))
                elif isinstance(step, LoadImaged):
                    data = step(data | {"image": "scan"}, ReadAlready(tensor_to_volume(image)))
                else:
                    data = _call(step, data)
            return data

        data = self._infer(apply(self.preprocessing, {"image": image}), self.inferer)
        data["image"].meta.setdefault(SOURCE_VOXELS, image.as_tensor())
        data = apply(self.postprocessing[: self._labelling], data)
        if not self._is_as_trained and isinstance(self.network, TriAxisNetwork):
            self._refuse_unless_as_trained(ct, _mask(data["pred"], ct))
        data = apply(self.postprocessing[self._labelling :], data)
        return _mask(data["pred"], ct, save=partial(_save, saving))

    def _infer(self, data: Data, inferer: Callable[..., Any]) -> Data:
        image = data["image"]
        batch = MetaTensor(self.compute.move(image.as_tensor())[None], affine=image.affine)
        with self.compute.inference():
            batch = inferer(batch, self._folded)
        meta = getattr(batch, "meta", {}) | image.meta
        pred = MetaTensor(batch[0].float().cpu().clone(), meta=meta, applied_operations=image.applied_operations)
        return data | {"pred": pred}

    def _refuse_unless_as_trained(self, ct: Volume, mask: LungMask) -> None:
        data: Any = {"image": volume_to_tensor(ct)}
        for step in self._trained_steps:
            data = step(data)
        label = LabelLungsd("pred", reversal=self.postprocessing[self._labelling - 1].reversal)
        data = self._infer(data, TriAxisInferer())
        trained = _mask(label(data)["pred"], ct)
        least = min(dice(mask.labels.array == side, trained.labels.array == side) for side in SIDES.values())
        if least < LEAST_DICE_WITH_TRAINED_STEPS or mask.coverage != trained.coverage:
            difference = f"Dice {least:.2f}" + ("" if mask.coverage == trained.coverage else ", and other coverage")
            raise RefusedError(
                f"the config's steps give other lungs than those that the network was trained with ({difference}):"
                f" it needs the whole scan, in Hounsfield units, {self._trained_steps[1].spacing_mm:g} mm apart,"
                " through TriAxisInferer"
            )


def _steps(transform: Step) -> list[Any]:
    """Called one by one, since Compose would wrap a refusal in its own error."""
    steps = list(transform.flatten().transforms) if isinstance(transform, Compose) else [transform]
    for step in steps:
        if isinstance(step, LoadImaged):
            refuse_other_readers(step)
        if isinstance(step, SaveImaged) and getattr(step.saver.folder_layout, "data_root_dir", False):
            raise UsageError("SaveImaged cannot take data_root_dir: the input's folders may be named after patients")
    return steps


def _call(step: Step, data: Data) -> Data:
    try:
        return dict(step(data))
    except (RuntimeError, ValueError, LookupError, TypeError) as error:
        if wants_tracebacks():
            raise
        raise HilumError(f"{type(step).__name__} failed: {describe_error(error)}") from error


def _mask(pred: MetaTensor, ct: Volume, **more: Any) -> LungMask:
    labels, meta = tensor_to_volume(pred).oriented_like(ct.geometry), pred.meta
    if "coverage" not in meta or not labels.geometry.matches(ct.geometry):
        raise UsageError("postprocessing must leave the labels of LabelLungsd in pred, on the source grid")
    array = labels.array.astype("uint8", copy=False)
    if array.max() > LEFT or (array is not labels.array and (array != labels.array).any()):
        raise UsageError("postprocessing must leave 0, 1 (right lung) and 2 (left lung) in pred")
    return LungMask(
        ct.with_array(array), meta["agreement"], meta["coverage"], meta["notes"], meta.get("reversed"), **more
    )


def _save(saving: list[tuple[Step, Data]], case: str) -> None:
    for step, data in saving:
        for value in data.values():
            if isinstance(value, MetaTensor):
                value.meta["filename_or_obj"] = f"{case}.nii"  # The input's own name may be a patient's.
        _call(step, data)
