"""power, cbrt and hypot.

power and cbrt lose well under half an ulp before their last rounding, so a result that is representable
comes out exactly.
"""

from __future__ import annotations

import math
from fractions import Fraction

from volte.codegen.maths.arithmetic import (
    accurate_polynomial,
    exact_product,
    exact_sum,
    keep_bits,
    multiply_add,
    polynomial,
    power_of_two,
    round_product,
    scale,
    split_constant,
    split_for_exponents,
    subtract_product,
)
from volte.codegen.maths.coefficients import ARCTANH, ARCTANH_TAIL, CBRT, EXPM1, LOG_2
from volte.codegen.maths.exponential import exp_of_sum, exponent_range
from volte.codegen.maths.logarithm import decompose
from volte.codegen.maths.values import DOUBLE, SINGLE, Mask, Real


def _extended_log(x: Real) -> tuple[Real, Real]:
    """log(x) as a sum of two doubles, to about 64 bits, since exp magnifies its error up to 745 times.

    log(1 + f) = 2 arctanh(s) with s = f / (2 + f). The terms in s and s^3 keep their rounding errors.
    """
    exponent, f = decompose(x)
    reciprocal = 1.0 / (2.0 + f)
    s = f * reciprocal
    s_low = subtract_product(f - 2.0 * s, s, f) * reciprocal

    square, square_low = exact_product(s, s)
    cube, cube_low = exact_product(square, s)
    cube_low = multiply_add(square_low, s, cube_low)
    third_high, third_low = split_constant(Fraction(1, 3), 53, 53)
    cubic, cubic_low = exact_product(cube, x.like(third_high))
    low = multiply_add(cube, third_low, multiply_add(cube_low, third_high, cubic_low))
    # The slope of arctanh is 1 + s^2 + s^4 + ...
    low = multiply_add(s_low, polynomial(square, (1.0, 1.0, 1.0)), low)
    low = multiply_add(cube * square, accurate_polynomial(square, ARCTANH_TAIL), low)

    step_high, step_low = split_for_exponents(LOG_2, DOUBLE)
    total, first_error = exact_sum(exponent * step_high, 2.0 * s)
    total, second_error = exact_sum(total, 2.0 * cubic)
    errors = multiply_add(exponent, step_low, first_error + second_error)
    return exact_sum(total, multiply_add(low, 2.0, errors))


def _double_power(x: Real, y: Real) -> Real:
    high, low = _extended_log(x)
    product, error = exact_product(y, high)
    lowest, highest = (float(limit * LOG_2) for limit in exponent_range(DOUBLE))
    error = multiply_add(y, low, error).where(abs(product) > -lowest, 0.0)
    return scale(*exp_of_sum(product.at_least(lowest).at_most(highest), error))


def _single_power(x: Real, y: Real) -> Real:
    """Doubles hold the extra bits, and short polynomials are enough."""
    exponent, f = (part.convert(DOUBLE) for part in decompose(x))
    s = f / (2.0 + f)
    square = s * s
    half_log = multiply_add(s * square, polynomial(square, ARCTANH), s)
    lowest, highest = exponent_range(SINGLE)
    product = y.convert(DOUBLE) * multiply_add(half_log, float(2 / LOG_2), exponent)
    product = product.at_least(lowest).at_most(highest)
    count, doublings = round_product(product, 1)
    r = (product - count) * float(LOG_2)
    return (polynomial(r, (1.0, 1.0, *EXPM1[32])) * power_of_two(doublings, DOUBLE)).convert(SINGLE)


def _is_whole(size: Real) -> Mask:
    """For a number that is not negative. Infinity is whole."""
    spacing_is_one = 1 / size.format.epsilon
    return (size >= spacing_is_one) | ((size + spacing_is_one) - spacing_is_one).equals(size)


def power(x: Real, y: Real) -> Real:
    size = abs(x)
    # Past this, every base but one overflows or underflows, as it does for an infinite exponent.
    bounded = y.at_most(2.0**70).at_least(-(2.0**70))
    result = (_double_power if x.format == DOUBLE else _single_power)(size, bounded)

    infinite = size.equals(math.inf)
    extreme = x.like(0.0).where(infinite ^ (y < 0.0), math.inf)
    result = result.where(infinite | x.equals(0.0), extreme)
    whole = _is_whole(abs(y))
    result = result.where(whole & ~_is_whole(0.5 * abs(y)), result.with_sign_of(x))
    undefined = ((x < 0.0) & ~infinite & ~whole) | x.is_nan() | y.is_nan()
    return result.where(undefined, math.nan).where(x.equals(1.0) | y.equals(0.0), 1.0)


def cbrt(x: Real) -> Real:
    """Corrects a guess that is short enough for its cube to be exact."""
    form, size = x.format, abs(x)
    exponent, f = decompose(size)
    thirds, doublings = round_product(exponent, 1 / 3)
    left_over = multiply_add(thirds, -3.0, exponent)
    above, below = left_over > 0.0, left_over < 0.0
    reduced = (1.0 + f) * x.like(1.0).where(above, 2.0).where(below, 0.5)
    factor = x.like(1.0).where(above, 1.2599210498948732).where(below, 0.7937005259840998)
    guess = keep_bits(polynomial(f, CBRT[form.bits]) * factor, (form.fraction_bits + 1) // 3)
    # The root is guess * (1 - d)^(-1/3), expanded by the binomial series.
    d = (reduced - guess * guess * guess) / reduced
    root = multiply_add(guess * d, polynomial(d, (1 / 3, 2 / 9, 14 / 81)), guess)
    return x.where((size > 0.0) & (size < math.inf), (root * power_of_two(doublings, form)).with_sign_of(x))


def hypot(x: Real, y: Real) -> Real:
    larger, smaller = abs(x).at_least(abs(y)), abs(y).at_most(abs(x))
    if x.format == SINGLE:
        result = _length(larger.convert(DOUBLE), smaller.convert(DOUBLE)).convert(SINGLE)
    else:
        huge, tiny = larger > 2.0**400, larger < 2.0**-400
        factor = x.like(1.0).where(huge, 2.0**-600).where(tiny, 2.0**600)
        inverse = x.like(1.0).where(huge, 2.0**600).where(tiny, 2.0**-600)
        result = _length(larger * factor, smaller * factor) * inverse
    # An infinity wins even over NaN.
    return result.where(abs(x).equals(math.inf) | abs(y).equals(math.inf), math.inf)


def _length(larger: Real, smaller: Real) -> Real:
    return multiply_add(larger, larger, smaller * smaller).sqrt()
