"""The scalar operations: their types, their meaning and their cost.

All operands of an op have one type, except the condition of `select`. No op fails or traps: each means
what the NumPy function of its name means, and Python's exceptions are separate checks. Derivatives,
inverses and emission have their own tables under the same names, and tests prove those complete.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from volte.ir.types import Operand, constant
from volte.ir.values import Scalar

ANY, NUMBERS, INTEGERS, BITS, FLOATS = "biuf", "iuf", "iu", "biu", "f"


@dataclass(frozen=True, slots=True)
class Operation:
    arity: int
    kinds: str
    """The dtype kinds that it accepts."""
    evaluate: Callable[..., Any]
    """On NumPy scalars."""
    cost: int = 1
    """Roughly, in additions."""
    is_predicate: bool = False
    commutative: bool = False
    is_rich: bool = False
    """Whether demotion replaces it, so that no back end sees it."""


def _overflows(operation: Callable[[int, int], int]) -> Operation:
    def evaluate(left: Any, right: Any) -> bool:
        return not -(2**63) <= operation(int(left), int(right)) < 2**63

    return Operation(2, "i", evaluate, is_predicate=True)


def _power(base: Any, exponent: Any) -> Any:
    if base.dtype.kind == "f":
        # Arrays, because NumPy takes a scalar exponent of 0.5 for a square root.
        return np.power(np.full(2, base), np.full(2, exponent))[0]
    return np.power(base, max(exponent, exponent.dtype.type(0)))


def _shift_right_logical(value: Any, count: Any) -> Any:
    unsigned = np.dtype(f"u{value.itemsize}")
    return (value.view(unsigned) >> count.view(unsigned)).view(value.dtype)


def _quotient(left: Any, right: Any) -> Any:
    return (left - np.fmod(left, right)) // right


OPERATIONS: dict[str, Operation] = {
    "add": Operation(2, NUMBERS, np.add, commutative=True),
    "subtract": Operation(2, NUMBERS, np.subtract),
    "multiply": Operation(2, NUMBERS, np.multiply, commutative=True),
    "divide": Operation(2, FLOATS, np.divide, cost=6),
    "negative": Operation(1, NUMBERS, np.negative),
    "absolute": Operation(1, NUMBERS, np.absolute),
    "copysign": Operation(2, FLOATS, np.copysign),
    # a * b + c, with one rounding where the processor has that.
    "fma": Operation(3, FLOATS, lambda a, b, c: a * b + c),
    # A product in which a zero first factor wins over an infinite or NaN second one. Derivatives need it.
    "scale": Operation(2, FLOATS, lambda a, b: a * b if a != 0 else a, cost=2, is_rich=True),
    # The first operand, with the derivatives of the second. A constant second one stops the gradient.
    "with_slope_of": Operation(2, FLOATS, lambda value, model: value, cost=0, is_rich=True),
    "minimum": Operation(2, NUMBERS, np.minimum, cost=2),
    "maximum": Operation(2, NUMBERS, np.maximum, cost=2),
    # Python's `min` and `max`, which keep their first operand unless the second beats it.
    "smaller": Operation(2, FLOATS, min),
    "larger": Operation(2, FLOATS, max),
    "floor_divide": Operation(2, NUMBERS, np.floor_divide, cost=20, is_rich=True),
    "remainder": Operation(2, NUMBERS, np.remainder, cost=20, is_rich=True),
    # Rounds toward zero. The divisor is never 0, nor -1 for a signed type.
    "quotient": Operation(2, INTEGERS, _quotient, cost=16),
    # A negative integer exponent counts as 0. Integer powers are demoted.
    "power": Operation(2, NUMBERS, _power, cost=50),
    "less": Operation(2, NUMBERS, np.less, is_predicate=True),
    "less_equal": Operation(2, NUMBERS, np.less_equal, is_predicate=True),
    "equal": Operation(2, ANY, np.equal, is_predicate=True, commutative=True),
    "not_equal": Operation(2, ANY, np.not_equal, is_predicate=True, commutative=True),
    "add_overflows": _overflows(int.__add__),
    "subtract_overflows": _overflows(int.__sub__),
    "multiply_overflows": _overflows(int.__mul__),
    "bitwise_and": Operation(2, BITS, np.bitwise_and, commutative=True),
    "bitwise_or": Operation(2, BITS, np.bitwise_or, commutative=True),
    "bitwise_xor": Operation(2, BITS, np.bitwise_xor, commutative=True),
    "invert": Operation(1, BITS, np.invert),
    "left_shift": Operation(2, INTEGERS, np.left_shift, is_rich=True),
    "right_shift": Operation(2, INTEGERS, np.right_shift, is_rich=True),
    "shift_right_logical": Operation(2, INTEGERS, _shift_right_logical, is_rich=True),
    # The processor's shifts, whose count is less than the width. Unsigned types shift in zeros.
    "plain_left_shift": Operation(2, INTEGERS, np.left_shift),
    "plain_right_shift": Operation(2, INTEGERS, np.right_shift),
    "select": Operation(3, ANY, lambda condition, a, b: a if condition else b),
    # As `astype`. The interpreter converts every result to its type, so there is nothing more to do.
    "cast": Operation(1, ANY, lambda value: value),
    # As `view`, between a float and an integer of its width. `evaluate` knows the result's type.
    "reinterpret": Operation(1, NUMBERS, lambda value: value),
    "sqrt": Operation(1, FLOATS, np.sqrt, cost=8),
    "erf": Operation(1, FLOATS, math.erf, cost=40),
    "erfc": Operation(1, FLOATS, math.erfc, cost=40),
    **{name: Operation(1, FLOATS, getattr(np, name)) for name in ("floor", "ceil", "rint", "trunc")},
    **{name: Operation(2, FLOATS, getattr(np, name), cost=30) for name in ("arctan2", "hypot", "fmod")},
    **{
        name: Operation(1, FLOATS, getattr(np, name), cost=24)
        for family in (
            ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt"),
            ("sin", "cos", "tan", "arcsin", "arccos", "arctan"),
            ("sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"),
        )
        for name in family
    },
}

CONVERSIONS = ("cast", "reinterpret")
"""The operations whose result has a type of its own."""

REDUCTIONS = ("add", "multiply", "minimum", "maximum", "bitwise_and", "bitwise_or", "bitwise_xor")
"""The operators of `Reduce` and `Scatter`."""


def evaluate(name: str, operands: list[Any], result: Scalar) -> Any:
    """Apply an operation to NumPy scalars. The caller silences NumPy's warnings."""
    value = OPERATIONS[name].evaluate(*operands)
    if name == "reinterpret":
        return value.view(result.dtype)
    return value if type(value) is result.dtype.type else np.asarray(value).astype(result.dtype)[()]


def neutral(operator: str, type: Scalar) -> Operand:
    low, high = (-math.inf, math.inf) if type.is_float else type.range
    values = {
        "multiply": 1,
        "minimum": high,
        "smaller": high,
        "maximum": low,
        "larger": low,
        "bitwise_and": -1,
    }
    return constant(values.get(operator, 0), type)


def exact_identity(operator: str, type: Scalar) -> Operand:
    """Adding -0 changes nothing, not even the sign of a zero, whereas an empty sum is `neutral`'s 0."""
    return constant(-0.0, type) if operator == "add" else neutral(operator, type)
