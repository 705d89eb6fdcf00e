"""The parts of complex values; and Python's complex numbers and `cmath`, which raise where NumPy would not."""

from __future__ import annotations

import cmath
import math
from typing import Any

import numpy as np

from volte.frontend import registry
from volte.frontend.registry import attribute, implements, method
from volte.library import complex_maths, core
from volte.library.python import single

registry.PURE.update(function for function in vars(cmath).values() if callable(function))


def _is_complex(value: Any) -> Any:
    return core.dtype_of(value).kind == "c"


def _numeric(value: Any) -> Any:
    return np.asarray(value) if core.is_sequence(value) else value


@implements(np.real)
def real(val: Any) -> Any:
    if _is_complex(val):
        return core.part(_numeric(val), 0)
    return int(val) if type(val) is bool else _numeric(val)


@implements(np.imag)
def imag(val: Any) -> Any:
    if _is_complex(val):
        return core.part(_numeric(val), 1)
    if core.is_array(_numeric(val)):
        return np.broadcast_to(core.cast(0, core.dtype_of(val)), np.shape(val))
    return type(real(val))(0)


@method(np.ndarray, "conj", "conjugate")
def conjugate(a: Any, /) -> Any:
    return np.conjugate(a) if _is_complex(a) else a


for _kind in (np.ndarray, complex, float, int, bool):
    attribute(_kind, "real")(real)
    attribute(_kind, "imag")(imag)
    if _kind is not np.ndarray:
        method(_kind, "conjugate")(lambda z: complex(z.real, -z.imag) if type(z) is complex else z.real)


@implements(np.angle)
def angle(z: Any, deg: Any = False) -> Any:
    z = np.asarray(z)
    radians = np.arctan2(z.imag, z.real) if _is_complex(z) else np.arctan2(0, z)
    return radians * (180 / math.pi) if deg else radians


@implements(np.iscomplexobj)
def iscomplexobj(x: Any) -> Any:
    return _is_complex(x)


@implements(np.isrealobj)
def isrealobj(x: Any) -> Any:
    return not _is_complex(x)


@implements(np.iscomplex)
def iscomplex(x: Any) -> Any:
    return np.asarray(x).imag != 0


@implements(np.isreal)
def isreal(x: Any) -> Any:
    return np.imag(x) == 0


@implements(complex)
def complex_(real: Any = 0, imag: Any = None) -> Any:
    first = core.cast(single(real), np.complex128)
    if imag is None:
        return core.to_python(first)
    second = core.cast(single(imag), np.complex128)
    x = first.real - second.imag if _is_complex(imag) else first.real
    y = second.real + first.imag if _is_complex(real) else second.real
    return core.to_python(core.make_complex(x, y))


# Python's operators. They are given complex128 numbers, and their results become Python's.

registry.METHODS.update(
    {
        (complex, "__add__"): complex_maths.add,
        (complex, "__sub__"): complex_maths.subtract,
        (complex, "__mul__"): complex_maths.multiply,
        (complex, "__neg__"): complex_maths.negative,
        (complex, "__pos__"): complex_maths.positive,
        (complex, "__eq__"): complex_maths.equal,
        (complex, "__ne__"): complex_maths.not_equal,
    }
)


@method(complex, "__abs__")
def absolute(z: Any) -> Any:
    size = np.abs(z)
    if np.isinf(size) & np.isfinite(z):
        raise OverflowError("absolute value too large")
    return size


@method(complex, "__truediv__")
def divide(z: Any, w: Any) -> Any:
    if w == 0:
        raise ZeroDivisionError("complex division by zero")
    numerator, denominator = complex_maths.smith_quotient(z, w)
    return core.make_complex(numerator.real / denominator, numerator.imag / denominator)


@method(complex, "__pow__")
def power(z: Any, w: Any) -> Any:
    count = abs(w.real)
    if w == 0:
        return np.complex128(1)
    if ((w.imag != 0) | (w.real < 0)) and z == 0:
        raise ZeroDivisionError("0.0 to a negative or complex power")
    if w.imag == 0 and count <= 100 and count == np.floor(count):
        result = complex_maths.integer_power(z, core.cast(count, np.int64))
        result = result if w.real > 0 else divide(np.complex128(1), result)
    elif z == 0:
        result = np.complex128(0)
    else:
        size, turn = np.abs(z), np.arctan2(z.imag, z.real)
        length, phase = size**w.real, turn * w.real
        if w.imag != 0:
            length, phase = length / np.exp(turn * w.imag), phase + w.imag * np.log(size)
        result = core.make_complex(length * np.cos(phase), length * np.sin(phase))
    if np.isinf(result):
        raise OverflowError("complex exponentiation")
    return result


# cmath


def _checked(ufunc: Any, z: Any, error: Any) -> Any:
    """`error` is for an infinite result from a finite number."""
    value = np.complex128(complex(z))
    result = ufunc(value)
    if np.isnan(result) & ~np.isnan(value):
        raise ValueError("math domain error")
    if np.isinf(result) & np.isfinite(value):
        raise error("math range error" if error is OverflowError else "math domain error")
    return complex(result)


def _register(name: str, error: type[Exception]) -> None:
    ufunc = getattr(np, f"arc{name[1:]}" if name.startswith("a") else name)
    implements(getattr(cmath, name))(lambda z, /: _checked(ufunc, z, error))


for _name in ("exp", "sin", "cos", "tan", "sinh", "cosh", "tanh"):
    _register(_name, OverflowError)
for _name in ("sqrt", "log10", "asin", "acos", "atan", "asinh", "acosh", "atanh"):
    _register(_name, ValueError)

implements(cmath.isnan)(lambda z, /: bool(np.isnan(complex(z))))
implements(cmath.isinf)(lambda z, /: bool(np.isinf(complex(z))))
implements(cmath.isfinite)(lambda z, /: bool(np.isfinite(complex(z))))
implements(cmath.phase)(lambda z, /: math.atan2(complex(z).imag, complex(z).real))
implements(cmath.polar)(lambda z, /: (abs(complex(z)), cmath.phase(z)))


@implements(cmath.log)
def log(z: Any, base: Any = None, /) -> Any:
    natural = _checked(np.log, z, ValueError)
    if base is not None and base == 1:
        raise ValueError("math domain error")
    return natural if base is None else natural / _checked(np.log, base, ValueError)


@implements(cmath.rect)
def rect(r: Any, phi: Any, /) -> Any:
    if r == 0 and not math.isfinite(phi):
        return 0j
    size = float(r)
    return complex(size * math.cos(phi), phi * math.copysign(1, size) if phi == 0 else size * math.sin(phi))


@implements(cmath.isclose)
def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    if rel_tol < 0 or abs_tol < 0:
        raise ValueError("tolerances must be non-negative")
    gap, size = np.abs(np.subtract(a, b)), np.maximum(np.abs(a), np.abs(b))
    return bool(a == b or (np.isfinite(size) and (gap <= rel_tol * size or gap <= abs_tol)))
