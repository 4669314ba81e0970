"""The one copy of DINOv2-small that ships, in 8 bits. `python -m hilum.runtime.shared_encoder` writes it afresh."""

from functools import cache

import torch

from hilum.formats.atomic import atomic_file
from hilum.networks.dinov2 import PUBLISHED, SHARED_FILE, DinoV2, from_published
from hilum.runtime.compute import Compute

_TERMS = f"DINOv2-small (Oquab et al. 2023; Meta), published by timm as {PUBLISHED}: Apache-2.0. Rounded to 8 bits."
_GROUP = 64
"""So many neighbouring values of a kernel share one step."""


def shared_encoder(compute: Compute) -> DinoV2:
    """Frozen, on the device and in its precision, so that it needs no autocast."""
    return _load(compute.device, compute.dtype)


@cache
def _load(device: torch.device, dtype: torch.dtype) -> DinoV2:
    return DinoV2().to(device, dtype).eval()


def _write() -> None:
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    values, steps = {}, {}
    for name, tensor in from_published(load_file(hf_hub_download(f"timm/{PUBLISHED}", "model.safetensors"))).items():
        values[name] = tensor.half().contiguous()
        if tensor.ndim == 2:
            groups = tensor.reshape(-1, _GROUP)
            steps[name] = (groups.abs().amax(1, keepdim=True) / 127).clamp(min=1e-20).bfloat16()
            values[name] = (groups / steps[name]).round().clamp(-127, 127).to(torch.int8)
    with atomic_file(SHARED_FILE) as draft, draft.open("wb") as file:
        torch.save({"terms": _TERMS, "values": values, "steps": steps}, file)


if __name__ == "__main__":
    _write()
