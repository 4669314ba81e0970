"""The engine that scores a network on held-out batches, and what it shares with the trainer."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

import torch
from ignite.engine import Events
from monai.apps.utils import get_logger
from monai.engines import IterationEvents, SupervisedEvaluator
from monai.inferers import Inferer
from torch import nn

from hilum.runtime.compute import Compute

Batch = dict[str, Any]

ENGINE_LOGGER = get_logger("hilum.engine")
"""Prints what handlers log. The engines' own lines would repeat the run's progress and errors."""
ENGINE_LOGGER.addFilter(lambda record: record.module not in ("engine", "workflow"))


class Scorer(Protocol):
    """Gathers scores over batches."""

    def reset(self) -> None: ...

    def update(self, prediction: Any, batch: Batch) -> None: ...

    def compute(self) -> dict[str, float]:
        """Scores by name. The first decides which weights are best, and higher is better."""
        ...


class Validator(SupervisedEvaluator):
    """Runs a network over batches, which are dicts, and puts a scorer's scores in `state.metrics` as `val_<name>`.

    Args:
        data_loader: If it is None or empty, a trainer does not validate.
        predict: From the network, called through `inferer`, and a batch to what the scorer takes.
        key_val_metric: Picks the best weights, in place of the scorer's first score.
    """

    def __init__(
        self,
        network: nn.Module,
        data_loader: Iterable[Batch] | None,
        scorer: Scorer,
        compute: Compute,
        inferer: Inferer | None = None,
        predict: Callable[[Any, Batch], Any] | None = None,
        val_handlers: Sequence[Any] = (),
        key_val_metric: dict[str, Any] | None = None,
        additional_metrics: dict[str, Any] | None = None,
        postprocessing: Any = None,
    ) -> None:
        super().__init__(
            compute.device,
            [] if data_loader is None else data_loader,
            network,
            inferer=inferer,
            postprocessing=postprocessing,
            key_val_metric=(key_val_metric or {}) | {"": _ScorerMetric(scorer)},
            additional_metrics=additional_metrics,
            decollate=False,
        )
        self.scorer, self.compute, self.predict = scorer, compute, predict
        self.logger, self.handlers = ENGINE_LOGGER, val_handlers
        for handler in val_handlers:
            handler.attach(self)

    def _iteration(self, engine: Any, batchdata: Batch) -> Any:
        batch = self.compute.move(batchdata)
        with self.mode(self.network):
            with self.compute.autocast():
                if self.predict is None:
                    prediction = self.inferer(batch["image"], self.network)
                else:
                    prediction = self.predict(through(self.inferer, self.network), batch)
            self.scorer.update(prediction, batch)
        self.state.batch, self.state.output = by_sample(batch), by_sample(batch | {"pred": prediction})
        self.fire_event(IterationEvents.FORWARD_COMPLETED)
        self.fire_event(IterationEvents.MODEL_COMPLETED)
        return self.state.output


class _ScorerMetric:
    def __init__(self, scorer: Scorer) -> None:
        self.scorer = scorer

    def attach(self, engine: Validator, name: str) -> None:
        engine.add_event_handler(Events.EPOCH_STARTED, self.scorer.reset)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._publish)

    def _publish(self, engine: Validator) -> None:
        scores = {f"val_{name}": float(score) for name, score in self.scorer.compute().items()}
        engine.state.metrics.update(scores)
        engine.state.key_metric_name = engine.state.key_metric_name or next(iter(scores))


def through(inferer: Inferer, network: nn.Module) -> Callable[..., Any]:
    """`network`, called by way of `inferer`."""
    return lambda inputs, *others: inferer(inputs, network, *others)


def by_sample(batch: Batch) -> list[Batch]:
    """A dict for each sample, as MONAI's handlers expect. Unlike `decollate_batch`, it does not wait for the device."""
    count = len(batch["image"]) if isinstance(batch["image"], torch.Tensor) else 1
    parts = {
        key: value.detach().unbind() if torch.is_tensor(value) and value.shape[:1] == (count,) else [value] * count
        for key, value in batch.items()
    }
    return [dict(zip(parts, sample, strict=True)) for sample in zip(*parts.values(), strict=True)]
