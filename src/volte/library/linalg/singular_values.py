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
from volte.library.linalg import householder, matrices, rotations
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


def _refined(a: Any, u: Any, values: Any, v: Any, order: Any) -> Any:
    """For a tall matrix, with as many columns in u as there are values."""
    if order == 0:
        return u, values, v
    fixed, across = guidance.frozen(values), guidance.frozen(values)[:, None]
    left, _, right = _refined(a, u, values, v, order - 1)
    image, identity = a @ right, np.eye(len(values))
    left_gram, right_gram, projected = adjoint(left) @ left, adjoint(right) @ right, adjoint(left) @ image
    lengths = np.sqrt(diagonal(left_gram).real * diagonal(right_gram).real)
    quotients = guidance.guided(fixed, diagonal(projected).real / lengths)
    left_error, right_error = projected - left_gram * quotients, adjoint(projected) - right_gram * quotients
    gaps = (fixed - across) * (fixed + across) + identity
    # The two vectors of a pair must agree in phase. The left one gives way.
    phases = (projected - projected.real) / fixed if a.dtype.kind == "c" else 0
    left_turns = np.where(
        identity == 1,
        0.5 * (1 - left_gram.real) + phases,
        (left_error * fixed + right_error * across) / gaps,
    )
    right_turns = np.where(
        identity == 1, 0.5 * (1 - right_gram.real), (left_error * across + right_error * fixed) / gaps
    )
    moved = stepped(left, left_turns)
    if len(a) > len(values):
        outside = image - left * quotients - left @ left_error
        moved += guidance.guided(np.zeros_like(outside), outside / fixed)
    return guidance.guided(u, moved), quotients, guidance.guided(v, stepped(right, right_turns))


def _complement(leading: Any, others: Any, order: Any) -> Any:
    """More columns, which stay orthonormal as the leading ones move, and otherwise move as little as they can."""
    if order == 0:
        return others
    near = _complement(leading, others, order - 1)
    excess = adjoint(near) @ near - np.eye(near.shape[1])
    return guidance.guided(others, near - leading @ (adjoint(leading) @ near) - 0.5 * (near @ excess))


def _of_tall(a: Any, wants_vectors: Any, full: Any) -> Any:
    (height, size), order = a.shape, guidance.order()
    wanted = height if full else size if wants_vectors or order > 0 else None
    u, values, v = _tall_decomposition(guidance.frozen(a), wanted)
    if order == 0:
        return u, values, v
    leading, values, v = _refined(a, block(u, 0, 0, height, size), values, v, order)
    if not full:
        return leading, values, v
    others = _complement(leading, block(u, 0, size, height, height - size), order)
    return np.concatenate([leading, others], 1), values, v


def decomposition(a: Any, wants_vectors: Any = True, full: Any = False) -> Any:
    """For one matrix: `(u, s, vh)` or `(s,)`."""
    if at_least(a.shape[0], a.shape[1]):
        u, values, v = _of_tall(a, wants_vectors, full)
    else:
        v, values, u = _of_tall(adjoint(a), wants_vectors, full)
    if not wants_vectors:
        return (values,)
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
        return matrices.batched(lambda one: decomposition(one, False), (a,), values)[0]
    full = flag(full_matrices, "full_matrices")
    left, right = ((height, height if full else size), dtype), ((width if full else size, width), dtype)
    results = matrices.batched(lambda one: decomposition(one, True, full), (a,), left, values, right)
    return matrices.named_like(np.linalg.svd, *results)


@implements(np.linalg.svdvals)
def svdvals(x: Any, /) -> Any:
    return svd(x, compute_uv=False)
