"""Sorting and searching. Every sort is stable, whatever `kind` asks for."""

from __future__ import annotations

from typing import Any

import numpy as np

from volte.frontend.registry import implements, method
from volte.library import core, ordering
from volte.library.common import (
    at_least,
    choose,
    doublings,
    each,
    elementwise_map,
    flag,
    integer_array,
    is_complex,
    is_nan,
    one_if,
    require_option,
    same_shape,
    unwrapped,
)
from volte.library.joining import gather
from volte.library.layout import flattened
from volte.library.ordering import SHORT_RUN, comes_before
from volte.library.radix import radix_sort


def _check_kind(kind: Any, order: Any, stable: Any) -> None:
    require_option(kind, (None, "quicksort", "mergesort", "heapsort", "stable"), "kind")
    if order is not None:
        raise ValueError("Cannot specify order when the array has no fields.")
    if kind is not None and stable is not None:
        raise ValueError("`kind` and `stable` parameters can't be provided at the same time.")


def _sort_lanes(a: Any, axis: Any, gives_origins: Any) -> Any:
    result = np.empty(a.shape, np.intp) if gives_origins else np.empty_like(a)
    lanes, targets, length = np.moveaxis(a, axis, -1), np.moveaxis(result, axis, -1), a.shape[axis]

    def place(*at: Any) -> Any:
        rank = ordering.rank_of(length, lambda i: core.element(lanes, (*at[:-1], i)), at[-1])
        return (*at[:-1], rank), at[-1] if gives_origins else core.element(lanes, at)

    def sort_lane(*lane: Any) -> None:
        keys, origins = radix_sort(length, lambda i: core.element(lanes, (*lane, i)), a.dtype)
        targets[lane] = origins if gives_origins else keys

    if length <= SHORT_RUN:
        core.scatter(targets, lanes.shape, place)
    elif core.is_on_gpu():
        keys, origins = ordering.merge_sort(lanes.shape, lambda *at: core.element(lanes, at))
        targets[...] = origins if gives_origins else keys
    else:
        each(lanes.shape[:-1], sort_lane)
    return result


def _gather_along(a: Any, origins: Any, axis: Any) -> Any:
    return core.build(
        a.shape, lambda *at: core.element(a, core.replaced(at, axis, core.element(origins, at)))
    )


@implements(np.argsort)
@method(np.ndarray, "argsort")
def argsort(a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None) -> Any:
    _check_kind(kind, order, stable)
    a, axis = flattened(a, axis)
    if is_complex(a):
        return lexsort((a.imag, a.real, ordering.complex_rank(a)), axis)
    return _sort_lanes(a, axis, True)


@implements(np.sort)
def sort(a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None) -> Any:
    _check_kind(kind, order, stable)
    a, axis = flattened(a, axis if axis is None else core.axis(axis, np.ndim(a)))
    if is_complex(a) or core.is_transformed():
        # A derivative then sees one gather instead of the passes.
        return _gather_along(a, argsort(a, axis), axis)
    return _sort_lanes(a, axis, False)


@method(np.ndarray, "sort")
def sort_(a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None) -> None:
    a[...] = sort(a, core.index(axis), kind, order, stable=stable)


@implements(np.lexsort)
def lexsort(keys: Any, axis: Any = -1) -> Any:
    if len(keys) == 0:
        raise TypeError("need sequence of keys with len > 0 in lexsort")
    first = np.asarray(keys[0])
    axis = core.axis(axis, first.ndim)
    order = argsort(first, axis)
    for key in keys[1:]:
        same_shape(np.shape(key), first.shape, "all keys need to be the same shape")
        order[...] = _gather_along(order, argsort(_gather_along(np.asarray(key), order, axis), axis), axis)
    return order


