"""Choosing elements by conditions and by positions, for reading and for writing."""

from __future__ import annotations

from typing import Any

import numpy as np

from volte.frontend.registry import implements, method
from volte.library import core
from volte.library.common import (
    along,
    at_least,
    choose,
    deliver,
    each,
    elementwise_map,
    integer_array,
    operand,
    require_option,
    unwrapped,
)
from volte.library.layout import flattened


@implements(np.where)
def where(condition: Any, /, *choices: Any) -> Any:
    if len(choices) == 0:
        return nonzero(condition)
    if len(choices) != 2:
        raise ValueError("either both or neither of x and y should be given")
    first, second = operand(choices[0]), operand(choices[1])
    dtype = core.result_type(first, second)
    return elementwise_map(
        lambda chosen, x, y: choose(core.cast(chosen, bool), core.cast(x, dtype), core.cast(y, dtype)),
        operand(condition),
        first,
        second,
    )


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    conditions, choices = [np.asarray(item) for item in condlist], [operand(item) for item in choicelist]
    if len(conditions) != len(choices) or len(conditions) == 0:
        raise ValueError("list of cases must be same length as list of conditions, and not empty")
    dtype = np.result_type(*choices, operand(default))
    chosen = np.asarray(default).astype(dtype)
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        if condition.dtype.kind != "b":
            raise TypeError("invalid entry in condlist: should be boolean ndarray")
        chosen = where(condition, np.asarray(choice).astype(dtype), chosen)
    return chosen


@implements(np.piecewise)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    x = np.asarray(x)
    if x.ndim == 0:
        return piecewise(
            x[None], [[item] for item in np.atleast_1d(condlist)], funclist, *args, **kw
        ).reshape(())
    conditions = [np.asarray(item, bool) for item in ([condlist] if np.ndim(condlist) == 1 else condlist)]
    if len(funclist) == len(conditions) + 1:
        conditions.append(~np.any(np.stack(conditions), axis=0))
    if len(funclist) != len(conditions):
        raise ValueError("there must be as many functions as conditions, or one more")
    y = np.zeros_like(x)
    for condition, piece in zip(conditions, tuple(funclist), strict=True):
        if np.isscalar(piece) or core.is_array(piece):
            y[condition] = piece
        elif condition.any():
            y[condition] = piece(x[condition], *args, **kw)
    return y


def bounded(positions: Any, size: Any, mode: Any) -> Any:
    """Positions brought into an axis as the mode says. Raising is left to the caller."""
    require_option(mode, ("raise", "wrap", "clip"), "mode")
    return (
        positions
        if mode == "raise"
        else positions % size
        if mode == "wrap"
        else np.clip(positions, 0, size - 1)
    )


@implements(np.choose)
@method(np.ndarray, "choose")
def choose_(a: Any, choices: Any, out: Any = None, mode: Any = "raise") -> Any:
    positions = bounded(integer_array(a), len(choices), mode)
    if np.any((positions < 0) | (positions >= len(choices))):
        raise ValueError("invalid entry in choice array")
    if core.is_array(choices):
        shape = core.broadcast_shapes(positions.shape, choices.shape[1:])
        rows = np.broadcast_to(np.moveaxis(choices, 0, -1), (*shape, len(choices)))
        chosen = core.build(
            shape, lambda *at: core.element(rows, (*at, core.stretched_element(positions, shape, at)))
        )
    else:
        chosen = select([positions == k for k in range(len(choices))], choices, False)
    return deliver(unwrapped(chosen), out)


@implements(np.flatnonzero)
def flatnonzero(a: Any) -> Any:
    return nonzero(flattened(a, None)[0])[0]


@implements(np.nonzero)
@method(np.ndarray, "nonzero")
def nonzero(a: Any) -> Any:
    if np.ndim(a) == 0:
        raise ValueError("Calling nonzero on 0d arrays is not allowed")
    return core.nonzero(np.asarray(a, bool))


@implements(np.argwhere)
def argwhere(a: Any) -> Any:
    return np.stack(nonzero(np.atleast_1d(a))).T[:, : np.ndim(a)]


@implements(np.take)
@method(np.ndarray, "take")
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Any:
    a, axis = flattened(a, axis)
    taken = a[along(axis, np.asarray(bounded(integer_array(indices), a.shape[axis], mode)))]
    return deliver(core.ordered_like(taken) if core.is_array(taken) else taken, out)


def _along_axis_key(a: Any, indices: Any, axis: Any) -> Any:
    if indices.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    if indices.ndim != a.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    return core.replaced(np.indices(a.shape, sparse=True), axis, indices)


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    a, axis = flattened(arr, axis)
    return a[_along_axis_key(a, indices, axis)]


