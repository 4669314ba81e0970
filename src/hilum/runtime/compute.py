"""The one place that picks device, precision, memory layout and threads."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

import torch
from torch import nn

from hilum.core.errors import UsageError
from hilum.core.streams import Item, Result, ordered_map

Network = TypeVar("Network", bound=nn.Module)
PRECISIONS = ("auto", "bfloat16", "float32")


def pick_device(name: str | torch.device = "auto") -> torch.device:
    """The named device; for `auto`, this process's GPU if there is one, else the CPU."""
    if name == "auto":
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise UsageError(f"device is {name!r}; expected auto, cpu, cuda or cuda:N") from error
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UsageError(f"device is {name}, but this machine has {torch.cuda.device_count()} CUDA devices")
    return device


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # Emulated bfloat16 is slower than float32, so ask for the instructions themselves.
    capabilities: Mapping[str, Any] = getattr(
        torch.cpu, "get_capabilities", dict
    )()  # Older releases of torch do not tell.
    return device.type == "cpu" and bool(capabilities.get("avx512_bf16"))


class Compute:
    """Where and how precisely networks run.

    Args:
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        precision: `bfloat16`, `float32`, or `auto` for bfloat16 where the hardware has it.
    """

    def __init__(self, device: str | torch.device = "auto", precision: str = "auto") -> None:
        if precision not in PRECISIONS:
            raise UsageError(f"precision is {precision!r}; expected one of {', '.join(PRECISIONS)}")
        self.device = pick_device(device)
        if precision == "auto":
            precision = "bfloat16" if has_fast_bfloat16(self.device) else "float32"
        self.precision = precision
        self.dtype: torch.dtype = getattr(torch, precision)

    def prepare(self, network: Network) -> Network:
        """Moves a network to the device, with its 2D kernels channels-last."""
        network.to(self.device)
        for parameter in network.parameters():
            if parameter.ndim == 4:
                parameter.data = parameter.data.to(memory_format=torch.channels_last)
        return network

    def move(self, value: Any) -> Any:
        """Moves a tensor, or those inside dicts and lists, to the device."""
        if isinstance(value, torch.Tensor):
            return value.to(self.device, non_blocking=self.device.type == "cuda")
        if isinstance(value, Mapping):
            return {key: self.move(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.move(item) for item in value]
        return value

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16)

    @contextmanager
    def inference(self) -> Iterator[None]:
        """Runs the block without gradients, at the chosen precision. It holds for the calling thread only."""
        with torch.inference_mode(), self.autocast():
            yield


MOST_WORKERS = 4
"""More threads than this mostly wait for the interpreter."""


def map_frames(work: Callable[[Item], Result], items: Iterable[Item], live: bool = False) -> Iterator[Result]:
    """`map` for stateless work on frames, within torch's number of threads.

    A small network keeps two cores busier with a frame each than with half a frame each. Live video is the
    exception: there each frame gets every core, and none is read ahead, so that it comes out soonest.
    """
    threads = torch.get_num_threads()
    workers = 1 if live else min(threads, MOST_WORKERS)
    if workers == 1:
        yield from map(work, items)
        return

    def take_share() -> None:
        torch.get_num_threads()  # A thread's first call into torch resets its count, so that must come before.
        torch.set_num_threads(threads // workers)

    try:
        yield from ordered_map(work, items, workers, take_share)
    finally:
        torch.set_num_threads(threads)
