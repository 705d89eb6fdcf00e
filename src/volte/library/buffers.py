"""`bytes` and `bytearray`, and the ways between them and arrays or integers."""

from __future__ import annotations

import dataclasses
import operator
from typing import Any

import numpy as np

from volte.errors import CompileError
from volte.frontend import registry
from volte.frontend.context import Context
from volte.frontend.keyed import ByteArray, Bytes
from volte.frontend.registry import implements, method
from volte.frontend.values import Array, Container, Value, python_type
from volte.library import core
from volte.library.core import primitive
from volte.library.hashing import field, record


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
    if python_type(buffer) is ByteArray:
        return context.call(np.array, buffer.items["_items"], np.uint8)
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
    if isinstance(buffer, bytearray):
        core.refuse("an array cannot share the memory of a `bytearray`", "pass `bytes(...)` of it")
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
    octets, total = _octets(new_bytes(bytes)), 0
    for octet in octets if byteorder == "big" else octets[::-1]:
        total = total * 256 + int(octet)
    return total


@method(int, "to_bytes")
def integer_to_bytes(number: Any, /, length: Any = 1, byteorder: Any = "big") -> Any:
    if byteorder not in ("little", "big") or length < 0:
        raise ValueError("byteorder must be either 'little' or 'big', and the length must not be negative")
    if number < 0 or number >> 8 * length:
        raise OverflowError("the integer is negative, or too big to convert")
    octets = (number >> 8 * np.arange(length)).astype(np.uint8)
    return _as_bytes(octets if byteorder == "little" else octets[::-1])


def _octet(value: Any) -> Any:
    if not 0 <= operator.index(value) < 256:
        raise ValueError("byte must be in range(0, 256)")
    return int(value)


@implements(bytes)
def new_bytes(source: Any = b"", /) -> Any:
    if isinstance(source, bytes | bytearray):
        return _as_bytes(_octets(source))
    if isinstance(source, int | np.integer):
        return _as_bytes(np.zeros(source, np.uint8))
    if core.is_array(source) and source.ndim > 0:
        return source.tobytes()
    return _as_bytes(np.array([_octet(value) for value in source], np.uint8))


@implements(bytearray)
def new_bytearray(source: Any = b"", /) -> Any:
    return record(ByteArray, _items=_octets(new_bytes(source)).tolist())


registry.PURE.add(bytes)


def _equal(buffer: Any, other: Any) -> Any:
    return isinstance(other, bytes | bytearray) and np.array_equal(_octets(buffer), _octets(other))


def _joined(first: Any, second: Any) -> Any:
    return type(first)(_as_bytes(np.concatenate((_octets(first), _octets(second)))))


for _kind in (Bytes, ByteArray):
    method(_kind, "__eq__", "__req__")(_equal)
    method(_kind, "__ne__", "__rne__")(lambda buffer, other: not _equal(buffer, other))
    method(_kind, "__add__")(_joined)
    method(_kind, "__radd__")(lambda buffer, other: _joined(other, buffer))

method(Bytes, "__mul__", "__rmul__")(lambda buffer, times: _as_bytes(np.tile(_octets(buffer), max(times, 0))))
method(ByteArray, "__len__")(lambda buffer: len(field(buffer, "_items")))
method(ByteArray, "__iter__")(lambda buffer: field(buffer, "_items"))
method(ByteArray, "__copy__")(new_bytearray)
method(ByteArray, "append")(lambda buffer, item, /: field(buffer, "_items").append(_octet(item)))
method(ByteArray, "extend")(lambda buffer, more, /: field(buffer, "_items").extend(new_bytes(more)))
method(ByteArray, "__iadd__")(lambda buffer, more: buffer.extend(_as_bytes(_octets(more))) or buffer)


@method(ByteArray, "__getitem__")
def _part(buffer: Any, key: Any) -> Any:
    found = field(buffer, "_items")[key]
    return record(ByteArray, _items=found) if isinstance(key, slice) else found


@method(ByteArray, "__setitem__")
def _put(buffer: Any, key: Any, value: Any) -> None:
    field(buffer, "_items")[key] = (
        [_octet(item) for item in value] if isinstance(key, slice) else _octet(value)
    )
