"""The `math` module, which raises where NumPy would give a NaN or an infinity."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from volte.frontend import registry
from volte.frontend.registry import implements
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
    result = _apply(name, value)
    if (math.isnan(result) and not math.isnan(value)) or (math.isinf(result) and math.isfinite(value)):
        raise ValueError("math domain error")
    return result


def _in_range(name: str, *values: Any) -> Any:
    result = _apply(name, *values)
    if math.isinf(result) and all([math.isfinite(value) for value in values]):  # noqa: C419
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
    return int(np.floor(value))


@implements(math.ceil)
def ceil(value: Any, /) -> Any:
    return int(np.ceil(value))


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
