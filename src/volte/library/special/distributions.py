"""The densities of `scipy.stats` that likelihoods most often use, and the tails of the normal distribution.

As in SciPy, results are float64, and a parameter that is out of range gives NaN.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from volte.frontend.registry import implements
from volte.library import core
from volte.library.common import either
from volte.library.special.gamma import betaln, gammaln
from volte.library.special.logistic import xlog1py, xlogy
from volte.library.special.normal import log_ndtr, ndtr, ndtri

HALF_LOG_TAU = 0.5 * math.log(math.tau)
Function = Callable[..., Any]


def _each(formula: Any, *operands: Any) -> Any:
    """`formula` of float64 scalars, over operands that broadcast."""
    for operand in operands:
        if np.iscomplexobj(operand):
            raise TypeError("a distribution takes real numbers")
    arrays = np.broadcast_arrays(*[np.asarray(operand, np.float64) for operand in operands])
    return core.build(arrays[0].shape, lambda *at: formula(*[core.element(a, at) for a in arrays]))[()]


def _density(name: str, kind: str = "pdf") -> Callable[[Function], Function]:
    """Registers the logarithm of a density, and the density with it."""

    def register(logarithm: Function) -> Function:
        def plain(*arguments: Any, **keywords: Any) -> Any:
            return np.exp(logarithm(*arguments, **keywords))

        plain.__signature__ = inspect.signature(logarithm)  # type: ignore[attr-defined]
        implements(f"scipy.stats.{name}.{kind}")(plain)
        return implements(f"scipy.stats.{name}.log{kind}")(logarithm)

    return register


def _shifted(standard: Any, x: Any, loc: Any, scale: Any, *shapes: Any) -> Any:
    """From the log-density with the standard place and scale. All shape parameters must be positive."""

    def formula(x: Any, loc: Any, scale: Any, *shapes: Any) -> Any:
        z = (x - loc) / scale
        is_valid = (scale > 0) & (z == z)
        for shape in shapes:
            is_valid = is_valid & (shape > 0)
        return either(is_valid, standard(z, *shapes) - np.log(scale), math.nan)

    return _each(formula, x, loc, scale, *shapes)


def _within(is_inside: Any, logarithm: Any) -> Any:
    return either(is_inside, logarithm, -math.inf)


def _standard_normal(z: Any) -> Any:
    return -0.5 * z * z - HALF_LOG_TAU


@_density("norm")
def _norm(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return _shifted(_standard_normal, x, loc, scale)


@_density("lognorm")
def _lognorm(x: Any, s: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return _shifted(
        lambda z, s: _within(z > 0, _standard_normal(np.log(z) / s) - np.log(s * z)), x, loc, scale, s
    )


@_density("expon")
def _expon(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return _shifted(lambda z: _within(z >= 0, -z), x, loc, scale)


@_density("uniform")
def _uniform(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return _shifted(lambda z: _within((z >= 0) & (z <= 1), np.float64(0)), x, loc, scale)


@_density("gamma")
def _gamma(x: Any, a: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return _shifted(lambda z, a: _within(z >= 0, xlogy(a - 1, z) - z - gammaln(a)), x, loc, scale, a)


@_density("beta")
def _beta(x: Any, a: Any, b: Any, loc: Any = 0, scale: Any = 1) -> Any:
    def standard(z: Any, a: Any, b: Any) -> Any:
        return _within((z >= 0) & (z <= 1), xlogy(a - 1, z) + xlog1py(b - 1, -z) - betaln(a, b))

    return _shifted(standard, x, loc, scale, a, b)


@_density("t")
def _student(x: Any, df: Any, loc: Any = 0, scale: Any = 1) -> Any:
    def standard(z: Any, df: Any) -> Any:
        height = -betaln(df / 2, np.float64(0.5)) - 0.5 * np.log(df)
        return either(df == math.inf, _standard_normal(z), height - (df + 1) / 2 * np.log1p(z * z / df))

    return _shifted(standard, x, loc, scale, df)


@_density("poisson", "pmf")
def _poisson(k: Any, mu: Any, loc: Any = 0) -> Any:
    def formula(k: Any, mu: Any, loc: Any) -> Any:
        k = k - loc
        logarithm = _within((k >= 0) & (k == np.floor(k)), xlogy(k, mu) - gammaln(k + 1) - mu)
        return either((mu >= 0) & (k == k), logarithm, math.nan)

    return _each(formula, k, mu, loc)


@_density("binom", "pmf")
def _binom(k: Any, n: Any, p: Any, loc: Any = 0) -> Any:
    def formula(k: Any, n: Any, p: Any, loc: Any) -> Any:
        k = k - loc
        ways = -betaln(k + 1, n - k + 1) - np.log1p(n)
        logarithm = _within((k >= 0) & (k <= n) & (k == np.floor(k)), ways + xlogy(k, p) + xlog1py(n - k, -p))
        return either((n >= 0) & (n == np.floor(n)) & (p >= 0) & (p <= 1) & (k == k), logarithm, math.nan)

    return _each(formula, k, n, p, loc)


def _register_tail(name: str, function: Function, side: int) -> None:
    @implements(f"scipy.stats.norm.{name}")
    def tail(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
        return _each(lambda x, m, s: either(s > 0, function(side * (x - m) / s), math.nan), x, loc, scale)


_register_tail("cdf", ndtr, 1)
_register_tail("sf", ndtr, -1)
_register_tail("logcdf", log_ndtr, 1)
_register_tail("logsf", log_ndtr, -1)


@implements("scipy.stats.norm.ppf")
def _normal_quantile(q: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return _each(lambda q, m, s: either(s > 0, ndtri(q) * s + m, math.nan), q, loc, scale)
