"""The engine that scores a network on held-out batches."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol

from monai.engines import SupervisedEvaluator
from monai.inferers import Inferer
from torch import nn

from hilum.runtime.compute import Compute

Batch = dict[str, Any]


class Scorer(Protocol):
    """Gathers scores over batches."""

    def reset(self) -> None: ...

    def update(self, prediction: Any, batch: Batch) -> None: ...

    def compute(self) -> dict[str, float]:
        """Scores by name. The first decides which weights are best, and higher is better."""
        ...


class Validator(SupervisedEvaluator):
    """Runs a network over batches, which are dicts, and feeds a scorer.

    Args:
        predict: From the network and a batch to what the scorer takes; by default `inferer` on `batch["image"]`.
    """

    def __init__(
        self,
        network: nn.Module,
        data_loader: Iterable[Batch],
        scorer: Scorer,
        compute: Compute,
        inferer: Inferer | None = None,
        predict: Callable[[nn.Module, Batch], Any] | None = None,
    ) -> None:
        super().__init__(compute.device, data_loader, network, inferer=inferer, decollate=False)
        self.logger.disabled = True
        self.scorer = scorer
        self.compute = compute
        self.predict = predict or (lambda network, batch: self.inferer(batch["image"], network))

    def _iteration(self, engine: Any, batchdata: Batch) -> dict[str, Any]:
        batch = self.compute.move(batchdata)
        with self.mode(self.network):
            with self.compute.autocast():
                prediction = self.predict(self.network, batch)
            self.scorer.update(prediction, batch)
        return {}

    def score(self, network: nn.Module | None = None) -> dict[str, float]:
        """Scores `network`, or else the one given at the start."""
        if network is not None:
            self.network = network
        self.scorer.reset()
        self.run()
        self.state.metrics = {name: float(value) for name, value in self.scorer.compute().items()}
        return dict(self.state.metrics)
