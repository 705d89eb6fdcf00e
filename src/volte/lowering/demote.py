"""Demotion: rewrites `//`, `%`, `**` and shifts into the plain operations that every back end has.

    %q = floor_divide %a, %b            %t = quotient %a, (1 if %b is 0 or -1 else %b)
                                        %q = ... one less where the signs differ, 0 for a zero divisor

The results are NumPy's on every edge, and nothing can trap. The corrections are ordinary operations, so
the builder drops those that the facts make needless.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.index import Compound, Index
from volte.ir.nodes import Function, Op, Region
from volte.ir.rewriter import Rewriter
from volte.ir.types import Operand, as_index, constant, element_of, value_of
from volte.ir.values import FALSE, Interval, Scalar, Var, scalar_type
from volte.optimise.simplify import rebuild

LARGEST_EXPANDED_POWER = 4
"""Each multiplication costs half an ulp or so, and `power` promises four."""


def demote(function: Function) -> Function:
    return rebuild(function, _Demoter())


class _Demoter(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self._residues: dict[Region, dict[int, Interval]] = {}
        """For the body of each loop, the parameters that are remainders by a constant, as checksums are."""

    def inline(self, region: Region, arguments: Sequence[Operand] = ()) -> tuple[Operand, ...]:
        for position, interval in self._residues.get(region, {}).items():
            # It started as a constant, so a variable can only be the new loop's carry.
            if isinstance(carry := as_index(arguments[position]).atom, Var):
                carry.interval = interval
        return super().inline(region, arguments)

    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        if isinstance(op, nodes.Loop):
            ranges = map(_range_of_residue, self.operands(op.initial), op.following)
            self._residues[op.body] = {k + 1: interval for k, interval in enumerate(ranges) if interval}
        if isinstance(op, nodes.Apply):
            type = element_of(op.result)
            rule = (FLOAT_RULES if type.is_float else INTEGER_RULES).get(op.name)
            if rule is not None:
                return (rule(_Arithmetic(self.builder, type), *self.operands(op.operands)),)
        return super().rewrite(op)


def _range_of_residue(initial: Operand, following: Operand) -> Interval | None:
    if not isinstance(initial, Index) or not isinstance(following, Index) or initial.value is None:
        return None
    for atom in following.atoms():
        is_quotient = isinstance(atom, Compound) and atom.kind == "floor_divide" and atom.right.value
        if is_quotient and isinstance(atom, Compound) and following == atom.left % atom.right:
            return min(initial.constant, 0), max(initial.constant, atom.right.constant - 1)
    return None


class _Arithmetic:
    """A builder for one type, which takes Python's numbers for constants."""

    def __init__(self, builder: Builder, type: Scalar) -> None:
        self.builder = builder
        self.type = type
        self.unsigned = scalar_type(f"u{type.bits // 8}")

    def __call__(self, name: str, *operands: Operand | float) -> Operand:
        given = [
            constant(value, self.type) if isinstance(value, int | float) else value for value in operands
        ]
        return self.builder.apply(name, *given)

    def is_negative(self, value: Operand) -> Operand:
        return FALSE if self.type.kind == "u" else self("less", value, 0)

    def signs_differ(self, remainder: Operand, divisor: Operand) -> Operand:
        """Whether a truncated remainder has to move by one divisor."""
        below = self.is_negative(divisor)
        return self("select", below, self("less", 0, remainder), self.is_negative(remainder))


# Integers


def _truncated(calculate: _Arithmetic, left: Operand, right: Operand) -> tuple[Operand, Operand]:
    """The quotient toward zero and its remainder. Dividing by 0 leaves no remainder."""
    unusual = calculate("equal", right, 0)
    if calculate.type.kind == "i":
        unusual = calculate("bitwise_or", unusual, calculate("equal", right, -1))
    divisor = calculate("select", unusual, 1, right)
    quotient = calculate("quotient", left, divisor)
    remainder = calculate("subtract", left, calculate("multiply", quotient, divisor))
    return calculate("select", unusual, calculate("multiply", left, right), quotient), remainder


def _exponent_of_two(value: Operand) -> int | None:
    number = value_of(value)
    return number.bit_length() - 1 if number is not None and number > 0 and number.bit_count() == 1 else None


def _integer_floor_divide(calculate: _Arithmetic, left: Operand, right: Operand) -> Operand:
    if (shift := _exponent_of_two(right)) is not None:
        return calculate("plain_right_shift", left, shift)
    quotient, remainder = _truncated(calculate, left, right)
    too_high = calculate.signs_differ(remainder, right)
    return calculate("subtract", quotient, calculate.builder.cast(too_high, calculate.type))


def _integer_remainder(calculate: _Arithmetic, left: Operand, right: Operand) -> Operand:
    if (shift := _exponent_of_two(right)) is not None:
        return calculate("bitwise_and", left, (1 << shift) - 1)

    def by_dividing() -> tuple[Operand]:
        _, remainder = _truncated(calculate, left, right)
        moved = calculate("add", remainder, right)
        return (calculate("select", calculate.signs_differ(remainder, right), moved, remainder),)

    if value_of(right) is not None or calculate.type.kind == "u":
        return by_dividing()[0]
    # A periodic index is at most one period outside. Neither step overflows if the divisor is positive.
    raised = calculate("select", calculate.is_negative(left), calculate("add", left, right), left)
    near = calculate("select", calculate("less", raised, right), raised, calculate("subtract", raised, right))
    tests = calculate("less", 0, right), calculate("less_equal", 0, near), calculate("less", near, right)
    return calculate.builder.branch(calculate.builder.all(tests), lambda: (near,), by_dividing)[0]


