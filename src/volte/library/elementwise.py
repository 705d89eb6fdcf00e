"""Elementwise functions that are not scalar ops of the IR. Those marked `elementwise` get one element each."""

from __future__ import annotations

import builtins
import math
from typing import Any

import numpy as np

from volte.frontend.registry import elementwise, implements, method
from volte.library import core
from volte.library.common import (
    at_least,
    choose,
    deliver,
    elementwise_map,
    flag,
    inexact_type,
    is_complex,
    is_inexact,
    like,
    operand,
    require_real,
    unwrapped,
)


@elementwise(np.positive, np.conjugate)
def positive(x: Any) -> Any:
    return x


@elementwise(np.square)
def square(x: Any) -> Any:
    return x * x


@elementwise(np.reciprocal)
def reciprocal(x: Any) -> Any:
    return 1 / x


@elementwise(np.fabs)
def fabs(x: Any) -> Any:
    return abs(x)


@elementwise(np.float_power)
def float_power(x: Any, y: Any) -> Any:
    return x**y


@elementwise(np.sign)
def sign(x: Any) -> Any:
    return choose(x == x, like(x, x > 0) - like(x, x < 0), x)


@elementwise(np.signbit)
def signbit(x: Any) -> Any:
    return np.copysign(like(x, 1), x) < 0


@elementwise(np.heaviside)
def heaviside(x: Any, middle: Any) -> Any:
    return choose(x == 0, middle, choose(x == x, like(x, x > 0), x))


@elementwise(np.isnan)
def isnan(x: Any) -> Any:
    return x != x


@elementwise(np.isinf)
def isinf(x: Any) -> Any:
    return core.dtype_of(x).kind == "f" and abs(x) == math.inf


@elementwise(np.isfinite)
def isfinite(x: Any) -> Any:
    return core.dtype_of(x).kind != "f" or abs(x) < math.inf


@implements(np.isposinf)
def isposinf(x: Any, out: Any = None) -> Any:
    require_real(x, "isposinf")
    return np.equal(x, np.inf, out=out)


@implements(np.isneginf)
def isneginf(x: Any, out: Any = None) -> Any:
    require_real(x, "isneginf")
    return np.equal(x, -np.inf, out=out)


@elementwise(np.fmax)
def fmax(x: Any, y: Any) -> Any:
    return choose(x != x, y, choose(y != y, x, np.maximum(x, y)))


@elementwise(np.fmin)
def fmin(x: Any, y: Any) -> Any:
    return choose(x != x, y, choose(y != y, x, np.minimum(x, y)))


@elementwise(np.logical_not)
def logical_not(x: Any) -> Any:
    return x == 0


@elementwise(np.logical_and)
def logical_and(x: Any, y: Any) -> Any:
    return (x != 0) & (y != 0)


@elementwise(np.logical_or)
def logical_or(x: Any, y: Any) -> Any:
    return (x != 0) | (y != 0)


@elementwise(np.logical_xor)
def logical_xor(x: Any, y: Any) -> Any:
    return (x != 0) ^ (y != 0)


@elementwise(np.radians, np.deg2rad)
def radians(x: Any) -> Any:
    return x * (math.pi / 180)


@elementwise(np.degrees, np.rad2deg)
def degrees(x: Any) -> Any:
    return x * (180 / math.pi)


def _log_of_sum(x: Any, y: Any, excess: Any) -> Any:
    # Both sides of each choice are smooth, so derivatives of every order are right at a tie too.
    high, low = choose(x > y, x, y), choose(x > y, y, x)
    return choose((x == y) & np.isinf(x), x, high + excess(low - high))


@elementwise(np.logaddexp)
def logaddexp(x: Any, y: Any) -> Any:
    return _log_of_sum(x, y, lambda gap: np.log1p(np.exp(gap)))


@elementwise(np.logaddexp2)
def logaddexp2(x: Any, y: Any) -> Any:
    return _log_of_sum(x, y, lambda gap: np.log1p(np.exp2(gap)) * math.log2(math.e))


@implements(np.sinc)
def sinc(x: Any) -> Any:
    angle = np.pi * np.asarray(x)
    # Near zero the series takes over: the quotient's derivatives would be all rounding error there.
    series = 1 - angle**2 / 6 * (1 - angle**2 / 20 * (1 - angle**2 / 42))
    return unwrapped(np.where(abs(angle) < 0.01, series, np.sin(angle) / angle))


