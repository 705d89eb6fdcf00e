"""Gives the caller a list of run-time length: the kernel returns its stores, and Python makes the items from them."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from volte.errors import CompileError
from volte.frontend import merging, stores
from volte.frontend.context import Context
from volte.frontend.forms import ArrayForm, ContainerForm, Form, NumberForm, RowsForm, TreeForm, outside
from volte.frontend.values import Rows, is_static, usable
from volte.signature import Fixed, assemble

Stores = Iterator[np.ndarray[Any, Any]]
Column = Callable[[int, Stores], list[Any]]
"""Takes its own stores from the iterator, and gives that many values."""

BEFORE_EVERYTHING = -(2**62)


def for_the_caller(context: Context, rows: Rows) -> tuple[Rows, Callable[..., list[Any]]]:
    """The rows with all of each item in their stores, and what makes a list from their length and stores."""
    form = _stored_whole(usable(outside(rows.form, BEFORE_EVERYTHING)))
    return merging.as_rows(context, rows, form), functools.partial(_decode, _column(form))


def _stored_whole(form: Form) -> Form:
    match form:
        case NumberForm():
            return dataclasses.replace(form, parts=None)
        case TreeForm():
            return dataclasses.replace(form, children=tuple(map(_stored_whole, form.children)))
        case RowsForm():
            return RowsForm(None, _stored_whole(form.item))
        case ContainerForm():
            return dataclasses.replace(form, content=_stored_whole(form.content))
    return form


def _column(form: Form, kind: type | None = None) -> Column:
    match form:
        case NumberForm():
            return functools.partial(_numbers, form.type.dtype, form.weak)
        case ArrayForm():
            is_open = tuple(size is None for size in form.shape)
            return functools.partial(_arrays, form.element.dtype, is_open)
        case TreeForm():
            make = functools.partial(assemble, kind or form.kind, form.keys)
            return functools.partial(_trees, make, tuple(map(_column, form.children)))
        case RowsForm():
            nested = stores.variables(list(merging.parameters(form.item)))
            return functools.partial(_lists, _column(form.item), tuple(len(var.sizes) for var in nested))
        case ContainerForm():
            return _column(form.content, form.kind)
        case Fixed(value) if is_static(value):
            return functools.partial(_constants, value)
    raise CompileError(
        "a compiled function cannot return the items of this list", "fill it with numbers or arrays"
    )


def _decode(column: Column, length: int, *arrays: np.ndarray[Any, Any]) -> list[Any]:
    return column(length, iter(arrays))


def _joined(dtype: np.dtype[Any], parts: Sequence[np.ndarray[Any, Any]]) -> np.ndarray[Any, Any]:
    values = np.array(parts[0], dtype)
    if dtype.kind == "c":
        values.imag = parts[1]
    return values


def _numbers(dtype: np.dtype[Any], weak: bool, length: int, arrays: Stores) -> list[Any]:
    values = _joined(dtype, [next(arrays)[:length] for _ in range(1 + (dtype.kind == "c"))])
    return list(values.tolist() if weak else values)


def _arrays(dtype: np.dtype[Any], is_open: tuple[bool, ...], length: int, arrays: Stores) -> list[Any]:
    parts = []
    for _ in range(1 + (dtype.kind == "c")):
        sizes = [next(arrays) if axis else None for axis in is_open]
        padded: Any = next(arrays)
        parts.append(
            [padded[k, *(slice(None if size is None else size[k]) for size in sizes)] for k in range(length)]
        )
    return [_joined(dtype, item) for item in zip(*parts, strict=True)]


def _trees(make: Callable[..., Any], columns: Sequence[Column], length: int, arrays: Stores) -> list[Any]:
    children = [column(length, arrays) for column in columns]
    return [make(*(child[k] for child in children)) for k in range(length)]


def _lists(column: Column, size_counts: Sequence[int], length: int, arrays: Stores) -> list[Any]:
    lengths = next(arrays)
    nested = [[next(arrays) for _ in range(count + 1)][-1] for count in size_counts]
    return [column(lengths[k], (store[k] for store in nested)) for k in range(length)]


def _constants(value: Any, length: int, arrays: Stores) -> list[Any]:
    return [value] * length
