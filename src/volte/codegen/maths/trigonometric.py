"""sin, cos and tan, from |x| = k pi/2 + r with |r| <= pi/4, and the sine and cosine of r.

Both polynomials are always evaluated, so the sine and cosine of one angle share nearly all their work.
"""

from __future__ import annotations

from volte.codegen.maths.arithmetic import (
    accurate_polynomial,
    exact_product,
    exact_sum,
    flip_sign,
    multiply_add,
    round_product,
    sign_bit,
    split_constant,
)
from volte.codegen.maths.builder import look_up, replace_rare
from volte.codegen.maths.coefficients import COS, PI, SIN, TWO_OVER_PI
from volte.codegen.maths.values import DOUBLE, Integer, Mask, Real


def _is_huge(x: Real) -> Mask:
    """Whether `_reduce` might lose accuracy."""
    if x.format.bits == 32:
        return abs(x) > 2.0**16
    return abs(x) > (2.0**40 if x.builder.fused else 2.0**23)


def _reduce(x: Real) -> tuple[Integer, Real]:
    """(k, r), by subtracting k pi/2 in pieces.

    The first working precision of pi/2 comes off exactly, and the last piece only matters after a deep
    cancellation, so r is in effect rounded once. Unfused products are exact only with short pieces.
    """
    form = x.format
    r = abs(x)
    count, quadrant = round_product(r, float(2 / PI))
    widths: tuple[int, ...]
    if x.builder.fused:
        widths = (form.fraction_bits + 1,) * 3
    else:
        r, count = r.convert(DOUBLE), count.convert(DOUBLE)
        widths = (30, 20, 30, 53) if form == DOUBLE else (36, 53)
    for piece in split_constant(PI / 2, *widths):
        r = multiply_add(count, -piece, r)
    return quadrant, r.convert(form)


def _reduce_huge(x: Real) -> tuple[Integer, Real]:
    """(k, r) for a scalar of at least 2^-10, by multiplying its significand with digits of 2/pi.

    Earlier digits than those used only add whole turns. No double is nearer than 2^-62 to a multiple of
    pi/2, so 126 bits after the point leave enough.
    """
    encoding = abs(x).convert(DOUBLE).encoding()
    significand = ((encoding & (2**52 - 1)) | 2**52).resize(128)
    # |x| = significand * 2^(e - 1075), and the table starts with a word of zeros.
    first_digit = (encoding >> 52) - (1075 + 2 - 64)
    words = [look_up("volte_two_over_pi", (0, *TWO_OVER_PI), (first_digit >> 6) + i) for i in range(4)]
    top, middle, bottom = (
        (((words[i].resize(128) << 64) | words[i + 1].resize(128)) << (first_digit & 63).resize(128)) >> 64
        for i in range(3)
    )
    quarter_turns = ((significand * top) << 64) + significand * middle + ((significand * bottom) >> 64)
    quadrant = ((quarter_turns + 2**125) >> 126).resize(x.format.bits)

    # Read as signed, the bits after the point are the distance to the nearest quadrant.
    fraction = quarter_turns << 2
    first = fraction.signed_shift_right(86).resize(64).signed_to_real() * 2.0**-42
    second = ((fraction >> 43).resize(64) & (2**43 - 1)).signed_to_real() * 2.0**-85
    third = (fraction.resize(64) & (2**43 - 1)).signed_to_real() * 2.0**-128
    high, error = exact_sum(first, second)
    high, low = exact_sum(high, error + third)
    pi_high, pi_low = split_constant(PI / 2, 53, 53)
    product, error = exact_product(high, high.like(pi_high))
    r = product + (error + (high * pi_low + low * pi_high))
    # `x - x` turns infinity into NaN.
    return quadrant, r.convert(x.format) + (x - x)


def _sine_and_cosine(r: Real) -> tuple[Real, Real]:
    square = r * r
    sine = multiply_add(r * square, accurate_polynomial(square, SIN[r.format.bits]), r)
    return sine, multiply_add(square, accurate_polynomial(square, COS[r.format.bits]), 1.0)


def _is_odd(quadrant: Integer) -> Mask:
    return (quadrant << (quadrant.width - 1)).is_negative()


def _half_turn_sign(quadrant: Integer) -> Integer:
    return (quadrant << (quadrant.width - 2)) & (1 << (quadrant.width - 1))


def _sin_reduced(x: Real, quadrant: Integer, r: Real) -> Real:
    sine, cosine = _sine_and_cosine(r)
    return flip_sign(sine.where(_is_odd(quadrant), cosine), _half_turn_sign(quadrant) ^ sign_bit(x))


def _cos_reduced(quadrant: Integer, r: Real) -> Real:
    sine, cosine = _sine_and_cosine(r)
    return flip_sign(cosine.where(_is_odd(quadrant), sine), _half_turn_sign(quadrant + 1))


def _tan_reduced(x: Real, quadrant: Integer, r: Real) -> Real:
    sine, cosine = _sine_and_cosine(r)
    odd = _is_odd(quadrant)
    return flip_sign(sine.where(odd, -cosine) / cosine.where(odd, sine), sign_bit(x))


def _sin_huge(x: Real) -> Real:
    return _sin_reduced(x, *_reduce_huge(x))


def _cos_huge(x: Real) -> Real:
    return _cos_reduced(*_reduce_huge(x))


def _tan_huge(x: Real) -> Real:
    return _tan_reduced(x, *_reduce_huge(x))


def sin(x: Real) -> Real:
    return replace_rare(_is_huge(x), _sin_reduced(x, *_reduce(x)), _sin_huge, x)


def cos(x: Real) -> Real:
    return replace_rare(_is_huge(x), _cos_reduced(*_reduce(x)), _cos_huge, x)


def tan(x: Real) -> Real:
    return replace_rare(_is_huge(x), _tan_reduced(x, *_reduce(x)), _tan_huge, x)
