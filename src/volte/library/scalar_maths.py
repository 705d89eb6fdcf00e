"""`math` and Python's other functions of numbers, which raise where NumPy would give a NaN or an infinity."""

from __future__ import annotations

import cmath
import math
import operator
from typing import Any

import numpy as np

from volte.frontend import registry
from volte.frontend.registry import implements, method
from volte.library import core

_BOUNDED = {
    "atan": "arctan",
    "tanh": "tanh",
    "erf": "erf",
    "erfc": "erfc",
    "fabs": "absolute",
    "cbrt": "cbrt",
    "asinh": "arcsinh",
}
_PARTIAL = {
    **{name: name for name in ("sqrt", "log2", "log10", "log1p", "sin", "cos", "tan")},
    "asin": "arcsin",
    "acos": "arccos",
    "acosh": "arccosh",
    "atanh": "arctanh",
}
_GROWING = ("exp", "exp2", "expm1", "sinh", "cosh")

registry.PURE.update(function for function in vars(math).values() if callable(function))


def _apply(name: str, *values: Any) -> Any:
    return float(core.apply(name, *[float(value) for value in values]))


def _in_domain(name: str, value: Any) -> Any:
    # Without further calls or branches, since generated code has these by the thousand.
    x = float(value)
    result = float(core.apply(name, x))
    if ((result != result) & (x == x)) | ((abs(result) == math.inf) & (abs(x) < math.inf)):
        raise ValueError("math domain error")
    return result


def _in_range(name: str, value: Any) -> Any:
    x = float(value)
    result = float(core.apply(name, x))
    if (abs(result) == math.inf) & (abs(x) < math.inf):
        raise OverflowError("math range error")
    return result


def _register(function: Any, operation: str, evaluate: Any) -> None:
    registry.FUNCTIONS[function] = lambda value, /: evaluate(operation, value)


for _names, _evaluate in (
    (_BOUNDED, _apply),
    (_PARTIAL, _in_domain),
    ({name: name for name in _GROWING}, _in_range),
):
    for _name, _operation in _names.items():
        _register(getattr(math, _name), _operation, _evaluate)


@implements(math.log)
def log(value: Any, base: Any = None, /) -> Any:
    if value <= 0:
        raise ValueError("math domain error")
    return _apply("log", value) if base is None else _apply("log", value) / math.log(base)


@implements(math.pow)
def power(base: Any, exponent: Any, /) -> Any:
    if base == 0 and -math.inf < exponent < 0:
        raise ValueError("math domain error")
    return float(base) ** float(exponent)


@implements(math.fmod)
def fmod(left: Any, right: Any, /) -> Any:
    result = _apply("fmod", left, right)
    if math.isnan(result) and not (math.isnan(left) or math.isnan(right)):
        raise ValueError("math domain error")
    return result


@implements(math.atan2)
def atan2(y: Any, x: Any, /) -> Any:
    return _apply("arctan2", y, x)


@implements(math.copysign)
def copysign(size: Any, sign: Any, /) -> Any:
    return _apply("copysign", size, sign)


@implements(math.hypot)
def hypot(*sides: Any) -> Any:
    length = 0.0
    for side in sides:
        length = _apply("hypot", length, side)
    return length


@implements(math.floor)
def floor(value: Any, /) -> Any:
    return int(np.floor(value) if core.dtype_of(value).kind == "f" else value)


@implements(math.ceil)
def ceil(value: Any, /) -> Any:
    return int(np.ceil(value) if core.dtype_of(value).kind == "f" else value)


@implements(math.trunc)
def trunc(value: Any, /) -> Any:
    return int(value)


@implements(math.isnan)
def isnan(value: Any, /) -> Any:
    return bool(np.isnan(float(value)))


@implements(math.isinf)
def isinf(value: Any, /) -> Any:
    return bool(np.isinf(float(value)))


@implements(math.isfinite)
def isfinite(value: Any, /) -> Any:
    return bool(np.isfinite(float(value)))


@implements(math.radians)
def radians(value: Any, /) -> Any:
    return float(value) * (math.pi / 180)


@implements(math.degrees)
def degrees(value: Any, /) -> Any:
    return float(value) * (180 / math.pi)


