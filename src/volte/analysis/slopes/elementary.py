"""The ranges and derivatives of the elementary functions, and what rounding to a float type does."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from volte.analysis.intervals import (
    EVERYTHING,
    INFINITY,
    NONNEGATIVE,
    End,
    Exact,
    Span,
    absolute,
    exact,
    float_above,
    float_below,
)
from volte.analysis.slopes.forms import ONE, ROUNDINGS, Atom, Form, node, number, product

ERROR_IN_ULPS = 8
"""Allowed for any one operation, here and in the program."""
HALF = Fraction(1, 2)
PI = Span.of(math.pi, math.nextafter(math.pi, 4))
WITHIN_ONE, FROM_ONE = Span(-1, 1), Span(1, INFINITY)


@dataclass(frozen=True, slots=True)
class Elementary:
    """Increasing, unless `image` says otherwise."""

    evaluate: Callable[[float], float]
    derivative: Callable[[Form, Form], Form]
    """From the operand and the result."""
    domain: Span = EVERYTHING
    values: Span = EVERYTHING
    exact_at: tuple[int, ...] = (0,)
    steep_at: tuple[int, ...] = ()
    """Where it has no power series."""


def _reciprocal(form: Form) -> Form:
    return node("reciprocal", form)


def _over_root(form: Form) -> Form:
    return _reciprocal(node("sqrt", form))


def _square(form: Form) -> Form:
    return product(form, form)


def _logarithm(value: float) -> float:
    return math.log(value) if value else -INFINITY


def _arctanh(value: float) -> float:
    return math.atanh(value) if abs(value) < 1 else value * INFINITY


QUARTER_TURN = node("arctan", ONE).scale(2)

FUNCTIONS = {
    "sqrt": Elementary(
        math.sqrt, lambda _, y: _reciprocal(y).scale(HALF), NONNEGATIVE, NONNEGATIVE, (0,), (0,)
    ),
    "cbrt": Elementary(math.cbrt, lambda _, y: _reciprocal(_square(y).scale(3)), steep_at=(0,)),
    "exp": Elementary(math.exp, lambda _, y: y, values=NONNEGATIVE),
    "log": Elementary(_logarithm, lambda x, _: _reciprocal(x), NONNEGATIVE, exact_at=(1,), steep_at=(0,)),
    "sin": Elementary(math.sin, lambda x, _: node("cos", x), values=WITHIN_ONE),
    "cos": Elementary(math.cos, lambda x, _: -node("sin", x), values=WITHIN_ONE),
    "tan": Elementary(math.tan, lambda _, y: _square(y) + 1),
    "arcsin": Elementary(math.asin, lambda x, _: _over_root(ONE - _square(x)), WITHIN_ONE, steep_at=(-1, 1)),
    "arctan": Elementary(math.atan, lambda x, _: _reciprocal(_square(x) + 1)),
    "sinh": Elementary(math.sinh, lambda x, _: node("cosh", x)),
    "cosh": Elementary(math.cosh, lambda x, _: node("sinh", x), values=FROM_ONE),
    "tanh": Elementary(math.tanh, lambda _, y: ONE - _square(y), values=WITHIN_ONE),
    "arcsinh": Elementary(math.asinh, lambda x, _: _over_root(_square(x) + 1)),
    "arccosh": Elementary(
        math.acosh, lambda x, _: _over_root(_square(x) - 1), FROM_ONE, NONNEGATIVE, (1,), (1,)
    ),
    "arctanh": Elementary(_arctanh, lambda x, _: _reciprocal(ONE - _square(x)), WITHIN_ONE, steep_at=(-1, 1)),
    "erf": Elementary(
        math.erf, lambda x, _: node("exp", -_square(x)) * _over_root(node("arctan", ONE)), values=WITHIN_ONE
    ),
}


def function_of(atom: Atom) -> Elementary:
    return _power(atom.operands[1].constant) if atom.kind == "power" else FUNCTIONS[atom.kind]


@functools.lru_cache(maxsize=64)
def _power(exponent: Exact) -> Elementary:
    def derivative(base: Form, _: Form) -> Form:
        lower = node("power", base, number(absolute(exponent - 1)))
        return (lower if exponent > 1 else _reciprocal(lower)).scale(exponent)

    def evaluate(base: float) -> float:
        # The exponent of a derivative need not be a float, so correct for the part that is lost.
        nearest = float(exponent)
        return math.pow(base, nearest) * math.pow(
            base if 0 < base < INFINITY else 1, exponent - exact(nearest)
        )

    return Elementary(evaluate, derivative, NONNEGATIVE, NONNEGATIVE, (0, 1), (0,))


def image(atom: Atom, operand: Span) -> Span:
    """The values of an elementary atom while its operand stays in a span."""
    function = function_of(atom)
    operand = operand.clamp(function.domain)
    if atom.kind == "cosh":
        operand = Span(max(operand.low, -operand.high, 0), operand.magnitude)
    if atom.kind in ("sin", "cos", "tan") and operand.magnitude == INFINITY:
        return function.values
    values = _at(function, float_below(operand.low)) | _at(function, float_above(operand.high))
    if atom.kind == "tan" and has_pole(operand):
        return EVERYTHING
    if atom.kind in ("sin", "cos"):
        peak = HALF if atom.kind == "sin" else 0
        for extreme, half_turns in ((1, peak), (-1, peak + 1)):
            if _meets(operand, half_turns, 2):
                values |= Span(extreme, extreme)
    return values.clamp(function.values)


def root(squares: Span) -> Span:
    function, squares = FUNCTIONS["sqrt"], squares.clamp(NONNEGATIVE)
    return _at(function, float_below(squares.low)) | _at(function, float_above(squares.high))


def has_pole(operand: Span) -> bool:
    """Whether the tangent may have one in this span."""
    return operand.magnitude == INFINITY or _meets(operand, HALF, 1)


def _meets(angles: Span, start: Exact, period: int) -> bool:
    """Whether some angle may be `(start + k * period) * pi`."""
    halves = Span.of(float_below(angles.low), float_above(angles.high)) * PI.reciprocal()
    if halves.magnitude == INFINITY:
        return True
    return math.ceil((halves.low - start) / Fraction(period)) <= (halves.high - start) / Fraction(period)


def _at(function: Elementary, argument: float) -> Span:
    try:
        value = function.evaluate(argument)
    except OverflowError:
        value = -INFINITY if function.evaluate is math.sinh and argument < 0 else INFINITY
    is_root = function.evaluate is math.sqrt and value < INFINITY and exact(value) ** 2 == argument
    if argument in function.exact_at or is_root or math.isinf(value):
        return Span.of(value, value)
    error = ERROR_IN_ULPS * math.ulp(value)
    return Span.of(value - error, value + error)


_LIMITS = {kind: np.finfo(kind) for kind in ROUNDINGS}
RELATIVE_ERROR = {kind: ERROR_IN_ULPS * exact(float(limits.eps)) for kind, limits in _LIMITS.items()}
LARGEST = {kind: exact(float(limits.max)) for kind, limits in _LIMITS.items()}
_UNDERFLOW = {"float32": Fraction(1, 2**140), "float64": Fraction(1, 2**200)}
"""No less than the error among subnormal numbers, and short enough to compute with."""


def rounding_error(kind: str, magnitude: End) -> Span:
    error = INFINITY if magnitude > LARGEST[kind] else magnitude * RELATIVE_ERROR[kind] + _UNDERFLOW[kind]
    return Span(-error, error)


def rounded(kind: str, values: Span) -> Span:
    """Rounding is monotone, and keeps what the type can hold."""

    def upward(end: End) -> End:
        if absolute(end) > LARGEST[kind]:
            return INFINITY if end > 0 else -LARGEST[kind]
        if float(np.dtype(kind).type(float(end))) == end:
            return end
        above = end + rounding_error(kind, absolute(end)).high
        return above if end > 0 else min(above, 0)

    return Span(-upward(-values.low), upward(values.high))
