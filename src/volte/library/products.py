"""Dot, matrix, tensor and cross products. Each sum is a map of a reduction, which the back end tiles."""

from __future__ import annotations

from typing import Any

import numpy as np

from volte.frontend.registry import implements, method
from volte.library import core
from volte.library.linalg import matrices


def common_type(operands: Any, dtype: Any, casting: Any = "same_kind") -> Any:
    if dtype is None:
        return np.result_type(*operands)
    if not all([np.can_cast(operand.dtype, dtype, casting) for operand in operands]):  # noqa: C419
        raise TypeError(f"Cannot cast the operands to {np.dtype(dtype)} according to the rule '{casting}'")
    return np.dtype(dtype)


def cast_into(result: Any, out: Any) -> Any:
    """The result of a function whose `out=` converts and broadcasts as a ufunc's does."""
    return result if out is None else np.positive(result, out=out)


def _sum_of_products(length: Any, dtype: Any, left: Any, right: Any) -> Any:
    return core.fold("add", (length,), lambda k: core.cast(left(k), dtype) * core.cast(right(k), dtype))


@implements(np.matmul, np.linalg.matmul)
def matmul(x1: Any, x2: Any, /, out: Any = None, *, dtype: Any = None) -> Any:
    a, b = np.asarray(x1), np.asarray(x2)
    if a.ndim == 0 or b.ndim == 0:
        raise ValueError("matmul: an input operand does not have enough dimensions")
    length, dtype = a.shape[-1], common_type((a, b), dtype)
    core.same_size(
        length,
        b.shape[-min(b.ndim, 2)],
        "matmul: mismatch in the core dimension (size {} is different from {})",
    )
    batch = core.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else ()

    def entry(*at: Any) -> Any:
        stacked, row, column = at[: len(batch)], at[len(batch) :][: len(rows)], at[len(batch) + len(rows) :]
        return _sum_of_products(
            length,
            dtype,
            lambda k: core.stretched_element(a, (*batch, *rows, length), (*stacked, *row, k)),
            lambda k: core.stretched_element(b, (*batch, length, *columns), (*stacked, k, *column)),
        )

    shape = batch + rows + columns
    product = core.build(shape, entry) if shape else entry()
    if len(batch) == 0 and len(shape) == 2:
        core.ordered_like(product)
    return cast_into(product, out)


@implements(np.vecdot)
def vecdot(x1: Any, x2: Any, /, out: Any = None, *, axis: Any = -1, dtype: Any = None) -> Any:
    if np.ndim(x1) == 0 or np.ndim(x2) == 0:
        raise ValueError("vecdot: an input operand does not have enough dimensions")
    a, b = matrices.conjugate(np.moveaxis(x1, axis, -1)), np.moveaxis(x2, axis, -1)
    return cast_into(matmul(a[..., None, :], b[..., None], dtype=dtype)[..., 0, 0][()], out)


@implements(np.linalg.vecdot)
def linalg_vecdot(x1: Any, x2: Any, /, *, axis: Any = -1) -> Any:
    return vecdot(x1, x2, axis=axis)


@implements("numpy.matvec")
def matvec(x1: Any, x2: Any, /, out: Any = None) -> Any:
    if np.ndim(x1) < 2 or np.ndim(x2) < 1:
        raise ValueError("matvec: an input operand does not have enough dimensions")
    return cast_into(matmul(x1, np.asarray(x2)[..., None])[..., 0], out)


@implements("numpy.vecmat")
def vecmat(x1: Any, x2: Any, /, out: Any = None) -> Any:
    if np.ndim(x1) < 1 or np.ndim(x2) < 2:
        raise ValueError("vecmat: an input operand does not have enough dimensions")
    return cast_into(matmul(matrices.conjugate(np.asarray(x1))[..., None, :], x2)[..., 0, :], out)


def _contraction(a: Any, b: Any, left: Any, right: Any) -> Any:
    """The sum over pairs of axes. The others of `a` come first, then those of `b`."""
    summed, dtype = core.pick(a.shape, left), np.result_type(a, b)
    for size, other in zip(summed, core.pick(b.shape, right), strict=True):
        core.same_size(size, other, "shapes not aligned: the summed axes have sizes {} and {}")
    rows, columns = (
        core.pick(a.shape, core.others(left, a.ndim)),
        core.pick(b.shape, core.others(right, b.ndim)),
    )

    def entry(*at: Any) -> Any:
        def term(*inner: Any) -> Any:
            first = core.element(a, core.interleave(at[: len(rows)], inner, left))
            second = core.element(b, core.interleave(at[len(rows) :], inner, right))
            return core.cast(first, dtype) * core.cast(second, dtype)

        return core.fold("add", summed, term) if summed else term()

    return core.ordered_like(core.build(rows + columns, entry))


