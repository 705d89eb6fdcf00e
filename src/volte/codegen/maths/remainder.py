"""fmod: the exact remainder of a division that rounds towards zero, with the sign of the dividend."""

from __future__ import annotations

import math

from volte.codegen.maths.arithmetic import round_product, subtract_product
from volte.codegen.maths.builder import repeat, replace_rare
from volte.codegen.maths.values import DOUBLE, Integer, Mask, Real

_SPARE_BITS = 64 - 53


def _unpack(x: Real) -> tuple[Integer, Integer]:
    """(m, e) with |x| = m * 2^(e - 1075), subnormals included."""
    encoding = abs(x).convert(DOUBLE).encoding()
    field = encoding >> 52
    exponent = field.like(1).where(field.signed_greater(0), field)
    return encoding - ((exponent - 1) << 52), exponent


def _fmod_long(x: Real, y: Real) -> Real:
    """Long division of the significands, for finite scalars with |x| >= |y| > 0."""
    dividend, dividend_exponent = _unpack(x)
    divisor, divisor_exponent = _unpack(y)

    def bring_down(remainder: Integer, digits: Integer) -> tuple[list[Integer], Mask]:
        more = digits.signed_greater(_SPARE_BITS)
        count = digits.where(more, _SPARE_BITS)
        return [(remainder << count) % divisor, digits - count], more

    remainder, _ = repeat([dividend, dividend_exponent - divisor_exponent], bring_down)
    result = remainder.signed_to_real() * DOUBLE.epsilon * (divisor_exponent << 52).decode()
    return result.convert(x.format).with_sign_of(x)


def fmod(x: Real, y: Real) -> Real:
    """The nearest whole quotient is the right one or one too many, and either leaves an exact remainder."""
    form = x.format
    dividend, divisor = abs(x), abs(y)
    ratio = dividend / divisor
    quotient, _ = round_product(ratio, 1)
    remainder = subtract_product(dividend, quotient, divisor)
    remainder = remainder.where(remainder < 0.0, remainder + divisor)
    usual = remainder.with_sign_of(x).where(dividend < divisor, x)

    hard = ratio >= 0.25 / form.epsilon
    if not x.builder.fused:
        # The product on its own might overflow.
        hard = hard | ((dividend >= 2.0 ** (form.bias - 1)) & (dividend >= divisor))
    # A zero divisor or an infinite dividend has already given NaN.
    return replace_rare(hard & (divisor > 0.0) & (dividend < math.inf), usual, _fmod_long, x, y)
