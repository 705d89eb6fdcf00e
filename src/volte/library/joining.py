"""New arrays from the elements of old ones: joining, rolling, repeating, inserting and deleting."""

from __future__ import annotations

from typing import Any

import numpy as np

from volte.frontend.registry import implements, method
from volte.library import core
from volte.library.common import (
    along,
    as_tuple,
    at_least,
    deliver,
    integer_array,
    offset,
    quotient,
    remainder,
    same_shape,
)
from volte.library.creation import require_cast
from volte.library.layout import flattened

MOST_FUSED_PARTS = 4
"""Past this many, the branches that find an element's part cost more than fusion saves."""


@implements(np.concatenate, np.concat)
def concatenate(
    arrays: Any, /, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    if out is not None and dtype is not None:
        raise TypeError("concatenate() only takes `out` or `dtype` as an argument, but both were provided.")
    dtype = dtype if out is None else out.dtype
    if core.is_array(arrays):
        return deliver(_joined_rows(_converted(arrays, dtype, casting), axis), out)
    _require_parts(arrays)
    parts = [np.ravel(part) if axis is None else np.asarray(part) for part in arrays]
    first, is_counted = parts[0], core.is_known(len(parts))
    if first.ndim == 0:
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    axis = core.axis(0 if axis is None else axis, first.ndim)
    # The items of a list whose length is not known are all of one type.
    natural = np.result_type(*parts) if is_counted else first.dtype
    others, dtype, length = core.others((axis,), first.ndim), natural if dtype is None else dtype, 0
    for part in parts:
        if part.ndim != first.ndim:
            raise ValueError("all the input arrays must have the same number of dimensions")
        length += part.shape[axis]
        require_cast(part.dtype, np.dtype(dtype), casting)
        same_shape(
            core.pick(first.shape, others),
            core.pick(part.shape, others),
            "the arrays differ along another axis",
        )
    shape = core.replaced(first.shape, axis, length if is_counted else core.new_shape(length)[0])
    if is_counted and len(parts) <= MOST_FUSED_PARTS and not core.is_transformed():
        return deliver(core.build(shape, lambda *at: _joined_element(parts, axis, at, dtype)), out)
    joined = _joined_by_writes(parts, axis, shape, dtype)
    return deliver(core.ordered_like(joined, *(parts if is_counted else (first,))), out)


def _joined_by_writes(parts: Any, axis: Any, shape: Any, dtype: Any) -> Any:
    """Each part keeps a loop of its own. The adjoints and the inverses of the writes are slices."""
    joined, start = core.empty(shape, dtype), 0
    for part in parts:
        core.window(joined, axis, start, part.shape[axis])[...] = part
        start += part.shape[axis]
    return joined


def _require_parts(parts: Any) -> None:
    if not at_least(len(parts), 1):
        raise ValueError("need at least one array to join")


def _joined_element(parts: Any, axis: Any, at: Any, dtype: Any) -> Any:
    length = parts[0].shape[axis]
    if len(parts) == 1 or at[axis] < length:
        return core.cast(core.element(parts[0], at), dtype)
    return _joined_element(parts[1:], axis, core.replaced(at, axis, at[axis] - length), dtype)


def _converted(rows: Any, dtype: Any, casting: Any) -> Any:
    """An array that stands for the sequence of its rows."""
    _require_parts(rows)
    return rows if dtype is None else rows.astype(dtype, casting=casting)


def _joined_rows(rows: Any, axis: Any) -> Any:
    if axis is None:
        return rows.flatten()
    axis, shape = core.axis(axis, rows.ndim - 1), rows.shape[1:]
    return np.moveaxis(rows, 0, axis).copy().reshape(core.replaced(shape, axis, len(rows) * shape[axis]))


@implements(np.stack)
def stack(
    arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    _require_parts(arrays)
    if core.is_array(arrays) or not core.is_known(len(arrays)):
        rows = _converted(np.asarray(arrays), dtype if out is None else out.dtype, casting)
        return deliver(np.array(np.moveaxis(rows, 0, axis)), out)
    parts = [np.expand_dims(part, core.axis(axis, np.ndim(part) + 1)) for part in arrays]
    return concatenate(parts, axis, out, dtype=dtype, casting=casting)


def _each(function: Any, parts: Any, ranks: Any) -> Any:
    """Each part with more axes. For an array of rows, `ranks[rank]` are the axes that a row of that rank gains."""
    if not core.is_array(parts):
        return [function(part) for part in parts]
    return np.expand_dims(parts, ranks[parts.ndim - 1]) if parts.ndim <= len(ranks) else parts


@implements(np.vstack)
def vstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    return concatenate(_each(np.atleast_2d, tup, ((1, 2), 1)), dtype=dtype, casting=casting)


@implements(np.hstack)
def hstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    _require_parts(tup)
    parts = _each(np.atleast_1d, tup, (1,))
    return concatenate(parts, 0 if parts[0].ndim == 1 else 1, dtype=dtype, casting=casting)


@implements(np.dstack)
def dstack(tup: Any) -> Any:
    return concatenate(_each(np.atleast_3d, tup, ((1, 2, 3), (1, 3), 3)), 2)


@implements(np.column_stack)
def column_stack(tup: Any) -> Any:
    def column(part: Any) -> Any:
        return np.atleast_2d(part).T if np.ndim(part) < 2 else part

    return concatenate(_each(column, tup, ((1, 2), 2)), 1)


@implements(np.block)
def block(arrays: Any) -> Any:
    def depth_of(item: Any) -> Any:
        if isinstance(item, tuple):
            raise TypeError("only lists can be used to arrange blocks")
        if not isinstance(item, list):
            return 0
        depths = [depth_of(inner) for inner in item]
        if not depths or min(depths) != max(depths):
            raise ValueError("the lists of blocks must be equally deep, and not empty")
        return depths[0] + 1

    def rank_of(item: Any) -> Any:
        return max([rank_of(inner) for inner in item]) if isinstance(item, list) else np.ndim(item)

    def assemble(item: Any, depth: Any) -> Any:
        if depth == 0:
            return np.array(item, ndmin=rank)
        return concatenate([assemble(inner, depth - 1) for inner in item], -depth)

    rank = max(depth_of(arrays), rank_of(arrays))
    return assemble(arrays, depth_of(arrays))


@implements(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> Any:
    return concatenate((arr, values), axis)


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    a = np.asarray(a)
    if axis is None and a.ndim != 1:
        return roll(a.ravel(), shift, 0).reshape(a.shape)
    shifts, axes = as_tuple(shift), as_tuple(0 if axis is None else axis)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ValueError("shape mismatch: `shift` and `axis` cannot be broadcast together")
    count = len(axes) if len(shifts) == 1 else len(shifts)
    for k in range(count):
        a = _roll_axis(a, int(shifts[k % len(shifts)]), core.axis(axes[k % len(axes)], a.ndim))
    return a if count else np.array(a)


def _roll_axis(a: Any, shift: Any, axis: Any) -> Any:
    size = a.shape[axis]
    if core.holds(shift) and core.holds(size - shift):
        ahead = shift
    elif core.holds(-shift) and core.holds(size + shift):
        ahead = size + shift
    else:
        ahead = shift % max(size, 1)

    def source(*at: Any) -> Any:
        if core.is_transformed():
            # A single read is a gather, which has an inverse.
            wrapped = at[axis] - ahead + (size if at[axis] < ahead else 0)
            return core.element(a, core.replaced(at, axis, wrapped))
        if at[axis] < ahead:
            return core.element(a, core.replaced(at, axis, at[axis] - ahead + size))
        return core.element(a, core.replaced(at, axis, at[axis] - ahead))

    return core.build(a.shape, source)


@implements(np.repeat)
@method(np.ndarray, "repeat")
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    a, axis = flattened(a, axis)
    if np.ndim(repeats) == 0:
        (times,) = core.new_shape(int(repeats))
        return core.ordered_like(_repeated(a, core.replaced((1,) * a.ndim, axis, times), False))
    counts = np.broadcast_to(integer_array(repeats), a.shape[axis])
    if np.any(counts < 0):
        raise ValueError("repeats may not contain negative values.")
    if np.sum(counts, dtype=float) >= 2.0**62:
        raise ValueError("array is too big")
    sources, filled = np.empty(counts.sum(), np.intp), np.int64(0)
    for i in range(len(counts)):
        for _ in range(counts[i]):
            core.write(sources, (filled,), i)
            filled += 1
    return gather(a, sources, axis)


def gather(a: Any, positions: Any, axis: Any) -> Any:
    """`np.take` at positions that are known to be in bounds."""
    end = axis + positions.ndim
    return core.ordered_like(
        core.build(
            a.shape[:axis] + positions.shape + a.shape[axis + 1 :],
            lambda *at: core.element(a, (*at[:axis], core.element(positions, at[axis:end]), *at[end:])),
        )
    )


@implements(np.tile)
def tile(A: Any, reps: Any) -> Any:
    counts = core.new_shape(reps)
    a = np.array(A, copy=None, ndmin=len(counts))
    return _repeated(a, (1,) * (a.ndim - len(counts)) + counts, True)


def _is_one(size: Any) -> Any:
    return core.is_known(size) and size == 1


def _repeated(a: Any, counts: Any, as_a_whole: Any) -> Any:
    """Along each axis, so many copies of the whole axis, or of each element in turn."""
    shape = core.new_shape([size * count for size, count in zip(a.shape, counts, strict=True)])

    def source(at: Any) -> Any:
        return [
            remainder(at[k], a.shape[k]) if as_a_whole else quotient(at[k], counts[k]) for k in range(len(at))
        ]

    if a.ndim == 0 or _is_one(a.shape[-1]) or _is_one(counts[-1]):
        return core.build(shape, lambda *at: core.element(a, source(at)))

    # Counting the copies along the last axis keeps a division out of the innermost loop.
    def write(*point: Any) -> Any:
        index = point[-1] if as_a_whole else point[-2]
        place = offset(point[-2:], (last[1], 1))
        return (*point[:-2], place), core.element(a, (*source(point[:-2]), index))

    result = core.ordered_like(core.empty(shape, a.dtype), a)
    last = (counts[-1], a.shape[-1]) if as_a_whole else (a.shape[-1], counts[-1])
    core.scatter(result, shape[:-1] + last, write)
    return result


@implements(np.resize)
def resize(a: Any, new_shape: Any) -> Any:
    flat, shape = np.ravel(a), core.new_shape(new_shape)
    if not at_least(len(flat), 1):
        return np.zeros(shape, flat.dtype)
    size = core.new_shape(core.count(shape))
    return core.build(size, lambda i: core.element(flat, (remainder(i, len(flat)),))).reshape(shape)


def _position(index: Any, size: Any, last: Any) -> Any:
    """An index that may count from the end, and may be as large as `last`."""
    if index < -size or index > last:
        raise IndexError(f"index {index} is out of bounds for an axis with size {size}")
    return index + size if index < 0 else index


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    a, axis = flattened(arr, axis)
    size = a.shape[axis]
    if isinstance(obj, (int, np.integer)) and not isinstance(obj, bool):
        gap = _position(int(obj), size, size - 1)
        return core.build(
            core.replaced(a.shape, axis, max(size - 1, 0)),
            lambda *at: core.element(a, core.replaced(at, axis, at[axis] + (1 if at[axis] >= gap else 0))),
        )
    kept = np.ones(size, bool)
    if not isinstance(obj, slice) and core.dtype_of(obj).kind == "b":
        same_shape(np.shape(obj), (size,), "a boolean argument to delete must match the length of the axis")
    kept[obj if isinstance(obj, slice) or core.is_array(obj) else list(obj)] = False
    return gather(a, np.flatnonzero(kept), axis)


@implements(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    a, axis = flattened(arr, axis)
    size = a.shape[axis]
    if isinstance(obj, slice) or core.dtype_of(obj).kind == "b":
        core.refuse("`insert` at a slice or a mask is not supported", "pass the positions as integers")
    if np.ndim(obj) > 1:
        raise ValueError("index array argument obj to insert must be one dimensional or scalar")
    places = integer_array(obj)
    if places.size == 1:
        place = _position(places.item(), size, size)
        new = np.array(values, a.dtype, ndmin=a.ndim)
        new = new if places.ndim else np.moveaxis(new, 0, axis)
        middle = np.empty(core.replaced(a.shape, axis, new.shape[axis]), a.dtype)
        middle[...] = new
        parts = a[along(axis, slice(place))], middle, a[along(axis, slice(place, None))]
        return concatenate(parts, axis)
    return _insert_apart(a, np.atleast_1d(places), values, axis)


def _insert_apart(a: Any, places: Any, values: Any, axis: Any) -> Any:
    size, count = a.shape[axis], len(places)
    if np.any((places < -size) | (places > size)):
        raise IndexError(f"an index is out of bounds for an axis with size {size}")
    places = np.where(places < 0, places + size, places)
    places[np.argsort(places)] += np.arange(count)
    is_old = np.ones(size + count, bool)
    is_old[places] = False
    longer = np.empty_like(a, shape=core.replaced(a.shape, axis, size + count))
    longer[along(axis, places)] = values
    longer[along(axis, np.flatnonzero(is_old))] = a
    return longer
