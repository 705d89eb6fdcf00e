"""exp, exp2 and expm1, from exp(x) = 2^k exp(r), where x = k log(2) + r and |r| <= log(2) / 2."""

from __future__ import annotations

from volte.codegen.maths.arithmetic import (
    accurate_polynomial,
    exact_sum,
    multiply_add,
    polynomial,
    power_of_two,
    round_product,
    scale,
    split_for_exponents,
)
from volte.codegen.maths.builder import replace_rare
from volte.codegen.maths.coefficients import EXP, EXPM1, LOG_2
from volte.codegen.maths.values import DOUBLE, Format, Integer, Real

# Up to here, a term of `_scaled_exp` that underflows is too small to change the rounded sum.
_ORDINARY = {32: 65.0, 64: 650.0}


def exponent_range(form: Format) -> tuple[int, int]:
    """Powers of two that are sure to round to zero and to infinity."""
    return -(form.bias + form.fraction_bits + 1), form.bias + 2


def _reduce(x: Real) -> tuple[Integer, Real, Real | None]:
    """(k, r, c) with x = k log(2) + r + c. A correction c is left over only if its square is negligible."""
    high, low = split_for_exponents(LOG_2, x.format)
    count, exponent = round_product(x, float(1 / LOG_2))
    r = multiply_add(count, -high, x)
    if x.format == DOUBLE:
        return exponent, r, count * -low
    return exponent, multiply_add(count, -low, r), None


def _scaled_exp(r: Real, correction: Real | None, factor: Real) -> Real:
    """`factor * exp(r + correction)`, where the factor is a power of two and so changes no rounding.

    The depth from r is four multiply-adds: the first terms are summed while the others are, and both the
    factor and the correction join on the way, by exp(r + c) = 1 + (1 + c) (c + expm1(r)).
    """
    coefficients = EXP[r.format.bits]
    linear, weight = (r, factor) if correction is None else (r + correction, factor * (1.0 + correction))
    square = r * r
    head = multiply_add(square, polynomial(r, coefficients[:2]), linear)
    tail = polynomial(r, coefficients[2:])
    return multiply_add(square * square * weight, tail, multiply_add(head, weight, factor))


def _exp_anywhere(x: Real) -> Real:
    lowest, highest = (float(limit * LOG_2) for limit in exponent_range(x.format))
    # Zero is selected and not computed, because some processors take long to underflow.
    vanishes = x < lowest
    exponent, r, correction = _reduce(x.where(vanishes, 0.0).at_most(highest))
    return scale(_scaled_exp(r, correction, x.like(1.0)), exponent).where(vanishes, 0.0)


def exp(x: Real) -> Real:
    if x.builder.lanes > 1:
        return _exp_anywhere(x)
    # A scalar often sits in a recurrence, so the range checks stay off its chain of dependencies.
    # Arguments such as -inf are common enough in log-space code not to count as rare.
    form = x.format
    exponent, r, correction = _reduce(x)
    lowest = float(exponent_range(form)[0] * LOG_2)
    usual = _scaled_exp(r, correction, power_of_two(exponent, form)).where(x < lowest, 0.0)
    # LLVM would turn two comparisons into two branches, of which the one on `lowest` is unpredictable.
    rare = (x - lowest) * (abs(x) - _ORDINARY[form.bits]) >= 0.0
    return replace_rare(rare, usual, _exp_anywhere, x)


def exp2(x: Real) -> Real:
    lowest, highest = exponent_range(x.format)
    vanishes = x < lowest
    x = x.where(vanishes, 0.0).at_most(highest)
    count, exponent = round_product(x, 1)
    return scale(_scaled_exp((x - count) * float(LOG_2), None, x.like(1.0)), exponent).where(vanishes, 0.0)


def _expand(x: Real, correction: Real | None = None) -> tuple[Integer, Real, Real]:
    """(k, head, tail) with exp(x + correction) = 2^k (1 + head + tail). The head has no rounding error."""
    high, low = split_for_exponents(LOG_2, x.format)
    count, exponent = round_product(x, float(1 / LOG_2))
    head = multiply_add(count, -high, x)
    rest = count * -low if correction is None else multiply_add(count, -low, correction)
    r = head + rest
    return exponent, head, multiply_add(r * r, accurate_polynomial(r, EXPM1[x.format.bits]), rest)


def exp_of_sum(high: Real, low: Real) -> tuple[Real, Integer]:
    """exp(high + low) as the operands of `scale`, with much less than half an ulp lost before rounding."""
    exponent, head, tail = _expand(high, low)
    total, error = exact_sum(high.like(1.0), head)
    return total + (error + tail), exponent


def scaled_expm1(x: Real, shift: int) -> Real:
    """`expm1(x) * 2^shift`, where `exp(x) * 2^shift` is well within the normal range."""
    exponent, head, tail = _expand(x)
    factor = power_of_two(exponent + shift, x.format)
    return multiply_add(factor, tail, multiply_add(factor, head, factor - 2.0**shift))


def quarter_expm1(x: Real) -> Real:
    """`expm1(x) / 4`, which stays finite until even sinh(x) has overflowed. Inexact for subnormals."""
    return scaled_expm1(x.at_most((x.format.bias + 2.25) * float(LOG_2)), -2)


def expm1(x: Real) -> Real:
    result = 4.0 * quarter_expm1(x.at_least(-(x.format.fraction_bits + 4) * float(LOG_2)))
    return result.where(abs(x) < x.format.epsilon / 4, x)
