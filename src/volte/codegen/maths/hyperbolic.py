"""Hyperbolic functions and their inverses, from expm1 and log1p in forms that never cancel."""

from __future__ import annotations

import math

from volte.codegen.maths.arithmetic import multiply_add
from volte.codegen.maths.exponential import quarter_expm1, scaled_expm1
from volte.codegen.maths.logarithm import shifted_log1p
from volte.codegen.maths.values import Real


def sinh(x: Real) -> Real:
    """(t + t / (t + 1)) / 2 with t = expm1(|x|)."""
    quarter = quarter_expm1(abs(x))
    result = multiply_add(quarter, 2.0, 0.5 * quarter / (quarter + 0.25))
    return result.with_sign_of(x).where(abs(x) < x.format.epsilon, x)


def cosh(x: Real) -> Real:
    quarter = quarter_expm1(abs(x)) + 0.25
    return multiply_add(quarter, 2.0, 0.125 / quarter)


def tanh(x: Real) -> Real:
    """t / (t + 2) with t = expm1(2 |x|)."""
    saturated = (x.format.fraction_bits + 5) * math.log(2)
    t = scaled_expm1((2.0 * abs(x)).at_most(saturated), 0)
    return (t / (t + 2.0)).with_sign_of(x)


def _log1p_or_log_of_double(operand: Real, x: Real) -> Real:
    """log1p(operand), or log(2x) where x is so large that they agree and the operand may have overflowed."""
    large = x > 1 / x.format.epsilon
    return shifted_log1p(operand.where(large, x), x.like(0.0).where(large, 1.0))


def arcsinh(x: Real) -> Real:
    size = abs(x)
    square = size * size
    operand = size + square / (1.0 + (1.0 + square).sqrt())
    return _log1p_or_log_of_double(operand, size).with_sign_of(x)


def arccosh(x: Real) -> Real:
    excess = (x - 1.0).where(x < 1.0, math.nan)
    return _log1p_or_log_of_double(excess + multiply_add(excess, excess, 2.0 * excess).sqrt(), x)


def arctanh(x: Real) -> Real:
    """log1p(2|x| / (1 - |x|)) / 2. Beyond one, the operand is below -1 and so gives NaN."""
    size = abs(x)
    return (0.5 * shifted_log1p(2.0 * (size / (1.0 - size)))).with_sign_of(x)
