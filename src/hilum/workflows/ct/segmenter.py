"""A CT volume in, its lungs out, through the pieces that the bundle's config names."""

from collections.abc import Callable
from typing import Any

from monai.data import MetaTensor
from monai.transforms import Compose, LoadImaged, SaveImaged
from torch import nn

from hilum.core.errors import UsageError
from hilum.core.scan import LungMask
from hilum.core.volume import Volume
from hilum.networks.lungs import TriAxisNetwork
from hilum.runtime.compute import Compute
from hilum.runtime.folding import fold_batch_norms
from hilum.transforms.lungs import tensor_to_volume, volume_to_tensor

Step = Callable[[dict[str, Any]], dict[str, Any]]


class LungSegmenter:
    """Segments the lungs as MONAI's other hosts would, but takes and returns volumes instead of files.

    Args:
        network: With its weights, on the device.
        preprocessing: Dictionary transforms on `image`. Any `LoadImaged` is skipped.
        inferer: From a batch of one image and the network to the probability of lung.
        postprocessing: Dictionary transforms that turn `pred` into labels on the source grid, as `LabelLungsd` does.
    """

    def __init__(
        self,
        network: nn.Module,
        preprocessing: Step,
        inferer: Callable[..., Any],
        postprocessing: Step,
        compute: Compute,
    ) -> None:
        self.network = fold_batch_norms(network, compute) if isinstance(network, TriAxisNetwork) else network
        self.preprocessing, self.postprocessing = _steps(preprocessing), _steps(postprocessing)
        self.inferer = inferer
        self.compute = compute

    def __call__(self, ct: Volume) -> LungMask:
        """Segment Hounsfield units in any orientation.

        Raises:
            RefusedError: The values are not Hounsfield units, the scan shows no lungs, or its anatomy contradicts
                its header.
        """
        data = {"image": volume_to_tensor(ct)}
        for step in self.preprocessing:
            data = step(data)
        with self.compute.inference():
            batch = self.inferer(self.compute.move(data["image"].as_tensor())[None], self.network)
        data["pred"] = MetaTensor(batch[0].float().cpu(), meta=getattr(batch, "meta", {}) | data["image"].meta)
        for step in self.postprocessing:
            data = step(data)
        meta = data["pred"].meta
        labels = tensor_to_volume(data["pred"]).oriented_like(ct.geometry)
        if "coverage" not in meta or not labels.geometry.matches(ct.geometry):
            raise UsageError("postprocessing must hold LabelLungsd, and leave its labels on the source grid")
        return LungMask(
            ct.with_array(labels.array), meta["agreement"], meta["coverage"], meta["notes"], meta.get("reversed")
        )


def _steps(transform: Step) -> list[Step]:
    """Called one by one, since Compose would wrap a refusal in its own error."""
    steps = transform.flatten().transforms if isinstance(transform, Compose) else [transform]
    return [step for step in steps if not isinstance(step, LoadImaged | SaveImaged)]
