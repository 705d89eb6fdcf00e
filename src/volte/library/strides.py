"""Strides, and views that show an element more than once. Strides are known only for contiguous arrays."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from volte.errors import CompileError
from volte.frontend import arrays
from volte.frontend.context import Context
from volte.frontend.registry import attribute, implements, method
from volte.frontend.values import AXES, Array, Container, Value, integers
from volte.ir.index import ravel
from volte.library import core
from volte.library.common import at_least, flag, offset


@core.primitive
def repeating(context: Context, view: Array) -> Array:
    """NumPy allows writes to this view, though they may collide. Here they are refused."""
    return dataclasses.replace(view, writable=None)


@core.primitive
def _require_contiguous(context: Context, array: Array) -> None:
    if not arrays.is_contiguous(array):
        raise CompileError(
            "the strides of this array are not known when compiling",
            "use `sliding_window_view`, or make it contiguous with `.copy()`",
        )


@attribute(np.ndarray, "strides")
def strides(a: Any) -> Any:
    _require_contiguous(np.asarray(a))
    return tuple([a.itemsize * core.count(a.shape[axis + 1 :]) for axis in range(a.ndim)])


@implements(np.lib.stride_tricks.as_strided)
def as_strided(x: Any, shape: Any = None, strides: Any = None, *, writeable: Any = True) -> Any:
    x = np.asarray(x)
    _require_contiguous(x)
    sizes = x.shape if shape is None else core.new_shape(shape)
    if strides is None:
        strides = [x.itemsize * core.count(sizes[axis + 1 :]) for axis in range(len(sizes))]
    steps = [core.index(stride) // x.itemsize for stride in strides]
    if len(steps) != len(sizes):
        raise ValueError("mismatch in length of strides and shape")
    last = 0
    for size, step, stride in zip(sizes, steps, strides, strict=True):
        if stride < 0 or step * x.itemsize != stride:
            raise ValueError(
                "compiled code needs strides that are multiples of the item size, and not negative"
            )
        last += max(size - 1, 0) * step
    if not at_least(x.size - 1, last) and core.count(sizes) > 0:
        raise ValueError("this strided view reaches outside the array, which compiled code does not allow")

    view = core.view(x.reshape(-1), sizes, lambda *at: (offset(at, tuple(steps)),), False)
    return repeating(view) if flag(writeable, "writeable") else view


class Flags:
    """The kind of `a.flags`."""


@attribute(np.ndarray, "flags")
@core.primitive
def flags(context: Context, array: Value) -> Container:
    return Container(Flags, {"array": arrays.as_array(context, array)})


@core.primitive
def _flag(context: Context, flags: Container, name: str) -> Value:
    array = flags.items["array"]
    if name in ("W", "WRITEABLE") and array.writable is not None and not array.root.links:
        return bool(array.writable and array.root.writable)
    if name not in ("C", "C_CONTIGUOUS", "CONTIGUOUS", "F", "F_CONTIGUOUS"):
        raise CompileError(f"the flag {name!r} is not known when compiling", "test it outside")
    # The layout of an argument is known, and that of a new array if NumPy is sure to choose C order.
    root = array.root
    address = ravel(array.place, array.extents)
    steps = [address.slope(axis) for axis in AXES[: len(array.shape)]]
    is_known = (root.ordered and root.dense) or root.leaf is not None
    is_known &= all(step is not None and step.variables.isdisjoint(AXES) for step in steps)
    if not is_known or root.links or (root.pair and not array.imaginary):
        raise CompileError("how NumPy would lay this array out is not known", "test the arguments instead")
    pairs = tuple(zip(integers(array.shape), integers(list(filter(None, steps))), strict=True))
    return context.call(_is_dense, pairs if name.startswith("F") else pairs[::-1])


def _is_dense(axes: Any) -> Any:
    """Each axis is a size and a step, and the fastest comes first."""
    is_dense, expected = True, 1
    for size, step in axes:
        is_dense, expected = is_dense and (size == 1 or step == expected), expected * size
    return is_dense or expected == 0


method(Flags, "__getitem__")(lambda flags, name: _flag(flags, name))
attribute(Flags, "c_contiguous", "contiguous")(lambda flags: _flag(flags, "C"))
attribute(Flags, "f_contiguous")(lambda flags: _flag(flags, "F"))
attribute(Flags, "writeable")(lambda flags: _flag(flags, "W"))
