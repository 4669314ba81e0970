"""Weights files: a plain half-precision state dict that carries a card saying what it learnt."""

import hashlib
import pickle
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import nn

from hilum.core.errors import InputError
from hilum.core.recall import Recall
from hilum.core.specs import refuse_newer
from hilum.formats.atomic import atomic_file
from hilum.runtime.compute import Compute, Network

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Card:
    """What travels with the weights.

    Attributes:
        settings: Config values that the weights were trained with, such as `labels`.
        terms: The terms of use that come from the training data.
        sha256: Of the file.
        scene: The scene check, if there is one: its figures, what it `learnt`, and the `network_terms` without it.
        validation: What was measured on validation frames: each class's `recall`, the fingerprints of the frames
            that were `held_out` from training, and a bundle's own figures. Empty if nothing was.
    """

    settings: dict[str, Any]
    terms: str
    sha256: str
    scene: dict[str, Any] | None = field(default=None, compare=False, repr=False)
    validation: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)

    @property
    def learnt(self) -> set[str]:
        """The fingerprints of the frames that the weights may have been trained on."""
        return set(self.settings.get("seen", ())) - set(self.validation.get("held_out", ()))

    @property
    def network_terms(self) -> str:
        """The terms of the network alone, which pass to weights that are fine-tuned from it."""
        return self.terms if self.scene is None else str(self.scene["network_terms"])


def read_tensors(path: str | Path) -> dict[str, Any]:
    """Reads a torch file that holds only tensors and plain values."""
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise InputError(path, error.strerror or "not a weights file") from error
    except (RuntimeError, EOFError, LookupError, ValueError, pickle.UnpicklingError) as error:
        raise InputError(path, "not a weights file, or damaged") from error
    if not isinstance(content, dict):
        raise InputError(path, "not a weights file")
    return content


def read_card(path: str | Path) -> Card:
    """The card of a weights file. A state dict saved by another tool has no settings."""
    try:
        sha256 = hashlib.sha256(Path(path).read_bytes()).hexdigest()
    except OSError as error:
        raise InputError(path, error.strerror or "cannot be read") from error
    return _card_of(str(path), sha256)


@lru_cache(maxsize=8)  # Unpickling is slow, and several parts of a job ask.
def _card_of(path: str, sha256: str) -> Card:
    attributes = getattr(read_tensors(path), "__dict__", {})
    # The second is where files of format 1 have it.
    stored = attributes.get("hilum_card") or attributes.get("_metadata", {}).get("hilum", {})
    refuse_newer(path, stored.get("format_version", FORMAT_VERSION), FORMAT_VERSION)
    settings, terms = stored.get("settings", {}), stored.get("terms", "Not stated.")
    return Card(settings, terms, sha256, stored.get("scene"), stored.get("validation", {}))


def read_recall(path: str | Path, size: Sequence[int], least_score: float = 0.0) -> dict[str, Recall]:
    """Each class's recall. It holds only at the `size` that it was measured at, and no higher `least_score`."""
    measured = read_card(path).validation
    if measured.get("size") != list(size) or least_score > measured.get("least_score", 1):
        return {}
    held_out = bool(measured["held_out"])
    return {name: Recall(found, labelled, held_out) for name, (found, labelled) in measured["recall"].items()}


def read_wariness(path: str | Path) -> int | None:
    """How wary a cutting curve must be of protected tissue. Validation can only raise it."""
    return read_card(path).validation.get("wariness", 0)


def save_weights(network: nn.Module, path: str | Path, settings: dict[str, Any], terms: str) -> None:
    """Stores a network in half precision, with its card. `settings` holds plain values only."""
    _write(network.state_dict(), path, settings=settings, terms=terms)


def add_scene_check(source: str | Path, target: str | Path, check: dict[str, Any], terms: str) -> None:
    """Copies a weights file with `check` in its card, in place of any earlier one. `terms` are of its further data."""
    card = read_card(source)
    scene = check | {"network_terms": card.network_terms}
    all_terms = f"{card.network_terms} Scene check: {terms}".strip() if terms else card.network_terms
    _write(
        read_tensors(source), target, settings=card.settings, terms=all_terms, scene=scene, validation=card.validation
    )


def add_validation(source: str | Path, target: str | Path, validation: dict[str, Any]) -> None:
    """Copies a weights file with `validation` in its card. The frames that it used count as seen from then on."""
    card = read_card(source)
    settings = card.settings | {"seen": sorted({*card.settings.get("seen", ()), *validation["held_out"]})}
    _write(read_tensors(source), target, settings=settings, terms=card.terms, scene=card.scene, validation=validation)


def _write(original: dict[str, Any], path: str | Path, **card: Any) -> None:
    state: Any = OrderedDict(_in_half_precision(original))
    # As an attribute it is pickled with the tensors, and hosts that load strictly see no extra key.
    state.hilum_card = {"format_version": FORMAT_VERSION, **card}
    # Through a handle, or torch would store the draft's random name and equal weights would hash differently.
    with atomic_file(Path(path)) as draft, draft.open("wb") as file:
        torch.save(state, file)


def _in_half_precision(state: dict[str, Any]) -> dict[str, torch.Tensor]:
    return {name: _halved(tensor.detach().cpu()) for name, tensor in state.items()}


def _halved(tensor: torch.Tensor) -> torch.Tensor:
    fits = tensor.is_floating_point() and bool((tensor.abs() <= torch.finfo(torch.half).max).all())
    return (tensor.half() if fits else tensor).contiguous()


def load_weights(network: Network, path: str | Path, compute: Compute) -> Network:
    """Fills `network` from a weights file and readies it for inference."""
    state = read_tensors(path)
    if unfit := sorted(unfit_names(network, state) | (state.keys() - network.state_dict().keys())):
        raise InputError(path, f"does not fit this network: {len(unfit)} tensors differ, first {unfit[0]}")
    network.load_state_dict(state)
    return compute.prepare(network).eval()


def unfit_names(network: nn.Module, state: dict[str, Any]) -> set[str]:
    """The tensors of `network` that `state` lacks, or has in another shape."""
    wanted = network.state_dict()
    return {name for name, tensor in wanted.items() if getattr(state.get(name), "shape", None) != tensor.shape}
