"""Conversions of numbers, and Python's own arithmetic, with the exceptions that NumPy does not have."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

import numpy as np

from volte.frontend.context import Context
from volte.frontend.values import (
    Array,
    Complex,
    Either,
    NeedsUnrolling,
    Number,
    Value,
    from_parts,
    is_huge,
    is_number,
    is_weak,
    number,
    operand_of,
    part_type,
    parts_of,
    plain,
    python_type,
    require_real,
    type_of,
)
from volte.ir.builder import Builder
from volte.ir.folding import applied, is_manageable
from volte.ir.index import ZERO, Index, maximum, minimum
from volte.ir.types import Operand, as_index, constant, element_of, value_of
from volte.ir.values import BOOL, FLOAT64, INT64, INT64_RANGE, UINT64, Constant, Scalar

TOO_LARGE = "Python integer does not fit in 64 bits"
COMPARISONS = ("less", "less_equal", "equal", "not_equal")
LARGEST_EXACT_FLOAT = 2**53
_EXACT = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}


def convert(context: Context, value: Value, type: Scalar) -> Operand:
    """A number as an operand of a ufunc of this type. Only Python integers are checked."""
    require_real(type_of(value))
    require_real(type)
    if not isinstance(value, Number):
        return constant(context.compute(type.dtype.type, value) if is_weak(value) else value, type)
    if value.weak and value.type is INT64 and type.is_integer:
        _check_range(context, as_index(value.operand), type)
    return context.builder.cast(value.operand, type)


def promote(context: Context, value: Value, type: Scalar, weak: bool = False) -> Value:
    """As `convert`, but complex numbers are taken, and the result is a value."""
    if type_of(value).kind == "c":
        return cast(context, value, type, weak)
    return cast(context, number(convert(context, value, part_type(type))), type, weak)


def cast(context: Context, value: Value, type: Scalar, weak: bool = False) -> Value:
    """As `astype` converts a number or an operand. An imaginary part is dropped."""
    builder, part = context.builder, part_type(type)
    parts = [builder.cast(operand, part) for operand in parts_of(value)]
    if type.kind == "c":
        return from_parts([*parts, constant(0, part)][:2], weak)
    return number(builder.apply("bitwise_or", parts[0], parts[-1]) if type is BOOL else parts[0], weak)


def store(context: Context, value: Value, type: Scalar) -> Value:
    """A number as it is assigned to an element. Signed arrays take NumPy's scalars as they take Python's."""
    if not isinstance(value, Number | Complex):
        target = np.empty(1, type.dtype)
        context.compute(operator.setitem, target, 0, value)
        return target[0]
    if isinstance(value, Complex) and type.kind not in "bc":
        if value.weak:
            context.fail(TypeError, f"a complex number cannot be converted to {type.dtype}")
        value = Number(value.real, weak=False)
    if isinstance(value, Complex) or type.kind == "c":
        return cast(context, value, type)
    return number(_store_real(context, value, type))


def _store_real(context: Context, value: Number, type: Scalar) -> Operand:
    checked = type.is_integer and (value.weak or type.kind == "i") and value.type is not BOOL
    if not checked or np.can_cast(value.type.dtype, type.dtype):
        return context.builder.cast(value.operand, type)
    if value.type.is_float and type is UINT64:
        _check_float(context, value.operand, 0.0, 2.0**64)
        return context.builder.cast(value.operand, type)
    return convert(context, Number(to_integer(context, value), weak=True), type)


def _check_range(context: Context, value: Index, type: Scalar) -> None:
    if type is INT64:
        return
    builder = context.builder
    low, high = Index(type.range[0]), Index(min(type.range[1], INT64_RANGE[1]))
    if not (context.require(value - low, optional=True) and context.require(high - value, optional=True)):
        fits = builder.all(
            [builder.apply("less_equal", low, value), builder.apply("less_equal", value, high)]
        )
        context.check(fits, OverflowError, f"Python integer {{}} out of bounds for {type.dtype}", value)


def _check_float(context: Context, value: Operand, low: float, high: float) -> None:
    builder = context.builder
    whole = builder.apply("trunc", value)
    context.check(builder.apply("equal", value, value), ValueError, "cannot convert float NaN to integer")
    above = builder.apply("less_equal", constant(low, element_of(value)), whole)
    below = builder.apply("less", whole, constant(high, element_of(value)))
    context.check(
        builder.all([above, below]), OverflowError, "cannot convert float {} to a 64-bit integer", value
    )


def to_integer(context: Context, value: Value) -> Index:
    """`int(value)`."""
    if isinstance(value, Complex):
        value = store(context, value, FLOAT64)
    if not isinstance(value, Number):
        return as_index(convert(context, context.compute(int, value), INT64))
    if value.type.is_float:
        _check_float(context, value.operand, -(2.0**63), 2.0**63)
    result = as_index(context.builder.cast(value.operand, INT64))
    if value.type is UINT64:
        context.check(context.builder.apply("less_equal", ZERO, result), OverflowError, TOO_LARGE)
    return context.builder.facts.simplify(result)


def to_index(context: Context, value: Value) -> Index:
    """`operator.index(value)`."""
    value = plain(value)
    if isinstance(value, Array) and not value.shape:
        value = number(context.builder.read(context.contents(value.root), value.place))
    if not (is_number(value) and (type_of(value).is_integer or python_type(value) is bool)):
        context.reject(value, f"'{python_type(value).__name__}' object cannot be interpreted as an integer")
    return to_integer(context, value)


def nonzero(builder: Builder, value: Operand) -> Operand:
    return value if value.type is BOOL else builder.apply("not_equal", value, constant(0, element_of(value)))


def add_products(
    builder: Builder, name: str, operands: Sequence[Operand], products: Sequence[bool]
) -> Operand:
    """A float sum or difference. An operand that was spelled as a product is fused into it.

    Fusing here, by syntax, gives the same bits wherever later passes recompute the value.
    """
    left, right = operands
    first, second = (
        applied(value, "multiply") if is_product else None
        for value, is_product in zip(operands, products, strict=True)
    )
    # A difference of two products stays as it is: determinants and cross products must vanish when they should.
    if not (first or second) or (first and second and name == "subtract"):
        return builder.apply(name, left, right)
    if first:
        return builder.apply("fma", *first, right if name == "add" else builder.apply("negative", right))
    assert second is not None
    return builder.apply(
        "fma", second[0] if name == "add" else builder.apply("negative", second[0]), second[1], left
    )


def python_operation(
    context: Context, name: str, values: Sequence[Value], products: Sequence[bool] = ()
) -> Value:
    """An operator on Python numbers, by the name of its ufunc."""
    types = [type_of(value) for value in values]
    if name in COMPARISONS:
        return number(compare(context, name, *values), weak=True)
    if name.startswith("bitwise") and all(type is BOOL for type in types):
        return number(context.builder.apply(name, *map(operand_of, values)), weak=True)
    if FLOAT64 in types or name == "divide":
        return number(
            _float_operation(context, name, [convert(context, v, FLOAT64) for v in values], products), True
        )
    if any(map(is_huge, values)):
        context.fail(OverflowError, TOO_LARGE)
    operands = [as_index(convert(context, value, INT64)) for value in values]
    if name == "power":
        return _power_of_integers(context, *operands)
    return number(_integer_operation(context, name, operands[0], operands[-1]), weak=True)


def compare(context: Context, name: str, left: Value, right: Value) -> Operand:
    """An exact comparison of integers of any types, or of Python numbers."""
    builder = context.builder
    types = (type_of(left), type_of(right))
    if FLOAT64 not in types:
        return _compare_integers(context, name, left, right)
    floats = [convert(context, value, FLOAT64) for value in (left, right)]
    result = builder.apply(name, *floats)
    if INT64 not in types:
        return result
    whole = (left, right)[types.index(INT64)]
    if is_huge(whole):
        if float(whole) != whole:
            context.fail(OverflowError, TOO_LARGE)
        return result
    if builder.facts.within(as_index(operand_of(whole)), (-LARGEST_EXACT_FLOAT, LARGEST_EXACT_FLOAT)):
        return result
    # Rounding the integer can only have made the two equal. Then its halves, which are exact, decide.
    high = builder.apply("bitwise_and", operand_of(whole), Index(-(2**32)))
    low = builder.apply("bitwise_and", operand_of(whole), Index(2**32 - 1))
    rest = [
        builder.cast(low, FLOAT64),
        builder.apply("subtract", floats[types.index(FLOAT64)], builder.cast(high, FLOAT64)),
    ]
    exact = builder.apply(name, *(rest if types[0] is INT64 else reversed(rest)))
    return builder.select(builder.apply("equal", *floats), exact, result)


def _compare_integers(context: Context, name: str, left: Value, right: Value) -> Operand:
    builder = context.builder
    ranges = [type_of(v).range if isinstance(v, Number) else (int(v), int(v)) for v in (left, right)]
    decided = {
        "less": operator.lt,
        "less_equal": operator.le,
        "equal": operator.eq,
        "not_equal": operator.ne,
    }[name]
    if ranges[0][1] < ranges[1][0] or ranges[1][1] < ranges[0][0]:
        return Constant(decided(ranges[0][0], ranges[1][0]), BOOL)
    low, high = min(low for low, _ in ranges), max(high for _, high in ranges)
    for type in (*(value.type for value in (left, right) if isinstance(value, Number)), INT64, UINT64):
        if type is not BOOL and type.range[0] <= low and high <= type.range[1]:
            return builder.apply(name, convert(context, left, type), convert(context, right, type))
    # One is a uint64 and the other may be negative.
    side = 0 if ranges[0][0] < 0 else 1
    negative = builder.apply("less", builder.cast(operand_of((left, right)[side]), INT64), ZERO)
    unsigned = [
        builder.cast(v.operand, UINT64) if isinstance(v, Number) else constant(v, UINT64)
        for v in (left, right)
    ]
    return builder.select(negative, Constant(decided(side, 1 - side), BOOL), builder.apply(name, *unsigned))


def exact_index(builder: Builder, name: str, left: Index, right: Index) -> Index:
    """A sum, difference or product that is known to fit."""
    result: Index = _EXACT[name](left, right)
    return result if is_manageable(result) else as_index(builder.apply(name, left, right))


def _guard_sizes(context: Context, name: str, left: Index, right: Index) -> None:
    """Guards that the arguments are small keep the checks of `a[i * width + j]` out of its loop."""
    if name != "multiply" and context.is_subroutine:
        # A caller can seldom prove this of a running count, and would get a second copy of the code.
        return
    limit = 2**31 if name == "multiply" else 2**62
    for side in (left, right):
        if not context.require(limit - 1 - side, optional=True):
            return
        if not (
            (name == "multiply" and context.require(side, optional=True))
            or context.require(side + limit - 1, optional=True)
        ):
            return


def checked_index(context: Context, name: str, left: Index, right: Index) -> Index:
    builder = context.builder
    if any(path.repeats for path in context.paths) and not builder.facts.within(_EXACT[name](left, right)):
        _guard_sizes(context, name, left, right)
    overflows = builder.apply(f"{name}_overflows", left, right)
    context.check(builder.apply("invert", overflows), OverflowError, TOO_LARGE)
    return exact_index(builder, name, left, right)


def _integer_operation(context: Context, name: str, left: Index, right: Index) -> Operand:
    builder = context.builder
    match name:
        case "add" | "subtract" | "multiply":
            return checked_index(context, name, left, right)
        case "positive":
            return left
        case "negative":
            return checked_index(context, "subtract", ZERO, left)
        case "absolute":
            return builder.apply("maximum", left, checked_index(context, "subtract", ZERO, left))
        case "invert":
            return builder.apply(name, left)
        case "floor_divide" | "remainder":
            context.require(right - 1, optional=True)
            context.check(nonzero(builder, right), ZeroDivisionError, "integer division or modulo by zero")
            if name == "floor_divide":
                edge = [
                    builder.apply("not_equal", left, Index(INT64_RANGE[0])),
                    builder.apply("not_equal", right, Index(-1)),
                ]
                context.check(builder.apply("bitwise_or", *edge), OverflowError, TOO_LARGE)
        case "left_shift" | "right_shift":
            context.check(builder.apply("less_equal", ZERO, right), ValueError, "negative shift count")
            if name == "left_shift" and right.value in range(63):
                return checked_index(context, "multiply", left, Index(1 << right.constant))
            if name == "left_shift":
                restored = builder.apply("right_shift", builder.apply(name, left, right), right)
                context.check(builder.apply("equal", restored, left), OverflowError, TOO_LARGE)
                if builder.facts.nonnegative(left - 1):
                    return _positive(builder.apply(name, left, right))
            elif right.value is None and builder.facts.nonnegative(left):
                return maximum(as_index(builder.apply(name, left, right)), 0)
    return builder.apply(name, left, right)


def _power_of_integers(context: Context, base: Index, exponent: Index) -> Value:
    """An int, or a float if the exponent is negative."""
    builder = context.builder
    if context.require(exponent):
        return number(_integer_power(context, base, exponent), weak=True)
    if context.require(-exponent - 1):
        return number(
            _float_power(context, *(builder.cast(value, FLOAT64) for value in (base, exponent))), weak=True
        )
    if not context.unites:
        raise NeedsUnrolling("this power is an int or a float, depending on the sign of the exponent")
    is_negative = builder.apply("less", exponent, ZERO)
    whole = _power_of_integers(context, base, maximum(exponent, 0))
    fraction = _float_power(context, builder.cast(base, FLOAT64), builder.cast(minimum(exponent, 0), FLOAT64))
    return Either((builder.apply("invert", is_negative), is_negative), (whole, number(fraction, weak=True)))


def _integer_power(context: Context, base: Index, exponent: Index) -> Operand:
    builder = context.builder
    if exponent.value in range(10):
        result = Index(1)
        for _ in range(exponent.constant):
            result = checked_index(context, "multiply", result, base)
        return result
    if base == 2:
        context.check(builder.apply("less", exponent, Index(63)), OverflowError, TOO_LARGE)
        return _positive(builder.apply("left_shift", Index(1), exponent))
    # Wrapping moves a result by a multiple of 2**64, which the rounded power gives away.
    wrapped = builder.apply("power", base, exponent)
    rounded = builder.apply("power", *(builder.cast(value, FLOAT64) for value in (base, exponent)))
    error = builder.apply("subtract", rounded, builder.cast(wrapped, FLOAT64))
    near = builder.apply("less", builder.apply("absolute", error), Constant(2.0**62, FLOAT64))
    context.check(near, OverflowError, TOO_LARGE)
    return _positive(wrapped) if builder.facts.nonnegative(base - 1) else wrapped


def _positive(value: Operand) -> Index:
    """A value that is positive, spelled so that the algebra sees that. Powers are used as sizes and steps."""
    return maximum(as_index(value), 1)


def _float_operation(
    context: Context, name: str, operands: Sequence[Operand], products: Sequence[bool]
) -> Operand:
    builder = context.builder
    if name.startswith("bitwise") or name.endswith("shift") or name == "invert":
        context.fail(TypeError, "unsupported operand type for a bitwise operator: 'float'")
    if name in ("divide", "floor_divide", "remainder"):
        context.check(nonzero(builder, operands[1]), ZeroDivisionError, "division by zero")
    if name == "power":
        return _float_power(context, *operands)
    if any(products):
        return add_products(builder, name, operands, products)
    return operands[0] if name == "positive" else builder.apply(name, *operands)


def is_finite(builder: Builder, value: Operand) -> Operand:
    return builder.apply("less", builder.apply("absolute", value), constant(math.inf, element_of(value)))


def _float_power(context: Context, base: Operand, exponent: Operand) -> Operand:
    builder = context.builder
    zero = Constant(0.0, FLOAT64)
    finite = [is_finite(builder, base), is_finite(builder, exponent)]

    def forbid(conditions: list[Operand], error: type[Exception], message: str) -> None:
        context.check(builder.apply("invert", builder.all([*conditions, *finite])), error, message)

    pole = [builder.apply("less", exponent, zero), builder.apply("equal", base, zero)]
    forbid(pole, ZeroDivisionError, "0.0 cannot be raised to a negative power")
    fraction = builder.apply("not_equal", exponent, builder.apply("floor", exponent))
    forbid(
        [fraction, builder.apply("less", base, zero)],
        ValueError,
        "a negative number to a fractional power is complex",
    )
    result = (
        builder.apply("multiply", base, base)
        if value_of(exponent) == 2
        else builder.apply("power", base, exponent)
    )
    forbid(
        [builder.apply("invert", is_finite(builder, result))], OverflowError, "numerical result out of range"
    )
    return result
