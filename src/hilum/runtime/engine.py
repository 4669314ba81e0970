"""Runs the heavy parts of a float32 network in onnxruntime, which on a CPU takes about 0.6 of torch's time."""

import io
import sys
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from hilum.runtime.compute import Compute

_TRACEABLE = {"hilum", "monai", "timm", "torch", "torchvision", *sys.stdlib_module_names}
"""A trace keeps one way through the code. So a part stays in torch if it calls anyone else's, such as a hook."""
_TRACED_CALL = 2
"""A trace takes up to a second, which a single picture would not win back."""
_TOLERANCE = 1e-3
_EXPORTING = threading.Lock()


def use_onnxruntime(network: nn.Module, compute: Compute) -> None:
    """Changes `network` in place, which then serves for inference only. What cannot be traced stays in torch.

    The parts are the methods that the network names in `heavy_parts`, or else its `forward`.
    """
    if compute.device.type == "cpu" and compute.dtype == torch.float32:
        for part in getattr(network, "heavy_parts", ("forward",)):
            path, _, method = part.rpartition(".")
            module = network.get_submodule(path)
            setattr(module, method, _Traced(module, getattr(module, method)))


class _Traced:
    """Stands in for a method whose arguments and result are tensors, in any lists, tuples and dicts."""

    def __init__(self, module: nn.Module, method: Callable[..., Any]) -> None:
        self.module, self.method = module, method
        self._calls: Counter[tuple] = Counter()
        self._runners: dict[tuple, Callable[..., Any]] = {}

    def __call__(self, *arguments: Any) -> Any:
        key = (torch.get_num_threads(), *(getattr(leaf, "shape", leaf) for leaf in _leaves(arguments)))
        with _EXPORTING:
            self._calls[key] += 1
            if self._calls[key] == _TRACED_CALL and not sys.getprofile():
                result, packages = _noting_packages(self.method, arguments)
                if packages <= _TRACEABLE:
                    self._runners[key] = self._runner(arguments, result)
                return result
        return self._runners.get(key, self.method)(*arguments)

    def _runner(self, arguments: tuple, wanted: Any) -> Callable[..., Any]:
        try:
            run = partial(_run, _session(_Flat(self.module, self.method, arguments, wanted)), wanted)
            pairs = zip(_tensors(run(*arguments)), _tensors(wanted), strict=True)
            agrees = all((got - want).abs().max() <= _TOLERANCE * want.abs().max().clamp(1) for got, want in pairs)
        except Exception:  # The exporter and the runtime raise many kinds, and torch gives the same answer.
            return self.method
        return run if agrees else self.method


class _Flat(nn.Module):
    """A method as the exporter wants it: from tensors to tensors."""

    def __init__(self, module: nn.Module, method: Callable[..., Any], arguments: tuple, result: Any) -> None:
        super().__init__()
        self.module, self.method, self.arguments, self.result = module, method, arguments, result

    def forward(self, *tensors: Tensor) -> list[Tensor]:
        found = _leaves(self.method(*_refilled(self.arguments, iter(tensors))))
        return [leaf for leaf, like in zip(found, _leaves(self.result), strict=True) if isinstance(like, Tensor)]


def _noting_packages(method: Callable[..., Any], arguments: tuple) -> tuple[Any, set[str]]:
    """A call's result, and the packages whose code it ran."""
    modules: set[str] = set()
    sys.setprofile(lambda frame, *_: modules.add(frame.f_globals.get("__name__", "torch")))
    try:
        result = method(*arguments)
    finally:
        sys.setprofile(None)
    return result, {name.split(".")[0] for name in modules if not name.startswith("namedtuple_")}


def _session(flat: _Flat) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    file, options = io.BytesIO(), onnxruntime.SessionOptions()
    with warnings.catch_warnings(action="ignore"), torch.inference_mode(False), torch.no_grad():
        examples = tuple(tensor.clone() for tensor in _tensors(flat.arguments))
        names = [f"input{place}" for place in range(len(examples))]
        # The newer exporter takes ten times as long.
        torch.onnx.export(flat.eval(), examples, file, input_names=names, opset_version=20, dynamo=False)  # type: ignore[arg-type]
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(file.getvalue(), options, ["CPUExecutionProvider"])


def _run(session: Any, like: Any, *arguments: Any) -> Any:
    given = {f"input{place}": tensor for place, tensor in enumerate(_tensors(arguments))}
    outputs = session.run(None, {used.name: given[used.name].contiguous().numpy() for used in session.get_inputs()})
    return _refilled(like, map(torch.from_numpy, outputs))


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield value


def _tensors(value: Any) -> list[Tensor]:
    return [leaf for leaf in _leaves(value) if isinstance(leaf, Tensor)]


def _refilled(value: Any, tensors: Iterator[Tensor]) -> Any:
    """`value` with other tensors in the places of its own."""
    if isinstance(value, dict):
        return {key: _refilled(item, tensors) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))([_refilled(item, tensors) for item in value])
    return next(tensors) if isinstance(value, Tensor) else value
