"""Local rewrites of scalar operations, applied as each one is built. Every rewrite is exact.

add 2, 3                 5
add %i, 1                the expression %i + 1, where that cannot wrap
less %i, %n              True, where the facts prove it
divide %x, 4.0           multiply %x, 0.25

The one liberty is the sign of a zero from `scale`, which only derivatives use.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from volte.ir import table
from volte.ir.facts import Facts
from volte.ir.index import ZERO, Index, maximum, minimum
from volte.ir.nodes import Apply
from volte.ir.types import Operand, constant, element_of, value_of, variable_of
from volte.ir.values import BOOL, FALSE, INT64, INT64_RANGE, TRUE, Constant, Interval, Scalar, Var

if TYPE_CHECKING:
    from volte.ir.builder import Builder

MOST_TERMS = 12
HIGHEST_DEGREE = 4
DEEPEST_NESTING = 24


def fold(builder: Builder, name: str, operands: Sequence[Operand], type: Scalar) -> Operand | None:
    """Something simpler that equals the operation, if there is anything."""
    values = [value_of(operand) for operand in operands]
    if None not in values and name != "quotient":
        scalars = [
            element_of(operand).dtype.type(value) for operand, value in zip(operands, values, strict=True)
        ]
        with np.errstate(all="ignore"):
            return constant(table.evaluate(name, scalars, type), type)
    if name == "select":
        return _select(builder, *operands)
    if name == "cast":
        return _cast(builder, operands[0], type)
    indices = [operand for operand in operands if isinstance(operand, Index)]
    if indices and (folded := _index_operation(builder.facts, name, indices)) is not None:
        return folded
    if element_of(operands[0]).is_float:
        return _float_operation(builder, name, operands, values)
    return _integer_operation(builder, name, operands, values)


def applied(operand: Operand, name: str) -> tuple[Operand, ...] | None:
    """The operands of the operation that gives this value, if it has this name."""
    if (var := variable_of(operand)) and isinstance(op := var.definition, Apply) and op.name == name:
        return op.operands
    return None


def is_manageable(index: Index) -> bool:
    """Whether an expression is small enough to keep. `h = h * h + 1` must not be expanded again and again."""
    return (
        len(index.terms) <= MOST_TERMS
        and all(len(monomial) <= HIGHEST_DEGREE for monomial, _ in index.terms)
        and _size(index) <= DEEPEST_NESTING
    )


def _size(index: Index) -> int:
    return sum(
        1 + _size(atom.left) + _size(atom.right) for atom in index.atoms() if not isinstance(atom, Var)
    )


def result_interval(name: str, operands: Sequence[Operand]) -> Interval:
    """What an int64 result lies in."""
    if name == "cast":
        source = element_of(operands[0])
        return source.range if not source.is_float and source.bits < 64 else INT64_RANGE
    intervals = [operand.interval for operand in operands if isinstance(operand, Index)]
    ends = [high for low, high in intervals if low >= 0]
    if name == "select":
        low, high = min(low for low, _ in intervals), max(high for _, high in intervals)
        return max(low, INT64_RANGE[0]), min(high, INT64_RANGE[1])
    if name == "bitwise_and" and ends:
        return 0, min(*ends, INT64_RANGE[1])
    if name in ("bitwise_or", "bitwise_xor") and len(ends) == 2:
        return 0, min(2 ** max(ends).bit_length() - 1, INT64_RANGE[1])
    return INT64_RANGE


def _index_operation(facts: Facts, name: str, operands: Sequence[Index]) -> Operand | None:
    left, right = operands[0], operands[-1]
    if name == "less_equal" and (left == INT64_RANGE[0] or right == INT64_RANGE[1]):
        return TRUE
    if name in ("less", "less_equal"):
        gap = right - left - (name == "less")
        return TRUE if facts.nonnegative(gap) else FALSE if facts.nonnegative(-gap - 1) else None
    if name in ("equal", "not_equal"):
        same = True if facts.equal(left, right) else False if facts.differ(left, right) else None
        return None if same is None else constant(same == (name == "equal"), BOOL)
    exact = _exact_result(facts, name.removesuffix("_overflows"), left, right)
    if exact is None or not is_manageable(exact):
        return None
    if name in ("minimum", "maximum", "floor_divide", "remainder", "right_shift"):
        return facts.simplify(exact)
    if not facts.within(exact):
        return None
    return FALSE if name.endswith("_overflows") else exact


def _exact_result(facts: Facts, name: str, left: Index, right: Index) -> Index | None:
    """The result in unbounded integers, where the algebra can express it."""
    match name:
        case "add":
            return left + right
        case "subtract":
            return left - right
        case "multiply":
            return left * right
        case "negative":
            return -left
        case "invert":
            return -left - 1
        case "minimum":
            return minimum(left, right)
        case "maximum":
            return maximum(left, right)
        case "absolute" if facts.within(-left):
            return facts.simplify(maximum(left, -left))
        case "floor_divide" if facts.nonnegative(right):
            return left // right
        case "remainder" if facts.nonnegative(right - 1):
            return left % right
        case "left_shift" if right.value in range(63):
            return left * (1 << right.constant)
        case "right_shift" if right.value in range(63):
            return left // (1 << right.constant)
    return None


def _select(builder: Builder, condition: Operand, first: Operand, second: Operand) -> Operand | None:
    if (truth := builder.facts.truth(condition)) is not None:
        return first if truth else second
    if first == second:
        return first
    if inverted := applied(condition, "invert"):
        return builder.select(inverted[0], second, first)
    if first in (TRUE, FALSE):
        if first == TRUE:
            return builder.apply("bitwise_or", condition, second)
        return builder.apply("bitwise_and", builder.apply("invert", condition), second)
    if second in (TRUE, FALSE):
        if second == FALSE:
            return builder.apply("bitwise_and", condition, first)
        return builder.apply("bitwise_or", builder.apply("invert", condition), first)
    return None


def _cast(builder: Builder, value: Operand, type: Scalar) -> Operand | None:
    source = element_of(value)
    if source is type:
        return value
    if inner := applied(value, "cast"):
        original = element_of(inner[0])
        # Widening within integers or within floats loses nothing, so it can be skipped.
        if original.is_float == source.is_float and np.can_cast(original.dtype, source.dtype):
            return builder.cast(inner[0], type)
    return None


def _float_operation(
    builder: Builder, name: str, operands: Sequence[Operand], values: list[float]
) -> Operand | None:
    type = element_of(operands[0])
    negative_zero = Constant(-0.0, type)
    match name:
        case "multiply" | "scale" | "fma" if 1 in values[:2] or (-1 in values[:2] and name != "scale"):
            unit = 1 if 1 in values[:2] else -1
            other = operands[1 - values.index(unit)]
            if name == "fma":
                return builder.apply("add" if unit == 1 else "subtract", operands[2], other)
            return other if unit == 1 else builder.apply("negative", other)
        case "scale" if values[0] == 0:
            return operands[0]
        case "scale" if values[0] is not None or (values[1] is not None and math.isfinite(values[1])):
            return builder.apply("multiply", *operands)
        case "fma" if operands[2] == negative_zero:
            return builder.apply("multiply", *operands[:2])
        case "subtract" if operands[0] == negative_zero:
            return builder.apply("negative", operands[1])
        case "add" if negative_zero in operands:
            return operands[1 - operands.index(negative_zero)]
        case "subtract" if operands[1] == Constant(0.0, type):
            return operands[0]
        case "divide" if (
            values[1] and abs(math.frexp(values[1])[0]) == 0.5 and 2**-126 <= abs(values[1]) <= 2**126
        ):
            return builder.apply("multiply", operands[0], Constant(1 / values[1], type))
        case "negative" if inner := applied(operands[0], "negative"):
            return inner[0]
        case "power" if values[1] == 1:
            return operands[0]
    return None


def _integer_operation(
    builder: Builder, name: str, operands: Sequence[Operand], values: list[int]
) -> Operand | None:
    type = element_of(operands[0])
    if name == "invert":
        inner = applied(operands[0], "invert")
        return inner[0] if inner else None
    if name in table.REDUCTIONS:
        identity = table.neutral(name, type)
        if identity in operands:
            return operands[1 - operands.index(identity)]
        absorbing = {"multiply": "add", "bitwise_and": "bitwise_or", "bitwise_or": "bitwise_and"}.get(name)
        if absorbing and (zero := table.neutral(absorbing, type)) in operands:
            return zero
        if name in ("bitwise_and", "bitwise_or") and operands[0] == operands[1]:
            return operands[0]
    if name.endswith("shift") and values[1] == 0:
        return operands[0]
    if name == "subtract" and operands[0] == operands[1]:
        return ZERO if type is INT64 else constant(0, type)
    return None
