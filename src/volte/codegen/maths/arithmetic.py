"""Steps that the families share: polynomials, rounding, scaling and arithmetic beyond working precision."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction

from volte.codegen.maths.values import Format, Integer, Real


def multiply_add(a: Real, b: Real | float, c: Real | float) -> Real:
    """`a * b + c`, rounded once if the target can and twice if not."""
    return a.intrinsic("fma", b, c) if a.builder.fused else a * b + c


def polynomial(x: Real, coefficients: Sequence[float]) -> Real:
    """Estrin's scheme, whose depth is the logarithm of the degree. Coefficients come lowest first."""
    terms = [x.like(coefficient) for coefficient in coefficients]
    while len(terms) > 1:
        pairs = [multiply_add(x, terms[i + 1], terms[i]) for i in range(0, len(terms) - 1, 2)]
        terms = pairs + terms[2 * len(pairs) :]
        if len(terms) > 1:
            x = x * x
    return terms[0]


def accurate_polynomial(x: Real, coefficients: Sequence[float], leading: int = 1) -> Real:
    """Adds the `leading` terms last, as Horner's rule does, so that each is rounded only once."""
    total = polynomial(x, coefficients[leading:])
    for coefficient in reversed(coefficients[:leading]):
        total = multiply_add(total, x, coefficient)
    return total


def split_constant(value: Fraction, *widths: int) -> list[float]:
    """Floats of so many significant bits each, whose sum approaches `value`."""
    pieces = []
    for width in widths:
        unit = Fraction(2) ** (math.frexp(value)[1] - width)
        piece = round(value / unit) * unit
        pieces.append(float(piece))
        value -= piece
    return pieces


def split_for_exponents(value: Fraction, form: Format) -> list[float]:
    """A high part whose product with any binary exponent is exact, and the rest."""
    precision = form.fraction_bits + 1
    return split_constant(value, precision - (form.bias.bit_length() + 1), precision)


def round_product(x: Real, factor: float) -> tuple[Real, Integer]:
    """The whole number nearest `x * factor`, if that is below 2^(fraction bits - 1) in size.

    It comes as a float, and in the low bits of an integer whose high bits mean nothing. Adding a constant
    whose last place is one does the rounding, and needs no instruction that a baseline processor lacks.
    """
    shift = 1.5 / x.format.epsilon
    shifted = x + shift if factor == 1 else multiply_add(x, factor, shift)
    return shifted - shift, shifted.encoding()


def power_of_two(exponent: Integer, form: Format) -> Real:
    """For an exponent in the normal range. Only its low bits are read."""
    return ((exponent + form.bias) << form.fraction_bits).decode()


def scale(x: Real, exponent: Integer) -> Real:
    """`x * 2^exponent` for `x` near one, in two steps so that it may overflow or be subnormal."""
    form = x.format
    biased = exponent + 2 * form.bias
    half = biased >> 1
    return x * (half << form.fraction_bits).decode() * ((biased - half) << form.fraction_bits).decode()


def sign_bit(x: Real) -> Integer:
    return x.encoding() & (1 << (x.format.bits - 1))


def flip_sign(x: Real, sign: Integer) -> Real:
    return (x.encoding() ^ sign).decode()


def exact_sum(larger: Real, smaller: Real) -> tuple[Real, Real]:
    """The rounded sum and its error. `larger` must be zero or have the larger exponent."""
    total = larger + smaller
    return total, (larger - total) + smaller


def exact_product(a: Real, b: Real) -> tuple[Real, Real]:
    """The rounded product and its error, barring overflow and underflow."""
    product = a * b
    if a.builder.fused:
        return product, multiply_add(a, b, -product)
    half = (a.format.fraction_bits + 1) // 2
    a_high, b_high = keep_bits(a, half), keep_bits(b, half)
    a_low, b_low = a - a_high, b - b_high
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def subtract_product(c: Real, a: Real, b: Real) -> Real:
    """`c - a * b` without rounding the product, where the two are within a factor of two."""
    if a.builder.fused:
        return multiply_add(-a, b, c)
    product, error = exact_product(a, b)
    return (c - product) - error


def keep_bits(x: Real, count: int) -> Real:
    """`x` rounded to `count` significant bits."""
    unit = 1 << (x.format.fraction_bits + 1 - count)
    return ((x.encoding() + unit // 2) & -unit).decode()
