"""What the factorisations share: checks, dtypes, unchecked views, and the loop over batch axes."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from volte.frontend import numbers
from volte.frontend.context import Context
from volte.frontend.values import Array, Value, identity
from volte.library import core, guidance
from volte.library.common import at_least, each, either, inexact_type
from volte.library.core import primitive

BLOCK = 32
"""The width of a panel. All the work outside the panels is in matrix products."""
SMALL = 6
"""Up to this constant size, the direct methods are straight-line code."""
EPSILON = 2.0**-52


@primitive
def block(context: Context, matrix: Array, top: Value, left: Value, height: Value, width: Value) -> Array:
    i, j, *shape = (numbers.to_index(context, value) for value in (top, left, height, width))
    down, across = identity(2)
    return matrix.view(context.builder.tidy(shape), (i + down, j + across))


@primitive
def row(context: Context, matrix: Array, index: Value, left: Value, length: Value) -> Array:
    i, j, *shape = (numbers.to_index(context, value) for value in (index, left, length))
    return matrix.view(context.builder.tidy(shape), (i, j + identity(1)[0]))


@primitive
def named_like(context: Context, function: Any, *items: Value) -> Value:
    """The named tuple that a NumPy function returns."""
    return type(function(np.ones((1, 1))))(*items)


def column(matrix: Any, top: Any, index: Any, length: Any) -> Any:
    return row(matrix.T, index, top, length)


def diagonal(matrix: Any) -> Any:
    return core.view(matrix, matrix.shape[:1], lambda i: (i, i))


def conjugate(a: Any) -> Any:
    return np.conjugate(a) if a.dtype.kind == "c" else a


def adjoint(a: Any) -> Any:
    return conjugate(np.swapaxes(a, -1, -2))


def squared(a: Any) -> Any:
    """The squared modulus."""
    return a.real * a.real + a.imag * a.imag if a.dtype.kind == "c" else a * a


def magnitude(a: Any) -> Any:
    """Within a small factor of the modulus, and cheaper."""
    return abs(a.real) + abs(a.imag) if a.dtype.kind == "c" else abs(a)


def triangle(a: Any, lower: Any) -> Any:
    return core.build(a.shape, lambda i, j: either(j <= i if lower else i <= j, core.element(a, (i, j)), 0))


def hermitian(a: Any) -> Any:
    """The matrix that the lower triangle stands for."""

    def entry(i: Any, j: Any) -> Any:
        value = core.element(a, (max(i, j), min(i, j)))
        return either(i == j, value.real, either(j < i, value, conjugate(value)))

    return core.build(a.shape, entry)


def is_small(size: Any) -> Any:
    return core.is_known(size) and 0 < size <= SMALL


def by_formula() -> Any:
    """Whether a direct method gets its derivative from a formula. Higher ones go through its steps."""
    return guidance.order() == 1


def held(a: Any) -> Any:
    return guidance.frozen(a) if by_formula() else a


def differ(first: Any, second: Any) -> Any:
    return not (at_least(first, second) and at_least(second, first))


def stack(a: Any) -> Any:
    a = np.asarray(a)
    if a.ndim < 2:
        raise LinAlgError(f"{a.ndim}-dimensional array given. Array must be at least two-dimensional")
    return a


def square_stack(a: Any) -> Any:
    a = stack(a)
    rows, columns = a.shape[-2:]
    if differ(rows, columns):
        raise LinAlgError("Last 2 dimensions of the array must be square")
    return core.window(a, a.ndim - 1, 0, rows)


def inexact(*arrays: Any) -> Any:
    """The dtype of the results."""
    return np.result_type(*[inexact_type(a) for a in arrays])


def real_type(dtype: Any) -> Any:
    return np.finfo(dtype).dtype


def batched(kernel: Any, arrays: Any, *layouts: Any) -> Any:
    """The kernel's results for each matrix of the broadcast stacks. A layout is a result's shape and dtype.

    The kernel gets matrices of one dtype in double precision, and must not write them.
    """
    precise = np.result_type(np.float64, *arrays)
    batch = core.broadcast_shapes(*[a.shape[:-2] for a in arrays])
    if not batch:
        results = guidance.rolled(kernel, *[np.asarray(a, precise) for a in arrays])
        return [_finished(result, *layout) for result, layout in zip(results, layouts, strict=True)]
    stacks = [core.broadcast_to(a, batch + a.shape[-2:]) for a in arrays]
    outputs = [core.empty(batch + shape, dtype) for shape, dtype in layouts]

    def visit(*at: Any) -> None:
        results = kernel(*[np.asarray(a[at], precise) for a in stacks])
        for output, result in zip(outputs, results, strict=True):
            output[at] = result

    guidance.rolled(each, batch, visit)
    return outputs


def _finished(result: Any, shape: Any, dtype: Any) -> Any:
    if not shape:
        return core.cast(result, dtype)
    return core.ordered_like(core.build(shape, lambda *at: core.cast(core.element(result, at), dtype)))
