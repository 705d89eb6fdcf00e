"""The logistic function, softmax, and the terms of entropies."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from volte.frontend.registry import elementwise, implements
from volte.library import core, guidance
from volte.library.common import either, flag, require_real
from volte.library.special.evaluation import size_of


@elementwise("scipy.special.expit")
def expit(x: Any) -> Any:
    decay = np.exp(-size_of(x))
    return either(x < 0, decay, 1) / (1 + decay)


@elementwise("scipy.special.log_expit")
def log_expit(x: Any) -> Any:
    return either(x < 0, x, -0.0) - np.log1p(np.exp(-size_of(x)))


@elementwise("scipy.special.logit")
def logit(p: Any) -> Any:
    return either(p < 0.25, np.log(p / (1 - p)), np.log1p((2 * p - 1) / (1 - p)))


def _times_logarithm(x: Any, y: Any, logarithm: Any) -> Any:
    # Where the plain product is zero anyway, it is kept for its slope.
    product = either(x == 0, x * logarithm + 0.0, x * logarithm)
    return either((x == 0) & (y == y) & ~np.isfinite(logarithm), 0, product)


@elementwise("scipy.special.xlogy")
def xlogy(x: Any, y: Any) -> Any:
    return _times_logarithm(x, y, np.log(y))


@elementwise("scipy.special.xlog1py")
def xlog1py(x: Any, y: Any) -> Any:
    return _times_logarithm(x, y, np.log1p(y))


@elementwise("scipy.special.entr")
def entr(x: Any) -> Any:
    return either(x < 0, -math.inf, either(x == 0, 0, -x * np.log(x)))


def _real(a: Any, name: Any) -> Any:
    a = np.asarray(a)
    require_real(a, name)
    return a


def _shift(top: Any) -> Any:
    """What is taken off before `exp`. No result depends on it, so it has no derivative."""
    return guidance.frozen(np.where(np.isfinite(top), top, 0))


@implements("scipy.special.logsumexp")
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: Any = False, return_sign: Any = False
) -> Any:
    a = _real(a, "logsumexp")
    dtype = np.result_type(
        a, 1.0 if b is None else b if type(b) in (int, float) else _real(b, "logsumexp"), 1.0
    )
    a = np.atleast_1d(np.asarray(a, dtype))
    counted = a if b is None else np.where(np.asarray(b) == 0, -math.inf, a)
    top = np.max(counted, axis, keepdims=True, initial=-math.inf)
    terms = np.exp(a - _shift(top))
    if b is not None:
        terms = np.where((np.asarray(b) == 0) & ~np.isfinite(terms), 0, terms * np.asarray(b, dtype))
    total = np.sum(terms, axis, keepdims=True)
    result = np.log(abs(total) if flag(return_sign, "return_sign") else total) + _shift(top)
    if b is None:
        # Leaving the largest term out of the sum keeps what the others add, however little.
        others = np.sum(np.where(a == top, 0, terms), axis, keepdims=True)
        precise = top + np.log1p(others + (np.sum(a == top, axis, dtype, keepdims=True) - 1))
        result = guidance.guided(precise, result) if guidance.order() else precise
    axes = () if flag(keepdims, "keepdims") else core.axes(axis, total.ndim)
    result, sign = np.squeeze(result, axes)[()], np.squeeze(np.sign(total), axes)[()]
    return (result, sign) if flag(return_sign, "return_sign") else result


def _inexact(x: Any, name: Any) -> Any:
    x = _real(x, name)
    return np.asarray(x, np.exp(core.cast(0, x.dtype)).dtype)


@implements("scipy.special.softmax")
def softmax(x: Any, axis: Any = None) -> Any:
    x = _inexact(x, "softmax")
    terms = np.exp(x - guidance.frozen(np.max(x, axis, keepdims=True)))
    return terms / np.sum(terms, axis, keepdims=True)


@implements("scipy.special.log_softmax")
def log_softmax(x: Any, axis: Any = None) -> Any:
    x = _inexact(x, "log_softmax")
    shifted = x - _shift(np.max(x, axis, keepdims=True))
    return shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True))
