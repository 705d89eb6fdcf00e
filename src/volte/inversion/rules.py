"""Finds the rule for a scalar op with one unknown, and holds the rules that all types share.

    z = b - x           x = b - z
    z = x < b           x = b - t if z else b + t, for a gap t

Every op of `ir/table.py` has a rule for some operand, or is listed in `WITHOUT_RULE`.
"""

from __future__ import annotations

import numpy as np

from volte.inversion.equation import Equation, Rule, Rules
from volte.inversion.float_rules import FLOAT_RULES, with_offset
from volte.inversion.integer_rules import BOOL_RULES, INTEGER_RULES, narrowed
from volte.inversion.slots import Kind
from volte.inversion.terms import Term
from volte.ir.nodes import Apply
from volte.ir.types import element_of
from volte.ir.values import BOOL

WITHOUT_RULE = frozenset(
    (
        # Their inverses are not among the ops.
        *("erf", "erfc"),
        # Only checks use these.
        *("add_overflows", "subtract_overflows", "multiply_overflows"),
        # Only demotion makes these, and it runs later.
        *("quotient", "plain_left_shift", "plain_right_shift"),
    )
)


def find_rule(op: Apply, positions: tuple[int, ...]) -> Rule | None:
    """`positions` are those of the operands that are the unknown."""
    type, key = element_of(op.operands[positions[0]]), (op.name, positions)
    if type is BOOL and key in BOOL_RULES:
        return BOOL_RULES[key]
    return (FLOAT_RULES if type.is_float else INTEGER_RULES).get(key) or SHARED_RULES.get(key)


def _ordering(equation: Equation) -> Term:
    z, b = equation.z, equation.b
    below = z if equation.positions == (0,) else ~z
    strict = z if equation.op.name == "less" else ~z

    def distance(x: Term) -> Term:
        return below.select(b - x, x - b)

    step = strict.select(_step(b), 0)
    gap = equation.slot(Kind.GAP, distance(equation.into_domain(below.select(b - step, b + step))), distance)
    return equation.confirmed(below.select(b - gap, b + gap))


def _equality(equation: Equation) -> Term:
    b = equation.b
    same = equation.z if equation.op.name == "equal" else ~equation.z
    offset = equation.slot(Kind.OFFSET, _step(b), lambda x: x - b, live=~same)
    return equation.confirmed(same.select(b, b + offset))


def _step(value: Term) -> Term:
    """A distance that rounding does not absorb."""
    return (abs(value) * 2.0**-20).apply("maximum", 1) if value.type.is_float else value.like(1)


def _selected(equation: Equation) -> Term:
    condition, other = equation.known
    taken = condition if equation.positions == (1,) else ~condition
    equation.require(taken | equation.is_near(equation.z, other), "another value is selected here")
    return taken.select(equation.z, equation.any_value(0, ~taken))


def _condition(equation: Equation) -> Term:
    first, second = (equation.is_near(equation.z, value) for value in equation.known)
    equation.require(first | second, "neither of the values to select from is the one that is needed")
    either = equation.slot(Kind.BIT, equation.number(True), lambda x: x, dormant=True, live=first & second)
    return first & (~second | either)


def _converted(equation: Equation) -> Term:
    z, source, target = equation.z, equation.type, equation.z.type
    if target is BOOL:
        return equation.confirmed(z.select(equation.any_value(1, z), 0))
    if source is BOOL:
        return equation.confirmed(z > 0.5 if target.is_float else z.differs(0))
    if source.is_float and not target.is_float:
        return with_offset(equation, z.cast(source), z)
    if target.is_float and not source.is_float:
        # Converting a float that is out of range gives an arbitrary integer.
        low, high = source.range
        top = float(np.nextafter(target.dtype.type(high + 1), target.dtype.type(0)))
        whole = z.apply("rint")
        whole = (whole >= low).select((whole <= top).select(whole, top), low)
        return equation.confirmed(whole.cast(source))
    if source.is_integer and target.bits < source.bits:
        return narrowed(equation)
    return equation.confirmed(z.cast(source)) if target.bits > source.bits else z.cast(source)


def _reinterpreted(equation: Equation) -> Term:
    builder = equation.z.builder
    return Term(builder, builder.apply("reinterpret", equation.z.operand, type=equation.type))


SHARED_RULES: Rules = {
    **{("add", (side,)): lambda equation: equation.z - equation.b for side in (0, 1)},
    ("subtract", (0,)): lambda equation: equation.z + equation.b,
    ("subtract", (1,)): lambda equation: equation.b - equation.z,
    ("negative", (0,)): lambda equation: -equation.z,
    **{(name, (side,)): _ordering for name in ("less", "less_equal") for side in (0, 1)},
    **{(name, (side,)): _equality for name in ("equal", "not_equal") for side in (0, 1)},
    ("select", (0,)): _condition,
    ("select", (1,)): _selected,
    ("select", (2,)): _selected,
    ("cast", (0,)): _converted,
    ("reinterpret", (0,)): _reinterpreted,
}
