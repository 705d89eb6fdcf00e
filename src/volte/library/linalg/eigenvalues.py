"""Eigenvalues and eigenvectors of Hermitian matrices: reflections to tridiagonal form, then the QR iteration.

The iteration is never differentiated. Each step of `_refined` leaves the values as they are, and makes one more
order of derivatives right. The steps only keep the vectors of a repeated eigenvalue orthonormal, and leave
the rest to `repeated`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from volte.frontend.registry import implements
from volte.library import core, guidance
from volte.library.linalg import householder, matrices, repeated, rotations
from volte.library.linalg.matrices import adjoint, block, conjugate, diagonal, row


def _decomposition(a: Any, wants_vectors: Any) -> Any:
    size, scale = len(a), rotations.unit_scale(a)
    inner = max(size - 1, 0)
    columns, e = conjugate(a) / scale, np.zeros(size)
    reflected = householder.reflections(inner, inner, a.dtype)
    for k in range(inner):
        rest = inner - k
        v, tau, beta = householder.add_reflection(reflected, k, row(columns, k, k + 1, rest))
        core.write(e, (k,), beta)
        trailing = block(columns, k + 1, k + 1, rest, rest)
        w = tau * (v @ trailing)
        w -= 0.5 * tau * (conjugate(w) @ v) * v
        trailing -= conjugate(w)[:, None] * v + conjugate(v)[:, None] * w
    d = diagonal(columns).real.copy()
    turned = np.eye(size) if wants_vectors else None
    rotations.diagonalise_tridiagonal(d, e, turned)
    positions = rotations.ascending(d)
    values = rotations.rows_at(d, positions) * scale
    if not wants_vectors:
        return values, None
    basis = np.eye(size, dtype=a.dtype)
    block(basis, 1, 1, inner, inner)[...] = householder.product_columns(reflected, inner)
    return values, (rotations.rows_at(turned, positions) @ basis).T


def stepped(vectors: Any, coefficients: Any) -> Any:
    """`vectors + vectors @ coefficients`, for coefficients that are zero but for their derivatives."""
    return vectors + vectors @ guidance.guided(np.zeros_like(coefficients), coefficients)


def _refined(a: Any, values: Any, vectors: Any, close: Any, order: Any) -> Any:
    """The values and the vectors, and the couplings between those."""
    if order == 0:
        return values, vectors, None
    fixed = guidance.frozen(values)
    _, v, _ = _refined(a, values, vectors, close, order - 1)
    gram, projected = adjoint(v) @ v, adjoint(v) @ (a @ v)
    quotients = guidance.guided(fixed, diagonal(projected).real / diagonal(gram).real)
    couplings, stays = projected - gram * quotients, close | (np.eye(len(a)) == 1)
    coefficients = np.where(stays, -0.5 * gram, couplings / np.where(stays, 1, fixed - fixed[:, None]))
    return quotients, guidance.guided(vectors, stepped(v, coefficients)), couplings


def _differentiable(a: Any, values: Any, vectors: Any, wants_vectors: Any, precision: Any) -> Any:
    gaps = values - values[:, None]
    close = repeated.are_close(gaps, values, precision)
    values, moved, couplings = _refined(a, values, vectors, close, guidance.order())
    if guidance.order() == 1 and not wants_vectors:
        return values, None
    values, turns = repeated.within_clusters(
        a, values, couplings[None], gaps[None], close[None], False, precision
    )
    return values, guidance.guided(vectors, moved + vectors @ turns[0])


def _solve(a: Any, triangle: Any, wants_vectors: Any) -> Any:
    if triangle.upper() not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    a = matrices.square_stack(a)
    dtype, order = matrices.inexact(a), guidance.order()

    def kernel(one: Any) -> Any:
        full = matrices.hermitian(one) if triangle.upper() == "L" else matrices.hermitian(one.T).T
        values, vectors = _decomposition(guidance.frozen(full), wants_vectors or order > 0)
        if order:
            values, vectors = _differentiable(
                full, values, vectors, wants_vectors, float(np.finfo(dtype).eps)
            )
        return (values, vectors)[: 1 + wants_vectors]

    layouts = (a.shape[-1:], matrices.real_type(dtype)), (a.shape[-2:], dtype)
    return matrices.batched(kernel, (a,), *layouts[: 1 + wants_vectors])


@implements(np.linalg.eigh)
def eigh(a: Any, UPLO: Any = "L") -> Any:
    return matrices.named_like(np.linalg.eigh, *_solve(a, UPLO, True))


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: Any = "L") -> Any:
    return _solve(a, UPLO, False)[0]
