"""Views: the same elements along other axes, in another shape or in another direction."""

from __future__ import annotations

from typing import Any

import numpy as np

from volte.frontend.registry import attribute, implements, method
from volte.library import core
from volte.library.common import along, as_tuple, at_least, flag, integer_array, require_option, unwrapped
from volte.library.strides import repeating


@implements(np.transpose, np.permute_dims)
def transpose(a: Any, axes: Any = None) -> Any:
    a = np.asarray(a)
    order = tuple(reversed(range(a.ndim))) if axes is None else core.axes(axes, a.ndim)
    if len(order) != a.ndim:
        raise ValueError("axes don't match array")
    return core.view(a, core.pick(a.shape, order), lambda *at: core.interleave((), at, order))


@attribute(np.ndarray, "T")
@method(np.ndarray, "transpose")
def transpose_(a: Any, *axes: Any) -> Any:
    if not core.is_array(a):
        return a
    return transpose(a, axes[0] if len(axes) == 1 else axes or None)


@implements(np.swapaxes)
@method(np.ndarray, "swapaxes")
def swapaxes(a: Any, axis1: Any, axis2: Any) -> Any:
    first, second = core.axis(axis1, np.ndim(a)), core.axis(axis2, np.ndim(a))
    return transpose(a, core.replaced(core.replaced(tuple(range(np.ndim(a))), first, second), second, first))


@implements(np.matrix_transpose)
@attribute(np.ndarray, "mT")
def matrix_transpose(x: Any, /) -> Any:
    if np.ndim(x) < 2:
        raise ValueError("matrix transpose with ndim < 2 is undefined")
    return swapaxes(x, -1, -2)


@implements(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    moved, places = core.axes(source, np.ndim(a)), core.axes(destination, np.ndim(a))
    if len(moved) != len(places):
        raise ValueError("`source` and `destination` arguments must have the same number of elements")
    return transpose(a, core.interleave(core.others(moved, np.ndim(a)), moved, places))


@implements(np.rollaxis)
def rollaxis(a: Any, axis: Any, start: Any = 0) -> Any:
    axis, start = core.axis(axis, a.ndim), core.static(start, "`start`")
    place = start if start == a.ndim else core.axis(start, a.ndim)
    return moveaxis(a, axis, place - 1 if axis < place else place)


def _is_fortran(a: Any, order: Any) -> Any:
    require_option(order, ("C", "F", "A", "K", None), "order")
    if order in ("A", "K") and np.ndim(a) > 1:
        core.refuse(f"`order={order!r}` depends on how the array lies in memory", 'use "C" or "F"')
    return order == "F"


@implements(np.reshape)
def reshape(a: Any, /, shape: Any, order: Any = "C") -> Any:
    if _is_fortran(a, order):
        return core.reshape(transpose(a), as_tuple(shape)[::-1]).T
    return core.reshape(np.asarray(a), unwrapped(shape))


@method(np.ndarray, "reshape")
def reshape_(a: Any, *shape: Any, order: Any = "C") -> Any:
    return reshape(a, shape[0] if len(shape) == 1 else shape, order)


@implements(np.ravel)
@method(np.ndarray, "ravel")
def ravel(a: Any, order: Any = "C") -> Any:
    a = transpose(a) if _is_fortran(a, order) else np.asarray(a)
    return core.reshape(core.contiguous(a), (a.size,))


@method(np.ndarray, "flatten")
def flatten(a: Any, order: Any = "C") -> Any:
    return ravel((transpose(a) if _is_fortran(a, order) else np.asarray(a)).copy())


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
        axis = [k for k in range(a.ndim) if core.static(a.shape[k] == 1, "which axes have length one")]
    removed = core.axes(axis, a.ndim)
    for k in removed:
        core.same_size(a.shape[k], 1, "cannot select an axis to squeeze out which has size not equal to one")
    shape = core.pick(a.shape, core.others(removed, a.ndim))
    return core.view(a, shape, lambda *at: core.interleave(at, (0,) * len(removed), removed))


def _with_axes(arrays: Any, added: Any) -> Any:
    """`added[rank]` are the new axes of an array of that rank."""
    views = [expand_dims(a, added[np.ndim(a)]) if np.ndim(a) < len(added) else np.asarray(a) for a in arrays]
    return views[0] if len(views) == 1 else tuple(views)


@implements(np.atleast_1d)
def atleast_1d(*arys: Any) -> Any:
    return _with_axes(arys, (0,))


@implements(np.atleast_2d)
def atleast_2d(*arys: Any) -> Any:
    return _with_axes(arys, ((0, 1), 0))


@implements(np.atleast_3d)
def atleast_3d(*arys: Any) -> Any:
    return _with_axes(arys, ((0, 1, 2), (0, 2), 2))


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any) -> Any:
    return core.broadcast_to(np.asarray(array), core.new_shape(shape))


@implements(np.broadcast_shapes)
def broadcast_shapes(*args: Any) -> Any:
    return core.broadcast_shapes(*[core.new_shape(shape) for shape in args])


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any) -> Any:
    shape = core.broadcast_shapes(*[np.shape(a) for a in args])

    def stretch(a: Any) -> Any:
        fits = a.ndim == len(shape)
        for size, wanted in zip(a.shape, shape, strict=False):
            fits = fits and core.holds(size - wanted) and core.holds(wanted - size)
        return a if fits else repeating(core.broadcast_to(a, shape))

    return tuple([stretch(np.asarray(a)) for a in args])