@implements(np.dot)
@method(np.ndarray, "dot")
def dot(a: Any, b: Any, out: Any = None) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if a.ndim == 0 or b.ndim == 0:
        product = a * b
    else:
        product = matmul(a, b) if b.ndim <= 2 else _contraction(a, b, (a.ndim - 1,), (b.ndim - 2,))
    if out is not None and (out.dtype != product.dtype or out.shape != product.shape):
        raise ValueError("output array is not acceptable (must have the right datatype and dimensions)")
    return cast_into(product, out)


@implements(np.vdot)
def vdot(a: Any, b: Any, /) -> Any:
    return matmul(matrices.conjugate(np.ravel(a)), np.ravel(b))


@implements(np.inner)
def inner(a: Any, b: Any, /) -> Any:
    b = np.asarray(b)
    return dot(a, b if b.ndim < 2 or np.ndim(a) == 0 else np.swapaxes(b, -1, -2))


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if core.is_sequence(axes):
        left, right = axes
    else:
        count = core.static(axes, "`axes`")
        left, right = tuple(range(-count, 0)), tuple(range(count))
    left, right = core.axes(left, a.ndim), core.axes(right, b.ndim)
    if len(left) != len(right):
        raise ValueError("shape-mismatch for sum")
    return _contraction(a, b, left, right)


@implements(np.outer)
def outer(a: Any, b: Any, out: Any = None) -> Any:
    return np.multiply(np.ravel(a)[:, None], np.ravel(b), out=out)


@implements(np.linalg.outer)
def linalg_outer(x1: Any, x2: Any, /) -> Any:
    if np.ndim(x1) != 1 or np.ndim(x2) != 1:
        raise ValueError("Input arrays must be one-dimensional")
    return outer(x1, x2)


@implements(np.kron)
def kron(a: Any, b: Any) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if a.ndim == 0 or b.ndim == 0:
        return a * b
    rank, whole = max(a.ndim, b.ndim), slice(None)
    a, b = a[(None,) * (rank - a.ndim)], b[(None,) * (rank - b.ndim)]
    blocks = core.ordered_like(a[(whole, None) * rank] * b[(None, whole) * rank])
    return blocks.reshape([core.count((a.shape[k], b.shape[k])) for k in range(rank)])


def _components(a: Any, axis: Any, role: Any) -> Any:
    a = np.moveaxis(a, axis, -1)
    # A length that is known only at run time is taken to be the usual one, and checked.
    count = a.shape[-1] if core.is_known(a.shape[-1]) else 2 if core.holds(2 - a.shape[-1]) else 3
    core.same_size(
        a.shape[-1], min(max(count, 2), 3), f"the {role} vectors of a cross product have length {{}}"
    )
    return [a[..., k] for k in range(count)]


@implements(np.cross)
def cross(a: Any, b: Any, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    u, v = _components(a, axisa, "first"), _components(b, axisb, "second")
    if len(u) == len(v) == 2:
        return np.asarray(u[0] * v[1] - u[1] * v[0])

    def component(i: Any, j: Any) -> Any:
        if i >= len(u) or j >= len(v):
            return -(u[j] * v[i])
        return u[i] * v[j] if j >= len(u) or i >= len(v) else u[i] * v[j] - u[j] * v[i]

    return np.moveaxis(np.stack([component(1, 2), component(2, 0), component(0, 1)], -1), -1, axisc)


@implements(np.linalg.cross)
def linalg_cross(x1: Any, x2: Any, /, *, axis: Any = -1) -> Any:
    for x in (x1, x2):
        core.same_size(np.shape(x)[axis], 3, "the vectors of a cross product have length {}")
    return cross(x1, x2, axis=axis)


def _positive_power(a: Any, n: Any) -> Any:
    if core.is_known(n):
        half = a if n < 4 else _positive_power(a, n // 2)
        return a if n == 1 else half @ half @ a if n % 2 else half @ half
    power, bit = a.copy(), 1
    while bit <= n // 2:
        bit *= 2
    while bit > 1:
        bit //= 2
        power[...] = power @ power
        if n & bit:
            power[...] = power @ a
    return power


@implements(np.linalg.matrix_power)
def matrix_power(a: Any, n: Any) -> Any:
    a, n = matrices.square_stack(a), core.index(n)
    if core.holds(n - 1):
        return _positive_power(a, n)
    if core.holds(-n - 1):
        return _positive_power(np.linalg.inv(a), -n)
    if n == 0:
        return np.broadcast_to(np.eye(a.shape[-1], dtype=a.dtype), a.shape).copy()
    return _positive_power(np.linalg.inv(a) if not core.holds(n) and n < 0 else a, abs(n))
