"""Pseudo-inverses and least squares, by the singular value decomposition.

Their derivatives are those at constant rank. They do not go through the singular vectors, which have none where
two singular values are equal.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from volte.frontend.registry import implements
from volte.library import core, guidance
from volte.library.common import either, flag
from volte.library.linalg import elimination, matrices, singular_values
from volte.library.linalg.matrices import adjoint


def _largest(values: Any) -> Any:
    return np.max(values, -1, keepdims=True, initial=0)


def _pseudo_solution(a: Any, b: Any, cutoff: Any) -> Any:
    """`pinv(a) @ b`, where None stands for the identity; and the rank and the singular values."""
    u, values, vh = singular_values.decomposition(a)
    u, steady, vh = guidance.frozen(u), guidance.frozen(values), guidance.frozen(vh)
    kept = steady > cutoff * _largest(steady)
    inverses = np.where(kept, 1 / steady, 0)
    x = adjoint(vh) @ (inverses[:, None] * (adjoint(u) if b is None else adjoint(u) @ b))
    if guidance.order():
        # A nearby matrix of the same rank is `left @ inv(middle) @ right`, and its factors have full rank.
        left, right = a @ adjoint(vh) * inverses, inverses[:, None] * (adjoint(u) @ a)
        middle, dropped = right @ adjoint(vh) * inverses, np.eye(len(values)) * ~kept
        model = elimination.solution(
            adjoint(left) @ left + dropped, adjoint(left) if b is None else adjoint(left) @ b
        )
        model = adjoint(right) @ elimination.solution(right @ adjoint(right) + dropped, middle @ model)
        x = guidance.guided(x, model)
    return x, np.sum(kept), values


@implements(np.linalg.pinv)
def pinv(a: Any, rcond: Any = None, hermitian: Any = False, *, rtol: Any = False) -> Any:
    a = singular_values.as_given(a, hermitian)
    dtype, (height, width) = matrices.inexact(a), a.shape[-2:]
    if rcond is not None and rtol is not False:
        raise ValueError("`rtol` and `rcond` can't be both set.")
    if rcond is None:
        rcond = 1e-15 if rtol is False else max(height, width) * np.finfo(dtype).eps if rtol is None else rtol
    return matrices.batched(
        lambda one, cutoff: _pseudo_solution(one, None, cutoff[0, 0].real)[:1],
        (a, np.asarray(rcond)[..., None, None]),
        ((width, height), dtype),
    )[0]


@implements(np.linalg.matrix_rank)
def matrix_rank(A: Any, tol: Any = None, hermitian: Any = False, *, rtol: Any = None) -> Any:
    if tol is not None and rtol is not None:
        raise ValueError("`tol` and `rtol` can't be both set.")
    a = np.asarray(A)
    if a.ndim < 2:
        return int(np.any(a != 0))
    values = singular_values.svd(guidance.frozen(np.asarray(a, matrices.inexact(a))), False, False, hermitian)
    if tol is not None:
        return np.count_nonzero(values > np.asarray(tol)[..., None], -1)
    relative = max(a.shape[-2:]) * np.finfo(values.dtype).eps if rtol is None else np.asarray(rtol)[..., None]
    return np.count_nonzero(values > _largest(values) * relative, -1)


@implements(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if a.ndim != 2 or b.ndim not in (1, 2):
        raise LinAlgError("lstsq: the matrix must be two-dimensional, and the right-hand side at most")
    sides, (height, width), dtype = b[:, None] if b.ndim == 1 else b, a.shape, matrices.inexact(a, b)
    if matrices.differ(len(b), height):
        raise LinAlgError("Incompatible dimensions")
    cutoff = matrices.EPSILON * max(height, width) if rcond is None else rcond
    count, plain = sides.shape[1], matrices.real_type(dtype)

    def kernel(one: Any, right: Any) -> Any:
        # LAPACK takes a cutoff outside (0, 1) to mean the precision.
        relative = either((cutoff > 0) & (cutoff < 1), cutoff, 0.5 * matrices.EPSILON)
        x, rank, values = _pseudo_solution(one, right, relative)
        return x, np.sum(matrices.squared(right - one @ x), 0), rank, values

    layouts = ((width, count), dtype), ((count,), plain), ((), np.int32), ((min(height, width),), plain)
    x, residuals, rank, values = matrices.batched(kernel, (a, core.window(sides, 0, 0, height)), *layouts)
    reported = core.new_shape(count if rank == width and height > width else 0)[0]
    return x[:, 0] if b.ndim == 1 else x, core.window(residuals, 0, 0, reported), rank, values


@implements(np.polyfit)
def polyfit(
    x: Any, y: Any, deg: Any, rcond: Any = None, full: Any = False, w: Any = None, cov: Any = False
) -> Any:
    x, y, terms = np.asarray(x) + 0.0, np.asarray(y) + 0.0, int(deg) + 1
    if terms < 1:
        raise ValueError("expected deg >= 0")
    if x.ndim != 1 or y.ndim not in (1, 2) or len(x) == 0 or len(x) != len(y):
        raise TypeError("expected a non-empty vector for x, and a vector or a matrix of its length for y")
    if rcond is None:
        rcond = len(x) * np.finfo(x.dtype).eps
    powers = np.ones((terms, len(x)), np.result_type(x, int))
    for k in range(terms - 1, 0, -1):
        powers[k - 1] = powers[k] * x
    if w is not None:
        if np.ndim(w) != 1 or len(w) != len(y):
            raise TypeError("expected a vector of y's length for w")
        powers *= np.asarray(w)
        y *= np.asarray(w) if y.ndim == 1 else np.asarray(w)[:, None]
    scales = np.sqrt(np.sum(powers * powers, 1))
    design = powers.T / scales
    scaled, residuals, rank, values = lstsq(design, y, rcond)
    coefficients = (scaled.T / scales).T
    if flag(full, "full"):
        return coefficients, residuals, rank, values, rcond
    if not core.static(cov, "`cov`"):
        return coefficients
    spread = elimination.inv(design.T @ design) / np.outer(scales, scales)
    if cov != "unscaled" and len(x) <= terms:
        raise ValueError("the number of data points must exceed order to scale the covariance matrix")
    factor = 1 if cov == "unscaled" else residuals / (len(x) - terms)
    return coefficients, (spread if y.ndim == 1 else spread[:, :, None]) * factor
