"""The gamma function and its relatives.

A small argument is moved by the recurrence to where one polynomial serves, a large one takes Stirling's series, and
a negative one is reflected.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from volte.frontend.registry import implements
from volte.library.common import either
from volte.library.special.coefficients import DIGAMMA_FAR, DIGAMMA_NEAR, DIGAMMA_ROOT, LOG_GAMMA, STIRLING
from volte.library.special.evaluation import at_most, in_double, polynomial

LARGE = 8
EXACT_FACTORIALS = 23
"""Up to here, gamma of an integer is a float. It is found as a product, which gives it exactly."""


def _recurrence(x: Any, limit: Any) -> Any:
    """For x from -1/2 to the limit: `gamma(x) = exp(logarithm) * factor`, or `/ factor` if x is below 3/2."""
    whole = np.rint(x)
    t, product = x - whole, np.float64(1)
    for k in range(2, limit):
        product *= either(k < whole, t + k, 1)
    return t * polynomial(LOG_GAMMA, t), either(whole < 2, either(whole < 1, t * (1 + t), x), product)


def _stirling_remainder(x: Any) -> Any:
    inverse = 1 / x
    return inverse * polynomial(STIRLING, inverse * inverse)


def _sine_of_half_turns(x: Any) -> Any:
    whole = np.rint(x)
    sine = np.sin(math.pi * (x - whole))
    return either(np.floor(0.5 * whole) == 0.5 * whole, sine, -sine)


@in_double("gammaln")
def gammaln(x: Any) -> Any:
    y = either(x < -0.5, -x, x)
    near, factor = _recurrence(y, LARGE)
    logarithm = np.log(either(y < LARGE, abs(factor), y))
    far = (y - 0.5) * (logarithm - 1) + (0.5 * math.log(2 * math.pi) - 0.5 + _stirling_remainder(y))
    result = either(y < LARGE, near + either(y < 1.5, -logarithm, logarithm), far)
    if x < -0.5:
        return either(x == -math.inf, x, np.log(math.pi / abs(y * _sine_of_half_turns(y))) - result)
    return result


@in_double("gamma")
def gamma(x: Any) -> Any:
    y = either(x < -0.5, -x, x)
    near, factor = _recurrence(y, EXACT_FACTORIALS)
    # Two factors, so that neither overflows before the result does, or before its reciprocal underflows.
    first, second = np.exp(near), np.float64(1)
    first = either(y < 1.5, first / either(y == 0, y, factor), first * factor)
    if y > EXACT_FACTORIALS:
        large = at_most(y, 200)
        second = large ** (0.5 * large - 0.25)
        first = second * np.exp(-large) * (math.sqrt(2 * math.pi) * np.exp(_stirling_remainder(large)))
    if x < -0.5:
        return either(x == np.rint(x), math.nan, math.pi / (x * _sine_of_half_turns(y)) / first / second)
    return first * second


@in_double("digamma")
def digamma(x: Any) -> Any:
    y = either(x < 0, 1 - x, x)
    whole = np.floor(y)
    # The sum of 1 / (t + k) is the slope of a product over that product, which takes one division.
    t, product, slope = y - whole, np.float64(1), np.float64(0)
    for k in range(1, LARGE - 1):
        slope = either(k < whole, slope * (t + k) + product, slope)
        product *= either(k < whole, t + k, 1)
    quotient = either((whole < 1) | (y >= LARGE), -1, slope) / either((whole < 1) | (y >= LARGE), y, product)
    near = (t - DIGAMMA_ROOT[0] - DIGAMMA_ROOT[1]) * polynomial(DIGAMMA_NEAR, t - 0.5) + quotient
    square = quotient * quotient
    result = either(y < LARGE, near, np.log(y) + (0.5 * quotient - square * polynomial(DIGAMMA_FAR, square)))
    if x < 0:
        return either(x == np.rint(x), math.nan, result - math.pi / np.tan(math.pi * (x - np.rint(x))))
    return result


def _is_pole(x: Any) -> Any:
    return (x <= 0) & (x == np.rint(x))


@in_double("betaln")
def betaln(a: Any, b: Any) -> Any:
    small, large = either(a < b, a, b), either(a < b, b, a)
    # Where a pole of the numerator meets one of the denominator, the limit is another value of the function.
    limit = _is_pole(small) & (large == np.rint(large)) & (small + large < 1)
    small = either(limit, 1 - small - large, small)
    total = small + large
    if (large >= LARGE) & (total >= LARGE) & (small < 2 * large):
        # The large terms of the two series would cancel.
        rest = _stirling_remainder(large) - _stirling_remainder(total)
        ratio = small - (large - 0.5) * np.log1p(small / large) - small * np.log(total) + rest
    else:
        ratio = gammaln(large) - gammaln(total)
    return either(_is_pole(small) | _is_pole(large), math.inf, gammaln(small) + ratio)


def _as_python(x: Any, result: Any) -> Any:
    if math.isfinite(x) and _is_pole(x):
        raise ValueError("math domain error")
    if math.isfinite(x) and math.isinf(result):
        raise OverflowError("math range error")
    return float(result)


@implements(math.lgamma)
def lgamma(x: Any, /) -> Any:
    return _as_python(float(x), either(math.isinf(x), math.inf, gammaln(np.float64(float(x)))))


@implements(math.gamma)
def python_gamma(x: Any, /) -> Any:
    if x == -math.inf:
        raise ValueError("math domain error")
    return _as_python(float(x), gamma(np.float64(float(x))))
