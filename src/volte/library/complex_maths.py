"""NumPy's ufuncs on one set of complex elements, in terms of their real parts.

Branch cuts follow the sign of zero, as in C. The arithmetic chooses with `select`, so that it vectorises, and
it fuses no product, so that `z * conj(z)` is real.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from volte.frontend.registry import on_complex
from volte.library import core, guidance
from volte.library.core import make_complex

MOST_MULTIPLIED_POWER = 99
"""NumPy multiplies out integer powers up to this one."""


def _choose(condition: Any, first: Any, second: Any) -> Any:
    dtype = core.result_type(first, second)
    return core.apply("select", condition, core.cast(first, dtype), core.cast(second, dtype))


def _unfolded(value: Any, x: Any, side: Any) -> Any:
    """The value is `x` or `-x`, by the sign of `side`. It gets that slope at zero too, where `abs` has none."""
    return guidance.guided(value, x * np.copysign(core.cast(1, x.dtype), side)) if guidance.order() else value


def _size(x: Any) -> Any:
    return _unfolded(abs(x), x, x)


def _with_sign(size: Any, side: Any) -> Any:
    return _unfolded(np.copysign(size, side), size, side)


def _times_i(z: Any) -> Any:
    return make_complex(-z.imag, z.real)


def _over_i(z: Any) -> Any:
    return make_complex(z.imag, -z.real)


def _scaled(z: Any, factor: Any) -> Any:
    return make_complex(z.real * factor, z.imag * factor)


# Arithmetic


@on_complex(np.add)
def add(z: Any, w: Any) -> Any:
    return make_complex(z.real + w.real, z.imag + w.imag)


@on_complex(np.subtract)
def subtract(z: Any, w: Any) -> Any:
    return make_complex(z.real - w.real, z.imag - w.imag)


@on_complex(np.multiply)
def multiply(z: Any, w: Any) -> Any:
    a, b, c, d = z.real, z.imag, w.real, w.imag
    return make_complex(a * c - b * d, np.add(a * d, b * c))


def smith_quotient(z: Any, w: Any) -> Any:
    """A numerator and a real denominator, scaled by the divisor's larger part so that nothing overflows."""
    is_wide = abs(w.real) >= abs(w.imag)
    large, small = _choose(is_wide, w.real, w.imag), _choose(is_wide, w.imag, w.real)
    first, second = _choose(is_wide, z.real, z.imag), _choose(is_wide, z.imag, z.real)
    ratio = small / large
    across = first * ratio
    numerator = make_complex(
        np.add(first, second * ratio), _choose(is_wide, second - across, across - second)
    )
    return numerator, np.add(large, small * ratio)


@on_complex(np.divide)
def divide(z: Any, w: Any) -> Any:
    numerator, denominator = smith_quotient(z, w)
    is_zero = (w.real == 0) & (w.imag == 0)
    return _scaled(_choose(is_zero, z, numerator), 1 / _choose(is_zero, 0.0, denominator))


@on_complex(np.reciprocal)
def reciprocal(z: Any) -> Any:
    is_wide = abs(z.real) >= abs(z.imag)
    large, small = _choose(is_wide, z.real, z.imag), _choose(is_wide, z.imag, z.real)
    ratio = small / large
    size = np.add(large, small * ratio)
    return make_complex(_choose(is_wide, 1.0, ratio) / size, -_choose(is_wide, ratio, 1.0) / size)


@on_complex(np.negative)
def negative(z: Any) -> Any:
    return make_complex(-z.real, -z.imag)


@on_complex(np.positive)
def positive(z: Any) -> Any:
    return z


@on_complex(np.conjugate)
def conjugate(z: Any) -> Any:
    return make_complex(z.real, -z.imag)


@on_complex(np.square)
def square(z: Any) -> Any:
    return multiply(z, z)


@on_complex(np.absolute)
def absolute(z: Any) -> Any:
    return np.hypot(z.real, z.imag)


@on_complex(np.sign)
def sign(z: Any) -> Any:
    x, y, size = z.real, z.imag, absolute(z)
    if size == math.inf:
        if np.isinf(x) and np.isinf(y):
            return make_complex(x - x, y - y)
        return make_complex(_choose(np.isinf(x), np.sign(x), 0.0), _choose(np.isinf(x), 0.0, np.sign(y)))
    return make_complex(_choose(size == 0, 0.0, x / size), _choose(size == 0, 0.0, y / size))


