"""Rearranging elements: views, joining, padding, and the positions that a mask selects."""

from __future__ import annotations

from typing import Any

import numpy as np

from volte.frontend.registry import attribute, implements, method
from volte.library import core


@implements(np.transpose, np.permute_dims)
def transpose(a: Any, axes: Any = None) -> Any:
    a = np.asarray(a)
    order = tuple(reversed(range(a.ndim))) if axes is None else core.axes(axes, a.ndim)
    if len(order) != a.ndim:
        raise ValueError("axes don't match array")
    return core.view(a, core.pick(a.shape, order), lambda *at: core.interleave((), at, order))


@attribute(np.ndarray, "T")
@method(np.ndarray, "transpose")
def transpose_method(a: Any, *axes: Any) -> Any:
    if not core.is_array(a):
        return a
    return transpose(a, axes[0] if len(axes) == 1 else axes or None)


@implements(np.swapaxes)
@method(np.ndarray, "swapaxes")
def swapaxes(a: Any, axis1: Any, axis2: Any) -> Any:
    first, second = core.axis(axis1, np.ndim(a)), core.axis(axis2, np.ndim(a))
    return transpose(a, core.replaced(core.replaced(tuple(range(np.ndim(a))), first, second), second, first))


@implements(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    moved, places = core.axes(source, np.ndim(a)), core.axes(destination, np.ndim(a))
    if len(moved) != len(places):
        raise ValueError("`source` and `destination` arguments must have the same number of elements")
    return transpose(a, core.interleave(core.others(moved, np.ndim(a)), moved, places))


@implements(np.reshape)
def reshape(a: Any, /, shape: Any) -> Any:
    return core.reshape(np.asarray(a), shape)


@method(np.ndarray, "reshape")
def reshape_method(a: Any, *shape: Any) -> Any:
    return reshape(a, shape[0] if len(shape) == 1 else shape)


@implements(np.ravel)
@method(np.ndarray, "ravel")
def ravel(a: Any) -> Any:
    return core.reshape(core.contiguous(np.asarray(a)), (np.size(a),))


@method(np.ndarray, "flatten")
def flatten(a: Any) -> Any:
    return ravel(np.asarray(a).copy())


@implements(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Any:
    a = np.asarray(a)
    rank = a.ndim + (len(axis) if core.is_sequence(axis) else 1)
    added = core.axes(axis, rank)
    return core.view(
        a,
        core.interleave(a.shape, (1,) * len(added), added),
        lambda *at: core.pick(at, core.others(added, rank)),
    )


@implements(np.squeeze)
@method(np.ndarray, "squeeze")
def squeeze(a: Any, axis: Any = None) -> Any:
    a = np.asarray(a)
    if axis is None:
        axis = [k for k in range(a.ndim) if a.shape[k] == 1]
    removed = core.axes(axis, a.ndim)
    for k in removed:
        core.same_size(a.shape[k], 1, "cannot select an axis to squeeze out which has size not equal to one")
    shape = core.pick(a.shape, core.others(removed, a.ndim))
    return core.view(a, shape, lambda *at: core.interleave(at, (0,) * len(removed), removed))


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any) -> Any:
    return core.broadcast_to(np.asarray(array), core.new_shape(shape))


@implements(np.flip)
def flip(m: Any, axis: Any = None) -> Any:
    flipped = core.axes(axis, np.ndim(m))
    return np.asarray(m)[tuple([slice(None, None, -1 if k in flipped else 1) for k in range(np.ndim(m))])]


@implements(np.concatenate)
def concatenate(arrays: Any, /, axis: Any = 0, *, dtype: Any = None) -> Any:
    parts = [np.ravel(part) if axis is None else np.asarray(part) for part in arrays]
    if not parts:
        raise ValueError("need at least one array to concatenate")
    first = parts[0]
    if first.ndim == 0 or any([part.ndim != first.ndim for part in parts]):  # noqa: C419
        raise ValueError("all the input arrays must have the same number of dimensions, and at least one")
    axis = core.axis(0 if axis is None else axis, first.ndim)
    for part in parts[1:]:
        for k in core.others((axis,), first.ndim):
            core.same_size(
                first.shape[k], part.shape[k], "the input arrays differ along another axis: sizes {} and {}"
            )
    natural = np.result_type(*parts)
    if dtype is not None and not np.can_cast(natural, dtype, "same_kind"):
        raise TypeError("Cannot cast the arrays according to the rule 'same_kind'")
    length = sum(part.shape[axis] for part in parts)
    joined = core.ordered_like(
        core.empty(core.replaced(first.shape, axis, length), natural if dtype is None else dtype), *parts
    )
    start = 0
    for part in parts:
        core.window(joined, axis, start, part.shape[axis])[...] = part
        start += part.shape[axis]
    return joined


@implements(np.stack)
def stack(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Any:
    return concatenate(
        [expand_dims(part, core.axis(axis, np.ndim(part) + 1)) for part in arrays], axis, dtype=dtype
    )


@implements(np.atleast_1d)
def atleast_1d(a: Any, /) -> Any:
    return np.asarray(a)[None] if np.ndim(a) == 0 else np.asarray(a)


@implements(np.atleast_2d)
def atleast_2d(a: Any, /) -> Any:
    return atleast_1d(a)[None] if np.ndim(a) < 2 else np.asarray(a)


@implements(np.vstack)
def vstack(tup: Any) -> Any:
    return concatenate([atleast_2d(part) for part in tup])


@implements(np.hstack)
def hstack(tup: Any) -> Any:
    parts = [atleast_1d(part) for part in tup]
    return concatenate(parts, 0 if parts and parts[0].ndim == 1 else 1)


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    a = np.asarray(a)
    if axis is None:
        return roll(a.ravel(), shift, 0).reshape(a.shape)
    shifts = tuple(shift) if np.ndim(shift) else (shift,)
    axes = tuple(axis) if core.is_sequence(axis) else (axis,)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ValueError("shape mismatch: `shift` and `axis` cannot be broadcast together")
    for k in range(max(len(shifts), len(axes))):
        a = _roll_axis(a, core.index(shifts[k % len(shifts)]), core.axis(axes[k % len(axes)], a.ndim))
    return a


def _roll_axis(a: Any, shift: Any, axis: Any) -> Any:
    size = a.shape[axis]
    if core.holds(shift) and core.holds(size - shift):
        ahead = shift
    elif core.holds(-shift) and core.holds(size + shift):
        ahead = size + shift
    else:
        ahead = shift % max(size, 1)

    def source(*at: Any) -> Any:
        return core.element(a, core.replaced(at, axis, at[axis] - ahead + (size if at[axis] < ahead else 0)))

    return core.build(a.shape, source)


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Any:
    a = np.asarray(array)
    if mode not in ("constant", "edge", "wrap") or np.ndim(constant_values):
        core.refuse(
            "this form of `pad` is not supported",
            'use the modes "constant" (with one value), "edge" or "wrap"',
        )
    widths = [core.new_shape(pair) for pair in _pairs(pad_width, a.ndim)]
    shape = tuple([size + before + after for size, (before, after) in zip(a.shape, widths, strict=True)])
    if mode == "constant":
        padded = inside = np.full_like(a, constant_values, shape=shape)
        for k in range(a.ndim):
            inside = core.window(inside, k, widths[k][0], a.shape[k])
        inside[...] = a
        return padded
    for size, wanted in zip(a.shape, shape, strict=True):
        if not core.holds(size - 1) and size == 0 and wanted > 0:
            raise ValueError("can't extend an empty axis using modes other than 'constant'")

    def position(index: Any, size: Any) -> Any:
        return min(max(index, 0), size - 1) if mode == "edge" else core.apply("remainder", index, size)

    return core.build(
        shape,
        lambda *at: core.element(a, [position(at[k] - widths[k][0], a.shape[k]) for k in range(a.ndim)]),
    )


def _pairs(widths: Any, rank: Any) -> Any:
    """One `(before, after)` for each axis."""
    rows = tuple(widths) if np.ndim(widths) == 2 else (tuple(widths),) if np.ndim(widths) else ((widths,),)
    if len(rows) not in (1, rank) or len(rows[0]) not in (1, 2):
        raise ValueError("the pad widths cannot be broadcast to one pair for each axis")
    return [(rows[k % len(rows)][0], rows[k % len(rows)][-1]) for k in range(rank)]


@implements(np.diff)
def diff(a: Any, n: Any = 1, axis: Any = -1) -> Any:
    a = np.asarray(a)
    whole = (slice(None),) * core.axis(axis, a.ndim)
    if n < 0:
        raise ValueError(f"order must be non-negative but got {n}")
    for _ in range(core.static(n, "`n`")):
        later, earlier = a[(*whole, slice(1, None))], a[(*whole, slice(None, -1))]
        a = later != earlier if a.dtype.kind == "b" else later - earlier
    return a


@implements(np.flatnonzero)
def flatnonzero(a: Any) -> Any:
    flat = np.ravel(a)
    # Every position is written, and kept only if it counts: that needs no branch, but one cell to spare.
    found, count = np.empty(len(flat) + 1, np.intp), 0
    for i in range(len(flat)):
        core.write(found, (count,), i)
        count = core.apply("add", count, core.cast(flat[i] != 0, np.intp))
    return core.window(found, 0, 0, core.new_shape(count)[0])


@implements(np.nonzero)
@method(np.ndarray, "nonzero")
def nonzero(a: Any) -> Any:
    if np.ndim(a) == 0:
        raise ValueError("Calling nonzero on 0d arrays is not allowed")
    rest, indices = flatnonzero(a), []
    for size in np.shape(a)[:0:-1]:
        indices.append(rest % size)
        rest = rest // size
    return (rest, *indices[::-1])


@method(np.ufunc, "at")
def at(ufunc: Any, a: Any, indices: Any, b: Any, /) -> None:
    name = "add" if ufunc is np.subtract else ufunc.__name__
    if name not in core.REDUCTIONS or np.result_type(a, b) != a.dtype:
        core.refuse(
            f"this form of `{ufunc.__name__}.at` is not supported",
            "use add, subtract, multiply, minimum or maximum, with values of the array's dtype",
        )
    core.combine_at(name, a, indices, -np.asarray(b, a.dtype) if ufunc is np.subtract else b)