def _integer_power(calculate: _Arithmetic, base: Operand, exponent: Operand) -> Operand:
    if (known := value_of(exponent)) is not None:
        return _by_squaring(calculate, base, max(known, 0))

    def step(_: Index, result: Operand, square: Operand, rest: Operand) -> Sequence[Operand]:
        is_odd = calculate("not_equal", calculate("bitwise_and", rest, 1), 0)
        result = calculate("select", is_odd, calculate("multiply", result, square), result)
        rest = calculate("plain_right_shift", rest, 1)
        return calculate("not_equal", rest, 0), result, calculate("multiply", square, square), rest

    initial = (constant(1, calculate.type), base, calculate("maximum", exponent, 0))
    return calculate.builder.stoppable_loop(Index(calculate.type.bits), initial, step)[0]


def _by_squaring(calculate: _Arithmetic, base: Operand, exponent: int) -> Operand:
    if exponent < 2:
        return base if exponent else constant(1, calculate.type)
    half = _by_squaring(calculate, base, exponent // 2)
    square = calculate("multiply", half, half)
    return calculate("multiply", square, base) if exponent % 2 else square


def _is_in_range(calculate: _Arithmetic, count: Operand) -> Operand:
    short = calculate("less", count, calculate.type.bits)
    return calculate("bitwise_and", short, calculate("invert", calculate.is_negative(count)))


def _left_shift(calculate: _Arithmetic, value: Operand, count: Operand) -> Operand:
    shifted = calculate("plain_left_shift", value, _wrapped(calculate, count))
    return calculate("select", _is_in_range(calculate, count), shifted, 0)


def _right_shift(calculate: _Arithmetic, value: Operand, count: Operand) -> Operand:
    in_range = _is_in_range(calculate, count)
    if calculate.type.kind == "u":
        return calculate(
            "select", in_range, calculate("plain_right_shift", value, _wrapped(calculate, count)), 0
        )
    return calculate(
        "plain_right_shift", value, calculate("select", in_range, count, calculate.type.bits - 1)
    )


def _wrapped(calculate: _Arithmetic, count: Operand) -> Operand:
    return calculate("bitwise_and", count, calculate.type.bits - 1)


def _shift_right_logical(calculate: _Arithmetic, value: Operand, count: Operand) -> Operand:
    builder, unsigned = calculate.builder, calculate.unsigned
    shifted = _right_shift(
        _Arithmetic(builder, unsigned), builder.cast(value, unsigned), builder.cast(count, unsigned)
    )
    return builder.cast(shifted, calculate.type)


# Floats


def _float_remainder(calculate: _Arithmetic, left: Operand, right: Operand) -> Operand:
    remainder = calculate("fmod", left, right)
    moved = calculate(
        "select", calculate.signs_differ(remainder, right), calculate("add", remainder, right), remainder
    )
    return calculate("select", calculate("equal", remainder, 0), calculate("copysign", 0, right), moved)


def _float_floor_divide(calculate: _Arithmetic, left: Operand, right: Operand) -> Operand:
    """`floor(a / b)` would be wrong where the division rounds up to an integer, as in `1.0 // 0.1`."""
    remainder, plain = calculate("fmod", left, right), calculate("divide", left, right)
    nearly = calculate("divide", calculate("subtract", left, remainder), right)
    nearly = calculate(
        "select", calculate.signs_differ(remainder, right), calculate("subtract", nearly, 1), nearly
    )
    whole = calculate("floor", nearly)
    fell_short = calculate("less", 0.5, calculate("subtract", nearly, whole))
    whole = calculate("select", fell_short, calculate("add", whole, 1), whole)
    whole = calculate("select", calculate("equal", nearly, 0), calculate("copysign", 0, plain), whole)
    return calculate("select", calculate("equal", right, 0), plain, whole)


def _float_power(calculate: _Arithmetic, base: Operand, exponent: Operand) -> Operand:
    """Small whole and half exponents are expanded, in an order that overflows only where the result does."""
    known = value_of(exponent)
    if known is None or not abs(known) <= LARGEST_EXPANDED_POWER or known % 0.5:
        return calculate("power", base, exponent)
    whole = int(abs(known))
    if known == int(known):
        if known >= 0:
            return _by_squaring(calculate, base, whole)
        first, second = (_by_squaring(calculate, base, part) for part in (whole // 2, whole - whole // 2))
        return calculate("divide", calculate("divide", 1, first), second)
    if whole > 2:
        return calculate("power", base, exponent)
    # Unlike the square root, these powers take -0 for 0 and -inf for inf.
    base = calculate("select", calculate("equal", base, -math.inf), math.inf, calculate("add", base, 0))
    root, rest = calculate("sqrt", base), _by_squaring(calculate, base, whole)
    if known > 0:
        return calculate("multiply", rest, root)
    return calculate("divide", calculate("divide", 1, root), rest)


def _scale(calculate: _Arithmetic, factor: Operand, other: Operand) -> Operand:
    product = calculate("multiply", factor, other)
    return product if factor == other else calculate("select", calculate("equal", factor, 0), 0, product)


Rule = Callable[[_Arithmetic, Operand, Operand], Operand]

INTEGER_RULES: dict[str, Rule] = {
    "floor_divide": _integer_floor_divide,
    "remainder": _integer_remainder,
    "power": _integer_power,
    "left_shift": _left_shift,
    "right_shift": _right_shift,
    "shift_right_logical": _shift_right_logical,
}
FLOAT_RULES: dict[str, Rule] = {
    "floor_divide": _float_floor_divide,
    "remainder": _float_remainder,
    "power": _float_power,
    "scale": _scale,
}
