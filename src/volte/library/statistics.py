"""Means, variances and covariances, and the reductions that skip NaN."""

from __future__ import annotations

from typing import Any

import numpy as np

from volte.frontend.registry import implements, method
from volte.library import core
from volte.library.common import (
    at_least,
    deliver,
    flag,
    inexact_type,
    is_complex,
    is_inexact,
    same_shape,
    unwrapped,
)
from volte.library.reductions import reduced_axes


def _count(a: Any, axis: Any, keepdims: Any, where: Any) -> Any:
    if where is None:
        return core.count(core.pick(a.shape, reduced_axes(a, axis)))
    return np.sum(np.broadcast_to(where, a.shape), axis, keepdims=keepdims)


def _divided(total: Any, count: Any) -> Any:
    # NumPy divides in double precision, which can change the last bit.
    return (total / (np.float64(count) if core.is_exact() else count)).astype(total.dtype, copy=False)


@implements(np.mean)
@method(np.ndarray, "mean")
def mean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = None
) -> Any:
    a = np.asarray(a)
    total = np.sum(a, axis, inexact_type(a) if dtype is None else dtype, keepdims=keepdims, where=where)
    return deliver(_divided(total, _count(a, axis, keepdims, where)), out)


_mean = mean


@implements(np.var)
@method(np.ndarray, "var")
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = None,
    mean: Any = None,
    correction: Any = None,
) -> Any:
    a = np.asarray(a)
    if correction is not None and ddof != 0:
        raise ValueError("ddof and correction can't be provided simultaneously.")
    deviations = a - (_mean(a, axis, dtype, keepdims=True, where=where) if mean is None else mean)
    squares = (
        np.square(deviations.real) + np.square(deviations.imag) if is_complex(a) else np.square(deviations)
    )
    total = np.sum(squares, axis, dtype, keepdims=keepdims, where=where)
    freedom = _count(a, axis, keepdims, where) - (ddof if correction is None else correction)
    return deliver(_divided(total, max(freedom, 0) if where is None else np.maximum(freedom, 0)), out)


def _root(variance: Any, out: Any) -> Any:
    return deliver(np.sqrt(variance).astype(variance.dtype, copy=False), out)


@implements(np.std)
@method(np.ndarray, "std")
def std(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = None,
    mean: Any = None,
    correction: Any = None,
) -> Any:
    return _root(
        var(a, axis, dtype, None, ddof, keepdims, where=where, mean=mean, correction=correction), out
    )


@implements(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: Any = False
) -> Any:
    a = np.asarray(a)
    if weights is None:
        result = mean(a, axis, keepdims=keepdims)
        scale = core.cast(_count(a, axis, keepdims, None), result.dtype)
    else:
        spread = _aligned(np.asarray(weights), a, axis)
        dtype = np.result_type(a, spread, inexact_type(a))
        scale = np.sum(spread, axis, dtype, keepdims=keepdims)
        if np.any(scale == 0):
            raise ZeroDivisionError("Weights sum to zero, can't be normalized")
        result = np.sum(np.multiply(a, spread, dtype=dtype), axis, keepdims=keepdims) / scale
    return (result, unwrapped(np.full(np.shape(result), scale))) if flag(returned, "returned") else result


def _aligned(weights: Any, a: Any, axis: Any) -> Any:
    """Weights for the whole array, or for the given axes in their order."""
    if axis is None:
        if weights.shape != a.shape:
            raise TypeError("Axis must be specified when shapes of a and weights differ.")
        return weights
    axes, message = (
        core.axes(axis, a.ndim),
        "Shape of weights must be consistent with shape of a along the axis.",
    )
    if weights.ndim == a.ndim:
        same_shape(weights.shape, a.shape, message)
        return weights
    same_shape(weights.shape, core.pick(a.shape, axes), message)
    return np.moveaxis(weights[(..., *(None,) * (a.ndim - len(axes)))], tuple(range(len(axes))), axes)


def _variables(m: Any, rowvar: Any, dtype: Any) -> Any:
    if np.ndim(m) > 2:
        raise ValueError("the observations have more than 2 dimensions")
    rows = np.atleast_2d(np.asarray(m, dtype))
    return rows if flag(rowvar, "rowvar") or np.ndim(m) < 2 else rows.T


def _observation_weights(weights: Any, count: Any, whole: Any) -> Any:
    weights = np.asarray(weights, float)
    if whole and np.any(weights != np.rint(weights)):
        raise TypeError("fweights must be integer")
    if weights.ndim != 1 or len(weights) != count:
        raise RuntimeError("incompatible numbers of samples and weights")
    if np.any(weights < 0):
        raise ValueError("weights cannot be negative")
    return weights