@implements(np.argpartition)
@method(np.ndarray, "argpartition")
def argpartition(a: Any, kth: Any, axis: Any = -1, kind: Any = "introselect") -> Any:
    require_option(kind, ("introselect",), "kind")
    a, axis = flattened(a, axis)
    length, ranks = a.shape[axis], integer_array(kth)
    if not at_least(a.size, 1):
        return np.empty(a.shape, np.intp)
    if np.any((ranks < -length) | (ranks >= length)):
        raise ValueError(f"kth is out of bounds ({length})")
    if ranks.ndim or is_complex(a) or core.is_on_gpu():
        return argsort(a, axis)
    result = np.empty(a.shape, np.intp)
    lanes, targets = np.moveaxis(a, axis, -1), np.moveaxis(result, axis, -1)
    each(lanes.shape[:-1], lambda *lane: _split(lanes[lane], targets[lane], ranks % length))
    return result


def _split(values: Any, origins: Any, rank: Any) -> None:
    """Positions in four groups: below the key of this rank, equal to it, above it, and NaN."""

    def key(i: Any) -> Any:
        return core.element(values, (i,))

    def group(i: Any) -> Any:
        return one_if(~(key(i) < pivot)) + one_if(~(key(i) <= pivot)) + one_if(is_nan(key(i)))

    length = len(values)
    pivot = ordering.quickselect(length, ordering.without_nan(key, values.dtype), values.dtype, rank)
    cursors = [np.int64(0), *[ordering.count_where(length, lambda i: group(i) < k) for k in (1, 2, 3)]]
    for i in range(length):
        found = group(i)
        core.write(origins, (sum([choose(found == k, cursors[k], 0) for k in range(4)]),), i)
        cursors = [cursors[k] + one_if(found == k) for k in range(4)]


@implements(np.partition)
def partition(a: Any, kth: Any, axis: Any = -1, kind: Any = "introselect") -> Any:
    a, axis = flattened(a, axis if axis is None else core.axis(axis, np.ndim(a)))
    return _gather_along(a, argpartition(a, kth, axis, kind), axis)


@method(np.ndarray, "partition")
def partition_(a: Any, kth: Any, axis: Any = -1, kind: Any = "introselect") -> None:
    a[...] = partition(a, kth, core.index(axis), kind)


# Searching


def searcher(table: Any, side: Any) -> Any:
    """The function from a number of the table's type to its place in the table."""
    table, steps = np.array(table), doublings(len(table) + 1)

    def search(value: Any) -> Any:
        def is_before(i: Any) -> Any:
            entry = core.element(table, (i,))
            return comes_before(entry, value) if side == "left" else ~comes_before(value, entry)

        return ordering.bisect(len(table), steps, is_before)

    return search


@implements(np.searchsorted)
@method(np.ndarray, "searchsorted")
def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    require_option(side, ("left", "right"), "side")
    table, values = np.asarray(a), np.asarray(v)
    if table.ndim != 1:
        raise ValueError("the array to search must have one axis")
    if sorter is not None:
        order = integer_array(sorter)
        same_shape(order.shape, table.shape, "sorter.size must equal a.size")
        if np.any((order < 0) | (order >= len(table))):
            raise ValueError("Sorter index out of range.")
        table = gather(table, order, 0)
    dtype = np.result_type(table, values)
    search = searcher(np.asarray(table, dtype), side)
    if values.ndim == 0:
        return search(core.cast(values[()], dtype))
    return core.ordered_like(elementwise_map(lambda value: search(core.cast(value, dtype)), values))


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: Any = False) -> Any:
    if is_complex(x) or is_complex(bins):
        raise TypeError("x and bins may not be complex")
    edges = np.asarray(bins)
    if edges.ndim != 1:
        raise ValueError("bins must have one axis")
    rises = not np.any(edges[1:] < edges[:-1])
    if not rises and np.any(edges[1:] > edges[:-1]):
        raise ValueError("bins must be monotonically increasing or decreasing")
    places = searchsorted(np.where(rises, edges, edges[::-1]), x, "left" if flag(right, "right") else "right")
    return unwrapped(np.where(rises, places, len(edges) - places))