@implements(math.isclose)
def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    return cmath.isclose(float(a), float(b), rel_tol=rel_tol, abs_tol=abs_tol)


@implements(math.dist)
def dist(p: Any, q: Any, /) -> Any:
    core.same_size(len(p), len(q), "both points must have the same number of dimensions")
    length = 0.0
    for first, second in zip(p, q, strict=True):
        length = _apply("hypot", length, float(first) - float(second))
    return length


@implements(math.modf)
def modf(value: Any, /) -> Any:
    fraction, whole = np.modf(float(value))
    return float(fraction), float(whole)


@implements(math.frexp)
def frexp(value: Any, /) -> Any:
    mantissa, exponent = np.frexp(float(value))
    return float(mantissa), int(exponent)


@implements(math.ldexp)
def ldexp(value: Any, exponent: Any, /) -> Any:
    result = float(np.ldexp(float(value), np.int64(operator.index(exponent))))
    if math.isinf(result) and math.isfinite(value):
        raise OverflowError("math range error")
    return result


@implements(math.nextafter)
def nextafter(value: Any, towards: Any, /) -> Any:
    return float(np.nextafter(float(value), float(towards)))


@implements(math.remainder)
def remainder(left: Any, right: Any, /) -> Any:
    size, period = abs(float(left)), abs(float(right))
    below = math.fmod(size, period)
    above = period - below
    if below == above:
        # A tie goes to the even multiple.
        below -= 2 * math.fmod(0.5 * (size - below), period)
    return math.copysign(1, left) * (-above if below > above else below)


MOST_PARTIALS = 2100
"""They do not overlap, and floats span fewer bits than this."""


@implements(math.fsum)
def fsum(values: Any, /) -> Any:
    """Shewchuk's sum: the partials are an exact expansion, in order of size."""
    partials, count, special = np.empty(MOST_PARTIALS), 0, 0.0
    has_nan = False
    for value in values:
        x = float(value)
        if not math.isfinite(x):
            special, has_nan, count = special + x, has_nan or math.isnan(x), 0
            continue
        kept = 0
        for k in range(count):
            y = float(partials[k])
            x, y = (y, x) if abs(x) < abs(y) else (x, y)
            high = x + y
            x, low = high, y - (high - x)
            if low != 0:
                partials[kept], kept = low, kept + 1
        if not math.isfinite(x):
            raise OverflowError("intermediate overflow in fsum")
        partials[kept], count = x, kept + (x != 0)
    if math.isnan(special) and not has_nan:
        raise ValueError("-inf + inf in fsum")
    return special if special != 0 else _rounded_sum(partials, count)


def _rounded_sum(partials: Any, count: Any) -> Any:
    high = low = 0.0
    while count > 0 and low == 0:
        count -= 1
        x, y = high, float(partials[count])
        high = x + y
        low = y - (high - x)
    # What looked like a tie is none if the next partial leans the same way.
    if count > 0 and (low < 0) == (partials[count - 1] < 0) and (high + 2 * low) - high == 2 * low:
        return high + 2 * low
    return high


# Integers


@implements(math.gcd)
def gcd(*integers: Any) -> Any:
    result = 0
    for integer in integers:
        other = abs(operator.index(integer))
        while other:
            result, other = other, result % other
    return result


@implements(math.lcm)
def lcm(*integers: Any) -> Any:
    result = 1
    for integer in integers:
        result = result // max(gcd(result, integer), 1) * abs(operator.index(integer))
    return result