@on_complex(np.rint)
def rint(z: Any) -> Any:
    return make_complex(np.rint(z.real), np.rint(z.imag))


def integer_power(z: Any, exponent: Any) -> Any:
    """By squaring. The exponent is positive."""
    if core.is_known(exponent):
        if exponent == 1:
            return z
        rest = integer_power(multiply(z, z), exponent // 2)
        return multiply(z, rest) if exponent % 2 else rest
    result = core.cast(1, z.dtype)
    while exponent > 1:
        if exponent & 1:
            result = multiply(result, z)
        z, exponent = multiply(z, z), exponent >> 1
    return multiply(result, z)


def _with_moving_exponent(result: Any, z: Any, w: Any) -> Any:
    """A power that was multiplied out, with its slope by the exponent."""
    if not guidance.order() or (core.is_known(w.real) and core.is_known(w.imag)):
        return result
    one = core.cast(1, z.dtype)
    growth = exp(multiply(subtract(w, guidance.frozen(w)), log(_choose(z == 0, one, z))))
    return guidance.guided(result, multiply(result, guidance.guided(one, growth)))


@on_complex(np.power, np.float_power)
def power(z: Any, w: Any) -> Any:
    count, is_zero = abs(w.real), (z.real == 0) & (z.imag == 0)
    if w.imag == 0 and count == 0:
        return _with_moving_exponent(core.cast(1, z.dtype), z, w)
    if w.imag == 0 and count <= MOST_MULTIPLIED_POWER and count == np.floor(count):
        result = integer_power(z, core.cast(count, np.int64))
        result = _with_moving_exponent(result if w.real > 0 else divide(core.cast(1, z.dtype), result), z, w)
    else:
        result = exp(multiply(w, log(z)))
    value = _choose(is_zero, _choose(w.real > 0, core.cast(0, z.dtype), complex(math.nan, math.nan)), result)
    is_flat = is_zero & ((w.imag != 0) | (count != np.floor(count)) | (count > MOST_MULTIPLIED_POWER))
    return guidance.guided(value, _choose(is_flat, value, result)) if guidance.order() else value


# Tests and order. Complex numbers sort by their real parts, and then by their imaginary ones.


@on_complex(np.isnan)
def isnan(z: Any) -> Any:
    return np.isnan(z.real) | np.isnan(z.imag)


@on_complex(np.isinf)
def isinf(z: Any) -> Any:
    return np.isinf(z.real) | np.isinf(z.imag)


@on_complex(np.isfinite)
def isfinite(z: Any) -> Any:
    return np.isfinite(z.real) & np.isfinite(z.imag)


@on_complex(np.equal)
def equal(z: Any, w: Any) -> Any:
    return (z.real == w.real) & (z.imag == w.imag)


@on_complex(np.not_equal)
def not_equal(z: Any, w: Any) -> Any:
    return ~equal(z, w)


def _before(z: Any, w: Any, on_a_tie: Any) -> Any:
    return ((z.real < w.real) & (z.imag == z.imag) & (w.imag == w.imag)) | ((z.real == w.real) & on_a_tie)


@on_complex(np.less)
def less(z: Any, w: Any) -> Any:
    return _before(z, w, z.imag < w.imag)


@on_complex(np.less_equal)
def less_equal(z: Any, w: Any) -> Any:
    return _before(z, w, z.imag <= w.imag)


on_complex(np.greater)(lambda z, w: less(w, z))
on_complex(np.greater_equal)(lambda z, w: less_equal(w, z))
on_complex(np.maximum)(lambda z, w: _choose(isnan(z) | less_equal(w, z), z, w))
on_complex(np.minimum)(lambda z, w: _choose(isnan(z) | less_equal(z, w), z, w))
on_complex(np.fmax)(lambda z, w: _choose(isnan(w) | less_equal(w, z), z, w))
on_complex(np.fmin)(lambda z, w: _choose(isnan(w) | less_equal(z, w), z, w))
on_complex(np.logical_not)(lambda z: z == 0)
on_complex(np.logical_and)(lambda z, w: (z != 0) & (w != 0))
on_complex(np.logical_or)(lambda z, w: (z != 0) | (w != 0))
on_complex(np.logical_xor)(lambda z, w: (z != 0) ^ (w != 0))


# Roots, exponentials and logarithms


def _rescaling(z: Any) -> Any:
    """A power of two whose square brings the number away from overflow and from the subnormals."""
    limits, size = np.finfo(z.dtype), np.maximum(abs(z.real), abs(z.imag))
    one = core.cast(1, limits.dtype)
    return _choose(size > limits.max / 4, one / 2, _choose(size < limits.tiny * 4, one * 2.0**30, one))


@on_complex(np.sqrt)
def sqrt(z: Any) -> Any:
    scale = _rescaling(z)
    w = _scaled(z, scale * scale)
    is_right, is_endless = z.real >= 0, np.isinf(z.imag)
    large = np.sqrt((_choose(is_right, w.real, -w.real) + absolute(w)) / 2) / scale
    small = _choose(large == 0, 0.0, _size(z.imag) / (2 * large))
    x = _choose(is_endless, math.inf, _choose(is_right, large, small))
    return make_complex(x, _with_sign(_choose(is_endless, math.inf, _choose(is_right, small, large)), z.imag))


def _is_large(x: Any) -> Any:
    """Whether `exp(x)` is near overflow or beyond it, though its product with a sine may not be."""
    return x > math.log(np.finfo(x.dtype).max) - 1


@on_complex(np.exp)
def exp(z: Any) -> Any:
    x, y = z.real, _choose(np.isinf(z.real) & (z.real < 0) & ~np.isfinite(z.imag), 0.0, z.imag)
    is_large = _is_large(x)
    size = np.exp(_choose(is_large, x / 2, x))
    rest = _choose(is_large, size, 1.0)
    real = _choose((x == math.inf) & ~np.isfinite(y), x, size * np.cos(y) * rest)
    return make_complex(
        real, _choose(y == 0, np.sin(y) * _choose(size < math.inf, size, 1.0), size * np.sin(y) * rest)
    )


@on_complex(np.exp2)
def exp2(z: Any) -> Any:
    return exp(_scaled(z, math.log(2)))


@on_complex(np.expm1)
def expm1(z: Any) -> Any:
    half = np.sin(z.imag / 2)
    return make_complex(np.expm1(z.real) * np.cos(z.imag) - 2 * half * half, np.exp(z.real) * np.sin(z.imag))


@on_complex(np.log)
def log(z: Any) -> Any:
    is_wide = abs(z.real) >= abs(z.imag)
    large, small = _choose(is_wide, z.real, z.imag), _choose(is_wide, z.imag, z.real)
    if (abs(large) >= 0.5) & (abs(large) <= 2):
        size = np.log1p((large - 1) * (large + 1) + small * small) / 2
    else:
        scale = _rescaling(z)
        size = np.log(absolute(_scaled(z, scale * scale))) - 2 * np.log(scale)
    return make_complex(size, np.arctan2(z.imag, z.real))


on_complex(np.log2)(lambda z: _scaled(log(z), 1 / math.log(2)))
on_complex(np.log10)(lambda z: _scaled(log(z), 1 / math.log(10)))


@on_complex(np.log1p)
def log1p(z: Any) -> Any:
    return make_complex(np.log(np.hypot(z.real + 1, z.imag)), np.arctan2(z.imag, z.real + 1))


# Hyperbolic and circular functions


def _product(first: Any, second: Any) -> Any:
    """Zero if either is, though the other is not finite."""
    is_lost = ((first == 0) & ~np.isfinite(second)) | ((second == 0) & ~np.isfinite(first))
    return _choose(is_lost, 0.0, first * second)


def _hyperbolic(x: Any, on_sinh: Any, on_cosh: Any) -> Any:
    """`sinh(x) * on_sinh` and `cosh(x) * on_cosh`."""
    if _is_large(abs(x)):
        half = np.exp(abs(x) / 2)
        return tuple(
            [_product(_product(half / 2, factor), half) for factor in (np.sign(x) * on_sinh, on_cosh)]
        )
    return _product(np.sinh(x), on_sinh), _product(np.cosh(x), on_cosh)


@on_complex(np.sinh)
def sinh(z: Any) -> Any:
    x, y = _hyperbolic(z.real, np.cos(z.imag), np.sin(z.imag))
    return make_complex(_choose(np.isinf(z.real) & np.isnan(x), z.real, x), y)


@on_complex(np.cosh)
def cosh(z: Any) -> Any:
    y, x = _hyperbolic(z.real, np.sin(z.imag), np.cos(z.imag))
    return make_complex(_choose(np.isinf(z.real) & np.isnan(x), math.inf, x), y)


@on_complex(np.tanh)
def tanh(z: Any) -> Any:
    x, y = z.real, z.imag
    if abs(x) > 20:
        wave = _choose(np.isinf(x) & ~np.isfinite(y), 0.0, np.sin(y) * np.cos(y))
        return make_complex(_choose(np.isnan(wave), wave, np.sign(x)), 4 * wave * np.exp(-2 * abs(x)))
    sine, cosine = np.sinh(x), np.cos(y)
    size = sine * sine + cosine * cosine
    return make_complex(_product(sine * np.cosh(x), 1 / size), _product(np.sin(y) * cosine, 1 / size))


on_complex(np.sin)(lambda z: _over_i(sinh(_times_i(z))))
on_complex(np.cos)(lambda z: cosh(_times_i(z)))
on_complex(np.tan)(lambda z: _over_i(tanh(_times_i(z))))


# The inverses are Kahan's, from "Branch cuts for complex elementary functions".


def _is_far(z: Any) -> Any:
    return absolute(z) > 1 / np.finfo(z.dtype).eps


def _log_of_twice(z: Any) -> Any:
    return log(z).real + math.log(2)


@on_complex(np.arcsinh)
def arcsinh(z: Any) -> Any:
    x, y = z.real, z.imag
    if _is_far(z):
        return make_complex(np.copysign(_log_of_twice(z), x), np.arctan2(y, _size(x)))
    first, second = sqrt(make_complex(1 + y, -x)), sqrt(make_complex(1 - y, x))
    real = np.arcsinh(first.real * second.imag - second.real * first.imag)
    angle = np.arctan2(y, first.real * second.real - first.imag * second.imag)
    return make_complex(real, _choose(np.isnan(x) & (y == 0), y, angle))


@on_complex(np.arccos)
def arccos(z: Any) -> Any:
    x, y = z.real, z.imag
    if _is_far(z):
        return make_complex(np.arctan2(_size(y), x), -np.copysign(_log_of_twice(z), y))
    first, second = sqrt(make_complex(1 - x, -y)), sqrt(make_complex(1 + x, y))
    angle = _choose(np.isnan(y) & (x == 0), math.pi / 2, 2 * np.arctan2(first.real, second.real))
    return make_complex(angle, np.arcsinh(second.real * first.imag - second.imag * first.real))


@on_complex(np.arccosh)
def arccosh(z: Any) -> Any:
    angle = arccos(z)
    return make_complex(_unfolded(abs(angle.imag), angle.imag, -z.imag), _with_sign(angle.real, z.imag))


@on_complex(np.arctanh)
def arctanh(z: Any) -> Any:
    x, y = _size(z.real), z.imag
    if _is_far(z):
        size = absolute(_scaled(z, 0.5))
        real = _choose(size == math.inf, 0.0, x / 4 / size / size)
        angle = _choose(np.isnan(y), y, np.copysign(math.pi / 2, y))
    else:
        gap = np.hypot(1 - x, y)
        if gap < 0.5:
            real = (np.log(np.hypot(1 + x, y)) - np.log(gap)) / 2
        else:
            real = _choose(np.isnan(y) & (x == 0), x, np.log1p(4 * x / (gap * gap)) / 4)
        angle = np.arctan2(2 * y, (1 - x) * (1 + x) - y * y) / 2
    return make_complex(_with_sign(real, z.real), angle)


on_complex(np.arcsin)(lambda z: _over_i(arcsinh(_times_i(z))))
on_complex(np.arctan)(lambda z: _over_i(arctanh(_times_i(z))))
