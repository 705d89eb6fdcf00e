"""erf and erfc, from one polynomial near zero and one for the whole tail."""

from __future__ import annotations

from volte.codegen.maths.arithmetic import accurate_polynomial, exact_product, multiply_add, scale
from volte.codegen.maths.coefficients import ERF, ERFC_32, ERFC_64
from volte.codegen.maths.exponential import exp_of_sum
from volte.codegen.maths.values import Real

# From here on erfc rounds to zero, and erf to one.
_VANISHES = {32: 10.25, 64: 27.5}
_SATURATES = {32: 4.0, 64: 6.0}


def _tail(x: Real) -> Real:
    """erfc(x) from zero to where it vanishes. x^2 keeps its rounding error, which exp would magnify."""
    square, error = exact_product(x, x)
    gaussian, exponent = exp_of_sum(-square, -error)
    u = x / (x + 4.0)
    excess = u * accurate_polynomial(u - 0.375, ERFC_32 if x.format.bits == 32 else ERFC_64, leading=3)
    return scale(multiply_add(gaussian, excess, gaussian) / multiply_add(x, 2.0, 1.0), exponent)


def erf(x: Real) -> Real:
    size = abs(x)
    near = multiply_add(size, accurate_polynomial(x * x, ERF[x.format.bits], leading=2), size)
    far = 1.0 - _tail(size.at_most(_SATURATES[x.format.bits]))
    return near.where(size > 1.0, far).with_sign_of(x)


def erfc(x: Real) -> Real:
    tail = _tail(abs(x).at_most(_VANISHES[x.format.bits]))
    return tail.where(x < 0.0, 2.0 - tail)
