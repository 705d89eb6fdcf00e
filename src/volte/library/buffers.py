"""The bytes of integer arrays: `tobytes`, `np.frombuffer` and `int.from_bytes`."""

from __future__ import annotations

import dataclasses
import operator
from typing import Any

import numpy as np

from volte.errors import CompileError
from volte.frontend.context import Context
from volte.frontend.keyed import Bytes
from volte.frontend.registry import implements, method
from volte.frontend.values import Array, Container, Value, python_type
from volte.library.core import primitive


@primitive
def _read_only(context: Context, array: Array) -> Array:
    return dataclasses.replace(array, writable=False)


@primitive
def _as_bytes(context: Context, octets: Array) -> Container:
    return Container(Bytes, {"_octets": octets})


@primitive
def _octets(context: Context, buffer: Value) -> Value:
    if isinstance(buffer, bytes):
        return context.call(np.array, tuple(buffer), np.uint8)
    if python_type(buffer) is not Bytes:
        raise CompileError(
            f"the bytes of a {python_type(buffer).__name__} cannot be read here",
            "use an array's `.tobytes()`",
        )
    return buffer.items["_octets"]


@method(np.ndarray, "tobytes")
def to_bytes(a: Any, /) -> Any:
    return _as_bytes(np.asarray(a).flatten().view(np.uint8).copy())


@implements(np.frombuffer)
def frombuffer(buffer: Any, dtype: Any = float, count: Any = -1, offset: Any = 0) -> Any:
    octets, width = _octets(buffer), np.dtype(dtype).itemsize
    if not 0 <= offset <= len(octets):
        raise ValueError("offset must be non-negative and no greater than buffer length")
    if count * width > len(octets) - offset:
        raise ValueError("buffer is smaller than requested size")
    end = len(octets) if count < 0 else offset + count * width
    return _read_only(octets[offset:end].copy().view(dtype))


@method(Bytes, "__getitem__")
def _item(buffer: Any, key: Any) -> Any:
    octets = _octets(buffer)
    return _as_bytes(octets[key]) if isinstance(key, slice) else int(octets[operator.index(key)])


method(Bytes, "__len__")(lambda buffer: len(_octets(buffer)))
method(Bytes, "__iter__")(lambda buffer: (int(octet) for octet in _octets(buffer)))


@implements(int.from_bytes)
def from_bytes(bytes: Any, byteorder: Any = "big") -> Any:
    if byteorder not in ("little", "big"):
        raise ValueError("byteorder must be either 'little' or 'big'")
    octets, total = _octets(bytes), 0
    for octet in octets if byteorder == "big" else octets[::-1]:
        total = total * 256 + int(octet)
    return total
