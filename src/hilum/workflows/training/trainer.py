"""The one training loop."""

import gc
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from ignite.engine import Events
from monai.engines import IterationEvents, SupervisedEvaluator, SupervisedTrainer
from monai.handlers import EarlyStopHandler, LrScheduleHandler, ValidationHandler
from monai.inferers import Inferer
from monai.utils import is_scalar
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from hilum.core.errors import RefusedError, UsageError
from hilum.evaluators.validator import ENGINE_LOGGER, Batch, by_sample
from hilum.runtime.compute import Compute
from hilum.runtime.fine_tuning import load_for_fine_tuning, load_pretrained_encoders
from hilum.runtime.weights import Card, read_card, save_weights
from hilum.workflows.bundle.recipe import Recipe, seed_everything
from hilum.workflows.console import progress_bar, say
from hilum.workflows.training.average import MovingAverage
from hilum.workflows.training.objective import LossOfNetwork, Objective
from hilum.workflows.training.optimizers import adamw
from hilum.workflows.training.pace import Pace, rate_share
from hilum.workflows.training.record import (
    TrainingRecord,
    resume_from_checkpoint,
    save_checkpoint,
    write_curves_page,
)
from hilum.workflows.training.reuse import reusing_batches


class Trainer(SupervisedTrainer):
    """Trains with AdamW, a warm-up and a cosine decay, and writes the averaged weights to `output_dir`/model.pt.

    With a validator, model.pt holds the best weights; without one, the last. Started again on the same folder, the
    run resumes. Objectives and handlers can read `progress`, which goes from 0 to 1.

    A handler that sets the learning rate replaces the schedule, and a `ValidationHandler` replaces `val_interval`.
    While the validator runs, `network` holds the averaged weights.

    Args:
        data_loader: Gives batches as dicts, and is gone through again when it ends. It should draw from the global
            random generators, which differ between processes and epochs.
        settings: Plain config values to store with the weights, such as `labels`.
        terms: The terms of use to store with the weights.
        augment: Changes a batch once it is on the device.
        epoch_length: Steps in an epoch; by default the loader's length.
        minutes: Ends the run, and its schedule, after this long if the epochs last longer.
        patience: Stops after this many validations without a better score.
        weights: A file to fine-tune from.
        start_from: For some of the labels, the class of `weights` to start from, where the names do not tell.
        pretrained: Starts timm encoders from their published weights, unless `weights` is given.
        encoder_dir: Holds those published weights, where they cannot be downloaded.
        inferer: For an objective that only calls the network, which it then does by way of this.
        optimizer: By default `adamw`, with `learning_rate` (0.001) and `weight_decay` (0.01).
        average_decay: Of the moving average of the weights, for each step; 0 keeps the plain weights.
        distributed: Shares each epoch's steps among the processes that torchrun started.
    """

    recipe: Recipe | None = None
    spent_elsewhere_s = 0.0
    """Comes off `minutes`, up to half of them."""
    loss_function: nn.Module

    def __init__(
        self,
        network: nn.Module,
        data_loader: Iterable[Batch],
        objective: Objective,
        compute: Compute,
        output_dir: str | Path | None,
        max_epochs: int,
        settings: dict[str, Any],
        terms: str,
        *,
        augment: Callable[[Batch], Batch] | None = None,
        validator: SupervisedEvaluator | None = None,
        val_interval: int = 1,
        epoch_length: int | None = None,
        minutes: float | None = None,
        patience: int | None = None,
        weights: str | Path | None = None,
        start_from: Mapping[str, str] | None = None,
        pretrained: bool = False,
        encoder_dir: str | Path | None = None,
        inferer: Inferer | None = None,
        optimizer: torch.optim.Optimizer | None = None,
        learning_rate: float | None = None,
        weight_decay: float | None = None,
        average_decay: float = 0.99,
        max_gradient_norm: float = 10.0,
        distributed: bool = False,
        train_handlers: Sequence[Any] = (),
    ) -> None:
        if max_epochs < 1 or (minutes is not None and minutes <= 0):
            raise UsageError("epochs and minutes must be above 0")
        self.rank, self.world_size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
        if self.world_size > 1 and not distributed:
            raise UsageError("started by torchrun: add multi_gpu_train.json to the config files")
        length = len(data_loader) if isinstance(data_loader, Sized) else None
        self._origins = None
        if weights is not None:
            self._origins = load_for_fine_tuning(network, weights, settings.get("labels", {}), start_from or {})
            settings, terms = _with_ancestry(settings, terms, read_card(weights))
        elif pretrained and length != 0:
            load_pretrained_encoders(network, encoder_dir)
        compute.prepare(network)
        given = {
            key: one for key, one in {"lr": learning_rate, "weight_decay": weight_decay}.items() if one is not None
        }
        optimizer = optimizer or adamw(network, given.get("lr", 1e-3), given.get("weight_decay", 0.01), compute)
        if any(optimizer.defaults.get(key) != value for key, value in given.items()):
            raise UsageError("the trainer is given an optimizer, so set learning_rate and weight_decay on that")
        super().__init__(
            device=compute.device,
            max_epochs=max_epochs,
            train_data_loader=_endless(data_loader),
            network=network,
            optimizer=optimizer,
            loss_function=LossOfNetwork(network, objective, inferer),
            epoch_length=math.ceil((epoch_length or length or 1) / self.world_size),
            decollate=False,
        )
        self.logger = ENGINE_LOGGER
        self._output_dir, self.compute, self.settings, self.terms = output_dir, compute, settings, terms
        self.augment = reusing_batches(augment, network)
        self.val_interval, self.minutes, self.patience = val_interval, minutes, patience
        self.average, self.max_gradient_norm = MovingAverage(network, average_decay), max_gradient_norm
        self.record = TrainingRecord()
        self.progress = 0.0
        self._peak_rates = self._scheduled_rates = self._rates
        self._losses: list[dict[str, torch.Tensor]] = []
        self._scores: dict[str, float] = {}
        self._pace = Pace()
        self._validated_at = 0
        self._connect(train_handlers, validator)

    def _connect(self, handlers: Sequence[Any], validator: SupervisedEvaluator | None) -> None:
        val_handlers = getattr(validator, "handlers", ())
        self.validator = None if validator is None or validator.state.epoch_length == 0 else validator
        self._schedulers = [
            one.lr_scheduler for one in (*handlers, *val_handlers) if isinstance(one, LrScheduleHandler)
        ]
        self._handler_validates = any(isinstance(h, ValidationHandler) and h.validator is validator for h in handlers)
        self._has_idle_handlers = self.validator is None and bool(val_handlers or self._handler_validates)
        for handler in (*handlers, *val_handlers):
            if isinstance(handler, EarlyStopHandler):
                handler.set_trainer(self)  # In a config, the reference would be circular.
        for handler in handlers:
            handler.attach(self)
        self.add_event_handler(Events.EPOCH_COMPLETED | Events.TERMINATE, self._finish_epoch)
        if self.validator is not None:
            self.validator.add_event_handler(Events.STARTED | Events.COMPLETED, self.average.swap)
            self.validator.add_event_handler(Events.COMPLETED, self._note_validation)

    @property
    def output_dir(self) -> Path:
        if self._output_dir is None:
            raise UsageError("output_dir is required")
        return Path(self._output_dir)

    @property
    def _rates(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    @property
    def _checkpoint_parts(self) -> dict[str, Any]:
        schedulers = {f"scheduler {place}": scheduler for place, scheduler in enumerate(self._schedulers)}
        return {"network": self.network, "average": self.average.network, "optimizer": self.optimizer, **schedulers}

    def run(self) -> TrainingRecord:
        if self._has_idle_handlers:
            raise UsageError("this run holds out no data, so its validation handlers would have no effect")
        handler_sets_rate = bool(self._schedulers) or self._rates != self._scheduled_rates
        self.record = resume_from_checkpoint(self.output_dir, self.recipe, self._checkpoint_parts)
        self.record.handler_sets_rate |= handler_sets_rate
        self._scheduled_rates = self._rates
        self.should_terminate = False
        self.state.iteration = round(self.record.epochs_done * self.state.epoch_length)
        self.state.epoch = self.state.iteration // self.state.epoch_length
        if not self.state.iteration:  # Else a finished run could start again, with a few seconds more.
            self.record.spent_elsewhere_s = self.spent_elsewhere_s
        if self.state.iteration or self.rank:
            seed_everything(torch.initial_seed() + self.state.iteration * self.world_size + self.rank)
        if self.world_size > 1:
            dist.init_process_group("nccl" if self.compute.device.type == "cuda" else "gloo")
            self.loss_function = DistributedDataParallel(self.loss_function, find_unused_parameters=True)
        if self._origins is not None and not self.state.iteration and self.rank == 0:
            self._report_start(self._origins)
        self._pace = Pace(self.minutes, self.record.spent_elsewhere_s, self.record.seconds)
        self._update_progress()
        if self._is_finished():
            say("This run had ended already. More epochs, minutes or patience would continue it.")
        else:
            self._train()
        if self.world_size > 1:
            self._leave_group()
        if self.rank == 0:
            write_curves_page(self.output_dir, self.record)
            if self.record.is_worse_than_start:
                say("The best validation score is below the one before training: train for longer.")
            say(f"done -> {self.output_dir / 'model.pt'} and {self.output_dir / 'curves.html'}")
        return self.record

    def _leave_group(self) -> None:
        """The wrapper keeps the group's threads alive, and one that outlives Python aborts the process."""
        self.loss_function = self.loss_function.get_submodule("module")
        gc.collect()
        dist.barrier()
        dist.destroy_process_group()

    def _report_start(self, origins: Mapping[str, str | None]) -> None:
        if changed := {name: origin for name, origin in origins.items() if name != origin}:
            starts = (f"{name} from {origin}" if origin else f"{name} afresh" for name, origin in changed.items())
            say(f"Starting {', '.join(starts)}. `start_from` can pair classes otherwise.")
        if self.validator is not None:
            self.validator.run(0)

    def _train(self) -> None:
        if self.state.iteration:
            say(f"Resuming after step {self.state.iteration}.")
        self.network.train()
        try:
            with progress_bar("Training, %", 100) as self._bar:
                super().run()
        except KeyboardInterrupt:
            if self.average.is_swapped:
                self.average.swap()
            if self.rank == 0 and self.record.epochs_done:
                self._save_checkpoint()
                write_curves_page(self.output_dir, self.record)
                say("Saved; the same command resumes the run.")
            raise

    def _iteration(self, engine: Any, batchdata: Batch) -> Any:
        batch = self.compute.move(batchdata)
        if self.augment is not None:
            with torch.no_grad():
                batch = self.augment(batch)
        with self.compute.autocast():
            output = self.loss_function(batch)
        self.state.output = batch | output
        self.fire_event(IterationEvents.FORWARD_COMPLETED)
        self.fire_event(IterationEvents.LOSS_COMPLETED)
        self.optimizer.zero_grad(set_to_none=True)
        output["loss"].backward()
        self.fire_event(IterationEvents.BACKWARD_COMPLETED)
        nn.utils.clip_grad_norm_(self.network.parameters(), self.max_gradient_norm)
        self.optimizer.step()
        self.average.update(self.state.iteration)
        losses = {name: value.detach() for name, value in output.items() if name != "pred"}
        self._losses.append(losses)
        self.record.epochs_done = self.state.iteration / self.state.epoch_length
        self._update_progress()
        self._bar.update(completed=int(100 * self.progress))
        if self.state.iteration % self.state.epoch_length:
            if self.progress >= 1:
                self.terminate()
            elif self.rank == 0 and self._pace.ends_silence():
                self._pace.report(self.state.epoch, self.state.iteration, {"loss": float(losses["loss"])})
                if self._pace.is_save_due:
                    self._save_checkpoint()
        self.state.batch, self.state.output = by_sample(batch), by_sample(batch | output | losses)
        self.fire_event(IterationEvents.MODEL_COMPLETED)
        return self.state.output

    def _update_progress(self) -> None:
        steps = self.state.max_epochs * self.state.epoch_length
        self.progress = self._agreed(self._pace.progress(self.state.iteration, steps))
        self.record.handler_sets_rate |= self._rates != self._scheduled_rates
        if not self.record.handler_sets_rate:
            for group, peak in zip(self.optimizer.param_groups, self._peak_rates, strict=True):
                group["lr"] = peak * rate_share(self.progress)
            self._scheduled_rates = self._rates

    def _agreed(self, value: float) -> float:
        """The first process's value, so that all of them stop at the same step."""
        if self.world_size == 1:
            return value
        shared = torch.tensor(value, dtype=torch.float64, device=self.compute.device)
        dist.broadcast(shared, src=0)
        return float(shared)

    def _is_finished(self) -> bool:
        is_stale = self.patience is not None and self.record.stale_validations >= self.patience
        return bool(self._agreed(self.progress >= 1 or is_stale or bool(self.should_terminate)))

    def _mean_losses(self) -> dict[str, float]:
        names = dict.fromkeys(name for losses in self._losses for name in losses)
        row = {name: float(torch.stack([s[name] for s in self._losses if name in s]).float().mean()) for name in names}
        if not math.isfinite(row.get("loss", 0)):
            raise RefusedError(f"the loss stopped being finite in epoch {self.state.epoch}; lower the learning rate")
        return row

    def _finish_epoch(self) -> None:
        if not self._losses:
            return
        row = self._mean_losses()
        self._losses.clear()
        self.record.epoch = self.state.epoch
        if self.rank == 0:
            self._validate_and_save(row)
        if self._is_finished():
            self.terminate()

    def _validate_and_save(self, row: dict[str, float]) -> None:
        is_due = self.progress >= 1 or self.should_terminate
        is_due = is_due or (not self._handler_validates and self.state.epoch % self.val_interval == 0)
        if is_due and self.validator is not None and self._validated_at != self.state.iteration:
            self.validator.run(self.state.epoch)
        self.record.rows.append({"epoch": self.state.epoch, "steps": self.state.iteration, **row, **self._scores})
        if is_due or self._scores:
            self._pace.report(self.state.epoch, self.state.iteration, row | self._scores)
        self._scores = {}
        is_last = self.progress >= 1 or self.should_terminate or self.record.stale_validations == self.patience
        if is_last or len(self.record.rows) == 1 or self._pace.is_save_due:
            self._save_checkpoint()
        if is_due and self.validator is None:
            self._save_weights()

    def _note_validation(self, validator: SupervisedEvaluator) -> None:
        name, metrics = validator.state.key_metric_name, validator.state.metrics
        if not self.state.iteration:
            self.record.starting_score = float(metrics[name])
            say(f"Before training: {name} {metrics[name]:.4g}")
        elif self.rank == 0:
            self._mean_losses()  # Refuses weights that have diverged.
            self._validated_at, self.record.epoch = self.state.iteration, self.state.epoch
            scalars = (key for key in (name, *metrics) if is_scalar(metrics[key]))
            self._scores = {f"val_{key.removeprefix('val_')}": float(metrics[key]) for key in scalars}
            if self.record.note_score(float(metrics[name])):
                self._save_weights()

    def _save_weights(self) -> None:
        if not self._pace.has_saved:  # A model.pt without a checkpoint is taken for another run's.
            self._save_checkpoint()
        save_weights(self.average.network, self.output_dir / "model.pt", self.settings, self.terms)

    def _save_checkpoint(self) -> None:
        self._pace.note_save()
        self.record.seconds = self._pace.seconds
        save_checkpoint(self.output_dir, self.record, self._checkpoint_parts)


def _with_ancestry(settings: dict[str, Any], terms: str, parent: Card) -> tuple[dict[str, Any], str]:
    """Fine-tuned weights stay under their parent's terms, and have `seen` what their parent saw."""
    if "seen" in settings:
        settings = settings | {"seen": sorted({*settings["seen"], *parent.settings.get("seen", ())})}
    inherited = parent.network_terms
    if terms in inherited:
        return settings, inherited
    return settings, terms if inherited in terms else f"{terms} Fine-tuned from weights under: {inherited}"


def _endless(data_loader: Iterable[Batch]) -> Iterator[Batch]:
    while True:
        batch = None
        for batch in data_loader:
            yield batch
        if batch is None:
            raise RefusedError("there is nothing to train on")