@implements(np.i0)
def i0(x: Any) -> Any:
    require_real(x, "i0")

    def series(value: Any) -> Any:
        quarter, term, total, k = np.square(np.float64(value)) / 4, np.float64(1), np.float64(1), 1.0
        while term > total * 1e-17 or k < 3:
            term *= quarter / np.square(k)
            total, k = total + term, k + 1
        return core.cast(total, inexact_type(x))

    return elementwise_map(series, np.asarray(x))


@implements(np.clip)
def clip_(
    a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, *, min: Any = None, max: Any = None
) -> Any:
    if (a_min is not None or a_max is not None) and (min is not None or max is not None):
        raise ValueError("Passing `min` or `max` when `a_min` and `a_max` are provided is forbidden.")
    return clip(np.asarray(a), min if a_min is None else a_min, max if a_max is None else a_max, out)


@method(np.ndarray, "clip")
def clip(a: Any, min: Any = None, max: Any = None, out: Any = None) -> Any:
    if a.dtype.kind in "iu":
        # A Python integer beyond the type's range clips nothing, and is no error.
        bounds = np.iinfo(a.dtype)
        min = builtins.max(min, bounds.min) if type(min) is int else min
        max = builtins.min(max, bounds.max) if type(max) is int and a.dtype != np.uint64 else max
    if max is None:
        return np.positive(a, out=out) if min is None else np.maximum(a, min, out=out)
    return np.minimum(a if min is None else np.maximum(a, min), max, out=out)


@implements(np.round, np.around)
@method(np.ndarray, "round")
def round_(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    a, decimals = np.asarray(a), core.static(decimals, "`decimals`")
    if is_complex(a):
        return deliver(_by_parts(lambda part: round_(part, decimals), a), out)
    if a.dtype.kind == "b":
        core.refuse("NumPy rounds bools to float16, which cannot be compiled", "leave the rounding out")
    if a.dtype.kind != "f" and decimals >= 0:
        return deliver(unwrapped(np.array(a)), out)
    if decimals == 0:
        return np.rint(a, out=out)
    scale = 10.0 ** abs(decimals)
    rounded = np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale
    return deliver(rounded.astype(a.dtype, copy=False), out)


def _by_parts(function: Any, a: Any) -> Any:
    """A real function, on the real and on the imaginary parts."""
    parts = function(a.real), function(a.imag)
    return unwrapped(elementwise_map(core.make_complex, *parts))


@implements(np.fix)
def fix(x: Any, out: Any = None) -> Any:
    return np.trunc(x, out=out)


@implements(np.nan_to_num)
def nan_to_num(x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    a = np.asarray(x)
    if is_complex(a):
        values = _by_parts(lambda part: nan_to_num(part, True, nan, posinf, neginf), a)
    elif is_inexact(a):
        high = np.asarray(np.finfo(a.dtype).max if posinf is None else posinf, a.dtype)
        low = np.asarray(np.finfo(a.dtype).min if neginf is None else neginf, a.dtype)
        values = np.where(
            a != a, np.asarray(nan, a.dtype), np.where(a == np.inf, high, np.where(a == -np.inf, low, a))
        )
    else:
        values = np.array(a)
    return unwrapped(values if flag(copy, "copy") else deliver(values, a))


# Comparisons of whole arrays


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: Any = False) -> Any:
    x, y = operand(a), operand(b)
    if not is_inexact(y):
        y = float(y) if type(y) in (int, bool) else np.asarray(y, float)
    near = np.abs(np.subtract(x, y)) <= np.add(operand(atol), operand(rtol) * abs(y))
    return (near & np.isfinite(y)) | np.equal(x, y) | (np.isnan(x) & np.isnan(y) & bool(equal_nan))


@implements(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: Any = False) -> Any:
    return bool(np.all(isclose(a, b, rtol, atol, equal_nan)))


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: Any = False) -> Any:
    x, y = np.asarray(a1), np.asarray(a2)
    if x.ndim != y.ndim:
        return False
    for first, second in zip(x.shape, y.shape, strict=True):
        if not (at_least(first, second) and at_least(second, first)):
            return False

    def same(*at: Any) -> Any:
        first, second = core.element(x, at), core.element(y, at)
        return (first == second) | ((first != first) & (second != second) & bool(equal_nan))

    return bool(core.fold("bitwise_and", x.shape, same) if x.ndim else same())
