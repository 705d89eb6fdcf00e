"""Polynomials as arrays of coefficients. NumPy's older functions put the highest power first."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from volte.frontend.registry import implements
from volte.library import core
from volte.library.common import at_least, elementwise_map, flag, inexact_type, known, operand, unwrapped


def _vector(coefficients: Any, name: Any) -> Any:
    if np.ndim(coefficients) > 1:
        core.refuse(
            f"`{name}` with a matrix of coefficients is not supported", "take one polynomial at a time"
        )
    return np.array(coefficients, ndmin=1)


def _at_each(x: Any, dtype: Any, evaluate: Any) -> Any:
    if np.isscalar(x):
        return evaluate(core.cast(x, dtype))
    return unwrapped(elementwise_map(lambda point: evaluate(core.cast(point, dtype)), x))


def _horner(coefficients: Any, x: Any) -> Any:
    dtype = np.result_type(coefficients, x)

    def evaluate(point: Any) -> Any:
        value = core.cast(0, dtype)
        for coefficient in coefficients:
            value = value * point + coefficient
        return value

    return _at_each(x, dtype, evaluate)


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    return _horner(_vector(p, "polyval"), unwrapped(np.asarray(x)))


@implements(np.poly1d)
def poly1d(c_or_r: Any) -> Any:
    """Only for calling. Leading zeros are dropped, as NumPy drops them."""
    coefficients = _trimmed(_vector(c_or_r, "poly1d"))
    return lambda x: polyval(coefficients, x)


def _trimmed(p: Any) -> Any:
    return np.pad(p, (1, 0))[-max(len(np.trim_zeros(p, "f")), 1) :]


def _series(c: Any, name: Any) -> Any:
    coefficients = _vector(c, name).astype(inexact_type(c))
    if not at_least(len(coefficients), 1):
        raise IndexError("a series needs at least one coefficient")
    return coefficients


@implements("numpy.polynomial.polynomial.polyval")
def polyval_(x: Any, c: Any) -> Any:
    return _horner(_series(c, "polyval")[::-1].copy(), operand(x))


def _clenshaw(x: Any, coefficients: Any, recurrence: Any) -> Any:
    """The sum of a series whose terms obey `P[k + 1] = a * x * P[k] - b * P[k - 1]`, with `a, b = recurrence(k)`."""
    dtype = np.result_type(coefficients, x)

    def evaluate(point: Any) -> Any:
        newer, older = core.cast(0, dtype), core.cast(0, dtype)
        for k in range(len(coefficients) - 1, 0, -1):
            term = core.element(coefficients, (k,)) + recurrence(k)[0] * point * newer
            newer, older = term - recurrence(k + 1)[1] * older, newer
        return core.element(coefficients, (0,)) + point * newer - recurrence(1)[1] * older

    return _at_each(x, dtype, evaluate)


@implements("numpy.polynomial.chebyshev.chebval")
def chebval(x: Any, c: Any) -> Any:
    return _clenshaw(operand(x), _series(c, "chebval"), lambda _: (2, 1))


@implements("numpy.polynomial.legendre.legval")
def legval(x: Any, c: Any) -> Any:
    def recurrence(k: Any) -> Any:
        return float((2 * k + 1) / np.float64(k + 1)), float(k / np.float64(k + 1))

    return _clenshaw(operand(x), _series(c, "legval"), recurrence)


def _register_vandermonde(path: str, recurrence: Any) -> None:
    @implements(f"numpy.polynomial.{path}")
    def vandermonde(x: Any, deg: Any) -> Any:
        if core.index(deg) < 0:
            raise ValueError("deg must be non-negative")
        points = np.atleast_1d(x) + 0.0
        terms = np.ones((deg + 1, *points.shape), points.dtype)
        for k in range(1, deg + 1):
            terms[k] = points if k == 1 else recurrence(k, points, terms[k - 1], terms[k - 2])
        return np.moveaxis(terms, 0, -1)


_register_vandermonde("polynomial.polyvander", lambda k, x, last, before: last * x)
_register_vandermonde("chebyshev.chebvander", lambda k, x, last, before: last * (2 * x) - before)
_register_vandermonde(
    "legendre.legvander", lambda k, x, last, before: (last * x * (2 * k - 1) - before * (k - 1)) / k
)


@known
def _quadrature(family: Any, name: Any, degree: Any) -> Any:
    rule = getattr(importlib.import_module(f"numpy.polynomial.{family}"), name)
    return tuple(tuple(part.tolist()) for part in rule(degree))


def _register_quadrature(family: str, name: str) -> None:
    @implements(f"numpy.polynomial.{family}.{name}")
    def gauss(deg: Any) -> Any:
        points, weights = _quadrature(family, name, core.static(deg, "the degree"))
        return np.array(points), np.array(weights)


_register_quadrature("chebyshev", "chebgauss")
_register_quadrature("hermite", "hermgauss")
_register_quadrature("hermite_e", "hermegauss")
_register_quadrature("laguerre", "laggauss")
_register_quadrature("legendre", "leggauss")


def _order(m: Any) -> Any:
    if m < 0:
        raise ValueError("the order must not be negative")
    return int(core.static(m, "`m`"))


@implements(np.sort_complex)
def sort_complex(a: Any) -> Any:
    ordered = np.sort(a)
    return (
        ordered if ordered.dtype.kind == "c" else ordered.astype("F" if ordered.dtype.char in "bhBH" else "D")
    )


@implements(np.polydiv)
def polydiv(u: Any, v: Any) -> Any:
    dividend, divisor = np.atleast_1d(u) + 0.0, np.atleast_1d(v) + 0.0
    dtype, steps = np.result_type(dividend, divisor), len(dividend) - len(divisor) + 1
    quotient, rest, first = np.zeros(max(steps, 1), dtype), dividend.astype(dtype), 0
    for k in range(steps):
        quotient[k] = 1.0 / divisor[0] * rest[k]
        rest[k : k + len(divisor)] -= quotient[k] * divisor
    while first < len(rest) - 1 and abs(rest[first]) <= 1e-8:
        first += 1
    return quotient, rest[first:]


@implements(np.polyder)
def polyder(p: Any, m: Any = 1) -> Any:
    p = np.asarray(p)
    return p if _order(m) == 0 else polyder(p[:-1] * np.arange(len(p) - 1, 0, -1), _order(m) - 1)


@implements(np.polyint)
def polyint(p: Any, m: Any = 1, k: Any = None) -> Any:
    p, constants = np.asarray(p), np.atleast_1d(0.0 if k is None else k)
    if _order(m) == 0:
        return p
    if len(constants) != 1 and len(constants) < m:
        raise ValueError("k must be a scalar or a rank-1 array of length 1 or >m.")
    integral = np.append(p / np.arange(len(p), 0, -1), constants[0])
    return polyint(integral, _order(m) - 1, np.roll(constants, -1))


def _aligned(a1: Any, a2: Any) -> Any:
    first, second = np.atleast_1d(a1, a2)
    length = max(len(first), len(second))
    return np.pad(first, (length - len(first), 0)), np.pad(second, (length - len(second), 0))


@implements(np.polyadd)
def polyadd(a1: Any, a2: Any) -> Any:
    return np.add(*_aligned(a1, a2))


@implements(np.polysub)
def polysub(a1: Any, a2: Any) -> Any:
    return np.subtract(*_aligned(a1, a2))


@implements(np.polymul)
def polymul(a1: Any, a2: Any) -> Any:
    return np.convolve(_trimmed(np.atleast_1d(a1)), _trimmed(np.atleast_1d(a2)))


@implements(np.vander)
def vander(x: Any, N: Any = None, increasing: Any = False) -> Any:
    if np.ndim(x) != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    points = np.asarray(x, np.result_type(np.asarray(x), np.int64))
    powers = np.ones((len(points), len(points) if N is None else N), points.dtype)
    rising = powers if flag(increasing, "increasing") else powers[:, ::-1]
    for k in range(1, powers.shape[1]):
        rising[:, k] = rising[:, k - 1] * points
    return powers
