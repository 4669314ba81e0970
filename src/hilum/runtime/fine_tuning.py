"""Starting a network from a pretrained encoder, or from weights that learnt other classes."""

from collections.abc import Mapping
from pathlib import Path

from torch import Tensor, nn

from hilum.core.errors import InputError, UsageError
from hilum.core.text import match_key
from hilum.guidance.catheter.pose import CATHETER_NAMES, TOOL_NAMES
from hilum.runtime.weights import read_card, read_tensors, unfit_names


def load_pretrained_encoders(network: nn.Module, folder: str | Path | None = None) -> None:
    """Gives every timm model inside `network` its published weights.

    Args:
        network: Holds timm models, whole, cut short or built with `features_only`.
        folder: Holds `<timm name>.safetensors` files, for machines that cannot reach huggingface.co.
    """
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    for module in network.modules():
        source = getattr(module, "pretrained_cfg", None)
        if not source:
            continue
        name = f"{source['architecture']}.{source['tag']}"
        try:
            if folder:
                state = load_file(Path(folder) / f"{name}.safetensors")
            else:
                state = load_file(hf_hub_download(source["hf_hub_id"], "model.safetensors"))
        except OSError as error:
            raise InputError(
                folder or "huggingface.co",
                f"cannot get the encoder {name}; put {name}.safetensors in a folder and set encoder_dir to it",
            ) from error
        # `features_only` models flatten their outer layers, which turns some dots into underscores.
        published = {key.replace(".", "_"): tensor for key, tensor in state.items()}
        wanted = {key: key.replace(".", "_") for key in module.state_dict() if "num_batches_tracked" not in key}
        if missing := [key for key, flat in wanted.items() if flat not in published]:
            raise InputError(name, f"the published weights lack {missing[0]}")
        module.load_state_dict({key: published[flat] for key, flat in wanted.items()}, strict=False)


_LEAST_SHARE_THAT_FITS = 0.5


def load_for_fine_tuning(
    network: nn.Module, path: str | Path, labels: Mapping[str, int], start_from: Mapping[str, str]
) -> dict[str, str | None]:
    """Fills the tensors that fit, and returns the class of the weights from which each of `labels` starts, if any.

    A network names the tensors that hold a part for each class in `class_axes`, with the axis of those parts; if its
    `first_class` is 1, they hold none for the background. Without that, a head is kept wherever its shape fits.
    """
    state, own = read_tensors(path), network.state_dict()
    unfit = unfit_names(network, state)
    fitting = {name: state[name] for name in own if name not in unfit}
    if len(fitting) < _LEAST_SHARE_THAT_FITS * len(own):
        raise InputError(path, f"does not fit this network: only {len(fitting)} of its tensors match")
    old, axes = read_card(path).settings.get("labels", {}), getattr(network, "class_axes", {})
    origins = match_classes(labels, old, start_from) if old and axes else {}
    if origins:
        first = getattr(network, "first_class", 0)
        pairs = [(labels[name] - first, old[origin] - first) for name, origin in origins.items() if origin]
        for name in axes.keys() & state.keys() & own.keys():
            new_parts = _by_class(own[name], axes[name], len(labels) - first)
            old_parts = _by_class(state[name], axes[name], len(old) - first)
            fitting.pop(name, None)
            for new, origin in pairs:
                if new >= 0 and new_parts.shape[1:] == old_parts.shape[1:]:
                    new_parts[new] = old_parts[origin]
    network.load_state_dict(fitting, strict=False)
    return origins


def match_classes(
    new: Mapping[str, int], old: Mapping[str, int], start_from: Mapping[str, str]
) -> dict[str, str | None]:
    """By `start_from`, else by the old name within the new one, else by being the one class left on each side."""
    chosen = {_known(name, new): _known(origin, old) for name, origin in start_from.items()}
    origins = {name: chosen.get(name) or _named_in(name, old) for name in new}
    unmatched = [name for name, origin in origins.items() if origin is None]
    unused = [name for name in old if name not in origins.values()]
    if len(unmatched) == len(unused) == 1:
        origins[unmatched[0]] = unused[0]
    return origins


def _by_class(tensor: Tensor, axis: int, count: int) -> Tensor:
    """A view whose first axis runs over the classes."""
    return tensor.movedim(axis, 0).unflatten(0, (count, -1))


def _known(name: str, labels: Mapping[str, int]) -> str:
    spellings = {match_key(label): label for label in labels}
    if match_key(name) not in spellings:
        raise UsageError(f"start_from names {name!r}, which is not one of {', '.join(labels)}")
    return spellings[match_key(name)]


def _named_in(name: str, old: Mapping[str, int]) -> str | None:
    """The longest old name that `name` holds: `Foley catheter` holds `tube`, by another word."""

    def words_for(label: str) -> tuple[str, ...]:
        return next((words for words in (CATHETER_NAMES, TOOL_NAMES) if match_key(label) in words), (match_key(label),))

    held = [label for label in old if any(f" {word} " in f" {match_key(name)} " for word in words_for(label))]
    return max(held, key=lambda label: (match_key(label) == match_key(name), len(label)), default=None)
