"""The one training loop."""

import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from ignite.engine import Events
from monai.engines import SupervisedTrainer
from monai.inferers import Inferer, SimpleInferer
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.swa_utils import get_ema_multi_avg_fn

from hilum.core.errors import RefusedError, UsageError
from hilum.evaluators.validator import Batch, Validator
from hilum.networks.layers import parameter_groups
from hilum.runtime.compute import Compute
from hilum.runtime.fine_tuning import load_for_fine_tuning, load_pretrained_encoders
from hilum.runtime.weights import Card, read_card, save_weights
from hilum.workflows.bundle.recipe import Recipe, seed_everything
from hilum.workflows.console import progress_bar, say
from hilum.workflows.training.record import (
    TrainingRecord,
    resume_from_checkpoint,
    save_checkpoint,
    write_curves_page,
)

Objective = Callable[[nn.Module, Batch], torch.Tensor | dict[str, torch.Tensor]]
"""From the network and a batch to the loss, or to named parts that are summed."""

_WARM_UP_SHARE = 0.04
_FINAL_RATE_SHARE = 0.01
_CHECKPOINT_SECONDS = 20
_LONGEST_SILENCE_SECONDS = 60


class SupervisedObjective:
    """`loss(inferer(batch["image"], network), batch["label"])`."""

    def __init__(self, loss: Callable[[Any, Any], torch.Tensor], inferer: Inferer | None = None) -> None:
        self.loss = loss
        self.inferer = inferer or SimpleInferer()

    def __call__(self, network: nn.Module, batch: Batch) -> torch.Tensor:
        return self.loss(self.inferer(batch["image"], network).float(), batch["label"])


class _LossOfNetwork(nn.Module):
    """Makes the objective one forward call, which is what DistributedDataParallel watches."""

    def __init__(self, network: nn.Module, objective: Objective) -> None:
        super().__init__()
        self.network = network
        self.objective = objective

    def forward(self, batch: Batch) -> dict[str, torch.Tensor]:
        loss = self.objective(self.network, batch)
        if isinstance(loss, torch.Tensor):
            return {"loss": loss}
        if len(loss) == 1:
            return {"loss": next(iter(loss.values()))}
        return {"loss": torch.stack([part.float() for part in loss.values()]).sum()} | {
            f"loss_{name.removeprefix('loss_')}": part.detach() for name, part in loss.items()
        }


