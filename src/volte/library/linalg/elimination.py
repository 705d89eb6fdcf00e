"""Gaussian elimination with partial pivoting: `solve`, `inv`, `det` and `slogdet`.

A small matrix is a list of rows of scalars, which are exchanged by selects. A large one is factored in panels.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from volte.frontend.registry import implements
from volte.library import core, guidance
from volte.library.common import either
from volte.library.linalg import matrices, triangular
from volte.library.linalg.matrices import BLOCK, block, column, magnitude, row

NUDGE = 2.0**-300
"""Stands in for a zero pivot. That keeps the factors finite, and gives a singular `det` its derivative."""


def _nudged(pivot: Any) -> Any:
    return either(pivot == 0, pivot + NUDGE, pivot)


# Small matrices


def _exchanged(rows: Any, wanted: Any) -> Any:
    """The first row changes places with each other in turn, if `wanted(first, other, position)`."""
    if len(rows) == 1:
        return rows, []
    (first, *middle), swaps = _exchanged(rows[:-1], wanted)
    swap = wanted(first, rows[-1], len(swaps))
    pairs = list(zip(first, rows[-1], strict=True))
    first, last = [either(swap, b, a) for a, b in pairs], [either(swap, a, b) for a, b in pairs]
    return [first, *middle, last], [*swaps, swap]


def _steps(rows: Any) -> Any:
    """For each column: the exchanges, the row of the upper factor, and the multipliers."""
    if not rows:
        return []
    (top, *others), swaps = _exchanged(
        rows, lambda first, other, _: magnitude(other[0]) > magnitude(first[0])
    )
    pivot = _nudged(top[0])
    multipliers = [other[0] / pivot for other in others]
    remaining = [
        [value - multiplier * above for value, above in zip(other[1:], top[1:], strict=True)]
        for other, multiplier in zip(others, multipliers, strict=True)
    ]
    return [(swaps, top, multipliers), *_steps(remaining)]


def _small_factors(a: Any) -> Any:
    return _steps([[core.element(a, (i, j)) for j in range(len(a))] for i in range(len(a))])


def _replayed(steps: Any, values: Any, divide: Any) -> Any:
    """The solution for one right-hand side."""
    if not steps:
        return []
    swaps, top, multipliers = steps[0]
    ((first,), *others), _ = _exchanged([[value] for value in values], lambda _, __, k: swaps[k])
    reduced = [value - multiplier * first for (value,), multiplier in zip(others, multipliers, strict=True)]
    later = _replayed(steps[1:], reduced, divide)
    return [divide(_less_products(first, top[1:], later), top[0]), *later]


def _less_products(total: Any, left: Any, right: Any) -> Any:
    return _less_products(total - left[-1] * right[-1], left[:-1], right[:-1]) if left else total


def _small_solution(a: Any, b: Any, divide: Any) -> Any:
    steps = _small_factors(a)
    if _combined(np.logical_or, [top[0] == 0 for _, top, _ in steps]):
        raise LinAlgError("Singular matrix")
    return triangular.by_columns(lambda values: _replayed(steps, values, divide), b)


def _combined(ufunc: Any, values: Any) -> Any:
    return ufunc(_combined(ufunc, values[:-1]), values[-1]) if len(values) > 1 else values[0]


def _small_pivots(a: Any) -> Any:
    """Numbers whose product is the determinant."""
    steps = _small_factors(a)
    odd = _combined(np.logical_xor, [False, *[swap for swaps, _, _ in steps for swap in swaps]])
    return [either(odd, -1.0, 1.0), *[top[0] for _, top, _ in steps]]


# Large matrices


def factors(a: Any) -> Any:
    """Both triangular factors in one matrix, and the row that each row was exchanged with.

    This is Crout's order: a panel is brought up to date only when its turn comes, by one long product.
    """
    lu, (height, width) = a.copy(), a.shape
    size = min(height, width)
    swaps = core.empty((size,), np.int64)
    for start in range(0, size, BLOCK):
        count, below = min(BLOCK, size - start), height - start
        end = start + count
        # The panel is transposed, so that its columns are contiguous.
        panel = block(lu, start, start, below, count).T.copy()
        if start > 0:
            panel -= (block(lu, start, 0, below, start) @ block(lu, 0, start, start, count)).T
        for k in range(count):
            best = np.add(_largest(row(panel, k, k, below - k)), k)
            core.write(swaps, (start + k,), best + start)
            if best != k:
                _exchange(panel.T, k, best)
                if count < width:
                    _exchange(lu, start + k, best + start)
            multipliers = row(panel, k, k + 1, below - k - 1)
            _divide(multipliers, _nudged(core.element(panel, (k, k))))
            later = block(panel, k + 1, k + 1, count - k - 1, below - k - 1)
            _subtract_outer(later, column(panel, k + 1, k, count - k - 1), multipliers)
        block(lu, start, start, below, count)[...] = panel.T
        if end < width:
            right = block(lu, start, end, count, width - end)
            right -= block(lu, start, 0, count, start) @ block(lu, 0, end, start, width - end)
            triangular.substitute_within(panel.T, right, 0, count, True, True)
    return lu, swaps


def _largest(values: Any) -> Any:
    best, size = np.int64(0), np.float64(-1)
    for i in range(len(values)):
        candidate = magnitude(core.element(values, (i,)))
        best, size = either(candidate > size, i, best), either(candidate > size, candidate, size)
    return best


# These three are loops over elements because an array expression on a complex matrix would need temporaries.


def _exchange(a: Any, first: Any, second: Any) -> None:
    for j in range(a.shape[1]):
        upper, lower = core.element(a, (first, j)), core.element(a, (second, j))
        core.write(a, (first, j), lower)
        core.write(a, (second, j), upper)


def _divide(values: Any, divisor: Any) -> None:
    for i in range(len(values)):
        core.write(values, (i,), core.element(values, (i,)) / divisor)


def _subtract_outer(a: Any, left: Any, right: Any) -> None:
    for i in range(len(left)):
        factor = core.element(left, (i,))
        for j in range(len(right)):
            core.write(a, (i, j), core.element(a, (i, j)) - factor * core.element(right, (j,)))


def permutation(swaps: Any) -> Any:
    """The row of the matrix that each row of its factors stands for."""
    rows = core.build(swaps.shape, lambda i: core.cast(i, np.int64))
    for k in range(len(swaps)):
        other = swaps[k]
        rows[k], rows[other] = rows[other], rows[k]
    return rows


def solved(lu: Any, rows: Any, b: Any) -> Any:
    x = core.build(b.shape, lambda i, j: core.element(b, (core.element(rows, (i,)), j)))
    triangular.substitute(lu, x, True, True)
    triangular.substitute(lu, x, False)
    return x


def _regular_factors(a: Any) -> Any:
    lu, swaps = factors(matrices.held(a))
    if np.any(matrices.diagonal(lu) == 0):
        raise LinAlgError("Singular matrix")
    return lu, permutation(swaps)


def _large_logarithm(a: Any) -> Any:
    """The sign and the logarithm of the determinant with nudged pivots, and whether any was zero."""
    lu, swaps = factors(matrices.held(a))
    pivots = matrices.diagonal(lu)
    singular = np.any(pivots == 0)
    pivots[...] = core.build(pivots.shape, lambda i: _nudged(core.element(pivots, (i,))))
    sign = np.prod(np.where(swaps == np.arange(len(a)), 1.0, -1.0) * _phase(pivots))
    logarithm = np.sum(np.log(abs(pivots)))
    if matrices.by_formula():
        change = np.sum(solved(lu, permutation(swaps), np.eye(len(a), dtype=a.dtype)).T * a)
        logarithm = guidance.guided(logarithm, change.real)
        if a.dtype.kind == "c":
            sign = guidance.guided(sign, sign * 1j * change.imag)
    return sign, logarithm, singular


def _phase(a: Any) -> Any:
    return a / abs(a) if a.dtype.kind == "c" else np.where(a < 0, -1.0, 1.0)


# One matrix of any size


def solution(a: Any, b: Any) -> Any:
    if matrices.is_small(len(a)):
        return _small_solution(a, b, np.divide)
    lu, rows = _regular_factors(a)
    x = solved(lu, rows, matrices.held(b))
    return guidance.guided(x, solved(lu, rows, b - a @ x)) if matrices.by_formula() else x


def _inverse(a: Any) -> Any:
    identity = np.eye(len(a), dtype=a.dtype)
    if matrices.is_small(len(a)):
        return (_small_solution(a, identity, lambda value, pivot: value * (1 / pivot)),)
    lu, rows = _regular_factors(a)
    x = solved(lu, rows, identity)
    return (guidance.guided(x, -(x @ a @ x)) if matrices.by_formula() else x,)


def _logarithm_of_product(pivots: Any) -> Any:
    values = np.array(pivots[1:])
    return either(np.any(values == 0), 0, pivots[0] * np.prod(_phase(values))), np.sum(np.log(abs(values)))


def _determinant(a: Any) -> Any:
    if matrices.is_small(len(a)):
        pivots = _small_pivots(a)
        value = _combined(np.multiply, pivots)
        if len(a) > 2 and not (magnitude(value) > 0) & (magnitude(value) < np.inf):
            # A partial product may have left the range of floats though the whole does not.
            sign, logarithm = _logarithm_of_product(pivots)
            value = sign * np.exp(logarithm)
        value += 0.0  # A singular matrix gives +0.
        model = _combined(np.multiply, [_nudged(pivot) for pivot in pivots]) if guidance.order() else None
    else:
        sign, logarithm, singular = _large_logarithm(a)
        model = sign * np.exp(logarithm)
        value = either(singular, 0, model)
    return (guidance.guided(value, model) if guidance.order() else value,)


def _signed_logarithm(a: Any) -> Any:
    if matrices.is_small(len(a)):
        return _logarithm_of_product(_small_pivots(a))
    sign, logarithm, singular = _large_logarithm(a)
    return either(singular, 0, sign), either(singular, -np.inf, logarithm)


# NumPy's functions


def solve_with(kernel: Any, a: Any, b: Any) -> Any:
    """For a kernel of a square matrix and a matrix of right-hand sides, which may be given as one vector."""
    a, b = matrices.square_stack(a), np.asarray(b)
    if b.ndim == 0:
        raise ValueError("solve: the right-hand side does not have enough dimensions")
    sides, size = b[:, None] if b.ndim == 1 else b, a.shape[-1]
    core.same_size(size, sides.shape[-2], "solve: the matrix has size {}, but the right-hand side {}")
    sides = core.window(sides, sides.ndim - 2, 0, size)
    (x,) = matrices.batched(
        lambda *pair: (kernel(*pair),), (a, sides), (sides.shape[-2:], matrices.inexact(a, b))
    )
    return x[..., 0] if b.ndim == 1 else x


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    return solve_with(solution, a, b)


@implements(np.linalg.inv)
def inv(a: Any) -> Any:
    a = matrices.square_stack(a)
    return matrices.batched(_inverse, (a,), (a.shape[-2:], matrices.inexact(a)))[0]


@implements(np.linalg.det)
def det(a: Any) -> Any:
    a = matrices.square_stack(a)
    return matrices.batched(_determinant, (a,), ((), matrices.inexact(a)))[0]


@implements(np.linalg.slogdet)
def slogdet(a: Any) -> Any:
    a = matrices.square_stack(a)
    dtype = matrices.inexact(a)
    results = matrices.batched(_signed_logarithm, (a,), ((), dtype), ((), matrices.real_type(dtype)))
    return matrices.named_like(np.linalg.slogdet, *results)