@implements(math.isqrt)
def isqrt(n: Any, /) -> Any:
    n = operator.index(n)
    if n < 0:
        raise ValueError("isqrt() argument must be nonnegative")
    # The rounded root is at most one too large.
    root = int(math.sqrt(n))
    return root - (root > 0 and root > n // root)


def _naturals(*values: Any) -> Any:
    numbers = tuple(operator.index(value) for value in values)
    if min(numbers) < 0:
        raise ValueError("the arguments must be non-negative integers")
    return numbers


@implements(math.factorial)
def factorial(n: Any, /) -> Any:
    return perm(n)


@implements(math.perm)
def perm(n: Any, k: Any = None, /) -> Any:
    n, k = _naturals(n, n if k is None else k)
    return math.prod(range(n - k + 1, n + 1)) if k <= n else 0


@implements(math.comb)
def comb(n: Any, k: Any, /) -> Any:
    n, k = _naturals(n, k)
    result = int(k <= n)
    for taken in range(1, min(k, n - k) + 1):
        # Dividing first keeps every step within the size of the answer.
        common = gcd(result, taken)
        result = result // common * ((n - taken + 1) // (taken // common))
    return result


@method(int, "bit_length")
def bit_length(n: Any, /) -> Any:
    rest, length = abs(n), 0
    for shift in (32, 16, 8, 4, 2, 1):
        step = shift if rest >> shift else 0
        rest, length = rest >> step, length + step
    return length + rest


@method(int, "bit_count")
def bit_count(n: Any, /) -> Any:
    rest, count = abs(n), 0
    while rest:
        rest, count = rest & (rest - 1), count + 1
    return count


@method(float, "is_integer")
def is_integer(value: Any, /) -> Any:
    return math.isfinite(value) and bool(value == np.floor(value))


def _product_modulo(first: Any, second: Any, modulus: Any) -> Any:
    """Of numbers that are less than the modulus, which is positive."""
    if modulus <= 2**31:
        return first * second % modulus
    total = 0
    while second:
        if second & 1:
            total = total - (modulus - first) if total >= modulus - first else total + first
        first, second = first - (modulus - first) if first >= modulus - first else first + first, second >> 1
    return total


def _inverse_modulo(value: Any, modulus: Any) -> Any:
    rest, factor, next_factor = modulus, 0, 1
    while value > 1:
        quotient = rest // value
        rest, value, factor, next_factor = value, rest % value, next_factor, factor - quotient * next_factor
    if value == 0 and modulus > 1:
        raise ValueError("base is not invertible for the given modulus")
    return next_factor % modulus


@implements(pow)
def builtin_power(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return base**exp
    if not (isinstance(base, int) and isinstance(exp, int) and isinstance(mod, int)):
        raise TypeError("pow() 3rd argument not allowed unless all arguments are integers")
    if mod == 0:
        raise ValueError("pow() 3rd argument cannot be 0")
    modulus, remaining, result = abs(mod), abs(exp), 1
    square = base % modulus if exp >= 0 else _inverse_modulo(base % modulus, modulus)
    while remaining:
        if remaining & 1:
            result = _product_modulo(result, square, modulus)
        square, remaining = _product_modulo(square, square, modulus), remaining >> 1
    return result % mod


MOST_EXACT_DIGITS = 22
"""The greatest power of ten that a float holds exactly."""


@implements(round)
def round_(number: Any, ndigits: Any = None) -> Any:
    kind = core.dtype_of(number).kind
    if core.is_array(number) or kind == "c" or type(number) is np.bool:
        raise TypeError("this type does not define the __round__ method")
    if ndigits is None:
        return int(np.rint(number)) if kind == "f" else int(number)
    if isinstance(number, np.generic):
        return np.round(number, ndigits)
    digits = core.static(ndigits, "`ndigits`")
    if kind != "f":
        unit = 10 ** max(-digits, 0)
        multiple, rest = divmod(number, unit)
        return (multiple + (2 * rest + multiple % 2 > unit)) * unit
    if not 0 <= digits <= MOST_EXACT_DIGITS:
        core.refuse(f"a Python float cannot be rounded to {digits} digits", "use `np.round`")
    return _round_float(number, 10.0**digits)


def _round_float(value: Any, scale: Any) -> Any:
    """Python rounds the exact value, so the product's own rounding error settles what looks like a tie."""
    scaled = value * scale
    if not abs(scaled) < 2.0**53:
        return value
    (a, b), (c, d) = _halves(value), _halves(scale)
    error = ((a * c - scaled) + a * d + b * c) + b * d
    nearest = float(np.rint(scaled))
    gap = scaled - nearest
    if abs(gap) == 0.5 and gap * error > 0:
        nearest += 2 * gap
    return nearest / scale


def _halves(value: Any) -> Any:
    """Two floats with 26 bits each, whose products are exact."""
    stretched = value * (2.0**27 + 1)
    high = stretched - (stretched - value)
    return high, value - high
