"""Functions of NumPy and SciPy that are a line or two over others."""

from __future__ import annotations

import statistics
from typing import Any

import numpy as np

from volte.frontend.registry import implements
from volte.library import core

implements(np.linalg.trace)(lambda x, /: np.trace(x, axis1=-2, axis2=-1))
implements(np.linalg.diagonal)(lambda x, /, *, offset=0: np.diagonal(x, offset, -2, -1))
implements(np.linalg.matrix_transpose)(lambda x, /: np.swapaxes(x, -1, -2))
implements(np.isfortran)(lambda a: a.flags.f_contiguous and not a.flags.c_contiguous)


@implements(np.asarray_chkfinite)
def asarray_chkfinite(a: Any, dtype: Any = None) -> Any:
    array = np.asarray(a, dtype)
    if not np.isfinite(array).all():
        raise ValueError("array must not contain infs or NaNs")
    return array


@implements(np.real_if_close)
def real_if_close(a: Any, tol: Any = 100) -> Any:
    array = np.asarray(a)
    if array.dtype.kind != "c":
        return array
    limit = np.finfo(array.dtype).eps * tol if tol > 1 else tol
    return array.real if np.all(abs(array.imag) < limit) else array


def _register_widening(function: Any, widening: Any) -> None:
    @implements(widening)
    def widened(x: Any) -> Any:
        array = np.asarray(x)
        if array.dtype.kind == "c" or not np.any(array < 0):
            return function(array)
        return function(array.astype("F" if array.dtype.char in "bhf" else "D"))


for _name in ("sqrt", "log", "log2", "log10"):
    _register_widening(getattr(np, _name), getattr(np.emath, _name))


@implements(statistics.fmean)
def fmean(data: Any) -> Any:
    values = np.array(list(data), float)
    if len(values) == 0:
        raise statistics.StatisticsError("fmean requires at least one data point")
    return float(values.mean())


def _one_axis(values: Any) -> Any:
    if np.ndim(values) != 1:
        core.refuse("this function is supported for vectors only", "call it for each row")
    return np.asarray(values)


@implements("scipy.linalg.toeplitz")
def toeplitz(c: Any, r: Any = None) -> Any:
    column = _one_axis(c)
    row = np.conjugate(column) if r is None else _one_axis(r)
    values = np.concatenate((row[:0:-1], column))
    return values[np.arange(len(column))[:, None] - np.arange(len(row)) + len(row) - 1]


@implements("scipy.linalg.circulant")
def circulant(c: Any) -> Any:
    places = np.arange(len(_one_axis(c)))
    return np.asarray(c)[places[:, None] - places]


@implements("scipy.linalg.block_diag")
def block_diag(first: Any, /, *others: Any) -> Any:
    blocks = [np.atleast_2d(block) for block in (first, *others)]
    shape = sum(len(block) for block in blocks), sum(block.shape[1] for block in blocks)
    result, top, left = np.zeros(shape, np.result_type(*blocks)), 0, 0
    for block in blocks:
        height, width = block.shape
        result[top : top + height, left : left + width] = block
        top, left = top + height, left + width
    return result


@implements("scipy.linalg.solve_banded")
def solve_banded(l_and_u: Any, ab: Any, b: Any) -> Any:
    """Elimination with row swaps. Row `i` of `rows` holds the columns from `i - lower` on."""
    lower, upper = l_and_u
    bands, given = np.asarray_chkfinite(ab), np.asarray_chkfinite(b)
    count, size = bands.shape
    if min(lower, upper) < 0 or count != lower + upper + 1 or size != len(given) or given.ndim > 2:
        raise ValueError("the shapes of ab and b do not suit each other, or the numbers of diagonals")
    dtype = np.result_type(bands, given, np.float32)
    rows, x = np.zeros((size, count + lower), dtype), given.astype(dtype)
    for j in range(size):
        for i in range(max(j - upper, 0), min(j + lower + 1, size)):
            rows[i, j - i + lower] = bands[upper + i - j, j]
    for k in range(size):
        end, best = min(k + lower + 1, size), k
        for i in range(k + 1, end):
            best = i if abs(rows[i, k - i + lower]) > abs(rows[best, k - best + lower]) else best
        if rows[best, k - best + lower] == 0:
            raise np.linalg.LinAlgError("singular matrix")
        for j in range(k - best + lower, k - best + lower + count):
            rows[best, j], rows[k, j + best - k] = rows[k, j + best - k], rows[best, j]
        x[k], x[best] = x[best].copy(), x[k].copy()
        for i in range(k + 1, end):
            factor = rows[i, k - i + lower] / rows[k, lower]
            for j in range(1, count):
                rows[i, k - i + lower + j] -= factor * rows[k, lower + j]
            x[i] -= factor * x[k]
    for k in range(size - 1, -1, -1):
        for j in range(1, min(count, size - k)):
            x[k] -= rows[k, lower + j] * x[k + j]
        x[k] /= rows[k, lower]
    return x