class Trainer(SupervisedTrainer):
    """Trains with AdamW, a warm-up and a cosine decay, and writes the averaged weights to `output_dir`/model.pt.

    With a validator, model.pt holds the best weights; without one, the last. Started again on the same folder, the
    run resumes. Objectives and handlers can read `progress`, which goes from 0 to 1.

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
        optimizer: Replaces AdamW with `learning_rate` and `weight_decay`.
        average_decay: Of the moving average of the weights, for each step; 0 keeps the plain weights.
        distributed: Shares each epoch's steps among the processes that torchrun started.
    """

    recipe: Recipe | None = None
    loss_function: nn.Module

    def __init__(
        self,
        network: nn.Module,
        data_loader: Iterable[Batch],
        objective: Objective,
        compute: Compute,
        output_dir: str | Path,
        max_epochs: int,
        settings: dict[str, Any],
        terms: str,
        *,
        augment: Callable[[Batch], Batch] | None = None,
        validator: Validator | None = None,
        val_interval: int = 1,
        epoch_length: int | None = None,
        minutes: float | None = None,
        patience: int | None = None,
        weights: str | Path | None = None,
        start_from: Mapping[str, str] | None = None,
        pretrained: bool = False,
        encoder_dir: str | Path | None = None,
        optimizer: torch.optim.Optimizer | None = None,
        learning_rate: float = 1e-3,
        weight_decay: float = 0.01,
        average_decay: float = 0.99,
        max_gradient_norm: float = 10.0,
        distributed: bool = False,
        train_handlers: Sequence[Any] | None = None,
    ) -> None:
        if max_epochs < 1 or (minutes is not None and minutes <= 0):
            raise UsageError("epochs and minutes must be above 0")
        self.rank, self.world_size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
        if self.world_size > 1 and not distributed:
            raise UsageError("started by torchrun: add multi_gpu_train.json to the config files")
        self._origins = None
        if weights is not None:
            self._origins = load_for_fine_tuning(network, weights, settings.get("labels", {}), start_from or {})
            settings, terms = _with_ancestry(settings, terms, read_card(weights))
        elif pretrained:
            load_pretrained_encoders(network, encoder_dir)
        compute.prepare(network)
        steps = epoch_length or (len(data_loader) if isinstance(data_loader, Sized) else 0)
        if not steps:
            raise RefusedError("there is nothing to train on")
        super().__init__(
            device=compute.device,
            max_epochs=max_epochs,
            train_data_loader=_endless(data_loader),
            network=network,
            optimizer=optimizer
            or torch.optim.AdamW(
                parameter_groups(network), learning_rate, weight_decay=weight_decay, fused=compute.device.type == "cuda"
            ),
            loss_function=_LossOfNetwork(network, objective),
            epoch_length=math.ceil(steps / self.world_size),
            train_handlers=train_handlers,
            decollate=False,
        )
        self.logger.disabled = True
        self.compute, self.output_dir, self.settings, self.terms = compute, Path(output_dir), settings, terms
        self.augment, self.validator, self.val_interval = augment, validator, val_interval
        self.minutes, self.patience = minutes, patience
        self.average_decay, self.max_gradient_norm = average_decay, max_gradient_norm
        self.average = deepcopy(network).requires_grad_(False).eval()
        self.record = TrainingRecord()
        self.progress = 0.0
        self._peak_rates = [group["lr"] for group in self.optimizer.param_groups]
        self._losses: list[dict[str, torch.Tensor]] = []
        self._started = self._checkpointed = self._spoke = 0.0
        self.add_event_handler(Events.EPOCH_COMPLETED, self._finish_epoch)

    @property
    def _checkpoint_parts(self) -> dict[str, Any]:
        return {"network": self.network, "average": self.average, "optimizer": self.optimizer}

    def run(self) -> TrainingRecord:
        self.record = resume_from_checkpoint(self.output_dir, self.recipe, self.settings, self._checkpoint_parts)
        self.state.iteration = round(self.record.epochs_done * self.state.epoch_length)
        self.state.epoch = self.state.iteration // self.state.epoch_length
        if self.state.iteration or self.rank:
            seed_everything(torch.initial_seed() + self.state.iteration * self.world_size + self.rank)
        if self.world_size > 1:
            dist.init_process_group("nccl" if self.compute.device.type == "cuda" else "gloo")
            self.loss_function = DistributedDataParallel(self.loss_function, find_unused_parameters=True)
        if self._origins is not None and not self.state.iteration and self.rank == 0:
            self._report_start(self._origins)
        self._spoke = time.monotonic()
        self._started = self._spoke - self.record.seconds
        self._pairs = _matching_tensors(self.average, self.network)
        self._update_progress()
        if self._is_finished():
            say("This run had ended already. More epochs, minutes or patience would continue it.")
        else:
            self._train()
        if self.world_size > 1:
            dist.destroy_process_group()
        if self.rank == 0:
            write_curves_page(self.output_dir, self.record)
            if self.record.is_worse_than_start:
                say("The best validation score is below the one before training: train for longer.")
            say(f"done -> {self.output_dir / 'model.pt'} and {self.output_dir / 'curves.html'}")
        return self.record

    def _report_start(self, origins: Mapping[str, str | None]) -> None:
        if changed := {name: origin for name, origin in origins.items() if name != origin}:
            starts = (f"{name} from {origin}" if origin else f"{name} afresh" for name, origin in changed.items())
            say(f"Starting {', '.join(starts)}. `start_from` can pair classes otherwise.")
        if self.validator is not None:
            name, self.record.starting_score = next(iter(self.validator.score(self.average).items()))
            say(f"Before training: val_{name} {self.record.starting_score:.4g}")

    def _train(self) -> None:
        if self.state.iteration:
            say(f"Resuming after step {self.state.iteration}.")
        self.network.train()
        try:
            with progress_bar("Training, %", 100) as self._bar:
                super().run()
        except KeyboardInterrupt:
            if self.rank == 0 and self.record.epochs_done:
                self._save_checkpoint()
                write_curves_page(self.output_dir, self.record)
                say("Saved; the same command resumes the run.")
            raise

    def _iteration(self, engine: Any, batchdata: Batch) -> dict[str, torch.Tensor]:
        for group, peak in zip(self.optimizer.param_groups, self._peak_rates, strict=True):
            group["lr"] = peak * _rate_share(self.progress)
        batch = self.compute.move(batchdata)
        if self.augment is not None:
            with torch.no_grad():
                batch = self.augment(batch)
        with self.compute.autocast():
            losses = self.loss_function(batch)
        self.optimizer.zero_grad(set_to_none=True)
        losses["loss"].backward()
        nn.utils.clip_grad_norm_(self.network.parameters(), self.max_gradient_norm)
        self.optimizer.step()
        self._update_average()
        self._losses.append({name: value.detach() for name, value in losses.items()})
        self.record.epochs_done = self.state.iteration / self.state.epoch_length
        self._update_progress()
        self._bar.update(completed=int(100 * self.progress))
        if self.state.iteration % self.state.epoch_length:
            if self.progress >= 1:
                self._finish_epoch()
            elif self.rank == 0 and time.monotonic() - self._spoke > _LONGEST_SILENCE_SECONDS:
                self._report({"loss": float(losses["loss"].detach())})
                self._save_checkpoint()
        return self._losses[-1] if self._losses else {}

    @torch.no_grad()
    def _update_average(self) -> None:
        # Early on, the average must not be weighed down by the starting weights.
        decay = min(self.average_decay, (self.state.iteration - 1) / (self.state.iteration + 9))
        get_ema_multi_avg_fn(decay)(*self._pairs, self.state.iteration)

    def _update_progress(self) -> None:
        by_steps = self.state.iteration / (self.state.max_epochs * self.state.epoch_length)
        by_time = (time.monotonic() - self._started) / (60 * self.minutes) if self.minutes else 0.0
        self.progress = self._agreed(min(1.0, max(by_steps, by_time)))

    def _agreed(self, value: float) -> float:
        """The first process's value, so that all of them stop at the same step."""
        if self.world_size == 1:
            return value
        shared = torch.tensor(value, dtype=torch.float64, device=self.compute.device)
        dist.broadcast(shared, src=0)
        return float(shared)

    def _is_finished(self) -> bool:
        is_stale = self.patience is not None and self.record.stale_validations >= self.patience
        return bool(self._agreed(self.progress >= 1 or is_stale))

    def _finish_epoch(self) -> None:
        if not self._losses:
            return
        names = dict.fromkeys(name for losses in self._losses for name in losses)
        row = {name: float(torch.stack([s[name] for s in self._losses if name in s]).float().mean()) for name in names}
        self._losses.clear()
        if not math.isfinite(row["loss"]):
            raise RefusedError(f"the loss stopped being finite in epoch {self.state.epoch}; lower the learning rate")
        self.record.epoch = self.state.epoch
        if self.rank == 0:
            self._validate_and_save(row)
        if self._is_finished():
            self.terminate()

    def _validate_and_save(self, row: dict[str, float]) -> None:
        is_last = self.progress >= 1
        is_due = is_last or self.state.epoch % self.val_interval == 0
        keep = is_due
        if is_due and self.validator is not None:
            scores = self.validator.score(self.average)
            keep = self.record.note_score(next(iter(scores.values())))
            row |= {f"val_{name}": score for name, score in scores.items()}
        self.record.rows.append({"epoch": self.state.epoch, "steps": self.state.iteration, **row})
        if is_due:
            self._report(row)
        # The checkpoint comes first: a model.pt without one is taken for another run's.
        is_stale = self.record.stale_validations == self.patience
        if is_last or is_stale or not self._checkpointed or time.monotonic() - self._checkpointed > _CHECKPOINT_SECONDS:
            self._save_checkpoint()
        if keep:
            save_weights(self.average, self.output_dir / "model.pt", self.settings, self.terms)

    def _save_checkpoint(self) -> None:
        self._checkpointed = time.monotonic()
        self.record.seconds = self._checkpointed - self._started
        save_checkpoint(self.output_dir, self.record, self._checkpoint_parts)

    def _report(self, row: dict[str, float]) -> None:
        self._spoke = time.monotonic()
        figures = ", ".join(f"{name} {value:.4g}" for name, value in row.items())
        say(f"Epoch {self.state.epoch}, step {self.state.iteration}, {self._spoke - self._started:.0f} s: {figures}")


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
        yield from data_loader


def _rate_share(progress: float) -> float:
    warm_up = min(1.0, 0.1 + progress / _WARM_UP_SHARE)
    return warm_up * (_FINAL_RATE_SHARE + (1 - _FINAL_RATE_SHARE) * (1 + math.cos(math.pi * progress)) / 2)


def _matching_tensors(*networks: nn.Module) -> list[list[torch.Tensor]]:
    return [[tensor for tensor in network.state_dict().values() if tensor.is_floating_point()] for network in networks]