@implements(np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: Any = True,
    bias: Any = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    if ddof is not None and ddof != int(ddof):
        raise ValueError("ddof must be integer")
    if dtype is None:
        dtype = np.result_type(np.asarray(m), np.float64, np.float64 if y is None else np.asarray(y))
    rows = _variables(m, rowvar, dtype)
    if y is not None:
        single = np.ndim(y) == 2 and not flag(rowvar, "rowvar") and len(y) == 1
        rows = np.concatenate((rows, _variables(y, single or rowvar, dtype)))
    count, lost = rows.shape[1], (0 if bias else 1) if ddof is None else ddof
    frequency = None if fweights is None else _observation_weights(fweights, count, True)
    trust = None if aweights is None else _observation_weights(aweights, count, False)
    weights = trust if frequency is None else frequency if trust is None else frequency * trust
    total = count if weights is None else weights.sum()
    freedom = total - (lost if trust is None else lost * np.sum(weights * trust) / total)
    centred = (rows - average(rows, 1, weights, keepdims=True)).astype(dtype, copy=False)
    products = centred @ np.conj(centred if weights is None else centred * weights).T
    products *= 1 / np.maximum(freedom, 0.0)
    return products if at_least(len(rows), 2) or not at_least(len(rows), 1) else products.reshape(())


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: Any = True, *, dtype: Any = None) -> Any:
    covariance = cov(x, y, rowvar, dtype=dtype)
    if covariance.ndim == 0:
        return covariance / covariance
    variances = np.diagonal(covariance)
    deviations = np.sqrt(variances.real if is_complex(variances) else variances)
    correlation = covariance / deviations[:, None] / deviations
    if is_complex(correlation):
        return np.clip(correlation.real, -1, 1) + 1j * np.clip(correlation.imag, -1, 1)
    return np.clip(correlation, -1, 1)


# Skipping NaN


def _filled(a: Any, value: Any) -> Any:
    a = np.asarray(a)
    return np.where(a != a, value, a) if is_inexact(a) else a


def _present(a: Any, where: Any) -> Any:
    a = np.asarray(a)
    if not is_inexact(a):
        return where
    return a == a if where is None else (a == a) & where


@implements(np.nansum)
def nansum(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = None,
) -> Any:
    return np.sum(_filled(a, 0), axis, dtype, out, keepdims, initial, where)


@implements(np.nanprod)
def nanprod(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = None,
) -> Any:
    return np.prod(_filled(a, 1), axis, dtype, out, keepdims, initial, where)


@implements(np.nancumsum)
def nancumsum(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    return np.cumsum(_filled(a, 0), axis, dtype, out)


@implements(np.nancumprod)
def nancumprod(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    return np.cumprod(_filled(a, 1), axis, dtype, out)


def _extreme(ufunc: Any, worst: Any, a: Any, axis: Any, keepdims: Any, initial: Any, where: Any) -> Any:
    if not is_inexact(a):
        return ufunc.reduce(a, axis, None, None, keepdims, initial, where)
    start = None if initial is None else _filled(initial, worst)
    best = ufunc.reduce(_filled(a, worst), axis, None, None, keepdims, start, where)
    found = np.any(_present(a, where), axis, keepdims=keepdims) | (initial is not None and initial == initial)
    return unwrapped(np.where(found, best, np.nan))


@implements(np.nanmax)
def nanmax(
    a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, initial: Any = None, where: Any = None
) -> Any:
    return deliver(_extreme(np.maximum, -np.inf, a, axis, keepdims, initial, where), out)


@implements(np.nanmin)
def nanmin(
    a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, initial: Any = None, where: Any = None
) -> Any:
    return deliver(_extreme(np.minimum, np.inf, a, axis, keepdims, initial, where), out)


def _comparable(a: Any, axis: Any, worst: Any) -> Any:
    if is_inexact(a) and not np.all(np.any(_present(a, None), axis)):
        raise ValueError("All-NaN slice encountered")
    return _filled(a, worst)


@implements(np.nanargmax)
def nanargmax(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
    return np.argmax(_comparable(a, axis, -np.inf), axis, out, keepdims=keepdims)


@implements(np.nanargmin)
def nanargmin(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
    return np.argmin(_comparable(a, axis, np.inf), axis, out, keepdims=keepdims)


@implements(np.nanmean)
def nanmean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = None
) -> Any:
    return mean(a, axis, dtype, out, keepdims, where=_present(a, where))


@implements(np.nanvar)
def nanvar(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = None,
) -> Any:
    present = _present(a, where)
    variance = var(a, axis, dtype, None, ddof, keepdims, where=present)
    if is_inexact(a):
        variance = unwrapped(
            np.where(_count(np.asarray(a), axis, keepdims, present) > ddof, variance, np.nan)
        )
    return deliver(variance, out)


@implements(np.nanstd)
def nanstd(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = None,
) -> Any:
    return _root(nanvar(a, axis, dtype, None, ddof, keepdims, where=where), out)
