"""Norms of vectors and matrices, and condition numbers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from volte.frontend.registry import implements
from volte.library import core, guidance
from volte.library.common import flag
from volte.library.linalg import elimination, matrices, singular_values


def _root(total: Any, root: Any) -> Any:
    """Like `abs`, a norm has slope 0 at the origin."""
    return np.where(total == 0, total, root)[()] if guidance.order() else root


def _euclidean(x: Any, axes: Any) -> Any:
    total = np.sum(matrices.squared(x), axes)
    return _root(total, np.sqrt(total))


def _of_vectors(x: Any, order: Any, axes: Any) -> Any:
    if isinstance(order, str):
        raise ValueError(f"Invalid norm order '{order}' for vectors")
    if order is None or order == 2:
        return _euclidean(x, axes)
    if order == math.inf:
        return np.max(abs(x), axes, initial=0)
    if order == -math.inf:
        return np.min(abs(x), axes)
    if order == 0:
        return np.sum(x != 0, axes, matrices.real_type(x.dtype))
    if order == 1:
        return np.sum(abs(x), axes)
    total = np.sum(abs(x) ** float(order), axes)
    return _root(total, total ** (1 / float(order)))


def _of_matrices(x: Any, order: Any) -> Any:
    if order is None or order in ("fro", "f"):
        return _euclidean(x, (-2, -1))
    if order in (2, -2, "nuc"):
        sizes = singular_values.svdvals(x)
    elif order in (1, -1, math.inf, -math.inf):
        sizes = np.sum(abs(x), -2 if abs(order) == 1 else -1)
    else:
        raise ValueError("Invalid norm order for matrices.")
    return (
        np.sum(sizes, -1)
        if order == "nuc"
        else np.max(sizes, -1, initial=0)
        if order > 0
        else np.min(sizes, -1)
    )


def _inexact(x: Any) -> Any:
    x = np.asarray(x)
    return np.asarray(x, matrices.inexact(x))


def _kept(result: Any, axes: Any, keepdims: Any) -> Any:
    return np.expand_dims(result, axes) if flag(keepdims, "keepdims") else result


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    x = _inexact(x)
    axes = core.axes(axis, x.ndim)
    if axis is None and ord is None:
        return _kept(_euclidean(x, axes), axes, keepdims)
    if len(axes) == 1:
        return _kept(_of_vectors(x, ord, axes), axes, keepdims)
    if len(axes) != 2:
        raise ValueError("Improper number of dimensions to norm.")
    result = _of_matrices(np.moveaxis(x, axes, (-2, -1)), core.static(ord, "the order of a matrix norm"))
    return _kept(result, axes, keepdims)


@implements(np.linalg.vector_norm)
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Any:
    axes = core.axes(axis, np.ndim(x))
    return _kept(_of_vectors(_inexact(x), ord, axes), axes, keepdims)


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Any, /, *, keepdims: Any = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)


def _inverse_or_nan(a: Any) -> Any:
    if np.linalg.slogdet(a)[0] == 0:
        return (np.full(a.shape, np.nan, a.dtype),)
    return (elimination.inv(a),)


@implements(np.linalg.cond)
def cond(x: Any, p: Any = None) -> Any:
    x, p = _inexact(matrices.stack(x)), core.static(p, "the order of a condition number")
    if x.shape[-1] == 0 or x.shape[-2] == 0:
        raise LinAlgError("cond is not defined on empty arrays")
    if p is None or p in (2, -2):
        values = singular_values.svdvals(x)
        ratio = values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    else:
        x = matrices.square_stack(x)
        (inverse,) = matrices.batched(_inverse_or_nan, (x,), (x.shape[-2:], x.dtype))
        ratio = _of_matrices(x, p) * _of_matrices(inverse, p)
    return np.where(np.isnan(ratio) & ~np.any(np.isnan(x), (-2, -1)), math.inf, ratio)[()]
