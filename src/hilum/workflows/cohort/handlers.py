"""MONAI's and ignite's handlers around the cases of an inference or evaluation job."""

import hashlib
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn

from hilum.core.errors import HilumError, UsageError
from hilum.runtime.weights import Card, read_card
from hilum.workflows.console import describe_error, wants_tracebacks

Item = TypeVar("Item")
Output = dict[str, Any]


class HandledJob:
    """A job whose cases are the iterations of a MONAI `Evaluator`, to which `val_handlers` attach.

    As after MONAI's decollation, `state.batch` and `state.output` are lists of one dictionary. When the epoch
    completes, `state.metric_details` holds each case's value of every number in the outputs, and `state.metrics`
    their means.

    Attributes:
        network: The config's own, which handlers may load other weights into.
        card: That of the weights in use.
    """

    val_handlers: Sequence[Any] | None = None
    network: nn.Module | None = None
    card = Card({}, "", "")

    def take_new_weights(self) -> None:
        """Called before a case if a handler changed `network`, and so `card`, for the job to renew its copies."""
        raise UsageError("a handler changed the network, which this job cannot follow: set weights instead")

    def for_each(self, items: Sequence[Item], batch: Callable[[Item], Output], work: Callable[[Item], Output]) -> None:
        """Calls `work` on each item. Handlers get what `batch` and `work` return."""
        if self.val_handlers:
            self._run_engine(items, batch, work)
        else:
            for item in items:
                work(item)

    def _run_engine(
        self, items: Sequence[Item], batch: Callable[[Item], Output], work: Callable[[Item], Output]
    ) -> None:
        from ignite.engine import Events  # Slow to import.
        from monai.engines import Evaluator, IterationEvents
        from monai.handlers import CheckpointLoader, PostProcessing
        from monai.utils import ensure_tuple

        handlers, weights, in_handler = ensure_tuple(self.val_handlers), _digest(self.network), True
        if any(isinstance(handler, PostProcessing) for handler in handlers):
            raise UsageError("a PostProcessing handler would come too late: add its transforms to postprocessing")
        files = [handler.load_path for handler in handlers if isinstance(handler, CheckpointLoader)]
        figures: list[dict[str, float]] = []

        def iteration(engine: Evaluator, _: Any) -> Any:
            nonlocal weights, in_handler
            in_handler = False
            if weights != (weights := _digest(self.network)):
                is_from_file = len(files) == 1 and not figures
                self._take(read_card(files[0]) if is_from_file else Card({}, "Not stated.", weights))
            output = work(items[len(figures)])
            figures.append({name: float(value) for name, value in output.items() if isinstance(value, Real)})
            engine.state.output, in_handler = [output], True
            engine.fire_event(IterationEvents.FORWARD_COMPLETED)
            engine.fire_event(IterationEvents.MODEL_COMPLETED)
            return engine.state.output

        def summarise(engine: Evaluator) -> None:
            for name in dict.fromkeys(name for case in figures for name in case):
                values = np.array([[case.get(name, np.nan)] for case in figures])
                engine.state.metric_details[name] = values
                engine.state.metrics[name] = float(np.ma.masked_invalid(values).mean(axis=0).filled(np.nan)[0])

        device = next(self.network.parameters(), torch.empty(0)).device if self.network else "cpu"
        batches = ([batch(item)] for item in items)
        engine = Evaluator(device, batches, len(items), iteration_update=iteration, decollate=False)
        engine.network = self.network
        engine.add_event_handler(Events.EPOCH_COMPLETED, summarise)
        try:
            for handler in handlers:
                handler.attach(engine)
            engine.run()
        except Exception as error:
            if not in_handler or isinstance(error, HilumError | OSError) or wants_tracebacks():
                raise
            raise UsageError(f"a handler failed: {describe_error(error)}") from error

    def _take(self, card: Card) -> None:
        for key, value in self.card.settings.items():
            if key != "seen" and card.settings.get(key, value) != value:
                raise UsageError(f"a handler loads weights with another {key}: set weights instead")
        self.card = card
        self.take_new_weights()


def _digest(network: nn.Module | None) -> str:
    digest = hashlib.sha256()
    for tensor in network.state_dict().values() if network else ():
        digest.update(tensor.cpu().float().numpy().tobytes())
    return digest.hexdigest()
