"""What result recipes call to make Python values from a kernel's outputs. A cached function needs no more than this."""

from __future__ import annotations

import collections
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from volte.signature import needs_copy

Stores = Iterator[np.ndarray[Any, Any]]
Column = Callable[[int, Stores], list[Any]]
"""For a list of run-time length: takes its own stores from the iterator, and gives that many values."""


def either(condition: bool, first: Any, second: Any) -> Any:
    return first if condition else second


def untyped_if_empty(array: Any) -> Any:
    return array if len(array) else np.array([])


def set_shapes(result: Any, *pairs: tuple[Any, tuple[int, ...]]) -> Any:
    for array, shape in pairs:
        array.shape = shape
    return result


def strided_view(
    base: Any, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], writable: bool
) -> Any:
    """Offset and strides are in elements, counted from the first of `base`."""
    if 0 in shape:
        return np.empty(shape, base.dtype)
    if needs_copy(base):
        # The kernel saw a dense copy, so the layout means nothing in the original.
        base = np.ascontiguousarray(base)
    as_strided = np.lib.stride_tricks.as_strided
    start = as_strided(base, (2,), (offset * base.itemsize,))[1:]
    return as_strided(start, shape, [stride * base.itemsize for stride in strides], writeable=writable)


def as_list(column: Column, length: int, *arrays: np.ndarray[Any, Any]) -> list[Any]:
    return column(length, iter(arrays))


def _joined(dtype: np.dtype[Any], parts: Sequence[np.ndarray[Any, Any]]) -> np.ndarray[Any, Any]:
    values = np.array(parts[0], dtype)
    if dtype.kind == "c":
        values.imag = parts[1]
    return values


def column_of_numbers(dtype: np.dtype[Any], weak: bool, length: int, arrays: Stores) -> list[Any]:
    values = _joined(dtype, [next(arrays)[:length] for _ in range(1 + (dtype.kind == "c"))])
    return list(values.tolist() if weak else values)


def column_of_arrays(
    dtype: np.dtype[Any], is_open: tuple[bool, ...], length: int, arrays: Stores
) -> list[Any]:
    parts = []
    for _ in range(1 + (dtype.kind == "c")):
        sizes = [next(arrays) if axis else None for axis in is_open]
        padded: Any = next(arrays)
        parts.append(
            [padded[k, *(slice(None if size is None else size[k]) for size in sizes)] for k in range(length)]
        )
    return [_joined(dtype, item) for item in zip(*parts, strict=True)]


def column_of_trees(
    make: Callable[..., Any], columns: Sequence[Column], length: int, arrays: Stores
) -> list[Any]:
    children = [column(length, arrays) for column in columns]
    return [make(*(child[k] for child in children)) for k in range(length)]


def column_of_lists(column: Column, size_counts: Sequence[int], length: int, arrays: Stores) -> list[Any]:
    lengths = next(arrays)
    nested = [[next(arrays) for _ in range(count + 1)][-1] for count in size_counts]
    return [column(lengths[k], (store[k] for store in nested)) for k in range(length)]


def constant_column(value: Any, length: int, arrays: Stores) -> list[Any]:
    return [value] * length


def column_of_choices(columns: Sequence[Column], length: int, arrays: Stores) -> list[Any]:
    options = [(next(arrays), column(length, arrays)) for column in columns]
    return [next(values[k] for flags, values in options if flags[k]) for k in range(length)]


# The records that stand for Python's own types


def from_fields(make: Callable[..., Any], names: tuple[str, ...], *values: Any) -> Any:
    return make(**{name.lstrip("_"): value for name, value in zip(names, values, strict=True)})


def as_dict(keys: list[Any], values: list[Any], live: list[bool], **_: Any) -> dict[Any, Any]:
    return {key: value for key, value, is_live in zip(keys, values, live, strict=True) if is_live}


def as_default_dict(factory: Any, **fields: Any) -> Any:
    return collections.defaultdict(factory, as_dict(**fields))


def as_counter(**fields: Any) -> Any:
    return collections.Counter(as_dict(**fields))


def as_set(**fields: Any) -> set[Any]:
    return set(list(as_dict(**fields)))  # noqa: C414  (a set made from a dict has another order)


def as_deque(items: list[Any], head: int, maxlen: int | None) -> Any:
    return collections.deque(items[head:], maxlen)


def as_bytes(octets: np.ndarray[Any, Any]) -> bytes:
    return octets.tobytes()


def as_string(codes: np.ndarray[Any, Any]) -> str:
    return "".join(map(chr, codes.tolist()))


def as_tuple(items: list[Any]) -> tuple[Any, ...]:
    return tuple(items)


def as_namespace(names: tuple[str, ...], *values: Any) -> Any:
    return types.SimpleNamespace(**dict(zip(names, values, strict=True)))


def as_bytearray(items: list[int]) -> bytearray:
    return bytearray(items)
