"""Dataclasses with arrays as MessagePack. Reading runs no code from the file, and checks each type."""

from typing import Any, TypeVar

import imagecodecs
import msgspec
import numpy as np

Packed = TypeVar("Packed")


def pack(value: object) -> bytes:
    return msgspec.msgpack.encode(value, enc_hook=_plain)


def unpack(data: bytes, kind: type[Packed]) -> Packed:
    return msgspec.msgpack.decode(data, type=kind, dec_hook=_array)


def _plain(value: np.ndarray | np.generic) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    return value.dtype.str, value.shape, imagecodecs.zstd_encode(np.ascontiguousarray(value), level=1)  # type: ignore[arg-type]


def _array(_: type, packed: tuple[str, list[int], bytes]) -> np.ndarray:
    dtype, shape, data = packed
    array = np.empty(shape, dtype)
    if array.size:
        imagecodecs.zstd_decode(data, out=array.reshape(-1).view(np.uint8).data)
    return array
