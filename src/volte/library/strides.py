"""Strides, and views that show an element more than once. Strides are known only for contiguous arrays."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from volte.errors import CompileError
from volte.frontend import arrays
from volte.frontend.context import Context
from volte.frontend.registry import attribute, implements
from volte.frontend.values import Array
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
