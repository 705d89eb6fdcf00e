"""New arrays, conversions, and what an array says about itself."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from volte.frontend.registry import attribute, implements, method
from volte.library import core


@attribute(np.ndarray, "shape")
@implements(np.shape)
def shape(a: Any) -> Any:
    return core.shape_of(np.asarray(a) if core.is_sequence(a) else a)


@attribute(np.ndarray, "ndim")
@implements(np.ndim)
def ndim(a: Any) -> Any:
    return len(shape(a))


@attribute(np.ndarray, "size")
@implements(np.size)
def size(a: Any, axis: Any = None) -> Any:
    return core.count(shape(a)) if axis is None else shape(a)[axis]


@attribute(np.ndarray, "dtype")
def dtype_(a: Any) -> Any:
    return core.dtype_of(a)


@attribute(np.ndarray, "itemsize")
def itemsize(a: Any) -> Any:
    return a.dtype.itemsize


@attribute(np.ndarray, "nbytes")
def nbytes(a: Any) -> Any:
    return a.size * a.itemsize


@implements(np.result_type)
def result_type(*arrays_and_dtypes: Any) -> Any:
    return core.result_type(*arrays_and_dtypes)


@implements(np.asarray, np.asanyarray)
def asarray(a: Any, dtype: Any = None) -> Any:
    return core.asarray(a, dtype)


@implements(np.array)
def array(object: Any, dtype: Any = None) -> Any:
    if core.is_array(object):
        return astype(object, object.dtype if dtype is None else dtype)
    return core.asarray(object, dtype)


@method(np.ndarray, "astype")
def astype(a: Any, dtype: Any, *, copy: Any = True) -> Any:
    if not core.is_array(a):
        return core.cast(a, dtype)
    if a.dtype == np.dtype(dtype) and not core.static(copy, "`copy`"):
        return a
    return core.build(a.shape, lambda *at: core.cast(core.element(a, at), dtype))


@implements(np.copy)
def copy_function(a: Any) -> Any:
    return np.array(a)


@method(np.ndarray, "copy")
def copy(a: Any) -> Any:
    return core.ordered_like(np.array(a)) if core.is_array(a) else a


@method(np.ndarray, "item")
def item(a: Any) -> Any:
    core.same_size(a.size, 1, "can only convert an array of size 1 to a Python scalar")
    return core.to_python(core.element(a, (0,) * a.ndim))


@method(np.ndarray, "fill")
def fill(a: Any, value: Any) -> None:
    a[...] = value


@implements(np.empty)
def empty(shape: Any, dtype: Any = float) -> Any:
    return core.empty(core.new_shape(shape), dtype)


@implements(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    sizes, dtype = core.new_shape(shape), core.dtype_of(fill_value) if dtype is None else dtype
    if core.is_array(fill_value) or core.is_sequence(fill_value):
        return np.broadcast_to(fill_value, sizes).astype(dtype)
    value = core.convert(fill_value, dtype) if type(fill_value) is int else core.cast(fill_value, dtype)
    return core.build(sizes, lambda *_: value)


@implements(np.zeros)
def zeros(shape: Any, dtype: Any = float) -> Any:
    return full(shape, 0, np.dtype(dtype))


@implements(np.ones)
def ones(shape: Any, dtype: Any = float) -> Any:
    return full(shape, 1, np.dtype(dtype))


@implements(np.empty_like)
def empty_like(prototype: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    a = np.asarray(prototype)
    return core.ordered_like(
        empty(a.shape if shape is None else shape, a.dtype if dtype is None else dtype), a
    )


@implements(np.full_like)
def full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    a = np.asarray(a)
    return core.ordered_like(
        full(a.shape if shape is None else shape, fill_value, a.dtype if dtype is None else dtype), a
    )


@implements(np.zeros_like)
def zeros_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return full_like(a, 0, dtype, shape=shape)


@implements(np.ones_like)
def ones_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return full_like(a, 1, dtype, shape=shape)


@implements(np.eye)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    return core.build(core.new_shape((N, N if M is None else M)), lambda i, j: core.cast(j - i == k, dtype))


@implements(np.identity)
def identity(n: Any, dtype: Any = float) -> Any:
    return eye(n, dtype=dtype)


@implements(np.arange)
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    if stop is None:
        start, stop = 0, start
    natural = np.result_type(np.int64, core.dtype_of(start), core.dtype_of(stop), core.dtype_of(step))
    dtype = np.dtype(natural if dtype is None else dtype)
    if step == 0:
        raise ZeroDivisionError("division by zero")
    if natural.kind == "i" and dtype.kind != "f":
        steps = range(start, stop, step)
        first, stride = np.int64(steps.start), np.int64(steps.step)
        return core.build(core.new_shape(len(steps)), lambda i: core.cast(first + i * stride, dtype))
    # NumPy takes the step from the first two elements, as they are after rounding.
    count = max(math.ceil((stop - start) / step), 0)
    origin = core.cast(start, dtype)
    delta = core.cast(start + step, dtype) - origin
    return core.build(core.new_shape(count), lambda i: np.add(origin, core.cast(i, dtype) * delta))


@implements(np.linspace)
def linspace(start: Any, stop: Any, num: Any = 50, endpoint: Any = True, *, dtype: Any = None) -> Any:
    if np.ndim(start) or np.ndim(stop):
        core.refuse("`linspace` between arrays is not supported", "scale `np.linspace(0, 1, num)` instead")
    inexact = np.result_type(start, stop, 0.0)
    first, last, count = core.cast(start, inexact), core.cast(stop, inexact), core.index(num)
    closed = core.static(endpoint, "`endpoint`")
    step = (last - first) / max(count - 1 if closed else count, 1)
    end = count - 1 if closed and count > 1 else -1

    def point(i: Any) -> Any:
        value = core.apply("select", i == end, last, np.add(core.cast(i, inexact) * step, first))
        return (
            value
            if dtype is None
            else core.cast(np.floor(value) if np.dtype(dtype).kind in "iu" else value, dtype)
        )

    return core.build(core.new_shape(count), point)
