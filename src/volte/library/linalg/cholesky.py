"""The Cholesky factorisation. It finds the upper factor, whose rows are contiguous, from the upper triangle."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from volte.frontend.registry import implements
from volte.library import core, guidance
from volte.library.common import flag
from volte.library.linalg import matrices, triangular
from volte.library.linalg.matrices import BLOCK, adjoint, block, column, conjugate, row


def _root(pivot: Any) -> Any:
    if pivot.real <= 0:
        raise LinAlgError("Matrix is not positive definite")
    return np.sqrt(pivot.real)


def _small_rows(rows: Any) -> Any:
    """The rows of the matrix, and of its factor, start at the diagonal."""
    if not rows:
        return []
    root = _root(rows[0][0])
    top = [value / root for value in rows[0][1:]]
    remaining = [
        [value - conjugate(top[i]) * above for value, above in zip(other, top[i:], strict=True)]
        for i, other in enumerate(rows[1:])
    ]
    return [[root, *top], *_small_rows(remaining)]


def _large_factor(a: Any) -> Any:
    u, size = matrices.triangle(a, False), len(a)
    for start in range(0, size, BLOCK):
        count = min(BLOCK, size - start)
        if start > 0:
            panel = block(u, start, start, count, size - start)
            panel -= adjoint(block(u, 0, start, start, count)) @ block(u, 0, start, start, size - start)
        for k in range(start, start + count):
            above = conjugate(column(u, start, k, k - start)) @ block(u, start, k, k - start, size - k)
            rest = row(u, k, k, size - k) - above
            root = _root(core.element(rest, (0,)))
            row(u, k, k, size - k)[...] = rest / root
            core.write(u, (k, k), core.cast(root, u.dtype))
    return matrices.triangle(u, False)


def upper_factor(a: Any) -> Any:
    size = len(a)
    if matrices.is_small(size):
        rows = _small_rows([[core.element(a, (i, j)) for j in range(i, size)] for i in range(size)])
        return np.array([[0.0] * i + entries for i, entries in enumerate(rows)], a.dtype)
    u = _large_factor(matrices.held(a))
    if not matrices.by_formula():
        return u
    # With l = adjoint(u), inv(l) @ a @ inv(u) changes by du @ inv(u), which is upper triangular, plus its adjoint.
    lower, half = adjoint(u), matrices.hermitian(a.T).T.copy()
    triangular.substitute(lower, half, True)
    whitened = adjoint(half).copy()
    triangular.substitute(lower, whitened, True)
    matrices.diagonal(whitened)[...] *= 0.5
    return guidance.guided(u, matrices.triangle(whitened, False) @ u)


@implements(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: Any = False) -> Any:
    a, upper = matrices.square_stack(a), flag(upper, "upper")
    # The transpose is the conjugate, and so are its factors.
    return matrices.batched(
        lambda one: (upper_factor(one) if upper else upper_factor(one.T).T,),
        (a,),
        (a.shape[-2:], matrices.inexact(a)),
    )[0]
