"""Solving with a triangular matrix. Only that triangle is read."""

from __future__ import annotations

from typing import Any

import numpy as np

from volte.library import core, guidance
from volte.library.linalg import matrices
from volte.library.linalg.matrices import BLOCK, block


def substitute(t: Any, x: Any, lower: Any, unit: Any = False) -> None:
    """Replaces the matrix `x` by `inv(t) @ x`."""
    size, width = x.shape
    for done in range(0, size, BLOCK):
        count = min(BLOCK, size - done)
        top, known = (done, 0) if lower else (size - done - count, size - done)
        rows = block(x, top, 0, count, width)
        if done > 0:
            rows -= block(t, top, known, count, done) @ block(x, known, 0, done, width)
        substitute_within(t, x, top, count, lower, unit)


def substitute_within(t: Any, x: Any, top: Any, count: Any, lower: Any, unit: Any) -> None:
    """The same for a few rows, and the part of `t` that couples them."""
    for step in range(count):
        i = top + step if lower else top + count - 1 - step
        near = top if lower else i + 1
        for j in range(x.shape[1]):
            rest = core.element(x, (i, j))
            for k in range(near, near + step):
                rest -= core.element(t, (i, k)) * core.element(x, (k, j))
            core.write(x, (i, j), rest if unit else rest / core.element(t, (i, i)))


def by_columns(solve_column: Any, b: Any) -> Any:
    """The matrix made by a function from each column of `b`, as a list of scalars, to another."""
    size, width = b.shape

    def solved(j: Any) -> Any:
        return solve_column([core.element(b, (i, j)) for i in range(size)])

    if matrices.is_small(width):
        return np.array([solved(j) for j in range(width)]).T
    x = core.empty(b.shape, b.dtype)
    for j in range(width):
        [core.write(x, (i, j), value) for i, value in enumerate(solved(j))]
    return x


def _substituted(t: Any, positions: Any, values: Any, unit: Any) -> Any:
    """The unknowns at these positions, in the order in which they can be found."""
    if not positions:
        return []
    k, later = positions[0], positions[1:]
    x = values[0] if unit else values[0] / core.element(t, (k, k))
    rest = [value - core.element(t, (i, k)) * x for i, value in zip(later, values[1:], strict=True)]
    return [x, *_substituted(t, later, rest, unit)]


def solution(t: Any, b: Any, lower: Any, unit: Any = False) -> Any:
    """`inv(t) @ b`, as a new matrix."""
    if matrices.is_small(len(t)):
        way = 1 if lower else -1
        positions = tuple(range(len(t)))[::way]
        return by_columns(lambda values: _substituted(t, positions, values[::way], unit)[::way], b)
    steady, x = matrices.held(t), matrices.held(b).copy()
    substitute(steady, x, lower, unit)
    if not matrices.by_formula():
        return x
    used = matrices.triangle(t, lower)
    if unit:
        matrices.diagonal(used)[...] = 1
    correction = b - used @ x
    substitute(steady, correction, lower, unit)
    return guidance.guided(x, correction)
