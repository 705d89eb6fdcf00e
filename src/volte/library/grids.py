"""Evenly spaced values, coordinate grids, and conversions between flat and nested indices."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from volte.frontend.registry import implements, method
from volte.library import core
from volte.library.common import (
    as_tuple,
    choose,
    flag,
    integer_array,
    operand,
    quotient,
    remainder,
    require_option,
    require_real,
    tabulate,
    unwrapped,
)
from volte.library.selection import bounded
from volte.library.strides import repeating


@implements(np.arange)
def arange(start: Any = 0, stop: Any = None, step: Any = None, dtype: Any = None) -> Any:
    start, stop = (0, unwrapped(start)) if stop is None else (unwrapped(start), unwrapped(stop))
    step = 1 if step is None else unwrapped(step)
    natural = np.result_type(np.int64, core.dtype_of(start), core.dtype_of(stop), core.dtype_of(step))
    dtype = np.dtype(natural if dtype is None else dtype)
    if natural.kind == "c" or dtype.kind == "b":
        core.refuse("`arange` of bools or between complex numbers is not supported", "use real numbers")
    if step == 0:
        raise ZeroDivisionError("division by zero")
    if natural.kind == "i" and dtype.kind in "iu":
        steps = range(start, stop, step)
        first, stride = np.int64(steps.start), np.int64(steps.step)
        return core.build(core.new_shape(len(steps)), lambda i: core.cast(first + i * stride, dtype))
    span = (stop - start) / step
    if not math.isfinite(span):
        raise ValueError("arange: cannot compute length")
    # NumPy takes the step from the first two elements, as they are after rounding.
    origin = core.cast(start, dtype)
    delta = core.cast(start + step, dtype) - origin
    return core.build(
        core.new_shape(max(math.ceil(span), 0)), lambda i: np.add(origin, core.cast(i, dtype) * delta)
    )


@implements(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    retstep: Any = False,
    dtype: Any = None,
    axis: Any = 0,
) -> Any:
    inexact = np.result_type(operand(start), operand(stop), 0.0)
    first, last = unwrapped(np.asarray(start, inexact)), unwrapped(np.asarray(stop, inexact))
    (count,), closed = core.new_shape(core.index(num)), flag(endpoint, "endpoint")
    intervals = count - 1 if closed else count
    step = (last - first) / max(intervals, 1)
    shape = np.shape(step)

    def point(i: Any, *at: Any) -> Any:
        origin, end, stride = [core.stretched_element(value, shape, at) for value in (first, last, step)]
        # Spelled as a call, the sum is not fused with the product: bins depend on NumPy's exact edges.
        value = np.add(core.cast(i, inexact) * stride, origin)
        value = choose(i == max(count - 1, 1), end, value) if closed else value
        if dtype is None:
            return value
        return core.cast(np.floor(value) if np.dtype(dtype).kind in "iu" else value, dtype)

    points = np.moveaxis(core.build((count, *shape), point), 0, axis)
    return (points, unwrapped(np.where(intervals > 0, step, np.nan))) if flag(retstep, "retstep") else points


@implements(np.logspace)
def logspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: Any = 0,
) -> Any:
    if np.ndim(base):
        core.refuse("`logspace` with an array of bases is not supported", "write `base ** np.linspace(...)`")
    points = np.power(np.asarray(base), linspace(start, stop, num, endpoint, axis=axis))
    return points if dtype is None else points.astype(dtype)


@implements(np.geomspace)
def geomspace(
    start: Any, stop: Any, num: Any = 50, endpoint: Any = True, dtype: Any = None, axis: Any = 0
) -> Any:
    inexact = np.result_type(np.asarray(start), np.asarray(stop), 0.0, np.float64 if dtype is None else dtype)
    first, last = np.asarray(start, inexact), np.asarray(stop, inexact)
    require_real(first, "geomspace")
    if np.any(first == 0) or np.any(last == 0):
        raise ValueError("Geometric sequence cannot include zero")
    sign = np.sign(first)
    points = sign * np.power(10.0, linspace(np.log10(first / sign), np.log10(last / sign), num, endpoint))
    if flag(endpoint, "endpoint"):
        points[-1:] = last
    points[:1] = first
    return np.moveaxis(points if dtype is None else points.astype(dtype), 0, axis)


def _spread(vectors: Any, sparse: Any) -> Any:
    """A view of each vector that runs along its own axis."""
    rank = len(vectors)
    thin = [np.expand_dims(vectors[k], core.others((k,), rank)) for k in range(rank)]
    shape = tuple([len(vector) for vector in vectors])
    return tuple(thin if sparse else [np.broadcast_to(vector, shape) for vector in thin])


@implements(np.meshgrid)
def meshgrid(*xi: Any, copy: Any = True, sparse: Any = False, indexing: Any = "xy") -> Any:
    require_option(indexing, ("xy", "ij"), "indexing")
    grids = _spread([np.ravel(x) for x in xi], flag(sparse, "sparse"))
    if indexing == "xy" and len(xi) > 1:
        grids = tuple([grid.swapaxes(0, 1) for grid in grids])
    if flag(copy, "copy"):
        return tuple([grid.copy() for grid in grids])
    return grids if flag(sparse, "sparse") else tuple([repeating(grid) for grid in grids])


@implements(np.indices)
def indices(dimensions: Any, dtype: Any = int, sparse: Any = False) -> Any:
    if flag(sparse, "sparse"):
        return _spread([np.arange(core.index(size), dtype=dtype) for size in dimensions], True)
    shape = core.new_shape(dimensions)

    def coordinate(axis: Any, *at: Any) -> Any:
        value = 0
        for k in range(len(at)):
            value = choose(axis == k, at[k], value) if k else at[0]
        return core.cast(value, dtype)

    return core.build((len(shape), *shape), coordinate)


@implements(np.fromfunction)
def fromfunction(function: Any, shape: Any, *, dtype: Any = float, **kwargs: Any) -> Any:
    grids = _spread([np.arange(size, dtype=dtype) for size in core.new_shape(shape)], False)
    return function(*[grid.copy() for grid in grids], **kwargs)


@implements(np.ix_)
def ix_(*args: Any) -> Any:
    def positions(sequence: Any) -> Any:
        if np.ndim(sequence) != 1:
            raise ValueError("Cross index must be 1 dimensional")
        if core.is_sequence(sequence) and len(sequence) == 0:
            return integer_array(sequence)
        return np.flatnonzero(sequence) if core.dtype_of(sequence).kind == "b" else np.asarray(sequence)

    return _spread([positions(sequence) for sequence in args], True)


def _slice_parts(part: Any) -> Any:
    """The start, stop and step, and the number of points if an imaginary step gives that."""
    start, step = 0 if part.start is None else part.start, 1 if part.step is None else part.step
    counted = isinstance(step, (complex, np.complexfloating))
    return start, part.stop, abs(step) if counted else step, int(abs(step)) if counted else None


def _grid_vectors(parts: Any, is_open: Any = False) -> Any:
    described = [_slice_parts(part) for part in parts]
    dtype = np.result_type(0, *[number for numbers in described for number in numbers[:3]])

    def vector(start: Any, stop: Any, step: Any, count: Any) -> Any:
        if count is not None:
            step = (stop - start) / float(max(count - 1, 1))
        elif dtype.kind in "iu":
            count = -((start - stop) // step)
        else:
            count = math.ceil((stop - start) / step)
        count = max(count, 0) if is_open else count
        return np.add(np.arange(core.new_shape(count)[0], dtype=dtype) * step, start)

    return [vector(*numbers) for numbers in described]


def _grid_line(part: Any) -> Any:
    start, stop, step, count = _slice_parts(part)
    return np.arange(start, stop, step) if count is None else _grid_vectors((part,))[0]


@method(type(np.mgrid), "__getitem__")
def mgrid(_: Any, key: Any) -> Any:
    return _grid_line(key) if isinstance(key, slice) else np.stack(_spread(_grid_vectors(key), False))


@method(type(np.ogrid), "__getitem__")
def ogrid(_: Any, key: Any) -> Any:
    return _grid_line(key) if isinstance(key, slice) else _spread(_grid_vectors(key, is_open=True), True)


def _pieces(key: Any) -> Any:
    """The arrays that `np.r_` and `np.c_` join, in their common type."""

    def piece(item: Any) -> Any:
        if isinstance(item, str):
            core.refuse("a string in `np.r_` or `np.c_` is not supported", "use `np.concatenate`")
        if not isinstance(item, slice):
            return operand(item)
        start, stop, step, count = _slice_parts(item)
        return np.arange(start, stop, step) if count is None else linspace(start, stop, count)

    pieces = [piece(item) for item in (key if isinstance(key, tuple) else (key,))]
    dtype = np.result_type(*pieces)
    return [np.atleast_1d(np.asarray(item, dtype)) for item in pieces]


@method(type(np.r_), "__getitem__")
def r_(_: Any, key: Any) -> Any:
    return np.concatenate(_pieces(key))


@method(type(np.c_), "__getitem__")
def c_(_: Any, key: Any) -> Any:
    return np.concatenate([piece[:, None] if piece.ndim == 1 else piece for piece in _pieces(key)], -1)


@method(type(np.s_), "__getitem__")
def s_(maker: Any, key: Any) -> Any:
    return (key,) if maker.maketuple and not isinstance(key, tuple) else key


def unravel(flat: Any, shape: Any) -> Any:
    """The indices of the elements at these positions in C order, which must exist."""

    def coordinates(axis: Any) -> Any:
        stride = core.count(shape[axis + 1 :])

        def coordinate(*at: Any) -> Any:
            whole = quotient(core.element(flat, at), stride)
            return np.int64(remainder(whole, shape[axis]) if axis else whole)

        return tabulate(np.shape(flat), coordinate)

    return tuple([coordinates(axis) for axis in range(len(shape))])


@implements(np.unravel_index)
def unravel_index(indices: Any, shape: Any, order: Any = "C") -> Any:
    require_option(order, ("C", "F"), "order")
    flat, sizes = unwrapped(integer_array(indices)), core.new_shape(shape)
    if np.any((flat < 0) | (flat >= math.prod(sizes))):
        raise ValueError("an index is out of bounds for an array of this shape")
    return unravel(flat, sizes) if order == "C" else unravel(flat, sizes[::-1])[::-1]


@implements(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: Any = "C") -> Any:
    require_option(order, ("C", "F"), "order")
    sizes, coordinates = core.new_shape(as_tuple(dims)), tuple(multi_index)
    modes = (mode,) * len(sizes) if isinstance(mode, str) else mode
    if len(coordinates) != len(sizes) or len(modes) != len(sizes):
        raise ValueError(f"parameter multi_index must be a sequence of length {len(sizes)}")
    flat = np.int64(0)
    for k in tuple(range(len(sizes)))[:: 1 if order == "C" else -1]:
        position = integer_array(coordinates[k])
        is_checked = modes[k] == "raise" or sizes[k] == 0
        if is_checked and np.any((position < 0) | (position >= sizes[k])):
            raise ValueError("invalid entry in coordinates array")
        flat = flat * sizes[k] + bounded(position, sizes[k], modes[k])
    return flat
