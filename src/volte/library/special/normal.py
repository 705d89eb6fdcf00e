"""The error function and the normal distribution, with their inverses."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from volte.frontend.registry import elementwise
from volte.library import core
from volte.library.common import either
from volte.library.special.coefficients import ERFCX, ERFINV_FAR, ERFINV_MIDDLE, ERFINV_NEAR
from volte.library.special.evaluation import at_most, in_double, polynomial, size_of

ROOT_HALF = math.sqrt(0.5)


@elementwise("scipy.special.erf")
def erf(x: Any) -> Any:
    return core.apply("erf", x)


@elementwise("scipy.special.erfc")
def erfc(x: Any) -> Any:
    return core.apply("erfc", x)


def _scaled_tail(x: Any) -> Any:
    """`erfcx` of what is not negative."""
    u = at_most(x, 1e300) / (at_most(x, 1e300) + 4)
    return (0.5 + 0.5 * u * polynomial(ERFCX, u - 0.5)) / (0.5 + x)


@in_double("erfcx")
def erfcx(x: Any) -> Any:
    tail = _scaled_tail(size_of(x))
    if x < 0:
        # The square of the leading digits is exact, so `exp` has no rounding error to magnify.
        size = at_most(-x, 27)
        leading = np.rint(size * 2.0**20) * 2.0**-20
        return 2 * np.exp(leading * leading) * np.exp((size - leading) * (size + leading)) - tail
    return tail


@in_double("ndtr")
def ndtr(x: Any) -> Any:
    return 0.5 * erfc(-x * ROOT_HALF)


@in_double("log_ndtr")
def log_ndtr(x: Any) -> Any:
    scaled, exponent = 0.5 * _scaled_tail(size_of(x) * ROOT_HALF), -0.5 * x * x
    return either(x < 0, np.log(scaled) + exponent, np.log1p(-scaled * np.exp(exponent)))


def _inverse(x: Any, complement: Any) -> Any:
    """`erfinv(x)`, given `1 - x * x` with its full precision."""
    w = -np.log(complement)
    if w > 4:
        root = np.sqrt(w)
        far = either(w == math.inf, w, root * polynomial(ERFINV_FAR, 2 / np.sqrt(root) - 0.6875))
        return x * either(w > 16, far, polynomial(ERFINV_MIDDLE, root - 3))
    return x * polynomial(ERFINV_NEAR, w - 2)


@in_double("erfinv")
def erfinv(x: Any) -> Any:
    return _inverse(x, (1 - x) * (1 + x))


@in_double("erfcinv")
def erfcinv(y: Any) -> Any:
    return _inverse(1 - y, y * (2 - y))


@in_double("ndtri")
def ndtri(p: Any) -> Any:
    return _inverse(2 * p - 1, 4 * p * (1 - p)) * math.sqrt(2)
