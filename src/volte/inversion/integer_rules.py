"""Inverse rules for integer and bool operations with one unknown operand. Integers wrap.

    z = x * 6           x = (z / 2) * (the inverse of 3), plus a top bit that the product lost
    z = x & b           x = z, with the bits outside b from a slot

A rule that is not a bijection proposes a candidate and confirms it by applying the op, which is exact and
cheap. The default candidate is a solution whenever there is any.
"""

from __future__ import annotations

from volte.inversion.choosers import COUNTLESS
from volte.inversion.equation import Equation, Rule, Rules
from volte.inversion.slots import Kind
from volte.inversion.terms import Term
from volte.ir.types import value_of
from volte.ir.values import BOOL, INT64, scalar_type


def _with_lost_bits(equation: Equation, principal: Term, lost: Term, default: Term | None = None) -> Term:
    """`principal` with any of the bits in the mask `lost` flipped."""
    flips = principal.like(0) if default is None else (default ^ principal) & lost
    flips = equation.slot(Kind.MASK, flips, lambda x: x ^ principal, mask=lost)
    return equation.confirmed(principal ^ (flips & lost))


def _aimed(equation: Equation) -> Term | None:
    """Of the numbers that a remainder or a mask of low bits takes to `z`: `z`, or else the first within the aim."""
    if equation.aim is None:
        return None
    z, (low, high) = equation.z, equation.aim
    first = low + (z - low).apply(equation.op.name, equation.b)
    return (((z < low) | (z > high)) & (first >= low) & (first <= high)).select(first, z)


def _factor(equation: Equation, factor: Term, value: int | None) -> Term:
    power = factor & -factor
    odd = factor // power
    # Newton's iteration doubles the number of right bits, and an odd number is its own inverse modulo 8.
    inverse, bits = odd, 3
    while bits < equation.type.bits:
        inverse, bits = inverse * (odd.like(2) - odd * inverse), 2 * bits
    # Dividing with the sign makes this the solution that does not wrap, if there is one.
    principal = (equation.z // power) * inverse
    if value is not None and value % 2:
        return principal
    unsigned = power.cast(scalar_type(f"u{equation.type.bits // 8}"))
    return _with_lost_bits(equation, principal, ~(~unsigned.like(0) // unsigned).cast(equation.type))


def _absolute(equation: Equation) -> Term:
    return (
        equation.z if equation.type.kind == "u" else equation.confirmed(equation.with_either_sign(equation.z))
    )


def _extreme(direction: int) -> Rule:
    def rule(equation: Equation) -> Term:
        z = equation.z

        def distance(x: Term) -> Term:
            return z - x if direction > 0 else x - z

        tied = z.equals(equation.b)
        gap = equation.slot(Kind.GAP, distance(equation.into_domain(z)), distance, live=tied)
        return equation.confirmed(tied.select(z - gap if direction > 0 else z + gap, z))

    return rule


def _dividend(equation: Equation) -> Term:
    z, b = equation.z, equation.b
    # At the end of the range, the near edge of a piece may wrap while the far edge does not.
    far = z * b + (b < 0).select(b + 1, b - 1)
    principal = ((z * b) // b).equals(z).select(z * b, far)
    size = abs(b.cast(INT64))
    count = ((size > 0) & (size < 2**61)).select(size * 2 - 1, min(2**z.type.bits, COUNTLESS))
    default = equation.into_domain(principal) - principal
    offset = equation.slot(Kind.OFFSET, default, lambda x: x - principal, count=count)
    return equation.confirmed(principal + offset)


def _unwrapped(equation: Equation) -> Term:
    z = equation.z
    period = equation.b.equals(0).select(z.like(1), equation.b)
    default = z.like(0)
    if equation.domain is not None:
        nearest = equation.into_domain(z) // period
        for candidate in (nearest - 1, nearest + 1, nearest):
            default = equation.admits(z + candidate * period).select(candidate, default)
    elif (aimed := _aimed(equation)) is not None:
        default = (aimed - z) // period
    return equation.confirmed(z + equation.slot(Kind.INTEGER, default, lambda x: x // period) * period)


def _shifted_left(equation: Equation) -> Term:
    kept = (~equation.number(0)).apply("shift_right_logical", equation.b)
    return _with_lost_bits(equation, equation.z.apply("right_shift", equation.b), ~kept)


def _shifted_right(equation: Equation) -> Term:
    z = equation.z
    kept = (~z.like(0)).apply("left_shift", equation.b)
    # A shift by the whole width leaves only copies of the sign.
    return _with_lost_bits(equation, kept.equals(0).select(z, z.apply("left_shift", equation.b)), ~kept)


def narrowed(equation: Equation) -> Term:
    """The operand of a cast to a narrower integer."""
    lost = (~equation.number(0)).apply("left_shift", equation.z.type.bits)
    return _with_lost_bits(equation, equation.z.cast(equation.type), lost)


def _equality(equation: Equation) -> Term:
    """Of bools."""
    assert equation.type is BOOL
    return equation.z.apply(equation.op.name, equation.b)


BOOL_RULES: Rules = {(name, (side,)): _equality for name in ("equal", "not_equal") for side in (0, 1)}

_COMMUTATIVE: dict[str, Rule] = {
    "multiply": lambda equation: _factor(equation, equation.b, value_of(equation.forward_b)),
    "maximum": _extreme(1),
    "minimum": _extreme(-1),
    "bitwise_and": lambda equation: _with_lost_bits(equation, equation.z, ~equation.b, _aimed(equation)),
    "bitwise_or": lambda equation: _with_lost_bits(equation, equation.z, equation.b),
    "bitwise_xor": lambda equation: equation.z ^ equation.b,
}

INTEGER_RULES: Rules = {
    **{(name, (side,)): rule for name, rule in _COMMUTATIVE.items() for side in (0, 1)},
    ("add", (0, 1)): lambda equation: _factor(equation, equation.number(2), 2),
    ("absolute", (0,)): _absolute,
    ("invert", (0,)): lambda equation: ~equation.z,
    ("floor_divide", (0,)): _dividend,
    ("remainder", (0,)): _unwrapped,
    ("left_shift", (0,)): _shifted_left,
    ("right_shift", (0,)): _shifted_right,
    ("shift_right_logical", (0,)): _shifted_right,
}
