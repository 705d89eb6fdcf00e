"""The singular value decomposition: reflections to bidiagonal form, then the QR iteration.

Derivatives come from steps of refinement, as in `eigenvalues`.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from volte.frontend.registry import implements
from volte.library import core, guidance
from volte.library.common import at_least, flag
from volte.library.linalg import householder, matrices, repeated, rotations
from volte.library.linalg.eigenvalues import stepped
from volte.library.linalg.matrices import adjoint, block, column, conjugate, diagonal, row


def _tall_decomposition(a: Any, wanted: Any) -> Any:
    """u, s and v (not its adjoint). `wanted` is the number of columns of u, or None for the values alone."""
    (height, size), scale = a.shape, rotations.unit_scale(a)
    if scale != scale:
        raise LinAlgError("SVD did not converge")
    inner = max(size - 1, 0)
    columns, d, e = (a.T / scale).copy(), np.zeros(size), np.zeros(size)
    left, right = (
        householder.reflections(size, height, a.dtype),
        householder.reflections(inner, inner, a.dtype),
    )
    for k in range(size):
        rest = size - k - 1
        v, tau, beta = householder.add_reflection(left, k, row(columns, k, k, height - k))
        core.write(d, (k,), beta)
        if rest > 0:
            householder.reflect(block(columns, k + 1, k, rest, height - k), v, tau)
            v, tau, beta = householder.add_reflection(right, k, conjugate(column(columns, k + 1, k, rest)))
            core.write(e, (k,), beta)
            trailing = block(columns, k + 1, k + 1, rest, height - k - 1)
            trailing -= conjugate(v)[:, None] * (tau * (v @ trailing))
    left_turns, right_turns = (None, None) if wanted is None else (np.eye(size), np.eye(size))
    rotations.diagonalise_bidiagonal(d, e, left_turns, right_turns)
    positions = rotations.ascending(-abs(d))
    values = rotations.rows_at(abs(d), positions) * scale
    if wanted is None:
        return None, values, None
    u, v = householder.product_columns(left, wanted), np.eye(size, dtype=a.dtype)
    block(v, 1, 1, inner, inner)[...] = householder.product_columns(right, inner)
    leading = block(u, 0, 0, size, height)
    leading[...] = rotations.rows_at(left_turns * np.where(d < 0, -1.0, 1.0)[:, None], positions) @ leading
    return u.T, values, (rotations.rows_at(right_turns, positions) @ v).T


def _gaps(values: Any) -> Any:
    """For the two kinds of turn: that of the left and the right vectors together, and that against each other."""
    return values - np.array([1.0, -1.0])[:, None, None] * values[:, None]


def _refined(a: Any, u: Any, values: Any, v: Any, close: Any, order: Any) -> Any:
    """For a tall matrix, with as many columns in u as there are values. Gives the couplings too."""
    if order == 0:
        return u, values, v, None
    fixed = guidance.frozen(values)
    left, _, right, _ = _refined(a, u, values, v, close, order - 1)
    image, is_own = a @ right, np.eye(len(values)) == 1
    left_gram, right_gram, projected = adjoint(left) @ left, adjoint(right) @ right, adjoint(left) @ image
    lengths = np.sqrt(diagonal(left_gram).real * diagonal(right_gram).real)
    quotients = guidance.guided(fixed, diagonal(projected).real / lengths)
    left_error, right_error = projected - left_gram * quotients, adjoint(projected) - right_gram * quotients
    signs, stays = np.array([1.0, -1.0])[:, None, None], close | is_own
    couplings = 0.5 * (left_error + signs * right_error)
    together, against = np.where(
        stays, -0.25 * (left_gram + signs * right_gram), couplings / np.where(stays, 1, _gaps(fixed))
    )
    # The two vectors of a pair must agree in phase. The left one gives way.
    phases = (projected - projected.real) / fixed if a.dtype.kind == "c" else 0
    moved = stepped(left, together + against + np.where(is_own, phases, 0))
    if len(a) > len(values):
        outside = image - left * quotients - left @ left_error
        moved += guidance.guided(np.zeros_like(outside), outside / fixed)
    return (
        guidance.guided(u, moved),
        quotients,
        guidance.guided(v, stepped(right, together - against)),
        couplings,
    )


def _differentiable(a: Any, u: Any, values: Any, v: Any, wants_vectors: Any, precision: Any) -> Any:
    gaps = _gaps(values)
    close = repeated.are_close(gaps, values, precision)
    vanishes = (values == 0) & (a.dtype.kind == "c" or len(a) > len(values))
    left, values, right, couplings = _refined(a, u, values, v, close, guidance.order())
    if guidance.order() == 1 and not wants_vectors:
        return u, values, v
    values, (together, against) = repeated.within_clusters(
        a, values, couplings, gaps, close, vanishes, precision
    )
    left, right = left + u @ (together + against), right + v @ (together - against)
    return guidance.guided(u, left), values, guidance.guided(v, right)


def _complement(leading: Any, others: Any, order: Any) -> Any:
    """More columns, which stay orthonormal as the leading ones move, and otherwise move as little as they can."""
    if order == 0:
        return others
    near = _complement(leading, others, order - 1)
    excess = adjoint(near) @ near - np.eye(near.shape[1])
    return guidance.guided(others, near - leading @ (adjoint(leading) @ near) - 0.5 * (near @ excess))


def _of_tall(a: Any, wants_vectors: Any, full: Any, precision: Any) -> Any:
    (height, size), order = a.shape, guidance.order()
    wanted = height if full else size if wants_vectors or order > 0 else None
    u, values, v = _tall_decomposition(guidance.frozen(a), wanted)
    if order == 0:
        return u, values, v
    leading, values, v = _differentiable(a, block(u, 0, 0, height, size), values, v, wants_vectors, precision)
    if not full:
        return leading, values, v
    others = _complement(leading, block(u, 0, size, height, height - size), order)
    return np.concatenate([leading, others], 1), values, v


def _upright(a: Any, is_tall: Any) -> Any:
    """The matrix or its adjoint. Where only the run tells which, one copy of the long method serves both."""
    if core.is_known(is_tall):
        return a if is_tall else adjoint(a)
    return core.build(
        (max(a.shape), min(a.shape)),
        lambda i, j: core.element(a, (i, j)) if is_tall else conjugate(core.element(a, (j, i))),
    )


def decomposition(a: Any, wants_vectors: Any = True, full: Any = False, dtype: Any = np.float64) -> Any:
    """For one matrix: `(u, s, vh)` or `(s,)`. The caller will round them to `dtype`."""
    precision = float(np.finfo(dtype).eps)
    is_tall = at_least(a.shape[0], a.shape[1])
    u, values, v = _of_tall(_upright(a, is_tall), wants_vectors, full, precision)
    if not wants_vectors:
        return (core.window(values, 0, 0, min(a.shape)),)
    if not is_tall:
        u, v = v, u
    size = min(a.shape)
    height, width = a.shape if full else (size, size)
    u, v = block(u, 0, 0, a.shape[0], height), block(v, 0, 0, a.shape[1], width)
    return u, core.window(values, 0, 0, size), adjoint(v)


def as_given(a: Any, hermitian: Any) -> Any:
    """With `hermitian=True`, NumPy reads only the lower triangle."""
    if not flag(hermitian, "hermitian"):
        return matrices.stack(a)
    a = matrices.square_stack(a)
    return matrices.batched(
        lambda one: (matrices.hermitian(one),), (a,), (a.shape[-2:], matrices.inexact(a))
    )[0]


@implements(np.linalg.svd)
def svd(a: Any, full_matrices: Any = True, compute_uv: Any = True, hermitian: Any = False) -> Any:
    a = as_given(a, hermitian)
    (height, width), dtype = a.shape[-2:], matrices.inexact(a)
    size = min(height, width)
    values = (size,), matrices.real_type(dtype)
    if not flag(compute_uv, "compute_uv"):
        return matrices.batched(lambda one: decomposition(one, False, False, dtype), (a,), values)[0]
    full = flag(full_matrices, "full_matrices")
    left, right = ((height, height if full else size), dtype), ((width if full else size, width), dtype)
    results = matrices.batched(lambda one: decomposition(one, True, full, dtype), (a,), left, values, right)
    return matrices.named_like(np.linalg.svd, *results)


@implements(np.linalg.svdvals)
def svdvals(x: Any, /) -> Any:
    return svd(x, compute_uv=False)
