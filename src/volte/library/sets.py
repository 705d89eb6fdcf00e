"""Arrays as sets: their distinct elements, membership, unions and intersections."""

from __future__ import annotations

from typing import Any

import numpy as np

from volte.frontend.context import Context
from volte.frontend.registry import implements
from volte.frontend.values import Value
from volte.library import core
from volte.library.common import (
    elementwise_map,
    flag,
    is_inexact,
    is_nan,
    require_option,
)
from volte.library.joining import gather
from volte.library.layout import flattened
from volte.library.ordering import SHORT_RUN
from volte.library.sorting import argsort, lexsort, searcher, sort


def _starts(length: Any, differs: Any) -> Any:
    """Whether each element of a sorted run is the first of its kind."""
    return core.build((length,), lambda i: core.cast(i == 0, bool) | differs(max(i - 1, 0), i))


@implements(np.unique)
def unique(
    ar: Any,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    axis: Any = None,
    *,
    equal_nan: Any = True,
    sorted: Any = True,
) -> Any:
    """`sorted=False` leaves the order open, so the sorted one will do."""
    a, position = flattened(ar, axis if axis is None else core.axis(axis, np.ndim(ar)))
    wants_index, wants_inverse = flag(return_index, "return_index"), flag(return_inverse, "return_inverse")
    length = a.shape[position]
    if a.ndim > 1:
        columns = np.moveaxis(a, position, -1).copy().reshape(a.size // max(length, 1), length)
        order = lexsort(columns[::-1]) if len(columns) else np.arange(length)
        rows = gather(columns.T, order, 0)
        is_first = _starts(
            length,
            lambda i, j: core.fold(
                "bitwise_or",
                rows.shape[1:],
                lambda k: core.element(rows, (i, k)) != core.element(rows, (j, k)),
            ),
        )
        ordered = gather(a, order, position)
    else:
        order = argsort(a) if wants_index or wants_inverse else None
        ordered = sort(a) if order is None else gather(a, order, 0)

        def differs(i: Any, j: Any) -> Any:
            first = core.element(ordered, (i,))
            return (first != core.element(ordered, (j,))) & (not (is_nan(first) & bool(equal_nan)))

        is_first = _starts(length, differs)
    firsts = np.flatnonzero(is_first)
    results = [gather(ordered, firsts, position)]
    if wants_index:
        results.append(gather(order, firsts, 0))
    if wants_inverse:
        inverse, kinds = np.empty(length, np.intp), np.cumsum(is_first) - 1
        core.scatter(inverse, (length,), lambda i: ((core.element(order, (i,)),), core.element(kinds, (i,))))
        results.append(inverse.reshape(np.shape(ar)) if axis is None else inverse)
    if flag(return_counts, "return_counts"):
        results.append(np.diff(firsts, append=length))
    return results[0] if len(results) == 1 else tuple(results)


@core.primitive
def _as_result_of(context: Context, function: Any, fields: tuple[Value, ...]) -> Value:
    """The named tuple that this function of NumPy's returns, whose class is private."""
    return type(function(np.zeros(1)))(*fields)


@implements(np.unique_values)
def unique_values(x: Any) -> Any:
    return unique(x, equal_nan=False)


@implements(np.unique_counts)
def unique_counts(x: Any) -> Any:
    return _as_result_of(np.unique_counts, unique(x, return_counts=True, equal_nan=False))


@implements(np.unique_inverse)
def unique_inverse(x: Any) -> Any:
    return _as_result_of(np.unique_inverse, unique(x, return_inverse=True, equal_nan=False))


@implements(np.unique_all)
def unique_all(x: Any) -> Any:
    return _as_result_of(np.unique_all, unique(x, True, True, True, equal_nan=False))


@implements(np.isin)
def isin(
    element: Any, test_elements: Any, assume_unique: Any = False, invert: Any = False, *, kind: Any = None
) -> Any:
    """`assume_unique` and `kind` choose among NumPy's algorithms, which all give one answer."""
    require_option(kind, (None, "sort", "table"), "kind")
    values, members = np.asarray(element), np.ravel(test_elements)
    dtype = np.result_type(values, members)
    if dtype.kind == "f" and not (is_inexact(values) or is_inexact(members)):
        core.refuse("`isin` between signed integers and uint64 is not supported", "convert both to one type")
    if kind == "table" and dtype.kind not in "biu":
        raise ValueError("The 'table' method is only supported for boolean or integer arrays.")
    members, count = np.array(members, dtype), len(members)
    if count <= SHORT_RUN:
        found = elementwise_map(
            lambda value: core.fold("bitwise_or", (count,), lambda k: core.element(members, (k,)) == value),
            values,
        )
    else:
        table = sort(members)
        search = searcher(table, "left")
        found = elementwise_map(
            lambda value: core.element(table, (min(search(core.cast(value, dtype)), count - 1),)) == value,
            values,
        )
    return np.asarray(found != bool(invert))


def _distinct(a: Any, assume_unique: Any) -> Any:
    return np.ravel(a) if flag(assume_unique, "assume_unique") else unique(a)


@implements(np.union1d)
def union1d(ar1: Any, ar2: Any) -> Any:
    return unique(np.append(ar1, ar2))


@implements(np.intersect1d)
def intersect1d(ar1: Any, ar2: Any, assume_unique: Any = False, return_indices: Any = False) -> Any:
    if not flag(return_indices, "return_indices"):
        both = sort(np.append(_distinct(ar1, assume_unique), _distinct(ar2, assume_unique)))
        return both[:-1][both[1:] == both[:-1]]
    (first, first_places), (second, second_places) = unique(ar1, True), unique(ar2, True)
    both, places = np.append(first, second), np.append(first_places, second_places)
    order = argsort(both)
    pairs = np.flatnonzero(both[order[1:]] == both[order[:-1]])
    return both[order[pairs]], places[order[pairs]], places[order[pairs + 1]]


@implements(np.setdiff1d)
def setdiff1d(ar1: Any, ar2: Any, assume_unique: Any = False) -> Any:
    first = _distinct(ar1, assume_unique)
    return first[isin(first, ar2, invert=True)]


@implements(np.setxor1d)
def setxor1d(ar1: Any, ar2: Any, assume_unique: Any = False) -> Any:
    both = np.append(_distinct(ar1, assume_unique), _distinct(ar2, assume_unique))
    values, counts = unique(both, return_counts=True, equal_nan=False)
    return values[counts == 1]
