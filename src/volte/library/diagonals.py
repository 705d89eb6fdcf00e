"""Diagonals and triangles of matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

from volte.frontend.registry import implements, method
from volte.library import core
from volte.library.common import choose, flag, like, same_shape


def _offset(k: Any, rows: Any, columns: Any) -> Any:
    """The diagonal's number, brought to where sums with it cannot overflow."""
    return min(max(core.index(k), -rows), columns)


def _pattern(N: Any, M: Any, k: Any, dtype: Any, holds: Any) -> Any:
    shape = core.new_shape((N, N if M is None else M))
    offset = _offset(k, *shape)
    return core.build(shape, lambda i, j: core.cast(holds(j, i + offset), dtype))


@implements(np.eye)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: Any = "C") -> Any:
    return np.asarray(_pattern(N, M, k, dtype, np.equal), order=order)


@implements(np.identity)
def identity(n: Any, dtype: Any = float) -> Any:
    return eye(n, dtype=dtype)


@implements(np.tri)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    return _pattern(max(N, 0), None if M is None else max(M, 0), k, dtype, np.less_equal)


def _triangle(m: Any, k: Any, keeps: Any) -> Any:
    m = np.asarray(m)
    if m.ndim == 0:
        raise TypeError("a triangle needs an array with at least one axis")
    m = np.broadcast_to(m, m.shape * 2) if m.ndim == 1 else m
    offset = min(max(core.index(k), -m.shape[-2]), m.shape[-1])
    return core.build(
        m.shape, lambda *at: choose(keeps(at[-1], at[-2] + offset), core.element(m, at), like(m, 0))
    )


@implements(np.tril)
def tril(m: Any, k: Any = 0) -> Any:
    return _triangle(m, k, np.less_equal)


@implements(np.triu)
def triu(m: Any, k: Any = 0) -> Any:
    return _triangle(m, k, np.greater_equal)


@implements(np.tril_indices)
def tril_indices(n: Any, k: Any = 0, m: Any = None) -> Any:
    return _band_indices(n, m, k, lambda diagonal, columns: (0, min(max(diagonal + 1, 0), columns)))


@implements(np.triu_indices)
def triu_indices(n: Any, k: Any = 0, m: Any = None) -> Any:
    return _band_indices(n, m, k, lambda diagonal, columns: (min(max(diagonal, 0), columns), columns))


def _band_indices(n: Any, m: Any, k: Any, span: Any) -> Any:
    """`span(diagonal, columns)` gives the first column of a row and its end, from where the diagonal crosses it."""
    rows, columns = core.new_shape((n, n if m is None else m))
    offset = _offset(k, rows, columns)
    count = core.fold("add", (rows,), lambda i: span(i + offset, columns)[1] - span(i + offset, columns)[0])
    row_of, column_of, filled = np.empty(count, np.intp), np.empty(count, np.intp), np.int64(0)
    for i in range(rows):
        first, end = span(i + offset, columns)
        length = max(end - first, 0)
        core.window(row_of, 0, filled, length)[...] = i
        core.window(column_of, 0, filled, length)[...] = np.arange(length) + first
        filled += length
    return row_of, column_of


def _matrix_shape(arr: Any) -> Any:
    if arr.ndim != 2:
        raise ValueError("input array must be 2-d")
    return arr.shape


@implements(np.tril_indices_from)
def tril_indices_from(arr: Any, k: Any = 0) -> Any:
    return tril_indices(_matrix_shape(arr)[0], k, arr.shape[1])


@implements(np.triu_indices_from)
def triu_indices_from(arr: Any, k: Any = 0) -> Any:
    return triu_indices(_matrix_shape(arr)[0], k, arr.shape[1])


@implements(np.diagonal)
@method(np.ndarray, "diagonal")
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Any:
    a = np.asarray(a)
    if a.ndim < 2:
        raise ValueError("diag requires an array of at least two dimensions")
    matrices = np.moveaxis(a, (axis1, axis2), (-2, -1))
    rows, columns = matrices.shape[-2:]
    k = _offset(offset, rows, columns)
    top, left = max(-k, 0), max(k, 0)
    length = _shorter(rows - top, columns - left)
    return core.view(
        matrices, (*matrices.shape[:-2], length), lambda *at: (*at[:-1], at[-1] + top, at[-1] + left), False
    )


def _shorter(first: Any, second: Any) -> Any:
    return first if core.holds(second - first) and core.holds(first) else max(min(first, second), 0)


@implements(np.diag)
def diag(v: Any, k: Any = 0) -> Any:
    v = np.asarray(v)
    if v.ndim not in (1, 2):
        raise ValueError("Input must be 1- or 2-d.")
    if v.ndim == 2:
        return diagonal(v, k)
    top, left = core.new_shape((max(-core.index(k), 0), max(core.index(k), 0)))
    (size,) = core.new_shape(len(v) + top + left)
    matrix = np.zeros((size, size), v.dtype)
    core.scatter(matrix, v.shape, lambda i: ((i + top, i + left), core.element(v, (i,))))
    return matrix


@implements(np.diagflat)
def diagflat(v: Any, k: Any = 0) -> Any:
    return diag(np.ravel(v), k)


@implements(np.trace)
@method(np.ndarray, "trace")
def trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: Any = None) -> Any:
    return np.sum(diagonal(a, offset, axis1, axis2), -1, dtype, out)


@implements(np.diag_indices)
def diag_indices(n: Any, ndim: Any = 2) -> Any:
    return (np.arange(n),) * ndim


def _require_cube(a: Any) -> None:
    same_shape(a.shape, a.shape[:1] * a.ndim, "All dimensions of input must be of equal length")


@implements(np.diag_indices_from)
def diag_indices_from(arr: Any) -> Any:
    if arr.ndim < 2:
        raise ValueError("input array must be at least 2-d")
    _require_cube(arr)
    return diag_indices(len(arr), arr.ndim)


@implements(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any, wrap: Any = False) -> None:
    if a.ndim < 2:
        raise ValueError("array must be at least 2-d")
    if flag(wrap, "wrap"):
        core.refuse("`fill_diagonal` with `wrap=True` is not supported", "fill each square block in a loop")
    if a.ndim > 2:
        _require_cube(a)
    cells = core.view(a, (_shorter(a.shape[0], a.shape[1]),), lambda i: (i,) * a.ndim)
    values = np.asarray(val, a.dtype)
    if values.ndim == 0:
        cells[...] = values
    elif values.size > 0:
        cells[...] = np.resize(values, len(cells))