@implements(np.flip)
def flip(m: Any, axis: Any = None) -> Any:
    flipped = core.axes(axis, np.ndim(m))
    return np.asarray(m)[tuple([slice(None, None, -1 if k in flipped else 1) for k in range(np.ndim(m))])]


@implements(np.flipud)
def flipud(m: Any) -> Any:
    return flip(m, 0)


@implements(np.fliplr)
def fliplr(m: Any) -> Any:
    return flip(m, 1)


@implements(np.rot90)
def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    first, second = core.axes(axes, np.ndim(m))
    turns = core.static(k % 4, "`k`")
    flipped = flip(m, ((), (second,), (first, second), (first,))[turns])
    return swapaxes(flipped, first, second) if turns % 2 else flipped


@implements(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Any:
    x, window = np.asarray(x), core.new_shape(window_shape)
    axes = tuple(range(x.ndim)) if axis is None else [core.axis(k, x.ndim) for k in as_tuple(axis)]
    if len(axes) != len(window):
        raise ValueError("window_shape must have one length for each axis")
    shape = x.shape
    for k, length in zip(axes, window, strict=True):
        if not at_least(shape[k], length):
            raise ValueError("window shape cannot be larger than input array shape")
        shape = core.replaced(shape, k, shape[k] - length + 1)

    def source(*at: Any) -> Any:
        place = at[: x.ndim]
        for k, offset in zip(axes, at[x.ndim :], strict=True):
            place = core.replaced(place, k, place[k] + offset)
        return place

    return core.view(x, shape + window, source, False)


@implements(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    ary = np.asarray(ary)
    axis = core.axis(axis, ary.ndim)
    if np.ndim(indices_or_sections):
        if core.is_known(len(indices_or_sections)):
            cuts: Any = (None, *indices_or_sections, None)
        else:
            cuts = np.concatenate(([0], integer_array(indices_or_sections), ary.shape[axis : axis + 1]))
        return [ary[along(axis, slice(cuts[k], cuts[k + 1]))] for k in range(len(cuts) - 1)]
    count = int(indices_or_sections)
    if count <= 0:
        raise ValueError("number sections must be larger than 0.")
    length, longer = divmod(ary.shape[axis], count)
    return [
        core.window(ary, axis, k * length + min(k, longer), length + min(k + 1, longer) - min(k, longer))
        for k in range(count)
    ]


@implements(np.split)
def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    if np.ndim(indices_or_sections) == 0:
        rest = np.shape(ary)[axis] % int(indices_or_sections)
        core.same_size(rest, 0, "array split does not result in an equal division")
    return array_split(ary, indices_or_sections, axis)


def _split_of_rank(ary: Any, indices_or_sections: Any, axis: Any, rank: Any) -> Any:
    if np.ndim(ary) < rank:
        raise ValueError(f"this split only works on arrays of {rank} or more dimensions")
    return split(ary, indices_or_sections, axis)


@implements(np.hsplit)
def hsplit(ary: Any, indices_or_sections: Any) -> Any:
    return _split_of_rank(ary, indices_or_sections, 1 if np.ndim(ary) > 1 else 0, 1)


@implements(np.vsplit)
def vsplit(ary: Any, indices_or_sections: Any) -> Any:
    return _split_of_rank(ary, indices_or_sections, 0, 2)


@implements(np.dsplit)
def dsplit(ary: Any, indices_or_sections: Any) -> Any:
    return _split_of_rank(ary, indices_or_sections, 2, 3)


if hasattr(np, "unstack"):

    @implements(np.unstack)
    def unstack(x: Any, /, *, axis: Any = 0) -> Any:
        rows = moveaxis(x, axis, 0)
        return tuple([rows[k] for k in range(core.static(len(rows), "the number of arrays"))])


@implements(np.trim_zeros)
def trim_zeros(filt: Any, trim: Any = "fb") -> Any:
    require_option(trim.lower(), ("fb", "bf", "f", "b"), "trim")
    if not core.is_array(filt) or filt.ndim != 1:
        core.refuse("`trim_zeros` is supported for arrays with one axis", "slice the array instead")
    positions, kept = np.arange(len(filt)), filt != 0
    first, last = np.min(positions, where=kept, initial=len(filt)), np.max(positions, where=kept, initial=-1)
    return filt[first if "f" in trim.lower() else 0 : last + 1 if "b" in trim.lower() else None]


def flattened(a: Any, axis: Any) -> Any:
    """The array and the axis to work along, for functions to which no axis means all the elements in C order."""
    a = np.asarray(a)
    if axis is None or a.ndim == 0:
        return a if a.ndim == 1 else ravel(a), core.axis(0 if axis is None else axis, 1)
    return a, core.axis(axis, a.ndim)


def keeping(values: Any, axes: Any, keepdims: Any) -> Any:
    """The result of a reduction, with the reduced axes put back if that is asked for."""
    return expand_dims(values, axes) if flag(keepdims, "keepdims") and axes else values
