"""Pretrained weights for timm encoders. Networks are built without them; only training fetches any."""

from pathlib import Path

from torch import nn

from hilum.core.errors import InputError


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
