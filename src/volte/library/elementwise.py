"""Elementwise functions that are not scalar ops of the IR. Those marked `elementwise` get one element each."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from volte.frontend import registry
from volte.frontend.registry import elementwise, implements, method
from volte.library import core
from volte.signature import COMPLEX_DTYPES, DTYPES


def _choose(condition: Any, first: Any, second: Any) -> Any:
    return core.apply("select", condition, first, second)


def _like(model: Any, value: Any) -> Any:
    return core.cast(value, core.dtype_of(model))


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
    return _choose(x == x, _like(x, x > 0) - _like(x, x < 0), x)


@elementwise(np.signbit)
def signbit(x: Any) -> Any:
    return np.copysign(_like(x, 1), x) < 0


@elementwise(np.heaviside)
def heaviside(x: Any, middle: Any) -> Any:
    return _choose(x == 0, middle, _choose(x == x, _like(x, x > 0), x))


@elementwise(np.isnan)
def isnan(x: Any) -> Any:
    return x != x


@elementwise(np.isinf)
def isinf(x: Any) -> Any:
    return core.dtype_of(x).kind == "f" and abs(x) == math.inf


@elementwise(np.isfinite)
def isfinite(x: Any) -> Any:
    return core.dtype_of(x).kind != "f" or abs(x) < math.inf


@elementwise(np.fmax)
def fmax(x: Any, y: Any) -> Any:
    return _choose(x != x, y, _choose(y != y, x, np.maximum(x, y)))


@elementwise(np.fmin)
def fmin(x: Any, y: Any) -> Any:
    return _choose(x != x, y, _choose(y != y, x, np.minimum(x, y)))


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


@elementwise(np.logaddexp)
def logaddexp(x: Any, y: Any) -> Any:
    # Both sides of each choice are smooth, so derivatives of every order are right at a tie too.
    high, low = _choose(x > y, x, y), _choose(x > y, y, x)
    return _choose((x == y) & np.isinf(x), x, high + np.log1p(np.exp(low - high)))


def result(array: Any) -> Any:
    """NumPy returns a scalar where an array would have no axes."""
    return array[()] if array.ndim == 0 else array


def operand(value: Any) -> Any:
    """An array, unless it is a number, which must stay weak if it is."""
    return np.asarray(value) if core.is_sequence(value) else value


@implements(np.where)
def where(condition: Any, *choices: Any) -> Any:
    if len(choices) == 0:
        return np.nonzero(condition)
    if len(choices) != 2:
        raise ValueError("either both or neither of x and y should be given")
    mask, first, second = operand(condition), operand(choices[0]), operand(choices[1])
    dtype = core.result_type(first, second)
    shape = core.broadcast_shapes(core.shape_of(mask), core.shape_of(first), core.shape_of(second))

    def choose(*at: Any) -> Any:
        chosen = core.cast(core.stretched_element(mask, shape, at), bool)
        return _choose(
            chosen,
            core.cast(core.stretched_element(first, shape, at), dtype),
            core.cast(core.stretched_element(second, shape, at), dtype),
        )

    return core.build(shape, choose)


@implements(np.clip)
def clip_function(
    a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, *, min: Any = None, max: Any = None
) -> Any:
    return clip(np.asarray(a), min if a_min is None else a_min, max if a_max is None else a_max, out)


@method(np.ndarray, "clip")
def clip(a: Any, min: Any = None, max: Any = None, out: Any = None) -> Any:
    if a.dtype.kind in "iu":
        # A Python integer beyond the type's range clips nothing, and is no error.
        min = _larger(min, np.iinfo(a.dtype).min) if type(min) is int else min
        max = _smaller(max, np.iinfo(a.dtype).max) if type(max) is int and a.dtype != np.uint64 else max
    if max is None:
        return np.positive(a, out=out) if min is None else np.maximum(a, min, out=out)
    return np.minimum(a if min is None else np.maximum(a, min), max, out=out)


_larger, _smaller = max, min


@implements(np.round, np.around)
@method(np.ndarray, "round")
def round_(a: Any, decimals: Any = 0) -> Any:
    decimals = core.static(decimals, "`decimals`")
    if core.dtype_of(a).kind != "f":
        if decimals < 0:
            core.refuse("rounding integers to tens is not supported", "convert them to floats first")
        return result(np.array(a))
    if decimals == 0:
        return np.rint(a)
    scale = 10.0 ** abs(decimals)
    return np.rint(np.multiply(a, scale)) / scale if decimals > 0 else np.rint(np.divide(a, scale)) * scale


def _register_conversion(kind: Any) -> None:
    def convert(value: Any = 0, /) -> Any:
        if core.is_array(value) or core.is_sequence(value):
            return result(np.asarray(value, kind))
        return core.convert(value, kind) if type(value) in (int, float, complex) else core.cast(value, kind)

    registry.FUNCTIONS[kind] = convert
    registry.PURE.add(kind)


for _kind in {np.longlong, np.ulonglong, *(dtype.type for dtype in DTYPES | COMPLEX_DTYPES)}:
    _register_conversion(_kind)
