"""Functions of a number's digits: remainders, divisors, bits, and the exponents of floats."""

from __future__ import annotations

from typing import Any

import numpy as np

from volte.frontend.registry import elementwise, implements
from volte.library import core
from volte.library.common import choose, elementwise_map, like, one_if, require_option, unwrapped
from volte.library.layout import flattened


def _both(values: Any, first: Any, second: Any, out: Any) -> Any:
    """The two results of a ufunc, with its outputs given by position or as `out=`."""
    outputs = (first, second) if out is None else out
    return tuple(
        [
            value if to is None else np.positive(value, out=to)
            for value, to in zip(values, outputs, strict=True)
        ]
    )


@implements(np.divmod)
def divmod_(x1: Any, x2: Any, out1: Any = None, out2: Any = None, /, *, out: Any = None) -> Any:
    return _both((np.floor_divide(x1, x2), np.remainder(x1, x2)), out1, out2, out)


@elementwise(np.fmod)
def fmod(x: Any, y: Any) -> Any:
    if core.dtype_of(x).kind == "f":
        return core.apply("fmod", x, y)
    rest = x % y
    return choose((rest != 0) & ((x < 0) != (y < 0)), rest - y, rest)


def _as_float(x: Any) -> Any:
    return np.asarray(x, np.result_type(core.dtype_of(x), np.float16))


@implements(np.modf)
def modf(x: Any, out1: Any = None, out2: Any = None, /, *, out: Any = None) -> Any:
    x = _as_float(x)
    whole = np.trunc(x)
    # A zero takes the sign of `x`, and stays a difference, whose slope is 1.
    part = np.where(np.isinf(x), np.copysign(0, x), np.where(np.signbit(x), -(whole - x), x - whole))
    return _both((unwrapped(part), whole), out1, out2, out)


def _magnitude(x: Any) -> Any:
    """As an unsigned number, which the lowest integer's fits too."""
    return core.cast(abs(core.cast(x, np.int64)) if core.dtype_of(x).kind == "i" else x, np.uint64)


@elementwise(np.gcd)
def gcd(x: Any, y: Any) -> Any:
    first, second = _magnitude(x), _magnitude(y)
    while second != 0:
        first, second = second, first % second
    return like(x, first)


@elementwise(np.lcm)
def lcm(x: Any, y: Any) -> Any:
    first, second = _magnitude(x), _magnitude(y)
    return like(x, first // gcd(first, second) * second)


@elementwise(np.bitwise_count)
def bitwise_count(x: Any) -> Any:
    bits = _magnitude(x)
    bits -= (bits >> 1) & 0x5555555555555555
    bits = (bits & 0x3333333333333333) + ((bits >> 2) & 0x3333333333333333)
    return (((bits + (bits >> 4)) & 0x0F0F0F0F0F0F0F0F) * 0x0101010101010101) >> 56


@implements(np.packbits)
def packbits(a: Any, /, axis: Any = None, bitorder: Any = "big") -> Any:
    if core.dtype_of(a).kind not in "biu":
        raise TypeError("Expected an input array of integer or boolean data type")
    a, axis = flattened(a, axis)
    require_option(bitorder, ("big", "little"), "bitorder")

    def byte(*at: Any) -> Any:
        value = np.uint8(0)
        for bit in range(8):
            index = 8 * at[axis] + bit
            is_set = index < a.shape[axis] and bool(core.element(a, core.replaced(at, axis, index)))
            value |= np.uint8(is_set) << (7 - bit if bitorder == "big" else bit)
        return value

    return core.build(core.replaced(a.shape, axis, (a.shape[axis] + 7) // 8), byte)


@implements(np.unpackbits)
def unpackbits(a: Any, /, axis: Any = None, count: Any = None, bitorder: Any = "big") -> Any:
    if core.dtype_of(a) != np.uint8:
        raise TypeError("Expected an input array of unsigned byte data type")
    a, axis = flattened(a, axis)
    require_option(bitorder, ("big", "little"), "bitorder")
    held = 8 * a.shape[axis]
    (length,) = core.new_shape(held if count is None else count + held if count < 0 else count)

    def bit(*at: Any) -> Any:
        if at[axis] >= held:
            return np.uint8(0)
        shift = core.cast(7 - at[axis] % 8 if bitorder == "big" else at[axis] % 8, np.uint8)
        return (core.element(a, core.replaced(at, axis, at[axis] // 8)) >> shift) & 1

    return core.build(core.replaced(a.shape, axis, length), bit)


# Exponents


@elementwise(np.ldexp)
def ldexp(x: Any, exponent: Any) -> Any:
    # Three factors reach from the smallest float to the largest. Only the last can round.
    last = np.clip(np.float64(exponent), -1022, 1023)
    middle = np.clip(exponent - last, -1022, 1023)
    first = np.clip(exponent - last - middle, -1022, 1023)
    return like(x, np.float64(x) * np.exp2(first) * np.exp2(middle) * np.exp2(last))


def _exponent(x: Any) -> Any:
    """The power of two that brings `abs(x)` into [0.5, 1); 0 if there is none."""
    is_ordinary = np.isfinite(x) & (x != 0)
    size = choose(is_ordinary, np.float64(abs(x)), 0.5)
    # The logarithm may round across an integer.
    guess = core.cast(np.floor(np.log2(size)), np.int64) + 1
    scaled = ldexp(size, -guess)
    return core.cast(guess + one_if(scaled >= 1) - one_if(scaled < 0.5), np.int32)


@implements(np.frexp)
def frexp(x: Any, out1: Any = None, out2: Any = None, /, *, out: Any = None) -> Any:
    x = _as_float(x)
    exponents = unwrapped(elementwise_map(_exponent, x))
    return _both((np.ldexp(x, -exponents), exponents), out1, out2, out)


def _gap(x: Any, outward: Any) -> Any:
    """The distance from a finite float to the next one, away from zero or toward it."""
    form, exponent = np.finfo(core.dtype_of(x)), _exponent(x)
    is_closer = ~outward & (ldexp(abs(x), -exponent) == 0.5)
    gap = ldexp(like(x, 1), exponent - form.nmant - 1 - one_if(is_closer))
    return choose(abs(x) <= form.tiny, form.smallest_subnormal, gap)


@elementwise(np.nextafter)
def nextafter(x: Any, toward: Any) -> Any:
    step = np.copysign(_gap(x, (toward > x) == (x > 0)), toward - x)
    moved = choose(np.isinf(x), np.copysign(np.finfo(core.dtype_of(x)).max, x), x + step)
    moved = choose(moved == 0, np.copysign(like(x, 0), x), moved)
    return choose((x == toward) | np.isnan(toward), toward, moved)


@elementwise(np.spacing)
def spacing(x: Any) -> Any:
    return nextafter(x, choose(x < 0, like(x, -np.inf), like(x, np.inf))) - x
