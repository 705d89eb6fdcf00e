"""Logarithms, from log(x) = e log(2) + log(1 + f), where x = 2^e (1 + f) and 1 + f is within sqrt(2) of one.

One long polynomial in f has a shorter chain of dependencies than a division followed by a short one, and
unlike a table it needs no gather.
"""

from __future__ import annotations

import math
from fractions import Fraction

from volte.codegen.maths.arithmetic import (
    accurate_polynomial,
    multiply_add,
    polynomial,
    split_constant,
    split_for_exponents,
)
from volte.codegen.maths.builder import replace_rare
from volte.codegen.maths.coefficients import LOG, LOG_2, LOG_10
from volte.codegen.maths.values import Integer, Real


def _small_to_real(number: Integer, like: Real, offset: int) -> Real:
    """`number - offset`. Few processors convert 64-bit lanes, so the number is planted in a float."""
    base = 1 / like.format.epsilon
    return (number | like.format.encode(base)).decode() - (base + offset)


def decompose_normal(x: Real) -> tuple[Real, Real]:
    """(e, f) for a positive normal number. Both are exact."""
    form = x.format
    one, least = form.encode(1.0), form.encode(math.sqrt(0.5))
    fraction_mask = (1 << form.fraction_bits) - 1
    # The offset carries into the exponent just when the significand reaches sqrt(2).
    moved = x.encoding() + (one - least)
    exponent = _small_to_real(moved >> form.fraction_bits, x, form.bias)
    return exponent, ((moved & fraction_mask) + least).decode() - 1.0


def decompose(x: Real) -> tuple[Real, Real]:
    """(e, f) for any positive finite number."""
    form = x.format
    subnormal = x < form.smallest_normal
    exponent, f = decompose_normal(x.where(subnormal, x * (1 / form.epsilon)))
    return exponent - x.like(0.0).where(subnormal, form.fraction_bits), f


def _with_special_cases(x: Real, result: Real) -> Real:
    special = x.where(x < 0.0, math.nan).where(x.equals(0.0), -math.inf)
    return special.where((x > 0.0) & (x < math.inf), result)


def _natural(exponent: Real, f: Real, correction: Real | None = None) -> Real:
    """The low terms are summed while the high ones are, and join them in the last step."""
    high, low = split_for_exponents(LOG_2, f.format)
    coefficients = LOG[f.format.bits]
    small = exponent * low if correction is None else multiply_add(exponent, low, correction)
    square = f * f
    early = multiply_add(square, polynomial(f, coefficients[:5]), small) + multiply_add(exponent, high, f)
    return multiply_add((square * square) * (square * f), polynomial(f, coefficients[5:]), early)


def _log_anywhere(x: Real) -> Real:
    return _with_special_cases(x, _natural(*decompose(x)))


def log(x: Real) -> Real:
    if x.builder.lanes > 1:
        return _log_anywhere(x)
    # A scalar often sits in a recurrence, so the range checks stay off its chain of dependencies.
    ordinary = (x >= x.format.smallest_normal) & (x < math.inf)
    return replace_rare(~ordinary, _natural(*decompose_normal(x)), _log_anywhere, x)


def _in_base(x: Real, log_of_base: Fraction) -> Real:
    """The whole part is added last, so that powers of the base come out exact."""
    form = x.format
    exponent, f = decompose(x)
    high, low = split_constant(1 / log_of_base, form.fraction_bits + 1, form.fraction_bits + 1)
    rest = f * multiply_add(f * high, accurate_polynomial(f, LOG[form.bits]), low)
    if log_of_base == LOG_2:
        return _with_special_cases(x, exponent + multiply_add(f, high, rest))
    step_high, step_low = split_for_exponents(LOG_2 / log_of_base, form)
    part = multiply_add(f, high, multiply_add(exponent, step_low, rest))
    return _with_special_cases(x, multiply_add(exponent, step_high, part))


def log2(x: Real) -> Real:
    return _in_base(x, LOG_2)


def log10(x: Real) -> Real:
    return _in_base(x, LOG_10)


def shifted_log1p(x: Real, doublings: Real | None = None) -> Real:
    """`log1p(x) + doublings * log(2)`, but for the sign of a zero."""
    total = x + 1.0
    exponent, f = decompose_normal(total)
    if doublings is not None:
        exponent = exponent + doublings
    lost = x - (total - 1.0)
    return _with_special_cases(total, _natural(exponent, f, lost / total))


def log1p(x: Real) -> Real:
    return shifted_log1p(x).with_sign_of(x)