@implements(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    a, axis = flattened(arr, axis)
    a[_along_axis_key(a, indices, axis)] = values


@implements(np.put)
def put(a: Any, ind: Any, v: Any, mode: Any = "raise") -> None:
    positions, values = bounded(np.ravel(integer_array(ind)), a.size, mode), np.asarray(v, a.dtype)
    if not at_least(values.size, 1):
        return
    if np.any((positions < -a.size) | (positions >= a.size)):
        raise IndexError(f"an index is out of bounds for an array of size {a.size}")
    key = np.unravel_index(np.where(positions < 0, positions + a.size, positions), np.atleast_1d(a).shape)
    np.atleast_1d(a)[key] = np.resize(values, len(positions))


@method(np.ndarray, "put")
def put_(a: Any, indices: Any, values: Any, mode: Any = "raise") -> None:
    put(a, indices, values, mode)


def _mask_for(a: Any, mask: Any) -> Any:
    core.same_size(np.size(mask), a.size, "mask and data must be the same size")
    return np.reshape(np.asarray(mask, bool), a.shape)


def _safely(values: Any, dtype: Any) -> Any:
    return values.astype(dtype, casting="safe") if core.is_array(values) else np.asarray(values, dtype)


@implements(np.putmask)
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    mask, values = _mask_for(a, mask), _safely(values, a.dtype)
    if at_least(values.size, 1):
        a[...] = where(mask, np.resize(values, a.shape) if values.ndim else values, a)


@implements(np.place)
def place(arr: Any, mask: Any, vals: Any) -> None:
    positions, values = flatnonzero(_mask_for(arr, mask)), _safely(vals, arr.dtype)
    if not at_least(values.size, 1) and len(positions) > 0:
        raise ValueError("Cannot insert from an empty array!")
    put(arr, positions, values)


@implements(np.compress)
def compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> Any:
    if np.ndim(condition) != 1:
        raise ValueError("condition must be a 1-d array")
    return take(a, flatnonzero(condition), axis, out)


@method(np.ndarray, "compress")
def compress_(a: Any, condition: Any, axis: Any = None, out: Any = None) -> Any:
    return compress(condition, a, axis, out)


@implements(np.extract)
def extract(condition: Any, arr: Any) -> Any:
    return take(arr, flatnonzero(condition))


def _vectorized(function: Any, otypes: Any, arguments: Any) -> Any:
    operands = [np.asarray(argument) for argument in arguments]
    shape = core.broadcast_shapes(*[values.shape for values in operands])
    if otypes is None and not at_least(core.count(shape), 1):
        raise ValueError("cannot call `vectorize` on size 0 inputs unless `otypes` is set")
    if otypes is None:
        # NumPy takes the type from a call on its own scalars, and then passes Python's.
        sample = function(*[core.element(values, (0,) * values.ndim) for values in operands])
    if not (np.isscalar(sample) if otypes is None else len(otypes) == 1):
        core.refuse("`vectorize` is supported for functions that return one number", "write a loop")
    results = np.empty(shape, core.dtype_of(sample) if otypes is None else otypes[0])

    def visit(*at: Any) -> None:
        results[at] = function(*[core.stretched_element(values, shape, at).item() for values in operands])

    each(shape, visit)
    return results


@implements(np.vectorize)
def vectorize(pyfunc: Any, otypes: Any = None) -> Any:
    return lambda *arguments: _vectorized(pyfunc, otypes, arguments)


@core.primitive
def _excludes(_: Any, made: Any) -> bool:
    return bool(made.excluded)


@method(np.vectorize, "__call__")
def call_vectorized(made: Any, *arguments: Any) -> Any:
    if made.signature is not None or _excludes(made):
        core.refuse("`vectorize` with `signature` or `excluded` is not supported", "write a loop")
    return _vectorized(made.pyfunc, made.otypes, arguments)


@implements(np.apply_along_axis)
def apply_along_axis(func1d: Any, axis: Any, arr: Any, *args: Any, **kwargs: Any) -> Any:
    axis = core.axis(axis, np.ndim(arr))
    lanes = np.moveaxis(arr, axis, -1)
    outer = lanes.shape[:-1]
    if not at_least(core.count(outer), 1):
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    first = np.asarray(func1d(lanes[(0,) * len(outer)], *args, **kwargs))
    results = np.empty(outer + first.shape, first.dtype)
    results[(0,) * len(outer)] = first

    def visit(*at: Any) -> None:
        if sum(at) > 0:
            results[at] = func1d(lanes[at], *args, **kwargs)

    each(outer, visit)
    added = tuple(range(len(outer), results.ndim))
    return np.moveaxis(results, added, tuple(range(axis, axis + first.ndim)))
